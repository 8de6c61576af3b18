"""What a paced PyTorch job's step loses under each tracer, in interleaved stretches of one run.

Each round gives every case one stretch, in a new random order. A case's loss is its mean step over
the untraced one of the same round. One case traces nothing either, and so shows the noise.
"""

import contextlib
import math
import random
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator

import torch_pace
from exporter import Exporter
from pythons.checks import PY_SPY
from tool import BUILD
from torch_rig import Job
from tracing import Attach, total

from bench.table import Row

# A trainer that mostly computes, as large ones do.
USUAL = torch_pace.Pace(compute_ms=320, accumulate=4, layer_calls=1, buckets=(1 << 18, 1 << 18))
# A fifth of this step is work of the rig's CPUs. It is more sensitive, and so to noise as well.
BUSY = torch_pace.Pace(compute_ms=40, accumulate=8, layer_calls=1, buckets=(1 << 18, 1 << 18))
PLUGIN = BUILD / "tests/rig/libnccl-profiler-count.so"
STRETCH_SECONDS = 2  # `serve` opens one window in this time
SETTLING_SECONDS = 1
ROUNDS = 20
MOST_HALF_WIDTH = 0.25  # in percent, so that 0.5 % and nothing cannot both lie in the interval

Case = Callable[[Job], contextlib.AbstractContextManager[None]]


@contextlib.contextmanager
def untraced(job: Job) -> Iterator[None]:
    yield


@contextlib.contextmanager
def serving(job: Job) -> Iterator[None]:
    pids = ",".join(map(str, job.pids))
    with (
        tempfile.TemporaryDirectory() as folder,
        Exporter("-p", pids, "--record", folder) as exporter,
    ):
        exporter.wait_probed(job.pids)
        yield
        assert exporter.scrape().sum("rank_samples_total")


@contextlib.contextmanager
def attached(job: Job) -> Iterator[None]:
    with Attach("-p", ",".join(map(str, job.pids))) as tracer:
        tracer.wait_armed(job.ranks)
        yield
        assert total(tracer.stop(), "coll.calls")


def switch_plugin(job: Job, is_on: bool) -> list[int]:
    """Gives how many collectives it has heard of on each rank since the last switch."""
    job.stop()
    heard = job.ask_all("switch_plugin", is_on)
    job.start("paced")
    return heard


@contextlib.contextmanager
def with_plugin(job: Job) -> Iterator[None]:
    """It is loaded throughout, and asks for events only here."""

    assert not any(switch_plugin(job, True))
    yield
    assert all(switch_plugin(job, False))


@contextlib.contextmanager
def spied(job: Job) -> Iterator[None]:
    """With its defaults: 100 samples a second, each of which stops the process."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        for pid in job.pids:
            command = [str(PY_SPY), "record", f"--pid={pid}", f"--output={folder}/{pid}.svg"]
            spy = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            )
            stack.callback(spy.communicate)
            stack.callback(spy.send_signal, signal.SIGINT)
            assert spy.stdout and b"Sampling" in spy.stdout.readline()
        yield


CASES: dict[str, tuple[Case, float | None]] = {
    "nothing, again": (untraced, None),
    "serve --record": (serving, 0.25),
    "attach": (attached, None),
    "a counting profiler plugin": (with_plugin, None),
    "py-spy record": (spied, None),
}


def mean_step(job: Job, case: Case) -> float:
    """By the job's own clock. The mean, since a tracer may hold up only some of the steps."""
    with case(job):
        began = time.monotonic() + (0.2 if case is untraced else SETTLING_SECONDS)
        time.sleep(began + STRETCH_SECONDS - time.monotonic())
        ends = [
            end
            for end, _ in job.ask_all("take_steps")[0]
            if began <= end <= began + STRETCH_SECONDS
        ]
    return float((ends[-1] - ends[0]) / (len(ends) - 1))


def half_width(losses: list[float]) -> float:
    """Of the 95 % interval of their mean. Student's t is good to 1 % from ten values on."""
    return (1.96 + 2.6 / (len(losses) - 1)) * statistics.stdev(losses) / math.sqrt(len(losses))


def losses_at(pace: torch_pace.Pace, has_targets: bool) -> list[Row]:
    losses: dict[str, list[float]] = {name: [] for name in CASES}
    plain: list[float] = []
    chance = random.Random(1)
    with Job(ranks=2, gpus=1, pause=0, env={"NCCL_PROFILER_PLUGIN": str(PLUGIN)}) as job:
        torch_pace.start(job, pace)
        switch_plugin(job, False)
        for _ in range(ROUNDS):
            order = chance.sample([*CASES.items(), ("", (untraced, None))], len(CASES) + 1)
            steps = {name: mean_step(job, case) for name, (case, _) in order}
            plain.append(steps[""])
            for name in CASES:
                losses[name].append(100 * (steps[name] / steps[""] - 1))
    rows = [
        Row("the step, untraced", 1000 * statistics.mean(plain), "ms", note=f"{len(plain)} rounds")
    ]
    for name, (_, limit) in CASES.items():
        mean, width = statistics.mean(losses[name]), half_width(losses[name])
        interval = f"95 %: {mean - width:+.2f} to {mean + width:+.2f}"
        rows.append(
            Row(f"longer under {name}", mean, "%", limit if has_targets else None, interval)
        )
    width = half_width(losses["serve --record"])
    return [
        *rows,
        Row("half the interval of serve", width, "%", MOST_HALF_WIDTH if has_targets else None),
    ]


def run() -> list[Row]:
    return losses_at(USUAL, has_targets=True) + losses_at(BUSY, has_targets=False)
