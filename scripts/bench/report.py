"""Merging 131,072 ranks, made by repeating a real 8-rank node's output."""

import subprocess
import tempfile
from pathlib import Path

import wheels
from fleet import Node
from rig import SOCKET_RING, Job
from tool import NCCLBPF, Record, records
from tracing import select, total

from bench._release import VERSION, released_program
from bench._scaling import Run, Usage, against_release, growth, measure
from bench.table import Row

RANKS = 131_072
NODE_RANKS = 8
ABSENT_NODE = 5


def trace_node(program: Path) -> list[Record]:
    """Ten seconds of three communicators a rank, slow enough for each collective to be sampled."""
    options: Record = {"comms": ["world", "tensor", "data"], "ops": ["AllReduce", "AllGather"]}
    library = wheels.nccl_library(wheels.DEFAULT)
    with Job(library, ranks=NODE_RANKS, env={"SLURM_JOB_ID": "1"}, **options, **SOCKET_RING) as job:
        job.wait_for(3)
        command = [str(program), "attach", "-j", "-p", str(job.pid), "-d", "10"]
        return without_findings(records(subprocess.check_output(command, text=True)))


def without_findings(traced: list[Record]) -> list[Record]:
    """On a machine with few CPUs, the rig's 24 proxies starve each other."""
    kept = [dict(record) for record in traced if record["type"] != "verdict"]
    numbered = [record for record in kept if "run" in record]
    for number, record in enumerate(numbered):
        record["n"] = number
    numbered[0]["records"] = len(numbered)
    return kept


def reporting(path: Path, traced: list[Record], ranks: int) -> Run:
    node, nodes = Node(traced), ranks // NODE_RANKS
    with path.open("w") as file:
        file.writelines(node.text(n, nodes) for n in range(nodes) if n != ABSENT_NODE)

    def once(program: Path) -> Usage:
        usage = measure("report", "-j", path, program=program)
        merged = records(usage.output)
        assert total(merged, "proxy.ops") == (nodes - 1) * total(traced, "proxy.ops")
        first = ABSENT_NODE * NODE_RANKS
        assert [gap["ranks"] for gap in select(merged, "missing")] == [[[first, first + 7]]]
        return usage

    return once


def run() -> list[Row]:
    """The targets are for a file of which both programs read every record."""
    older, newer = trace_node(released_program()), trace_node(NCCLBPF)
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small"), Path(folder, "large")
        rows = against_release(f"report on {VERSION}'s traces", reporting(large, older, RANKS))
        whole = reporting(large, newer, RANKS)
        rows += against_release("on today's, which it reads in part", whole, has_targets=False)
        return rows + growth(reporting(small, newer, RANKS // 80 * NODE_RANKS), whole)
