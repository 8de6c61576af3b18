"""Checks that an exact trace counts what NCCL's profiler plugin and the job itself count."""

import json
from collections import Counter

from .job import Job
from .ncclbpf import Attach
from .trial import CannotRun, expect, require

STEPS = 100
FIRST_WITH_PLUGINS = 22300


def plugin_counts(job):
    """By process, and in ncclbpf's names."""
    counts = Counter()
    for rank, pid in enumerate(job.pids):
        report = job.plugin_report(rank)
        require(report.exists() and report.read_text(), f"rank {rank}'s plugin saw no proxy")
        for thread in map(json.loads, report.read_text().splitlines()):
            counts[pid, "proxy.activations"] += thread["active"]
            counts[pid, "proxy.sleeps"] += thread["sleep"]
            counts[pid, "proxy.ops"] += sum(link["stops"] for link in thread["links"])
    return counts


def trace_whole_job(trial, program, commands, calls):
    job = Job(trial, program, plugin=True)
    tracer = Attach(job, "--exact")
    job.do("init")
    if job.do("describe")[0]["nccl"] < FIRST_WITH_PLUGINS:
        raise CannotRun("NCCL has profiler plugins only from 2.23")
    for command in commands:
        job.do(*command)
    job.finish()
    traced = tracer.wait().counters()
    for (pid, name), count in plugin_counts(job).items():
        expect(f"{name} of rank {job.pids.index(pid)}", traced[pid, name], count)
    expect("coll.calls", traced[None, "coll.calls"], calls * len(job.pids))
    # Each allreduce has at least a send and a receive on each rank.
    operations = traced[None, "proxy.ops"]
    require(operations >= 2 * STEPS * len(job.pids), f"only {operations} proxy operations")
    activations = traced[None, "proxy.activations"]
    return f"{operations} operations and {activations} activations, from {calls} calls a rank"


def counts(trial, program, options):
    return trace_whole_job(trial, program, [("run", STEPS)], STEPS)


def graph(trial, program, options):
    return trace_whole_job(trial, program, [("run", 1), ("capture", 1), ("replay", STEPS)], 2)
