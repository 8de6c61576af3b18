"""More peers and communicators than there are rows: detail is given up, and totals never are."""

import contextlib
import time

import pytest
from rig import SOCKET_RING, Job
from synthetic import Synthetic
from tracing import Attach, cgroup, noted, rows, total, totals

PROCESSES, RANKS = 8, 4096
COMMS, BATCH = 3000, 250


def summed(found):
    return sum(record["value"] or 0 for record in found)


@contextlib.contextmanager
def crowded_node(count):
    """Gives synthetic processes, their tracer, and the prefix for a job that it is to trace too."""
    with cgroup("pids") as (folder, entering), contextlib.ExitStack() as stack:
        prefix = list(map(str, entering))
        processes = [stack.enter_context(Synthetic(prefix=prefix)) for _ in range(count)]
        tracer = stack.enter_context(Attach("--cgroup", folder, "--exact", "--per-thread"))
        tracer.wait_armed(count)
        yield processes, tracer, prefix


def run_a_later_job(nccl, tracer, prefix, armed):
    with Job(nccl, iters=20, hold="init", prefix=prefix, **SOCKET_RING) as job:
        tracer.wait_armed(armed + 2)
        job.release("init")
        return job.pids, job.wait()


def assert_detailed(records, pids, result):
    for pid, (comm,) in zip(pids, result.comms, strict=True):
        assert summed(rows(records, "coll.calls", pid=pid, comm=comm.hash)) == 20
        assert summed(rows(records, "net.ops", pid=pid, peer=1 - comm.rank)) == 2 * 20
    assert not noted(records, "rows-summed") & set(pids)


def test_an_all_to_all_among_4096_ranks_is_counted_in_full(nccl):
    with crowded_node(PROCESSES) as (processes, tracer, prefix):
        made = {
            process.pid: sum(process.do("alltoall", RANKS, rank)["ops"] for _ in range(2))
            for rank, process in enumerate(processes)
        }
        later = run_a_later_job(nccl, tracer, prefix, PROCESSES)
        records = tracer.stop()

    assert set(made.values()) == {2 * 2 * (RANKS - 1)}
    assert summed(totals(records, "net.ops")) == sum(made.values()) + 2 * 2 * 20
    assert total(records, "ncclbpf.lost") == 0
    for pid, ops in made.items():
        for direction in "send", "recv":
            own = rows(records, "net.ops", pid=pid, direction=direction)
            assert summed(own) == ops // 2
            # A peer loses its own row when the share shrinks, as other processes begin.
            assert {row["value"] for row in own if row.get("peer") is not None} <= {1, 2}
            assert any(row.get("peer") is None for row in own)
        assert summed(rows(records, "net.bytes", pid=pid)) == 4096 * ops
    assert noted(records, "rows-summed") == made.keys()
    assert_detailed(records, *later)


def test_calls_on_thousands_of_communicators_are_counted_in_full(nccl):
    with crowded_node(1) as ((process,), tracer, prefix):
        made = 0
        for first in 2 * list(range(0, COMMS, BATCH)):
            made += process.do("comms", BATCH, first)["calls"]
            time.sleep(0.05)  # each call is also an event, and their ring is not the subject here
        later = run_a_later_job(nccl, tracer, prefix, 1)
        records = tracer.stop()

    assert made == 2 * 3 * COMMS
    assert summed(totals(records, "coll.calls")) == made + 2 * 20
    assert total(records, "ncclbpf.lost") == 0
    for datatype, size in ("int8", 1), ("int32", 4), ("float32", 4):
        labels = {"pid": process.pid, "op": "AllReduce", "datatype": datatype}
        own = rows(records, "coll.calls", **labels)
        assert summed(own) == made // 3
        assert {row["value"] for row in own if row.get("comm")} == {2}
        assert any(not row.get("comm") for row in own)
        assert summed(rows(records, "coll.bytes", **labels)) == 1024 * size * made // 3
    assert noted(records, "rows-summed") == {process.pid}
    assert_detailed(records, *later)


@pytest.mark.usefixtures("root")
def test_an_all_to_all_that_fits_has_a_row_for_each_peer():
    with crowded_node(1) as ((process,), tracer, _):
        process.do("alltoall", 64, 5)
        records = tracer.stop()
    found = [(row["direction"], row["peer"], row["value"]) for row in rows(records, "net.ops")]
    peers = [peer for peer in range(64) if peer != 5]
    assert sorted(found) == [(way, peer, 1) for way in ("recv", "send") for peer in peers]
    assert summed(totals(records, "net.bytes")) == 4096 * len(found)
    assert not noted(records, "rows-summed")
