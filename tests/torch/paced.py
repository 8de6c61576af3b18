"""A trainer that keeps a pace, times its own steps, and can be slowed down in several ways.

Its orders are a `Pace` of scripts/torch_pace.py. A comment `# late: NAME` marks the line at which a
late rank spends its time.
"""

import ctypes
import gc
import os
import threading
import time
import types

import harness
import torch
import torch.distributed as dist
from harness import rank, ranks
from torch.distributed.device_mesh import init_device_mesh
from workloads import upload

steps = []  # each is when it ended and how long its timed call took, in seconds
shard_lock = threading.Lock()
ALL_CORES = os.sched_getaffinity(0)


def pace():
    return types.SimpleNamespace(**harness.orders["pace"])


def late_by(kind):
    """Seconds, if this rank is to be late in that way in this step."""
    now = pace()
    is_due = now.late_once in (None, harness.step)
    return now.late_ms / 1000 if (now.late, now.late_rank) == (kind, rank) and is_due else 0


def compute(milliseconds):
    harness.native.rank_compute(None, ctypes.c_uint64(int(milliseconds * 1e6)))


def decode(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end: pass  # late: spin  # noqa: E701  # fmt: skip


def work_on_one_core(seconds):
    """It shares that core with the proxies."""
    os.sched_setaffinity(0, {min(ALL_CORES)})
    end = time.thread_time() + seconds / 2
    while time.thread_time() < end: pass  # late: pinned  # noqa: E701  # fmt: skip


def read_slow_file(seconds):
    shard = os.open(harness.folder / "shard-0412.bin", os.O_RDWR)
    threading.Timer(seconds, os.write, (shard, b".")).start()
    os.read(shard, 1)  # late: file
    os.close(shard)


def wait_for_lock(seconds):
    shard_lock.acquire()
    threading.Timer(seconds, shard_lock.release).start()
    shard_lock.acquire()  # late: lock
    shard_lock.release()


def collect(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        gc.collect()


DELAYS = dict(
    spin=decode, pinned=work_on_one_core, file=read_slow_file, lock=wait_for_lock, gc=collect
)


def fetch_sample():
    if not late_by("pinned"):
        os.sched_setaffinity(0, ALL_CORES)
    if seconds := late_by("sleep"):
        time.sleep(seconds)  # late: sleep
    for kind, delay in DELAYS.items():
        if seconds := late_by(kind):
            delay(seconds)


class Samples(torch.utils.data.Dataset):
    """A worker has its own copy of the orders, so an index says for how long it is to sleep."""

    def __getitem__(self, seconds):
        time.sleep(seconds)  # late: worker
        return 0


class Paced:
    def __init__(self):
        self.tensors, self.batches, self.mesh = {}, None, None
        gc.freeze()  # or a full collection would take a fifth of a second

    def tensor(self, size):
        if size not in self.tensors:
            self.tensors[size] = upload(0, each=size // 4)
        return self.tensors[size]

    def group(self, name):
        if not pace().mesh:
            return None
        self.mesh = self.mesh or init_device_mesh(
            "cuda", (ranks // 2, 2), mesh_dim_names=("dp", "tp")
        )
        return self.mesh.get_group(name)

    def load(self):
        fetch_sample()
        if pace().workers:
            if self.batches is None:
                orders = iter(lambda: late_by("worker"), None)
                loader = torch.utils.data.DataLoader(Samples(), None, sampler=orders, num_workers=1)
                self.batches = iter(loader)
            next(self.batches)

    def reduce(self, size):
        whole, part = self.tensor(size), self.tensor(size // dist.get_world_size(self.group("dp")))
        if pace().op == "AllGather":
            dist.all_gather_into_tensor(whole, part, self.group("dp"))
        elif pace().op == "ReduceScatter":
            dist.reduce_scatter_tensor(part, whole, group=self.group("dp"))
        else:
            dist.all_reduce(whole, group=self.group("dp"))

    def step(self):
        now = pace()
        self.load()
        for _ in range(now.accumulate):
            compute(now.compute_ms / now.accumulate)
            for _ in range(now.layer_calls):
                dist.all_reduce(self.tensor(8192), group=self.group("tp"))
        compute(1000 * late_by("gpu"))
        if now.timed:
            torch.cuda.synchronize()
        began = time.monotonic()
        for size in now.buckets:
            self.reduce(size)
        torch.cuda.synchronize()
        steps.append((time.monotonic(), time.monotonic() - began))
        if now.log_every and harness.step % now.log_every == 0:
            dist.all_reduce(self.tensor(4))


@harness.request
def take_steps():
    taken, steps[:] = steps[:], []
    return taken


@harness.request
def switch_plugin(is_on):
    return ctypes.CDLL(os.environ["NCCL_PROFILER_PLUGIN"]).switch_plugin(ctypes.c_bool(is_on))
