"""A tracer that is short of descriptors or threads says what it misses, and catches up later."""

import contextlib
import itertools
import resource
import signal
import time

import pytest
from rig import SOCKET_RING, Job
from synthetic import Synthetic
from tracing import Attach, cgroup, descriptors, noted, rows, select

EXCUSES = "not-examined", "not-traced", "probes-failed", "no-thread", "memory-unreadable"
# How many more it may have than it has before the job loads NCCL.
SHORTAGES = [("descriptors", 0), ("descriptors", 6), ("threads", 0), ("threads", 2)]


def limit_descriptors(pid, spare):
    """Gives the function that lifts the limit. The limit is on their numbers, which have gaps."""
    used, before = descriptors(pid), resource.prlimit(pid, resource.RLIMIT_NOFILE)
    free = (number for number in itertools.count() if number not in used)
    limit = next(itertools.islice(free, spare, None))
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, before[1]))
    return lambda: resource.prlimit(pid, resource.RLIMIT_NOFILE, before)


def limit_threads(folder, spare):
    (folder / "pids.max").write_text(str(int((folder / "pids.current").read_text()) + spare))
    return lambda: (folder / "pids.max").write_text("max")


@contextlib.contextmanager
def short_of(nccl, what, spare):
    """Gives a job that started during the shortage, its tracer, and the function that ends it."""
    with (
        cgroup("pids") as (folder, entering),
        Synthetic() as earlier,
        Job(nccl, ranks=4, rotate_late_ms=20, sparse=True, hold="load", **SOCKET_RING) as job,
    ):
        job.wait_held("load")
        arguments = "-p", f"{earlier.pid},{job.pid}", "--exact", "--per-thread", "-I", 250
        with Attach(*arguments, "--summary", prefix=entering) as tracer:
            tracer.wait_armed(1)
            time.sleep(0.3)  # what it needed only to start is given back
            if what == "threads":
                lift = limit_threads(folder, spare)
            else:
                lift = limit_descriptors(tracer.process.pid, spare)
            job.release("load")
            job.wait_for(40)
            assert tracer.process.poll() is None, tracer.messages()
            earlier.do("cycles", 7)

            def still_counts():
                return any(r["value"] for r in rows(tracer.records(), "proxy.ops", pid=earlier.pid))

            tracer.wait_until(still_counts, "the process that it had before")
            yield job, tracer, lift


def traced(job, records):
    """The pids whose probes have counted and whose memory has been sampled."""

    def having(name):
        return {row["pid"] for row in rows(records, name) if row["value"]}

    # `pace` records come only at the end. Until then, only the waits show that samples are taken.
    paced = {job.pids[pace["rank"]] for pace in select(records, "pace") if pace["seen"][1]}
    return having("proxy.ops") & (paced | having("wait.gpu") | having("wait.network"))


@pytest.mark.parametrize(("what", "spare"), SHORTAGES)
def test_each_rank_is_traced_or_has_a_note(nccl, what, spare):
    with short_of(nccl, what, spare) as (job, tracer, _):
        records = tracer.stop(how=signal.SIGTERM)
    assert set(job.pids) - traced(job, records) <= noted(records, *EXCUSES)


@pytest.mark.parametrize(("what", "spare"), SHORTAGES)
def test_every_rank_is_traced_once_the_shortage_ends(nccl, what, spare):
    with short_of(nccl, what, spare) as (job, tracer, lift):
        lift()
        tracer.wait_until(lambda: traced(job, tracer.records()) >= set(job.pids), "every rank", 20)
        tracer.stop()
