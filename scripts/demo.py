"""Runs two real NCCL jobs on the CPU rig, one slow and one hung, and asks ncclbpf about each."""

import os
import subprocess
import sys
from pathlib import Path

import wheels
from rig import Job
from tool import NCCLBPF

RANKS = 3


def show(*arguments: object, expected: int) -> None:
    words = list(map(str, arguments))
    print(f"\n$ ncclbpf {' '.join(words)}", flush=True)
    status = subprocess.run([str(NCCLBPF), *words]).returncode
    if status != expected:
        sys.exit(f"demo: ncclbpf exited {status}, not {expected}; try `ncclbpf doctor`")


def main() -> None:
    if os.geteuid() != 0:
        sys.exit("demo: not root, so nothing can be traced; run `sudo make demo`")
    library = Path(os.environ.get("NCCL_LIBRARY") or wheels.nccl_library(wheels.DEFAULT))

    print(f"\nStarting {RANKS} ranks of unmodified NCCL. Rank 1 is 20 ms late for each AllReduce.")
    with Job(library, ranks=RANKS, size=1 << 18, late_cpu=(1, 20), gap_us=5000) as job:
        job.wait_for(3)
        show("attach", "-p", job.pid, "-d", 3, expected=0)
        job.finish()

    print("Starting another job. Rank 2 never makes its sixth call.")
    with Job(library, ranks=RANKS, hang=(2, 5)) as job:
        job.wait_stuck()
        show("diagnose", "-p", job.pid, "--wait", 3, expected=3)


if __name__ == "__main__":
    main()
