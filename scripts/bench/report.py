"""Merging 16,384 and 163,840 ranks, made by repeating a real 8-rank node's output."""

import os
import subprocess
import tempfile
from pathlib import Path

import wheels
from fleet import Node
from rig import SOCKET_RING, Job
from tool import NCCLBPF, Record, records
from tracing import attach, select, total

from bench._scaling import Run, scaling
from bench.table import Row

RANKS = 16_384
NODE_RANKS = 8
ABSENT_NODE = 5


def trace_node() -> list[Record]:
    """Ten seconds of three communicators a rank, slow enough for each collective to be sampled."""
    options: Record = {"comms": ["world", "tensor", "data"], "ops": ["AllReduce", "AllGather"]}
    library = wheels.nccl_library(wheels.DEFAULT)
    with Job(library, ranks=NODE_RANKS, env={"SLURM_JOB_ID": "1"}, **options, **SOCKET_RING) as job:
        job.wait_for(3)
        return attach("-p", job.pid, "-d", 10)


def without_findings(traced: list[Record]) -> list[Record]:
    """On a machine with few CPUs, the rig's 24 proxies starve each other."""
    kept = [dict(record) for record in traced if record["type"] != "verdict"]
    numbered = [record for record in kept if "run" in record]
    for number, record in enumerate(numbered):
        record["n"] = number
    numbered[0]["records"] = len(numbered)
    return kept


def merge(path: Path) -> tuple[float, float, list[Record]]:
    """Gives CPU seconds (it has one thread), peak MiB and the output."""
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([NCCLBPF, "report", "-j", path], stdout=output)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        output.seek(0)
        merged = [record for line in output if '"verdict"' not in line for record in records(line)]
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, merged


def reporting(path: Path, traced: list[Record], ranks: int) -> Run:
    node, nodes = Node(traced), ranks // NODE_RANKS
    with path.open("w") as file:
        file.writelines(node.text(n, nodes) for n in range(nodes) if n != ABSENT_NODE)

    def once() -> tuple[float, float]:
        seconds, memory, merged = merge(path)
        assert total(merged, "proxy.ops") == (nodes - 1) * total(traced, "proxy.ops")
        first = ABSENT_NODE * NODE_RANKS
        assert [gap["ranks"] for gap in select(merged, "missing")] == [[[first, first + 7]]]
        return seconds, memory

    return once


def run() -> list[Row]:
    traced = without_findings(trace_node())
    with tempfile.TemporaryDirectory() as folder:
        small, large = (reporting(Path(folder, str(n)), traced, n) for n in (RANKS, 10 * RANKS))
        return scaling(f"report on {RANKS:,} ranks, CPU time", 2, small, large)
