"""The trainer's rank from a launcher's environment, in jobs that have no PyTorch."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import tool
from rig import SOCKET_RING, Job
from tracing import Attach, attach, cgroup, select

MASTER = {"MASTER_ADDR": "n1", "MASTER_PORT": "29500"}
LATE = 0
LOADS = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print(flush=True); sys.stdin.read()"
WAITS = "import sys; print(flush=True); sys.stdin.read()"


def tell(pid, rank):
    """The rig forks its ranks, so each gets the digit here that exec would have given it."""
    start = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[47])
    at = (b"\0" + Path(f"/proc/{pid}/environ").read_bytes()).index(b"\0RANK=")
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        os.pwrite(memory.fileno(), str(rank).encode(), start + at + len("RANK="))


@pytest.fixture(scope="module")
def shared_job(nccl):
    env = MASTER | {"RANK": "4", "WORLD_SIZE": "5", "TORCHELASTIC_RUN_ID": "run-7"}
    options = {"late_cpu": (LATE, 20), "loaders": True, "sparse": True, **SOCKET_RING}
    with Job(nccl, ranks=3, env=env, **options) as job:
        job.wait_for(3)
        yield job


@pytest.fixture
def job(shared_job):
    """Its launcher numbers the ranks 3, 2, 1, unlike any communicator."""
    shared_job.told = {pid: 3 - rank for rank, pid in enumerate(shared_job.pids)}
    for pid, rank in shared_job.told.items():
        tell(pid, rank)
    return shared_job


def printed(command, *arguments, **options):
    return tool.records(tool.run(command, "-j", *arguments, **options).stdout)


def snapshot(*arguments, **options):
    return tool.records(tool.run("snapshot", "-w", 0, *arguments, **options).stdout, "process")


def numbers(records):
    return {r["pid"]: r["global_rank"] for r in records if "global_rank" in r and "pid" in r}


def pid_list(pids):
    return ",".join(map(str, pids))


def test_list_and_snapshot_give_the_number_and_its_source(job):
    chosen = ["-p", pid_list(job.pids), "--job", "run-7"]
    for records in printed("list", *chosen), snapshot(*chosen):
        assert numbers(records) == job.told
        assert {r["pid"] for r in records} >= set(job.loader_pids())
        facts = {
            (r["rank_source"], r["world_size"], r["job"], r["job_source"], r["launch"])
            for r in records
            if "global_rank" in r
        }
        assert [each[:4] for each in facts] == [("torchrun", 5, "run-7", "environment")]
    text = tool.run("list", *chosen).stdout
    found = re.findall(r"^(\d) of 5 +torchrun env +(\d+) .* run-7 ", text, re.MULTILINE)
    assert {int(pid): int(rank) for rank, pid in found} == job.told
    assert not printed("list", "-p", job.pid, "--job", "run-8", status=1)


def test_a_straggler_has_that_number_on_the_node_and_in_a_report(job):
    traced = tool.run("attach", "-j", "--per-thread", "-p", job.pid, "-d", 1.5).stdout
    assert numbers(tool.records(traced, "counter")) == job.told
    assert max(map(len, traced.splitlines())) < 1024
    for text in traced, tool.run("report", "-j", "--job", "run-7", "-", input=traced).stdout:
        (verdict,) = select(tool.records(text), "verdict", verdict="straggler")
        (culprit,) = verdict["culprits"]
        assert (culprit["rank"], culprit["global_rank"]) == (LATE, 3)
        assert culprit["rank_source"] == "torchrun" and "straggler: rank 3 (" in verdict["summary"]


def test_a_number_that_two_ranks_have_is_given_to_neither(job):
    tell(job.pids[0], 2)
    listed = printed("list", "-p", job.pid)
    traced = attach("--per-thread", "-p", job.pid, "-d", 0.1)
    for records in listed, traced, snapshot("-p", job.pid):
        assert numbers(records) == {job.pids[2]: 1}
    assert {r["pid"] for r in select(listed, "note", code="rank-refuted")} == set(job.pids[:2])


def test_nor_if_they_are_on_two_hosts(job):
    tell(job.pids[0], 2)
    text = ""
    os.kill(job.pids[0], signal.SIGSTOP)
    try:
        job.wait_stuck(planted=False)
        for pid in job.pids:
            env = os.environ | {"NCCLBPF_HOST": f"n{pid}"}
            text += tool.run("snapshot", "-w", 0.1, "-p", pid, env=env).stdout
    finally:
        os.kill(job.pids[0], signal.SIGCONT)
    assert numbers(tool.records(text, "process"))[job.pids[0]] == 2
    (verdict,) = tool.records(
        tool.run("diagnose", "-j", "-", input=text, status=3).stdout, "verdict"
    )
    assert [(r["pid"], r.get("global_rank")) for r in verdict["culprits"]] == [(job.pids[0], None)]


def test_a_rank_inside_its_initialisation_is_not_unused(nccl):
    with Job(nccl, ranks=2, skip_init=1, **SOCKET_RING) as job:
        tool.wait_until(
            lambda: select(printed("list", "-p", job.pid, status=None), "process", initializing=1),
            "rank 0 to call NCCL",
        )
        line = tool.run("list", "-p", job.pids[0]).stdout.splitlines()[1]
    assert "initializing" in line and "unused" not in line


@contextlib.contextmanager
def started(command, **variables):
    """Runs a process until the end of the block. It prints a line when it is ready."""
    env = os.environ | {name: str(value) for name, value in variables.items()}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), env=env, **pipes) as process:
        process.stdout.readline()
        yield process.pid


def only_child(pid):
    (child,) = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return int(child)


def test_a_rank_that_has_not_loaded_nccl_is_found_beside_one_that_has(nccl):
    step = {"SLURM_JOB_ID": 88, "SLURM_STEP_ID": 0, "SLURM_NTASKS": 2}
    wrapped = ["sh", "-c", '"$@"; :', "sh", sys.executable, "-c", WAITS]
    with (
        cgroup() as (folder, enter),
        started([*enter, sys.executable, "-c", LOADS, nccl], SLURM_PROCID=0, **step) as loaded,
        started([*enter, *wrapped], SLURM_PROCID=1, **step) as shell,
        started([*enter, *wrapped], SLURM_PROCID=1, **step | {"SLURM_STEP_ID": 1}),
    ):
        late = only_child(shell)
        records = snapshot("--cgroup", folder, "--job", 88)
        assert numbers(records) == {loaded: 0, late: 1} and len(records) == 2
        assert len({r["launch"] for r in records}) == 1
        assert [r["pid"] for r in snapshot("-p", loaded)] == [loaded]
        assert numbers(select(printed("list", "-p", shell), "early-rank")) == {late: 1}


def test_a_launcher_is_no_rank_and_is_waited_for(nccl, tmp_path):
    (torchrun := tmp_path / "torchrun").write_text(LOADS)
    task = {"SLURM_PROCID": 1, "SLURM_NTASKS": 2}
    with started([sys.executable, torchrun, nccl], **task) as pid:
        (record,) = printed("list", "-p", pid)
        assert record["launcher"] and "global_rank" not in record
        with Attach("-p", pid) as tracer:
            tracer.wait_ready()
            assert "waiting for a process" in tracer.messages() and "armed" not in tracer.messages()


def test_launches_that_fit_one_node_differ_by_their_launchers(root):
    alone = MASTER | {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
    waits = [sys.executable, "-c", WAITS]
    with (
        started(waits, RANK=0, **alone) as first,
        started(waits, RANK=1, **alone) as second,
        started(["sh", "-c", 'RANK=0 "$@"; :', "sh", *waits], **alone) as other,
    ):
        launches = {r["pid"]: r["launch"] for r in snapshot("-p", pid_list([first, second, other]))}
        assert launches[first] == launches[second] != launches[only_child(other)]
