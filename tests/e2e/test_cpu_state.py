"""What `snapshot` says of the CPUs of ranks that stand still."""

import os
import re
import subprocess
import time

import pytest
from confine import READING, with_only
from procfs import nccl_code
from rig import SOCKET_RING, Job
from tool import BUILD, NCCLBPF, records, run, wait_until

STACKS = BUILD / "tests/stacks"
ONE_NODE = {"ranks": 2, "gpus": 2, "nics": 0, "algo": "Ring", "proto": "Simple"}
WAIT = 1.5


def cpus(job, text):
    """For each rank: its place, its function, whether it launches, and the codes of its notes."""
    assert max(map(len, text.splitlines())) < 1000, "srun would split this line"
    processes = {each["pid"]: each for each in records(text, "process")}
    assert not any("problem" in each for each in processes.values())
    return [
        (
            *(processes[pid].get(key) for key in ("cpu", "cpu_function", "launching")),
            sorted(note["code"] for note in records(text, "cpu_note") if note["pid"] == pid),
        )
        for pid in job.pids
    ]


def watch(job, wait=WAIT, **options):
    return cpus(job, run("snapshot", "-w", wait, "-p", job.pid, **options).stdout)


@pytest.fixture(scope="module")
def hung(nccl):
    """Rank 1 never makes a call. Rank 0 waits for its GPU, while its watchdog polls."""
    with Job(nccl, **ONE_NODE, hang=(1, 3), watchdog=True) as job:
        job.wait_stuck()
        yield job


def test_a_cpu_that_waits_is_told_from_one_that_is_elsewhere(hung):
    waiting, absent = watch(hung)
    assert waiting == ("cuda", "cudaStreamSynchronize", False, [])
    # It naps in a loop, so a look may find it in any function of that.
    place, function, launching, notes = absent
    assert (place, launching, notes) == ("elsewhere", False, []) and function


def test_a_rank_alone_on_its_node_is_watched_and_its_loaders_have_stacks(nccl):
    with Job(nccl, ranks=2, **SOCKET_RING, hang=(1, 3), loaders=2) as job:
        job.wait_stuck()
        text = run("snapshot", "-w", WAIT, "-p", job.pid).stdout
        assert [cpu[0] for cpu in cpus(job, text)] == ["cuda", "elsewhere"]
    places = records(run("stacks", "-j", "-", input=text).stdout, "place")
    (waiting,) = (each for each in places if each["gpu_call"])
    assert (waiting["ranks"], waiting["gpu_call"]) == ("0", "cudaStreamSynchronize")
    loaders = [who["rank"] for each in places if "loaders" in each for who in each["processes"]]
    assert sorted(loaders) == [0, 0, 1, 1]


def test_a_rank_without_a_communicator_is_watched(nccl):
    with Job(nccl, ranks=2, **SOCKET_RING, skip_init=1) as job:
        job.wait_stuck()
        joining, late = watch(job)
    assert joining[:2] == ("nccl", "ncclCommInitRank") and late[0] == "elsewhere"


def test_without_bpf_launches_are_unknown(hung):
    command = [*with_only(READING, user=[]), NCCLBPF, "snapshot", "-w0.4", f"-p{hung.pid}"]
    for _, _, launching, codes in cpus(hung, subprocess.check_output(command, text=True)):
        assert launching is None and "launches-unseen" in codes


def test_a_kernel_that_detaches_slowly_gets_no_probe_in_a_short_wait(hung):
    text = run("snapshot", "-w", WAIT, "-p", hung.pid, env=os.environ | {"NCCLBPF_UPROBES": "perf"})
    assert cpus(hung, text.stdout)[0] == (
        "cuda",
        "cudaStreamSynchronize",
        None,
        ["launches-unseen"],
    )
    assert re.search(r"too slowly; use --wait \d+", text.stdout)


def test_killing_the_snapshot_leaves_no_probe(hung):
    clean = nccl_code(hung.pids[0])
    with subprocess.Popen([NCCLBPF, "snapshot", "-w60", f"-p{hung.pid}"]) as snapshot:
        try:
            wait_until(lambda: nccl_code(hung.pids[0]) != clean, "the probes to go in")
        finally:
            snapshot.kill()
    wait_until(lambda: nccl_code(hung.pids[0]) == clean, "the probes to come out", 10)


@pytest.mark.parametrize("work", [{"graph": True}, {"ops": ["SendRecv"]}], ids=["graph", "send"])
def test_work_that_nccl_does_not_count_ends_the_watch(nccl, work):
    with Job(nccl, **ONE_NODE, **work, gap_us=2000) as job:
        job.wait_for(5)
        clean, began = nccl_code(job.pids[0]), time.monotonic()
        assert watch(job, wait=60) == [(None, None, True, [])] * 2
        assert time.monotonic() - began < 15
        wait_until(lambda: nccl_code(job.pids[0]) == clean, "the probes to come out", 10)
        job.finish()


def test_a_job_that_moves_is_not_looked_at(nccl):
    with Job(nccl, **ONE_NODE, gap_us=500) as job:
        job.wait_for(5)
        # On a crowded machine it may stand still for just the first moments of a watch.
        assert any(watch(job, wait=60) == [(None, None, None, [])] * 2 for _ in range(5))


def test_what_cannot_be_seen_is_unknown(nccl):
    """Rank 1's main thread polls, and both have a way to launch that has no name."""
    preload = f"{STACKS}/hidden_launch.so {STACKS}/polling.so"
    with Job(nccl, **ONE_NODE, hang=(1, 3), env={"LD_PRELOAD": preload}) as job:
        job.wait_stuck()
        waiting, polling = watch(job)
    assert waiting[2:] == (None, ["launches-unseen"])
    assert polling[:3] == (None, None, None)
    assert polling[3][0] in ("cpu-polling", "cpu-varied")
