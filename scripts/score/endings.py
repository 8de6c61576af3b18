"""Lets real PyTorch jobs die under the recorder, and asks `diagnose` once every process is gone."""

import contextlib
import os
import re
import shutil
import signal
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import recording
import torch_install
import tracing
from tool import Record, wait_until
from torch_faults import marked_frame
from torch_rig import Job

from score.grade import Grade
from score.pytorch import KEPT, VERSIONS
from score.torch_cases import SHAPES

STUCK_AFTER_SECONDS = 4
TIMEOUT_SECONDS = 12
LEAK_LIMIT_BYTES = 400 << 20
# The old backend otherwise waits a minute for dumps that nobody reads here.
QUICK_DEATH = {"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "500"}
CULPRIT = 3


@dataclass(frozen=True)
class Ending:
    """`strike` ends the job. `verdicts` are the right ones, latest first, each as a set of names.

    `words` must be in the first one's summary, and `line` names the fault whose line its stack has.
    """

    strike: Callable[[Job, Path], None]
    verdicts: tuple[str, ...]
    blames: bool = True
    words: str = ""
    line: str | None = None
    waits_for_watchdog: bool = False  # or else the scheduler ends the other nodes at once


def plant(fault: str) -> Callable[[Job, Path], None]:
    return lambda job, _: job.strike(fault, CULPRIT, "mesh")


def leak(job: Job, _: Path) -> None:
    """What the rank has so far stays charged to its old cgroup."""
    with tracing.cgroup("memory") as (folder, _prefix):
        limit = "memory.max" if (folder / "memory.max").exists() else "memory.limit_in_bytes"
        (folder / limit).write_text(str(LEAK_LIMIT_BYTES))
        (folder / "cgroup.procs").write_text(str(job.pids[CULPRIT]))
        job.strike("leak", CULPRIT, "mesh")
        wait_until(lambda: not job.is_alive(CULPRIT), "the OOM killer")


def terminate(nodes: Callable[[Job], range]) -> Callable[[Job, Path], None]:
    def strike(job: Job, _: Path) -> None:
        for pid in [pid for node in nodes(job) for pid in job.launcher_pids(node)]:
            os.kill(pid, signal.SIGTERM)

    return strike


def pause_once(job: Job, folder: Path) -> None:
    """Rank 0 writes a checkpoint, as it were."""
    with job.fault("sleep", 0, "mesh"):
        hosts = [f"node{node}" for node in range(job.nodes)]
        wait_until(lambda: all(recording.snapshots(folder, h) for h in hosts), "the snapshots")
    job.start("mesh")
    recording.wait_resumed(folder, job.nodes)


def pause(job: Job, folder: Path) -> None:
    pause_once(job, folder)
    job.finish()


ENDINGS = {
    "hang": Ending(plant("read"), ("not-launched",), line="read"),
    "segfault": Ending(plant("segfault"), ("died",), words="SIGSEGV", waits_for_watchdog=True),
    "oom": Ending(leak, ("died",), words="OOM killer", line="leak"),
    "exception": Ending(plant("exception"), ("died missing teardown-stalled not-launched",)),
    "uncaught": Ending(plant("uncaught"), ("died",)),
    "kill": Ending(lambda job, _: job.kill(CULPRIT), ("died",), words="SIGKILL"),
    "cancel": Ending(terminate(lambda job: range(job.nodes)), ("cancelled",), blames=False),
    "preemption": Ending(
        terminate(lambda _: range(1)), ("cancelled",), blames=False, waits_for_watchdog=True
    ),
    "pause": Ending(pause, ("finished", "paused"), blames=False),
}


def record(ending: Ending, folder: Path, version: str, shape: str) -> None:
    with (
        Job(version, env=QUICK_DEATH, **SHAPES[shape]) as job,
        contextlib.ExitStack() as stack,
    ):
        job.start("mesh")
        options = "--stuck-after", STUCK_AFTER_SECONDS
        exporters = stack.enter_context(recording.recorders(job, folder, *options))
        recording.wait_moving(exporters, job.ranks)
        job.set_timeout(TIMEOUT_SECONDS)
        ending.strike(job, folder)
        job.wait_gone(grace=2 * TIMEOUT_SECONDS if ending.waits_for_watchdog else 1)
        recording.wait_ends(folder, job.pids)


def grade(ending: Ending, verdicts: list[Record]) -> Grade:
    named = {each.get("global_rank") for verdict in verdicts for each in verdict["culprits"]}
    faults = [verdict for verdict in verdicts if verdict["fault"]]
    if named - ({CULPRIT} if ending.blames else set()) or (faults and not ending.blames):
        return "wrong"
    if ending.blames and not faults:
        return "silent"
    stacks = [frame for each in verdicts[0]["culprits"] for frame in each.get("stack") or []]
    is_right = (
        len(verdicts) == len(ending.verdicts)
        and all(v["verdict"] in k.split() for v, k in zip(verdicts, ending.verdicts, strict=True))
        and bool(named) == ending.blames
        and ending.words in verdicts[0]["summary"]
        and (not ending.line or any(marked_frame(ending.line).items() <= f.items() for f in stacks))
    )
    return "right" if is_right else "vague"


def attempt(name: str) -> Grade:
    version, shape, kind = name.removeprefix("endings.").rsplit(".", 2)
    shutil.rmtree(KEPT / name, ignore_errors=True)
    KEPT.mkdir(parents=True, exist_ok=True)
    record(ENDINGS[kind], KEPT / name, version, shape)
    verdicts = recording.verdicts(KEPT / name)
    given = grade(ENDINGS[kind], verdicts)
    print(f"{given:7}{name:32}{verdicts[0]['verdict']}: {verdicts[0]['summary']}", flush=True)
    return given


def score(only: str, pool: ThreadPoolExecutor) -> int:
    """Gives how many answers were not right. Each ending leaves evidence enough for that."""
    names = [
        f"endings.{v}.{shape}.{kind}" for v in VERSIONS for shape in SHAPES for kind in ENDINGS
    ]
    names = [name for name in names if re.search(only, name)]
    for version in {name.removeprefix("endings.").rsplit(".", 2)[0] for name in names}:
        torch_install.install(version)  # one at a time, before the jobs start
    print(f"\nendings: {len(names)} jobs", flush=True)
    grades = Counter(pool.map(attempt, names))
    print(", ".join(f"{name}: {count}" for name, count in grades.most_common()))
    return len(names) - grades["right"]
