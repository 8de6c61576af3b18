"""What a snapshot says of PyTorch's groups and calls is what its own Flight Recorder says."""

import os
from collections import defaultdict

import pytest
import torch_install
import torch_rig
from tool import records, run

CELLS = ("number", "state", "name", "shape", "site", "age", "timeout", "flags", "peer")
OVERDUE, P2P, SEND, RECEIVE = 1, 2, 4, 8
TYPES = {
    "Float": "float32",
    "Long": "int64",
    "Int": "int32",
    "Byte": "uint8",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Bool": "bool",
}
HAS_NEW_BACKEND = {"1": True, "0": False}.get(
    os.environ.get("TORCH_DIST_USE_NCCL2", ""),
    torch_install.release(torch_install.DEFAULT) >= (2, 15),
)


class Seen:
    """One snapshot of a job's ranks."""

    def __init__(self, job, wait):
        pids = ",".join(map(str, job.pids))
        self.lines = records(run("snapshot", "-p", pids, "--wait", wait).stdout)
        self.pids = job.pids
        self.sites = defaultdict(list)
        for part in sorted(self.of_type("frames"), key=lambda part: part["first"]):
            self.sites[part["stack"]] += map(tuple, part["frames"])

    def of_type(self, kind, rank=None):
        pid = None if rank is None else self.pids[rank]
        return [
            line for line in self.lines if line["type"] == kind and pid in (None, line.get("pid"))
        ]

    def call(self, row):
        call = dict(zip(CELLS, row, strict=False))
        return call | {"site": self.sites[call["site"]]}

    def groups(self, rank):
        (torch,) = self.of_type("torch", rank)
        assert torch.get("known"), torch
        return [
            group
            | {"work": [self.call(row) for row in group.get("work", [])]}
            | {"last": self.call(group["last"]) if "last" in group else None}
            for group in self.of_type("group", rank)
        ]

    def group(self, rank, name):
        (found,) = [group for group in self.groups(rank) if group["name"] == name]
        return found


def told(call):
    return call["number"], bool(call["flags"] & P2P), call["name"], call["shape"], call["site"]


def recorded(entry):
    """The same of an entry of the recorder."""
    side = "input" if entry["input_sizes"] else "output"
    sizes, types = entry[f"{side}_sizes"], entry[f"{side}_dtypes"]
    more = f" and {len(sizes) - 1} more" if len(sizes) > 1 else ""
    return (
        entry["p2p_seq_id" if entry["is_p2p"] else "collective_seq_id"],
        entry["is_p2p"],
        entry["profiling_name"].partition(":")[2],
        f"{TYPES[types[0]]}{list(sizes[0])}{more}" if sizes else None,
        [(frame["name"], frame["filename"], frame["line"]) for frame in entry["frames"]],
    )


def entries_by_group(job, rank):
    """By PyTorch's own name of the group. The default group's is "0"."""
    found = defaultdict(list)
    for entry in job.flight_record(rank).get("entries", []):
        found[entry["process_group"][0]].append(entry)
    return found


def assert_agrees(job, seen):
    """For a job that stands still."""
    members, everyone = defaultdict(list), set()
    for rank in range(job.ranks):
        entries = entries_by_group(job, rank)
        comms = {comm["comm"]: (comm["rank"], comm["size"]) for comm in seen.of_type("comm", rank)}
        # A snapshot has them in the order of those names.
        truths = sorted(job.groups(rank), key=lambda truth: truth["name"])
        for group, truth in zip(seen.groups(rank), truths, strict=True):
            own, ranks = entries[truth["name"]], truth["ranks"]
            name = truth["description"].replace("undefined", truth["name"])
            assert (group["name"], group["rank"], group["size"]) == (
                name,
                ranks.index(rank),
                len(ranks),
            )
            everyone.add((truth["name"], *ranks))
            unfinished = [entry for entry in own if entry["state"] != "completed"]
            members[group["group"]].append(rank)
            assert group.get("default", False) == (group["name"] == "default_pg")
            assert group["pending"] == len(unfinished)
            assert list(map(told, group["work"])) == list(map(recorded, unfinished[:4]))
            if own:
                assert comms[group["comm"]] == (group["rank"], group["size"])
                assert told(group["last"]) == recorded(own[-1])
                assert (group["last"]["state"] == "completed") == (own[-1] not in unfinished)
                assert group.get("collectives", 0) == own[-1]["collective_seq_id"]
                assert group.get("p2ps", 0) == own[-1]["p2p_seq_id"]
    # An id joins exactly the ranks of one group.
    assert sorted(members.values()) == sorted(sorted(each[1:]) for each in everyone)


def settled(job, holds):
    """The first snapshot for which this holds: a watchdog notices things in its own time."""
    found = []
    job.wait(lambda: found.append(Seen(job, 1)) or holds(found[-1]), "the watchdogs", timeout=60)
    return found[-1]


def all_overdue(seen):
    groups = [group for rank in range(len(seen.pids)) for group in seen.groups(rank)]
    return not any(group.get("moved") for group in groups) and all(
        call["flags"] & OVERDUE for group in groups for call in group["work"]
    )


def test_a_stalled_gpu_has_not_started_the_call_that_its_peers_are_in(torch_job):
    torch_job.run("mesh")
    with torch_job.fault("gpu-ahead", rank=1):
        seen = settled(torch_job, all_overdue)
        assert_agrees(torch_job, seen)
    oldest = [seen.group(rank, "default_pg")["work"][0] for rank in range(4)]
    assert [call["state"] for call in oldest] == (
        ["started", "not-started", "started", "started"] if HAS_NEW_BACKEND else ["pending"] * 4
    )
    assert [seen.group(rank, "default_pg")["pending"] for rank in range(4)] == [8] * 4
    assert {call["timeout"] for call in oldest} == {600 * 10**9}
    (torch,) = seen.of_type("torch", 0)
    assert torch["version"].split("+")[0] == torch_job.version and "problem" not in torch


def test_a_receive_names_its_peer(torch_job):
    with torch_job.fault("sleep", rank=0, workload="pipeline"):
        seen = settled(torch_job, all_overdue)
        assert_agrees(torch_job, seen)
    for rank in 1, 2, 3:
        (call,) = seen.group(rank, "default_pg")["work"]
        assert (call["flags"], call["peer"]) == (OVERDUE | P2P | RECEIVE, rank - 1)
    assert seen.group(0, "default_pg")["pending"] == 0


def test_finished_calls_are_never_overdue(torch_job):
    torch_job.run("collectives")
    for wait in 0, 0.2:
        seen = Seen(torch_job, wait)
        calls = [call for rank in range(4) for g in seen.groups(rank) for call in g["work"]]
        assert not [call for call in calls if call["flags"] & OVERDUE]


def test_all_that_is_read_of_a_moving_job_is_true(torch_job):
    torch_job.start("collectives")
    told_of = defaultdict(list)
    # The recorder keeps 2,000 calls, so it is asked after each snapshot.
    for turn in range(6):
        torch_job.wait_for(max(torch_job.steps()) + 1)
        seen, rank = Seen(torch_job, 0), turn % 2
        group = seen.group(rank, "default_pg")
        truth = list(map(recorded, entries_by_group(torch_job, rank)["0"]))
        for call in (*group["work"], group["last"]):
            if call["name"]:
                assert told(call) in truth
                told_of[rank].append(call["number"])
    torch_job.stop()
    assert all(len(set(told_of[rank])) > 1 for rank in range(2))


@pytest.fixture
def nightly(root, tmp_path):
    """A job that takes itself for a build that the table lacks, with its recorder off."""
    real = torch_install.install().folder / "torch/version.py"
    (tmp_path / "version.py").write_text(
        real.read_text().replace("__version__ = ", "__version__ = '2.99.0a0+git1234567' # ", 1)
    )
    mount = f'mount --bind {tmp_path}/version.py {real} && exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-c", mount, "sh"]
    off = {"TORCH_FR_BUFFER_SIZE": "0", "TORCH_NCCL_TRACE_BUFFER_SIZE": "0"}
    with torch_rig.Job(ranks=1, launcher="slurm", prefix=prefix, env=off) as job:
        job.wait_ready()
        yield job


def test_a_build_that_the_table_lacks_is_read_by_the_layout_that_its_memory_proves(nightly):
    with nightly.fault("gpu-ahead", rank=0):
        seen = Seen(nightly, 0)
    (torch,) = seen.of_type("torch", 0)
    group = seen.group(0, "default_pg")
    assert torch["version"] == "2.99.0a0+git1234567" and "problem" not in torch
    assert (group["collectives"], group["comm"]) == (16, seen.of_type("comm", 0)[0]["comm"])
    assert [call["number"] for call in group["work"]] == [9, 10, 11, 12]
