"""The PyTorch score's grades, and its reading of the Flight Recorder's analyser."""

import pytest
from score.endings import ENDINGS
from score.flight_recorder import suspects
from score.grade import Answer
from score.torch_cases import CASES, Case, grade
from torch_faults import FAULTS, marked_frame

JOINING = "Not all ranks joining collective, sequence number: 6\nmissing ranks: {}\n"
DIFFERING = "Collective sequence number: 6 has errors\nerror msg: {}\n"
WORLD = "expected ranks: {0, 1, 2, 3}\n"


@pytest.mark.parametrize(
    ("case", "answer", "wanted"),
    [
        (Case("sleep", 3), Answer("not-launched", True, [3]), "right"),
        (Case("sleep", 3), Answer("not-launched", True, [2, 3]), "wrong"),
        (Case("sleep", 3), Answer("gpu-stalled", True, [3]), "wrong"),
        (Case("gpu-upload", 3), Answer("not-launched", True, [3]), "wrong"),
        (Case("gpu", 3), Answer("inconclusive", True, candidates=[2, 3]), "vague"),
        (Case("gpu", 3), Answer("inconclusive", True, candidates=[1, 2]), "wrong"),
        (Case("gpu", 3), Answer("healthy", False), "silent"),
        (Case("send-send", 3), Answer("deadlock", True, [2, 3]), "right"),
        (Case("healthy"), Answer("inconclusive", False, candidates=[1]), "wrong"),
    ],
)
def test_grades(case, answer, wanted):
    assert grade(case, answer) == wanted


@pytest.mark.parametrize(
    ("output", "ranks"),
    [
        ("", []),
        (JOINING.format({2, 3}) + WORLD + JOINING.format({3}) + WORLD, [3]),
        (JOINING.format({1, 2, 3}) + WORLD, [0]),
        (DIFFERING.format("Culprit rank 1; size, Culprit rank 2; size") + WORLD, [1, 2]),
        ("We cannot decide, because we missed FR dumps from ranks ({2}) so", [2]),
    ],
)
def test_the_analyser_is_read_kindly(output, ranks):
    assert suspects(output) == ranks


def test_every_fault_is_scored_and_has_its_line():
    assert FAULTS.keys() <= {case.fault for case in CASES} | {"leak", *ENDINGS}  # "oom" leaks
    assert marked_frame("gpu-upload")["function"] == "load_batch"
    assert all(marked_frame(name)["line"] for name in FAULTS)
