"""Slows a job's step by about 15 % in one way, and asks what has changed since an earlier start."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import rig
import wheels
from tool import Record, records, run

from score import answers

# A step of about 200 ms: 135 of computing, and 63 for 3 MiB to cross each link at 400 Mbit/s.
JOB: dict[str, Any] = dict(
    ranks=4, gpus=1, nics=1, link_mbps=400, size=2 << 20, compute_us=135_000,
    algo="Ring", proto="Simple", sparse=True,
)  # fmt: skip


@dataclass(frozen=True)
class Case:
    first: str | None  # the name of the change that must come first; None for no change at all
    options: dict[str, Any] = field(default_factory=dict)
    host: str | None = None  # that it must name


# A link's buffers hide the first 20 ms of a rank's lateness.
CASES = {
    "same": Case(None),
    "compute": Case("step.compute", dict(compute_us=165_000)),
    "late-cpu": Case("straggler", dict(late_cpu=(2, 50)), "node2"),
    "late-gpu": Case("straggler", dict(late_gpu=(1, 50)), "node1"),
    "link": Case("slow-link", dict(slow_path=(2, 50)), "node2"),
    "larger-calls": Case("coll.bytes", dict(size=3 << 20)),
    "more-calls": Case(
        "coll.calls",
        dict(comms=["world", "reversed"], one_stream=True, compute_us=67_000, size=3 << 19),
    ),
    "algorithm": Case("algorithm", dict(algo="Tree")),
    "all-links": Case("step.transfer", dict(link_mbps=270)),
}


def trace(options: dict[str, Any], seconds: float) -> str:
    with rig.Job(wheels.nccl_library(wheels.DEFAULT), **JOB | options) as job:
        job.wait_for(3)
        return answers.on_each_node(job, "attach", "-j", "-d", seconds)


def compare(before: str, after: str) -> list[Record]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "nodes.jsonl").write_text(before)
        return records(run("report", "-j", "--baseline", folder, "-", input=after).stdout)


def grade(case: Case, compared: list[Record]) -> tuple[str, str]:
    (comparison,) = (record for record in compared if record["type"] == "comparison")
    causes = [r for r in compared if r["type"] == "change" and r["name"] != "step.time"]
    said = " ".join(record["summary"] for record in [comparison, *causes[:1]])
    if not comparison["changed"] and not causes:
        return "silent" if case.first else "right", said
    is_right = (
        causes and causes[0]["name"] == case.first and case.host in causes[0].get("hosts", [None])
    )
    return "right" if is_right else "wrong", said
