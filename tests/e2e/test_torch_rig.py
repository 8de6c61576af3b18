"""Unmodified PyTorch runs on the rig, with right results, and its faults are what they claim.

Every workload checks its own results. A wrong one ends the job, which fails `run()`.
"""

from collections import Counter
from pathlib import Path

import pytest
import torch_rig
from torch_faults import FAULTS


def calls_of(job, rank, action):
    """Counts the calls that PyTorch's Flight Recorder has from `action`, by group and name."""
    known = max((each["record_id"] for each in job.flight_record(rank)["entries"]), default=-1)
    action()
    return Counter(
        (each["process_group"][1], each["profiling_name"].partition(":")[2].split()[0])
        for each in job.flight_record(rank)["entries"]
        if each["record_id"] > known
    )


def unfinished(job, rank):
    entries = job.flight_record(rank)["entries"]
    return [each["process_group"][1] for each in entries if each["state"] != "completed"]


def test_each_node_has_its_own_torchrun_and_network(torch_job):
    networks = set()
    for node in range(2):
        (torchrun,) = torch_job.launcher_pids(node)
        assert sorted(torch_rig.children(torchrun)) == sorted(torch_job.node_pids(node))
        networks.add(Path(f"/proc/{torchrun}/ns/net").readlink())
    assert len(networks - {Path("/proc/self/ns/net").readlink()}) == 2
    environment = Path(f"/proc/{torch_job.pids[3]}/environ").read_text().split("\0")
    assert {"RANK=3", "LOCAL_RANK=1", "MASTER_ADDR=10.77.0.1"} <= set(environment)


@pytest.mark.parametrize(
    ("workload", "calls"),
    [
        ("collectives", {("default_pg", "broadcast"): 2, ("default_pg", "reduce"): 2}),
        ("mesh", {("mesh_tp", "all_reduce"): 2, ("mesh_dp", "all_reduce"): 2}),
        ("pipeline", {("default_pg", "send"): 4, ("default_pg", "recv"): 4}),
        ("ddp-checked", {("default_pg", "broadcast"): 2, ("default_pg", "all_reduce"): 2}),
    ],
)
def test_a_workload_makes_its_calls_and_gets_right_results(torch_job, workload, calls):
    made = calls_of(torch_job, 1, lambda: torch_job.run(workload, steps=2))
    assert made >= Counter(calls)


def test_fsdp_gathers_and_scatters_each_layer_and_learns(torch_job):
    made = calls_of(torch_job, 1, lambda: torch_job.run("fsdp-checked", steps=2))
    assert sum(count for (_, name), count in made.items() if "all_gather" in name) == 8
    assert sum(count for (_, name), count in made.items() if "reduce_scatter" in name) == 4


def test_loader_workers_are_forked_and_spawned(torch_job):
    torch_job.run("spawned-loader", steps=2)
    forked, spawned = (
        [Path(f"/proc/{child}/cmdline").read_text() for child in torch_rig.children(pid)]
        for pid in torch_job.pids[2:]
    )
    assert any("train.py" in command for command in forked)
    assert any("spawn_main" in command for command in spawned)


def test_events_follow_the_gpu(torch_job):
    """Rank 1's `tp` call ends, and its `dp` call waits for rank 3, whose GPU has stopped."""
    with torch_job.fault("gpu", rank=3):
        torch_job.wait(lambda: unfinished(torch_job, 1) == ["mesh_dp"], "the watchdog")
    torch_job.wait(lambda: not unfinished(torch_job, 1), "the healed calls to end")


@pytest.mark.parametrize("name", ["read", "skip"])
def test_a_fault_holds_every_rank_until_it_is_healed(torch_job, name):
    torch_job.run(FAULTS[name].workload)
    before = torch_job.steps()[0] + 1
    with torch_job.fault(name, rank=2) as planted:
        assert torch_job.steps() == [before] * 4
        assert torch_job.python_stack(2)[0] == planted.frame
    assert torch_job.steps() == [before + 2] * 4
