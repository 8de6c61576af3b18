"""A rank whose memory cannot be read for a long time must not look healthy."""

import time

import pytest
from exporter import Exporter
from libraries.plans import plan
from rig import SOCKET_RING, Job
from tracing import Attach, noted
from wedge import Wedge


@pytest.fixture
def wedging(nccl, tmp_path):
    """A job at rest, and a context in which its rank 0 is wedged."""
    layout = plan(nccl)["layout"]
    with Wedge(tmp_path) as wedge:
        if not wedge.path:
            pytest.skip("needs FUSE")
        with Job(nccl, map_file=wedge.path, **SOCKET_RING) as job:
            job.pause(3)
            yield job, wedge.holding(job.pids[0], job.comms()[0][0].address, layout)


def test_attach_has_a_note_for_the_wedged_rank_alone(wedging):
    job, wedged = wedging
    with Attach("-p", job.pid, "--exact") as tracer:
        tracer.wait_armed(2)
        with wedged:
            time.sleep(3.5)
            # A thread that waits for FUSE cannot be ended, so the process outlasts its result.
            tracer.process.terminate()
            tracer.wait_until(lambda: tracer.records("run"), "its result", 15)
        records = tracer.wait()
    assert noted(records, "sampler-blocked") == {job.pids[0]}


def test_serve_exports_the_blocked_time_in_place_of_the_stuck_time(wedging):
    job, wedged = wedging
    blocked, other = job.pids

    def both_are_sampled(metrics):
        stuck = all(metrics.select("proxy_stuck_seconds", pid=pid) for pid in job.pids)
        return stuck and not metrics.sum("sampler_blocked_seconds")

    with Exporter("-p", job.pid, "--exact") as exporter:
        exporter.wait_probed(job.pids)
        exporter.scrape_until(both_are_sampled, "the first samples")
        with wedged:
            time.sleep(3.5)
            metrics = exporter.scrape_until(
                lambda m: m.sum("sampler_blocked_seconds", pid=blocked) > 0, "the blocked time", 10
            )
        assert not metrics.select("proxy_stuck_seconds", pid=blocked)
        assert metrics.select("proxy_stuck_seconds", pid=other)
        assert not metrics.sum("sampler_blocked_seconds", pid=other)
        exporter.scrape_until(both_are_sampled, "the samples to resume")
