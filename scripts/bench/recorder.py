"""What the recorder adds to `serve`, how soon its evidence is on disk, and how large that is."""

import contextlib
import tempfile
import time
from pathlib import Path
from typing import Any

import recording
import torch_rig
import wheels
from exporter import Exporter
from rig import Job
from tool import wait_until

from bench._cpu import cpu_seconds
from bench.table import Row

RANKS = 8
SECONDS = 40
STUCK_AFTER_SECONDS = 6
COMMS = 20


def extra_cpu(job: torch_rig.Job, folder: Path) -> list[Row]:
    """Both exporters watch the same ranks at the same time."""
    pids = ",".join(map(str, job.launcher_pids(0)))
    with Exporter("-p", pids) as plain, Exporter("-p", pids, "--record", folder) as recorder:
        recording.wait_moving([recorder], RANKS)
        time.sleep(10)  # the first stack of each rank also finds its interpreter
        both = plain.process.pid, recorder.process.pid
        before, began = [cpu_seconds(pid) for pid in both], time.monotonic()
        time.sleep(SECONDS)
        shares = [
            100 * (cpu_seconds(pid) - used) / (time.monotonic() - began)
            for pid, used in zip(both, before, strict=True)
        ]
    note = f"{shares[1]:.2f} % against {shares[0]:.2f} %"
    return [
        Row(f"CPU added with {RANKS} busy PyTorch ranks", shares[1] - shares[0], "%", 0.2, note),
        Row("files written meanwhile", len(recording.files(folder)), "", 0),
    ]


def delay_of(folder: Path) -> float:
    """From the threshold to the moment at which the file has its name, after fsync."""
    first = wait_until(lambda: recording.snapshots(folder), "the first snapshot")[0]
    seen = time.time()
    (header,) = recording.read(first, "incident")
    return float(seen - header["still_since"] / 1e9 - STUCK_AFTER_SECONDS)


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in recording.files(folder)) / 1e6


def with_pytorch(folder: Path) -> list[Row]:
    with torch_rig.Job(ranks=RANKS, gpus=RANKS, pause=0.1) as job:
        job.start("mesh")
        rows = extra_cpu(job, folder / "healthy")
        with recording.recorders(job, folder, "--stuck-after", STUCK_AFTER_SECONDS) as exporters:
            recording.wait_moving(exporters, RANKS)
            job.strike("read", 3, "mesh")
            delay = delay_of(folder)
            wait_until(lambda: len(recording.snapshots(folder)) >= 3, "three snapshots")
    return [
        *rows,
        Row("from the threshold to the disk", delay, "s", 2),
        Row("an incident of three snapshots", megabytes(folder), "MB", 1),
    ]


def with_many_comms(folder: Path) -> Row:
    """A node of a large job: every communicator crosses the network, on many channels."""
    library = wheels.nccl_library(wheels.DEFAULT)
    options: dict[str, Any] = {
        "comms": ["world"] * COMMS,
        "sparse": True,
        "channels": 8,
        "timeout": 0,
    }
    with contextlib.ExitStack() as stack:
        job = stack.enter_context(Job(library, RANKS, gpus=4, hang=(5, 2), **options))
        job.wait_stuck(timeout=600)
        stack.enter_context(Exporter("-p", job.pid, "--record", folder, "--stuck-after", 1))
        wait_until(lambda: any(".0005." in p.name for p in recording.snapshots(folder)), "five")
    return Row(f"one of five, with {COMMS} communicators a rank", megabytes(folder), "MB", 1)


def run() -> list[Row]:
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        return [*with_pytorch(Path(one)), with_many_comms(Path(other))]
