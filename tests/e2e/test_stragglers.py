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


def trace_computing_job(nccl, work):
    """The CPUs run ahead, so operations are pending while the GPUs compute."""
    with Job(nccl, compute_us=200_000, ahead=4, **BASE | SHAPES["2x2-ib"] | work) as job:
        job.wait_for(2)
        return attach("-p", job.pid, "-d", 1.5)


@pytest.mark.parametrize(
    "work",
    [{"ops": ["SendRecv"], "ranks": 2, "gpus": 1, "nics": 1}, {"proto": "LL"}],
    ids=["sendrecv", "ll"],
)
def test_time_before_the_gpus_reach_an_operation_is_not_the_networks(nccl, work):
    records = trace_computing_job(nccl, work)
    assert total(records, "wait.gpu") > total(records, "proxy.idle") / 2
    assert total(records, "wait.gpu") > 4 * total(records, "wait.network")


def test_a_receive_whose_rank_sends_over_nvlink_is_not_charged_to_the_network(nccl):
    """No send shows whether that rank's GPU has reached the receive, and the summary says so."""
    records = trace_computing_job(nccl, {"ops": ["SendRecv"]})
    # It is unknown if no sample at all showed what a proxy waited for.
    assert (total(records, "wait.network") or 0) < total(records, "proxy.idle") / 10
    assert noted(records, "idle-undivided")
