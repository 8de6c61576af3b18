"""RCCL: a stripped stand-in that calls its own public functions, and real NCCL under its name."""

import re

import pytest
import tool
from driven import ROCM, Driven, attached
from rig import SOCKET_RING, Job
from test_attach_truth import assert_equals_plugin, target_when_held
from tracing import Attach, notes, total, totals

pytestmark = pytest.mark.usefixtures("root")

FLOAT32, FLOAT32_BYTES, COUNT = 7, 4, 256
SIZED = ["AllReduce", "AllReduceWithBias", "Reduce", "Broadcast", "Send", "Recv"]
# Their payload takes the number of ranks, which only a layout gives, or an array of counts.
UNSIZED = ["AllGather", "ReduceScatter", "AllToAll", "AllToAllv", "Gather", "Scatter"]


@pytest.fixture
def driver():
    with Driven(ROCM / "rccl_driver") as program:
        yield program


def by_op(records, name):
    return {record["op"]: record["value"] for record in totals(records, name)}


def test_each_collective_is_counted_once(driver):
    made = {op: 3 + index for index, op in enumerate(SIZED + UNSIZED)}
    with attached(driver, "--exact") as tracer:
        for op, calls in made.items():
            assert driver.do(f"{op} {calls} {COUNT} {FLOAT32}")["failed"] == 0
        records = tracer.stop()

    shown = {op.replace("AllToAll", "AlltoAll"): calls for op, calls in made.items()}
    assert by_op(records, "coll.calls") == shown
    assert by_op(records, "coll.bytes") == {
        op: calls * COUNT * FLOAT32_BYTES if op in SIZED else None for op, calls in shown.items()
    }
    assert total(records, "proxy.active") is None
    assert "thread states cannot be traced: this RCCL is stripped" in notes(records)


def test_bcast_counts_as_one_broadcast(driver):
    with attached(driver, "--exact") as tracer:
        driver.do(f"Bcast 5 {COUNT} {FLOAT32}")
        records = tracer.stop()
    assert by_op(records, "coll.calls") == {"Broadcast": 5}
    assert by_op(records, "coll.bytes") == {"Broadcast": 5 * COUNT * FLOAT32_BYTES}


def test_list_says_what_is_unavailable_and_why(driver):
    found, *remarks = tool.records(tool.run("list", "-j", "-p", driver.pid).stdout)
    assert (found["library"], found["version"], found["traceable"]) == ("RCCL", "2.27.7", ["calls"])
    assert re.match("no thread states: this RCCL is stripped.*--debug-file", remarks[0]["text"])
    assert re.match("no snapshots: .*no usable debug information.*--debug-file", remarks[1]["text"])


def test_with_symbols_it_has_states_and_snapshots(nccl, tmp_path):
    """RCCL needs an AMD GPU to run, but shares NCCL's proxy: so this is NCCL with RCCL's names."""
    library = tmp_path / "librccl.so.2"
    renamed = nccl.read_bytes().replace(b"NCCL version", b"RCCL version")
    library.write_bytes(renamed.replace(b"libnccl.so.2\0", b"librccl.so.2\0"))
    options = {"ops": ["AllReduce", "Bcast"], "plugin": True, "gap_us": 500, "hold": "init"}
    with (
        Job(library, **options, **SOCKET_RING) as job,
        Attach(*target_when_held(job), "--exact", "--per-thread") as tracer,
    ):
        library.unlink()
        tracer.wait_armed(2)
        job.release("init")
        job.wait_for(20)
        listed = tool.records(tool.run("list", "-j", "-p", job.pid).stdout, "process")
        comms = tool.records(tool.run("snapshot", "-w", 0, "-p", job.pid).stdout, "comm")
        result, records = job.finish(), tracer.wait()

    assert {(r["library"], *r["traceable"]) for r in listed} == {
        ("RCCL", "states", "operations", "calls", "snapshots")
    }
    assert sorted(comm["rank"] for comm in comms) == [0, 1]
    assert_equals_plugin(result, records)
    each = 2 * result.iterations
    assert by_op(records, "coll.calls") == {"AllReduce": each, "Broadcast": each}
