"""Runs one scenario: plants its fault, waits for it to strike, and asks both tools."""

import os
import signal
import time
from dataclasses import dataclass

import wheels
from rig import Job

from score import answers, ras
from score.grade import Answer, Grade, grade
from score.scenarios import Scenario

WAIT_SECONDS = 2
TRACE_SECONDS = 3
SIGNALS = {"stopped": signal.SIGSTOP, "killed": signal.SIGKILL}


@dataclass
class Outcome:
    scenario: Scenario
    answer: Answer
    grade: Grade
    ras_grade: Grade
    evidence: str  # what ncclbpf printed on the nodes

    @property
    def calls_a_hang_healthy(self) -> bool:
        hangs = self.scenario.wanted not in ("healthy", "straggler")
        return hangs and self.answer.kind == "healthy"


def _ask(scenario: Scenario, job: Job) -> tuple[Answer, str]:
    if scenario.wanted in ("healthy", "straggler"):
        job.wait_for(3)
        answer, summaries = answers.trace(job, TRACE_SECONDS, scenario.by_node)
        if scenario.wanted == "straggler" or answer.fault:
            return answer, summaries
    elif scenario.fault in SIGNALS:
        job.wait_for(scenario.at)
        os.kill(job.pids[scenario.rank or 0], SIGNALS[scenario.fault])
        job.wait_stuck(planted=False)
    else:
        job.wait_stuck(timeout=60)
    if scenario.wanted == "proxy-error":
        time.sleep(0.7)  # for the adapter's retries to run out
    return answers.diagnose(job, WAIT_SECONDS)


def run(scenario: Scenario, with_ras: bool = True) -> Outcome:
    options, port = scenario.options(), ras.free_port()
    with Job(wheels.nccl_library(scenario.version), ras_port=port, **options) as job:
        answer, evidence = _ask(scenario, job)
        theirs = ras.ask(port, job.pids) if with_ras else Answer(None, False)
    ours, ras_grade = (grade(scenario, each, options["gpus"]) for each in (answer, theirs))
    return Outcome(scenario, answer, ours, ras_grade, evidence)
