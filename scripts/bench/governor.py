"""Whether the budget holds, by the traced thread's own clock, and how good the estimates are."""

import os

from synthetic import Synthetic
from tracing import Attach, total, totals

from bench.table import Row

SECONDS = 4
RUNS = 3
# The thread and the tracer each get a CPU, so that the tracer's own work is not taken for a stall.
THREAD_CPU, TRACER_CPU = (
    ["taskset", "-c", str(cpu)] for cpu in sorted(os.sched_getaffinity(0))[:2]
)


def loss(budget: float, gap_ns: int) -> float:
    """In percent of the traced time, from before the probes go in until they are out again."""
    with Synthetic(prefix=THREAD_CPU) as process:
        process.start("loop", 1000 * SECONDS + 800, gap_ns)
        with Attach(
            "-p", process.pid, "--budget", budget, "-d", SECONDS, prefix=TRACER_CPU
        ) as tracer:
            tracer.wait()
        (truth,) = process.wait()
    return 100 * truth["lost_ns"] / (SECONDS * 1e9)


def tenth_gap_ns() -> int:
    """The work between edges that makes them a tenth as frequent as they can be when traced."""
    with Synthetic() as process, Attach("-p", process.pid, "--exact") as tracer:
        tracer.wait_armed(1)
        return 9 * process.do("edges", 100_000)["cpu_ns"] // 100_000


def estimates() -> list[Row]:
    with Synthetic(prefix=THREAD_CPU) as process:
        process.start("paced", 8000, 20_000, 30)
        with Attach("-p", process.pid, "-d", 7, prefix=TRACER_CPU) as tracer:
            records = tracer.wait()
        (truth,) = process.wait()
    states = "active", "idle", "sleep", "append", "unknown"
    traced_ns = sum(total(records, f"proxy.{state}") for state in states)
    (activations,) = totals(records, "proxy.activations")
    expected = truth["activations"] * traced_ns / truth["wall_ns"]
    count_error = abs(100 * activations["value"] / expected - 100)
    idle_rate = 100 - 100 * truth["active_ns"] / truth["wall_ns"]
    rate_error = abs(total(records, "proxy.idle-rate") - idle_rate)
    note = f"coverage {100 * activations['coverage']:.0f} %"
    return [
        Row("20,000 edges a second: error of the scaled count", count_error, "%", 5, note),
        Row("20,000 edges a second: error of the idle rate", rate_error, "points", 3, note),
    ]


def run() -> list[Row]:
    rows = []
    for pace, gap_ns in ("flat out", 0), ("a tenth of that", tenth_gap_ns()):
        for budget in 1, 5:
            losses = [loss(budget, gap_ns) for _ in range(RUNS)]
            note = "the worst of " + ", ".join(f"{each:.2f}" for each in losses)
            name = f"time lost with a budget of {budget} %, edges {pace}"
            rows.append(Row(name, max(losses), "%", budget + 0.5, note))
    return rows + estimates()
