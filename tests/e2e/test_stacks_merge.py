"""`ncclbpf stacks` on stored snapshots."""

import json
import os
import random

from stack_snapshots import LOADING, WAITING, lines
from tool import ROOT, records, run


def job(size=1024, odd=(517,), number=1):
    return list(lines(size, lambda rank: LOADING if rank in odd else WAITING, number))


def merged(text, *options, status=0):
    return run("stacks", *options, "-", input="".join(text), status=status).stdout


def places(text):
    return {
        place["ranks"]: ([frame["function"] for frame in place["stack"]], place["complete"])
        for place in records(merged(text, "-j"), "place")
    }


TREE = """\
Job of 1,024 ranks, numbered as in communicator 00000000

Main thread, outermost frame first; 1,024 ranks: 0-1023
  <module> (train.py:130)
  main (train.py:120)
  +- 1,023 ranks: 0-516,518-1023
  |  train (train.py:107)
  |  all_reduce (torch/distributed/distributed_c10d.py:3007)
  +- rank 517 (n64, pid 1005)   <== odd
     train (train.py:105)
     load_batch (data.py:84)
     > blocked in read() on /data/shard-517.bin
"""


def test_a_job_merges_into_the_tree_of_the_manual_in_any_order_and_with_repeats():
    shuffled = job() * 2
    random.Random(1).shuffle(shuffled)
    assert merged(job()) == merged(shuffled) == TREE
    assert TREE in (ROOT / "docs/stacks.md").read_text()


def test_ranks_that_read_different_files_are_in_one_place():
    assert "on /data/shard-3.bin, or on 2 others\n" in merged(job(16, odd=(3, 4, 12)))


def test_a_stack_that_lost_a_part_is_not_shown_as_whole():
    def without(function):
        return [
            line
            for line in job(16, odd=())
            if f'["{function}"' not in line or '1","type' not in line
        ]

    whole = (["all_reduce", "train", "main", "<module>"], True)
    assert places(without("main")) == {"0-7": whole, "8-15": (["all_reduce", "train"], False)}
    assert places(without("all_reduce")) == {"0-7": whole}
    (gap,) = records(merged(without("all_reduce"), "-j"), "gap")
    assert (gap["ranks"], gap["code"], gap["has_stack"]) == ("8-15", "stack-lost", False)


def test_a_host_cannot_change_the_stack_of_another_by_its_id():
    """All of them call their first stack 1."""
    found = places(job(24, odd=range(8, 16)))
    assert found["0-7,16-23"][0][0] == "all_reduce" and found["8-15"][0][0] == "load_batch"


def test_parts_that_contradict_each_other_are_refused():
    text = job(8, odd=())
    text.insert(2, text[2].replace('"total":4', '"total":2'))
    (read,) = records(merged(text, "-j"), "input")
    assert read["damaged_records"] == 1 and places(text)["0-7"][1]


def test_jobs_stay_apart_and_absent_ranks_are_listed(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/b/first").write_text("".join(job(32, odd=())).replace('100000002"', "?"))
    (tmp_path / "second").write_text("".join(job(8, odd=(1,), number=2)))
    (tmp_path / "a/loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "fifo")
    text = run("stacks", "-j", tmp_path).stdout
    assert [(each["size"], each["absent"]) for each in records(text, "stacks")] == [
        (32, "16-23"),
        (8, ""),
    ]
    found = [(each["job_index"], each["ranks"]) for each in records(text, "place")]
    assert found == [(0, "0-15,24-31"), (1, "0,2-7"), (1, "1")]


def test_the_trainers_rank_leads_and_joins_a_rank_that_has_no_communicator():
    def told(line):
        record = json.loads(line)
        if record["type"] == "process":
            rank = 1007 - record["pid"]
            record |= {"global_rank": rank, "world_size": 8, "rank_source": "torchrun"}
            record |= {"launch": "00000000000000aa", "records": int(rank != 5)}
        return "" if record["type"] == "comm" and record["rank"] == 2 else json.dumps(record) + "\n"

    text = list(map(told, job(8, odd=(2,))))
    assert list(places(text)) == ["0-4,6-7", "5"]
    assert len(records(merged(text, "-j"), "stacks")) == 1


def test_a_snapshot_without_stacks_says_so():
    done = run("stacks", ROOT / "tests/formats/snapshot-1.jsonl", status=1)
    assert "No stack of" in done.stdout and "no process has a stack" in done.stderr
    run("stacks", "-p1", "-", status=2)
