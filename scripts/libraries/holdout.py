"""Tries each release as if it had just come out: `make check-derivation`.

The release is stripped, and ncclbpf is built with the table cut off before it. Its layout is
compared with the true one, and on this machine's architecture its verdicts on hung jobs are
compared with those of the whole table. Give versions to try only those.
"""

import platform
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import rig
import tool
from score import answers
from score.grade import Answer, grade
from score.scenarios import Scenario

from libraries.plans import RELEASES, Layout, architectures, before, builds, make, plan
from libraries.variants import stripped

# Each shape needs other members: both directions, PXN, LL's flags, trees, sends and receives.
SCENARIOS = [
    Scenario("4x1-tcp-ll", "stall-gpu", 2),
    Scenario("4x1-ib", "error12", 3),
    Scenario("2x2-ib", "no-call", 3),
    Scenario("2x2-tcp", "stall-link", 1, 2),
    Scenario("3x2-ib-tree", "stall-gpu", 2),
    Scenario("2x2-ib-uneven", "stall-gpu", 2),
]
WAIT_SECONDS = 1


@dataclass
class Comparison:
    right: list[str]
    wrong: list[str]
    left_out: list[str]


def compare(derived: Layout, true: Layout) -> Comparison:
    """Members are compared in offset and size, but for progressState, whose end nothing uses."""

    def is_right(name: str) -> bool:
        parts = 1 if name == "PROXY_PROGRESS" else 2
        return name in true and derived[name][:parts] == true[name][:parts]

    return Comparison(
        [name for name in derived if is_right(name)],
        [f"{name} {derived[name]}, not {true.get(name)}" for name in derived if not is_right(name)],
        [name for name in true if name not in derived],
    )


def verdicts(bare: Path, library: Path, scenario: Scenario, programs: list[Path]) -> list[Answer]:
    """What each build of ncclbpf says of one job. Only the rig is given the unstripped library."""
    with rig.Job(bare, debug_file=library, **scenario.options()) as job:
        job.wait_stuck(timeout=60)
        if scenario.wanted == "proxy-error":
            time.sleep(0.7)  # for the adapter's retries to run out
        return [answers.diagnose(job, WAIT_SECONDS, program)[0] for program in programs]


def try_verdicts(library: Path, bare: Path, version: str) -> tuple[int, list[str]]:
    """How many verdicts are the same, and those that name a wrong culprit."""
    same, wrong = 0, []
    held_out = make(before(version, "ncclbpf"))
    for scenario in SCENARIOS:
        known, derived = verdicts(bare, library, scenario, [tool.NCCLBPF, held_out])
        same += known == derived
        grades = [grade(scenario, each, scenario.options()["gpus"]) for each in (known, derived)]
        if known != derived or grades[0] != "right":
            print(f"  {scenario.name}: {known} ({grades[0]}); derived: {derived} ({grades[1]})")
        if known != derived and grades[1] == "wrong":
            wrong.append(f"{scenario.name}: {derived}")
    return same, wrong


def try_release(version: str) -> list[str]:
    faults, planner = [], make(before(version, "plan"))
    for arch in architectures(version):
        runs = arch == platform.machine()
        for library in builds(version, arch):
            with tempfile.TemporaryDirectory() as scratch:
                bare = stripped(library, arch, Path(scratch, library.name))
                began = time.monotonic()
                found = plan(bare, program=planner)
                seconds = time.monotonic() - began
                result = compare(found["layout"], plan(library)["layout"])
                line = f"{len(result.right)} right, {len(result.wrong)} wrong, in {seconds:.2f} s"
                if runs:
                    same, wrong = try_verdicts(library, bare, version)
                    line += f", {same} of {len(SCENARIOS)} verdicts the same"
                    result.wrong += wrong
                    runs = False
            left_out = found["no_layout"] or " ".join(result.left_out) or "nothing"
            print(f"{library.parents[3].name}: {line}; left out: {left_out}", flush=True)
            faults += [f"{version} {arch}: {fault}" for fault in result.wrong]
    return faults


def main() -> None:
    faults = [fault for version in sys.argv[1:] or RELEASES[1:] for fault in try_release(version)]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
