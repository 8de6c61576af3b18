"""Makes one PyTorch rank late in a known way, and asks where it spends the time."""

from dataclasses import dataclass, replace

import torch_pace
import torch_rig
from tool import Record
from torch_pace import Pace

from score import answers

RANK = 3
BASE = Pace(80, (64 << 10,), late_rank=RANK, late_ms=40)


@dataclass(frozen=True)
class Case:
    pace: Pace
    cause: str = "cpu"
    activity: str | None = None
    line: str | None = None  # the name in a `# late:` comment of the trainer
    verdict: str = "straggler"


CASES = {
    "sleep": Case(replace(BASE, late="sleep"), activity="sleeping", line="sleep"),
    "short-sleep": Case(replace(BASE, late="sleep", late_ms=15), activity="sleeping", line="sleep"),
    "worker": Case(
        replace(BASE, late="worker", late_ms=150, workers=True), activity="sleeping", line="worker"
    ),
    "spin": Case(replace(BASE, late="spin"), activity="running", line="spin"),
    "file": Case(replace(BASE, late="file"), activity="file", line="file"),
    "lock": Case(replace(BASE, late="lock"), activity="locked", line="lock"),
    "gc": Case(replace(BASE, late="gc"), activity="collecting"),
    "pinned": Case(replace(BASE, late="pinned"), activity="running", line="pinned"),
    "gpu": Case(replace(BASE, late="gpu"), "gpu"),
    "gpu-awaited": Case(replace(BASE, late="gpu", timed=True), "gpu"),
    "mesh-sleep": Case(
        replace(BASE, late="sleep", mesh=True, layer_calls=2), activity="sleeping", line="sleep"
    ),
    "sleep-once": Case(
        replace(BASE, late="sleep", late_ms=1300, late_once=0), "cpu", "sleeping", "sleep", "pause"
    ),
    "gc-once": Case(
        replace(BASE, late="gc", late_ms=800, late_once=0), "cpu", "collecting", None, "pause"
    ),
}
# After the start of the trace, at this pace.
STEPS_BEFORE_PAUSE = 30


def look(job: torch_rig.Job, case: Case, seconds: float) -> tuple[list[Record], str]:
    """The findings, and the nodes' output."""
    job.stop()
    once = job.steps_done() + STEPS_BEFORE_PAUSE if case.verdict == "pause" else None
    torch_pace.start(job, replace(case.pace, late_once=once))
    merged, summaries = answers.report(job, seconds)
    job.stop()
    return answers.findings(merged), summaries


def grade(case: Case, found: list[Record]) -> str:
    if not found:
        return "silent"
    finding, *others = found
    culprit, figures = finding["culprits"][0], finding["figures"]
    frames = [frame["line"] for frame in culprit.get("stack", [])[:1]]
    if others or finding["verdict"] != case.verdict or culprit.get("global_rank", RANK) != RANK:
        return "wrong"
    if (
        figures.get("cause", case.cause) != case.cause
        or figures.get("activity", case.activity) != case.activity
    ):
        return "wrong"
    if case.line and frames and frames != [torch_pace.late_line(case.line)]:
        return "wrong"
    if case.verdict == "pause" and not 0.9 < figures["longest"] / 1e6 / case.pace.late_ms < 1.2:
        return "wrong"
    if case.pace.late == "pinned" and "pinned to 1 core" not in finding["summary"]:
        return "vague"
    is_named = "cause" in figures and ("activity" in figures) == bool(case.activity)
    has_line = (
        not case.line or f"(paced.py:{torch_pace.late_line(case.line)})" in finding["summary"]
    )
    return "right" if is_named and has_line else "vague"
