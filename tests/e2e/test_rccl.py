"""RCCL, on a stripped stand-in that builds some collectives from its own public calls."""

import re

import pytest
import tool
from driven import ROCM, Driven, attached
from tracing import notes, total, totals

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
