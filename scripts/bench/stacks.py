"""Reading Python stacks, against py-spy; merging those of 10,240 and 102,400 made-up ranks."""

import tempfile
from pathlib import Path

from stack_snapshots import LOADING, WAITING, lines

from bench._python_stacks import against_py_spy
from bench._scaling import Run, scaling
from bench.diagnose import measure
from bench.table import Row

RANKS = 10_240
CULPRIT = 517


def merging(folder: str, ranks: int) -> Run:
    path = Path(folder, str(ranks))
    with path.open("w") as file:
        file.writelines(lines(ranks, lambda rank: LOADING if rank == CULPRIT else WAITING))

    def once() -> tuple[float, float]:
        seconds, memory, output = measure("stacks", path)
        assert f"+- {ranks - 1:,} ranks" in output and f"+- rank {CULPRIT} " in output, output
        return seconds, memory

    return once


def run() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        small, large = merging(folder, RANKS), merging(folder, 10 * RANKS)
        return against_py_spy() + scaling(f"stacks of {RANKS:,} ranks", 0.5, small, large)
