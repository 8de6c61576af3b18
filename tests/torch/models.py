"""Workloads that train a model with DDP or FSDP2."""

import functools
import math

import torch
from cpu_kernels import CpuKernels
from harness import rank, ranks
from workloads import gpu, load_batch, read_loss

WIDTH = 256
RATE = 1.0


def make_model(seed=0):
    torch.manual_seed(seed)
    return torch.nn.Sequential(*[torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2)])


def ddp():
    """The ranks start with different weights, and DDP gives them all rank 0's."""
    return torch.nn.parallel.DistributedDataParallel(make_model(rank).to(gpu))


def fsdp():
    from torch.distributed.fsdp import fully_shard

    model = make_model().to(gpu)
    for module in *model, model:
        fully_shard(module)
        module.set_force_sum_reduction_for_comms(True)  # the rig's kernels cannot average
    return model


class Training:
    """Makes a real trainer's calls, at its pace. It learns nothing, since no kernel computes."""

    def __init__(self, distributed_model):
        self.model = distributed_model()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=RATE)

    def learn(self, batch):
        loss = self.model(batch).square().mean()
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return read_loss(loss.view(1))

    def step(self):
        self.learn(load_batch().view(-1, WIDTH))


class CheckedTraining(Training):
    """Each step's loss must be that of a plain model that learns from all ranks' batches."""

    def __init__(self, distributed_model):
        with CpuKernels():
            super().__init__(distributed_model)
        self.plain = make_model()
        self.plain_optimizer = torch.optim.SGD(self.plain.parameters(), lr=RATE)
        self.batches = torch.randn(ranks, 8, WIDTH)

    def step(self):
        with CpuKernels():
            loss = self.learn(self.batches[rank].to(gpu))
        losses = self.plain(self.batches).square().mean(dim=(1, 2))
        losses.mean().backward()
        self.plain_optimizer.step()
        self.plain_optimizer.zero_grad()
        assert math.isclose(loss, losses[rank].item(), rel_tol=1e-4), (loss, losses)


WORKLOADS = {
    "ddp": functools.partial(Training, ddp),
    "fsdp": functools.partial(Training, fsdp),
    "ddp-checked": functools.partial(CheckedTraining, ddp),
    "fsdp-checked": functools.partial(CheckedTraining, fsdp),
}
