"""A hung job whose stripped NCCL is newer than any in the table, read through a derived layout."""

import contextlib
import os
import subprocess

import pytest
import rig
import tool
import wheels
from libraries.plans import before, plan

OLDER_NCCLBPF = before("2.28.3", "ncclbpf")


def older(*arguments, status=0, **options):
    command = [str(part) for part in (OLDER_NCCLBPF, *arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout or done.stderr


@pytest.fixture(scope="module")
def library():
    return wheels.nccl_library(wheels.DEFAULT)


@pytest.fixture(scope="module")
def job(root, library):
    with rig.Job(rig.stripped_copy(library), ranks=3, hang=(2, 5), **rig.SOCKET_RING) as job:
        job.wait_stuck()
        yield job


def test_the_verdict_is_the_same_and_says_what_it_rests_on(job):
    def judge(snapshot):
        done = tool.run("diagnose", "-j", "-", input=snapshot, status=3)
        return tool.records(done.stdout, "verdict")[0], "derived layout" in done.stdout

    options = "snapshot", "--wait", 1, "-p", job.pid
    snapshot = older(*options)
    (derived, says), (known, known_says) = judge(snapshot), judge(tool.run(*options).stdout)
    assert derived["verdict"] == known["verdict"] == "not-launched"
    for verdict in derived, known:
        assert [(party["pid"], party["rank"]) for party in verdict["culprits"]] == [
            (job.pids[2], 2)
        ]
    assert says and not known_says
    text = tool.run("diagnose", "-", input=snapshot, status=3).stdout
    assert "could not be seen: rarer algorithms" in " ".join(text.split())


def test_list_and_attach_show_the_source(job):
    pid = job.pids[1]
    assert f"NCCL {wheels.DEFAULT} (derived)" in older("list", "-p", pid)
    (listed,) = tool.records(older("list", "-j", "-p", pid), "process")
    assert (listed["layout"], listed["comms"][0]["rank"]) == ("derived", 1)
    (known,) = tool.records(tool.run("list", "-j", "-p", pid).stdout, "process")
    assert (known["layout"], known["comms"]) == ("table", listed["comms"])
    assert "layout-derived" in older("attach", "-j", "-d", 0.2, "-p", pid)


@contextlib.contextmanager
def spoiled(job, layout, *path):
    """Gives rank 1 a member whose value it cannot have, as a wrong offset would."""
    with open(f"/proc/{job.pids[1]}/mem", "r+b", buffering=0) as file:
        address = job.comms()[1][0].address
        for pointer in path[:-1]:
            word = os.pread(file.fileno(), 8, address + layout[pointer][0])
            address = int.from_bytes(word, "little")
        offset, size = layout[path[-1]]
        kept = os.pread(file.fileno(), size, address + offset)
        os.pwrite(file.fileno(), b"\x55" * size, address + offset)
        yield
        os.pwrite(file.fileno(), kept, address + offset)


def snapshot_of_rank_1(job):
    records = tool.records(older("snapshot", "--wait", 0, "-p", job.pids[1]))
    (process,) = (record for record in records if record["type"] == "process")
    return process, {record["type"] for record in records}


def test_a_member_that_memory_contradicts_is_left_out(job, library):
    with spoiled(job, plan(library)["layout"], "COMM_CHANNEL_COUNT"):
        process, kinds = snapshot_of_rank_1(job)
    assert process["layout_gaps"] == "rings and trees, rarer algorithms"
    assert "problem" not in process and "comm" in kinds


@pytest.mark.parametrize(
    ("path", "name"),
    [
        (["COMM_NVML_DEV"], "ncclComm.nvmlDev"),
        (["COMM_PROXY", "PROXY_ACTIVE", "ARGS_FUNCTION"], "ncclProxyArgs.coll"),
    ],
)
def test_nothing_is_reported_if_memory_contradicts_a_needed_member(job, library, path, name):
    with spoiled(job, plan(library)["layout"], *path):
        process, kinds = snapshot_of_rank_1(job)
    assert process["problem_code"] == "layout-refuted" and name in process["problem"]
    assert "comm" not in kinds
