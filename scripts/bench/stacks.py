"""Reading Python stacks, against py-spy; merging those of 10,240 and 102,400 made-up ranks."""

import statistics
import tempfile
from pathlib import Path

from stack_snapshots import LOADING, WAITING, lines
from tool import NCCLBPF

from bench._python_stacks import against_py_spy
from bench._scaling import Run, Usage, growth, measure
from bench.table import Row

RANKS = 10_240
CULPRIT = 517


def merging(folder: str, ranks: int) -> Run:
    path = Path(folder, str(ranks))
    with path.open("w") as file:
        file.writelines(lines(ranks, lambda rank: LOADING if rank == CULPRIT else WAITING))

    def once(program: Path) -> Usage:
        usage = measure("stacks", path, program=program)
        output = usage.output
        assert f"+- {ranks - 1:,} ranks" in output and f"+- rank {CULPRIT} " in output, output
        return usage

    return once


def run() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        small, large = merging(folder, RANKS), merging(folder, 10 * RANKS)
        seconds = statistics.median(small(NCCLBPF).seconds for _ in range(5))
        merged = Row(f"stacks of {RANKS:,} ranks", seconds, "sec", 0.5)
        return [*against_py_spy(), merged, *growth(small, large)]
