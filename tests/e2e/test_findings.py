"""Findings on real NCCL, each against a fault that the test has planted."""

import contextlib
import os
import subprocess

import pytest
import tool
import wheels
from rig import SOCKET_RING, Job
from tracing import Attach, attach, cgroup, notes, rows, select, total


def observe(job, seconds=2, *options, status=0):
    job.wait_for(3)
    return attach("-p", job.pid, "-d", seconds, "--per-thread", *options, status=status)


def verdicts(records, name):
    return select(records, "verdict", verdict=name)


@pytest.mark.parametrize(
    ("rank", "fault"),
    [(2, {"late_cpu": (2, 20)}), (1, {"late_gpu": (1, 20), "ahead": 50})],
    ids=["cpu", "gpu-with-cpus-ahead"],
)
def test_a_late_rank_is_named(each_nccl, rank, fault):
    with Job(each_nccl, ranks=3, **fault, **SOCKET_RING) as job:
        (verdict,) = verdicts(observe(job, 1.5), "straggler")
    assert [(c["rank"], c["pid"]) for c in verdict["culprits"]] == [(rank, job.pids[rank])]
    figures = verdict["figures"]
    assert not figures["rotating"] and figures["late"] > figures["collectives"] / 2
    assert 14e6 < figures["delay"] < 40e6


def test_the_text_names_it_in_plain_words(nccl):
    with Job(nccl, late_cpu=(0, 20), ahead=50, **SOCKET_RING) as job:
        job.wait_for(3)
        text = " ".join(tool.run("attach", "-p", job.pid, "-d", 1.5).stdout.split())
    assert f"finding: A straggler: rank 0 ({os.uname().nodename}, pid {job.pids[0]}, GPU 0)" in text
    assert text.partition(": ")[2].startswith("finding: ")  # right under the heading


def test_a_rotating_delay_is_reported_as_such(nccl):
    with Job(nccl, ranks=3, rotate_late_ms=20, **SOCKET_RING) as job:
        (verdict,) = verdicts(observe(job), "straggler")
    assert verdict["figures"]["rotating"]
    assert sorted(culprit["rank"] for culprit in verdict["culprits"]) == [0, 1, 2]


def test_a_rank_that_waits_for_the_straggler_elsewhere_is_not_named(nccl):
    with Job(
        nccl, ranks=4, comms=["tensor", "data"], one_stream=True, late_cpu=(3, 20), **SOCKET_RING
    ) as job:
        found = verdicts(observe(job), "straggler")
    assert {culprit["pid"] for verdict in found for culprit in verdict["culprits"]} == {job.pids[3]}


@pytest.mark.parametrize(
    "workload",
    [
        {"gap_us": 2000},
        {"compute_us": 20_000, "ahead": 50},
        {"ranks": 3, "ops": ["Pipeline"], "stage_us": 8000},
        {
            "ops": ["AllReduce", "AllGather", "Broadcast"],
            "types": ["float32", "int8"],
            "gap_us": 1000,
        },
    ],
    ids=["steady", "cpus-ahead", "pipeline", "mixed"],
)
def test_a_healthy_job_gets_no_finding(nccl, workload):
    # Above others on the machine, so that it really is healthy.
    with Job(nccl, prefix=["nice", "-n", "-15"], **workload, **SOCKET_RING) as job:
        records = observe(job, 1.5)
    assert total(records, "proxy.ops") > 0
    assert select(records, "verdict") == []


@pytest.mark.parametrize(
    ("fault", "odd"),
    [("wrong_count", (2048, "float32")), ("wrong_type", (1024, "int32"))],
)
def test_one_mismatched_call_is_found_though_the_job_runs_on(each_nccl, fault, odd):
    with Job(
        each_nccl, ranks=3, keep_going=True, **{fault: (1, 40)}, hold="run", **SOCKET_RING
    ) as job:
        job.pause(at=10, wait=False)
        job.release("run")
        job.wait_for(10)
        with Attach("-p", job.pid, "--exact") as tracer:
            tracer.wait_armed(3)
            job.pause(at=400)
            (verdict,) = verdicts(tracer.stop(status=3), "mismatch")
    assert [(c["rank"], c["pid"]) for c in verdict["culprits"]] == [(1, job.pids[1])]
    figures = verdict["figures"]
    assert (figures["op"], figures["sequence"], figures["calls"]) == ("AllReduce", 40, 1)
    assert [(v["ranks"], v["count"], v["datatype"]) for v in figures["variants"]] == [
        (1, *odd),
        (2, 1024, "float32"),
    ]


def test_calls_beside_a_cuda_graph_are_not_compared(each_nccl):
    # NCCL then numbers a call some time after it returns, by another lag on each rank.
    types = ["float32", "int8", "float64"]
    with Job(
        each_nccl, ranks=3, spare_graph=True, types=types, ahead=20, late_gpu=(1, 1), **SOCKET_RING
    ) as job:
        records = observe(job, 1, "--exact", status=None)
    assert total(records, "proxy.ops") > 0
    assert not verdicts(records, "mismatch")
    assert "a CUDA graph has captured" in notes(records)


def test_an_nccl_that_does_not_number_its_calls_says_so(root):
    with Job(wheels.nccl_library("2.22.3"), **SOCKET_RING) as job:
        records = observe(job, 0.5, "--exact")
    assert total(records, "coll.calls") > 0 and "calls are not compared" in notes(records)


def proxy_thread(pid):
    (process,) = tool.records(tool.run("list", "-j", "-p", pid).stdout, "process")
    return process["comms"][0]["proxy_tid"]


def starvation_of(records, pid):
    (verdict,) = (v for v in verdicts(records, "proxy-starved") if v["culprits"][0]["pid"] == pid)
    return verdict


def test_a_proxy_beside_a_hog_is_reported_with_the_hog(nccl):
    first, second = sorted(os.sched_getaffinity(0))[:2]
    hog_command = ["nice", "-n", "-10", "taskset", "-c", str(second), "sha256sum", "/dev/zero"]
    with (
        Job(nccl, prefix=["taskset", "-c", first], **SOCKET_RING) as job,
        contextlib.ExitStack() as stack,
    ):
        job.wait_for(3)
        os.sched_setaffinity(proxy_thread(job.pids[1]), {second})
        hog = stack.enter_context(subprocess.Popen(hog_command))
        stack.callback(hog.kill)
        records = observe(job)
    verdict = starvation_of(records, job.pids[1])
    figures = verdict["figures"]
    assert (figures["cause"], figures["allowed_cpus"]) == ("contention", 1)
    assert (figures["rival"]["name"], figures["rival"]["pid"]) == ("sha256sum", hog.pid)
    assert f"sha256sum (pid {hog.pid})" in verdict["summary"]
    running, waiting = (
        rows(records, f"sched.{name}", rank=1)[0]["value"] for name in ("on-cpu", "runnable")
    )
    assert waiting > running > 0


def test_a_proxy_under_a_quota_is_reported_with_the_quota(nccl):
    with cgroup() as (folder, _), Job(nccl, **SOCKET_RING) as job:
        job.wait_for(3)
        if (folder / "cpu.max").exists():
            (folder / "cpu.max").write_text("10000 100000")
        else:
            (folder / "cpu.cfs_quota_us").write_text("10000")
        (folder / "cgroup.procs").write_text(str(job.pids[0]))
        records = observe(job)
    assert starvation_of(records, job.pids[0])["figures"]["cause"] == "quota"
    throttled = [rows(records, "sched.throttled", rank=rank)[0]["value"] for rank in (0, 1)]
    assert throttled[0] > 0 == throttled[1]


@pytest.mark.parametrize(("fault", "moves"), [("stall_gpu", "gpu"), ("stall_link", "network")])
def test_a_stalled_gpu_and_a_stalled_link_move_different_counters(each_nccl, fault, moves):
    with Job(each_nccl, ranks=3, **{fault: (1, 5)}, **SOCKET_RING) as job:
        job.wait_stuck()
        records = observe(job, 0.4)
    for rank in range(3):
        waits = {
            what: rows(records, f"wait.{what}", rank=rank)[0]["value"]
            for what in ("gpu", "network")
        }
        expected = moves if rank == 1 else "network"
        assert waits[expected] == sum(waits.values()) > 0, rank
        assert waits[expected] <= rows(records, "proxy.idle", rank=rank)[0]["value"]


def test_a_hung_job_is_sent_to_diagnose_and_has_no_straggler(nccl):
    with Job(nccl, hang=(1, 5), **SOCKET_RING) as job:
        job.wait_stuck()
        records = observe(job, 2.5)
    assert "ncclbpf diagnose" in notes(records) and not verdicts(records, "straggler")
