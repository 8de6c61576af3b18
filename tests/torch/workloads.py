"""What a rank does in one step. Each workload checks its results, and is set up on first use.

PyTorch's own kernels compute nothing on the rig, so data is made on the CPU and copied.
"""

import datetime
import functools
import os
import pickle
import time

import faults
import harness
import torch
import torch.distributed as dist
from harness import rank, ranks
from torch.distributed.device_mesh import init_device_mesh

gpu = torch.device("cuda", harness.local_rank or 0)  # a spawned worker has no rank
BATCH = 65536
RUN_AHEAD = 8
# More than a connection's buffers hold, so that a send cannot end without its receive.
LARGE = 4 << 20


def values(*numbers, each=1024):
    return torch.tensor(numbers, dtype=torch.float32).repeat_interleave(each)


def upload(*numbers, each=1024):
    return values(*numbers, each=each).to(gpu)


def expect(tensor, *numbers):
    got = tensor.cpu()
    assert torch.equal(got, values(*numbers, each=len(got) // len(numbers))), (got, numbers)


def total(members):
    """The sum of these ranks' batches."""
    return sum(member + 1 + harness.step % 7 for member in members)


def load_batch():
    faults.read_shard()
    batch = values(total([rank]), each=BATCH)
    if faults.strikes("gpu-upload"):
        faults.stall_gpu()
    batch = batch.to(gpu)  # fault: gpu-upload
    if faults.strikes("gpu") or faults.strikes("gpu-ahead"):
        faults.stall_gpu()
    return batch


def read_loss(batch):
    return batch[0].item()  # fault: gpu skip extra swap wrong-shape other-collective send-send


def timeout():
    return datetime.timedelta(seconds=harness.config["timeout"])


def make_up_for_call():
    """Makes the call on the default group that this rank owes, from beside its stuck stream."""
    torch.cuda.set_device(gpu)
    with torch.cuda.stream(torch.cuda.Stream()):
        dist.all_reduce(upload(0))


class AllReduce:
    """One all_reduce of the default group."""

    def step(self):
        batch = load_batch()
        if faults.strikes("wrong-shape"):
            dist.all_reduce(upload(0, each=LARGE))
        elif faults.strikes("other-collective"):
            dist.broadcast(upload(0, each=LARGE), src=(rank + 1) % ranks)
        else:
            dist.all_reduce(batch)
        assert read_loss(batch) == total(range(ranks))


class Ahead:
    """The CPUs queue several calls, and do not wait inside CUDA for them."""

    def step(self):
        batch = load_batch()
        for _ in range(RUN_AHEAD):
            dist.all_reduce(batch)
        done = torch.cuda.current_stream().record_event()
        while not done.query():
            time.sleep(0.05)  # fault: gpu-ahead
        assert read_loss(batch) == total(range(ranks)) * ranks ** (RUN_AHEAD - 1)


class Collectives:
    """Each kind of call once."""

    def step(self):
        everyone, me = range(ranks), total([rank])
        dist.all_reduce(x := load_batch())
        expect(x, total(everyone))
        dist.all_reduce(x := upload(me), async_op=True).wait()
        expect(x, total(everyone))
        dist.broadcast(x := upload(me), src=ranks - 1)
        expect(x, total([ranks - 1]))
        dist.reduce(x := upload(me), dst=0)
        expect(x, total(everyone) if rank == 0 else me)
        dist.all_gather_into_tensor(x := upload(*[0] * ranks), upload(rank))
        expect(x, *everyone)
        dist.reduce_scatter_tensor(x := upload(0), upload(*[me * each for each in everyone]))
        expect(x, total(everyone) * rank)
        dist.all_to_all_single(
            x := upload(*[0] * ranks), upload(*[10 * rank + r for r in everyone])
        )
        expect(x, *[10 * each + rank for each in everyone])
        dist.barrier()


class Mesh:
    """A DeviceMesh of ranks / 2 by 2, with an all_reduce along `tp` and then along `dp`."""

    def __init__(self):
        mesh = init_device_mesh("cuda", (ranks // 2, 2), mesh_dim_names=("dp", "tp"))
        self.tp, self.dp = mesh.get_group("tp"), mesh.get_group("dp")

    def reduce(self, batch):
        dist.all_reduce(batch, group=self.tp)
        dist.all_reduce(batch, group=self.dp)
        assert read_loss(batch) == total(range(ranks))

    def step(self):
        self.reduce(load_batch())


class Metrics:
    """An all_reduce of the default group, as for a log, and then a step of the mesh."""

    def __init__(self):
        self.mesh = get("mesh")

    def step(self):
        batch, metrics = load_batch(), upload(1)
        if faults.strikes("skip"):
            faults.on_heal(make_up_for_call)
        else:
            dist.all_reduce(metrics)
        if faults.strikes("extra"):
            dist.all_reduce(metrics)
        elif faults.is_planted("extra"):
            faults.on_heal(make_up_for_call)
        self.mesh.reduce(batch)


class TwoGroups:
    """An all_reduce on each of two groups of all ranks."""

    def __init__(self):
        self.groups = [dist.new_group(group_desc=name) for name in ("encoder", "decoder")]

    def step(self):
        batch = load_batch()
        for group in reversed(self.groups) if faults.strikes("swap") else self.groups:
            dist.all_reduce(batch, group=group)
        assert read_loss(batch) == total(range(ranks)) * ranks


class ManyGroups:
    """As many groups as a large trainer has, each used once, and then a step of the mesh."""

    COUNT = 20

    def __init__(self):
        self.mesh = get("mesh")
        for number in range(self.COUNT - 3):  # the default group and the mesh's are the others
            dist.all_reduce(upload(1), group=dist.new_group(group_desc=f"GROUP_{number}"))

    def step(self):
        self.mesh.step()


class NewGroup:
    """Makes a group of all ranks, uses it once and destroys it."""

    def step(self):
        if faults.strikes("late-group"):
            with faults.until_healed():
                time.sleep(faults.FOR_EVER)  # fault: late-group
        group = dist.new_group(timeout=timeout(), group_desc="evaluation")
        dist.all_reduce(batch := load_batch(), group=group)
        assert read_loss(batch) == total(range(ranks))
        dist.destroy_process_group(group)


class Alone:
    """An all_reduce on a group of one rank, which no proxy thread sees."""

    def __init__(self):
        self.group = [dist.new_group([each], group_desc="alone") for each in range(ranks)][rank]

    def step(self):
        dist.all_reduce(batch := load_batch(), group=self.group)
        assert read_loss(batch) == total([rank])


class Pipeline:
    """Each rank is a stage. A batch is sent up through the stages, and back down."""

    def step(self):
        batch, received = load_batch(), upload(0, each=BATCH)
        for direction in 1, -1:
            if rank - direction in range(ranks):
                dist.recv(received, rank - direction)
                assert read_loss(received) == total([rank - direction])
            if rank + direction in range(ranks):
                dist.send(batch, rank + direction)
        read_loss(batch)


class Exchange:
    """Pairs of ranks swap a large tensor. The even rank sends first, and the odd one receives."""

    def step(self):
        load_batch()
        sent, received = upload(rank, each=LARGE), upload(-1, each=LARGE)
        if faults.strikes("send-send") or rank % 2 == 0:
            dist.send(sent, rank ^ 1)
            dist.recv(received, rank ^ 1)
        else:
            dist.recv(received, rank ^ 1)
            dist.send(sent, rank ^ 1)
        assert read_loss(received) == rank ^ 1


class Shards(torch.utils.data.Dataset):
    """Item N is a batch of Ns. A negative one is read from a FIFO that stays empty."""

    def __getitem__(self, index):
        if index < 0:
            os.read(faults.open_empty_shard(), 1)  # worker: worker
        return values(abs(index), each=BATCH)


class Loader:
    """The batch comes from a DataLoader's worker process, which was forked."""

    context = "fork"

    def __init__(self):
        self.wanted = []
        self.loader = torch.utils.data.DataLoader(
            Shards(), batch_size=None, sampler=self.wanted, num_workers=1,
            persistent_workers=True, multiprocessing_context=self.context,
        )  # fmt: skip

    def step(self):
        self.wanted[:] = [total([rank])]
        if faults.strikes("worker"):
            self.wanted[0] *= -1
            faults.on_heal(lambda: (harness.folder / "shard-0412.bin").write_bytes(b"."))
        (batch,) = self.loader  # fault: worker
        dist.all_reduce(batch := batch.to(gpu))
        assert read_loss(batch) == total(range(ranks))


class SpawnedLoader(Loader):
    """The worker is a new interpreter, which imports torch again. Only the last rank's is."""

    context = "spawn" if rank == ranks - 1 else "fork"


WORKLOADS = {
    "all-reduce": AllReduce,
    "ahead": Ahead,
    "collectives": Collectives,
    "mesh": Mesh,
    "metrics": Metrics,
    "two-groups": TwoGroups,
    "many-groups": ManyGroups,
    "new-group": NewGroup,
    "alone": Alone,
    "pipeline": Pipeline,
    "exchange": Exchange,
    "loader": Loader,
    "spawned-loader": SpawnedLoader,
}


@functools.cache
def get(name):
    if name in WORKLOADS:
        return WORKLOADS[name]()
    if name == "paced":
        import paced

        return paced.Paced()
    import models

    return models.WORKLOADS[name]()


@harness.request
def flight_record():
    native = torch._C._distributed_c10d
    records = [pickle.loads(native._dump_nccl_trace())]
    if hasattr(native, "FlightRecorderHook"):  # the new backend has a recorder of its own
        records.append(pickle.loads(native._dump_fr_trace(backend="nccl2")))
    return max(records, key=lambda record: len(record.get("entries", [])))


@harness.request
def set_timeout(seconds):
    harness.config["timeout"] = seconds
    c10d = dist.distributed_c10d
    change = getattr(c10d, "set_timeout", None) or c10d._set_pg_timeout
    for group in list(c10d._world.pg_map):
        change(timeout(), group)


@harness.request
def groups():
    return [
        {
            "name": group.group_name,
            "description": group.group_desc,
            "ranks": dist.get_process_group_ranks(group),
        }
        for group in list(dist.distributed_c10d._world.pg_map)
    ]
