"""Jobs that destroy their communicators and make new ones, as elastic trainers do."""

import time

import pytest
import rig
import tool
from exporter import Exporter
from rig import SOCKET_RING, Job
from tracing import Attach, select, total, totals

OPS = ["AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Reduce"]
TYPES = ["float32", "int32", "float64", "int64", "int8", "uint8", "bfloat16"]
FIVE = {**rig.crowd(5, used=5), "ops": OPS, "hold": "run"}
# By then 525 pairs of a communicator and a collective have come and gone.
FIRST_WRONG, LAST = 21, 23
WRONG_RANK, WRONG_COMM = 1, 4


@pytest.fixture(scope="module")
def mismatched(nccl):
    """The trace of a job with one iteration a generation, and the wrong communicator of each."""
    fault = {"wrong_type": (WRONG_RANK, FIRST_WRONG, WRONG_COMM), "mismatch_iters": 3}
    with Job(nccl, recreate=1, **FIVE, **fault, **SOCKET_RING) as job:
        job.wait_held("run")
        with Attach("-p", job.pid, "--exact") as tracer:
            tracer.wait_armed(2)
            job.pause(1, wait=False)
            job.release("run")
            hashes = {}
            for generation in range(FIRST_WRONG, LAST + 1):
                job.pause(generation + 1)
                hashes[generation] = job.comms()[0][WRONG_COMM].hash
                time.sleep(0.7)  # the tracer sees that the generation before is gone
            assert job.progress()[0].wrong
            records = tracer.stop(status=3)
        calls = sum(record["value"] for record in totals(records, "coll.calls"))
        assert calls == sum(each.calls for each in job.issued())
        assert total(records, "ncclbpf.lost") == 0
    return select(records, "verdict", verdict="mismatch"), hashes


@pytest.mark.parametrize("generation", [FIRST_WRONG, LAST], ids=["destroyed", "live"])
def test_a_mismatch_is_found_after_many_generations(mismatched, generation):
    verdicts, hashes = mismatched
    found = [each["figures"]["op"] for each in verdicts if each["comm"] == hashes[generation]]
    assert sorted(found) == sorted(OPS)
    assert {each["comm"] for each in verdicts} <= set(hashes.values())


def test_a_job_that_remakes_communicators_leaves_room_for_another(nccl):
    """Its 250 communicators have 35 kinds of call each, which is more than there are rows."""
    with (
        Job(nccl, ranks=1, types=TYPES, recreate=len(TYPES), **FIVE, **SOCKET_RING) as remaking,
        Job(nccl, hold="run", **SOCKET_RING) as other,
    ):
        remaking.wait_held("run")
        other.wait_held("run")
        with Exporter("--exact", "--keep", 1, "-p", f"{remaking.pid},{other.pid}") as exporter:
            exporter.wait_probed(remaking.pids + other.pids)
            for job, iterations in (remaking, 50 * len(TYPES)), (other, 20):
                job.pause(iterations, wait=False)
                job.release("run")
                job.pause(iterations)
            time.sleep(0.5)  # a scrape may be answered from a reading that is 0.2 s old
            metrics = exporter.scrape()
        for pid, (comm,) in zip(other.pids, other.comms(), strict=True):
            assert metrics.sum("coll_calls_total", pid=pid, comm=comm.hash) == 20
            assert metrics.sum("peer_ops_total", pid=pid, peer=1 - comm.rank) == 2 * 20
    assert metrics.sum("lost_events_total") == 0


def test_diagnose_waits_for_the_next_generation(nccl):
    """This job spends most of its time between two generations."""
    with Job(nccl, recreate=1, **rig.crowd(1), **SOCKET_RING) as job:
        job.wait_for(2)
        for _ in range(10):
            done = tool.run("diagnose", "-j", "-w", 60, "-p", job.pid)
            assert {each["verdict"] for each in tool.records(done.stdout)} == {"healthy"}
