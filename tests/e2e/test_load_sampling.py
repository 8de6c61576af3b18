"""Sampling in a process with many idle communicators and many mappings."""

import time

import pytest
import rig
import wheels
from rig import SOCKET_RING, Job
from tracing import Attach, attach, noted, select, total

LATE = 1
CROWDED = {**rig.crowd(100), "mappings": 20_000, "late_cpu": (LATE, 20)}


def stragglers(records):
    found = select(records, "verdict", verdict="straggler")
    return [(verdict["comm"], c["pid"]) for verdict in found for c in verdict["culprits"]]


def planted(job):
    return [(job.comms()[LATE][0].hash, job.pids[LATE])]


@pytest.fixture(scope="module")
def crowded(nccl):
    """A job, its trace from before its first call, and a trace that began while it ran."""
    with Job(nccl, hold="run", **CROWDED, **SOCKET_RING) as job:
        job.wait_held("run")
        with Attach("-p", job.pid) as tracer:
            tracer.wait_armed(2)
            time.sleep(2.5)  # long enough for every communicator to be taken for idle
            job.release("run")
            job.wait_for(100)
            early = tracer.stop()
        late = attach("-p", job.pid, "-d", 2)
        job.pause()
        yield job, {"early": early, "late": late}


def test_a_straggler_is_found_among_idle_communicators(crowded):
    job, traces = crowded
    assert stragglers(traces["late"]) == planted(job)


def test_a_straggler_is_found_in_a_communicator_that_was_idle_at_first(crowded):
    job, traces = crowded
    assert stragglers(traces["early"]) == planted(job)


@pytest.mark.parametrize("trace", ["early", "late"])
def test_the_waits_add_up_to_the_idle_time_or_a_note_says_why_not(crowded, trace):
    records = crowded[1][trace]
    idle = total(records, "proxy.idle")
    waits = sum(total(records, name) or 0 for name in ("wait.gpu", "wait.network"))
    assert idle > 0
    assert waits == pytest.approx(idle, rel=0.02) or noted(records, "idle-undivided")


def test_the_note_about_a_search_goes_once_all_are_found(root):
    """Without RAS nothing lists them, and split ones have no proxy of their own to lead to them."""
    options = {"comms": ["world"] + ["split"] * 9, "split_share": True, "ras": False}
    options |= {"sparse": True, "channels": 1, "heap_mb": 600, "env": {"MALLOC_MMAP_MAX_": "0"}}
    with Job(wheels.nccl_library(wheels.TESTED[0]), gap_us=5000, **options, **SOCKET_RING) as job:
        job.wait_for(1)
        wanted = {(comm.rank, comm.hash) for comms in job.comms() for comm in comms}
        records = attach("-p", job.pid, "-d", 3)
    assert {(pace["rank"], pace["comm"]) for pace in select(records, "pace")} == wanted
    assert not noted(records, "search-unfinished")
