"""usage: python -m soak MINUTES    Churns jobs under `serve`; exits 1 if anything keeps growing.

One job runs throughout. Each round adds jobs that finish, hang, get killed and remake their
communicators, waits for their series to retire, and then measures the exporter.
"""

import itertools
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import recording
import rig
import tracing
import wheels
from exporter import Exporter, Metrics

RECORD_MEGABYTES = 1  # so that old incidents must go
RECORDER = "--stuck-after", 2, "--record-size", RECORD_MEGABYTES, "--on-stuck", "true"
KEEP_SECONDS = 4
REST_SECONDS = 10
# By how much the last third of the rounds may exceed the second, in their medians.
SLACK = {"resident KiB": 512, "descriptors": 2}


class Watcher:
    """Scrapes, and checks that no counter ever goes back."""

    def __init__(self, exporter: Exporter) -> None:
        self.exporter = exporter
        self.scrapes = 0
        self.unprobed = 0  # ranks that were followed, but whose probes never went in
        self._last: dict[str, float] = {}

    def _check(self, metrics: Metrics) -> None:
        counters = {
            f"{sample.name}{sample.labels}": sample.value
            for sample in metrics.samples
            if sample.name.endswith(("_total", "_bucket", "_sum", "_count"))
        }
        for series, value in counters.items():
            assert value >= self._last.get(series, 0), f"{series} went back"
        self._last = counters
        self.scrapes += 1

    def until(self, condition: Any, what: str) -> Metrics:
        def check(metrics: Metrics) -> object:
            self._check(metrics)
            if not (met := condition(metrics)):
                time.sleep(0.3)
            return met

        return self.exporter.scrape_until(check, what)

    def until_counted(self, job: rig.Job) -> None:
        metrics = self.until(
            lambda m: all(m.sum("rank_launched_total", pid=pid) > 10 for pid in job.pids), "calls"
        )
        self.unprobed += sum(not metrics.sum("covered_seconds_total", pid=pid) for pid in job.pids)


def churn(watcher: Watcher, libraries: list[Path], names: "itertools.count[int]") -> None:
    def start(**options: Any) -> rig.Job:
        name = next(names)
        library = libraries[name % len(libraries)]
        return rig.Job(
            library, gap_us=20_000, env={"SLURM_JOB_ID": str(name)}, **options, **rig.SOCKET_RING
        )

    with start(loaders=True, ops=["AllReduce", "AllGather"]) as job:
        watcher.until_counted(job)
        job.finish()
    with start(hang=(1, 30)) as job:
        watcher.until(lambda m: m.sum("proxy_stuck_seconds", pid=job.pids[0]) > 1, "the hang")
        watcher.until(lambda _: f"pid {job.pids[1]}" in watcher.exporter.messages(), "its record")
    with start(ranks=3, comms=["world", "split"], keep_going=True) as job:
        watcher.until_counted(job)
        os.kill(job.pids[1], signal.SIGKILL)
    with start(recreate=5) as job:
        job.wait_for(20)
        job.finish()
    with start(hold="init") as job:  # killed before its first call, perhaps while being armed
        job.wait_held("init")


def map_entries(pid: int) -> dict[str, int]:
    """The entries of its hash maps, and the most slots and cells that have been in use at once."""
    program = shutil.which("bpftool") or "/usr/sbin/bpftool"

    def bpftool(*arguments: str) -> Any:
        return json.loads(subprocess.check_output([program, "-j", "map", *arguments]))

    ids = set()
    for info in tracing.descriptors(pid).values():
        ids.update(re.findall(r"^map_id:\s*(\d+)", info, re.MULTILINE))
    entries = {}
    for map_id in sorted(ids):
        shown = bpftool("show", "id", map_id)
        if "hash" in shown["type"]:
            entries[f"map {shown['name']}"] = len(bpftool("dump", "id", map_id))
        elif shown["name"].endswith(".bss"):
            for variable in bpftool("dump", "id", map_id)[0]["formatted"]["value"][".bss"]:
                entries |= {name: n for name, n in variable.items() if name.endswith("_used")}
    return entries


def measure(watcher: Watcher, steady: rig.Job) -> dict[str, int]:
    pids = set(map(str, steady.pids))
    watcher.until(
        lambda m: {s.labels["pid"] for s in m.samples if "pid" in s.labels} == pids,
        "the ended jobs' series to retire",
    )
    time.sleep(REST_SECONDS)
    metrics = watcher.until(lambda m: m.sum("rank_launched_total"), "a scrape")
    pid = watcher.exporter.process.pid
    return {
        "resident KiB": int(metrics.sum("process_resident_memory_bytes")) // 1024,
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "threads": len(os.listdir(f"/proc/{pid}/task")),
        "series": len(metrics.samples),
        **map_entries(pid),
    }


def judge(rounds: list[dict[str, int]]) -> bool:
    """The first third is left out: caches fill then."""
    third = len(rounds) // 3
    flat = True
    print(f"\n{'':<20}{'second third':>14}{'last third':>14}")
    for name in rounds[0]:
        before = statistics.median(each[name] for each in rounds[-2 * third : -third])
        after = statistics.median(each[name] for each in rounds[-third:])
        grows = after > before + SLACK.get(name, 0)
        print(f"{name:<20}{before:>14,.0f}{after:>14,.0f}{'  GROWS' if grows else ''}")
        flat &= not grows
    return flat


def main(minutes: float) -> int:
    default = wheels.nccl_library(wheels.DEFAULT)
    libraries = [default, rig.stripped_copy(default)]
    names = itertools.count(1)
    rounds: list[dict[str, int]] = []
    began = time.monotonic()
    with (
        tempfile.TemporaryDirectory() as folder,
        Exporter("--keep", KEEP_SECONDS, "--record", folder, *RECORDER) as exporter,
        rig.Job(default, gap_us=200_000, timeout=0, **rig.SOCKET_RING) as steady,
    ):
        watcher = Watcher(exporter)
        while time.monotonic() < began + 60 * minutes or len(rounds) < 3:
            churn(watcher, libraries, names)
            rounds.append(measure(watcher, steady))
            print(f"{time.monotonic() - began:5.0f} s", json.dumps(rounds[-1]), flush=True)
        steady.finish()
        assert exporter.stop() == 0, exporter.messages()
        kept = sum(path.stat().st_size for path in recording.files(Path(folder)))
        kinds = Counter(verdict["verdict"] for verdict in recording.verdicts(folder))
    assert kept <= RECORD_MEGABYTES * 1e6, f"the recorder has kept {kept} bytes"
    print(f"the recorder has kept {kept / 1e6:.1f} MB: {dict(kinds)}")
    print(f"{next(names) - 1} jobs, {watcher.scrapes} scrapes, and no counter went back")
    print(f"{watcher.unprobed} ranks were never probed")
    return 0 if judge(rounds) and not watcher.unprobed else 1


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1])))
