"""Forked children have NCCL mapped. Only those that use it may cost anything."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tool
from procfs import nccl_code, thread_count
from rig import SOCKET_RING, Job
from tracing import Attach, descriptors, rows, select, totals

LOADERS = 16
# The tracer may have a helper or a file in use at any moment. One for each loader would be 32.
SLACK = 3


def libraries(records):
    return sorted(each["pid"] for each in select(records, "totals") if each["kind"] == "library")


def resources(tracer):
    return thread_count(tracer.process.pid), len(descriptors(tracer.process.pid))


def trace_with_loaders(library, first_pid, loader_thread):
    """Runs as the first process of a PID namespace, where the next pid can be chosen."""
    assert os.getpid() == 1
    last_pid = Path("/proc/sys/kernel/ns_last_pid")

    with Job(library, gap_us=20_000, sparse=True, **SOCKET_RING) as job:
        job.wait_for(3)
        with Attach("-p", job.pid, "--exact") as tracer:
            tracer.wait_armed(2)
            time.sleep(0.3)
            allowed = [count + SLACK for count in resources(tracer)]

    last_pid.write_text("5000")
    options = {"loaders": LOADERS, "loader_thread": loader_thread, "hold": "init"}
    with Job(library, gap_us=20_000, sparse=True, **options, **SOCKET_RING) as job:
        job.wait_held("init")
        last_pid.write_text(str(first_pid))
        job.release("init")
        job.wait_for(3)
        last_pid.write_text("12000")
        clean = {pid: nccl_code(pid) for pid in job.pids + job.loader_pids()}
        with Attach("-p", job.pid, "--exact") as tracer:
            tracer.wait_armed(2)

            def excess():
                return [max(0, a - b) for a, b in zip(resources(tracer), allowed, strict=True)]

            time.sleep(0.5)
            with contextlib.suppress(TimeoutError):
                tool.wait_until(lambda: not any(excess()), "threads and descriptors to go", 3)
            return {
                "ranks": job.pids,
                "loaders": job.loader_pids(),
                "excess": excess(),
                "probed": [pid for pid, code in clean.items() if nccl_code(pid) != code],
                "libraries": libraries(tracer.stop()),
                "messages": tracer.messages(),
            }


@pytest.mark.parametrize("loader_thread", [False, True], ids=["one-thread", "two-threads"])
@pytest.mark.parametrize("first_pid", [9000, 1000], ids=["pids-above", "pids-below"])
def test_loaders_cost_nothing(nccl, first_pid, loader_thread):
    call = f"trace_with_loaders({str(nccl)!r}, {first_pid}, {loader_thread})"
    script = f"import json, {__name__}; print(json.dumps({__name__}.{call}))"
    command = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", sys.executable]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    seen = json.loads(subprocess.check_output([*command, "-c", script], env=env, timeout=120))

    assert len(seen["loaders"]) == 2 * LOADERS
    assert {pid < min(seen["ranks"]) for pid in seen["loaders"]} == {first_pid < 5000}
    assert seen["probed"] == seen["libraries"] == seen["ranks"]
    assert seen["excess"] == [0, 0], "threads and descriptors, beyond those of a plain job"
    assert "tracing 2 processes" in seen["messages"]


@pytest.mark.parametrize("fork_exec", [False, True], ids=["exit", "exec"])
def test_short_lived_children_give_no_library_and_no_note(nccl, fork_exec):
    with Job(
        nccl, gap_us=5000, fork_ms=10, fork_exec=fork_exec, sparse=True, hold="run", **SOCKET_RING
    ) as job:
        job.wait_held("run")
        with Attach("-p", job.pid, "--exact") as tracer:
            tracer.wait_armed(2)
            job.release("run")
            before = job.forks()
            tracer.wait_until(lambda: job.forks() > before + 400, "400 children")
            job.pause()
            records = tracer.stop()
        made = sum(each.calls for each in job.issued())
    assert libraries(records) == sorted(job.pids)
    assert [note for note in select(records, "note") if note.get("pid") not in job.pids] == []
    assert sum(each["value"] for each in totals(records, "coll.calls")) == made


def test_the_fork_of_a_launcher_with_nccl_is_traced_once_it_uses_it(nccl):
    """Until they make a communicator, these ranks cannot be told from loaders."""
    with Job(nccl, early_load=True, iters=30, hold=["init", "run"], **SOCKET_RING) as job:
        job.wait_held("init")
        clean = {pid: nccl_code(pid) for pid in job.pids}
        with Attach("-p", job.pid, "--exact", "--per-thread") as tracer:
            tracer.wait_ready()
            job.release("init")
            job.wait_held("run")
            tracer.wait_until(
                lambda: all(nccl_code(pid) != code for pid, code in clean.items()), "the probes"
            )
            time.sleep(0.5)  # a process's probes do not all go in at once
            job.release("run")
            job.wait()
            records = tracer.wait()
    for name, each in ("coll.calls", 30), ("proxy.ops", 60):
        assert {r["pid"]: r["value"] for r in rows(records, name)} == dict.fromkeys(job.pids, each)
