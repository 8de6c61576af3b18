"""What `snapshot` reads, against what the rig's ranks and NCCL's profiler plugin say themselves."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import rig
from rig import SOCKET_RING, Job
from tool import ROOT, records, run, wait_until


def snapshot(pids, wait=0):
    text = run("snapshot", "-w", wait, "-p", pids).stdout
    assert max(map(len, text.splitlines())) < 1000, "srun would split this line"
    return text


def comms_by_pid(text):
    return sorted((each["pid"], each["rank"], each["size"]) for each in records(text, "comm"))


def expected_comms(job):
    ranks = zip(job.pids, job.comms(), strict=True)
    return sorted((pid, comm.rank, comm.size) for pid, comms in ranks for comm in comms)


@pytest.mark.parametrize("form", ["plain", "no RAS", "stripped, in the heap"])
def test_every_communicator_is_found_once(each_nccl, form):
    """Split ones share a proxy, and each rank's forked data loader has a dead copy of them all."""
    options = {"comms": ["world", "split", "reversed", "self"], "split_share": True}
    library, env = each_nccl, {}
    if form.startswith("stripped"):
        library, env = rig.stripped_copy(each_nccl), {"MALLOC_MMAP_MAX_": "0"}
    with Job(library, env=env, ras=form == "plain", loaders=True, **options, **SOCKET_RING) as job:
        done, loaders = job.pause(3), job.loader_pids()
        os.kill(job.pids[0], signal.SIGSTOP)
        status = Path(f"/proc/{job.pids[0]}/status")
        wait_until(lambda: "(stopped)" in status.read_text(), "the rank to stop")
        text = snapshot(job.pid)

        assert comms_by_pid(text) == expected_comms(job)
        hashes = {comm.hash for comms in job.comms() for comm in comms} - {None}
        assert hashes <= {comm["comm"] for comm in records(text, "comm")}
        launched = [comm["launched"] for comm in records(text, "comm") if comm["size"] == 2]
        assert launched.count([0, 0, 0, 0, done]) == 6
        processes = {each["pid"]: each for each in records(text, "process")}
        assert [processes[pid]["state"] for pid in job.pids] == ["stopped", "running"]
        assert [processes[pid]["records"] for pid in loaders] == [0, 0]
        assert not any("problem" in each for each in processes.values())


def test_proxy_threads_are_those_that_the_plugin_ran_on(each_nccl):
    with Job(each_nccl, plugin=True, comms=["world", "world"], **SOCKET_RING) as job:
        job.pause(3)
        text = snapshot(job.pid)
        truth = {(thread.pid, thread.tid) for thread in job.finish().plugin}
    assert {(each["pid"], each["proxy"]["tid"]) for each in records(text, "comm")} == truth


def test_thread_ids_are_ours_for_a_job_in_a_container(nccl):
    container = ["unshare", "--pid", "--fork", "--kill-child"]
    with Job(nccl, prefix=container, hang=(1, 2), channels=1, **SOCKET_RING) as job:
        job.wait_stuck()
        text = snapshot(job.pids[0], wait=0.1)
        (comm,) = records(text, "comm")
        assert Path(f"/proc/{job.pids[0]}/task/{comm['proxy']['tid']}").exists()

        send, receive = sorted(records(text, "link"), key=lambda link: "from" in link)
        assert (send["to"], receive["from"], send["call"], send["op"]) == (1, 1, "AllReduce", 4)


def test_a_process_whose_read_blocks_delays_no_other(nccl):
    fixture = [sys.executable, ROOT / "tests/fixtures/inspect/wedged.py", nccl]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(fixture, **pipes) as wedged, Job(nccl, hang=(1, 2), **SOCKET_RING) as job:
        if not wedged.stdout.readline():
            pytest.skip("needs userfaultfd, and a library with symbols")
        job.wait_stuck()
        text = snapshot(f"{wedged.pid},{job.pid}", wait=0.2)
    problems = {each["pid"]: each.get("problem") for each in records(text, "process")}
    assert "did not return in time" in problems[wedged.pid]
    done = run("diagnose", "-", input=text, status=3)
    assert done.stdout.startswith("not-launched: rank 1") and f"pid {wedged.pid}" in done.stderr


def test_a_node_without_ranks_still_reports(root):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as idle:
        (header,) = records(snapshot(idle.pid, wait=60))
        assert (header["type"], header["processes"]) == ("snapshot", 0)
        assert "no NCCL in pid" in run("diagnose", "-p", idle.pid, status=1).stderr
