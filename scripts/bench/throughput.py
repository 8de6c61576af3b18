"""The rig's AllReduce rate under each tracer, over its rate untraced. It is not a GPU's."""

import contextlib
import statistics
import time

import wheels
from rig import SOCKET_RING, Job
from tracing import Attach

from bench._rivals import bpftrace
from bench.table import Row

ROUNDS = 15
SECONDS = 0.8
CASES = "untraced again", "ncclbpf", "ncclbpf --exact", "a counting plugin", "bpftrace"


def rate(case: str) -> float:
    library = wheels.nccl_library(wheels.DEFAULT)
    with contextlib.ExitStack() as stack:
        job = stack.enter_context(Job(library, plugin=case == "a counting plugin", **SOCKET_RING))
        job.pause(at=20)
        if case == "bpftrace":
            for pid in job.pids:
                stack.enter_context(bpftrace(pid, library))
        elif case.startswith("ncclbpf"):
            stack.enter_context(Attach("-p", job.pid, *case.split()[1:])).wait_armed(len(job.pids))
        first, began = job.progress()[0].completed, time.perf_counter()
        job.resume()
        time.sleep(SECONDS)
        return (job.progress()[0].completed - first) / (time.perf_counter() - began)


def run() -> list[Row]:
    rounds = [{case: rate(case) for case in ("untraced", *CASES)} for _ in range(ROUNDS)]
    untraced = statistics.median(each["untraced"] for each in rounds)
    rows = [Row("2 ranks, 4 KiB, untraced", untraced, "/s")]
    for case in CASES:
        ratios = sorted(each[case] / each["untraced"] for each in rounds)
        note = f"{ratios[0]:.2f} to {ratios[-1]:.2f} in {ROUNDS} pairs"
        rows.append(Row(case, statistics.median(ratios), "x", note=note))
    return rows
