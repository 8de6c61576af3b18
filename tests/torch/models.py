"""Workloads that train a model. PyTorch's kernels compute nothing, so nothing is learned."""

import torch
from workloads import gpu, load_batch, read_loss

WIDTH = 256


def make_model():
    return torch.nn.Sequential(*[torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2)])


class Training:
    def __init__(self):
        self.model = self.distribute(make_model().to(gpu))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1)

    def step(self):
        loss = self.model(load_batch().view(-1, WIDTH)).sum()
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        read_loss(loss.view(1))


class Ddp(Training):
    def distribute(self, model):
        return torch.nn.parallel.DistributedDataParallel(model)


class Fsdp(Training):
    def distribute(self, model):
        from torch.distributed.fsdp import fully_shard

        for module in *model, model:
            fully_shard(module)
            module.set_force_sum_reduction_for_comms(True)  # the rig's kernels cannot average
        return model


WORKLOADS = {"ddp": Ddp, "fsdp": Fsdp}
