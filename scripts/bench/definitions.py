"""`counters check` on files as large as ROCm's built-in one, and ten times that."""

import tempfile
import time
from pathlib import Path

import tool

from bench.table import Row

# ROCm 7.0's file has 789 counters on 3,593 architectures in all, in 272 kB.
COUNTERS = 800
ARCHITECTURES = ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100"]
DESCRIPTION = "Counts something in the GPU, and takes a few words to say so. " * 2


def counter(index: int, form: str) -> str:
    fields = ["block: SQ", f"event: {index}"]
    if index % 2:
        fields = [f"expression: 100*reduce(COUNTER_{index - 1},sum)/reduce(COUNTER_0,max)"]
    if form == "list":
        head = [f"  - name: COUNTER_{index}", f"    description: {DESCRIPTION}"]
        head += ["    definitions:", "    - architectures:"]
        head += [f"      - {name}" for name in ARCHITECTURES]
    else:
        head = [f"COUNTER_{index}:", f"  description: {DESCRIPTION}", "  architectures:"]
        head += [f"    {'/'.join(ARCHITECTURES)}:"]
    return "\n".join(head + [f"      {field}" for field in fields]) + "\n"


def milliseconds(folder: Path, form: str, count: int) -> float:
    """The best of five runs. The file is its own base, so it is read twice and fully checked."""
    path = folder / f"{form}-{count}.yaml"
    top = "rocprofiler-sdk:\n  counters:\n" if form == "list" else ""
    path.write_text(top + "".join(counter(index, form) for index in range(count)))
    times = []
    for _ in range(5):
        start = time.perf_counter()
        tool.run("counters", "check", "--strict", "--base", path, path)
        times.append(1000 * (time.perf_counter() - start))
    return min(times)


def run() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        listed = milliseconds(Path(name), "list", COUNTERS)
        mapped = milliseconds(Path(name), "map", COUNTERS)
        larger = milliseconds(Path(name), "list", 10 * COUNTERS)
    return [
        Row(f"counters check, {COUNTERS} counters, list form", listed, "ms", 100),
        Row(f"counters check, {COUNTERS} counters, map form", mapped, "ms", 100),
        Row("counters check, time for ten times the counters", larger / listed, "x", 15),
    ]
