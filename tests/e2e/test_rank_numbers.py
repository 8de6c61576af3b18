"""Every view gives a rank one number: that in the first of its largest communicators.

Hashes and addresses differ from run to run. With more rivals of the same size, a choice that goes
by either is ever less likely to be right by chance.
"""

import os
import re
import signal

import pytest
import tool
from rig import SOCKET_RING, Job
from test_top import Terminal, table
from timelines import Timeline
from tracing import attach, select

LATE = 0  # which is rank 2 in a reversed communicator
SHAPES = {
    "first-unused": {"comms": ["reversed"]},
    "two": {"comms": ["world", "reversed"]},
    "eight": {"comms": ["reversed"] * 7, "used_comms": 1},
    "eight-without-ras": {"comms": ["reversed"] * 7, "used_comms": 1, "ras": False},
}


@pytest.fixture(scope="module", params=SHAPES)
def job(nccl, request):
    """The rig makes its world first, so a rank's number is its place in `job.pids`."""
    with Job(
        nccl, ranks=3, late_cpu=(LATE, 20), sparse=True, **SHAPES[request.param], **SOCKET_RING
    ) as job:
        job.wait_for(3)
        assert {(comm.rank, comm.size) for comm in job.comms()[0]} == {(0, 3), (2, 3)}
        yield job


@pytest.fixture(scope="module")
def traced(job, tmp_path_factory):
    path = tmp_path_factory.mktemp("timeline") / "trace"
    records = attach("-p", job.pid, "-d", 1.5, "--exact", "--trace", path)
    return records, Timeline(path.read_bytes())


def numbers(job):
    return {pid: rank for rank, pid in enumerate(job.pids)}


def test_list(job):
    text = tool.run("list", "-p", job.pid).stdout
    found = re.findall(r"^ *(\d+) .* (\d+) of 3\b", text, re.MULTILINE)
    assert {int(pid): int(rank) for pid, rank in found} == numbers(job)


def test_attach(job, traced):
    (verdict,) = select(traced[0], "verdict", verdict="straggler")
    (culprit,) = verdict["culprits"]
    ranks = {comm.hash: comm.rank for comm in job.comms()[LATE]}
    assert culprit["rank"] == ranks[verdict["comm"]], "`rank` is that in the verdict's `comm`"
    assert (culprit["pid"], culprit.get("job_rank", culprit["rank"])) == (job.pids[LATE], LATE)


def test_the_timeline(job, traced):
    found = set()
    for track in traced[1].tracks:
        if named := re.match(r"rank (\d+)", track.name):
            process = track if "pid " in track.name else track.parent
            found.add((int(re.search(r"pid (\d+)", process.name)[1]), int(named[1])))
    assert found == numbers(job).items()


def test_top(job, tmp_path):
    terminal = Terminal(tmp_path / "tmux")
    terminal.start("-p", job.pid, "-I", 300)
    try:
        screen = terminal.wait(lambda screen: len(table(screen)) == 3)
    finally:
        terminal.tmux("kill-server")
    assert {int(row[1]): int(row[0]) for row in table(screen)} == numbers(job)


def test_diagnose(job):
    os.kill(job.pids[0], signal.SIGSTOP)
    try:
        job.wait_stuck(planted=False)
        done = tool.run("diagnose", "-j", "-w", 0.2, "-p", job.pid, status=3)
    finally:
        os.kill(job.pids[0], signal.SIGCONT)
    (verdict,) = tool.records(done.stdout, "verdict")
    assert [(each["pid"], each["job_rank"]) for each in verdict["culprits"]] == [(job.pids[0], 0)]
