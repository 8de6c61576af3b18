"""One rank of a PyTorch job, on PyTorch's own NCCL. It takes the same commands as job.c."""

import sys
import time

import torch
import torch.distributed as dist


def main():
    rank, ranks, size = map(int, sys.argv[1:4])
    pattern = torch.arange(size // 4, device="cuda", dtype=torch.float32) % 61 + 1
    data = torch.empty_like(pattern)
    graph = torch.cuda.CUDAGraph()

    def all_reduce():
        torch.mul(pattern, rank + 1, out=data)
        dist.all_reduce(data)

    print("ok 0", flush=True)
    for line in sys.stdin:
        command, times = line.split()
        start = time.monotonic_ns()
        if command == "init":
            dist.init_process_group("nccl", f"file://{sys.argv[4]}", world_size=ranks, rank=rank)
        elif command == "launch":
            all_reduce()
        elif command == "capture":
            # PyTorch's watchdog thread calls CUDA too, which must not break the capture.
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                all_reduce()
        else:
            data.zero_()
            step = graph.replay if command == "replay" else all_reduce
            for _ in range(int(times)):
                step()
                torch.cuda.synchronize()
            if not torch.equal(data, pattern * (ranks * (ranks + 1) // 2)):
                sys.exit(f"rank {rank}: wrong sums")
        print(f"ok {time.monotonic_ns() - start}", flush=True)
    graph.reset()  # it holds on to the communicator
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
