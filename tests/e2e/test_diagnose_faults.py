"""Faults planted in real NCCL, each diagnosed only after it has struck.

NCCLBPF_SEED chooses other culprits, rank counts and sizes.
"""

import os
import random
import re
import signal
import subprocess
from pathlib import Path

import pytest
import rig
from rig import SOCKET_RING, Job
from tool import NCCLBPF, ROOT, records, run, wait_until

WAIT = 0.3
FAULT = 3


class Plan:
    """What a test varies: the same for a test and a seed, wherever it runs."""

    def __init__(self, name):
        self.random = random.Random(f"{os.environ.get('NCCLBPF_SEED', 1)} {name}")
        self.ranks = self.random.choice([3, 4])
        self.culprit = self.random.randrange(self.ranks)
        self.size = self.random.choice([4096, 65536, 1 << 20, 6 << 20])
        self.at = self.random.randrange(2, 5)
        self.ras = self.random.random() < 0.5
        self.fault = (self.culprit, self.at)

    def job(self, library, **options):
        return Job(
            library,
            **{"ranks": self.ranks, "size": self.size, "ras": self.ras, **options},
            **SOCKET_RING,
        )

    def chain_head(self, op):
        """The rank that only sends at the faulty iteration, whose number the rig takes as root."""
        return {"Broadcast": self.at % self.ranks, "Reduce": (self.at + 1) % self.ranks}.get(op)

    def others(self, *named):
        return set(range(self.ranks)) - set(named or [self.culprit])


@pytest.fixture
def plan(request):
    return Plan(request.node.name)


def diagnose(job, status=FAULT, wait=WAIT):
    (verdict,) = records(run("diagnose", "-j", "-p", job.pid, "-w", wait, status=status).stdout)
    return verdict


def culprit_pids(verdict):
    return sorted(culprit["pid"] for culprit in verdict["culprits"])


def victims(verdict):
    parts = [part.split("-") for each in verdict["victims"] for part in each["ranks"].split(",")]
    return {rank for part in parts for rank in range(int(part[0]), int(part[-1]) + 1)}


def assert_blames(job, kind, rank, comm=0):
    """The culprit is that rank of the job, with its rank in the communicator that hangs."""
    verdict = diagnose(job)
    assert verdict["verdict"] == kind, verdict
    (culprit,) = verdict["culprits"]
    assert (culprit["pid"], culprit["host"]) == (job.pids[rank], os.uname().nodename), verdict
    if comm is not None:
        truth = job.comms()[rank][comm]
        assert (culprit["rank"], culprit["gpu"]) == (truth.rank, 0), verdict
        assert truth.hash in (None, verdict["comm"]), verdict
    return verdict


@pytest.mark.parametrize("ras", [True, False])
def test_a_rank_never_calls(each_nccl, plan, ras):
    with plan.job(each_nccl, hang=plan.fault, ras=ras, loaders=True) as job:
        job.loader_pids()
        job.wait_stuck()
        verdict = assert_blames(job, "not-launched", plan.culprit)
        assert victims(verdict) == plan.others()
        assert verdict["no_progress"] == WAIT * 1e9
        assert verdict["ranks_seen"] == plan.ranks


@pytest.mark.parametrize("op", ["AllGather", "ReduceScatter", "Broadcast", "Reduce", "SendRecv"])
@pytest.mark.parametrize("fault", ["hang", "stall_gpu"])
def test_other_operations(nccl, plan, op, fault):
    culprit = plan.culprit
    if fault == "stall_gpu" and culprit == plan.chain_head(op):
        culprit = (culprit + 1) % plan.ranks
    with plan.job(nccl, ops=[op], **{fault: (culprit, plan.at)}) as job:
        job.wait_stuck()
        assert_blames(job, "not-launched" if fault == "hang" else "gpu-stalled", culprit)


@pytest.mark.parametrize("op", ["Broadcast", "Reduce"])
def test_a_gpu_stalled_at_the_head_of_a_chain_is_the_only_candidate(nccl, plan, op):
    # The only other rank sends nothing that would show it has begun, so both may be computing.
    plan.ranks = 2
    head = plan.chain_head(op)
    with plan.job(nccl, ops=[op], stall_gpu=(head, plan.at)) as job:
        job.wait_stuck()
        verdict = diagnose(job)
    assert (verdict["verdict"], verdict["culprits"]) == ("inconclusive", [])
    assert [each["pid"] for each in verdict["candidates"]] == [job.pids[head]]


@pytest.mark.parametrize("op", ["Broadcast", "Reduce"])
def test_the_head_of_a_chain_is_named_once_a_rank_that_relays_has_begun(nccl, plan, op):
    head = plan.chain_head(op)
    with plan.job(nccl, ops=[op], stall_gpu=(head, plan.at)) as job:
        job.wait_stuck()
        assert_blames(job, "gpu-stalled", head)


def test_a_rank_never_replays_its_graph(nccl, plan):
    with plan.job(nccl, graph=True, hang=plan.fault) as job:
        job.wait_stuck()
        assert_blames(job, "not-launched", plan.culprit)


def test_a_stopped_rank_and_its_recovery(each_nccl, plan):
    with plan.job(each_nccl) as job:
        job.wait_for(plan.at)
        os.kill(job.pids[plan.culprit], signal.SIGSTOP)
        done = max(rank.completed for rank in job.wait_stuck(planted=False))
        assert_blames(job, "stopped", plan.culprit)
        os.kill(job.pids[plan.culprit], signal.SIGCONT)
        job.wait_for(done + 2)
        assert diagnose(job, status=0, wait=60)["verdict"] == "healthy"
        job.finish()


def test_a_frozen_rank(nccl, plan):
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    roots = [Path(mount[1]) for mount in mounts if mount[2] == "cgroup2" and "rw" in mount[3]]
    if not roots:
        pytest.skip("no writable cgroup v2 hierarchy")
    cgroup = roots[0] / f"ncclbpf-frozen-{os.getpid()}"
    cgroup.mkdir()
    try:
        with plan.job(nccl) as job:
            job.wait_for(plan.at)
            (cgroup / "cgroup.procs").write_text(str(job.pids[plan.culprit]))
            (cgroup / "cgroup.freeze").write_text("1")
            wait_until(lambda: "frozen 1" in (cgroup / "cgroup.events").read_text(), "the freeze")
            assert "frozen" in assert_blames(job, "stopped", plan.culprit)["summary"]
    finally:
        cgroup.rmdir()


def test_a_killed_rank(each_nccl, plan):
    with plan.job(each_nccl, keep_going=True) as job:
        job.wait_for(plan.at)
        os.kill(job.pids[plan.culprit], signal.SIGKILL)
        job.wait_stuck(planted=False)
        verdict = diagnose(job)
        assert verdict["verdict"] == "missing", verdict
        (culprit,) = verdict["culprits"]
        assert (culprit["rank"], culprit["host"]) == (plan.culprit, os.uname().nodename)
        assert "died" in verdict["summary"]


def test_a_killed_rank_comes_before_the_neighbour_that_it_holds_up():
    # From the rig, on one node. Rank 3 was killed, and rank 0 is one launch behind ranks 1 and 2.
    path = ROOT / "tests/fixtures/snapshots/killed-between-launches.jsonl"
    (verdict,) = records(run("diagnose", "-j", path, status=None).stdout, "verdict")
    assert (verdict["verdict"], verdict["culprits"]) == ("inconclusive", [])
    assert [candidate["rank"] for candidate in verdict["candidates"]] == [3, 0]


def test_a_gpu_stalls_while_its_cpu_launches(each_nccl, plan):
    with plan.job(each_nccl, stall_gpu=plan.fault, ahead=6) as job:
        stuck = job.wait_stuck()[plan.culprit]
        assert stuck.called > stuck.completed + 1
        assert victims(assert_blames(job, "gpu-stalled", plan.culprit)) == plan.others()


@pytest.mark.parametrize("fault", ["stall_link", "drop_link"])
@pytest.mark.parametrize("channel", [None, 1])
def test_a_link_stops_delivering(nccl, plan, fault, channel):
    options = {fault: plan.fault, "link_channel": channel, "channels": 2, "size": 1 << 20}
    with plan.job(nccl, **options) as job:
        job.wait_stuck()
        verdict = diagnose(job)
        assert verdict["verdict"] == "network-stalled", verdict
        (link,) = verdict["links"]
        ends = [job.pids[plan.culprit], job.pids[(plan.culprit + 1) % plan.ranks]]
        assert [link["from"]["pid"], link["to"]["pid"]] == ends
        assert link["channels"] == ([0, 1] if channel is None else [channel])
        assert culprit_pids(verdict) == sorted(ends)


def test_a_send_fails_in_the_proxy(each_nccl, plan):
    with plan.job(each_nccl, fail_send=plan.fault, keep_going=True) as job:
        job.wait_stuck()
        verdict = diagnose(job)
        assert verdict["verdict"] == "proxy-error", verdict
        ends = [job.pids[plan.culprit], job.pids[(plan.culprit + 1) % plan.ranks]]
        assert culprit_pids(verdict) == sorted(ends)
        assert re.search("recorded nccl|gave up an unfinished", verdict["evidence"][0])


def test_a_rank_passes_another_size(each_nccl, plan):
    """The others run on with wrong sums, and finish; it is left waiting for more."""
    options = {"wrong_count": plan.fault, "iters": plan.at + 2, "hold": "exit", "channels": 1}
    with plan.job(each_nccl, size=16 << 20, keep_going=True, **options) as job:
        job.wait_stuck()
        assert_blames(job, "mismatch", plan.culprit)


def test_a_rank_sends_another_size(nccl, plan):
    options = {"wrong_count": plan.fault, "size": 4096, "keep_going": True, "ops": ["SendRecv"]}
    with plan.job(nccl, **options) as job:
        job.wait_stuck()
        verdict = diagnose(job)
        assert verdict["verdict"] == "mismatch", verdict
        named = verdict["culprits"] or verdict["candidates"]
        assert job.pids[plan.culprit] in [party["pid"] for party in named]
        assert len(named) <= 2


@pytest.mark.parametrize("shared", [False, True])
def test_the_first_of_three_communicators_hangs(nccl, plan, shared):
    comms = ["world", "split", "reversed"]
    fault = {"hang" if shared else "skip": (*plan.fault, 0)}
    with plan.job(nccl, comms=comms, split_share=shared, ras=False, **fault) as job:
        job.wait_stuck()
        assert_blames(job, "not-launched", plan.culprit)


@pytest.mark.parametrize("fault", ["hang", "stall_gpu"])
def test_one_rank_stalls_two_overlapping_groups(nccl, plan, fault):
    options = {"comms": ["tensor", "data"], "ranks": 4, "one_stream": True, "ahead": 2}
    with plan.job(nccl, **options, **{fault: (*plan.fault, plan.random.randrange(2))}) as job:
        job.wait_stuck()
        kind = "not-launched" if fault == "hang" else "gpu-stalled"
        verdict = assert_blames(job, kind, plan.culprit, comm=None)
        assert victims(verdict) == {0, 1, 2, 3} - {plan.culprit}


@pytest.mark.parametrize("ranks", [2, 3])
def test_communicators_used_in_opposite_order(nccl, plan, ranks):
    odd = plan.culprit % ranks
    options = {"comms": ["world", "world"], "one_stream": True, "swap_order": (odd, plan.at)}
    with plan.job(nccl, ranks=ranks, **options) as job:
        job.wait_stuck()
        verdict = diagnose(job)
        assert verdict["verdict"] == "deadlock", verdict
        assert culprit_pids(verdict) == (sorted(job.pids) if ranks == 2 else [job.pids[odd]])


def test_a_rank_skips_initialisation(each_nccl, plan):
    with plan.job(each_nccl, skip_init=plan.culprit) as job:
        job.wait_stuck()
        verdict = diagnose(job)
        assert verdict["verdict"] == "missing", verdict
        assert [culprit["rank"] for culprit in verdict["culprits"]] == [plan.culprit]
        assert job.pids[plan.culprit] in [each["pid"] for each in verdict["candidates"]]


@pytest.mark.parametrize("op", ["SendRecv", "Pipeline"])
def test_a_rank_skips_its_first_send_or_receive(nccl, plan, op):
    with plan.job(nccl, ops=[op], hang=(plan.culprit, 0)) as job:
        job.wait_stuck()
        assert "connecting" in str(assert_blames(job, "not-launched", plan.culprit)["evidence"])


def test_a_stripped_and_deleted_library_in_a_container(each_nccl, plan, tmp_path):
    library = rig.stripped_copy(each_nccl, tmp_path)
    container = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
    with plan.job(library, stall_gpu=plan.fault, prefix=container, loaders=True) as job:
        job.wait_stuck()
        library.unlink()
        assert victims(assert_blames(job, "gpu-stalled", plan.culprit)) == plan.others()


def test_two_jobs_on_a_node_get_a_verdict_each(nccl, plan):
    with plan.job(nccl, hang=plan.fault) as hung, Job(nccl, gap_us=2000, **SOCKET_RING) as healthy:
        hung.wait_stuck()
        healthy.wait_for(2)
        done = run("diagnose", "-j", "-w", 1, "-p", f"{hung.pid},{healthy.pid}", status=FAULT)
        first, second = records(done.stdout)
        assert (first["verdict"], culprit_pids(first)) == (
            "not-launched",
            [hung.pids[plan.culprit]],
        )
        assert (second["verdict"], second["ranks_seen"]) == ("healthy", 2)


def test_one_victim_alone_blames_nobody(nccl, plan):
    with plan.job(nccl, hang=plan.fault) as job:
        job.wait_stuck()
        victim = job.pids[min(plan.others())]
        done = run("diagnose", "-j", "-w", WAIT, "-p", victim, status=FAULT)
        (verdict,) = records(done.stdout)
        assert (verdict["verdict"], verdict["culprits"]) == ("inconclusive", [])


def test_through_pdsh(nccl, plan):
    """Each rank stands for a host. One more host fails, and all greet with a banner."""
    with plan.job(nccl, hang=plan.fault) as job:
        job.wait_stuck()
        pids = " ".join(f"n{rank}) pid={pid};;" for rank, pid in enumerate(job.pids))
        script = f"echo Welcome; case %h in {pids} *) exit 255;; esac; "
        script += f"NCCLBPF_HOST=%h exec {NCCLBPF} snapshot -w {WAIT} -p $pid"
        pdsh = ["pdsh", "-R", "exec", "-w", f"n[0-{plan.ranks}]", "sh", "-c", script]
        output = subprocess.run(pdsh, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    done = run("diagnose", "-", input=output.stdout, status=FAULT)
    place = f"n{plan.culprit}, pid {job.pids[plan.culprit]}, GPU 0"
    assert done.stdout.startswith(f"not-launched: rank {plan.culprit} ({place}) never made")
    assert "no progress for 300.0 msec; a checkpoint or a compilation" in done.stdout
    assert f"n{plan.ranks} failed" in done.stderr
    assert f"skipped {plan.ranks + 1} lines" in done.stderr

    lost = f"n{plan.culprit}: "
    rest = [line for line in output.stdout.splitlines(True) if not line.startswith(lost)]
    verdict = records(run("diagnose", "-j", "-", input="".join(rest), status=FAULT).stdout)[0]
    assert (verdict["verdict"], verdict["culprits"][0]["rank"]) == ("missing", plan.culprit)
    assert "sent nothing" in verdict["summary"]
