"""`serve` on real NCCL, and under clients that are slow, many or wrong."""

import contextlib
import re
import socket
import subprocess
import time
import urllib.error
from pathlib import Path

import pytest
import tool
from exporter import Exporter
from rig import SOCKET_RING, Job


@pytest.fixture(scope="module")
def idle(root):
    """An exporter with nothing to trace."""
    with subprocess.Popen(["sleep", "1000"]) as target:
        with Exporter("-p", target.pid) as exporter:
            yield exporter
        target.kill()


def connect(exporter):
    return socket.create_connection(("127.0.0.1", int(exporter.address.rpartition(":")[2])), 60)


def ask(exporter, request):
    with connect(exporter) as client:
        client.sendall(request)
        return client.makefile("rb").read()


@contextlib.contextmanager
def stalled_clients(exporter):
    with contextlib.ExitStack() as stack:
        for request in [b"GET /metrics HTTP/1.1\r\n\r\n", b"GET /metr"] * 20:
            stack.enter_context(connect(exporter)).sendall(request)
        yield


def start_traced(job, exporter):
    """Lets a job that is held at "init" go, once all its probes are in."""
    exporter.scrape_until(
        lambda m: all(m.sum("covered_seconds_total", pid=pid) for pid in job.pids), "the probes"
    )
    job.release("init")


@pytest.fixture(scope="module")
def finished(nccl):
    """The truth about a whole job with two communicators, and the scrapes taken while it ran.

    The exporter starts before NCCL is loaded, and has clients that never read or never finish.
    """
    options = {"comms": ["world", "split"], "ops": ["AllReduce", "AllGather"], "gap_us": 2000}
    env = {"SLURM_JOB_ID": 'a"b\\c\n{d}', "SLURM_STEP_ID": "3"}
    with Job(
        nccl, iters=60, plugin=True, hold=["load", "init"], env=env, **options, **SOCKET_RING
    ) as job:
        job.wait_held("load")
        with Exporter("-p", job.pid, "--exact") as exporter, stalled_clients(exporter):
            job.release("load")
            start_traced(job, exporter)
            scrapes = []
            exporter.scrape_until(
                lambda m: scrapes.append(m) or not m.select("library_info"), "the job's end"
            )
            yield job.pids, job.wait(), scrapes
            assert exporter.stop() == 0


def test_the_counters_equal_the_plugins_and_the_calls_that_were_made(finished):
    pids, truth, scrapes = finished
    last = scrapes[-1]
    for rank, pid in enumerate(pids):
        threads = [thread for thread in truth.plugin if thread.rank == rank]
        ops = sum(thread.ops for thread in threads)
        assert last.sum("proxy_ops_total", pid=pid) == ops > 0
        assert last.sum("net_ops_total", pid=pid) == last.sum("peer_ops_total", pid=pid) == ops
        assert last.sum("net_op_duration_seconds_bucket", pid=pid, le="+Inf") == ops
        assert last.sum("proxy_sleeps_total", pid=pid) == sum(thread.sleep for thread in threads)
        links = [link for thread in threads for link in thread.links]
        assert last.sum("net_bytes_total", pid=pid) == sum(link.bytes for link in links)
        for op in "AllReduce", "AllGather":
            issued = [each for each in truth.issued if (each.rank, each.op) == (rank, op)]
            assert last.sum("coll_calls_total", pid=pid, op=op) == sum(i.calls for i in issued)
            assert last.sum("coll_bytes_total", pid=pid, op=op) == sum(i.bytes for i in issued)
        sizes = last.select("coll_size_bytes_bucket", pid=pid, op="AllReduce")
        below = {s.labels["le"] for s in sizes if not s.value}
        assert below == {"1024"}  # the payload is 4,096 bytes


def test_no_counter_goes_back_or_vanishes_as_threads_and_the_job_end(finished):
    before = {}
    for scrape in finished[2]:
        now = {
            (s.name, str(s.labels)): s.value
            for s in scrape.samples
            if s.name.endswith(("_total", "_bucket", "_count", "_sum"))
        }
        assert all(now[series] >= value for series, value in before.items())
        before = now
    assert len(before) > 100


def test_promtool_accepts_every_scrape_with_a_hostile_job_name(finished):
    scrapes = finished[2]
    for text in {scrapes[0].text, scrapes[len(scrapes) // 2].text, scrapes[-1].text}:
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    labels = scrapes[0].select("library_info")[0].labels
    assert labels["job_id"] == 'a"b\\c\\x0a{d}'
    assert (labels["step"], labels["job_source"]) == ("3", "environment")
    assert not any("job" in sample.labels for sample in scrapes[-1].samples)


def test_the_manual_lists_exactly_the_metrics_that_are_exported(idle):
    exported = set(re.findall(r"^# TYPE (?:ncclbpf_)?(\w+)", idle.get("/metrics"), re.MULTILINE))
    page = (tool.ROOT / "docs/metrics.md").read_text().partition("## Rules")[0]
    cells = re.findall(r"^\| (.*?) \|", page.partition("## Metrics")[2], re.MULTILINE)
    with_record = {"unwritten_files"}  # test_recorder.py reads it
    assert exported | with_record == set(re.findall(r"`(\w+)", " ".join(cells)))


def test_a_hang_shows_its_age_and_series_retire_with_the_job(nccl):
    with Job(nccl, hang=(1, 20), **SOCKET_RING) as job:
        job.wait_stuck()
        with Exporter("-p", job.pid, "--keep", 1) as exporter:
            metrics = exporter.scrape_until(
                lambda m: m.sum("proxy_stuck_seconds", rank=0) > 1, "the hang"
            )
            assert [s.value for s in metrics.select("proxy_stuck_seconds", rank=1)] == [0]
            job.close()
            exporter.scrape_until(
                lambda m: not any("pid" in s.labels for s in m.samples), "the series to retire"
            )


def test_a_job_past_the_budget_shows_what_was_seen_and_its_coverage(nccl):
    with Job(nccl, **SOCKET_RING) as job:
        job.wait_for(3)
        with Exporter("-p", job.pid, "--budget", 0.02) as exporter:
            metrics = exporter.scrape_until(
                lambda m: 0 < 2 * m.sum("covered_seconds_total") < m.sum("traced_seconds_total"),
                "windows",
            )
    # The states hold what was seen, and no estimate.
    assert 0 < metrics.sum("proxy_seconds_total") <= 1.05 * metrics.sum("covered_seconds_total")


def test_a_mismatch_is_exported(nccl):
    with Job(
        nccl, keep_going=True, wrong_type=(1, 10), gap_us=2000, hold="init", **SOCKET_RING
    ) as job:
        job.wait_held("init")
        with Exporter("-p", job.pid, "--exact") as exporter:
            start_traced(job, exporter)
            metrics = exporter.scrape_until(lambda m: m.select("coll_mismatches_total"), "it")
            comm = job.comms()[0][0].hash
    assert metrics.sum("coll_mismatches_total", op="AllReduce", comm=comm) == 1


def test_routes(idle):
    assert idle.get("/healthz") == "ok\n"
    assert "ncclbpf_budget_ratio 0.0025\n" in idle.get("/metrics?x=1")
    with pytest.raises(urllib.error.HTTPError, match="404"):
        idle.get("/")
    head = ask(idle, b"HEAD /metrics HTTP/1.1\r\n\r\n")
    assert b" 200 " in head and b"version=0.0.4" in head and head.endswith(b"\r\n\r\n")
    assert b" 501 " in ask(idle, b"POST /metrics HTTP/1.1\r\nContent-Length: 0\r\n\r\n")
    assert b" 400 " in ask(idle, b"nonsense\r\n\r\n")


def test_a_burst_of_scrapes_is_answered_from_few_readings(idle):
    began = time.monotonic()
    pages = {idle.get("/metrics") for _ in range(200)}  # each reading has its own CPU time
    assert len(pages) <= 2 + 5 * (time.monotonic() - began)


def test_silent_clients_are_dropped_and_shut_nobody_out(idle):
    folder = Path(f"/proc/{idle.process.pid}/fd")
    usual = len(list(folder.iterdir()))
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(connect(idle)) for _ in range(300)]
        for client in clients[-10:]:
            client.sendall(b"GET /metrics HT")
        assert idle.get("/healthz") == "ok\n"
        assert clients[0].recv(1) == b""
        tool.wait_until(lambda: len(list(folder.iterdir())) <= usual + 64, "the limit to hold")
    tool.wait_until(lambda: len(list(folder.iterdir())) <= usual, "the descriptors to close")


@pytest.mark.parametrize(
    "start", [b"GET /metrics HTTP/1.1\r\nX: ", b"GET /metrics HTTP/1.1\r\n\r\n"]
)
def test_a_client_that_sends_without_end_is_cut_off(idle, start):
    before = idle.scrape().sum("process_resident_memory_bytes")
    with connect(idle) as client, pytest.raises(ConnectionError):
        client.sendall(start)
        for _ in range(1000):
            client.sendall(b"x" * (1 << 20))
    status = Path(f"/proc/{idle.process.pid}/status").read_text()
    assert 1024 * int(re.search(r"VmRSS:\s*(\d+)", status)[1]) < before + (4 << 20)


def test_it_listens_only_on_loopback_unless_told_otherwise(idle):
    with Exporter("-p", idle.process.pid, listen=None, prefix=["unshare", "--net"]) as exporter:
        sockets = Path(f"/proc/{exporter.process.pid}/net/tcp").read_text().splitlines()[1:]
        assert [line.split()[1] for line in sockets] == [f"0100007F:{9757:04X}"]


def test_it_listens_on_ipv6(idle):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this host has no IPv6 loopback")
    with Exporter("-p", idle.process.pid, listen="[::1]:0") as exporter:
        assert exporter.address.startswith("[::1]:") and exporter.get("/healthz") == "ok\n"


def test_a_port_in_use_is_an_error_with_a_remedy(idle):
    done = tool.run("serve", "--listen", idle.address, "-p", idle.process.pid, status=1)
    assert "Address already in use" in done.stderr and "--listen" in done.stderr


@pytest.mark.parametrize("address", ["9757", "127.0.0.1", "127.0.0.1:99999", "::1:9757", ""])
def test_an_address_without_its_form_is_a_usage_error(address):
    assert "127.0.0.1:9757" in tool.run("serve", "--listen", address, status=2).stderr
