"""Runs one of the cases in life_cases.py, and grades both the rank and the cause."""

import contextlib
import subprocess
from dataclasses import dataclass

import wheels
from rig import Job
from switch import Switch
from tool import NCCLBPF, Record, records, run, wait_until

from score.grade import Grade
from score.life_cases import AT, Case

WAIT_SECONDS = 2
# Far above any pause of a healthy job, even on a loaded machine. A job that moves ends it early.
HEALTHY_WAIT_SECONDS = 20


@dataclass
class Sighting:
    snapshots: str
    pids: dict[str, int]  # by the names that a case's words use

    def __str__(self) -> str:
        """The snapshots behind a line of the pids, which `diagnose` skips as a banner."""
        return " ".join(f"{name}={pid}" for name, pid in self.pids.items()) + "\n" + self.snapshots

    @staticmethod
    def parse(text: str) -> "Sighting":
        banner, _, snapshots = text.partition("\n")
        pairs = (each.split("=") for each in banner.split())
        return Sighting(snapshots, {name: int(pid) for name, pid in pairs})


def _is_at_rest(case: Case) -> bool:
    ends = bool(case.planted.keys() & {"finalize", "destroy"})
    return case.verdict != "healthy" or case.is_silent or ends


def _snapshots(job: Job, gpus: int, pids: dict[str, int], wait: float) -> str:
    started = []
    for node in range(job.nodes):
        alive = [pid for pid in job.pids[node * gpus :][:gpus] if _is_alive(pid)]
        # A host that is asked about all its processes shows a dead rank's orphan too.
        if "orphan" in pids and len(alive) < gpus:
            alive.append(pids["orphan"])
        command = [*job.on_node(node), NCCLBPF, "snapshot", f"-w{wait}", *(f"-p{p}" for p in alive)]
        if alive:
            started.append(subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE))
    return "".join(each.communicate(timeout=120)[0].decode() for each in started)


def _is_alive(pid: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/maps") as maps:
        return bool(maps.read(1))
    return False


def look(case: Case, wait: float = WAIT_SECONDS, tries: int = 1) -> Sighting:
    """On a busy machine a job may not have reached its hang, so a test may try again."""
    options = case.options()
    with contextlib.ExitStack() as stack:
        if case.stage:
            switch = stack.enter_context(Switch(options["ranks"] // options["gpus"]))
            options |= {"networks": switch.paths, "hold": case.gate}
        job = stack.enter_context(Job(wheels.nccl_library(case.version), **options))
        if case.stage:
            job.wait_held(case.gate)
            case.stage(job, switch)
            job.release(case.gate)
        wait_until(lambda: case.logged in job.output(), f"the words {case.logged}")
        if options.get("exchange") == 0:
            wait_until(lambda: all(rank.called for rank in job.progress()), "the connections")
        if _is_at_rest(case):
            job.wait_stuck(planted=not case.is_silent, timeout=60)
        else:
            job.wait_for(AT)
        pids = {f"pid{rank}": pid for rank, pid in enumerate(job.pids)}
        if "orphan" in options:
            pids["orphan"] = job.orphan_pid()
        wait = wait if _is_at_rest(case) else HEALTHY_WAIT_SECONDS
        while True:
            sighting = Sighting(_snapshots(job, options["gpus"], pids, wait), pids)
            tries -= 1
            if not tries or judge(case, sighting)[0] == "right":
                return sighting


def _ranks(parties: list[Record], pids: dict[str, int]) -> tuple[int, ...]:
    rank_of = {pid: int(name[3:]) for name, pid in pids.items() if name != "orphan"}
    ranks = (rank_of.get(each["pid"], -1) if each["pid"] else each["rank"] for each in parties)
    return tuple(sorted(-1 if rank is None else rank for rank in ranks))


def judge(case: Case, sighting: Sighting) -> tuple[Grade, str]:
    """Also says what falls short."""
    done = run("diagnose", "-j", "-", input=sighting.snapshots, status=None)
    text = run("diagnose", "-", input=sighting.snapshots, status=None).stdout
    verdict, *others = records(done.stdout, "verdict")
    culprits, candidates = (_ranks(verdict[k], sighting.pids) for k in ("culprits", "candidates"))
    said = f"{verdict['verdict']}: {verdict['summary']}"
    is_hung = case.verdict != "healthy"

    if is_hung and done.returncode != 3:
        return "silent", said
    if not set(culprits) <= set(case.culprits) or (not is_hung and done.returncode):
        return "wrong", said
    # A job that rests may be inconclusive, as long as that is no fault.
    is_resting = not is_hung and _is_at_rest(case) and verdict["verdict"] == "inconclusive"
    if verdict["verdict"] != case.verdict and not is_resting:
        return "vague" if verdict["verdict"] == "inconclusive" else "wrong", said
    warnings = tuple(sorted({each["code"] for each in verdict.get("warnings", [])}))
    lacks = [f"no {word!r}" for word in case.words if word.format(**sighting.pids) not in text]
    lacks += [f"says {word!r}" for word in case.never if word in text]
    lacks += [f"culprits {culprits}"] * (culprits != case.culprits)
    lacks += [f"candidates {candidates}"] * (case.candidates not in (None, candidates))
    lacks += [f"action {verdict['action']}"] * (case.action not in (None, verdict["action"]))
    lacks += [f"warnings {warnings}"] * (case.warnings not in (None, warnings))
    # Hosts that are read in different generations of a job's communicators have nothing in common.
    if "recreate" in case.options() and not is_hung:
        others = [each for each in others if each["verdict"] != "healthy"]
    lacks += ["several verdicts"] * bool(others)
    return ("vague", f"{', '.join(lacks)}; {said}") if lacks else ("right", said)
