"""The grading of `make score`, and a sample of its scenarios on real NCCL.

NCCLBPF_SEED chooses another sample.
"""

import os
import random

import pytest
from score import healthy, ras, scenarios, trial
from score.grade import Answer, grade
from score.scenarios import Scenario

SEED = int(os.environ.get("NCCLBPF_SEED", 1))
# One hang of each shape. Late ranks have tests of their own.
HANGS = [each for each in scenarios.seeded(SEED) if each.wanted not in ("healthy", "straggler")]
SAMPLE = [
    random.Random(f"{SEED} {shape}").choice([each for each in HANGS if each.shape == shape])
    for shape in random.Random(SEED).sample(sorted(scenarios.SHAPES), 6)
]
# Each needs evidence that no other here does.
RIGHT = [
    Scenario("2x4-ib-default", "no-call", 2),
    Scenario("4x1-tcp-ll", "stall-link", 3, 0),
    Scenario("2x4-ib-1nic", "stall-gpu", 3),
    Scenario("3x2-ib-tree-ll", "stall-gpu", 3),
    Scenario("2x2-ib-uneven", "no-call", 3),
    Scenario("2x2-ib-hidden-fifo", "port-down", 2),
    Scenario("1x4-graph", "no-call", 1),
    Scenario("1x4-counters", "stall-gpu", 2, version="2.32.7"),
]


# In each, a healthy rank or link looks just like a faulty one.
MISLEADING = [
    Scenario("1x4", "killed", 3),
    Scenario("2x2-ib-alltoall", "killed", 3),
    Scenario("2x2-ib-allgatherv", "stall-gpu", 2, version="2.32.7"),
    Scenario("3x2-ib-tree", "nvlink", 0, 1, size=4096),
]


def test_the_fixed_set_has_each_of_its_scenarios_once():
    assert len({each.name for each in scenarios.fixed()}) == len(scenarios.fixed()) == 190


@pytest.mark.parametrize(
    ("fault", "answer", "expected"),
    [
        ("stall-gpu", Answer("gpu-stalled", True, [2]), "right"),
        ("stall-gpu", Answer("gpu-stalled", True, [], [1], [2, 3]), "host"),
        ("stall-gpu", Answer("gpu-stalled", True, [], [0], [0, 1]), "wrong"),
        ("stall-gpu", Answer("gpu-stalled", True, [3]), "wrong"),
        ("stall-gpu", Answer("gpu-stalled", True, [0, 2]), "wrong"),
        ("stall-gpu", Answer("not-launched", True, [2]), "wrong"),
        ("stall-gpu", Answer("inconclusive", True, [], [], [0, 2]), "vague"),
        ("stall-gpu", Answer("inconclusive", True, [], [], [0]), "wrong"),
        ("stall-gpu", Answer("inconclusive", False), "silent"),
        ("port-down", Answer("network-stalled", True, [0, 2]), "right"),
        ("port-down", Answer("network-stalled", True, [0, 3]), "wrong"),
        ("healthy", Answer("healthy", False), "right"),
        ("healthy", Answer("straggler", True, [1]), "wrong"),
    ],
)
def test_grades(fault, answer, expected):
    scenario = Scenario("2x2-ib", fault, None if fault == "healthy" else 2)
    assert grade(scenario, answer, gpus=2) == expected


def test_ras_is_read_as_naming_the_ranks_that_lag():
    report = """
Errors
======

Warnings
========

#0-0 (27a079b828ff1a75) MISMATCH
  Communicator ranks have different AllReduce operation counts
  2 ranks have launched up to operation 5
  Rank 0 -- GPU 0 managed by process 10 on node 127.0.0.1
  Rank 1 -- GPU 1 managed by process 11 on node 127.0.0.1
  Rank 2 has launched up to operation 6 -- GPU 0 managed by process 12 on node 127.0.0.1
"""
    assert ras.suspects(report) == {10, 11}
    assert ras.suspects(report.replace("operation 6", "operation 4")) == {12}


@pytest.mark.parametrize("scenario", RIGHT, ids=lambda each: each.name)
def test_the_very_rank_is_named(root, scenario):
    outcome = trial.run(scenario, with_ras=scenario is RIGHT[0])
    assert outcome.grade == "right", outcome.answer
    assert outcome.ras_grade == ("right" if scenario is RIGHT[0] else "silent")


@pytest.mark.parametrize("scenario", SAMPLE + MISLEADING, ids=lambda each: each.name)
def test_no_hang_gets_a_wrong_answer(root, scenario):
    outcome = trial.run(scenario, with_ras=False)
    assert outcome.grade not in ("wrong", "silent"), outcome.answer


@pytest.mark.parametrize("shape", ["1x4-graph", "2x2-ib-tp-dp"])
def test_a_cpu_that_waits_for_its_gpu_at_each_step_is_not_accused(root, shape):
    for answer, _ in healthy.looks(shape, "one-cpu-syncs", 4):
        assert answer.kind == "healthy" and not healthy.accuses(answer), answer
