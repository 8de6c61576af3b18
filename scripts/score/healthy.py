"""Looks again and again at healthy jobs, which must never get a culprit or a straggler."""

from collections.abc import Iterator

import wheels
from rig import Job

from score import answers
from score.grade import Answer
from score.scenarios import BASE, SHAPES, Options

WORKLOADS: dict[str, Options] = {
    "busy": dict(gap_us=2000),
    "idle": dict(gap_us=2000),
    "compute-bound": dict(compute_us=50_000, ahead=4),
    "far-ahead": dict(compute_us=5000, ahead=40),
    "one-cpu-syncs": dict(compute_us=30_000, ahead=8, sync_rank=1),
    "pipelined": dict(ops=["Pipeline"], stage_us=5000),
}
# Far above any pause of these jobs, even on a loaded machine. A job that moves ends it early.
WAIT_SECONDS = 10
IDLE_WAIT_SECONDS = 0.3
TRACE_SECONDS = 2


def looks(shape: str, workload: str, count: int) -> Iterator[tuple[Answer, str]]:
    """The first look traces the job, and the rest diagnose it."""
    options = BASE | SHAPES[shape] | WORKLOADS[workload]
    with Job(wheels.nccl_library(wheels.DEFAULT), **options) as job:
        job.wait_for(3)
        if workload == "idle":
            job.pause()
        yield answers.trace(job, TRACE_SECONDS, by_node=True)
        for _ in range(count - 1):
            yield answers.diagnose(job, IDLE_WAIT_SECONDS if workload == "idle" else WAIT_SECONDS)


def accuses(answer: Answer) -> bool:
    return answer.fault or bool(answer.culprits or answer.hosts or answer.candidates)
