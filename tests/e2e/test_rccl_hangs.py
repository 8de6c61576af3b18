"""Verdicts on jobs whose RCCL has no symbols. `make test-rccl` has many more."""

import json
import os
import signal
from pathlib import Path

import pytest
from rig import SOCKET_RING, Job
from tool import run, wait_until
from unread import as_rccl, diagnose, named, rccl_ranks, snapshot

pytestmark = pytest.mark.usefixtures("root")

WAITS = "Synchronize"


@pytest.fixture(scope="module")
def one_away(root):
    """The pids and the snapshot of four ranks that wait for their GPUs, but for rank 2."""
    own = {"ROCR_VISIBLE_DEVICES": "6", "RCCL_MSCCL_ENABLE": "0"}
    with rccl_ranks(WAITS, WAITS, None, WAITS, rank_env={2: own}) as pids:
        return pids, snapshot(pids)


def changed(taken, change):
    """`change` edits a record in place, or gives False to drop it."""
    records = [r for r in map(json.loads, taken.splitlines()) if change(r) is not False]
    records[0]["processes"] = sum(record["type"] == "process" for record in records)
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


def without(taken, *pids):
    return changed(taken, lambda record: record.get("pid") not in pids)


def test_the_one_rank_that_does_not_wait_is_named(one_away):
    pids, taken = one_away
    verdict = diagnose(taken)
    assert (verdict["verdict"], verdict["action"]) == ("not-launched", "investigate")
    assert named(verdict) == ([pids[2]], []) and verdict["waiting_ranks"] == "0-1,3"
    assert "rank 2 has ROCR_VISIBLE_DEVICES=6" in verdict["evidence"]
    assert any("has no usable debug information" in line for line in verdict["evidence"])
    assert [each["name"] for each in verdict["differences"]] == ["RCCL_MSCCL_ENABLE"]


def test_with_a_rank_in_no_snapshot_there_are_only_candidates(one_away):
    pids, taken = one_away
    assert named(diagnose(without(taken, pids[2])), "global_rank") == ([], [2])
    assert named(diagnose(without(taken, pids[0])), "global_rank") == ([], [0, 2])
    assert named(diagnose(without(taken, *pids[:2])), "global_rank") == ([], [2])


def test_when_all_wait_nobody_is_blamed_and_the_advice_is_for_amd(one_away):
    pids, taken = one_away

    def renumber(record):
        if "world_size" in record:
            record.update(world_size=3, global_rank=min(record["global_rank"], 2))

    verdict = diagnose(changed(without(taken, pids[2]), renumber))
    assert named(verdict, "global_rank") == ([], [0, 1, 2])
    assert "amdgpu" in verdict["advice"] and "Xid" not in verdict["advice"]


@pytest.mark.parametrize("ours, theirs", [("libc.so.6", "libmpi.so.40"), ("librccl.so.1", "other")])
def test_a_rank_in_mpi_or_without_a_communicator_is_only_a_candidate(one_away, ours, theirs):
    pids, taken = one_away
    assert named(diagnose(taken.replace(ours, theirs))) == ([], [pids[2]])


@pytest.fixture
def blocked(tmp_path):
    os.mkfifo(tmp_path / "rccl.conf")
    return {"NCCL_CONF_FILE": str(tmp_path / "rccl.conf")}


def test_a_rank_that_never_joins_is_named(blocked):
    with rccl_ranks(None, "Join", "Join", env=blocked) as pids:
        verdict = diagnose(snapshot(pids))
    assert (verdict["verdict"], named(verdict)) == ("missing", ([pids[0]], []))


def test_a_setting_that_differs_makes_a_candidate(blocked):
    odd = {1: {"RCCL_MSCCL_ENABLE": "0"}}
    with rccl_ranks("Join", "Join", "Join", env=blocked, rank_env=odd) as pids:
        verdict = diagnose(snapshot(pids))
    assert named(verdict) == ([], [pids[1]]) and "RCCL_MSCCL_ENABLE=0" in verdict["summary"]


def test_ranks_that_launch_work_are_healthy():
    with rccl_ranks("Launch", "Launch") as pids:
        assert diagnose(snapshot(pids), status=0)["verdict"] == "healthy"


def test_real_ranks_that_no_launcher_has_numbered(nccl, tmp_path):
    with Job(as_rccl(nccl, tmp_path), ranks=3, hang=(1, 2), **SOCKET_RING) as job:
        job.wait_stuck()
        assert named(diagnose(snapshot(job.pids))) == ([], [job.pids[1]])
        os.kill(job.pids[2], signal.SIGSTOP)
        stat = Path(f"/proc/{job.pids[2]}/stat")
        wait_until(lambda: ") T " in stat.read_text(), "the rank to stop")
        verdict = diagnose(run("snapshot", "-w", 0.2, "-p", job.pid).stdout)
    assert (verdict["verdict"], named(verdict)) == ("stopped", ([job.pids[2]], []))
