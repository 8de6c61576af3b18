"""The rig itself: other tests trust its sums, its faults and its ground truth."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
import rig
import wheels
from rig import SOCKET_RING, Job
from rig_state import Progress, read_result

OPS = ["AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Bcast", "Reduce", "SendRecv"]
TYPES = ["float32", "int32", "float64", "int64", "int8", "uint8", "bfloat16"]


def maps_nccl(pid):
    return "libnccl.so" in Path(f"/proc/{pid}/maps").read_text()


def called(progress):
    return [rank.called for rank in progress]


def completed(progress):
    return [rank.completed for rank in progress]


def links(result):
    return [link for thread in result.plugin for link in thread.links]


def test_every_collective_and_type_is_correct(each_nccl):
    with Job(
        each_nccl, 3, 600_008, len(TYPES), ops=OPS, types=TYPES, channels=3, **SOCKET_RING
    ) as job:
        result = job.wait()
    assert len(result.issued) == 3 * (len(OPS) + 1) * len(TYPES)
    for entry in result.issued:
        blocks = 3 if entry.op in ("AllGather", "ReduceScatter") else 1
        assert (entry.calls, entry.bytes) == (1, blocks * 600_008)


def test_newer_collectives_are_correct():
    ops = ["AlltoAll", "Gather", "Scatter", "AllReduceConfig", "Pipeline"]
    with Job(wheels.nccl_library(wheels.TESTED[-1]), 3, iters=3, ops=ops, **SOCKET_RING) as job:
        issued = {entry.op for entry in job.wait().issued}
    assert issued == {*ops[:-1], "Send", "Recv"}


@pytest.mark.parametrize("graph", [False, True], ids=["calls", "graph"])
def test_plugin_sees_what_the_job_moved(each_nccl, graph):
    with Job(each_nccl, iters=30, plugin=True, graph=graph, **SOCKET_RING) as job:
        result = job.wait()
    assert [entry.calls for entry in result.issued] == [1 if graph else 30] * 2
    assert [thread.pid for thread in result.plugin] == job.pids
    # Each of two ranks sends half of its buffer to be summed, and half as a sum.
    assert [(link.starts, link.stops, link.bytes) for link in links(result)] == [
        (30, 30, 30 * 4096)
    ] * 4
    assert result.comms[0][0].hash in (None, links(result)[0].comm)
    for thread in result.plugin:
        assert thread.sleep == thread.wakeup > 0 and thread.append == thread.append_end > 0
        assert thread.active > 0 and thread.idle - thread.active in (0, 1)
        assert min(thread.idle_ns, thread.active_ns, thread.sleep_ns, thread.append_ns) > 0


def test_gates_and_pauses_hold_every_rank(nccl):
    with Job(
        nccl, 3, hold=["load", "init", "run", "exit"], loaders=True, ahead=5, **SOCKET_RING
    ) as job:
        job.wait_held("load")
        assert not any(map(maps_nccl, job.pids))
        job.release("load")
        job.wait_held("init")
        assert all(map(maps_nccl, job.pids)) and job.comms() == [[]] * 3
        job.release("init")
        job.wait_held("run")
        assert all(map(maps_nccl, job.loader_pids())) and called(job.progress()) == [0] * 3
        job.release("run")
        job.wait_for(10)
        at = job.pause()
        assert job.progress() == [Progress(at, at, 0)] * 3
        assert job.pause(at + 7) == at + 7
        job.resume()
        job.wait_for(at + 20)
        assert len(set(job.finish().progress)) == 1


@pytest.mark.parametrize("share", [False, True], ids=["own-proxies", "shared-proxy"])
def test_split_communicators(nccl, share):
    comms = ["tensor", "data", "reversed", "self"]
    with Job(nccl, 4, iters=5, plugin=True, comms=comms, split_share=share, **SOCKET_RING) as job:
        result = job.wait()
    places = [(comm.rank, comm.size) for comm in result.comms[1]]
    assert places == [(1, 2), (0, 2), (2, 4), (0, 1), (1, 4)]
    assert sum(thread.ops > 0 for thread in result.plugin) == (4 if share else 12)


def test_new_communicators_have_new_proxy_threads(nccl):
    with Job(nccl, iters=6, plugin=True, recreate=2, **SOCKET_RING) as job:
        assert [thread.ops for thread in job.wait().plugin] == [4] * 6


@pytest.mark.parametrize(
    ("fault", "calls"),
    [
        ({"hang": (1, 3)}, [4, 3, 4]),
        ({"skip": (1, 3, 0), "comms": ["world"] * 3}, [4, 4, 4]),
        ({"stall_gpu": (1, 3), "ahead": 10}, [14, 14, 14]),
        ({"stall_link": (1, 3)}, [4, 4, 4]),
        ({"stall_link": (1, 3), "channels": 2, "link_channel": 1, "size": 1 << 20}, [4, 4, 4]),
    ],
    ids=["hang", "skip", "gpu", "link", "channel"],
)
def test_fault_halts_the_job_until_healed(nccl, fault, calls):
    with Job(nccl, 3, iters=20, **fault, **SOCKET_RING) as job:
        progress = job.wait_stuck()
        assert (called(progress), completed(progress)) == (calls, [3] * 3)
        job.heal()
        assert job.wait().iterations == 20


@pytest.mark.parametrize("fault", ["drop_link", "fail_send"])
def test_broken_link_starves_its_receiver(nccl, fault):
    with Job(nccl, ops="SendRecv", keep_going=True, **{fault: (0, 3)}, **SOCKET_RING) as job:
        assert job.wait_stuck()[1].completed == 3
        assert ("Connection timed out" in job.output()) == (fault == "fail_send")


def test_skipped_initialisation_blocks_the_others(nccl):
    with Job(nccl, iters=2, skip_init=1, **SOCKET_RING) as job:
        job.wait_stuck()
        assert job.comms() == [[], []]
        job.heal()
        job.wait()


def test_opposite_order_deadlocks_only_on_one_stream(nccl):
    options = {"iters": 5, "comms": ["world", "world"], "swap_order": (1, 2)}
    with Job(nccl, **options, **SOCKET_RING) as job:
        job.wait()
    with Job(nccl, one_stream=True, **options, **SOCKET_RING) as job:
        assert completed(job.wait_stuck()) == [2, 2]


@pytest.mark.parametrize("fault", ["wrong_count", "wrong_type"])
def test_mismatch_gives_wrong_sums(nccl, fault):
    with Job(nccl, iters=5, **{fault: (1, 2)}, **SOCKET_RING) as job:
        with pytest.raises(AssertionError, match="FAILED"):
            job.wait()
        assert [rank.wrong for rank in job.progress()] == [1, 1]


def test_a_dead_rank_ends_the_others_unless_told(nccl):
    with Job(nccl, 3, keep_going=True, **SOCKET_RING) as job:
        job.wait_for(2)
        os.kill(job.pids[1], signal.SIGKILL)
        job.wait_stuck(planted=False)
        assert [Path(f"/proc/{pid}").exists() for pid in job.pids] == [True, False, True]
    with Job(nccl, **SOCKET_RING) as job:
        os.kill(job.pids[1], signal.SIGKILL)
        job.wait(check=False)
        assert job.process.returncode == 1


@pytest.mark.parametrize(
    "delay",
    [{"late_cpu": (1, 20)}, {"late_gpu": (1, 20), "ahead": 50}, {"rotate_late_ms": 20}],
    ids=["cpu", "gpu", "rotating"],
)
def test_a_late_rank_delays_its_peer(nccl, delay):
    with Job(nccl, iters=6, plugin=True, **delay, **SOCKET_RING) as job:
        thread = job.wait().plugin[0]
    # A lower bound, which no load can break; the first delay may overlap with set-up.
    assert thread.last_ns - thread.first_ns >= 5 * 20e6


def test_stripped_and_second_libraries_in_a_namespace(nccl, tmp_path):
    stripped = rig.stripped_copy(nccl, tmp_path)
    assert b".symtab" not in subprocess.check_output(["readelf", "-SW", stripped])
    second = wheels.nccl_library(wheels.TESTED[0])
    with Job(
        stripped, second_library=second, prefix=["unshare", "--pid", "--fork"], **SOCKET_RING
    ) as job:
        job.wait_for(3)
        stripped.unlink()
        for pid in job.pids:
            maps = Path(f"/proc/{pid}/maps").read_text()
            assert f"{stripped} (deleted)" in maps and str(second) in maps
        assert {entry.comm for entry in job.finish().issued} == {0, 1}


def test_command_runs_alone(nccl, tmp_path):
    subprocess.run(rig.command(nccl, iters=4, state=tmp_path, **SOCKET_RING), check=True)
    assert read_result(tmp_path).iterations == 4
    refused = subprocess.run(
        rig.command(nccl, hang=(2, 0), **SOCKET_RING), capture_output=True, text=True
    )
    assert refused.returncode == 2 and "--hang: no such rank" in refused.stderr
