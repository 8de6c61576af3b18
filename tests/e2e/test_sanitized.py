"""The commands under ASan, UBSan and TSan, on real jobs. A report, a leak or an abort fails.

These builds also abort on a call that can block under the tracer's lock.
"""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import rig
import tool
from driven import GROUPS, traced_profiler
from exporter import Exporter
from rig import SOCKET_RING, Job
from test_rocm_extra import definitions
from test_top import Terminal
from tracing import Attach, rows, select, totals


@pytest.fixture(autouse=True, params=["asan", "tsan"])
def sanitized(request, monkeypatch, tmp_path):
    """Makes every helper run this build, and fails the test with whatever it has reported."""
    options = f"log_path={tmp_path}/report:handle_abort=1"
    monkeypatch.setattr(tool, "NCCLBPF", tool.BUILD / request.param / "ncclbpf")
    monkeypatch.setenv("ASAN_OPTIONS", f"{options}:detect_stack_use_after_return=1")
    monkeypatch.setenv("UBSAN_OPTIONS", f"{options}:print_stacktrace=1")
    monkeypatch.setenv("TSAN_OPTIONS", options)
    yield
    reports = "".join(path.read_text() for path in tmp_path.glob("report.*"))
    if reports:
        pytest.fail(reports, pytrace=False)


def counted(records, name):
    return sum(record["value"] or 0 for record in totals(records, name))


def wait_counted(tracer, name):
    tracer.wait_until(lambda: counted(tracer.records(), name), f"a count of {name}")


def test_attach_while_communicators_and_children_come_and_go(nccl, tmp_path):
    trace = tmp_path / "trace"
    churn = {"recreate": 20, "loaders": 2, "fork_ms": 100, "gap_us": 2000, **rig.crowd(2, used=2)}
    with Job(nccl, **churn, **SOCKET_RING) as job:
        job.wait_for(1)
        with Attach("-p", job.pid, "-I", 100, "--summary", "--trace", trace) as tracer:
            wait_counted(tracer, "coll.calls")
            job.wait_for(job.progress()[0].completed + 100)
            job.finish()
            records = tracer.wait()
    assert counted(records, "net.ops")
    assert len({each["comm"] for each in totals(records, "coll.calls") if "comm" in each}) > 2
    assert trace.stat().st_size > 1000


def test_attach_to_many_communicators_in_windows(nccl):
    with Job(nccl, ops=["AllReduce", "SendRecv"], **rig.crowd(9, used=6), **SOCKET_RING) as job:
        job.wait_for(3)
        with Attach("-p", job.pid, "-I", 300, "--per-thread", "--budget", 0.2) as tracer:
            wait_counted(tracer, "coll.calls")
            time.sleep(2)
            records = tracer.stop()
    assert {each["pid"] for each in rows(records, "coll.calls")} == set(job.pids)


def test_ranks_are_killed_under_attach(nccl, tmp_path):
    with Job(nccl, ranks=3, keep_going=True, gap_us=1000, sparse=True, **SOCKET_RING) as job:
        job.wait_for(3)
        arguments = "-I", 100, "--exact", "--trace", tmp_path / "trace"
        with Attach("-p", job.pid, *arguments) as tracer:
            tracer.wait_armed(3)
            wait_counted(tracer, "net.ops")
            for pid in job.pids:
                os.kill(pid, signal.SIGKILL)
                time.sleep(0.3)
            assert counted(tracer.wait(), "coll.calls")


def test_serve_is_scraped_through_a_hang_and_the_end_of_the_job(nccl):
    with Job(nccl, hang=(1, 30), hold="run", gap_us=2000, sparse=True, **SOCKET_RING) as job:
        job.wait_held("run")
        with Exporter("-p", job.pid, "--exact", "--stuck-after", 1, "--keep", 1) as exporter:
            exporter.wait_probed(job.pids)
            job.release("run")
            exporter.scrape_until(lambda _: "not-launched" in exporter.messages(), "the verdict")
            job.heal()
            job.wait_for(60)
            with ThreadPoolExecutor(4) as clients:
                list(clients.map(exporter.get, ["/metrics", "/healthz"] * 10))
            exporter.scrape_until(lambda m: m.sum("coll_calls_total") >= 120, "the calls")
            job.finish()
            assert exporter.stop() == 0, exporter.messages()


def test_the_commands_that_only_read_a_hung_job(nccl):
    with Job(nccl, ranks=3, hang=(2, 5), loaders=1, **rig.crowd(5, used=5), **SOCKET_RING) as job:
        job.wait_stuck()
        listed = tool.run("list", "-p", job.pid).stdout
        live = tool.run("diagnose", "-j", "-w", 1, "-p", job.pid, status=3).stdout
        snapshot = tool.run("snapshot", "-w", 1, "-p", job.pid).stdout
    assert all(str(pid) in listed for pid in job.pids)
    (verdict,) = select(tool.records(live), "verdict")
    assert [each["pid"] for each in verdict["culprits"]] == [job.pids[2]]
    assert str(job.pids[2]) in tool.run("diagnose", "-", input=snapshot, status=3).stdout


def test_attach_runs_a_command_and_report_reads_its_output(nccl, tmp_path):
    output = tmp_path / "output"
    job = rig.command(nccl, 200, gap_us=5000, sparse=True, **SOCKET_RING)
    tool.run("attach", "-j", "--exact", "-o", output, "--", *job)
    assert counted(tool.records(tool.run("report", "-j", output).stdout), "coll.calls")
    assert "coll.calls" in tool.run("report", output).stdout


def test_top_until_the_job_has_ended(nccl, tmp_path):
    terminal = Terminal(tmp_path / "tmux")
    with Job(nccl, late_cpu=(1, 20), sparse=True, **SOCKET_RING) as job:
        job.wait_for(3)
        terminal.start("-p", job.pid, "-I", 100)
        try:
            terminal.wait("STRAGGLER")
            terminal.keys("Down", "Enter")
            job.finish()
            time.sleep(0.5)
            terminal.keys("q", "q")
            terminal.wait("status 0")
        finally:
            terminal.tmux("kill-server")


@pytest.mark.usefixtures("root")
def test_attach_to_a_rocm_profiler(tmp_path):
    extra = tmp_path / "extra.yaml"
    extra.write_text(definitions(RATE="reduce(SQ_WAVES,sum)/reduce(GRBM_COUNT,max)"))
    arguments = "--exact", "-I", 100, "--summary", "-E", extra, "--no-base"
    with traced_profiler(70, *arguments) as (program, tracer):
        program.do("info", "config", "device", "callback")
        tracer.wait_armed(GROUPS + 1)
        program.do("threads 3 sample 7", "threads 2 sample 2 failing", "threads 2 dispatch 9")
        wait_counted(tracer, "rocm.value-count")
        program.process.kill()
        records = tracer.wait()
    assert counted(records, "rocm.failures") and counted(records, "rocm.derived")
