"""`serve` on a full node, and with a job that stands still."""

import contextlib
import http.client
import os
import re
import signal
import socket
import time

import pytest
import rig
import tool
from exporter import Exporter, Metrics
from rig import SOCKET_RING, Job

CLIENTS = 32


@pytest.fixture(scope="module")
def full_node(nccl):
    """A job at rest that has made 1,440 kinds of call, and the exporter that saw them all."""
    work = {"ops": ["AllReduce", "AllGather", "ReduceScatter"], "types": ["float32", "int8"]}
    with Job(
        nccl, ranks=8, hold="run", one_stream=True, **rig.crowd(30, used=30), **work, **SOCKET_RING
    ) as job:
        job.wait_held("run")
        with Exporter("-p", job.pid, "--exact") as exporter:
            exporter.wait_probed(job.pids)
            job.pause(2, wait=False)
            job.release("run")
            job.pause(2)
            time.sleep(0.5)  # a scrape may be answered from a reading that is 0.2 s old
            yield job, exporter


def test_every_call_of_a_full_node_is_exported(full_node):
    job, exporter = full_node
    comms, metrics = job.comms(), exporter.scrape()
    made = {
        (str(job.pids[each.rank]), comms[each.rank][each.comm].hash, each.op, each.type): each.calls
        for each in job.issued()
    }
    exported = {
        tuple(sample.labels.get(key) for key in ("pid", "comm", "op", "datatype")): sample.value
        for sample in metrics.select("coll_calls_total")
    }
    assert len(exported) == len(made) == 8 * 30 * 3 * 2
    assert exported == made
    assert metrics.sum("left_out_total") == metrics.sum("lost_events_total") == 0


def test_many_clients_get_a_large_page_at_once(full_node):
    _, exporter = full_node
    whole = exporter.scrape()
    assert len(whole.text) > 1 << 20
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(socket.socket()) for _ in range(CLIENTS)]
        for client in clients:
            # With a small window, the page stays with the exporter until the client reads it.
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
            client.settimeout(60)
            client.connect(("127.0.0.1", int(exporter.address.rpartition(":")[2])))
        for client in clients:
            client.sendall(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
        pages = []
        for client in clients:
            with contextlib.suppress(OSError, http.client.HTTPException):
                answer = stack.enter_context(http.client.HTTPResponse(client))
                answer.begin()
                pages.append(answer.read().decode())
    assert len(pages) == CLIENTS
    series = {page.count("\nncclbpf_coll_calls_total{") for page in pages}
    assert series == {len(whole.select("coll_calls_total"))}
    assert Metrics(pages[0]).sum("coll_calls_total") == whole.sum("coll_calls_total")


def test_each_stall_is_diagnosed_once_in_the_log(nccl):
    """Nobody scrapes, so the exporter has to notice by itself."""
    with Job(nccl, ranks=3, gap_us=5000, hang=(2, 10), hold="run", **SOCKET_RING) as job:
        job.wait_held("run")
        job.pause(5, wait=False)
        job.release("run")
        job.pause(5)
        with Exporter("-p", job.pid, "--stuck-after", 1) as exporter:

            def verdicts():
                return re.findall(r"([a-z-]+): rank (\d+) \(.*?pid (\d+)", exporter.messages())

            time.sleep(2)
            assert verdicts() == [], "a job with nothing to do is not stuck"

            job.resume()
            tool.wait_until(verdicts, "the first verdict")
            time.sleep(3)
            first = ("not-launched", "2", str(job.pids[2]))
            assert verdicts() == [first]

            job.heal()
            job.wait_for(110)
            os.kill(job.pids[1], signal.SIGSTOP)
            tool.wait_until(lambda: len(verdicts()) > 1, "the second verdict")
            assert verdicts() == [first, ("stopped", "1", str(job.pids[1]))]
            assert exporter.stop() == 0
