"""The faults that are planted in PyTorch jobs, and how an answer about one is graded."""

from dataclasses import dataclass, field
from typing import Any

from torch_faults import FAULTS

from score.grade import Answer, Grade

# "2x2" is two nodes of two GPUs.
SHAPES: dict[str, dict[str, Any]] = {"1x4": dict(ranks=4, gpus=4), "2x2": dict(ranks=4, gpus=2)}
HARDWARE_VERDICTS = ("gpu-stalled", "network-stalled", "proxy-error")
PROGRAM_VERDICTS = ("not-launched", "mismatch", "deadlock")


@dataclass(frozen=True)
class Case:
    """`fault` is one of FAULTS, "killed" or "healthy". `options` are those of its job."""

    fault: str
    rank: int | None = None
    workload: str | None = None
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        options = [str(name if value is True else value) for name, value in self.options.items()]
        rank = None if self.rank is None else f"rank{self.rank}"
        return ".".join(filter(None, [self.fault, self.workload, rank, *options]))

    @property
    def is_at_start(self) -> bool:
        return self.fault in FAULTS and not FAULTS[self.fault].workload

    @property
    def needs_own_job(self) -> bool:
        return self.is_at_start or bool(self.options)


CASES = [
    *(Case("healthy", None, each) for each in ("mesh", "ahead", "pipeline", "ddp", "fsdp", "idle")),
    Case("sleep", 3),
    Case("sleep", 0, "ddp"),
    Case("sleep", 2, "fsdp"),
    Case("sleep", 1, "pipeline"),
    Case("spin", 1),
    Case("read", 2),
    Case("lock", 0),
    Case("worker", 1),
    Case("gpu", 3),
    Case("gpu", 0, "all-reduce"),
    Case("gpu", 1, "ddp"),
    Case("gpu", 2, "alone"),
    Case("gpu-upload", 2),
    Case("gpu-ahead", 1),
    Case("skip", 2),
    Case("extra", 0),
    Case("late-group", 1),
    Case("wrong-shape", 2),
    Case("other-collective", 1),
    Case("swap", 3),
    Case("send-send", 3),
    Case("exception", 1),
    # torchrun would end the dead rank's neighbours.
    Case("killed", 2, options={"launcher": "slurm"}),
    Case("late-init", 0),
    Case("late-init", 3, options={"lazy": True}),
    Case("late-init", 0, options={"launcher": "slurm"}),
    Case("late-init", 2, options={"launcher": "spawn"}),
    Case("late-import", 1),
    Case("late-import", 0, options={"launcher": "mpi"}),
]
# Those that are also left to run into PyTorch's timeout: each kind of fault once.
TIMED_OUT = list({case.fault: case for case in reversed(CASES) if case.rank is not None}.values())
TIMED_OUT.reverse()


def grade(case: Case, answer: Answer) -> Grade:
    """Ranks are the trainer's. A tool that names no kind of fault is graded on its ranks alone."""
    named = answer.culprits + answer.candidates
    if case.rank is None:
        if answer.fault or named or answer.hosts:
            return "wrong"
        return "vague" if answer.kind == "inconclusive" else "right"
    if not answer.fault:
        return "silent"
    if answer.kind in (PROGRAM_VERDICTS if case.fault.startswith("gpu") else HARDWARE_VERDICTS):
        return "wrong"
    # Nothing at run time says which of two ranks that both send should have received.
    guilty = {case.rank, case.rank ^ 1} if case.fault == "send-send" else {case.rank}
    if answer.culprits and set(answer.culprits) <= guilty:
        return "right"
    if answer.culprits:
        return "vague" if case.rank in answer.culprits and answer.kind == "deadlock" else "wrong"
    return "vague" if case.rank in named or not named else "wrong"
