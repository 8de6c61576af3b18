"""Plants faults in real NCCL on the rig, and grades what ncclbpf and NCCL's RAS say of each.

Exits 1 if an answer is wrong, a hang is called healthy, or a job could not be run.
"""

import argparse
import itertools
import re
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import wheels
from tool import BUILD

from score import endings, healthy, life, life_cases, pytorch, scenarios, trial
from score.grade import GRADES
from score.scenarios import Scenario
from score.speed import sets as speed

KEPT = BUILD / "score"
NAMED_SETS = ["fixed", "life", "healthy", "endings", *speed.SETS, *pytorch.SETS]


def keep(name: str, evidence: str) -> None:
    """So that an answer can be looked into, with `ncclbpf diagnose` or `report`."""
    KEPT.mkdir(parents=True, exist_ok=True)
    (KEPT / f"{name}.jsonl").write_text(evidence)


def attempt(title: str, scenario: Scenario) -> trial.Outcome | None:
    try:
        outcome = trial.run(scenario)
    except (AssertionError, TimeoutError) as error:
        print(f"NOT RUN {scenario.name} ({scenario.version}): {error}"[:600], flush=True)
        return None
    keep(f"{title}.{scenario.name}", outcome.evidence)
    line = f"{outcome.grade:7}{scenario.name:40}{scenario.version:8}{outcome.answer}"
    print(f"{line}; RAS: {outcome.ras_grade}", flush=True)
    return outcome


def print_table(outcomes: list[trial.Outcome]) -> None:
    print(
        "\n| Fault | Scenarios | Ours: "
        + " | ".join(GRADES)
        + " | RAS: "
        + " | ".join(GRADES)
        + " |"
    )
    print("|---" * (2 + 2 * len(GRADES)) + "|")
    for fault in [*scenarios.VERDICTS, "all"]:
        chosen = [each for each in outcomes if fault in (each.scenario.fault, "all")]
        ours, ras = Counter(e.grade for e in chosen), Counter(e.ras_grade for e in chosen)
        cells = [len(chosen), *(count[grade] for count in (ours, ras) for grade in GRADES)]
        if chosen:
            print(f"| {fault} | " + " | ".join(map(str, cells)) + " |")


def score(title: str, chosen: list[Scenario], pool: ThreadPoolExecutor) -> int:
    """Returns the number of failures."""
    print(f"\n{title}: {len(chosen)} scenarios", flush=True)
    outcomes = [each for each in pool.map(lambda each: attempt(title, each), chosen) if each]
    print_table(outcomes)
    missed = sum(each.calls_a_hang_healthy for each in outcomes)
    print(f"\nHangs called healthy: {missed}. Not run: {len(chosen) - len(outcomes)}.")
    return missed + sum(each.grade == "wrong" for each in outcomes) + len(chosen) - len(outcomes)


def look_at_healthy_jobs(only: str, count: int) -> int:
    """One job at a time: a stand-in GPU that has to wait for a core is truly late."""
    jobs = itertools.product(scenarios.FIXED_SHAPES, healthy.WORKLOADS)
    chosen = [job for job in jobs if re.search(only, ".".join(job))]

    def false_alarms(job: tuple[str, str]) -> int:
        found = 0
        for answer, evidence in healthy.looks(*job, count):
            if healthy.accuses(answer):
                found += 1
                keep(f"healthy.{'.'.join(job)}", evidence)
                print(f"wrong  {'.'.join(job):48}{answer}", flush=True)
        return found

    print(f"\nhealthy: {len(chosen)} jobs", flush=True)
    wrong = sum(map(false_alarms, chosen))
    print(f"False alarms: {wrong} in {len(chosen) * count} looks.")
    return wrong


def score_life(only: str, pool: ThreadPoolExecutor) -> int:
    """Each of these cases has evidence enough for its right answer, so any other fails."""
    chosen = [case for case in life_cases.CASES if re.search(only, case.name)]

    def attempt_case(case: life_cases.Case) -> str:
        try:
            sighting = life.look(case)
        except (AssertionError, TimeoutError) as error:
            print(f"NOT RUN {case.name}: {error}"[:600], flush=True)
            return "not run"
        keep(f"life.{case.name}", str(sighting))
        given, said = life.judge(case, sighting)
        print(f"{given:7}{case.name:32}{case.version:8}{said}", flush=True)
        return given

    for version in sorted({case.version for case in chosen}):
        wheels.nccl_library(version)
    print(f"\nlife: {len(chosen)} cases", flush=True)
    grades = Counter(pool.map(attempt_case, chosen))
    print(", ".join(f"{name}: {count}" for name, count in grades.most_common()))
    return len(chosen) - grades["right"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m score", description=__doc__)
    parser.add_argument(
        "sets",
        nargs="*",
        default=[*NAMED_SETS, "6", "7", "8"],
        help=f"any of: {'; '.join(NAMED_SETS)}; a seed (all, with the seeds 6 to 8)",
    )
    parser.add_argument("--only", default="", help="a pattern for the names of the scenarios")
    parser.add_argument("--jobs", type=int, default=2, help="how many scenarios run at once (2)")
    parser.add_argument("--looks", type=int, default=10, help="at each healthy job (10)")
    chosen = parser.parse_args()
    for name in chosen.sets:
        if name not in NAMED_SETS and not name.isdecimal():
            parser.error(f"no set {name}; give a number, or one of {', '.join(NAMED_SETS)}")
    for version in wheels.TESTED:
        wheels.nccl_library(version)  # one at a time, before the jobs start

    failures = 0
    with ThreadPoolExecutor(chosen.jobs) as pool:
        for name in chosen.sets:
            if name == "healthy":
                failures += look_at_healthy_jobs(chosen.only, chosen.looks)
                continue
            if name in speed.SETS:
                failures += speed.SETS[name](chosen.only, keep)
                continue
            if name in pytorch.SETS:
                failures += pytorch.score(name, chosen.only, pool)
                continue
            if name == "endings":
                failures += endings.score(chosen.only, pool)
                continue
            if name == "life":
                failures += score_life(chosen.only, pool)
                continue
            every = scenarios.fixed() if name == "fixed" else scenarios.seeded(int(name))
            title = name if name == "fixed" else f"seed-{name}"
            failures += score(title, [e for e in every if re.search(chosen.only, e.name)], pool)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
