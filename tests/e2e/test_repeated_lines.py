"""Snapshots in which lines come twice, as they do from a log collector that retries."""

import random

import pytest
from cluster import Cluster
from tool import records, run

CULPRIT = 13


@pytest.fixture(scope="module")
def lines():
    job = Cluster(4)
    job.all_reduce(job.world)
    job.quits(CULPRIT)
    job.all_reduce(job.world)
    return job.snapshot().splitlines(keepends=True)


def diagnose(lines):
    output = run("diagnose", "-j", "-", input="".join(lines), status=None).stdout
    (verdict,), (held,) = records(output, "verdict"), records(output, "input")
    return verdict, held["incomplete_snapshots"]


def test_repeated_lines_leave_the_verdict_as_it_is(lines):
    verdict, _ = diagnose(lines)
    assert (verdict["verdict"], verdict["culprits"][0]["rank"]) == ("not-launched", CULPRIT)
    for seed in range(20):
        chance = random.Random(seed)
        repeated = lines + chance.sample(lines, len(lines) // 10)
        if seed % 2:
            chance.shuffle(repeated)
        assert diagnose(repeated) == (verdict, 0), seed


@pytest.mark.parametrize("kind", ["link", "process"])
def test_a_repeated_line_does_not_stand_in_for_a_lost_one(lines, kind):
    """The two are of one process, or of one host, so that its count of records comes out right."""
    of_kind = [(line, *records(line[line.index("{") :])) for line in lines if f'"{kind}"' in line]
    of_kind = [(line, record) for line, record in of_kind if record["type"] == kind]
    keys = ("id", "pid") if kind == "link" else ("id",)
    lost, repeated = next(
        (line, other)
        for line, record in of_kind
        for other, its in of_kind
        if line != other and all(record[key] == its[key] for key in keys)
    )
    without = [line for line in lines if line != lost]
    assert diagnose(without)[1] == 1
    assert diagnose([*without, repeated])[1] == 1
