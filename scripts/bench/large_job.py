"""Diagnosing 100,000 ranks with 20 communicators each, stacks and PyTorch's state."""

import os
import statistics
import tempfile
from pathlib import Path

from tool import NCCLBPF, records

from bench._real_shape import real_ranks, write_job
from bench._scaling import ROUNDS, Run, growth, touch
from bench.diagnose import diagnosing
from bench.table import Row

RANKS = 100_000


def absolute(title: str, path: Path, run: Run, has_targets: bool) -> list[Row]:
    os.sync()
    touch(run(NCCLBPF).mebibytes)
    runs = [run(NCCLBPF) for _ in range(ROUNDS)]
    verdict, read = records(runs[0].output)
    assert verdict["culprits"][0]["stack"] and not read["incomplete_snapshots"], (verdict, read)
    seconds = statistics.median(usage.seconds for usage in runs)
    size = f"from {path.stat().st_size / 1e9:.2f} GB"
    return [
        Row(title, seconds, "sec", 10 if has_targets else None, size),
        Row("  memory", runs[0].mebibytes * 2**20 / 1e9, "GB", 2 if has_targets else None),
    ]


def run() -> list[Row]:
    real = real_ranks()
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small"), Path(folder, "large")
        write_job(small, RANKS // 10, *real[True])
        write_job(large, RANKS, *real[True])
        whole = diagnosing(large, RANKS)
        rows = absolute("snapshot --brief", large, whole, has_targets=True)
        rows += growth(diagnosing(small, RANKS // 10), whole)
        write_job(large, RANKS, *real[False])
        return rows + absolute("snapshot, with every thread", large, whole, has_targets=False)
