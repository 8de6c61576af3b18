"""Hangs a real PyTorch job on the CPU rig, and asks ncclbpf which rank and line is the cause."""

import os
import sys
import tempfile
from pathlib import Path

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


if __name__ == "__main__":
    main()
