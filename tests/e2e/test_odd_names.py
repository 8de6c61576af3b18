"""Job ids and host names come from the environment, and must not break the formats."""

import csv
import os

import pytest
import tool
from rig import SOCKET_RING, Job

LONG_NAMES = ["n" * 299 + last for last in "ab"]
SRUN_LINE_BYTES = 1024


def test_a_job_id_cannot_add_labels_to_separated_values(nccl):
    with Job(nccl, gap_us=5000, env={"SLURM_JOB_ID": "1 pid=7 rank=9"}, **SOCKET_RING) as job:
        job.wait_for(3)
        text = tool.run("attach", "-p", job.pid, "-d", 0.3, "-x", ",", "--per-thread").stdout
    found = []
    for row in csv.reader(text.splitlines()):
        pairs = [label.split("=") for label in row[5].split()]
        labels = dict(pairs)
        assert len(labels) == len(pairs), row
        if row[2] == "proxy.ops" and "pid" in labels:
            found.append((int(labels["rank"]), int(labels["pid"]), labels["job"]))
    escaped = r"1\x20pid\x3d7\x20rank\x3d9"
    assert sorted(found) == [(rank, pid, escaped) for rank, pid in enumerate(job.pids)]


@pytest.fixture(scope="module")
def job(nccl):
    with Job(
        nccl, late_cpu=(1, 20), env={"SLURM_JOB_ID": "8812", "SLURM_STEP_ID": "0"}, **SOCKET_RING
    ) as job:
        job.wait_for(3)
        yield job


def on_host(name, *arguments):
    return tool.run(*arguments, env=os.environ | {"NCCLBPF_HOST": name}).stdout


def longest_line(text):
    return max(len(line.encode()) for line in text.splitlines(keepends=True))


def test_a_long_host_name_leaves_lines_that_srun_keeps_whole(job):
    traced = on_host(LONG_NAMES[0], "attach", "-j", "--per-thread", "-d", 2, "-p", job.pid)
    assert "straggler" in {verdict["verdict"] for verdict in tool.records(traced, "verdict")}
    assert longest_line(traced) <= SRUN_LINE_BYTES
    snapshot = on_host(LONG_NAMES[0], "snapshot", "-w", 0, "-p", job.pid)
    assert tool.records(snapshot, "comm") and longest_line(snapshot) <= SRUN_LINE_BYTES


def test_long_host_names_that_differ_at_the_end_stay_two_hosts(job):
    traced, snapshots = "", ""
    for name, pid in zip(LONG_NAMES, job.pids, strict=True):
        traced += on_host(name, "attach", "-j", "-d", 0.2, "-p", pid)
        snapshots += on_host(name, "snapshot", "-w", 0, "-p", pid)
    (fleet,) = tool.records(tool.run("report", "-j", "-", input=traced).stdout, "fleet")
    assert fleet["hosts"] == 2
    hosts = {record["host"] for record in tool.records(snapshots, "snapshot")}
    assert len(hosts) == 2
    assert {record["host"] for record in tool.records(traced, "run")} == hosts
