"""A healthy job is never called hung. NCCLBPF_TRIES=25 makes 200 tries in all."""

import os
import random

import pytest
from rig import SOCKET_RING, Job
from tool import records, run

TRIES = int(os.environ.get("NCCLBPF_TRIES", 10))
# Far above every pause below, even on a loaded machine. A job that moves is not watched that long.
WAIT = 60

KINDS = {
    "busy": {"ops": ["AllReduce", "AllGather", "Broadcast", "SendRecv"]},
    "large": {"size": 8 << 20, "ras": False},
    "slow-gpu": {"late_gpu": (1, 40), "comms": ["tensor", "data"], "ranks": 4},
    "pausing": {"late_cpu": (2, 150), "ops": ["Reduce", "AllReduce"]},
    "far-ahead": {"ahead": 40, "compute_us": 5000, "comms": ["world", "split"], "one_stream": True},
    "pipeline": {"ops": ["Pipeline"], "stage_us": 10_000},
    "new-communicators": {"recreate": 20, "gap_us": 2000, "ranks": 2},
}


def verdicts(job, wait):
    done = run("diagnose", "-j", "-w", wait, "-p", job.pid, status=None)
    found = records(done.stdout)
    assert done.returncode != 3, found
    return {verdict["verdict"] for verdict in found}, found


@pytest.mark.parametrize("kind", KINDS)
def test_a_moving_job(nccl, kind):
    with Job(nccl, **{"ranks": 3, **KINDS[kind]}, **SOCKET_RING) as job:
        job.wait_for(2)
        for _ in range(TRIES):
            kinds, found = verdicts(job, WAIT)
            # Between two sets of communicators there is none to judge.
            assert kinds == {"healthy"} or "no communicator" in found[0]["summary"], found


def test_an_idle_job(nccl):
    chance = random.Random(1)
    with Job(
        nccl, ranks=3, comms=["world", "tensor"], ops=["Broadcast", "SendRecv"], **SOCKET_RING
    ) as job:
        done = 0
        for _ in range(TRIES):
            done = job.pause(done + chance.randint(1, 3))
            kinds, found = verdicts(job, 0.1)
            assert kinds == {"healthy"}, found
