"""Checks ncclbpf on real NCCL jobs that share one GPU, and ends with a summary to send back.

Run it as root. The exit status is 0 if every check passed, 1 if one failed, and 3 if none failed
but some were unclear or could not run.
"""

import argparse
import contextlib
import os
import shutil
import signal
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

from runner import counts, hangs, incidents, machine, overhead, speed, stacks, summary
from runner.summary import Result
from runner.trial import INTERRUPTED, CannotRun, Failure, Timeout, Trial, Undecided

JOBS = "cuda", "pytorch"
# With less time left, a check would fail for lack of it.
LEAST_SECONDS = 20
NO_TIME = "no time was left; raise --time-limit"


@dataclass(frozen=True)
class Check:
    run: object
    jobs: tuple = JOBS
    needs_probes: bool = True


# In the order in which they run. PyTorch starts slowly, so its job leaves out some variants.
CHECKS = {
    "counts": Check(counts.counts),
    "graph": Check(counts.graph),
    "hang": Check(hangs.hang, ("cuda",), needs_probes=False),
    "hang-ll": Check(hangs.hang_ll, needs_probes=False),
    "stall": Check(hangs.stall, needs_probes=False),
    "stall-ll": Check(hangs.stall_ll, ("cuda",), needs_probes=False),
    "node-stall": Check(hangs.node_stall),
    "node-hang": Check(hangs.node_hang),
    "stacks": Check(stacks.stacks),
    "torch-state": Check(stacks.torch_state, ("pytorch",), needs_probes=False),
    "recorded-hang": Check(incidents.recorded_hang),
    "recorded-death": Check(incidents.recorded_death, ("cuda",)),
    "steps": Check(speed.steps, ("cuda",)),
    "late-rank": Check(speed.late_rank),
    "overhead": Check(overhead.overhead),
}


class Run:
    """Carries out the checks, whatever becomes of each."""

    def __init__(self, options):
        self.options, self.started = options, time.monotonic()
        self.versions, self.results = machine.host_versions(), []
        self.programs = {}  # by job; None for one that cannot run
        self.can_probe = True

    def seconds_left(self):
        return self.started + self.options.time_limit - time.monotonic()

    def attempt(self, name, action, more=0):
        """Gives the result of action(trial), which may take `more` seconds than other checks."""
        if Trial.interrupted:
            return Result(name, "not run", INTERRUPTED)
        if self.seconds_left() < LEAST_SECONDS:
            return Result(name, "not run", NO_TIME)
        start, folder = time.monotonic(), self.options.output / name.replace(" ", "-")
        limit = self.options.check_limit + more
        try:
            with Trial(folder, min(limit, self.seconds_left())) as trial:
                outcome, text = "pass", action(trial)
        except Timeout as timeout:
            was_cut = trial.seconds < limit
            outcome, text = (
                ("not run", f"{NO_TIME}; {timeout}") if was_cut else ("FAIL", str(timeout))
            )
        except Failure as failure:
            outcome, text = "FAIL", str(failure)
        except Undecided as doubt:
            outcome, text = "unclear", str(doubt)
        except CannotRun as lack:
            outcome, text = "not run", str(lack)
        except Exception as error:  # such as a record that lacks a field
            outcome, text = "FAIL", f"{type(error).__name__}: {error}"
            with contextlib.suppress(OSError):
                (folder / "traceback.txt").write_text(traceback.format_exc())
        return Result(name, outcome, text, time.monotonic() - start)

    def keep(self, result):
        self.results.append(result)
        with contextlib.suppress(OSError):  # the terminal may be gone
            print(f"{result.outcome:<8}{result.name}", file=sys.stderr, flush=True)

    def survey(self):
        for name, ask in ("version", machine.own_versions), ("driver", machine.driver_versions):
            self.attempt(name, lambda trial, ask=ask: self.versions.update(ask(trial)))
        self.keep(self.attempt("doctor", machine.doctor))
        self.can_probe = self.results[-1].outcome != "FAIL"

    def prepare(self, job):
        """A job that fails with no tracer says nothing about ncclbpf, so its checks are not run."""

        def try_alone(trial):
            program = machine.find_program(trial, job, self.options)
            self.versions.update(machine.try_job(trial, program))
            self.programs[job] = program

        # The first import of PyTorch may have to come from a file server.
        result = self.attempt(f"{job} alone", try_alone, self.options.check_limit)
        if result.outcome != "pass":
            self.programs[job] = None
            self.keep(
                Result(result.name, "not run", machine.with_remedy(result.text), result.seconds)
            )

    def check(self, name, job):
        check, title, options = CHECKS[name], f"{job} {name}", self.options
        if check.needs_probes and not self.can_probe:
            return Result(title, "not run", "it needs probes: see doctor")
        if job not in self.programs:
            self.prepare(job)
        if not self.programs[job]:
            return Result(title, "not run", f"see {job} alone")
        more = options.rounds * 3 * options.stretch if name == "overhead" else 0
        return self.attempt(
            title, lambda trial: check.run(trial, self.programs[job], options), more
        )


def seconds(text):
    if not 0 < float(text) < 1e6:
        raise argparse.ArgumentTypeError(f"{text} is not a number of seconds above 0")
    return float(text)


def setting(text):
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"{text} is not of the form NAME=VALUE")
    return name, value


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--job", choices=JOBS, action="append", help="only this job")
    add("--check", choices=CHECKS, action="append", metavar="NAME", help="only this: %(choices)s")
    add("--two-gpus", action="store_true", help="add node-hang, which takes a second GPU")
    add("--python", default=sys.executable, help="a Python that has PyTorch (this one)")
    add("--nccl", type=Path, help="for the CUDA job (this folder's, PyTorch's or the system's)")
    add("--env", type=setting, action="append", default=[], help="NAME=VALUE, for the ranks")
    add("--output", type=Path, help="a new folder for the results (ncclbpf-gpu-test-TIME)")
    add("--time-limit", type=seconds, default=540, help="seconds for the whole test (540)")
    add("--check-limit", type=seconds, default=60, help="seconds for one check (60)")
    add("--wait", type=seconds, default=3, help="seconds for which a hang is watched (3)")
    add("--rounds", type=int, default=12, help="of overhead's three stretches (12)")
    add("--stretch", type=seconds, default=1.5, help="seconds of each (1.5)")
    add("--max-slowdown", type=float, default=3, help="in percent (3)")
    options = parser.parse_args()

    names = options.check or [name for name in CHECKS if name != "node-hang"]
    names += ["node-hang"] * options.two_gpus
    options.plan = [
        (name, job)
        for name, check in CHECKS.items()
        for job in check.jobs
        if name in names and job in (options.job or JOBS)
    ]
    if not options.plan:
        parser.error("none of these checks runs on that job")
    if options.rounds < 2:
        parser.error("--rounds: an interval needs at least 2")
    if options.nccl and not options.nccl.is_file():
        parser.error(f"--nccl: {options.nccl} is no file; give the path of a libnccl.so.2")
    if not shutil.which(options.python):
        parser.error(f"--python: {options.python} is no program")
    if os.geteuid() != 0:
        parser.error("tracing needs root: run it with sudo")
    # The ranks run in another folder. A virtual environment's link must not be followed.
    options.python = os.path.abspath(shutil.which(options.python))
    options.nccl = options.nccl and options.nccl.absolute()
    default = time.strftime("ncclbpf-gpu-test-%Y%m%d-%H%M%S")
    options.output = Path(os.path.abspath(options.output or default))
    try:
        options.output.mkdir(parents=True)
    except OSError as error:
        parser.error(f"cannot make {options.output}: {error.strerror}; name another with --output")
    return options


def main():
    options = parse_options()
    run = Run(options)
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: setattr(Trial, "interrupted", True))
    run.survey()
    for name, job in options.plan:
        run.keep(run.check(name, job))
    text = summary.render(run.versions, run.results, time.monotonic() - run.started, options.output)
    try:
        summary.save(options.output, text)
    finally:
        print(f"\n{text}", end="")
    outcomes = {result.outcome for result in run.results}
    return 1 if "FAIL" in outcomes else 0 if outcomes == {"pass"} else 3


if __name__ == "__main__":
    sys.exit(main())
