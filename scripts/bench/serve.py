"""The exporter's own CPU time among 2,000 other processes, and the time of a scrape."""

import contextlib
import dataclasses
import json
import statistics
import subprocess
import sys
import time

import wheels
from exporter import Exporter
from rig import SOCKET_RING, Job

from bench._cpu import cpu_seconds
from bench.table import Row

OTHERS = 2000
RANKS = 8
SECONDS = 30
SCRAPE_SECONDS = 15  # twice as often as the shipped configuration
SHARED_READING_SECONDS = 0.25  # scrapes closer together would be answered from one reading


def percent_of_a_core(exporter: Exporter) -> float:
    used, began = cpu_seconds(exporter.process.pid), time.monotonic()
    for _ in range(SECONDS // SCRAPE_SECONDS):
        time.sleep(SCRAPE_SECONDS)
        exporter.get("/metrics")
    return 100 * (cpu_seconds(exporter.process.pid) - used) / (time.monotonic() - began)


def scrape_ms(exporter: Exporter) -> tuple[float, float]:
    """The client's median wait, and the exporter's mean CPU time."""
    times, used = [], 0.0
    for _ in range(15):
        time.sleep(SHARED_READING_SECONDS)
        used -= cpu_seconds(exporter.process.pid)
        began = time.perf_counter()
        exporter.get("/metrics")
        times.append(1000 * (time.perf_counter() - began))
        used += cpu_seconds(exporter.process.pid)
    return statistics.median(times), 1000 * used / len(times)


def ms_for_each_new_process(exporter: Exporter) -> float:
    """One after another, as the commands of a shell script."""
    count, used = 100, cpu_seconds(exporter.process.pid)
    for _ in range(count):
        subprocess.run(["sleep", "0.03"], check=True)
    time.sleep(2)
    return 1000 * (cpu_seconds(exporter.process.pid) - used) / count


def with_a_job(exporter: Exporter) -> list[Row]:
    library = wheels.nccl_library(wheels.DEFAULT)
    with Job(library, ranks=RANKS, comms=["world", "tensor"], **SOCKET_RING) as job:
        job.wait_for(3)
        time.sleep(5)
        before = exporter.scrape()
        busy = percent_of_a_core(exporter)
        after = exporter.scrape()

        def growth(name: str, **labels: object) -> float:
            return after.sum(name, **labels) - before.sum(name, **labels)

        assert all(growth("proxy_ops_total", pid=pid) for pid in job.pids), "a rank was not traced"
        coverage = growth("covered_seconds_total") / growth("traced_seconds_total")
        note = f"{growth('proxy_ops_total') / coverage / SECONDS:,.0f} operations a second, "
        note += f"coverage {100 * coverage:.0f} %"
        job.pause()  # or the time would be that of waiting for one of this machine's few CPUs
        waited, used = scrape_ms(exporter)
        size = f"{len(after.samples):,} series, {used:.1f} ms of CPU"
        return [
            Row(f"CPU with {RANKS} busy ranks", busy, "%", 1, note),
            Row(f"a scrape of those {RANKS} ranks", waited, "ms", 20, size),
        ]


def measure() -> list[Row]:
    with contextlib.ExitStack() as stack:
        for _ in range(OTHERS):
            stack.callback(subprocess.Popen(["sleep", "1000"]).kill)
        exporter = stack.enter_context(Exporter())
        time.sleep(5)  # its start examines every process, which is not what it costs to run
        idle = percent_of_a_core(exporter)
        # The start's own threads overflow the kernel's records, which the next process reveals.
        ms_for_each_new_process(exporter)
        return [
            Row(f"CPU with {OTHERS:,} other processes and no job", idle, "%", 0.1),
            Row("CPU for each process that starts", ms_for_each_new_process(exporter), "ms"),
            *with_a_job(exporter),
        ]


def run() -> list[Row]:
    """In a PID namespace, so that the exporter sees the benchmark's own processes and no others."""
    namespace = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    output = subprocess.check_output([*namespace, sys.executable, "-m", __name__])
    return [Row(**fields) for fields in json.loads(output)]


if __name__ == "__main__":
    print(json.dumps([dataclasses.asdict(row) for row in measure()]))
