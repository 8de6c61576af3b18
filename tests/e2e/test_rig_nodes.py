"""The rig's nodes: their transports, their faults, and what their kernels show."""

import os
import re
import struct
import subprocess
from pathlib import Path

import pytest
import wheels
from rig import LAST_WITH_DWARF, RIG, SOCKET_RING, Job
from tool import wait_until

RINGS = ["AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Reduce", "AllGatherV"]
EVERY = [*RINGS, "SendRecv", "AlltoAllV", "Pipeline"]
# The smallest job that has NVLink, InfiniBand and PXN.
SMALL = {"ranks": 4, "gpus": 2, "nics": 2, "channels": 2, "sparse": True}
RING = {**SMALL, "algo": "Ring", "proto": "Simple"}
PORT = "sys/class/infiniband/{}/ports/1/{}"


def read_port(job, rank, name):
    gpu = job.gpu(rank)
    return (job.node_folder(gpu.node) / PORT.format(gpu.adapter, name)).read_text().strip()


def on_node(job, node, script):
    return subprocess.check_output([*job.on_node(node), "sh", "-ec", script], text=True)


def maps(pid):
    return Path(f"/proc/{pid}/maps").read_text()


def run_correctly(library, **options):
    """Runs a job to its end, which checks every result; gives the transports that NCCL chose."""
    options = {**SMALL, "size": 300_004, "iters": 3, **options}
    with Job(
        library, env={"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,GRAPH"}, **options
    ) as job:
        assert job.wait().iterations == options["iters"]
    relayed = {"PXN"} if re.search(r" via NET/\w+/\d+\(\d+\)", job.output()) else set()
    return set(re.findall(r" via (P2P/\w+|NET/\w+)", job.output())) | relayed


def test_the_default_job_is_two_nodes_with_pxn(nccl):
    defaults = dict.fromkeys(["ranks", "gpus", "nics", "channels"])
    assert run_correctly(nccl, **defaults) == {"P2P/IPC", "NET/IB", "PXN"}


def test_a_job_fails_if_nccl_finds_no_path(nccl):
    prefix = ["sh", "-c", 'echo Could not find a path for pattern 1; exec "$@"', "sh"]
    with pytest.raises(AssertionError, match="rejects the rig's topology"):
        Job(nccl, prefix=prefix, hold="load", **SOCKET_RING)


def test_every_call_is_correct_over_nvlink_and_infiniband(each_nccl):
    ways = run_correctly(each_nccl, ops=EVERY, microbatches=2, cumem=True)
    assert ways == {"P2P/CUMEM", "NET/IB", "PXN"}


@pytest.mark.parametrize(
    ("options", "ways"),
    [
        ({"ranks": 6, "algo": "Tree", "proto": "Simple"}, "P2P/IPC NET/IB PXN"),
        ({"algo": "Tree", "proto": "LL", "graph": True}, "P2P/IPC NET/IB PXN"),
        ({"proto": "LL128", "ops": RINGS, "roce": True, "gdr": False}, "P2P/IPC NET/IB"),
        ({"proto": "LL", "ops": RINGS, "nics": 0, "hidden_fifo": True}, "P2P/CUMEM NET/Socket"),
        ({"proto": "LL128", "ops": EVERY, "early_completion": True}, "P2P/IPC NET/Fabric PXN"),
        ({"ops": "AlltoAllV", "size": 4 << 20, "iters": 2}, "P2P/IPC NET/IB PXN"),
        ({"gpus": 1, "nics": 1, "nvlink_domain": 2, "ops": EVERY}, "P2P/MNNVL NET/IB"),
    ],
    ids=["tree", "tree-ll", "roce-ll128", "hidden-ll", "plugin", "uneven", "nvlink-domains"],
)
def test_each_kind_of_job_is_correct(nccl, options, ways):
    assert run_correctly(nccl, **options) == set(ways.split())


def test_only_the_stalled_gpu_has_no_active_channel(root):
    all_reduce = 4  # its ncclFunc_t

    def counters(job, rank):
        with open(f"/proc/{job.pids[rank]}/mem", "rb", buffering=0) as memory:
            memory.seek(job.comms()[rank][0].progress_address)
            words = struct.unpack("96Q", memory.read(96 * 8))
        return words[all_reduce], words[32:34]

    env = {"NCCL_PROGRESS_COUNTER_MONITOR_POLL_MS": "50"}
    options = {**RING, "gpus": 4, "nics": 0, "size": 1 << 20, "progress_counters": True}
    with Job(wheels.nccl_library(LAST_WITH_DWARF), stall_gpu=(2, 3), env=env, **options) as job:
        job.wait_stuck()
        waiting = 3, (1 << all_reduce,) * 2
        expected = [waiting, waiting, (3, (0, 0)), waiting]
        wait_until(lambda: [counters(job, rank) for rank in range(4)] == expected, "the counters")


def test_a_job_calls_cuda_by_its_own_names(nccl):
    pace = {"ahead": 5, "sync_rank": 0, "watchdog": True, "hidden_relay_fifo": True}
    with Job(nccl, stall_gpu=(1, 3), **pace, **RING) as job:
        assert [rank.called for rank in job.wait_stuck()] == [4, 9, 9, 9]
        for pid in job.pids:
            assert "/libcudart.so.13" in maps(pid) and "/libcuda.so.1" in maps(pid)
            assert "/secretmem" in maps(pid)
            names = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/comm")]
            assert "pt_nccl_watchdg\n" in names
    imports = subprocess.check_output(["nm", "-Du", RIG], text=True)
    assert {"cudaStreamSynchronize", "cudaEventQuery", "cudaGraphLaunch"} <= set(
        re.findall(r"(\w+)@libcudart.so.13", imports)
    )


def test_a_command_on_a_node_sees_its_hardware(nccl):
    with Job(nccl, stall_gpu=(3, 2), xid=(3, 79), narrow_pcie=(3, 4), **RING) as job:
        job.wait_stuck()
        gpu = job.gpu(3)
        assert (gpu.node, gpu.minor, gpu.adapter) == (1, 1, "mlx5_1")
        assert len({job.gpu(rank).uuid for rank in range(4)}) == 4
        assert (job.nodes, job.node_pids(1)) == (2, job.pids[2:])
        script = f"""
        echo $NCCLBPF_HOST
        cat /sys/bus/pci/devices/{gpu.address}/current_link_width
        cat /sys/class/infiniband/mlx5_1/device/vendor /sys/class/infiniband/mlx5_1/ports/1/lid
        cat /sys/class/net/lo/type
        grep -c {gpu.uuid} /proc/driver/nvidia/gpus/{gpu.address}/information || true
        grep -c ';NVRM: Xid (PCI:{gpu.address[:-2]}): 79, pid={job.pids[3]},' /dev/kmsg || true
        """
        assert on_node(job, 0, script).split() == ["node0", "16", "0x15b3", "0x2", "772", "0", "0"]
        assert on_node(job, 1, script).split() == ["node1", "4", "0x15b3", "0xa", "772", "1", "1"]
        assert on_node(job, 1, "ls /sys/kernel/btf").split() == sorted(
            os.listdir("/sys/kernel/btf")
        )


def test_a_port_is_down_until_healed(nccl):
    with Job(nccl, iters=8, port_down=(2, 3), size=1 << 20, **RING) as job:
        job.wait_stuck()
        states = [read_port(job, rank, "state") for rank in range(4)]
        assert states == ["4: ACTIVE", "4: ACTIVE", "1: DOWN", "4: ACTIVE"]
        assert int(read_port(job, 2, "counters/port_xmit_data")) > 1 << 18
        job.pause(8, wait=False)
        job.heal()
        wait_until(lambda: read_port(job, 2, "state") == "4: ACTIVE", "the port to come up")
        assert [read_port(job, rank, "counters/link_downed") for rank in range(4)] == list("0010")
        job.resume()
        job.wait()


@pytest.mark.parametrize(
    ("plugin", "warning"),
    [(False, "(12)"), (True, "mlx5_0 failed: the remote end does not respond")],
    ids=["verbs", "plugin"],
)
def test_the_peer_of_an_idle_dead_port_gives_up(nccl, plugin, warning):
    fault = {"port_down": (2, 3), "hang": (2, 3), "late_cpu": (0, 200), "retry_ms": 80}
    with Job(nccl, net_plugin=plugin, keep_going=True, size=1 << 20, **fault, **RING) as job:
        wait_until(lambda: warning in job.output(), "the error")
        wait_until(
            lambda: (
                int(read_port(job, 0, "hw_counters/local_ack_timeout_err")) >= 8
                and int(read_port(job, 0, "hw_counters/req_cqe_error"))
            ),
            "the reporter's counters",
        )
        assert read_port(job, 0, "state") == "4: ACTIVE"
        assert read_port(job, 1, "hw_counters/req_cqe_error") == "0"


@pytest.mark.parametrize("network", [{}, {"net_plugin": True, "cumem": True}], ids=["ib", "plugin"])
def test_a_link_stalls_in_the_process_that_relays_it(nccl, network):
    # On channel 0, rank 1 is the last of its node, and sends through rank 0's adapter.
    fault = {"stall_link": (1, 3), "link_peer": 2, "link_channel": 0}
    env = {"NCCL_DEBUG": "INFO"}
    with Job(nccl, iters=6, size=1 << 20, env=env, **fault, **network, **RING) as job:
        assert job.wait_stuck()[2].completed == 3
        assert re.search(r"00/0 : 1\[1\] -> 2\[0\] \[send\] via NET/\w+/0\(0\)", job.output())
        job.heal()
        assert job.wait().iterations == 6
