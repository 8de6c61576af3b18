"""attach against an independent truth: a profiler plugin in the same run, and the job's own log."""

import collections

import pytest
import tool
from rig import SOCKET_RING, Job
from tracing import Attach, attach, notes, rows, total, totals

STATES = ("active", "idle", "sleep", "append", "unknown")


def trace_whole(library, iterations, env=None, **options):
    """Arms before the job's first NCCL call, and traces it to its end."""
    with (
        Job(library, iters=iterations, hold="init", **options, **SOCKET_RING) as job,
        Attach(*target_when_held(job), "--exact", "--per-thread", env=env) as tracer,
    ):
        tracer.wait_armed(len(job.pids))
        job.release("init")
        return job.wait(), tracer.wait()


def target_when_held(job):
    job.wait_held("init")
    return "-p", job.pid


def of_thread(records, tid):
    return {r["name"]: r["value"] for r in records if r.get("tid") == tid and "direction" not in r}


def assert_equals_plugin(result, records):
    assert len(rows(records, "proxy.active")) == len(result.plugin) > 0
    for thread in result.plugin:
        seen = of_thread(records, thread.tid)
        assert seen["proxy.activations"] == thread.active > 0
        assert seen["proxy.sleeps"] == thread.sleep > 0
        assert seen["proxy.phases"] == thread.active + thread.resumed_active
        assert seen["proxy.ops"] == thread.ops > 0
    assert total(records, "ncclbpf.lost") == 0
    assert all(r["coverage"] == 1 for r in rows(records, "proxy.active"))


def test_counts_and_times_equal_the_plugins(each_nccl):
    result, records = trace_whole(each_nccl, 600, ranks=3, plugin=True, gap_us=2000)
    assert_equals_plugin(result, records)
    for thread in result.plugin:
        seen = of_thread(records, thread.tid)
        traced = sum(seen[f"proxy.{state}"] for state in STATES)
        for state in STATES[:4]:
            truth = getattr(thread, f"{state}_ns")
            assert seen[f"proxy.{state}"] == pytest.approx(truth, abs=0.02 * traced), state
        (row,) = rows(records, "proxy.active", tid=thread.tid)
        assert (row["rank"], row["pid"], row["gpu"]) == (thread.rank, thread.pid, 0)
        assert row["comm"] == thread.links[0].comm


def test_perf_event_uprobes_count_the_same(nccl):
    result, records = trace_whole(nccl, 200, {"NCCLBPF_UPROBES": "perf"}, plugin=True, gap_us=500)
    assert_equals_plugin(result, records)
    assert [r["uprobes"] for r in records if r["type"] == "summary"] == ["perf-event"]


def test_a_job_without_a_plugin(each_nccl):
    _, records = trace_whole(each_nccl, 200, gap_us=500)
    assert total(records, "proxy.ops") == 200 * 2 * 2  # ranks and directions, on one channel
    assert total(records, "proxy.activations") >= 200
    assert total(records, "proxy.sleeps") > 0
    assert total(records, "coll.calls", op="AllReduce") == 400


def test_calls_and_bytes_equal_what_was_issued(each_nccl):
    ops = ["AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Bcast", "Reduce", "SendRecv"]
    if "2.26" not in str(each_nccl):
        ops += ["AlltoAll", "Gather", "Scatter"]
    if "2.32" in str(each_nccl):
        ops += ["AllReduceConfig"]
    result, records = trace_whole(
        each_nccl, 6, ranks=3, ops=ops, types=["float32", "int8"], comms=["world", "reversed"]
    )
    names = {"Bcast": "Broadcast", "AllReduceConfig": "AllReduce"}
    issued = collections.Counter()
    for entry in result.issued:
        rank = result.comms[entry.rank][entry.comm].rank
        key = entry.rank, rank, names.get(entry.op, entry.op), entry.type
        issued[*key, "coll.calls"] += entry.calls
        issued[*key, "coll.bytes"] += entry.bytes

    pids = sorted({r["pid"] for r in rows(records, "coll.calls")})
    seen = collections.Counter()
    for r in rows(records, "coll.calls") + rows(records, "coll.bytes"):
        seen[pids.index(r["pid"]), r["rank"], r["op"], r["datatype"], r["name"]] += r["value"]
    assert seen == issued
    assert len({r["comm"] for r in totals(records, "coll.calls")}) == 2
    sizes = {r["le"] for r in totals(records, "coll.size", op="AllGather")}
    assert sizes == {16384}  # 3 x 4096 bytes


@pytest.mark.parametrize(
    ("op", "size"),
    [("AllReduce", 3 << 20), ("AllGather", 40_000), ("Broadcast", 5000), ("SendRecv", 3_000_004)],
)
def test_network_operations_equal_the_plugins(each_nccl, op, size):
    result, records = trace_whole(each_nccl, 12, ranks=3, plugin=True, ops=[op], size=size)
    links = [(thread.tid, link) for thread in result.plugin for link in thread.links]
    assert len(rows(records, "net.ops")) == len(links) > 0
    for tid, link in links:
        which = {"tid": tid, "peer": link.peer, "direction": link.direction, "protocol": "Simple"}
        seen = {r["name"]: r for r in records if which.items() <= r.items()}
        assert seen["net.ops"]["value"] == link.stops
        assert seen["net.ops"]["algorithm"] == ("SendRecv" if op == "SendRecv" else "Ring")
        assert seen["net.bytes"]["value"] == pytest.approx(link.bytes, rel=0.002)
        median, p99, longest = (
            seen[f"net.duration-{q}"]["value"] for q in ("median", "p99", "max")
        )
        assert 0 < median <= p99 <= longest
        # The probes lie outside the plugin's own two timestamps, or just inside the second.
        assert longest >= 0.5 * link.total_ns / link.stops


def test_a_late_attach_names_each_rank_of_split_communicators(each_nccl):
    with Job(
        each_nccl, ranks=4, comms=["tensor", "reversed"], gap_us=1000, ras=False, **SOCKET_RING
    ) as job:
        job.pause(at=3)
        with Attach("-p", job.pid, "--exact", "--per-thread") as tracer:
            tracer.wait_armed(4)
            job.pause(at=job.progress()[0].completed + 20)
            done = job.progress()[0].completed
            records = tracer.stop()
        expected = sorted(
            (pid, comm.rank)
            for pid, comms in zip(job.pids, job.comms(), strict=True)
            for comm in comms[:2]
        )
    for name in "coll.calls", "proxy.ops":
        busy = [r for r in rows(records, name) if r["value"]]
        assert sorted((r["pid"], r["rank"]) for r in busy) == expected
        assert len({r["comm"] for r in busy}) == 3
    assert {r["value"] for r in rows(records, "coll.calls")} == {20}, done


def test_a_proxy_without_edges_gets_its_row(each_nccl):
    """In a hung job the waiting ranks spin and the absent one sleeps, and none fires an edge."""
    with Job(each_nccl, ranks=3, hang=(1, 4), **SOCKET_RING) as job:
        job.wait_stuck()
        records = attach("-p", job.pid, "-d", 0.5, "--per-thread")
    assert total(records, "proxy.activations") == total(records, "proxy.sleeps") == 0
    assert total(records, "ncclbpf.cost") == 0
    for rank, state in enumerate(["idle", "sleep", "idle"]):
        times = {s: rows(records, f"proxy.{s}", rank=rank)[0]["value"] for s in STATES}
        assert times[state] > 0.9 * sum(times.values()), times
        assert times[state] + times["unknown"] == sum(times.values())
    (average,) = totals(records, "proxy.average")
    assert average["value"] is None and average["reason"]


def test_proxies_are_seen_under_graph_replay(nccl):
    with Job(nccl, graph=True, gap_us=1000, **SOCKET_RING) as job:
        job.wait_for(5)
        records = attach("-p", job.pid, "-d", 1.2, "--exact")
    assert total(records, "proxy.ops") > 0
    assert total(records, "coll.calls") is None
    assert "CUDA graph" in notes(records)


def test_the_job_outlives_a_killed_tracer(nccl):
    with Job(nccl, gap_us=200, **SOCKET_RING) as job:
        job.wait_for(5)
        (pid, *_) = job.pids
        with Attach("-p", job.pid, "--exact") as tracer:
            tracer.wait_armed(2)
            job.wait_for(job.progress()[0].completed + 50)
            assert traps_in(pid, nccl) > 10
            tracer.process.kill()
        tool.wait_until(lambda: traps_in(pid, nccl) == 0, "the probes to leave the code")
        job.wait_for(job.progress()[0].completed + 50)
        assert not any(rank.wrong for rank in job.finish().progress)


def traps_in(pid, library):
    """How many bytes of the library's code are int3 in the process but not in the file."""
    traps = 0
    with (
        open(f"/proc/{pid}/maps") as maps,
        open(f"/proc/{pid}/mem", "rb") as memory,
        open(library, "rb") as file,
    ):
        for span, access, offset, *_ in (line.split() for line in maps if str(library) in line):
            start, end = (int(part, 16) for part in span.split("-"))
            if "x" in access:
                memory.seek(start)
                file.seek(int(offset, 16))
                size = min(end - start, 4 << 20)  # the rest is the GPU's code
                code, at = memory.read(size), -1
                original = file.read(size)
                while (at := code.find(0xCC, at + 1)) >= 0:
                    # The rig writes jumps over CUDA's functions, whose addresses can hold any byte.
                    alone = code[at - 1] == original[at - 1] and code[at + 1] == original[at + 1]
                    traps += original[at] != 0xCC and alone
    return traps


def check_stretch(records):
    """The invariants of one interval, or of a whole run. Gives its threads' additive values."""
    assert all(r["value"] is None or r["value"] >= 0 for r in records if r["type"] == "counter")
    (elapsed,) = (r["elapsed"] for r in records if r["type"] == "summary")
    names = [f"proxy.{name}" for name in (*STATES, "activations", "sleeps", "phases", "ops")]
    values = {(r["tid"], name): r["value"] for name in names for r in rows(records, name)}
    for name in names:
        added = [value for (_, each), value in values.items() if each == name]
        assert total(records, name) == (sum(added) if added else None)
    traced = {tid: sum(values[tid, f"proxy.{s}"] for s in STATES) for tid, _ in values}
    for r in rows(records, "proxy.overhead"):
        assert r["value"] == sum(values[r["tid"], f"proxy.{s}"] for s in STATES[1:4])
    return values, traced, elapsed


def test_intervals_add_up_for_two_tracers_while_threads_come_and_go(nccl):
    options = "-I", 10, "--summary", "--per-thread", "--exact", "-e", "proxy.*"
    with (
        Job(
            nccl, iters=120, plugin=True, recreate=20, gap_us=1000, hold="init", **SOCKET_RING
        ) as job,
        Attach(*target_when_held(job), *options) as first,
        Attach("-p", job.pid, *options) as second,
    ):
        first.wait_armed(2)
        second.wait_armed(2)
        job.release("init")
        result = job.wait()
        outputs = first.wait(), second.wait()

    assert len(result.plugin) == 12
    for records in outputs:
        stretches = collections.defaultdict(list)
        for record in records:
            stretches[record.get("interval")].append(record)
        whole, traced, elapsed = check_stretch(stretches.pop(None))
        assert list(stretches) == list(range(1, len(stretches) + 1)) and len(stretches) > 10
        checked = [check_stretch(stretch) for stretch in stretches.values()]
        assert {key: sum(c[0].get(key, 0) for c in checked) for key in whole} == whole
        assert sum(c[2] for c in checked) <= elapsed  # none is printed once all have exited
        for thread in result.plugin:
            assert whole[thread.tid, "proxy.activations"] == thread.active
            assert whole[thread.tid, "proxy.ops"] == thread.ops
            # The five times are the thread's life, which holds all that the plugin saw.
            assert thread.last_ns - thread.first_ns <= traced[thread.tid] <= elapsed


def test_the_five_times_are_the_elapsed_time(nccl):
    """For threads that live throughout, with or without windows."""
    with Job(nccl, **SOCKET_RING) as job:
        job.wait_for(5)
        for mode in ["--exact"], ["--budget", 0.1]:
            records = attach("-p", job.pid, "-d", 1, "--per-thread", "-e", "proxy.*", *mode)
            _, traced, elapsed = check_stretch(records)
            assert len(traced) == 2
            assert all(0.8 * elapsed < each <= elapsed for each in traced.values())


def test_a_command_is_traced_from_its_start(nccl, tmp_path):
    output = tmp_path / "summary"
    prefix = [tool.NCCLBPF, "attach", "-j", "-v", "--exact", "--per-thread", "-o", output, "--"]
    with Job(
        nccl, iters=100, plugin=True, gap_us=500, hold="init", prefix=prefix, **SOCKET_RING
    ) as job:
        tool.wait_until(lambda: job.output().count(": armed ") == 2, "both ranks to be armed")
        job.release("init")
        result = job.wait()
    assert_equals_plugin(result, tool.records(output.read_text()))
