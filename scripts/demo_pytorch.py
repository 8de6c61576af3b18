"""Hangs a real PyTorch job on the CPU rig, and asks ncclbpf which rank and line is the cause.

It then lets the job die under the recorder, and asks again.
"""

import os
import sys
import tempfile
from pathlib import Path

import recording
import torch_install
from demo import show, show_on
from torch_rig import Job


def main() -> None:
    if os.geteuid() != 0:
        sys.exit("demo: not root, so nothing can be read; run `sudo make demo-pytorch`")
    version = torch_install.install().version

    print(f"\nStarting unmodified PyTorch {version} with torchrun, on 2 nodes of 2 stand-in GPUs.")
    print("It trains on a 2 x 2 DeviceMesh, until rank 3 reads a file that never answers.")
    with Job(ranks=4, gpus=2) as job, tempfile.TemporaryDirectory() as folder:
        job.plant("read", rank=3, warm=20)
        snapshots = [Path(folder, f"node{node}.snap") for node in range(job.nodes)]
        for node, path in enumerate(snapshots):
            show_on(job, node, "snapshot", "--wait", 3, into=path)
        show("", "diagnose", *snapshots, expected=3)

        print("\nNow the recorder runs on both nodes, and rank 2 crashes with nobody watching.")
        job.heal()
        job.start("mesh")
        records = Path(folder, "records")
        with recording.recorders(job, records) as exporters:
            recording.wait_moving(exporters, job.ranks)
            job.set_timeout(5)
            job.strike("segfault", rank=2)
            job.wait_gone(grace=30)
            recording.wait_ends(records, job.pids)
        print("PyTorch's watchdog has ended the other ranks, and no process of the job is left.")
        show("", "diagnose", records, expected=3)


if __name__ == "__main__":
    main()
