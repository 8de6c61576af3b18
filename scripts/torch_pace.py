"""Orders for the paced trainer, tests/torch/paced.py, and what it measures of itself."""

import dataclasses
import itertools
import statistics
from dataclasses import dataclass

from torch_faults import TRAINER
from torch_rig import Job


@dataclass(frozen=True)
class Pace:
    compute_ms: float = 100  # on the GPU, in each step
    buckets: tuple[int, ...] = (1 << 20,)  # bytes of each call that ends a step
    op: str = "AllReduce"
    accumulate: int = 1  # batches in a step
    layer_calls: int = 0  # small calls in each batch, as tensor parallelism makes
    log_every: int = 0  # steps between calls that reduce one number
    mesh: bool = False  # groups of two for the layers' calls, and the buckets across them
    workers: bool = False  # the batches come from a DataLoader's process
    timed: bool = False  # the buckets wait for the computing, so that they are timed alone
    late: str | None = None  # "gpu", "gc", or the name in a `# late:` comment
    late_rank: int = 0
    late_ms: float = 0
    late_once: int | None = None  # the one step in which it is late


@dataclass(frozen=True)
class OwnClock:
    """In seconds."""

    step: float  # the median
    call: float  # the mean, of the rank that came last each time


def start(job: Job, pace: Pace) -> None:
    """The job runs on at this pace, with its clock started anew."""
    job.stop()
    job.set_orders(pace=dataclasses.asdict(pace))
    job.run("paced", 2)
    job.start("paced")
    job.ask_all("take_steps")


def own_clock(job: Job) -> OwnClock:
    """Since the start. It stops the job, so that all ranks have the same last step."""
    job.stop()
    ranks = job.ask_all("take_steps")
    ends = [end for end, _ in ranks[0]]
    calls = zip(*([call for _, call in reversed(steps)] for steps in ranks), strict=False)
    return OwnClock(
        statistics.median(later - earlier for earlier, later in itertools.pairwise(ends)),
        statistics.mean(map(min, calls)),
    )


def late_line(name: str) -> int:
    lines = (TRAINER / "paced.py").read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if f"# late: {name}" in line)
    return number
