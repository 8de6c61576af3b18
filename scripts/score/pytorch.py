"""Plants faults in real PyTorch jobs, and grades ncclbpf and the Flight Recorder on each."""

import contextlib
import itertools
import os
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch_install
from tool import BUILD, NCCLBPF, ROOT, Record, records, run
from torch_faults import FAULTS
from torch_rig import Job, Planted

from score import flight_recorder
from score.grade import Answer, Grade
from score.torch_cases import CASES, SHAPES, TIMED_OUT, Case, grade

SETS = ("torch", "torch-timeout", "torch-tests")
KEPT = BUILD / "score"
VERSIONS = (torch_install.NEWEST, torch_install.OLD_BACKEND)
GRADES: tuple[Grade, ...] = ("right", "vague", "silent", "wrong")
WAIT_SECONDS = 2
# PyTorch's default is 600. The old backend writes its dumps and dies up to 90 s after it.
TIMEOUT_SECONDS = 15
DEATH_SECONDS = 100
WATCHDOG_FIRED = r"Watchdog caught|[Tt]imed out|timeout"


@dataclass
class Outcome:
    case: Case
    name: str
    ours: Answer
    names_line: bool  # the culprit's stack in the verdict has the planted fault's line
    seconds: float  # that ncclbpf took
    theirs: Answer | None
    their_seconds: float | None = None  # from the timeout to the analyser's answer
    culprit_dumped: bool = False

    @property
    def grade(self) -> Grade:
        return grade(self.case, self.ours)

    @property
    def their_grade(self) -> Grade | None:
        return grade(self.case, self.theirs) if self.theirs else None

    def __str__(self) -> str:
        line = f"{self.grade:7}{self.name:48}{self.ours}{', its line' * self.names_line}"
        if self.theirs:
            line += f"; Flight Recorder: {self.their_grade}{str(self.theirs).removeprefix('-')}"
        if self.their_seconds is not None:
            line += f", {self.their_seconds:.0f} s after the timeout"
            line += "" if self.culprit_dumped else ", no dump of the culprit"
        return line


def keep(name: str, text: str) -> None:
    KEPT.mkdir(parents=True, exist_ok=True)
    (KEPT / name).write_text(text)


def snapshots(job: Job) -> str:
    """Taken at once on all nodes that still have a process, of its launchers and their children."""
    started = [
        subprocess.Popen(
            [*job.on_node(node), NCCLBPF, "snapshot", f"--wait={WAIT_SECONDS}", "-p", pids],
            stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True,
        )
        for node in range(job.nodes)
        if (pids := ",".join(map(str, job.launcher_pids(node))))
    ]  # fmt: skip
    return "".join(process.communicate(timeout=120)[0] for process in started)


def answer_of(verdicts: list[Record], pids: Sequence[int] = ()) -> Answer:
    """Several verdicts count as one. A rank with no `global_rank`, and none of `pids`, is -1.

    A host that is a culprit by itself is left out: its ranks are the candidates.
    """
    faults = [verdict for verdict in verdicts if verdict["fault"]] or verdicts

    def ranks(key: str) -> list[int]:
        parties = [party for verdict in faults for party in verdict.get(key, [])]
        parties = [
            {"global_rank": pids.index(each["pid"])} | each if each["pid"] in pids else each
            for each in parties
        ]
        known = [each for each in parties if each["pid"] or each["rank"] is not None]
        found = {each["global_rank"] for each in parties if "global_rank" in each}
        return sorted(found | {-1 for each in known if "global_rank" not in each})

    if not faults:
        return Answer("no verdict", False)
    return Answer(
        faults[0]["verdict"], faults[0]["fault"], ranks("culprits"), [], ranks("candidates")
    )


def ask(job: Job, name: str, planted: Planted | None) -> tuple[Answer, bool, float]:
    """Gives ncclbpf's answer, whether it has the fault's line, and the seconds that it took."""
    start = time.monotonic()
    keep(f"{name}.jsonl", taken := snapshots(job))
    verdicts = records(run("diagnose", "-j", "-", input=taken, status=None).stdout, "verdict")
    names_line = any(
        planted.frame.items() <= frame.items()
        for verdict in verdicts
        for culprit in verdict["culprits"]
        if planted and culprit["pid"] == planted.pid
        for frame in culprit.get("stack") or []
    )
    return answer_of(verdicts, job.pids), names_line, time.monotonic() - start


def start_job(case: Case, version: str, shape: str, timeout: float) -> Job:
    late = (case.fault, case.rank or 0) if case.is_at_start else None
    return Job(version, timeout=timeout, late=late, **SHAPES[shape], **case.options)


def strike(job: Job, case: Case, before: Callable[[], None] = lambda: None) -> Planted | None:
    """`before` is called once the workload's groups exist."""
    if case.rank is None:
        if case.workload == "idle":
            job.run("mesh")
        else:
            job.start(case.workload or "")
        return None
    if case.is_at_start:
        planted = job.wait_struck(case.fault, case.rank)
        if case.options.get("lazy"):  # on the old backend, only the first call waits for it
            job.order("all-reduce")
            job.wait_stuck()
        return planted
    if case.fault != "killed":
        job.run(case.workload or FAULTS[case.fault].workload or "")
        before()
        return job.plant(case.fault, case.rank, case.workload)
    job.run("mesh")
    before()
    job.start("mesh")
    job.kill(case.rank)
    job.wait_stuck()
    return None


def while_stuck(job: Job, case: Case, name: str) -> Outcome:
    """Both tools are asked long before the timeout. Every rank is made to dump."""
    since_ns = time.time_ns()
    planted = strike(job, case)
    ours = ask(job, name, planted)
    if case.rank is None:  # the Flight Recorder is not meant to be asked about a healthy job
        return Outcome(case, name, *ours, None)
    dumps = {} if case.is_at_start else flight_recorder.dump_now(job, since_ns)
    theirs, report = flight_recorder.analyse(job, dumps)
    keep(f"{name}.flight-recorder.txt", report)
    if planted and not job.is_spent:
        job.heal()
    return Outcome(case, name, *ours, theirs)


def after_timeout(job: Job, case: Case, name: str) -> Outcome:
    """ncclbpf is asked as the ranks abort, and the analyser gets the dumps that PyTorch wrote."""
    planted = strike(job, case, lambda: job.set_timeout(TIMEOUT_SECONDS))
    job.is_spent = True
    limit = TIMEOUT_SECONDS + DEATH_SECONDS

    def all_gone() -> bool:
        return not any(map(job.is_alive, range(job.ranks)))

    def is_settled() -> bool:
        return all(
            rank in job.timeout_dumps() or not job.is_alive(rank) for rank in range(job.ranks)
        )

    with contextlib.suppress(TimeoutError):
        job.wait(
            lambda: re.search(WATCHDOG_FIRED, job.output()) or all_gone(), "the timeout", limit
        )
    fired = time.time()
    ours = ask(job, name, planted)
    with contextlib.suppress(TimeoutError):
        job.wait(is_settled, "the dumps", DEATH_SECONDS)
    time.sleep(1)  # for the last dump to be written out
    paths, start = job.timeout_dumps(), time.monotonic()
    theirs, report = flight_recorder.analyse(job, {r: p.read_bytes() for r, p in paths.items()})
    keep(f"{name}.flight-recorder.txt", f"{report}\n{job.output()}")
    outcome = Outcome(case, name, *ours, theirs, culprit_dumped=case.rank in paths)
    if paths:
        written = max(path.stat().st_mtime for path in paths.values())
        outcome.their_seconds = max(written - fired, 0) + time.monotonic() - start
    return outcome


def try_cases(title: str, version: str, shape: str, cases: list[Case]) -> Iterator[Outcome | None]:
    """Cases share a job until one leaves it spent. None stands for one that could not be run."""
    job = None
    for case in cases:
        name = f"{title}.{version}.{shape}.{case.name}"
        try:
            if job and (job.is_spent or case.needs_own_job):
                job.close()
            if not job or job.is_spent:
                # Ranks that wait for a late one have only the timeout that they start with.
                short = title == "torch-timeout" and case.is_at_start
                job = start_job(case, version, shape, timeout=2 * TIMEOUT_SECONDS if short else 600)
            outcome = (while_stuck if title == "torch" else after_timeout)(job, case, name)
            print(outcome, flush=True)
            yield outcome
        except (AssertionError, OSError, EOFError) as error:
            print(f"NOT RUN {name}: {error}"[:2000], flush=True)
            if job:
                job.close()
            yield None
        if job and case.needs_own_job:
            job.close()
    if job:
        job.close()


def print_table(outcomes: list[Outcome]) -> None:
    grades = " | ".join(GRADES)
    print(f"\n| Fault | Scenarios | Ours: {grades} | with its line | Flight Recorder: {grades} |")
    print("|---" * (3 + 2 * len(GRADES)) + "|")
    for fault in [*dict.fromkeys(case.fault for case in CASES), "all"]:
        if chosen := [each for each in outcomes if fault in (each.case.fault, "all")]:
            ours, theirs = Counter(e.grade for e in chosen), Counter(e.their_grade for e in chosen)
            cells = [len(chosen), *(ours[each] for each in GRADES)]
            cells += [sum(each.names_line for each in chosen), *(theirs[each] for each in GRADES)]
            print(f"| {fault} | " + " | ".join(map(str, cells)) + " |")
    if outcomes:
        seconds = statistics.median(each.seconds for each in outcomes)
        print(f"\nncclbpf answered in {seconds:.1f} s (median).")
    if waits := [each.their_seconds for each in outcomes if each.their_seconds is not None]:
        print(
            f"The Flight Recorder answered {statistics.median(waits):.1f} s after the timeout "
            f"(median). Of {len(outcomes)} jobs, {len(waits)} left a dump, and "
            f"{sum(each.culprit_dumped for each in outcomes)} one of the culprit."
        )


def run_tests() -> int:
    """The PyTorch tests of `make test`, on the old backend."""
    files = sorted((ROOT / "tests/e2e").glob("test_torch_*.py"))
    environment = os.environ | {"TORCH_VERSION": torch_install.OLD_BACKEND, "CI": "true"}
    done = subprocess.run([sys.executable, "-m", "pytest", *files], cwd=ROOT, env=environment)
    return int(done.returncode != 0)


def score(title: str, only: str, pool: ThreadPoolExecutor) -> int:
    """Runs one of SETS, and returns the number of failures."""
    if title == "torch-tests":
        return run_tests()
    batches = []
    for version, shape in itertools.product(VERSIONS, SHAPES if title == "torch" else ["2x2"]):
        every = CASES if title == "torch" else TIMED_OUT
        # On the old backend, a job within one node does not hang after an exception: it ends.
        if version == torch_install.OLD_BACKEND and shape == "1x4":
            every = [each for each in every if each.fault != "exception"]
        if cases := [each for each in every if re.search(only, f"{version}.{shape}.{each.name}")]:
            torch_install.install(version)
            batches.append((title, version, shape, cases))
    print(f"\n{title}: {sum(len(batch[-1]) for batch in batches)} scenarios", flush=True)
    tried = [*itertools.chain(*pool.map(lambda batch: list(try_cases(*batch)), batches))]
    outcomes = [each for each in tried if each]
    print_table(outcomes)
    missed = sum(each.ours.kind == "healthy" and each.case.rank is not None for each in outcomes)
    print(f"Hangs called healthy: {missed}. Not run: {tried.count(None)}.")
    return missed + sum(each.grade == "wrong" for each in outcomes) + tried.count(None)
