"""Every check of the GPU test, on the rig's stand-in GPU: with right answers, and with wrong ones.

`make gpu-test-rig` runs this. It needs root, and a machine that is quiet enough to time a step.
"""

import math
import random
import signal

import pytest
import torch_install
import wheels
from gpu_folder import Folder, Summary
from run import CHECKS
from runner import overhead
from runner.trial import Failure, Undecided
from tool import NCCLBPF, wait_until

QUICK = ["--rounds=2", "--stretch=0.1", "--max-slowdown=inf"]
OTHER_CULPRIT = r's/("culprits":\[\{[^}]*"pid":)[0-9]+/\11/'
NEVER_CLEARED = 's/"verdict":"healthy"/"verdict":"inconclusive"/'
# The check; the command whose output is changed; the change; what the check must then say.
LIES = [
    ("cuda counts", "attach", '/"proxy.activations"/s/"value":/&1/', "proxy.activations of rank"),
    ("cuda counts", "attach", '/"proxy.ops"/s/"value":/&1/', "proxy.ops of rank"),
    ("cuda graph", "attach", '/"coll.calls"/s/"value":/&1/', "coll.calls: expected 4"),
    ("cuda hang", "diagnose", OTHER_CULPRIT, "found ('not-launched', [(1, 1)]"),
    ("cuda hang", "diagnose", NEVER_CLEARED, "expected ('healthy'"),
    ("cuda hang-ll", "snapshot", 's/"LL"/"LL128"/', "the protocol"),
    ("cuda hang-ll", "snapshot", "s/,false,0,true]/,null,0,true]/g", "`ready` of the stuck"),
    ("cuda stall", "diagnose", "s/gpu-stalled/network-stalled/", "found ('network-stalled'"),
    ("cuda stall-ll", "diagnose", OTHER_CULPRIT, "found ('gpu-stalled', [(1, 1)]"),
    ("cuda node-stall", "diagnose", "s/inconclusive/healthy/", "found ('healthy'"),
    ("cuda node-stall", "snapshot", 's/,"awaits_gpu":true//', "cpu, launching and awaits_gpu"),
    ("cuda node-hang", "diagnose", OTHER_CULPRIT, "found ('not-launched', [(1, 1)]"),
    ("cuda stacks", "snapshot", 's/"complete":true/"complete":false/', "native stack is cut"),
    ("cuda stacks", "snapshot", "s/libcuda.so/libother.so/g", "no frame of libcuda"),
    ("cuda stacks", "snapshot", "s/wait_for_gpu/train/", "the job's frames"),
    ("cuda stacks", "snapshot", 's/"cpu":"elsewhere"/"cpu":"cuda"/', "where the CPUs are"),
    ("cuda stacks", "snapshot", 's/(cpu_function":")cuda[A-Za-z]*/\\1cuInit/', "be in cuInit"),
    ("cuda recorded-hang", "diagnose", OTHER_CULPRIT, "found ('not-launched', [(1, 1)]"),
    ("cuda recorded-hang", "diagnose", "s/read_command/obey/g", "the job's frames"),
    ("cuda recorded-death", "diagnose", 's/"died"/"cancelled"/', "found ('cancelled'"),
    ("cuda steps", "attach", '/"step.time"/s/"value":1/"value":2/', "step.time is 2"),
    ("cuda late-rank", "attach", '/"straggler"/d', "0 verdict records"),
    ("cuda late-rank", "attach", OTHER_CULPRIT, "the straggler: expected"),
    ("cuda late-rank", "attach", 's/"cause":"cpu"/"cause":"gpu"/', "its cause"),
    ("cuda late-rank", "attach", 's/"delay":/&1/', "is late by 1"),
    ("cuda overhead", "attach", '/"proxy.ops"/d', "attach counted nothing"),
    ("pytorch node-stall", "diagnose", "s/gpu-stalled/inconclusive/", "found ('inconclusive'"),
    ("pytorch stacks", "snapshot", 's/(job.py",)/\\11/g', "the job's frames"),
    ("pytorch torch-state", "snapshot", 's/"known":true/"known":false/', "groups are not known"),
    ("pytorch torch-state", "snapshot", 's/"collectives":/&1/', "rank 0's group"),
    ("pytorch torch-state", "snapshot", "s/16384/16385/g", "the unfinished call"),
    ("pytorch torch-state", "snapshot", 's/\\["launch",/["run",/', "the job's frames"),
    ("pytorch late-rank", "attach", 's/"line":/&1/g', "the job's frames"),
]


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def assert_all_pass(folder, job, *options, **env):
    summary = folder.run(f"--job={job}", "--two-gpus", *QUICK, *options, **env)
    names = [f"{job} {name}" for name, check in CHECKS.items() if job in check.jobs]
    assert summary.outcomes == dict.fromkeys(["doctor", *names], "pass")
    assert summary.status == 0 and not folder.survivors()
    return summary


@pytest.mark.parametrize("version", ["2.26.5", wheels.DEFAULT, "2.32.3"])
def test_the_cuda_job_passes(folder, version):
    summary = assert_all_pass(folder, "cuda", f"--nccl={wheels.nccl_library(version)}")
    assert f"NCCL {version}" in summary.text


@pytest.mark.parametrize("version", [torch_install.OLD_BACKEND, torch_install.NEWEST])
def test_the_pytorch_job_passes(folder, version):
    folder.add_pytorch(version)
    assert f"PyTorch {version}" in assert_all_pass(folder, "pytorch").text


def test_the_uprobes_of_a_kernel_before_6_10(folder):
    assert_all_pass(folder, "cuda", NCCLBPF_UPROBES="perf")


def test_waits_that_spin(folder):
    checks = "--check=stacks", "--check=node-stall"
    assert folder.run("--job=cuda", *checks, STAND_IN_SPINS="1").status == 0


def test_every_check_is_lied_to():
    assert {name.split()[1] for name, *_ in LIES} == set(CHECKS)


@pytest.mark.parametrize(("name", "command", "edit", "complaint"), LIES)
def test_a_wrong_answer_fails(folder, name, command, edit, complaint):
    job, check = name.split()
    if job == "pytorch":
        folder.add_pytorch()
    folder.lie(command, edit)
    summary = folder.run(f"--job={job}", f"--check={check}", "--wait=2", *QUICK)
    assert summary.outcomes[name] == "FAIL" and complaint in summary.texts[name]
    assert summary.status == 1 and not folder.survivors()


def test_a_host_that_cannot_trace_still_has_its_hangs_checked(folder):
    folder.lie("doctor", 's/"ok"/"failed"/')
    summary = folder.run("--job=cuda", "--check=counts", "--check=hang")
    assert summary.outcomes == {"doctor": "FAIL", "cuda counts": "not run", "cuda hang": "pass"}


def test_without_pytorch_its_checks_say_so(folder):
    summary = folder.run("--check=counts")
    assert summary.outcomes["cuda counts"] == "pass" and summary.status == 3
    assert summary.outcomes["pytorch counts"] == "not run"
    assert "No module named 'torch'; name a Python" in summary.texts["pytorch alone"]


def start_hanging(folder, *options):
    """The first check's snapshot never ends, while its ranks are stuck."""
    folder.script(
        "ncclbpf", f'#!/bin/sh\n[ $1 = snapshot ] && exec sleep 999\nexec {NCCLBPF} "$@"\n'
    )
    process = folder.start("--job=cuda", "--check=stall", "--check=recorded-death", *options)
    wait_until((folder.results / "cuda-stall/01-snapshot.log").exists, "the snapshot")
    assert len(folder.survivors()) >= 3
    return process


def test_a_check_that_hangs_stops_no_other(folder):
    summary = Summary(start_hanging(folder, "--check-limit=15"))
    assert list(summary.outcomes.values()) == ["pass", "FAIL", "pass"]
    assert "waited for 01-snapshot to exit" in summary.texts["cuda stall"]
    assert not folder.survivors()


def test_the_time_limit_fails_nothing(folder):
    summary = Summary(start_hanging(folder, "--time-limit=28"))
    assert list(summary.outcomes.values()) == ["pass", "not run", "not run"]
    assert summary.status == 3 and not folder.survivors()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_nothing_running(folder, number):
    process = start_hanging(folder)
    process.send_signal(number)
    summary = Summary(process)
    wait_until(lambda: not folder.survivors(), "the ranks to end")
    if number != signal.SIGKILL:
        assert list(summary.outcomes.values()) == ["pass", "not run", "not run"]
        assert (folder.results / "summary.txt").exists()


@pytest.mark.parametrize("rounds", [2, 6, 12, 40])
def test_the_interval_holds_the_truth_95_times_in_100(rounds):
    noise, held = random.Random(rounds), 0
    for _ in range(4000):
        _, low, high = overhead.slowdown(
            [1.02 * math.exp(noise.gauss(0, 0.03)) for _ in range(rounds)]
        )
        held += low <= 2 <= high
    assert held / 4000 == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("tracer", overhead.TRACERS)
def test_overhead_passes_only_if_its_whole_interval_does(tracer):
    def judge(*times):
        rounds = [dict.fromkeys(overhead.ORDERS[0], 100) | {tracer: time} for time in times]
        return overhead.judge(rounds, 1, 3)

    assert f"{tracer} +1.00 % (+1.00 to +1.00)" in judge(101, 101, 101)
    with pytest.raises(Undecided):
        judge(96, 101, 106)
    with pytest.raises(Failure):
        judge(109, 110, 111)
