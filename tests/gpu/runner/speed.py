"""Checks the step and a late rank against the job's own clock."""

import statistics

from .hangs import CULPRIT
from .job import Job
from .ncclbpf import Attach
from .stacks import expect_frames, frame_rows
from .trial import expect, require

# Both are long against the 2 ms or so for which each process has the GPU in turn.
PACE_MS, LATE_MS = 40, 80
STEPS = 40
STEP_TOLERANCE = 0.05


def steps(trial, program, options):
    job = Job(trial, program).warm_up()
    job.do("pace", PACE_MS + LATE_MS)
    tracer = Attach(job)
    truth = statistics.median(job.run(STEPS)) / 1e6
    trace = tracer.stop()
    job.finish()
    found = trace.counters()[None, "step.time"] / 1e6
    text = f"step.time is {found:.1f} ms, and {truth:.1f} ms by the job's clock"
    require(abs(found / truth - 1) <= STEP_TOLERANCE, text)
    return text


def late_rank(trial, program, options):
    job = Job(trial, program).warm_up()
    job.do("pace", PACE_MS)
    job.do("pace", PACE_MS + LATE_MS, ranks=[CULPRIT])
    tracer = Attach(job)
    job.run(STEPS)
    finding = tracer.stop().one("verdict", verdict="straggler")
    job.finish()
    figures, culprits = finding["figures"], finding["culprits"]
    expect("the straggler", [each["pid"] for each in culprits], [job.pids[CULPRIT]])
    expect("its cause", (figures.get("cause"), figures.get("activity")), ("cpu", "sleeping"))
    expect_frames(program, frame_rows(culprits[0]), ["load_batch"])
    delay = figures["delay"] / 1e6
    text = (
        f"rank {CULPRIT} sleeps in load_batch, and is late by {delay:.0f} ms of {LATE_MS} planted"
    )
    require(abs(delay / LATE_MS - 1) <= 0.25, text)
    return text
