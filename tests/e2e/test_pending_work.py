"""Verdicts from PyTorch's pending work, on simulated meshes that no proxy sees. No root needed."""

import dataclasses
import os
import random
from collections import Counter

import pytest
from cluster import line
from mesh import AGE, GPUS, SECOND, TIMEOUT, Mesh
from tool import records, run

SEEDS = range(int(os.environ.get("NCCLBPF_SEEDS", 12)))


def diagnose(snapshot, status=3):
    text = "".join(map(line, snapshot))
    *verdicts, _ = records(run("diagnose", "-j", "-", input=text, status=status).stdout)
    (verdict,) = verdicts
    return verdict


def numbers(ranks):
    return sorted(rank["global_rank"] for rank in ranks if "global_rank" in rank)


def draw(seed, knows_starts):
    chance = random.Random(seed)
    rows, columns = chance.choice([2, 3, 4]), chance.choice([2, 4, 8])
    mesh = Mesh(rows, columns, chance.choice([1, 2, 3, 7, 100]), knows_starts)
    return mesh, chance.randrange(mesh.size), chance.randrange(3, 20)


both_backends = pytest.mark.parametrize("knows_starts", [True, False], ids=["new", "old"])


@both_backends
def test_a_cpu_that_stops_is_named_by_its_global_rank(knows_starts):
    for seed in SEEDS:
        mesh, culprit, index = draw(seed, knows_starts)
        mesh.ranks[culprit].cpu_stops_at = index
        verdict = diagnose(mesh.run().records())
        assert (verdict["verdict"], numbers(verdict["culprits"])) == ("not-launched", [culprit])
        assert (verdict["action"], verdict["hosts"]) == ("fix-program", [f"n{culprit // GPUS}"])
        assert f"-p {1000 + culprit}` on n{culprit // GPUS}" in verdict["advice"]
        assert sum(place["count"] for place in verdict["waiting_in"]) == mesh.size - 1


def test_a_stalled_gpu_is_singled_out_where_starts_are_known():
    for seed in SEEDS:
        mesh, culprit, index = draw(seed, knows_starts=True)
        mesh.ranks[culprit].gpu_stops_at = index
        verdict = diagnose(mesh.run().records())
        assert (verdict["verdict"], numbers(verdict["culprits"])) == ("gpu-stalled", [culprit])
        assert (verdict["action"], verdict["hosts"]) == ("drain", [f"n{culprit // GPUS}"])


def test_a_stalled_gpu_is_only_a_candidate_where_they_are_not():
    for seed in SEEDS:
        mesh, culprit, index = draw(seed, knows_starts=False)
        mesh.ranks[culprit].gpu_stops_at = index
        verdict = diagnose(mesh.run().records())
        assert (verdict["culprits"], verdict["action"]) == ([], "investigate"), verdict
        assert culprit in numbers(verdict["candidates"])


@both_backends
@pytest.mark.parametrize("change", [{"name": "broadcast"}, {"shape": "bfloat16[65536]"}], ids=str)
def test_the_rank_whose_call_differs_is_named(knows_starts, change):
    mesh = Mesh(2, 4, knows_starts=knows_starts)
    mesh.ranks[5].calls[6] = dataclasses.replace(mesh.ranks[5].calls[6], **change)
    verdict = diagnose(mesh.run().records())
    assert (verdict["verdict"], numbers(verdict["culprits"])) == ("mismatch", [5])
    assert (verdict["culprits"][0]["group"], verdict["culprits"][0]["rank"]) == ("mesh_tp", 1)


def test_other_dimensions_of_the_same_size_are_no_mismatch():
    mesh = Mesh(2, 4)
    mesh.ranks[6].cpu_stops_at = 6
    snapshot = mesh.run().records()
    for record in snapshot:
        if record.get("pid") == 1005 and record.get("work"):
            record["work"][0][3] = "float32[256,256]"
    verdict = diagnose(snapshot)
    assert (verdict["verdict"], numbers(verdict["culprits"])) == ("not-launched", [6])


@both_backends
@pytest.mark.parametrize("rows", [4, 2], ids=["outvoted", "by-the-other-columns"])
@pytest.mark.parametrize("index", [7, 8], ids=["world-too-early", "world-too-late"])
def test_groups_used_in_another_order_are_a_deadlock(knows_starts, rows, index):
    mesh = Mesh(rows, 2, knows_starts=knows_starts)
    calls = mesh.ranks[3].calls
    calls[index], calls[index + 1] = calls[index + 1], calls[index]
    verdict = diagnose(mesh.run().records())
    assert (verdict["verdict"], verdict["action"]) == ("deadlock", "fix-program")
    assert numbers(verdict["culprits"]) == [3]


@both_backends
@pytest.mark.parametrize("extra", [False, True], ids=["left-out", "extra"])
def test_a_call_that_one_rank_leaves_out_or_adds_drains_no_host(knows_starts, extra):
    for seed in SEEDS:
        mesh, culprit, index = draw(seed, knows_starts)
        rank, at = mesh.ranks[culprit], index // 3 * 3 + 2
        calls = rank.calls[: at + 2 * extra] + rank.calls[at + 1 :]
        if extra:
            calls[at + 1] = calls[at]
        made = Counter()
        for place, call in enumerate(calls):
            made[call.group] += 1
            calls[place] = dataclasses.replace(call, number=made[call.group])
        rank.calls = calls
        verdict = diagnose(mesh.run().records())
        assert (verdict["verdict"], verdict["action"]) == ("deadlock", "fix-program"), seed
        assert numbers(verdict["culprits"]) == [culprit], seed


def sleeping(culprit=5):
    mesh = Mesh(2, 4)
    mesh.ranks[culprit].cpu_stops_at = 6
    return mesh.run()


def test_the_times_are_those_of_the_oldest_call():
    snapshot = sleeping().records()
    verdict = diagnose(snapshot)
    assert verdict["stuck_for"] == pytest.approx(AGE)
    assert verdict["timeout_in"] == pytest.approx(TIMEOUT - AGE)
    assert verdict["time"] == 10**18
    text = run("diagnose", "-", input="".join(map(line, snapshot)), status=3).stdout
    assert "6 min 12 s; PyTorch kills the job in 3 min 48 s" in text
    assert "all_reduce #3 of mesh_tp, float32[65536]" in text


@pytest.mark.parametrize("aborted", [{0}, {4, 6, 7}, {0, 1, 2, 3, 4, 6, 7}], ids=str)
def test_ranks_that_timed_out_and_lost_their_communicators_are_not_blamed(aborted):
    mesh = sleeping()
    mesh.age = TIMEOUT + 5 * SECOND
    snapshot = []
    for record in mesh.records():
        if record.get("pid", 0) - 1000 in aborted:
            record |= {"records": 0} if record["type"] == "process" else {}
            record |= {"aborted": True} if record["type"] == "group" else {}
            if record["type"] == "comm":
                continue
        snapshot.append(record)
    verdict = diagnose(snapshot)
    assert (verdict["verdict"], numbers(verdict["culprits"])) == ("not-launched", [5])
    assert verdict["ranks_seen"] == 8 and verdict["timeout_in"] < 0


def test_a_job_whose_calls_have_all_finished_is_idle():
    assert diagnose(Mesh(2, 4).run().records(), status=0)["verdict"] == "healthy"


def test_calls_that_the_watchdog_has_yet_to_look_at_are_neither_stuck_nor_finished():
    mesh = Mesh(2, 4, ahead=100).run()
    for rank in mesh.ranks:
        rank.finished -= 1
    snapshot = mesh.records()
    for record in snapshot:
        for work in record.get("work", []):
            work[7] = 0  # not overdue
    assert diagnose(snapshot, status=0)["verdict"] == "inconclusive"


@both_backends
@pytest.mark.parametrize("fault", ["cpu_stops_at", "gpu_stops_at"])
def test_lost_lines_and_unread_state_never_blame_another_rank(knows_starts, fault):
    for seed in SEEDS:
        mesh, culprit, index = draw(seed, knows_starts)
        setattr(mesh.ranks[culprit], fault, index)
        snapshot, chance = mesh.run().records(), random.Random(seed)
        for _ in range(3):
            snapshot.pop(chance.randrange(len(snapshot)))
        chance.shuffle(snapshot)
        done = run("diagnose", "-j", "-", input="".join(map(line, snapshot)), status=None)
        for verdict in records(done.stdout)[:-1]:
            assert verdict["verdict"] != "healthy", (seed, verdict)
            assert {each["pid"] for each in verdict["culprits"]} <= {1000 + culprit, None}, seed
