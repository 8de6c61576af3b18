"""What a probe hit costs the thread, against an empty uprobe on the same instruction."""

import contextlib
import shutil
import signal
import statistics
import tempfile
from pathlib import Path

import wheels
from rig import SOCKET_RING, Job
from synthetic import FOLDER, Synthetic
from tracing import Attach, attach, total

from bench._rivals import bpftrace, floor
from bench.table import Row

ROUNDS = 21
EDGES = 20_000


def own_copy(stack: contextlib.ExitStack) -> tuple[Synthetic, Path]:
    """Probes on one file share a list that every hit walks, so each tracer gets a file."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    for name in "synthetic", "libsynthetic.so":
        shutil.copy(FOLDER / name, folder)
    return stack.enter_context(Synthetic(folder=folder)), folder


def traced(stack: contextlib.ExitStack, timeline: bool) -> tuple[Synthetic, Attach]:
    process, folder = own_copy(stack)
    trace = ["--trace", folder / "trace"] if timeline else []
    tracer = stack.enter_context(Attach("-p", process.pid, "--exact", *trace))
    tracer.wait_armed(1)
    return process, tracer


def costs() -> list[Row]:
    with contextlib.ExitStack() as stack:
        (plain, _), (empty, _), (stepped, folder) = (own_copy(stack) for _ in range(3))
        stack.enter_context(floor(empty.pid))
        stack.enter_context(bpftrace(stepped.pid, folder / "libsynthetic.so"))
        (counted, _), (streamed, _) = traced(stack, False), traced(stack, True)
        cases = {
            "floor": (empty, "edges", EDGES, 1),
            "operation floor": (empty, "operations", EDGES // 2, 2),
            "call floor": (empty, "calls", EDGES // 2, 1),
            "edge": (counted, "edges", EDGES, 1),
            "operation": (counted, "operations", EDGES // 2, 2),
            "call": (counted, "calls", EDGES // 2, 1),
            "timeline edge": (streamed, "edges", EDGES, 1),
            "timeline operation": (streamed, "operations", EDGES // 2, 2),
            "bpftrace": (stepped, "edges", EDGES // 10, 1),
        }
        rounds = [
            {
                name: (process.do(task, count)["cpu_ns"] - plain.do(task, count)["cpu_ns"])
                / (count * events)
                for name, (process, task, count, events) in cases.items()
            }
            for _ in range(ROUNDS)
        ]

    def ratio(title: str, name: str, limit: float | None = None, base: str = "floor") -> Row:
        cost, least = (statistics.median(each[n] for each in rounds) for n in (name, base))
        value = statistics.median(each[name] / each[base] for each in rounds)
        return Row(title, value, "x", limit, f"{cost:,.0f} against {least:,.0f} ns")

    return [
        Row("the floor: an empty uprobe", statistics.median(r["floor"] for r in rounds), "ns"),
        ratio("an edge, over the floor", "edge", 1.1),
        ratio("an operation event, over the floor", "operation", 1.5, "operation floor"),
        ratio("a collective call, over the floor", "call", 1.5, "call floor"),
        ratio("an edge with --trace, over the floor", "timeline edge", 2),
        ratio(
            "an operation event with --trace, over the floor",
            "timeline operation",
            3.5,
            "operation floor",
        ),
        ratio("bpftrace on the hook's entry, over an edge", "bpftrace", base="edge"),
    ]


def losses() -> list[Row]:
    rows = []
    for task, count, events in ("edges", 3_000_000, 1), ("operations", 1_000_000, 2):
        with contextlib.ExitStack() as stack:
            process, tracer = traced(stack, True)
            rate = count * events * 1e9 / process.do(task, count)["wall_ns"]
            lost = total(tracer.stop(), "ncclbpf.lost")
        rows.append(
            Row(f"events lost with --trace, {task} flat out", lost, "", 0, f"{rate:,.0f}/s")
        )

    with contextlib.ExitStack() as stack:
        process, tracer = traced(stack, True)
        tracer.process.send_signal(signal.SIGSTOP)
        truth = process.do("edges", 2_000_000)
        tracer.process.send_signal(signal.SIGCONT)
        records = tracer.stop()
    lost = total(records, "ncclbpf.lost")
    assert lost, "the ring never filled, so this shows nothing"
    error = abs(total(records, "proxy.activations") - truth["activations"])
    return [*rows, Row("edges miscounted with the reader stopped", error, "", 0, f"{lost:,} lost")]


def spinning() -> Row:
    with Job(wheels.nccl_library(wheels.DEFAULT), hang=(1, 3), **SOCKET_RING) as job:
        job.wait_stuck()
        records = attach("-p", job.pid, "-d", 1, "--exact")
    spun = f"{total(records, 'proxy.idle') / 1e9:.2f} s idle"
    return Row("probe cost while a real proxy spins", total(records, "ncclbpf.cost"), "%", 0, spun)


def run() -> list[Row]:
    return [*costs(), spinning(), *losses()]
