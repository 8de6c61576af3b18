"""The page of --html at 100,000 ranks: its size, and how soon Chromium has drawn it."""

import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import tool
from browser import Browser
from cluster import GPUS, stack_lines
from fleet import TracedJob
from stack_snapshots import LOADING, WAITING, Frames

from bench._ring_job import CULPRIT, REPEATED, write_ring_job
from bench.table import Row

RANKS = 100_000
# Milliseconds from the start of the navigation to the frame that has the map.
DRAWN = """new Promise(resolve => new PerformanceObserver(marks =>
    resolve(marks.getEntries()[0].startTime)).observe({type: "mark", buffered: true}))"""


def write_hang(path: Path, varied: bool) -> None:
    def place(gpu: int) -> Frames:
        own: Frames = [[f"expert_{gpu}", "/job/experts.py", gpu], [f"layer_{gpu % 97}", "/m.py", 9]]
        return LOADING if gpu == CULPRIT else own * varied + WAITING

    def pid_of(gpu: int) -> int:
        """write_ring_job() repeats one node's pids on all further nodes but the last."""
        like = min(gpu // GPUS, REPEATED) + (gpu >= RANKS - GPUS)
        return 1000 + like * GPUS + gpu % GPUS

    write_ring_job(path, RANKS)
    with path.open("a") as file:
        file.writelines(stack_lines(RANKS // GPUS, place, pid_of))


def write_trace(path: Path, gpus: int = GPUS, varied: bool = False) -> None:
    job = TracedJob(RANKS // gpus, gpus, CULPRIT, RANKS // 2, varied, host="gpu-{:06}")
    with path.open("w") as file:
        file.writelines(map(job.text, range(job.nodes)))


CASES: dict[str, Callable[[Path], None]] = {
    "diagnose": partial(write_hang, varied=False),
    "diagnose, a stack for each rank": partial(write_hang, varied=True),
    "report": write_trace,
    "report, 400,000 places": partial(write_trace, varied=True),
    "report, the same on 100,000 hosts": partial(write_trace, gpus=1, varied=True),
}


def measure(name: str, folder: Path) -> Iterator[Row]:
    source, page = folder / "input", folder / "page.html"
    CASES[name](source)
    command = name.partition(",")[0]
    done = tool.run(
        command, "--html", page, source, status=3 * (command == "diagnose"), timeout=600
    )
    assert not done.stderr, done.stderr
    times = []
    for _ in range(3):
        with Browser() as browser:
            browser.open(page)
            times.append(browser.evaluate(DRAWN) / 1000)
            assert browser.each(".cell.culprit") and not browser.errors()
            left_out = browser.text(".map > .left-out")
    yield Row(f"{name}: size", page.stat().st_size / 1e6, "MB", 5, left_out)
    yield Row(f"{name}: opening", statistics.median(times), "sec", 2)


def run() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        return [row for name in CASES for row in measure(name, Path(folder))]
