"""How a command's time and memory grow with ten times the input."""

import statistics
import subprocess
from collections.abc import Callable

from bench.table import Row

ROUNDS = 3
Run = Callable[[], tuple[float, float]]  # gives seconds and peak MiB


def touch(mebibytes: float) -> None:
    """A hypervisor backs a page at its first use, which only the large run would pay for."""
    block = f"bs={mebibytes:.0f}M"
    copy = ["dd", "if=/dev/zero", "of=/dev/null", block, "count=1", "iflag=fullblock"]
    subprocess.run([*copy, "status=none"], check=True)


def scaling(title: str, limit: float, small: Run, large: Run) -> list[Row]:
    """Each large run stands among ten small ones, so that both meet the same noise."""
    seconds, ratios = [], []
    for _ in range(ROUNDS):
        runs = [small() for _ in range(5)]
        touch(10 * runs[0][1])
        more_seconds, more_memory = large()
        runs += [small() for _ in range(5)]
        seconds.append(statistics.mean(time for time, _ in runs))
        ratios.append(more_seconds / seconds[-1])
    memory = runs[0][1]
    spread = f"{min(ratios):.1f} to {max(ratios):.1f}"
    return [
        Row(title, statistics.median(seconds), "sec", limit, f"{memory:.0f} MiB used"),
        Row("ten times the ranks: time", statistics.median(ratios), "x", 12, spread),
        Row("ten times the ranks: memory", more_memory / memory, "x", 12),
    ]
