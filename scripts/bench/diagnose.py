"""Reading a node, and diagnosing a simulated job of 131,072 ranks."""

import statistics
import tempfile
from pathlib import Path

import wheels
from cluster import GPUS
from rig import SOCKET_RING, Job
from tool import records

from bench._ring_job import CULPRIT, write_ring_job
from bench._scaling import Run, Usage, against_release, growth, measure
from bench.table import Row

RANKS = 131_072


def diagnosing(path: Path, ranks: int) -> Run:
    def once(program: Path) -> Usage:
        usage = measure("diagnose", "-j", path, program=program)
        verdict = records(usage.output)[0]
        found = verdict["verdict"], verdict["culprits"][0]["rank"], verdict["victims"][0]["count"]
        assert found == ("not-launched", CULPRIT, ranks - 1), verdict
        return usage

    return once


def ring_case(folder: str, ranks: int) -> Run:
    write_ring_job(path := Path(folder, str(ranks)), ranks)
    return diagnosing(path, ranks)


def read_node() -> float:
    """Milliseconds for a snapshot that does not wait. The job is at rest, to leave a CPU free."""
    with Job(
        wheels.nccl_library(wheels.DEFAULT), ranks=GPUS, comms=["world", "tensor"], **SOCKET_RING
    ) as job:
        job.pause(2)
        runs = [measure("snapshot", "--wait", 0, "-p", job.pid) for _ in range(5)]
    assert len(records(runs[0].output, "comm")) == 2 * GPUS
    return 1000 * statistics.median(usage.seconds for usage in runs)


def run() -> list[Row]:
    rows = [Row("snapshot of 8 ranks, beyond the wait", read_node(), "msec", 100)]
    with tempfile.TemporaryDirectory() as folder:
        small, large = ring_case(folder, RANKS // 80 * GPUS), ring_case(folder, RANKS)
        return rows + against_release(f"diagnose {RANKS:,} ranks", large) + growth(small, large)
