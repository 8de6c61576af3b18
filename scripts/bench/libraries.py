"""What it costs to analyse a mapped file: NCCL, NCCL stripped, and a large file of no interest."""

import platform
import statistics
import time
from pathlib import Path

import rig
import wheels
from libraries.plans import plan

from bench.table import Row


def milliseconds(path: Path, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        plan(path)
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times)


def run() -> list[Row]:
    library = wheels.nccl_library(wheels.DEFAULT)
    floor = milliseconds(Path(__file__), 101)  # starting the tool and its sandbox
    plain = milliseconds(library, 9) - floor
    stripped = milliseconds(rig.stripped_copy(library), 9) - floor
    largest = max(
        Path(f"/usr/lib/{platform.machine()}-linux-gnu").glob("libLLVM*.so*"),
        key=lambda path: path.stat().st_size,
    )
    other = milliseconds(largest, 101) / floor
    return [
        Row("analysis of NCCL", plain, "ms"),
        Row("more when it is stripped", stripped - plain, "ms", 500),
        Row("another library, over a file that is none", other, "x", note=largest.name),
    ]
