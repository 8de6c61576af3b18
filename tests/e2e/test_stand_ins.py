"""The stand-ins for ROCm and the HPX program are what the tracing tests take them to be."""

import json
import re
import subprocess

import pytest
import tool

ROCM = tool.BUILD / "tests/rocm"
HPX = tool.BUILD / "tests/hpx/workload"
FIRST_AGENT, SECOND_AGENT = "23041", "23042"


def drive(command, *lines):
    text = "".join(f"{line}\n" for line in lines)
    output = subprocess.check_output(command, input=text, text=True, timeout=120)
    replies = [json.loads(line) for line in output.splitlines()]
    assert len(replies) == len(lines) + 1
    return replies


def profile(abi, *lines):
    return drive([ROCM / str(abi) / "profiler"], *lines)[-1]


def statuses(truth, part):
    calls = truth["threads"][str(truth["pid"])]["calls"]
    (found,) = [counts for name, counts in calls.items() if re.search(part, name)]
    return found


def code_of(library, pattern):
    listing = subprocess.check_output(["objdump", "-d", library], text=True)
    return re.search(rf"^\w+ <{pattern}(@@Base)?>:\n(.*?)\n\n", listing, re.M | re.S)[2]


@pytest.mark.parametrize("abi", [62, 64, 70])
def test_every_path_delivers_the_planted_values(abi):
    setup = ["info", "config", "device buffered", "callback", "buffered"]
    truth = profile(abi, *setup, "sample 4", "threads 3 dispatch 8", "stop")
    waves = {path: agents[SECOND_AGENT]["SQ_WAVES"] for path, agents in truth["values"].items()}
    readings = {"callback": 24, "buffer": 28} | ({} if abi == 62 else {"sample": 4})
    assert waves == {
        path: {"id": 700, "count": 4 * n, "sum": 4 * n * 1115.375, "min": 1100, "max": 1130.75}
        for path, n in readings.items()
    }
    assert truth["values"]["callback"][FIRST_AGENT]["CU_NUM"]["max"] == 304
    calls = truth["threads"][str(truth["pid"])]["calls"]
    assert {status for counts in calls.values() for status in counts} == {"SUCCESS"}


@pytest.mark.parametrize("abi", [62, 64, 70])
def test_planted_failures(abi):
    truth = profile(abi, "bad-config", "config", "device", "sample 2 failing", "sample 3 empty")
    assert statuses(truth, "_config$")["METRIC_NOT_VALID_FOR_AGENT"] == 1
    assert statuses(truth, "_sample_") == {"HSA_NOT_LOADED": 4, "SUCCESS": 6}
    assert (truth["empty_samples"], truth["values"]) == (6, {})


def test_any_definitions_load_until_the_table_is_used(monkeypatch):
    monkeypatch.setenv("ROCPROF_EXTRA_COUNTERS_CONTENTS", "[not yaml")
    truth = profile(70, "load", f"load {__file__}", "create-counter", "load")
    assert statuses(truth, "_load_") == {"SUCCESS": 2, "ERROR": 1}


def test_each_thread_keeps_the_duty_cycle():
    truth = profile(64, "config", "device", "reset", "threads 2 duty 5 1000 3000")
    assert len(truth["threads"]) == 2
    for thread in truth["threads"].values():
        assert thread["inside_ns"] >= 5e6 and thread["outside_ns"] >= 15e6


def test_rccl_answers_through_stubs_that_never_return():
    replies = drive([ROCM / "rccl_driver"], "AllToAllv 3 256 7", "AllReduce 2 1 99")
    assert [reply["failed"] for reply in replies[1:]] == [0, 2]
    assert "\tret" not in code_of(ROCM / "librccl.so.1", "ncclAllReduce")


@pytest.mark.skipif(not HPX.exists(), reason="HPX comes from conda-forge: install micromamba")
def test_hpx_counts_the_planted_phases():
    replies = drive([HPX, "--hpx:threads=1"], "2 5 3 100 100")
    (before,), (after,) = (reply["workers"] for reply in replies)
    assert (after["tasks"] - before["tasks"], after["phases"] - before["phases"]) == (10, 30)
    assert after["busy_ns"] >= 3e6 and after["tid"] not in (0, replies[0]["pid"])
