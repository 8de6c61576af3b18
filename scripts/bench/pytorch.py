"""A snapshot of a stuck node of 8 PyTorch ranks, with their groups, calls and stacks."""

import statistics

from pythons.checks import PY_SPY
from tool import NCCLBPF
from torch_rig import Job

from bench._python_stacks import milliseconds
from bench._scaling import measure
from bench.table import Row

RANKS = 8
WAIT_SECONDS = 1


def run() -> list[Row]:
    with Job(ranks=RANKS, gpus=RANKS) as job:
        planted = job.plant("sleep", rank=5, warm=20)
        (torchrun,) = job.launcher_pids(0)
        runs = [measure("snapshot", "--wait", WAIT_SECONDS, "-p", torchrun) for _ in range(5)]
        ours: list[list[object]] = [[NCCLBPF, "stacks", "-p", torchrun]]
        theirs: list[list[object]] = [
            [PY_SPY, "dump", "--nonblocking", "--pid", pid] for pid in job.pids
        ]
        rounds = [[sum(map(milliseconds, each)) for each in (ours, theirs)] for _ in range(5)]
    whole, spied = (statistics.median(times) for times in zip(*rounds, strict=True))
    # The culprit's Python, the others' native wait, and PyTorch's name for their group.
    wanted = planted.frame["function"], "cudaStreamSynchronize", "mesh_tp"
    lacking = [name for run in runs for name in wanted if name not in run.output]
    beyond = 1000 * (statistics.median(run.seconds for run in runs) - WAIT_SECONDS)
    peak = max(run.mebibytes for run in runs) * 2**20 / 1e6
    return [
        Row(f"snapshot of {RANKS} PyTorch ranks, beyond the wait", beyond, "msec", 500),
        Row("  its peak memory", peak, "MB", 100),
        Row("  its size", len(runs[0].output) / 1000, "kB"),
        Row("  stacks or groups that it lacked", len(lacking), "", 0, " ".join(set(lacking))),
        Row(
            "`stacks` on them, with native frames, against py-spy on each",
            whole / spied,
            "times",
            None,
            f"{whole:.0f} against {spied:.0f} ms",
        ),
    ]
