"""Sampling and the tracer's CPU time on a node with many idle communicators and mappings."""

import statistics
import time
from dataclasses import dataclass

import rig
import wheels
from exporter import Exporter
from tool import Record
from tracing import Attach, attach, select

from bench._cpu import cpu_seconds
from bench.serve import SCRAPE_SECONDS, percent_of_a_core
from bench.table import Row

RANKS, COMMS, USED, MAPPINGS = 8, 100, 3, 20_000
FEWER_COMMS = USED + (COMMS - USED) // 10
# The ranks rest between calls: eight that spin would leave the tracer a fraction of a core.
GAP_US = 100_000
LONG_SECONDS = 10
SETTLING_SECONDS = 3
PERIOD_MS = 5.5  # the 5 ms that are promised, and a tenth for samples that a busy CPU delays


@dataclass
class Figures:
    short_period_ms: float
    long_period_ms: float
    attach_percent: float
    serve_percent: float


def period_ms(job: rig.Job, records: list[Record]) -> float:
    """The mean over the ranks' communicators in use. Time without samples counts against it."""
    used = {comm.hash for comm in job.comms()[0][:USED]}
    samples = [pace["seen"][1] for pace in select(records, "pace") if pace["comm"] in used]
    samples += [0] * (RANKS * USED - len(samples))
    (whole,) = select(records, "run")
    return float(whole["elapsed"] / 1e6 / max(statistics.mean(samples), 1))


def measure(comms: int) -> Figures:
    library = wheels.nccl_library(wheels.DEFAULT)
    shape = rig.crowd(comms, USED)
    with rig.Job(
        library, ranks=RANKS, mappings=MAPPINGS, gap_us=GAP_US, **shape, **rig.SOCKET_RING
    ) as job:
        job.wait_for(3, timeout=300)
        short = attach("-p", job.pid, "-d", 1)
        with Attach("-p", job.pid) as tracer:
            tracer.wait_armed(RANKS)
            used, began = cpu_seconds(tracer.process.pid), time.monotonic()
            time.sleep(LONG_SECONDS)
            percent = 100 * (cpu_seconds(tracer.process.pid) - used) / (time.monotonic() - began)
            long = tracer.stop()
        with Exporter("-p", job.pid) as exporter:
            exporter.wait_probed(job.pids)
            time.sleep(SETTLING_SECONDS)
            serving = percent_of_a_core(exporter)
            metrics = exporter.scrape()
            sampled = [metrics.sum("rank_samples_total", pid=pid) for pid in job.pids]
            assert all(sampled), "a rank was not sampled"
        return Figures(period_ms(job, short), period_ms(job, long), percent, serving)


def run() -> list[Row]:
    fewer, full = measure(FEWER_COMMS), measure(COMMS)
    shape = f"{RANKS} ranks x {COMMS} communicators, {USED} in use, {MAPPINGS:,} mappings"
    rows = [
        Row("sample period over attach -d 1", full.short_period_ms, "ms", PERIOD_MS, shape),
        Row(f"sample period over {LONG_SECONDS} s", full.long_period_ms, "ms", PERIOD_MS),
        Row("attach's CPU, once its probes are in", full.attach_percent, "%", 10),
        Row(f"serve's CPU, scraped every {SCRAPE_SECONDS} s", full.serve_percent, "%", 1),
    ]
    for name, large, small, more in (
        ("attach", full.attach_percent, fewer.attach_percent, f", {fewer.long_period_ms:.1f} ms"),
        ("serve", full.serve_percent, fewer.serve_percent, ""),
    ):
        note = f"with {FEWER_COMMS} communicators: {small:.2f} %{more}"
        title = f"{name}'s CPU with ten times the idle communicators"
        rows.append(Row(title, large / small, "times", 2, note))
    return rows
