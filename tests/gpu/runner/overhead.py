"""Measures what a job that only reduces loses under each tracer, in interleaved stretches."""

import itertools
import json
import math
import statistics
import time

from .job import Job
from .ncclbpf import Attach, Recorder
from .trial import CLOSING_SECONDS, Undecided, require

TRACERS = "attach", "serve --record"
# Over six rounds, each kind of stretch has each place twice. So a drift favours none.
ORDERS = list(itertools.permutations(["untraced", *TRACERS]))
# Student's t at 97.5 %, for 1 to 30 degrees of freedom.
T_975 = (
    *(12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228, 2.201, 2.179, 2.160),
    *(2.145, 2.131, 2.120, 2.110, 2.101, 2.093, 2.086, 2.080, 2.074, 2.069, 2.064, 2.060, 2.056),
    *(2.052, 2.048, 2.045, 2.042),
)


def slowdown(ratios):
    """The geometric mean of the ratios, and the ends of its 95 % interval, in percent added."""
    logs = [math.log(ratio) for ratio in ratios]
    quantile = T_975[min(len(logs) - 1, len(T_975)) - 1]
    mean, margin = statistics.mean(logs), quantile * statistics.stdev(logs) / math.sqrt(len(logs))
    return [100 * math.expm1(value) for value in (mean, mean - margin, mean + margin)]


def stretch(job, kind, steps):
    """The time of so many steps. A tracer's start and end lie outside it."""
    tracer = Attach(job) if kind == "attach" else Recorder(job) if kind in TRACERS else None
    job.run(max(1, steps // 10))  # the GPU and the proxies have been idle
    elapsed = sum(job.run(steps))
    if kind == "attach":
        trace = tracer.stop()
        # A tracer that keeps its probes out for the budget's sake still samples.
        worked = trace.counters()[None, "proxy.ops"] or trace.of("note", code="probes-out")
        require(worked, "attach counted nothing, so its overhead means nothing")
    elif tracer:
        calls = "rank_(?:launched|uncounted)_total"
        job.trial.wait_until(lambda: tracer.has(calls), "serve to count the calls", 0.1)
        tracer.stop()
    return elapsed


def overhead(trial, program, options):
    job = Job(trial, program).warm_up()
    steps = max(1, round(options.stretch * 1e9 / statistics.mean(job.run(50))))
    rounds, longest = [], 0
    for order in itertools.islice(itertools.cycle(ORDERS), options.rounds):
        if len(rounds) >= 2 and trial.seconds_left() < longest + CLOSING_SECONDS:
            break
        start = time.monotonic()
        rounds.append({kind: stretch(job, kind, steps) for kind in order})
        longest = max(longest, time.monotonic() - start)
        (trial.folder / "stretches.json").write_text(json.dumps({"steps": steps, "ns": rounds}))
    job.finish()
    return judge(rounds, steps, options.max_slowdown)


def judge(rounds, steps, limit):
    found = {kind: slowdown([each[kind] / each["untraced"] for each in rounds]) for kind in TRACERS}
    step_ms = statistics.mean(each["untraced"] for each in rounds) / steps / 1e6
    parts = [
        f"{kind} {mean:+.2f} % ({low:+.2f} to {high:+.2f})"
        for kind, (mean, low, high) in found.items()
    ]
    text = (
        f"{', '.join(parts)}; 95 % intervals from {len(rounds)} rounds; a step is {step_ms:.3g} ms"
    )
    require(all(low <= limit for _, low, _ in found.values()), f"over {limit:g} %: {text}")
    if any(high > limit for _, _, high in found.values()):
        raise Undecided(f"too noisy to tell from {limit:g} %: {text}")
    return text
