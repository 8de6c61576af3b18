"""Verdicts on real PyTorch jobs, against the planted line and PyTorch's own Flight Recorder."""

import re
import time

import pytest
import unread
from score.pytorch import snapshots
from tool import records, run
from torch_faults import marked_frame
from torch_rig import Job


def diagnose(job):
    """The one verdict, and its text."""
    taken = snapshots(job)
    verdict, _ = records(run("diagnose", "-j", "-", input=taken, status=3).stdout)
    return verdict, run("diagnose", "-", input=taken, status=3).stdout


def assert_names(verdict, kind, planted):
    (culprit,) = verdict["culprits"]
    found = verdict["verdict"], culprit["global_rank"], culprit["pid"]
    assert found == (kind, planted.rank, planted.pid), verdict
    assert planted.frame in culprit["stack"]
    assert verdict["hosts"] == [culprit["host"]]
    return culprit


def test_a_rank_that_is_blocked_on_a_file_is_named_with_its_line(torch_job):
    with torch_job.fault("read", 3) as planted:
        before = time.time_ns()
        verdict, text = diagnose(torch_job)
        entry = next(each for each in torch_job.flight_record(2)["entries"] if not each["retired"])
        after = time.time_ns()
    culprit = assert_names(verdict, "not-launched", planted)
    assert culprit["group"] in ("mesh_tp", "mesh_dp")  # a rank waits for it in each
    assert (culprit["rank"], culprit["host"]) == (1, "node1")
    assert culprit["blocked_on"] == str(torch_job.folder / "shard-0412.bin")
    assert (verdict["action"], verdict["waiting_ranks"]) == ("investigate", "0-2")
    assert before < verdict["time"] < after

    place = next(each for each in verdict["waiting_in"] if each["ranks"] == "2")
    assert (place["ranks"], place["group"]) == ("2", entry["process_group"][1])
    assert (place["number"], place["shape"]) == (entry["collective_seq_id"], "float32[65536]")
    assert place["call"] == entry["profiling_name"].partition(":")[2]
    assert [frame["line"] for frame in place["call_site"]] == [f["line"] for f in entry["frames"]]
    assert verdict["stuck_for"] + verdict["timeout_in"] == pytest.approx(600e9, rel=0.01)
    assert text.startswith(f"not-launched: rank 3 (node1, GPU 1, pid {planted.pid}) ")
    assert f"{planted.frame['function']} (faults.py:{planted.frame['line']})" in text


def test_a_cpu_that_waits_for_its_gpu_is_not_blamed_on_its_loader(torch_job):
    with torch_job.fault("gpu-upload", 2, "all-reduce") as planted:
        verdict, text = diagnose(torch_job)
    assert verdict["verdict"] == "gpu-stalled" and "loader" not in text, text
    assert (verdict["action"], verdict["hosts"]) == ("drain", ["node1"])
    assert planted.pid in [each["pid"] for each in verdict["culprits"] + verdict["candidates"]]


@pytest.mark.parametrize("fault", ["read", "gpu-upload"])
def test_without_a_layout_a_late_cpu_is_still_named_and_a_gpu_is_a_candidate(torch_job, fault):
    with torch_job.fault(fault, 2, "all-reduce") as planted:
        verdict = unread.diagnose(unread.without_layout(snapshots(torch_job)))
    culprits, candidates = unread.named(verdict)
    assert culprits == ([planted.pid] if fault == "read" else [])
    assert planted.pid in culprits + candidates


def test_a_job_stays_one_job_while_its_ranks_abort(torch_job):
    torch_job.run("mesh")
    torch_job.set_timeout(3)
    torch_job.is_spent = True
    planted = torch_job.plant("sleep", 3, warm=0)
    words = re.compile("timed out|operation timeout", re.IGNORECASE)  # the new backend's; the old's
    torch_job.wait(lambda: words.search(torch_job.output()), "the watchdog")
    verdict, _ = diagnose(torch_job)
    assert_names(verdict, "not-launched", planted)
    assert verdict["timeout_in"] < 0 and verdict["ranks_seen"] == 4


def test_a_rank_that_never_reaches_init_process_group(root):
    with Job(ranks=2, gpus=1, launcher="slurm", late=("late-import", 0)) as job:
        planted = job.wait_struck("late-import", 0)
        verdict, _ = diagnose(job)
    culprit = assert_names(verdict, "missing", planted)
    assert culprit["rank_source"] == "slurm" and marked_frame("late-import") == culprit["stack"][0]
    (place,) = verdict["waiting_in"]
    assert "init_process_group" in [frame["function"] for frame in place["stack"]]
