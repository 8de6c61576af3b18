"""Runs two real NCCL jobs on the CPU rig, one slow and one hung, and asks ncclbpf about each."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch_rig
import wheels
from rig import Job
from tool import NCCLBPF

# `sparse` spares a small machine the clearing of NCCL's buffers.
NODES: dict[str, Any] = {"ranks": 8, "gpus": 4, "channels": 4, "sparse": True}


def show(
    where: str,
    *arguments: object,
    prefix: Sequence[str] = (),
    expected: int = 0,
    into: Path | None = None,
) -> None:
    words = list(map(str, arguments))
    print(f"\n{where}$ ncclbpf {' '.join(words)}{f' > {into}' if into else ''}", flush=True)
    done = subprocess.run([*prefix, str(NCCLBPF), *words], stdout=subprocess.PIPE if into else None)
    if done.returncode != expected:
        sys.exit(f"demo: ncclbpf exited {done.returncode}, not {expected}; try `ncclbpf doctor`")
    if into:
        into.write_bytes(done.stdout)


def show_on(
    job: Job | torch_rig.Job, node: int, command: str, *arguments: object, into: Path | None = None
) -> None:
    pids = ",".join(map(str, job.node_pids(node)))
    show(f"node{node}", command, "-p", pids, *arguments, prefix=job.on_node(node), into=into)


def main() -> None:
    if os.geteuid() != 0:
        sys.exit("demo: not root, so nothing can be traced; run `sudo make demo`")
    library = Path(os.environ.get("NCCL_LIBRARY") or wheels.nccl_library(wheels.DEFAULT))

    print("\nStarting unmodified NCCL on 2 nodes of 4 stand-in GPUs, with NVLink and InfiniBand.")
    print("Rank 5 is 100 ms late for each AllReduce.")
    with Job(library, size=1 << 18, late_cpu=(5, 100), gap_us=5000, **NODES) as job:
        job.wait_for(3)
        show_on(job, 1, "attach", "-d", 5)
        job.finish()

    print("Starting another job. Rank 2 never makes its sixth call.")
    with Job(library, hang=(2, 5), **NODES) as job, tempfile.TemporaryDirectory() as folder:
        job.wait_stuck()
        snapshots = [Path(folder, f"node{node}.snap") for node in range(job.nodes)]
        for node, path in enumerate(snapshots):
            show_on(job, node, "snapshot", "--wait", 3, into=path)
        show("", "diagnose", *snapshots, expected=3)


if __name__ == "__main__":
    main()
