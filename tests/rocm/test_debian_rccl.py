"""Debian's real RCCL and HIP, run live. With no GPU, every call fails once it has been counted."""

import os

import pytest
import tool
from driven import ROCM, Driven, attached
from libraries.rccl import SUITES, fetch_runnable
from tracing import totals
from unread import diagnose, named, rccl_ranks, snapshot

FLOAT32, FLOAT32_BYTES, COUNT = 7, 4, 256


@pytest.fixture(scope="module", params=SUITES)
def command(request):
    return [*fetch_runnable(request.param), ROCM / "rccl_driver"]


def test_it_is_recognised_and_its_calls_are_counted(command):
    made = {"AllReduce": 7, "Broadcast": 5, "Reduce": 4, "Send": 3, "Recv": 2}
    with Driven(*command, "--no-comm") as program:
        version = program.reply["version"]
        (found,) = tool.records(tool.run("list", "-j", "-p", program.pid).stdout, "process")
        with attached(program, "--exact") as tracer:
            for op, calls in made.items():
                assert program.do(f"{op} {calls} {COUNT} {FLOAT32}")["failed"] == calls
            records = tracer.stop()

    assert found["library"] == "RCCL" and {"states", "calls"} <= set(found["traceable"])
    assert found["version"] == f"{version // 10000}.{version // 100 % 100}.{version % 100}"
    assert {r["op"]: r["value"] for r in totals(records, "coll.calls")} == made
    assert {r["op"]: r["value"] for r in totals(records, "coll.bytes")} == {
        op: calls * COUNT * FLOAT32_BYTES for op, calls in made.items()
    }


def test_ranks_that_are_held_inside_it_get_a_verdict(command, tmp_path):
    """RCCL opens its log at its first call, and a FIFO holds it there."""
    os.mkfifo(tmp_path / "log")
    env = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": str(tmp_path / "log")}
    with rccl_ranks("Join", None, "Join", command=command, env=env) as pids:
        taken = snapshot(pids)
    verdict = diagnose(taken)
    assert (verdict["verdict"], named(verdict)) == ("missing", ([pids[1]], []))
    assert "libamdhip64.so" in taken and "launches-unseen" not in taken
