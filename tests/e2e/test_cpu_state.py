"""Native stacks against planted ones, and what `snapshot` says of the CPUs of one node's ranks."""

import contextlib
import os
import re
import subprocess
import time
from pathlib import Path

import pytest
from confine import READING, with_only
from procfs import nccl_code
from rig import Job
from tool import BUILD, NCCLBPF, records, run, wait_until

STACKS = BUILD / "tests/stacks"
ONE_NODE = {"ranks": 2, "gpus": 2, "nics": 0, "algo": "Ring", "proto": "Simple"}
WAIT = 1.5


@contextlib.contextmanager
def planted(form):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([STACKS / f"planted-{form}"], **pipes) as program:
        assert program.stdout.readline() == b"ready\n"
        yield program.pid


def stacks(pid, prefix=()):
    """By the name of the thread. `own` has the functions of the program's own frames."""
    printed = subprocess.check_output([*prefix, STACKS / "print-stacks", str(pid)], text=True)
    found = {}
    for stack in records(printed):
        name = Path(f"/proc/{pid}/task/{stack['tid']}/comm").read_text().strip()
        own = [function for function, module in stack["frames"] if module.startswith("planted")]
        found["main" if stack["tid"] == pid else name] = stack | {"own": own}
    return found


@pytest.mark.parametrize("form", ["frame-pointers", "no-frame-pointers", "stripped"])
def test_stacks_are_those_planted(root, form):
    with planted(form) as pid:
        found = stacks(pid)

    def named(*functions):
        return [None if form == "stripped" else function for function in functions]

    for name in "blocked", "spinning", "yielding", "timing":
        assert found[name]["own"][-3:] == named(f"inner_{name}", "middle", "outer")
        assert found[name]["complete"]
    assert found["blocked"]["frames"][0] == ["pause", "libc.so.6"]
    assert found["main"]["own"] == named("main", "_start") and found["main"]["complete"]
    assert found["deep"]["own"] == named("inner_deep") and not found["deep"]["complete"]
    # A frame without a name is a stub of the PLT. A torn copy would mix left with right.
    sides = {function.split("_")[1] for function in found["restless"]["own"][:-3] if function}
    assert found["restless"]["own"][-3:] == named("inner_restless", "middle", "outer")
    assert len(sides) <= 1


def test_stacks_without_bpf_or_perf_are_marked(root):
    with planted("frame-pointers") as pid:
        found = stacks(pid, with_only(READING, user=[]))
    assert found["blocked"]["own"] == ["inner_blocked"] and not found["blocked"]["complete"]
    assert found["spinning"]["error"] and not found["spinning"]["frames"]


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
