"""Which processes attach follows, and for how long."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
import rig
import tool
import wheels
from rig import SOCKET_RING, Job
from synthetic import Synthetic
from tracing import Attach, attach, cgroup, notes, rows, total


def test_a_cgroup_is_followed_through_starts_loads_and_exits(nccl):
    with (
        cgroup() as (folder, enter),
        Attach("--cgroup", folder, "--exact", "--per-thread") as tracer,
        Job(nccl, gap_us=1000, **SOCKET_RING) as outsider,
    ):
        tracer.wait_ready()
        pids = []
        for armed in 2, 4:
            with Job(nccl, iters=30, hold=["load", "init"], prefix=enter, **SOCKET_RING) as job:
                job.wait_held("load")
                job.release("load")
                tracer.wait_armed(armed)
                job.release("init")
                job.wait()
                pids += job.pids
        outsider.wait_for(1)
        records = tracer.stop()
    assert {r["pid"]: r["value"] for r in rows(records, "proxy.ops")} == dict.fromkeys(pids, 60)


def test_a_process_that_moves_into_the_cgroup_is_found(root):
    with cgroup() as (folder, _), Synthetic() as process, Attach("--cgroup", folder) as tracer:
        tracer.wait_ready()
        (folder / "cgroup.procs").write_text(str(process.pid))
        tracer.wait_armed(1)
        process.do("cycles", 7)
        assert total(tracer.stop(), "proxy.sleeps") == 7


def test_no_target_traces_every_process_present_and_future(nccl):
    """In a PID namespace of its own, so that it sees no one else's."""
    script = f"""
import json
from rig import SOCKET_RING, Job
from tracing import Attach
with Job({str(nccl)!r}, hold="init", iters=20, **SOCKET_RING) as early, \\
     Attach("--exact", "--per-thread") as tracer:
    tracer.wait_armed(2)
    with Job({str(nccl)!r}, hold="init", iters=30, **SOCKET_RING) as late:
        tracer.wait_armed(4)
        for job in early, late:
            job.release("init")
            job.wait()
    print(json.dumps([early.pids, late.pids, tracer.stop()]))
"""
    command = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", sys.executable]
    done = subprocess.run(
        [*command, "-c", script],
        cwd=tool.ROOT / "scripts",
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    early, late, records = json.loads(done.stdout)
    ops = {r["pid"]: r["value"] for r in rows(records, "proxy.ops")}
    assert ops == dict.fromkeys(early, 40) | dict.fromkeys(late, 60)
    assert not notes(records).count("cannot")


def test_several_versions_at_once_whatever_the_files_are_called(root, tmp_path):
    renamed = tmp_path / "libfast.so"
    shutil.copy(wheels.nccl_library(wheels.DEFAULT), renamed)
    libraries = [renamed, *(wheels.nccl_library(v) for v in wheels.TESTED if v != wheels.DEFAULT)]
    with contextlib.ExitStack() as stack:
        jobs = [
            stack.enter_context(Job(path, iters=25, hold="init", **SOCKET_RING))
            for path in libraries
        ]
        for job in jobs:
            job.wait_held("init")
        pids = ",".join(str(job.pid) for job in jobs)
        listed = tool.records(tool.run("list", "-j", "-p", pids).stdout, "process")
        tracer = stack.enter_context(Attach("-p", pids, "--exact", "--per-thread"))
        tracer.wait_armed(6)
        for job in jobs:
            job.release("init")
            job.wait()
        records = tracer.wait()
    renamed.unlink()
    assert {r["version"] for r in listed} == set(wheels.TESTED)
    assert [r["value"] for r in rows(records, "proxy.ops")] == [50] * 6


def test_data_loaders_get_no_row_and_no_probe(nccl):
    with Job(nccl, loaders=True, gap_us=1000, **SOCKET_RING) as job:
        job.wait_for(3)
        loaders = job.loader_pids()
        listed = tool.records(tool.run("list", "-j", "-p", job.pid).stdout, "process")
        text = tool.run("list", "-p", job.pid).stdout
        with Attach("-p", job.pid, "--per-thread", "-d", 0.3) as tracer:
            records = tracer.wait()
            assert tracer.messages().count(": armed ") == 2
        alone = tool.run("attach", "-p", loaders[0], "-d", 0.1).stdout

    assert {r["pid"] for r in records if r["type"] == "counter" and "pid" in r} == set(job.pids)
    comms = {r["pid"]: [(c["rank"], c["size"]) for c in r["comms"]] for r in listed}
    assert comms == {job.pids[0]: [(0, 2)], job.pids[1]: [(1, 2)]} | dict.fromkeys(loaders, [])
    assert text.count(" loader ") == 2 and "1 of 2" in text
    assert "<not counted>" in alone and "no proxy thread" in alone and "sec proxy." not in alone
    assert "net.ops" not in alone


def test_a_named_process_may_load_nccl_within_the_duration(nccl):
    with Job(nccl, iters=10, hold=["load", "init"], **SOCKET_RING) as job:
        job.wait_held("load")
        with Attach("-p", job.pid, "-d", 100, "--exact") as tracer:
            tracer.wait_ready()
            job.release("load")
            tracer.wait_armed(2)
            job.release("init")
            assert total(tracer.wait(), "proxy.ops") == 40  # it ends with the job


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_prints_the_summary_before_the_probes_are_out(root, how):
    """Perf-event uprobes take a second or more to leave."""
    with (
        Synthetic() as process,
        Attach("-p", process.pid, env={"NCCLBPF_UPROBES": "perf"}) as tracer,
    ):
        tracer.wait_armed(1)
        process.do("cycles", 5)
        tracer.process.send_signal(how)
        tracer.wait_until(lambda: tracer.records("summary"), "the summary")
        assert tracer.process.poll() is None
        assert total(tracer.wait(), "proxy.ops") == 5


def test_64_processes_and_1024_threads(root):
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(Synthetic(threads=16)) for _ in range(64)]
        pids = ",".join(str(process.pid) for process in processes)
        tracer = stack.enter_context(Attach("-p", pids, "--exact", "--per-thread"))
        tracer.wait_armed(64)
        for index, process in enumerate(processes):
            process.do("cycles", index + 1)
        records = tracer.stop()
    for name in "proxy.activations", "proxy.ops", "coll.calls":
        assert sorted(r["value"] for r in rows(records, name)) == sorted([*range(1, 65)] * 16)
    assert total(records, "ncclbpf.lost") == 0


def test_past_the_limit_the_output_says_what_was_left_out(root):
    options = "--exact", "--per-thread", "-e", "proxy.sleeps,ncclbpf.lost"
    with Synthetic(threads=4200) as process, Attach("-p", process.pid, *options) as tracer:
        tracer.wait_armed(1)
        process.do("edges", 2)
        records = tracer.stop()
    traced = len(rows(records, "proxy.sleeps"))
    assert traced == 4096
    assert total(records, "ncclbpf.lost") == 2 * (4200 - traced)
    assert "4096 threads" in notes(records)


def test_a_full_ring_is_counted_and_leaves_the_counters_exact(root):
    with Synthetic() as process, Attach("-p", process.pid, "--exact") as tracer:
        tracer.wait_armed(1)
        tracer.process.send_signal(signal.SIGSTOP)
        process.do("cycles", 40_000)
        tracer.process.send_signal(signal.SIGCONT)
        records = tracer.stop()
    assert total(records, "ncclbpf.lost") > 0 and "lost" in notes(records)
    for name in "proxy.activations", "proxy.ops", "coll.calls", "net.ops":
        assert total(records, name) == 40_000
    assert total(records, "net.bytes") == total(records, "coll.bytes") == 40_000 * 4096


def test_a_command_keeps_its_output_and_its_status(nccl):
    job = " ".join(rig.command(nccl, iters=300, gap_us=1000, **SOCKET_RING))
    done = tool.run("attach", "--", "sh", "-c", f"{job}; exit 7", status=7)
    assert "OK: NCCL" in done.stdout and "proxy.active" not in done.stdout
    assert "proxy.active" in done.stderr and "seconds time elapsed" in done.stderr


def test_a_command_inherits_nothing_of_the_tracers(root):
    script = "ls /proc/$$/fd; grep -E 'SigBlk|SigIgn' /proc/self/status; ulimit -n"
    plain = subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout
    traced = tool.run("attach", "-o", os.devnull, "--", "sh", "-c", script)
    assert traced.stdout == plain
    assert "no NCCL was loaded by sh" in traced.stderr


def test_a_command_that_cannot_run(root):
    assert "cannot run" in tool.run("attach", "--", "/no/such/program", status=127).stderr
    tool.run("attach", "--", "sh", "-c", "kill -9 $$", status=137)


@pytest.mark.parametrize("alone", [False, True])
def test_a_communicator_without_a_proxy_says_so_unless_it_has_one_rank(nccl, alone):
    shape = {"comms": ["self"], **SOCKET_RING} if alone else {"ranks": 2, "gpus": 2}
    with Job(nccl, gap_us=1000, sparse=True, **shape) as job:
        job.wait_for(3)
        records = attach("-p", job.pid, "-d", 0.3)
    assert sum(r["value"] for r in records if r.get("name") == "coll.calls") > 0
    assert total(records, "net.ops") is None
    assert ("completion cannot be seen" in notes(records)) != alone
