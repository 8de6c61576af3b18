"""One rank of a PyTorch job, on PyTorch's own NCCL. It takes the same commands as job.c.

It only copies and reduces. So none of PyTorch's kernels is first loaded while another one spins.
The checks find the lines that they expect in a stack by the comments that start with "line:".
"""

import ctypes
import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

COUNT = 16384
RANK, RANKS, DEVICE = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
PATTERN = torch.arange(COUNT, dtype=torch.float32) % 61 + 1


def nccl_version():
    """Of the library that is loaded, which need not be the one that PyTorch was built with."""
    try:
        nccl = ctypes.CDLL("libnccl.so.2", os.RTLD_NOLOAD)
    except OSError:  # it is linked into PyTorch
        major, minor, patch = torch.cuda.nccl.version()[:3]
        return major * 10000 + minor * 100 + patch
    version = ctypes.c_int()
    nccl.ncclGetVersion(ctypes.byref(version))
    return version.value


class Rank:
    pace_ms = 0
    graph = None

    def init(self, _):
        gpu = torch.device("cuda", DEVICE)
        torch.cuda.set_device(gpu)
        self.batch = (PATTERN * (RANK + 1)).to(gpu)
        self.data = torch.empty_like(self.batch)
        store = f"file://{Path('id').absolute()}"
        dist.init_process_group("nccl", store, world_size=RANKS, rank=RANK)

    def describe(self, _):
        return {
            "gpu": torch.cuda.get_device_name(),
            "torch": torch.__version__,
            "python": sys.version.split()[0],
            "cuda": torch.version.cuda,
            "nccl": nccl_version(),
        }

    def pace(self, milliseconds):
        self.pace_ms = milliseconds

    def load_batch(self):
        if self.pace_ms:
            time.sleep(self.pace_ms / 1000)  # line: load_batch

    def launch(self, _=None):
        self.data.copy_(self.batch)
        dist.all_reduce(self.data)  # line: launch

    def wait_for_gpu(self, _=None):
        torch.cuda.current_stream().synchronize()  # line: wait_for_gpu

    wait = wait_for_gpu

    def train(self, reduce, steps):
        self.data.copy_(self.batch)  # no sums, unless there is only one rank
        ends = [time.monotonic_ns()]
        for _ in range(steps):
            self.load_batch()
            reduce()
            self.wait_for_gpu()
            ends.append(time.monotonic_ns())
        if not torch.equal(self.data.cpu(), PATTERN * (RANKS * (RANKS + 1) // 2)):
            sys.exit("all_reduce: wrong sums")
        return {"steps": [ends[i + 1] - ends[i] for i in range(steps)]}

    def run(self, steps):
        return self.train(self.launch, steps)

    def capture(self, _):
        self.graph = torch.cuda.CUDAGraph()
        # PyTorch's watchdog thread calls CUDA too, which must not break the capture.
        with torch.cuda.graph(self.graph, capture_error_mode="thread_local"):
            self.launch()

    def replay(self, steps):
        return self.train(self.graph.replay, steps)

    def stall(self, _):
        library = ctypes.CDLL(str(Path(__file__).with_name("libstall.so")))
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        if error := library.stall_stream(DEVICE, stream):
            sys.exit(f"stall_stream: CUDA error {error}")

    def close(self):
        if self.graph:
            self.graph.reset()  # it holds on to the communicator
        dist.destroy_process_group()


def read_command():
    return sys.stdin.readline().split()  # line: read_command


def obey(rank, command, number):
    return getattr(rank, command)(int(number)) or {}  # line: obey


def main():
    rank = Rank()
    with open(os.dup(sys.stdin.fileno()), "w") as answers:
        print("{}", file=answers, flush=True)
        while words := read_command():
            print(json.dumps(obey(rank, *words)), file=answers, flush=True)
    rank.close()


if __name__ == "__main__":
    main()
