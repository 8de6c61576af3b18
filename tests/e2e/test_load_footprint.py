"""Being watched costs a job no memory, and the kernel no warning."""

import re
import time

import pytest
import rig
import tool
import wheels
from exporter import Exporter
from procfs import private_kib
from rig import SOCKET_RING, Job
from tracing import Attach, descriptors, rows

# Room for the pages of code that probes make private, and for the stacks of threads that wake.
ALLOWED_KIB = 384
HASH_TYPES = {1, 5, 9, 10, 13}  # plain, per CPU, both of those as LRU, and of maps
BPF_F_NO_PREALLOC = 1


def read_with_each_command(job):
    """Gives each command's name after it has run and has shown that it read the ranks."""
    wanted = {(pid, comm.hash) for rank, pid in enumerate(job.pids) for comm in job.comms()[rank]}

    (verdict,) = tool.records(tool.run("diagnose", "-j", "-w", 0.5, "-p", job.pid).stdout)
    assert verdict["ranks_seen"] == len(job.pids)
    yield "diagnose"

    comms = tool.records(tool.run("snapshot", "-w", 0.5, "-p", job.pid).stdout, "comm")
    assert {(comm["pid"], comm["comm"]) for comm in comms} == wanted
    yield "snapshot"

    listed = tool.records(tool.run("list", "-j", "-p", job.pid).stdout, "process")
    assert {process["pid"] for process in listed if process["comms"]} == set(job.pids)
    yield "list"

    with Attach("-p", job.pid, "--per-thread", "-d", 1) as tracer:
        proxies = rows(tracer.wait(), "proxy.ops")
    assert {row["pid"] for row in proxies if row["rank"] is not None} == set(job.pids)
    yield "attach"

    with Exporter("-p", job.pid) as exporter:
        exporter.scrape_until(
            lambda m: all(m.select("rank_launched_total", pid=pid) for pid in job.pids), "ranks"
        )
        time.sleep(1)
        assert exporter.stop() == 0
    yield "serve"


@pytest.mark.parametrize(
    "shape",
    [
        # Nothing lists these communicators, and split ones have no proxy of their own.
        {"comms": ["split"] * 3, "split_share": True, "ras": False, "heap_mb": 200},
        rig.crowd(60),
    ],
    ids=["searched-heap", "idle-communicators"],
)
def test_no_read_copies_the_pages_that_a_rank_shares_with_its_loaders(root, shape):
    library = wheels.nccl_library(wheels.TESTED[0])
    with Job(library, loaders=2, **shape, **SOCKET_RING) as job:
        job.pause(3)
        pids = job.pids + job.loader_pids()
        time.sleep(1)  # each of NCCL's threads wakes once, and writes to its stack
        before = {pid: private_kib(pid) for pid in pids}
        for command in read_with_each_command(job):
            growth = {pid: private_kib(pid) - before[pid] for pid in pids}
            assert max(growth.values()) <= ALLOWED_KIB, f"KiB after {command}: {growth}"


def test_every_hash_map_is_preallocated(nccl, tmp_path):
    """Linux 5.14 to 6.0 warn when a tracing program uses one that is not, which can be a panic."""
    with Job(nccl, gap_us=5000, **SOCKET_RING) as job:
        job.wait_for(3)
        with Attach("-p", job.pid, "--trace", tmp_path / "trace") as tracer:
            tracer.wait_armed(2)
            infos = descriptors(tracer.process.pid).values()
    maps = [dict(re.findall(r"(\w+):\s+(\S+)", info)) for info in infos if "map_type" in info]
    hashes = [each for each in maps if int(each["map_type"]) in HASH_TYPES]
    assert hashes
    assert [each for each in hashes if int(each["map_flags"], 16) & BPF_F_NO_PREALLOC] == []
