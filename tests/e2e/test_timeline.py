"""`attach --trace`: the file is read with Perfetto's schema and compared with what the job did."""

import fcntl
import os
import re
import signal
import subprocess
import termios
import time
from collections import Counter, defaultdict
from contextlib import ExitStack

import pytest
import tool
from rig import SOCKET_RING, Job
from synthetic import Synthetic
from timelines import Timeline
from tracing import Attach, rows, total

STATES = "active", "idle", "sleep", "append"
RING_EDGES = (8 << 20) // 32


@pytest.fixture
def path(tmp_path, root):
    return tmp_path / "out.pftrace"


def read(path, **options):
    return Timeline(path.read_bytes(), **options)


def proxy_track(timeline, tid):
    (track,) = [t for t in timeline.tracks if "proxy" in t.name and f"(tid {tid})" in t.name]
    return track


def calls_of(process):
    return [call for each in process.children if "calls" in each.name for call in each.slices]


def wait_for_slice(attach, path, name):
    """Its name is interned just before the first of them."""
    attach.wait_until(lambda: path.exists() and name.encode() in path.read_bytes(), name)


@pytest.fixture(scope="module")
def whole_run(nccl, tmp_path_factory):
    """A job that is traced from before its first NCCL call until it ends."""
    path = tmp_path_factory.mktemp("timeline") / "out.pftrace"
    options = {"ops": ["AllReduce", "AllGather", "SendRecv"], "channels": 2, "ahead": 4}
    began = time.time_ns()
    with (
        Job(nccl, iters=40, plugin=True, hold="init", gap_us=2000, **options, **SOCKET_RING) as job,
        job.wait_held("init")
        or Attach("-p", job.pid, "--exact", "--per-thread", "--trace", path) as attach,
    ):
        attach.wait_armed(2)
        job.release("init")
        result = job.wait()
        records = attach.wait()
    return read(path), result, records, range(began, time.time_ns())


def test_states_equal_the_plugins_edges_and_the_summary(whole_run):
    timeline, result, records, _ = whole_run
    assert len(result.plugin) == 2
    for thread in result.plugin:
        track = proxy_track(timeline, thread.tid)
        assert track.name.startswith(f"rank {thread.rank} ")
        assert track.parent.name.startswith(f"rank {thread.rank} (")
        assert track.parent.name.endswith(f"pid {thread.pid})")
        counts = track.counts()
        assert counts["sleep"] == thread.sleep > 0
        assert counts["append"] == thread.append > 0
        edges = thread.idle + thread.active + thread.wakeup + thread.append_end
        assert counts["idle"] + counts["active"] == edges
        assert all(a.end == b.start for a, b in zip(track.slices, track.slices[1:], strict=False))
        for state in STATES:
            (row,) = rows(records, f"proxy.{state}", tid=thread.tid)
            assert track.time(state) == pytest.approx(row["value"], rel=0.02, abs=2e6)


def test_operations_equal_the_plugins(whole_run):
    timeline, result, records, _ = whole_run
    for thread in result.plugin:
        track = proxy_track(timeline, thread.tid)
        operations = track.operations()
        found = Counter((each.details["peer"], each.name.split()[-1]) for each in operations)
        assert found == {(link.peer, link.direction): link.stops for link in thread.links}
        assert {each.name for each in operations} == {
            f"{name} {way}".strip()
            for name in ("AllReduce", "AllGather", "")
            for way in ("send", "recv")
        }
        sizes = rows(records, "net.bytes", tid=thread.tid)
        assert sum(each.details["bytes"] for each in operations) == sum(r["value"] for r in sizes)
        assert all(each.duration > 0 for each in operations)
        comm, peer = result.comms[thread.rank][0].hash[:8], 1 - thread.rank
        assert f"proxy of {comm} " in track.name
        assert {(lane.name, op.name[-4:]) for lane in track.children for op in lane.slices} == {
            (f"send to {peer} of {comm}", "send"),
            (f"recv from {peer} of {comm}", "recv"),
        }
        assert "before its GPU starts" in track.children[0].description


def test_calls_are_instants_and_equal_what_was_issued(whole_run):
    timeline, result, _, _ = whole_run
    for rank, (comm,) in enumerate(result.comms):
        process = timeline.track(f"rank {rank} (")
        (track,) = [each for each in process.children if each.name.startswith("calls")]
        assert all(call.instant for call in track.slices)
        issued = [each for each in result.issued if each.rank == rank]
        assert track.counts() == {each.op: each.calls for each in issued}
        for each in issued:
            assert sum(call.details["bytes"] for call in track.named(each.op)) == each.bytes
        details = {
            (c.details["comm"], c.details["rank"], c.details["datatype"]) for c in track.slices
        }
        assert details == {(comm.hash, rank, "float32")}


def test_calls_and_their_operations_have_nccls_numbers(whole_run):
    timeline, result, _, _ = whole_run
    for thread in result.plugin:
        track = proxy_track(timeline, thread.tid)
        calls = calls_of(track.parent)
        for name in "AllReduce", "AllGather":
            numbers = [call.details["seq"] for call in calls if call.name == name]
            assert numbers == list(range(len(numbers))) and len(numbers) > 10
            sends = [op for op in track.operations() if op.name == f"{name} send"]
            sends = sorted(
                (op for op in sends if op.details["channel"] == 0), key=lambda o: o.start
            )
            # The first call of a trace could be the end of a group, for all that it shows.
            assert [op.details.get("seq") for op in sends][1:] == numbers[1:]
        exchanges = [e for e in calls + track.operations() if e.name.lower() in ("send", "recv")]
        assert exchanges and not any("seq" in each.details or each.flows for each in exchanges)


def test_a_flow_follows_each_collective_through_the_files_of_two_hosts(nccl, path):
    """Two nodes with PXN, where an operation's call may be another process's."""
    options = {"ops": ["AllReduce", "AllGather"], "comms": ["world", "reversed"], "sparse": True}
    paths = [path, path.with_name("other")]
    with Job(nccl, ranks=4, gpus=2, nics=1, gap_us=1000, **options) as job, ExitStack() as stack:
        job.pause(at=4)
        tracers = []
        for node, each in enumerate(paths):
            pids = ",".join(map(str, job.node_pids(node)))
            attach = Attach(
                "-p", pids, "--exact", "--trace", each, env={"NCCLBPF_HOST": f"n{node}"}
            )
            tracers.append(stack.enter_context(attach))
            attach.wait_armed(2)
        job.pause(at=24)
        for attach in tracers:
            attach.stop()
    timeline = Timeline(b"".join(each.read_bytes() for each in paths))
    flows, made = defaultdict(list), {}
    for call in (call for track in timeline.tracks for call in calls_of(track)):
        (flow,) = call.flows
        flows[flow].append(call)
        collective = call.details["comm"][:8], call.name, call.details["seq"]
        made[*collective, call.details["rank"]] = call
    assert len(flows) >= 20
    for calls in flows.values():
        assert sorted(call.details["rank"] for call in calls) == [0, 1, 2, 3]
        assert len({(c.details["comm"], c.name, c.details["seq"]) for c in calls}) == 1
    numbered = 0
    for lane in timeline.tracks:
        if link := re.fullmatch(r"(?:send to|recv from) \d of (\w{8})(?:, for \d)?", lane.name):
            for op in (op for op in lane.slices if "seq" in op.details):
                collective = link[1], op.name.split()[0], op.details["seq"]
                # It is posted after its call, and the rig waits for each call before the next.
                assert min(made[*collective, rank].start for rank in range(4)) < op.start
                later = [made.get((*collective[:2], collective[2] + 2, r)) for r in range(4)]
                assert all(op.start < call.start for call in later if call)
                numbered += 1
    assert numbered > len(flows)
    assert any(", for " in lane.name for lane in timeline.tracks)


def test_operations_on_a_shared_proxy_claim_no_communicator(nccl, path):
    options = {"comms": ["world", "reversed"], "split_share": True, "gap_us": 1000}
    with Job(nccl, **options, **SOCKET_RING) as job:
        job.pause(at=4)
        with Attach("-p", job.pid, "--exact", "--trace", path) as attach:
            attach.wait_armed(2)
            job.pause(at=14)
            attach.stop()
    tracks = read(path).tracks
    lanes = [track for track in tracks if track.name.startswith(("send", "recv"))]
    assert lanes and all(re.fullmatch(r"(send to|recv from) \d", lane.name) for lane in lanes)
    assert not any("seq" in op.details for lane in lanes for op in lane.slices)
    assert all(call.flows for track in tracks for call in calls_of(track))


def test_a_name_that_promises_json_gets_a_warning(path):
    for name, is_misleading in ("t.json", True), ("t.pftrace", False):
        done = tool.run("attach", "--trace", path.with_name(name), "--", "true")
        assert ("binary protobuf" in done.stderr) == is_misleading


def test_times_are_the_wall_clocks_and_nothing_is_marked_missing(whole_run):
    timeline, _, _, span = whole_run
    assert all(each.start in span for track in timeline.tracks for each in track.slices)
    assert [track.slices for track in timeline.tracks if not track.parent] == [[], []]


def test_threads_without_an_edge_show_what_samples_saw(nccl, path):
    with Job(nccl, hang=(1, 5), **SOCKET_RING) as job:
        job.wait_stuck()
        with Attach("-p", job.pid, "--trace", path) as attach:
            wait_for_slice(attach, path, "idle (sampled)")
            wait_for_slice(attach, path, "sleep (sampled)")
            attach.stop()
    timeline = read(path)
    for rank, state in enumerate(["idle", "sleep"]):
        names = set(timeline.track(f"rank {rank} proxy").counts())
        assert names - {"unknown (no edge)"} == {f"{state} (sampled)"}


def test_files_of_several_nodes_join_into_one(path):
    """Both tracers see the same pids and tids, as those of two nodes may."""
    other = path.with_name("other")
    with (
        Synthetic() as job,
        Attach("-p", job.pid, "--exact", "--trace", path, env={"NCCLBPF_HOST": "n1"}) as first,
        Attach("-p", job.pid, "--exact", "--trace", other, env={"NCCLBPF_HOST": "n2"}) as second,
    ):
        first.wait_armed(1)
        second.wait_armed(1)
        tid = job.do("cycles", 100)["tid"]
        first.stop()
        second.stop()
    timeline = Timeline(path.read_bytes() + other.read_bytes())
    sleeps = []
    for host in "n1", "n2":
        tracks = timeline.track(host).children
        (track,) = [each for each in tracks if f"proxy (tid {tid})" in each.name]
        sleeps.append(track.named("sleep"))
    assert len(sleeps[0]) == len(sleeps[1]) == 100
    assert min(abs(a.start - b.start) for a, b in zip(*sleeps, strict=True)) < 10**8


def test_gaps_between_windows_are_marked_and_empty(path):
    with Synthetic() as job, Attach("-p", job.pid, "--per-thread", "--trace", path) as attach:
        attach.wait_armed(1)
        job.start("paced", 100_000, 100_000, 50)
        wait_for_slice(attach, path, "probes out")
        records = attach.stop()
    track = read(path).track("proxy (tid")
    gaps = track.parent.slices
    assert {gap.name for gap in gaps} == {"probes out"}
    for gap in gaps:  # a row and its window are stamped moments apart
        assert not [s for s in track.slices if gap.start < s.start and s.end < gap.end - 10**7]
        assert not [s for s in track.slices if s.start < gap.start and gap.end < s.end]
    (row,) = rows(records, "proxy.activations")
    assert len(track.named("active")) >= row["seen"] > 0


def test_losses_are_marked_where_they_happened(path):
    with Synthetic() as job, Attach("-p", job.pid, "--exact", "--trace", path) as attach:
        attach.wait_armed(1)
        attach.process.send_signal(signal.SIGSTOP)
        job.do("edges", RING_EDGES + 20_000)
        attach.process.send_signal(signal.SIGCONT)
        wait_for_slice(attach, path, "events lost")
        job.do("edges", 10)
        records = attach.stop()
    track = read(path).track("proxy (tid")
    lost = total(records, "ncclbpf.lost")
    assert total(records, "proxy.activations") == (RING_EDGES + 20_010) // 2
    assert sum(mark.details["count"] for mark in track.parent.named("events lost")) == lost > 0
    assert [each.name for each in track.slices[-11:]] == ["events lost", *["active", "idle"] * 5]
    kept = [each for each in track.slices if each.name in STATES]
    assert len(kept) - 1 == RING_EDGES + 20_010 - lost  # one slice lies before the first edge


def bytes_in(pipe):
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), "little")


def test_a_blocked_file_stops_neither_the_job_nor_the_summary(path):
    os.mkfifo(path)
    pipe = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    with (
        open(pipe, "rb") as reader,
        Synthetic() as job,
        Attach("-p", job.pid, "--exact", "--trace", path) as attach,
    ):
        attach.wait_armed(1)
        attach.wait_until(lambda: bytes_in(pipe), "the header, which fills part of a page")
        job.do("edges", 5000)
        attach.wait_until(lambda: bytes_in(pipe) > 50_000, "a full pipe")
        job.do("edges", 5000)
        attach.process.send_signal(signal.SIGINT)
        attach.wait_until(lambda: attach.records("counter"), "the summary")
        assert total(attach.wait(status=1), "proxy.activations") == 5000
        assert "has taken nothing for 5 seconds" in attach.messages()
        data = reader.read()
    assert len(data) % 4096 == 0  # elsewhere a packet ends only by luck
    assert Timeline(data, whole=False).track("(tid").slices


def test_a_killed_tracer_leaves_whole_packets(path):
    with Synthetic() as job, Attach("-p", job.pid, "--exact", "--trace", path) as attach:
        attach.wait_armed(1)
        job.start("paced", 100_000, 20_000, 50)
        attach.wait_until(lambda: path.stat().st_size > 100_000, "some events")
    data = path.read_bytes()
    assert len(Timeline(data, whole=False).track("(tid").slices) > 1000
    for pages in range(1, 25):  # a kill can cut a write short at any of them
        Timeline(data[: pages * 4096], whole=False)


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ('mount -t tmpfs -o size=64k none "$0"', "No space left on device"),
        ("prlimit --pid $$ --fsize=50001", "File too large"),
    ],
    ids=["disk", "rlimit"],
)
def test_a_full_disk_leaves_whole_packets_and_the_summary(path, limit, cause):
    disk = path.with_name("disk")
    disk.mkdir()
    prefix = ["unshare", "--mount", "sh", "-c", f'{limit} && exec "$@"', disk]
    with (
        Synthetic() as job,
        Attach("-p", job.pid, "--exact", "--trace", disk / "out", prefix=prefix) as attach,
    ):
        attach.wait_armed(1)
        with open(f"/proc/{attach.process.pid}/root{disk}/out", "rb") as file:
            job.do("cycles", 1000)
            attach.wait_until(lambda: cause in attach.messages(), "the warning")
            job.do("cycles", 1000)
            records = attach.stop(status=1)
            data = file.read()
        assert "ends early" in attach.messages()
    assert total(records, "proxy.sleeps") == 2000
    assert total(records, "ncclbpf.lost") == 0
    assert 50 < Timeline(data, whole=False).track("calls").counts()["AllReduce"] < 1000


def test_an_existing_file_is_replaced_only_by_a_timeline(path):
    path.write_bytes(b"x" * 1_000_000)
    tool.run("attach", "--trace", path, "--", "true", status=None)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        tool.run("attach", "--trace", path, "-p", bystander.pid, status=1)
    assert path.read_bytes() == b"x" * 1_000_000
    with Synthetic() as job:
        tool.run("attach", "--trace", path, "-p", job.pid, "-d", 0.05)
    assert read(path).track(f"pid {job.pid}")


def test_a_file_that_cannot_be_written_stops_the_run_before_the_command(path):
    done = tool.run("attach", "--trace", path / "nowhere", "--", "touch", path, status=1)
    assert "No such file or directory; choose another file with --trace" in done.stderr
    assert not path.exists()


def test_a_stored_timeline_still_reads():
    timeline = read(tool.ROOT / "tests/formats/trace-1.pftrace")
    proxy = timeline.track("rank 1 proxy")
    assert set(proxy.counts()) >= set(STATES)
    assert {each.name for each in proxy.operations()} == {"AllReduce send", "AllReduce recv"}
    details = proxy.operations()[0].details
    assert set(details) == {"bytes", "peer", "channel", "algorithm", "protocol"}
