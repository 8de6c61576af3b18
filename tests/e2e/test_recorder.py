"""The recorder beside real NCCL jobs. `diagnose` is asked only once the jobs are gone."""

import contextlib
import json
import os
import signal
import stat
import subprocess
import time

import pytest
import recording
import rig
import tool
import tracing
from exporter import Exporter
from recording import recorders, snapshots, verdicts
from rig import SOCKET_RING, Job

SLURM = {"SLURM_JOB_ID": "8812"}
SMALL = {"gap_us": 10_000, "timeout": 0}


def end_on_request(job):
    for pid in job.pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)


def wait_snapshots(folder, hosts, count=1):
    tool.wait_until(
        lambda: all(len(snapshots(folder, host)) >= count for host in hosts), "the snapshots"
    )


@pytest.fixture(scope="module")
def hung(tmp_path_factory, nccl):
    """Rank 1, alone on its node, stops calling. The job is ended after two snapshots."""
    folder, told = tmp_path_factory.mktemp("hung") / "records", tmp_path_factory.mktemp("told")
    env = {"SLURM_JOB_ID": "../$(touch x)'"}
    hook = f'ls "$NCCLBPF_RECORD_DIR/$NCCLBPF_HOST" >{told}/$$.files; env >{told}/$$.env'
    with (
        Job(nccl, ranks=2, env=env, hang=(1, 60), hold="run", **SMALL, **SOCKET_RING) as job,
        recorders(job, folder, "--stuck-after", 2, "--on-stuck", hook) as exporters,
    ):
        job.release("run")
        job.wait_stuck()
        wait_snapshots(folder, ["node0", "node1"])
        tool.wait_until(
            lambda: all(
                len([p for p in snapshots(folder, host) if recording.read(p, "last_call")]) > 1
                for host in ("node0", "node1")
            ),
            "a second snapshot of the hang",
        )
        metrics = [exporter.scrape() for exporter in exporters]
        end_on_request(job)
        recording.wait_ends(folder, job.pids)
    return job, folder, told, metrics


def test_a_hang_is_named_after_the_job_is_gone(hung):
    job, folder, _, _ = hung
    verdict = verdicts(folder, status=3)[0]
    (culprit,) = verdict["culprits"]
    assert (verdict["verdict"], verdict["hosts"]) == ("not-launched", ["node1"])
    assert (culprit["rank"], culprit["pid"]) == (1, job.pids[1])
    assert culprit["stack"]
    last = culprit["history"]["last_calls"][0]
    assert (last["call"], last["number"]) == ("AllReduce", 60)
    assert sum(culprit["history"]["calls"]) >= 50
    assert verdict["incident"]["outcome"] == "ended"
    assert culprit["end"]["request"]["sender"] == os.getpid()
    assert "rank 1" in tool.run("stacks", folder).stdout.lower()


def test_the_files_are_private_and_no_name_of_the_job_is_in_a_path(hung):
    _, folder, _, _ = hung
    assert sorted(os.listdir(folder)) == ["node0", "node1"]
    assert os.listdir(folder.parent) == ["records"]
    for path in [folder, *folder.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)
        assert "touch" not in path.name
    assert max(len(line) for p in recording.files(folder) for line in p.open("rb")) <= 1024


def test_the_hook_runs_once_on_each_node_after_the_file_is_there(hung):
    job, folder, told, _ = hung
    incidents = {
        each["incident"] for p in snapshots(folder) for each in recording.read(p, "incident")
    }
    runs = [
        dict(line.split("=", 1) for line in p.read_text().splitlines() if "=" in line)
        for p in told.glob("*.env")
    ]
    assert sorted(run["NCCLBPF_INCIDENT"] for run in runs) == sorted(incidents)
    assert {run["NCCLBPF_JOB"] for run in runs} == {"../$(touch x)'"}
    assert {run["NCCLBPF_PIDS"] for run in runs} == set(map(str, job.pids))
    assert all(".0001.jsonl\n" in path.read_text() for path in told.glob("*.files"))


def test_the_metrics_say_who_waits(hung):
    _, _, _, metrics = hung
    assert [each.sum("process_waiting") for each in metrics] == [1, 0]
    assert all(each.sum("process_still_seconds") > 2 for each in metrics)


def test_health_writes_nothing_and_a_pause_and_a_normal_end_blame_nobody(tmp_path, nccl):
    with (
        Job(nccl, ranks=4, gpus=2, env=SLURM, **SMALL) as job,
        contextlib.ExitStack() as stack,
    ):
        job.wait_for(3)
        exporters = stack.enter_context(recorders(job, tmp_path, "--stuck-after", 2))
        recording.wait_moving(exporters, 4)
        time.sleep(2.5)
        assert recording.files(tmp_path) == []
        job.pause()
        wait_snapshots(tmp_path, ["node0", "node1"])
        job.resume()
        recording.wait_resumed(tmp_path, 2)
        job.finish()
        recording.wait_ends(tmp_path, job.pids)
    found = verdicts(tmp_path, "--job", 8812, status=0)
    assert [(v["verdict"], v["culprits"], v["hosts"]) for v in found] == [
        ("finished", [], []),
        ("paused", [], []),
    ]
    assert found[0]["time"] > found[1]["incident"]["until"] > found[1]["time"] + 2e9
    assert "job '9'" in tool.run("diagnose", "--job", 9, tmp_path, status=1).stderr


def test_a_hang_within_one_node_is_recorded(tmp_path, nccl):
    with (
        Job(nccl, ranks=4, gpus=4, hang=(2, 5), **SMALL) as job,
        contextlib.ExitStack() as stack,
    ):
        job.wait_stuck()
        (exporter,) = stack.enter_context(recorders(job, tmp_path, "--stuck-after", 2))
        metrics = exporter.scrape_until(lambda m: m.sum("process_waiting") == 3, "the waits")
        assert metrics.sum("process_waiting", pid=job.pids[2]) == 0
        wait_snapshots(tmp_path, ["node0"])
    (verdict,) = verdicts(tmp_path, status=3)
    assert [each["pid"] for each in verdict["culprits"]] == [job.pids[2]]
    assert verdict["incident"]["outcome"] == "open"


@pytest.mark.parametrize("how", [signal.SIGSEGV, signal.SIGKILL], ids=lambda how: how.name)
def test_the_first_death_is_named_though_the_others_fail_at_once(tmp_path, nccl, how):
    """Over sockets, the peers of a dead rank fail within milliseconds."""
    with (
        Job(nccl, ranks=3, keep_going=True, **SMALL, **SOCKET_RING) as job,
        contextlib.ExitStack() as stack,
    ):
        job.wait_for(3)
        recording.wait_moving(stack.enter_context(recorders(job, tmp_path)), 3)
        before = time.time_ns()
        os.kill(job.pids[1], how)
        after = time.time_ns()
        recording.wait_ends(tmp_path, job.pids[1:2])
        end_on_request(job)
        recording.wait_ends(tmp_path, job.pids)
    (verdict,) = verdicts(tmp_path, status=3)
    (culprit,) = verdict["culprits"]
    assert (verdict["verdict"], culprit["rank"], verdict["hosts"]) == ("died", 1, ["node1"])
    sent = culprit["end"]["signal"]
    assert (sent["number"], sent["sender"]) == (how, os.getpid())
    assert before - 1e6 < sent["time"] < after + 1e6
    assert how.name in verdict["summary"]


def test_the_oom_killer_is_told_from_another_kill(tmp_path, nccl):
    with (
        tracing.cgroup("memory") as (group, _),
        Job(nccl, ranks=2, gpus=2, keep_going=True, **SMALL) as job,
        contextlib.ExitStack() as stack,
    ):
        job.wait_for(3)
        recording.wait_moving(stack.enter_context(recorders(job, tmp_path)), 2)
        limit = "memory.max" if (group / "memory.max").exists() else "memory.limit_in_bytes"
        (group / limit).write_text(str(32 << 20))
        (group / "cgroup.procs").write_text(str(job.pids[1]))
        with open(f"/proc/{job.pids[1]}/oom_score_adj", "w") as score:
            score.write("1000")
        script = f"echo $$ >{group}/cgroup.procs; head -c 100M /dev/zero | tail"
        subprocess.run(["sh", "-c", script], stdout=subprocess.DEVNULL, check=False)
        recording.wait_ends(tmp_path, job.pids[1:])
    (verdict,) = verdicts(tmp_path, status=3)
    assert [(each["rank"], each["end"]["oom"]) for each in verdict["culprits"]] == [(1, True)]
    assert verdict["action"] == "fix-configuration"


def test_attach_records_a_command_that_is_cancelled(tmp_path, nccl):
    prefix = [tool.NCCLBPF, "attach", "-o", "/dev/null", "--record", tmp_path, "--"]
    with Job(nccl, ranks=2, gpus=2, prefix=prefix, **SMALL) as job:
        job.wait_for(120)
        end_on_request(job)
        job.wait(check=False)
    (verdict,) = verdicts(tmp_path, status=0)
    assert (verdict["verdict"], verdict["culprits"], verdict["fault"]) == ("cancelled", [], False)
    assert verdict["ranks_seen"] == 2


def test_a_full_disk_loses_nothing_and_a_hook_is_ended_at_its_limit(tmp_path, nccl):
    disk, child = tmp_path / "disk", tmp_path / "child"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", disk], check=True)
    options = ["--stuck-after", 1, "--on-stuck-limit", 0.3]
    options += ["--on-stuck", f"sleep 1000 & echo $! >{child}; wait"]
    with contextlib.ExitStack() as stack:
        stack.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
        (disk / "ballast").write_bytes(bytes(1020 << 10))
        job = stack.enter_context(Job(nccl, ranks=2, hang=(1, 3), **SMALL, **SOCKET_RING))
        job.wait_stuck()
        exporter = stack.enter_context(Exporter("-p", job.pid, "--record", disk, *options))
        exporter.scrape_until(lambda m: m.sum("unwritten_files"), "a failed write")
        tool.wait_until(lambda: "was killed after" in exporter.messages(), "the hook's limit")
        assert "No space left" in exporter.messages()
        assert snapshots(disk) == []
        (disk / "ballast").unlink()
        exporter.scrape_until(lambda m: not m.sum("unwritten_files"), "the writes")
        assert [each["rank"] for each in verdicts(disk, status=3)[0]["culprits"]] == [1]
    state = subprocess.run(
        ["ps", "-o", "state=", "-p", child.read_text().strip()], capture_output=True
    )
    assert state.stdout.strip() in (b"", b"Z")


def test_stalled_storage_holds_up_neither_tracing_nor_the_end(tmp_path, nccl):
    """A FUSE mount that nobody serves answers no request."""
    fuse = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={fuse},rootmode=40000,user_id=0,group_id=0"
    subprocess.run(
        ["mount", "-i", "-t", "fuse", "-o", options, "none", tmp_path], pass_fds=[fuse], check=True
    )
    with contextlib.ExitStack() as stack:
        stack.callback(subprocess.run, ["umount", "-c", "--lazy", tmp_path], check=True)
        stack.callback(os.close, fuse)
        job = stack.enter_context(Job(nccl, ranks=2, hang=(1, 3), **SMALL, **SOCKET_RING))
        job.wait_stuck()
        arguments = "-p", job.pid, "--record", tmp_path / "records", "--stuck-after", 1
        exporter = stack.enter_context(Exporter(*arguments))
        assert "does not answer" in exporter.messages()
        tool.wait_until(lambda: "a job is stuck: not-launched" in exporter.messages(), "a verdict")
        job.heal()
        exporter.scrape_until(lambda m: m.sum("rank_launched_total") > 20, "later calls")
        assert exporter.stop() == 1
        assert "of the record will be missing" in exporter.messages()


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["serve", "--listen", "127.0.0.1:0", "--record", "/dev/null/x"], 1, "Not a directory"),
        (["attach", "--record", ""], 2, "give a folder"),
        (["serve", "--on-stuck", "true", "--stuck-after", 0], 2, "never run"),
        (["serve", "--metrics", "few"], 2, "give full or lean"),
    ],
)
def test_bad_options_are_refused(root, arguments, status, words):
    assert words in tool.run(*arguments, status=status).stderr


def test_report_does_not_call_one_long_stall_a_straggler(nccl):
    with (
        Job(nccl, ranks=3, hang=(2, 150), hold="run", gap_us=2000, **SOCKET_RING) as job,
        tracing.Attach("-p", job.pid) as attach,
    ):
        attach.wait_armed(3)
        job.release("run")
        job.wait_stuck()
        time.sleep(3)
        records = attach.stop()
    text = "\n".join(map(json.dumps, records))
    merged = tool.records(tool.run("report", "-j", "-", input=text).stdout)
    for found in records, merged:
        assert not [
            v
            for v in tracing.select(found, "verdict", verdict="straggler")
            if v["figures"]["delay"] > 5e6
        ]
        assert tracing.noted(found, "stood-still")


def test_the_lean_set_is_small_whatever_the_communicators(nccl):
    with (
        Job(nccl, ranks=2, gap_us=10_000, env=SLURM, **SOCKET_RING, **rig.crowd(12, 6)) as job,
        contextlib.ExitStack() as stack,
    ):
        job.wait_for(3)
        lean = stack.enter_context(Exporter("-p", job.pid, "--metrics", "lean"))
        metrics = lean.scrape_until(
            lambda m: (
                len(m.select("sched_runnable_seconds_total")) == 2
                and all(m.sum("rank_launched_total", pid=pid) > 5 for pid in job.pids)
            ),
            "calls",
        )
    for pid in job.pids:
        own = [s for s in metrics.samples if s.labels.get("pid") == str(pid)]
        assert 18 <= len(own) <= 25
        assert {s.labels["job_key"] for s in own} == {"8812"}
    assert len(metrics.samples) <= 25 * 2 + 4
    assert len({s.labels["comm"] for s in metrics.select("rank_launched_total")}) == 1
    subprocess.run(["promtool", "check", "metrics"], input=metrics.text, text=True, check=True)
