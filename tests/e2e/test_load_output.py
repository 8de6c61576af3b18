"""`attach` with a reader that has stopped reading, as `| less` or a stalled ssh is."""

import contextlib
import os
import select
import signal
import subprocess

import pytest
import tool
from procfs import nccl_code
from rig import SOCKET_RING, Job
from synthetic import Synthetic
from tracing import cgroup, rows, totals

# Far more than any of these steps takes, on a loaded machine too.
PATIENCE = 8
BOTH = pytest.mark.parametrize("streams", ["stdout", "stdout-and-stderr"])


@pytest.fixture(scope="module")
def job(nccl):
    with Job(nccl, gap_us=5000, comms=["world", "split"], **SOCKET_RING) as job:
        job.wait_for(3)
        yield job


@contextlib.contextmanager
def attaching(*arguments, **streams):
    command = [tool.NCCLBPF, "attach", "-j", "--per-thread", *arguments]
    with subprocess.Popen(list(map(str, command)), **streams) as tracer:
        try:
            yield tracer
        finally:
            tracer.kill()


@contextlib.contextmanager
def blocked(job, streams, *arguments):
    """Gives a tracer whose pipe is full, the pipe's other end, and a test for "no probe is in"."""
    clean = [nccl_code(pid) for pid in job.pids]

    def probes_are_out():
        return [nccl_code(pid) for pid in job.pids] == clean

    reading, writing = os.pipe()
    errors, verbose = (subprocess.DEVNULL, []) if streams == "stdout" else (writing, ["-v"])
    arguments = "-p", job.pid, "--exact", "-I", 50, *verbose, *arguments
    with open(reading) as reader, attaching(*arguments, stdout=writing, stderr=errors) as tracer:
        with open(writing, "w"):
            tool.wait_until(lambda: not probes_are_out(), "the probes to go in")
            tool.wait_until(lambda: not select.select([], [writing], [], 0)[1], "a full pipe")
        yield tracer, reader, probes_are_out


@BOTH
def test_the_probes_come_out_at_the_end_of_the_duration(job, streams):
    with blocked(job, streams, "-d", 1.5) as (tracer, _, probes_are_out):
        tool.wait_until(probes_are_out, "the probes to come out", PATIENCE)
        assert tracer.poll() is None, "it gave up on a reader that may yet come back"
        tracer.terminate()
        assert tracer.wait(PATIENCE) == 1


@BOTH
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=["TERM", "INT"])
def test_a_signal_ends_it(job, streams, how):
    with blocked(job, streams) as (tracer, _, probes_are_out):
        tracer.send_signal(how)
        assert tracer.wait(PATIENCE) == 1
        assert probes_are_out()


def test_a_reader_that_comes_back_gets_the_whole_result(job):
    job.pause()
    before = sum(each.calls for each in job.issued())
    with blocked(job, "stdout", "-d", 3, "--summary") as (tracer, reader, probes_are_out):
        job.pause(job.progress()[0].completed + 10)
        made = sum(each.calls for each in job.issued()) - before
        tool.wait_until(probes_are_out, "the probes to come out", PATIENCE)
        job.resume()
        records = tool.records(reader.read())
        assert tracer.wait(PATIENCE) == 0
    calls = totals(records, "coll.calls")
    assert sum(each["value"] or 0 for each in calls if "interval" in each) == made > 0
    assert sum(each["value"] for each in calls if "interval" not in each) == made
    (run,) = (record for record in records if record["type"] == "run")
    assert sum(record.get("run") == run["run"] for record in records) == run["records"]


def fill(pipe):
    """Through a description of its own, so that the tracer's writes still block."""
    own = os.open(f"/proc/self/fd/{pipe}", os.O_WRONLY | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(own, b"\n")
    os.close(own)


@pytest.mark.usefixtures("root")
def test_unread_messages_hold_up_neither_intervals_nor_new_processes(tmp_path):
    path = tmp_path / "output"

    def is_counted(process):
        process.do("cycles", 1)
        records = tool.records(path.read_text().rpartition("\n")[0])
        return any(row["value"] for row in rows(records, "proxy.ops", pid=process.pid))

    with cgroup("pids") as (folder, entering), contextlib.ExitStack() as stack:
        reading, writing = os.pipe()
        stack.callback(os.close, reading)
        stack.callback(os.close, writing)
        streams = {"stdout": stack.enter_context(path.open("w")), "stderr": writing}
        stack.enter_context(attaching("--cgroup", folder, "-v", "--exact", "-I", 100, **streams))
        for number in range(4):
            process = stack.enter_context(Synthetic(prefix=list(map(str, entering))))
            what = f"an interval with process {number}"
            tool.wait_until(lambda new=process: is_counted(new), what, PATIENCE)
            fill(writing)
