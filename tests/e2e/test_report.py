"""`report` on real runs of `attach`. Each "host" is a tracer that sees only some ranks of a job."""

import collections
import contextlib
import json
import subprocess

import pytest
import tool
from driven import GROUPS, HPX, Driven, profiler
from rig import SOCKET_RING, Job
from tracing import Attach, notes, select, total, totals

FAULT = 3
# Above others on the machine, so that a job is as healthy as the test makes it.
FAVOURED = ["nice", "-n", "-15"]
FORMS = {
    "plain": [],
    "per-thread": ["--per-thread"],
    "intervals": ["-I", 100],
    "all-at-once": ["-I", 100, "--per-thread", "--summary", "-e", "proxy.active"],
}


def start_tracer(stack, host, pids, *options, armed=None):
    pid_list = ",".join(map(str, pids))
    tracer = stack.enter_context(Attach("-p", pid_list, *options, env={"NCCLBPF_HOST": host}))
    tracer.wait_armed(armed or len(pids))
    return tracer


def report(*nodes, status=0):
    text = "".join(f"{json.dumps(record)}\n" for records in nodes for record in records)
    return tool.records(tool.run("report", "-j", "-", input=text, status=status).stdout)


def sums(*nodes):
    """Of the counters that add up, by name and tags."""
    found = collections.Counter()
    for record in (record for records in nodes for record in select(records)):
        if "seen" in record or record["name"].startswith(("wait.", "sched.r", "coll.launched")):
            tags = ("name", "op", "datatype", "le", "direction", "function", "status")
            for field in "value", "seen":
                found[field, *map(record.get, tags)] += record.get(field) or 0
    return found


@pytest.fixture(scope="module")
def whole_job(nccl):
    """The truth, and in each form the output of two hosts, with one rank and with three."""
    options = {"comms": ["world", "split"], "ops": ["AllReduce", "AllGather"], "gap_us": 2000}
    with (
        Job(
            nccl, 4, iters=40, plugin=True, hold="init", prefix=FAVOURED, **options, **SOCKET_RING
        ) as job,
        contextlib.ExitStack() as stack,
    ):
        job.wait_held("init")
        hosts = {"n1": job.pids[:1], "n2": job.pids[1:]}
        tracers = {
            form: [start_tracer(stack, *host, "--exact", *flags) for host in hosts.items()]
            for form, flags in FORMS.items()
        }
        job.release("init")
        return job.wait(), {form: [t.wait() for t in each] for form, each in tracers.items()}


@pytest.mark.parametrize("form", FORMS)
def test_the_totals_equal_the_plugins_and_the_calls_that_were_made(whole_job, form):
    truth, outputs = whole_job
    merged = report(*outputs[form])
    assert total(merged, "proxy.ops") == sum(thread.ops for thread in truth.plugin) > 0
    assert total(merged, "proxy.sleeps") == sum(thread.sleep for thread in truth.plugin)
    for direction in "send", "recv":
        links = [link for t in truth.plugin for link in t.links if link.direction == direction]
        assert total(merged, "net.bytes", direction=direction) == sum(link.bytes for link in links)
    for op in "AllReduce", "AllGather":
        issued = [each for each in truth.issued if each.op == op]
        assert total(merged, "coll.calls", op=op) == sum(each.calls for each in issued)
        assert total(merged, "coll.bytes", op=op) == sum(each.bytes for each in issued)
    (fleet,) = select(merged, "fleet")
    assert (fleet["hosts"], fleet["processes"], fleet["ranks"]) == (2, 4, 4)
    assert fleet["comms"] == len({comm.hash for comms in truth.comms for comm in comms})
    assert not select(merged, "missing") and not select(merged, "verdict", fault=True)


def test_it_adds_first_and_divides_after(whole_job):
    nodes = whole_job[1]["plain"]
    merged = report(*nodes)
    assert sums(merged) == sums(*nodes)
    active, overhead, ops = (
        sum(total(node, f"proxy.{name}") for node in nodes)
        for name in ("active", "overhead", "ops")
    )
    assert total(merged, "proxy.idle-rate") == pytest.approx(100 * overhead / (active + overhead))
    assert total(merged, "proxy.average") == pytest.approx(active / ops, abs=1)
    for name, tags in ("net.duration-max", {"direction": "send"}), ("ncclbpf.cost", {}):
        assert total(merged, name, **tags) == max(total(node, name, **tags) for node in nodes)


def test_the_spread_is_that_of_the_ranks_own_rows(whole_job):
    nodes = whole_job[1]["per-thread"]
    times = collections.defaultdict(collections.Counter)
    for row in (row for node in nodes for row in select(node) if "pid" in row):
        if row["name"] in ("proxy.active", "proxy.overhead", "proxy.unknown"):
            times[row["pid"]][row["name"]] += row["value"]
    shares = sorted(100 * each["proxy.active"] / each.total() for each in times.values())
    (spread,) = select(report(*nodes), "spread", name="proxy.active")
    expected = [4, shares[0], (shares[1] + shares[2]) / 2, shares[3]]
    assert [spread[key] for key in ("ranks", "min", "median", "max")] == pytest.approx(expected)


def test_two_runs_of_the_same_processes_count_once(whole_job):
    truth, outputs = whole_job
    merged = report(*outputs["plain"], *outputs["intervals"])
    assert total(merged, "proxy.ops") == sum(thread.ops for thread in truth.plugin)
    assert "left out 2 runs" in notes(merged)


def test_estimates_stay_estimates(nccl):
    with Job(nccl, **SOCKET_RING) as job, contextlib.ExitStack() as stack:
        job.wait_for(3)
        options = "--budget", 0.02, "-d", 2
        tracers = [start_tracer(stack, f"n{pid}", [pid], *options) for pid in job.pids]
        nodes = [tracer.wait() for tracer in tracers]
    merged = report(*nodes)
    assert sums(merged) == sums(*nodes)
    (ops,) = totals(merged, "proxy.ops")
    least, most = sorted(totals(node, "proxy.ops")[0]["coverage"] for node in nodes)
    assert ops["estimated"] and ops["seen"] < ops["value"]
    assert least <= ops["coverage"] <= most < 1


@pytest.fixture(scope="module")
def through_pdsh(nccl):
    """Each rank is a host, and rank 2 is late. One more host fails, and all greet with a banner."""
    with Job(
        nccl, 4, late_cpu=(2, 30), prefix=FAVOURED, env={"SLURM_JOB_ID": "8812"}, **SOCKET_RING
    ) as job:
        job.wait_for(3)
        pids = " ".join(f"n{rank}) pid={pid};;" for rank, pid in enumerate(job.pids))
        script = f"echo Welcome; case %h in {pids} *) exit 255;; esac; "
        script += f"NCCLBPF_HOST=%h exec {tool.NCCLBPF} attach -j -I 500 -d 2 -p $pid"
        pdsh = [*FAVOURED, "pdsh", "-R", "exec", "-w", "n[0-4]", "sh", "-c", script]
        done = subprocess.run(pdsh, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        return job.pids, done.stdout


def test_a_straggler_that_no_host_can_see_is_named(through_pdsh):
    pids, output = through_pdsh
    assert "straggler" not in output
    merged = tool.records(tool.run("report", "-j", "-", input=output).stdout)
    (verdict,) = select(merged, "verdict", verdict="straggler")
    (culprit,) = verdict["culprits"]
    assert culprit.items() >= {"rank": 2, "host": "n2", "pid": pids[2], "gpu": 0}.items()
    assert 20e6 < verdict["figures"]["delay"] < 60e6
    outlier = select(merged, "outlier")[0]
    assert (outlier["rank"], outlier["host"], outlier["job"]) == (2, "n2", "8812")


def test_the_text_puts_the_outlier_first_and_names_the_host_that_failed(through_pdsh):
    pids, output = through_pdsh
    done = tool.run("report", "-", input=output)
    text, who = " ".join(done.stdout.split()), f"rank 2 (n2, pid {pids[2]}, GPU 0)"
    assert "job 8812, 4 ranks on 4 hosts, 1 communicator:" in text
    assert text.index(f"outlier: {who}") < text.index("across ranks")
    assert f"finding: A straggler: {who}" in text
    assert "missing: hosts that failed: n4" in text
    assert "n4 failed" in done.stderr


def test_a_silent_straggler_is_missing_and_nobody_else_is_blamed(through_pdsh):
    rest = [line for line in through_pdsh[1].splitlines(True) if not line.startswith("n2: ")]
    merged = tool.records(tool.run("report", "-j", "-", input="".join(rest)).stdout)
    assert [(gap["size"], gap["ranks"]) for gap in select(merged, "missing")] == [(4, [[2, 2]])]
    assert not select(merged, "verdict", verdict="straggler")


def test_no_line_is_longer_than_srun_passes_on_whole(through_pdsh):
    assert max(map(len, through_pdsh[1].splitlines())) < 1000


def test_a_mismatch_is_found_once_wherever_the_hosts_divide_the_ranks(nccl):
    options = {"keep_going": True, "wrong_type": (1, 10), "gap_us": 2000, "hold": "init"}
    with Job(nccl, 3, **options, **SOCKET_RING) as job, contextlib.ExitStack() as stack:
        job.wait_held("init")
        alone = [start_tracer(stack, f"n{r}", [pid], "--exact") for r, pid in enumerate(job.pids)]
        together = start_tracer(stack, "n0", job.pids[:2], "--exact")
        job.release("init")
        job.wait_for(60)
        nodes, pair = [tracer.stop() for tracer in alone], together.stop(FAULT)
    (verdict,) = select(report(*nodes, status=FAULT), "verdict", verdict="mismatch")
    assert [(c["rank"], c["host"], c["pid"]) for c in verdict["culprits"]] == [
        (1, "n1", job.pids[1])
    ]
    figures = verdict["figures"]
    assert (figures["op"], figures["sequence"], figures["calls"]) == ("AllReduce", 10, 1)
    assert [variant["ranks"] for variant in figures["variants"]] == [1, 2]
    assert len(select(report(pair, nodes[2], status=FAULT), "verdict", verdict="mismatch")) == 1
    assert not select(report(nodes[0], nodes[2]), "verdict", verdict="mismatch")


def test_rocm_values_add_up_by_agent(root):
    nodes, truths = [], []
    for host, samples in ("n1", 3), ("n2", 8):
        with profiler(70) as program, contextlib.ExitStack() as stack:
            tracer = start_tracer(stack, host, [program.pid], "--exact", armed=GROUPS)
            program.do("info", "bad-config", "config", "device buffered")
            tracer.wait_armed(GROUPS + 1)
            truths.append(program.do(f"sample {samples}", "flush")["values"])
            nodes.append(tracer.stop())
    merged = report(*nodes)
    assert sums(merged) == sums(*nodes) and totals(merged, "rocm.failures")
    waves = [truth["buffer"]["23041"]["SQ_WAVES"] for truth in truths]
    tags = {"agent": 23041, "counter": "SQ_WAVES"}
    assert total(merged, "rocm.value-sum", **tags) == sum(each["sum"] for each in waves)
    assert total(merged, "rocm.value-max", **tags) == max(each["max"] for each in waves)


@pytest.mark.skipif(not HPX.exists(), reason="HPX comes from conda-forge: install micromamba")
def test_hpx_phases_add_up(root):
    nodes = []
    for host in "n1", "n2":
        with Driven(HPX, "--hpx:threads=1") as program, contextlib.ExitStack() as stack:
            tracer = start_tracer(stack, host, [program.pid], "--exact")
            program.do("2 10 3 100 1000")
            nodes.append(tracer.stop())
    merged = report(*nodes)
    assert sums(merged) == sums(*nodes) and total(merged, "hpx.phases") >= 2 * 2 * 10 * 3
