"""PyTorch's step against its own clock, and the line at which a rank is late."""

import pytest
from score.speed import causes, steps
from torch_pace import late_line

SECONDS = 4


def test_a_sleep_in_one_ranks_loader_is_named_by_its_line(torch_job):
    found, _ = causes.look(torch_job, causes.CASES["sleep"], SECONDS)
    (finding,) = (each for each in found if each["verdict"] == "straggler")
    (culprit,) = finding["culprits"]
    assert (culprit["global_rank"], culprit["stack"][0]["line"]) == (3, late_line("sleep"))
    assert (finding["figures"]["cause"], finding["figures"]["activity"]) == ("cpu", "sleeping")


def test_the_step_spans_all_batches_whose_gradients_are_accumulated(torch_job):
    measure = steps.torch_step(torch_job, "accumulation", SECONDS)
    assert measure.ours == pytest.approx(measure.own, rel=0.1)
