"""Grades an answer against the fault that was planted."""

from dataclasses import dataclass, field
from typing import Literal

from score.scenarios import Scenario

# right: the very rank or link. host: only its host. vague: it is among several candidates, or a
# fault is seen and nobody is named. silent: no fault is reported. wrong: another kind of fault, or
# only others are named.
Grade = Literal["right", "host", "vague", "silent", "wrong"]
GRADES: tuple[Grade, ...] = ("right", "host", "vague", "silent", "wrong")
LINK_VERDICTS = ("network-stalled", "proxy-error")


@dataclass
class Answer:
    """What a tool says. Ranks are the job's, and a host is its number."""

    kind: str | None  # None from a tool that names ranks and no kind of fault
    fault: bool
    culprits: list[int] = field(default_factory=list)
    hosts: list[int] = field(default_factory=list)  # that are culprits by themselves
    candidates: list[int] = field(default_factory=list)

    def __str__(self) -> str:
        parts = {"culprits": self.culprits, "hosts": self.hosts, "candidates": self.candidates}
        return " ".join([self.kind or "-", *(f"{k}={v}" for k, v in parts.items() if v)])


def grade(scenario: Scenario, answer: Answer, gpus: int) -> Grade:
    """`gpus` is how many a host has."""
    rank, named = scenario.rank, answer.culprits + answer.candidates
    if rank is None:
        if answer.fault or named or answer.hosts:
            return "wrong"
        return "vague" if answer.kind == "inconclusive" else "right"
    if not answer.fault:
        return "silent"
    if answer.kind not in (scenario.wanted, "inconclusive", None):
        return "wrong"
    if answer.hosts:
        return "host" if answer.hosts == [rank // gpus] and not answer.culprits else "wrong"
    if answer.culprits == [rank]:
        return "right"
    if rank in answer.culprits and len(answer.culprits) == 2:
        (other,) = set(answer.culprits) - {rank}
        crosses = other // gpus != rank // gpus and scenario.peer in (None, other)
        if scenario.wanted in LINK_VERDICTS and crosses:
            return "right"
    # Whoever is named as a culprit may be drained, so none may be on another host.
    if any(culprit // gpus != rank // gpus for culprit in answer.culprits):
        return "wrong"
    return "vague" if rank in named or not named else "wrong"
