"""Compares the step and the bus bandwidth with what the job measures by its own clock."""

import statistics
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import rig
import torch_pace
import torch_rig
import wheels
from tool import Record
from torch_pace import Pace
from tracing import totals

from score import answers

STEP_TOLERANCE, BUSBW_TOLERANCE = 0.02, 0.10
LINK_MBPS = 400
# So low that the governor keeps the probes out for most of the time.
WINDOWS = ("--budget", 0.02)


@dataclass(frozen=True)
class Measure:
    name: str
    ours: float | None
    own: float
    tolerance: float

    @property
    def error(self) -> float:
        return self.ours / self.own - 1 if self.ours else float("inf")

    @property
    def is_right(self) -> bool:
        return abs(self.error) <= self.tolerance


def figure(merged: list[Record], name: str, **fields: Any) -> float | None:
    values = [record["value"] for record in totals(merged, name, **fields)]
    return values[0] if len(values) == 1 else None


# ---- The rig's own jobs ----

RING: dict[str, Any] = dict(ranks=4, gpus=1, nics=1, size=64 << 10, sparse=True)
NODES: dict[str, Any] = dict(ranks=4, gpus=2, nics=2, size=64 << 10, sparse=True, channels=2)
RIG_JOBS: dict[str, tuple[dict[str, Any], tuple[object, ...]]] = {
    "one-call": (RING | dict(gap_us=47_000), ()),
    "short-steps": (RING | dict(ranks=2, gap_us=3000), ()),
    "three-kinds": (
        NODES | dict(ops=["AllGather", "AllReduce", "ReduceScatter"], gap_us=20_000),
        (),
    ),
    "ahead": (NODES | dict(compute_us=60_000, ahead=20), ()),
    "graph": (RING | dict(ops=["AllGather", "AllReduce"], graph=True, gap_us=60_000), ()),
    "graph-ahead": (
        NODES | dict(comms=["tensor", "data"], graph=True, compute_us=80_000, ahead=3),
        (),
    ),
    "windows": (NODES | dict(ops=["AllGather", "AllReduce"], gap_us=15_000), WINDOWS),
    "one-node": (NODES | dict(gpus=4, gap_us=52_000), ()),
    "pipeline": (RING | dict(ops="Pipeline", microbatches=4, stage_us=12_000), ()),
    "all-to-all": (RING | dict(ops="AlltoAll", gap_us=70_000), WINDOWS),
    "straggler": (RING | dict(gap_us=30_000, late_gpu=(2, 40)), ()),
    "sockets": (rig.SOCKET_RING | dict(ranks=3, gap_us=90_000), ()),
}


def rig_step(name: str, seconds: float) -> Measure:
    options, arguments = RIG_JOBS[name]
    with rig.Job(wheels.nccl_library(wheels.DEFAULT), **options) as job:
        job.wait_for(3)
        ends: dict[int, int] = {}
        is_over = threading.Event()

        def watch() -> None:
            while not is_over.is_set():
                iterations, end_ns = job.last_iteration()
                ends[iterations] = end_ns
                time.sleep(0.002)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            merged, _ = answers.report(job, seconds, *arguments)
        finally:
            is_over.set()
            watcher.join()
    own = statistics.median(ends[n + 1] - ends[n] for n in ends if n + 1 in ends)
    return Measure(f"step {name}", figure(merged, "step.time"), own, STEP_TOLERANCE)


# ---- PyTorch ----

SMALL = (64 << 10,)
STEP_PACES: dict[str, tuple[Pace, tuple[object, ...]]] = {
    "one-bucket": (Pace(buckets=SMALL), ()),
    "buckets": (Pace(buckets=(64 << 10, 128 << 10, 128 << 10, 32 << 10)), ()),
    "equal-buckets": (Pace(buckets=SMALL * 4), ()),
    "accumulation": (Pace(240, SMALL, accumulate=4, layer_calls=2), ()),
    "accumulation-mesh": (Pace(250, SMALL, accumulate=5, layer_calls=2, mesh=True), ()),
    "accumulation-windows": (Pace(240, SMALL, accumulate=4, layer_calls=2, mesh=True), WINDOWS),
    "logging": (Pace(60, (64 << 10, 32 << 10), log_every=10), ()),
}
BUSBW_PACES = {
    "AllReduce": Pace(60, (4 << 20,), timed=True),
    "AllGather": Pace(60, (8 << 20,), "AllGather", timed=True),
    "ReduceScatter": Pace(60, (8 << 20,), "ReduceScatter", timed=True),
    "straggler": Pace(60, (4 << 20,), timed=True, late="gpu", late_rank=2, late_ms=100),
}


def torch_job(gpus: int = 2) -> torch_rig.Job:
    return torch_rig.Job(
        ranks=4, gpus=gpus, nics=gpus, link_mbps=LINK_MBPS, algo="Ring", proto="Simple"
    )


def trace(
    job: torch_rig.Job, pace: Pace, seconds: float, *arguments: object
) -> tuple[list[Record], torch_pace.OwnClock]:
    torch_pace.start(job, pace)
    merged, _ = answers.report(job, seconds, *arguments)
    return merged, torch_pace.own_clock(job)


def torch_step(job: torch_rig.Job, name: str, seconds: float) -> Measure:
    pace, arguments = STEP_PACES[name]
    merged, own = trace(job, pace, seconds, *arguments)
    return Measure(
        f"step torch-{name}", figure(merged, "step.time"), 1e9 * own.step, STEP_TOLERANCE
    )


def torch_busbw(job: torch_rig.Job, name: str, seconds: float) -> Iterator[Measure]:
    """With nccl-tests' factors. The step's parts follow from the same times."""
    pace = replace(BUSBW_PACES[name], late_rank=job.ranks - 2)
    merged, own = trace(job, pace, seconds)
    factor = (2 if pace.op == "AllReduce" else 1) * (job.ranks - 1) / job.ranks
    busbw = factor * sum(pace.buckets) / own.call
    yield Measure(f"busbw {name}", figure(merged, "coll.busbw"), busbw, BUSBW_TOLERANCE)
    yield Measure(
        f"transfer {name}", figure(merged, "step.transfer"), 1e9 * own.call, BUSBW_TOLERANCE
    )
