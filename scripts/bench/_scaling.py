"""How a command's time and memory compare with the last release's, and grow with its input."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tool import NCCLBPF

from bench._release import VERSION, released_program
from bench.table import Row

ROUNDS = 3


@dataclass(frozen=True)
class Usage:
    seconds: float
    mebibytes: float  # at its peak
    output: str


Run = Callable[[Path], Usage]  # with this program


def measure(*arguments: object, program: Path = NCCLBPF) -> Usage:
    """Through time(1): a child's own peak would start at this process's size."""
    with tempfile.TemporaryFile("w+") as output, tempfile.NamedTemporaryFile("w+") as peak:
        command = ["time", "-qf", "%M", "-o", peak.name, program, *arguments]
        start = time.perf_counter()
        subprocess.run(list(map(str, command)), stdout=output, stderr=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
        output.seek(0)
        return Usage(seconds, int(peak.read()) / 1024, output.read())


def touch(mebibytes: float) -> None:
    """A hypervisor backs a page at its first use, which only a large run would pay for."""
    block = f"bs={mebibytes:.0f}M"
    copy = ["dd", "if=/dev/zero", "of=/dev/null", block, "count=1", "iflag=fullblock"]
    subprocess.run([*copy, "status=none"], check=True)


def against_release(title: str, run: Run, has_targets: bool = True) -> list[Row]:
    """The two programs take turns on the same file."""
    released = released_program()
    os.sync()
    touch(run(released).mebibytes)
    pairs = [(run(NCCLBPF), run(released)) for _ in range(ROUNDS)]
    seconds = [
        statistics.median(usage.seconds for usage in each) for each in zip(*pairs, strict=True)
    ]
    now, then = pairs[0]
    return [
        Row(
            f"{title}: time, over {VERSION}'s",
            statistics.median(now.seconds / then.seconds for now, then in pairs),
            "x",
            round(1 / 3, 3) if has_targets else None,
            f"{seconds[0]:.2f} against {seconds[1]:.2f} s",
        ),
        Row(
            "  memory",
            now.mebibytes / then.mebibytes,
            "x",
            0.5 if has_targets else None,
            f"{now.mebibytes:,.0f} against {then.mebibytes:,.0f} MiB",
        ),
    ]


def growth(small: Run, large: Run) -> list[Row]:
    """Each large run stands among ten small ones, so that both meet the same noise."""
    ratios = []
    for _ in range(ROUNDS):
        runs = [small(NCCLBPF) for _ in range(5)]
        touch(10 * runs[0].mebibytes)
        more = large(NCCLBPF)
        runs += [small(NCCLBPF) for _ in range(5)]
        ratios.append(more.seconds / statistics.mean(usage.seconds for usage in runs))
    spread = f"{min(ratios):.1f} to {max(ratios):.1f}"
    return [
        Row("  ten times the ranks: time", statistics.median(ratios), "x", 12, spread),
        Row("  ten times the ranks: memory", more.mebibytes / runs[0].mebibytes, "x", 12),
    ]
