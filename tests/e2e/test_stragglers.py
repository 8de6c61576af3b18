"""Late ranks on nodes of several GPUs, each against a delay that the test has planted."""

import pytest
from rig import Job
from score import trial
from score.scenarios import BASE, SHAPES, Scenario
from tracing import attach, noted, select, total


# Each needs evidence that no other here does.
@pytest.mark.parametrize(
    "scenario",
    [
        Scenario("2x4-ib", "late-gpu", 3, by_node=True),  # its sends are in a neighbour's proxy
        Scenario("2x4-ib-1nic", "late-gpu", 2),  # it has no network part
        Scenario("3x2-ib-tree-ll", "late-cpu", 3, by_node=True),
        Scenario("2x2-ib-alltoall", "late-gpu", 1),
        Scenario("2x2-ib-tp-dp", "late-cpu", 2),  # it makes its NVLink neighbour late too
        Scenario("1x4", "late-cpu", 1),
    ],
    ids=lambda each: each.name,
)
def test_the_late_rank_alone_is_named_once(root, scenario):
    answer = trial.run(scenario, with_ras=False).answer
    assert (answer.kind, answer.culprits, answer.hosts) == ("straggler", [scenario.rank], [])


def test_a_late_gpu_that_cannot_show_is_admitted(nccl):
    with Job(nccl, late_gpu=(2, 50), **BASE | SHAPES["1x4"]) as job:
        job.wait_for(3)
        records = attach("-p", job.pid, "-d", 1.5)
    assert select(records, "verdict", verdict="straggler") == []
    assert noted(records, "late-gpu-unseen")


@pytest.mark.parametrize("work", [{"ops": ["SendRecv"]}, {"proto": "LL"}], ids=["sendrecv", "ll"])
def test_time_before_the_gpus_reach_an_operation_is_not_the_networks(nccl, work):
    with Job(nccl, compute_us=200_000, ahead=4, **BASE | SHAPES["2x2-ib"] | work) as job:
        job.wait_for(2)
        records = attach("-p", job.pid, "-d", 1.5)
    assert total(records, "wait.gpu") > 4 * total(records, "wait.network")
