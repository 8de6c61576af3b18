"""Runs the sets on slow jobs, one job at a time, as they measure times. Each counts failures."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from score.speed import baseline, causes, links, steps

Keep = Callable[[str, str], None]
SECONDS = 10
EVEN_LOOKS, EVEN_SECONDS = 10, 3


def summarise(title: str, grades: Counter[str]) -> None:
    print(f"{title}: " + ", ".join(f"{name}: {count}" for name, count in grades.most_common()))


def slow_links(only: str, keep: Keep) -> int:
    """One silence in twenty is allowed."""
    grades: Counter[str] = Counter()
    for case in (case for case in links.SLOW if re.search(only, case.name)):
        for grade, said, summaries in links.looks(case, SECONDS):
            keep(f"links.{case.name}", summaries)
            print(f"{grade:7}{case.name:24}{said}", flush=True)
            grades[grade] += 1
    summarise("Slow links", grades)
    return grades["wrong"] + max(0, grades["silent"] - grades.total() // 20)


def even_links(only: str, keep: Keep) -> int:
    grades: Counter[str] = Counter()
    for case in (case for case in links.EVEN if re.search(only, case.name)):
        for grade, said, summaries in links.looks(case, EVEN_SECONDS, EVEN_LOOKS):
            grades[grade] += 1
            if grade != "right":
                keep(f"even-links.{case.name}", summaries)
                print(f"{grade:7}{case.name:24}{said}", flush=True)
    summarise("Even links", grades)
    return grades["wrong"]


def measures(only: str) -> Iterator[steps.Measure]:
    for name in steps.RIG_JOBS:
        if re.search(only, f"step {name}"):
            yield steps.rig_step(name, SECONDS)
    paces = [name for name in steps.STEP_PACES if re.search(only, f"step torch-{name}")]
    timed = [name for name in steps.BUSBW_PACES if re.search(only, f"busbw {name}")]
    if paces or timed:
        with steps.torch_job() as job:
            for name in timed:
                yield from steps.torch_busbw(job, name, SECONDS)
            for name in paces:
                yield steps.torch_step(job, name, SECONDS)


def step_times(only: str, _: Keep) -> int:
    grades: Counter[str] = Counter()
    for each in measures(only):
        grade = "right" if each.is_right else "wrong" if each.ours else "silent"
        print(f"{grade:7}{each.name:36}{each.own:12.4g}{100 * each.error:+8.2f} %", flush=True)
        grades[grade] += 1
    summarise("Steps and bandwidths", grades)
    return grades.total() - grades["right"]


def late_causes(only: str, keep: Keep) -> int:
    grades: Counter[str] = Counter()
    with steps.torch_job() as job:
        for name, case in causes.CASES.items():
            if re.search(only, name):
                found, summaries = causes.look(job, case, SECONDS)
                keep(f"causes.{name}", summaries)
                grade = causes.grade(case, found)
                print(f"{grade:7}{name:16}" + " | ".join(f["summary"] for f in found), flush=True)
                grades[grade] += 1
    summarise("Causes of lateness", grades)
    return grades.total() - grades["right"]


def comparisons(only: str, keep: Keep) -> int:
    grades: Counter[str] = Counter()
    before = baseline.trace({}, SECONDS)
    keep("baseline.before", before)
    for name, case in baseline.CASES.items():
        if re.search(only, name):
            after = baseline.trace(case.options, SECONDS)
            keep(f"baseline.{name}", after)
            grade, said = baseline.grade(case, baseline.compare(before, after))
            print(f"{grade:7}{name:16}{said}", flush=True)
            grades[grade] += 1
    summarise("Comparisons", grades)
    return grades.total() - grades["right"]


SETS = {
    "links": slow_links,
    "even-links": even_links,
    "steps": step_times,
    "causes": late_causes,
    "baseline": comparisons,
}
