"""Faults in real NCCL and PyTorch jobs whose library has no known layout."""

import json

import pytest
import rig
import torch_install
import torch_rig
import wheels
from score.pytorch import snapshots
from tool import records, run
from unread import as_rccl, diagnose, named, snapshot

RANKS, CULPRIT = 4, 2
AT = (CULPRIT, 2)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return as_rccl(wheels.nccl_library(wheels.DEFAULT), tmp_path_factory.mktemp("rccl"))


def numbered(taken, pids):
    """As if a launcher had started the ranks, which the rig forks."""
    lines = []
    for record in records(taken):
        if record["type"] == "process" and record["pid"] in pids:
            record |= {"global_rank": pids.index(record["pid"]), "world_size": RANKS}
            record |= {"rank_source": "torchrun", "launch": "0123456789abcdef"}
        lines.append(json.dumps(record, separators=(",", ":")) + "\n")
    return "".join(lines)


@pytest.mark.parametrize("shape", [rig.SOCKET_RING, {"gpus": 4}], ids=["sockets", "one-node"])
@pytest.mark.parametrize(
    "fault, is_named",
    [
        ({"hang": AT}, True),
        ({"hang": AT, "graph": True}, True),
        ({"hang": AT, "ahead": 2}, True),
        ({"skip_init": CULPRIT}, True),
        ({"stall_gpu": AT}, False),
        ({"stall_gpu": AT, "ops": ["Broadcast"]}, False),
        ({"stall_gpu": AT, "ops": ["Reduce"], "ahead": 2}, False),
        ({"block_launch": AT}, False),
        ({"swap_order": AT, "comms": ["world", "split"], "one_stream": True}, False),
        ({"destroy": AT}, False),
        ({"split": AT}, False),
        ({"abort": AT}, False),
        ({"stall_gpu": AT, "ahead": 4, "sync_rank": 0}, False),
    ],
    ids=str,
)
def test_nccl_alone(library, shape, fault, is_named):
    with rig.Job(library, ranks=RANKS, keep_going=True, channels=2, **shape, **fault) as job:
        job.wait_stuck()
        taken = snapshot(job.pids)
    assert not records(taken, "comm")
    for text, may_blame in (taken, False), (numbered(taken, job.pids), True):
        culprits, candidates = named(diagnose(text))
        assert culprits in ([], [job.pids[CULPRIT]])
        assert job.pids[CULPRIT] in culprits + candidates
        assert culprits or not (is_named and may_blame)


@pytest.mark.parametrize("fault", ["stall_link", "drop_link", "fail_send"])
def test_a_fault_of_the_network(library, fault):
    with rig.Job(library, ranks=RANKS, keep_going=True, **rig.SOCKET_RING, **{fault: AT}) as job:
        job.wait_stuck()
        culprits, _ = named(diagnose(numbered(snapshot(job.pids), job.pids)))
    assert culprits in ([], [job.pids[CULPRIT]])


@pytest.fixture(scope="module", params=[torch_install.NEWEST, torch_install.OLD_BACKEND])
def torch_job(request, tmp_path_factory):
    """Gives a function that gives a healthy job."""
    installed = torch_install.install(request.param)
    folder = tmp_path_factory.mktemp("rccl")
    real, installed_path = installed.nccl, installed.environment["LD_LIBRARY_PATH"]
    unread = torch_install.Installation(
        request.param,
        installed.folder,
        as_rccl(real, folder),
        installed.environment | {"LD_LIBRARY_PATH": f"{folder}:{installed_path}"},
    )
    jobs = []

    def get():
        if jobs and jobs[0].is_spent:
            jobs.pop().close()
        if not jobs:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(torch_install, "install", lambda version: unread)
                jobs.append(torch_rig.Job(request.param, ranks=RANKS, gpus=2))
            jobs[0].wait_ready()
        jobs[0].stop()
        return jobs[0]

    yield get
    for job in jobs:
        job.close()


NAMED = "sleep spin read lock worker late-group wrong-shape other-collective".split()  # noqa: SIM905


@pytest.mark.parametrize(
    "fault", [*NAMED, "gpu", "gpu-upload", "gpu-ahead", "skip", "extra", "swap"]
)
def test_pytorch(torch_job, fault, monkeypatch):
    monkeypatch.setattr("score.pytorch.WAIT_SECONDS", 5)  # a CPU's watch needs more than its 2 s
    job = torch_job()
    with job.fault(fault, 3) as planted:
        taken = snapshots(job)
    assert not records(taken, "comm")
    culprits, candidates = named(diagnose(taken))
    assert culprits in ([], [planted.pid]) and planted.pid in culprits + candidates
    assert culprits or fault not in NAMED


def test_a_healthy_pytorch_job(torch_job):
    job = torch_job()
    job.start("mesh")
    (verdict,) = records(run("diagnose", "-j", "-", input=snapshots(job)).stdout, "verdict")
    assert verdict["verdict"] == "healthy"
