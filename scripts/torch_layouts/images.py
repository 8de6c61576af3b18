"""Records tests/fuzz/seeds/torch: the memory of a stuck rank, of several releases. It needs root.

usage: images.py [RELEASE...]

It is rank 0 of 2. It has made one all_reduce on each of the groups "encoder" and "decoder", and 16
on the default group, of which the last 8 wait for the stalled GPU of rank 1.
"""

import subprocess
import sys

import torch_rig
from tool import BUILD, ROOT

FOLDER = ROOT / "tests/fuzz/seeds/torch"
# 2.6 has the old strings and no recorder. The new backend's calls differ in each release.
RELEASES = ("2.6.0", "2.11.0", "2.14.1", "2.16.0")


def record(job: torch_rig.Job) -> None:
    job.run("two-groups")
    with job.fault("gpu-ahead", rank=1):
        job.wait_stuck(quiet=3)
        command = [str(BUILD / "tests/fixtures/torch/record"), str(job.pids[0])]
        (FOLDER / job.version).write_bytes(subprocess.check_output(command))


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for release in sys.argv[1:] or RELEASES:
        settings = {"TORCH_DIST_USE_NCCL2": "1"}
        with torch_rig.Job(release, ranks=2, launcher="slurm", env=settings) as stuck:
            stuck.wait_ready()
            record(stuck)
