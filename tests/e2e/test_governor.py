"""Windows, estimates and their marks. Whether the budget holds is timed by `make bench`."""

import re
import signal
import subprocess
import sys
import time

import tool
from synthetic import Synthetic
from tracing import Attach, attach, notes, total, totals


def test_within_the_budget_everything_is_counted(root):
    with Synthetic() as process, Attach("-p", process.pid, "--budget", "5%") as tracer:
        tracer.wait_armed(1)
        truth = process.do("paced", 700, 1000, 50)
        (record,) = totals(tracer.stop(), "proxy.activations")
    assert record["value"] == record["seen"] == truth["activations"]
    assert record["coverage"] == 1 and "estimated" not in record and "perturbed" not in record


def test_past_the_budget_counts_are_scaled_and_marked(root):
    with Synthetic() as process:
        process.start("loop", 60_000, 0)
        records = attach("-p", process.pid, "-d", 1.5)
        text = tool.run("attach", "-p", process.pid, "-d", 0.5).stdout
    (record,) = totals(records, "proxy.activations")
    assert 0 < record["seen"] < record["value"] and 0 < record["coverage"] < 0.5
    assert record["estimated"] and record["perturbed"]
    assert "estimates" in notes(records) and "perturbed" in notes(records)
    assert re.search(r"proxy\.activations .*\(\d+\.\d\d%, perturbed\)", text)


def test_quiet_time_does_not_dilute_the_estimate(root):
    """Scaling the whole run by its coverage would give about a third of the truth."""
    with (
        Synthetic(prefix=["nice", "-n", "-15"]) as process,
        Attach("-p", process.pid, "--budget", 1) as tracer,
    ):
        tracer.wait_armed(1)
        time.sleep(2)
        truth = process.do("paced", 4000, 40_000, 30)
        (record,) = totals(tracer.stop(), "proxy.activations")
    assert record["seen"] < 0.3 * truth["activations"]
    assert 0.6 < record["value"] / truth["activations"] < 1.5


def test_the_probes_stay_in_again_once_the_job_calms_down(root):
    with Synthetic() as process, Attach("-p", process.pid, "-I", 200, "-e", "proxy.ops") as tracer:
        tracer.wait_armed(1)
        process.do("paced", 1000, 30_000, 50)

        def coverage():
            return [r["coverage"] for r in tracer.records("counter")]

        tracer.wait_until(lambda: min(coverage()) < 1, "a gap")
        tracer.wait_until(lambda: coverage()[-12:] == [1] * 12, "a window longer than any planned")


def test_where_detaching_is_too_slow_only_snapshots_are_used(root):
    environment = {"NCCLBPF_UPROBES": "perf"}
    with Synthetic() as process:
        process.start("loop", 100_000, 0)
        with Attach("-p", process.pid, "-I", 100, "--budget", 0.1, env=environment) as tracer:

            def given_up():
                return [r for r in totals(tracer.records(), "proxy.active") if r["value"] is None]

            tracer.wait_until(given_up, "the probes to be given up")
            records = tracer.stop()
    last = [r for r in records if r["interval"] == records[-1]["interval"] - 1]
    assert total(last, "proxy.activations") is None
    assert total(last, "proxy.unknown") > 0 and total(last, "sched.on-cpu") > 0
    assert "only snapshots" in notes(records)


def test_a_blocked_output_does_not_keep_the_probes_in(root):
    with Synthetic() as process:
        command = [tool.NCCLBPF, "attach", "-j", "-p", str(process.pid), "-I", "1", "--summary"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as tracer:
            try:
                process.do("paced", 300, 100, 50)

                def blocked():
                    with open(f"/proc/{tracer.pid}/wchan") as place:
                        return "pipe" in place.read()

                tool.wait_until(blocked, "the pipe to fill")
                truth = process.do("loop", 1000, 0)
            finally:
                tracer.terminate()
            records = tool.records(tracer.stdout.read())
    whole = [r for r in records if "interval" not in r]
    (record,) = totals(whole, "proxy.activations")
    assert 0 < record["seen"] < truth["activations"] / 10


def test_ctrl_z_does_not_keep_the_probes_in(root):
    # The kernel stops no process of an orphaned group, so the tracer gets a group of its own.
    script = "import os, sys; os.setpgid(0, 0); os.execv(sys.argv[1], sys.argv[1:])"
    own_group = [sys.executable, "-c", script]
    with Synthetic() as process, Attach("-p", process.pid, prefix=own_group) as tracer:
        tracer.wait_armed(1)
        tracer.process.send_signal(signal.SIGTSTP)
        truth = process.do("loop", 1000, 0)
        tracer.process.send_signal(signal.SIGCONT)
        (record,) = totals(tracer.stop(), "proxy.activations")
    assert 0 < record["seen"] < truth["activations"] / 10
