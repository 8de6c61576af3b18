"""What Kubernetes, CRI-O and Slurm do to the tracer, imitated with namespaces and filters."""

import contextlib
import errno
import json
import os
import subprocess
import sys
import uuid

import pytest
import tool
import tracing
from confine import entering, hierarchy, mounting, with_only
from exporter import Exporter
from rig import SOCKET_RING, Job
from synthetic import Synthetic
from test_incidents import SAMPLE

SLUID = "sEKNKTV3WPV500"
RECIPES = tool.ROOT / "scripts/deploy/slurm"
NO_PERF_EVENTS = [
    sys.executable, "-c",
    "import os, sys; sys.path[:0] = sys.argv[1].split(':'); from test_doctor import filtering\n"
    f"filtering('perf_event_open', 0x50000 | {errno.ENOSYS})(); "
    "os.execv(sys.argv[2], sys.argv[2:])",
    f"{tool.ROOT}/tests/e2e:{tool.ROOT}/scripts",
]  # fmt: skip


def in_own_cgroup_namespace(entering_cgroup, version_2):
    """As containerd starts a pod: its mount shows only its own cgroup."""
    kind = (
        "-t cgroup2"
        if version_2
        else "-t cgroup -o $(grep -o '[a-z,]*\\bcpu\\b[a-z,]*:' /proc/self/cgroup | tr -d :)"
    )
    script = f"umount -lR /sys/fs/cgroup; mount {kind} none /sys/fs/cgroup"
    return [*entering_cgroup, "unshare", "--cgroup", *mounting(script)]


def test_a_quota_is_seen_from_another_cgroup_namespace_or_else_not_counted(nccl):
    """The tracer borrows the view of pid 1, so that must be a process of the test's."""
    script = f"import test_sites; test_sites.check_quotas({str(nccl)!r})"
    command = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", sys.executable]
    folders = f"{tool.ROOT}/scripts:{tool.ROOT}/tests/e2e"
    subprocess.run(
        [*command, "-c", script], env=os.environ | {"PYTHONPATH": folders}, check=True, timeout=120
    )


def check_quotas(nccl):
    with (
        tracing.cgroup() as (limited, _),
        tracing.cgroup() as (_, sibling),
        Job(nccl, **SOCKET_RING) as job,
    ):
        job.wait_for(3)
        version_2 = (limited / "cpu.max").exists()
        (limited / ("cpu.max" if version_2 else "cpu.cfs_quota_us")).write_text("10000")
        (limited / "cgroup.procs").write_text(str(job.pids[0]))
        pod = in_own_cgroup_namespace(sibling, version_2)
        # Without CAP_SYS_ADMIN it cannot leave that namespace; a kernel may then refuse probes too.
        weak = with_only(
            ["sys_ptrace", "dac_read_search", "checkpoint_restore", "bpf", "perfmon"], user=[]
        )
        with (
            tracing.Attach("-p", job.pids[0], "-d", 2, "--per-thread", prefix=pod) as able,
            tracing.Attach("-p", job.pids[0], "-d", 2, prefix=[*pod, *weak]) as unable,
        ):
            seen, unseen = able.wait(), unable.wait()
    assert tracing.rows(seen, "sched.throttled")[0]["value"] > 0
    assert not tracing.noted(seen, "quota-unseen")
    assert tracing.total(unseen, "sched.throttled") is None
    assert tracing.noted(unseen, "quota-unseen") == {job.pids[0]}


def test_without_perf_events_new_jobs_are_still_found_and_health_says_so(root):
    with (
        subprocess.Popen(["sh"], stdin=subprocess.PIPE, text=True) as shell,
        contextlib.ExitStack() as stack,
    ):
        exporter = stack.enter_context(Exporter("-p", shell.pid, prefix=NO_PERF_EVENTS))
        assert exporter.get("/healthz").startswith("degraded: cannot follow new jobs at once")
        assert exporter.scrape().sum("following") == 0.5
        library = tool.BUILD / "tests/rocm/70/profiler"
        print(f"exec {library} >/dev/null", file=shell.stdin, flush=True)
        exporter.scrape_until(lambda m: m.select("library_info", pid=shell.pid), "the new job")


def test_a_job_is_known_by_its_sluid_and_selected_by_either_id(root):
    place = f"system.slice/slurmstepd.scope/{SLUID}/step_0/user/task_0"
    with (
        hierarchy(2) as top,
        Synthetic(prefix=[*entering(top / place), "env", "-i", "SLURM_JOB_ID=8812"]) as told,
        Synthetic(prefix=[*entering(top / place), "env", "-i"]) as bare,
    ):

        def listed(job):
            done = tool.run("list", "-j", "--cgroup", top, "--job", job)
            return {r["pid"]: (r["job"], r["step"]) for r in tool.records(done.stdout, "process")}

        both = dict.fromkeys([told.pid, bare.pid], (SLUID, "0"))
        assert listed(SLUID) == listed(f"{SLUID}.0") == listed(f"8812,{SLUID}") == both
        assert list(listed("8812")) == [told.pid]
        assert listed("999") == {}


def test_the_pods_of_a_job_have_names_and_are_one_job(nccl, tmp_path):
    uids = [str(uuid.uuid4()) for _ in range(2)]
    for number, uid in enumerate(uids):
        (tmp_path / f"pods/ml_train-worker-{number}_{uid}").mkdir(parents=True)
    kubelet = mounting(f"mount --bind {tmp_path} /var/log")
    with hierarchy(2) as top, Job(nccl, gap_us=10_000, **SOCKET_RING) as job:
        job.wait_for(3)
        for uid, pid in zip(uids, job.pids, strict=True):
            (top / f"kubepods/pod{uid}").mkdir(parents=True)
            (top / f"kubepods/pod{uid}/cgroup.procs").write_text(str(pid))
        with Exporter("-p", job.pid, "--job", "ml/train", prefix=kubelet) as exporter:
            metrics = exporter.scrape_until(lambda m: m.sum("process_info") == 2, "both ranks")
        summary = "".join(json.dumps(r) + "\n" for r in tracing.attach("-p", job.pid, "-d", 0.5))
    ranks = [sample.labels for sample in metrics.select("process_info")]
    assert sorted((r["pod_namespace"], r["pod_name"], r["job_id"]) for r in ranks) == [
        ("ml", f"train-worker-{number}", uid) for number, uid in enumerate(uids)
    ]
    assert len({each["job_key"] for each in ranks}) == 1
    merged = tool.records(tool.run("report", "-j", "--job", uids[0], "-", input=summary).stdout)
    assert tracing.select(merged, "fleet")[0]["ranks"] == 2
    assert not tracing.select(merged, "missing")


@pytest.mark.parametrize(
    ("line", "hosts"),
    [
        (
            "srun: error: n[04-06,9]-ib,gpu7: tasks 4-7: Exited with exit code 1",
            "gpu7 n04-ib n05-ib n06-ib n9-ib",
        ),
        ("clush: n[3-5] (3): exited with exit code 255", "n3 n4 n5"),
        ('error: Get "https://n2:10250/containerLogs/ncclbpf/a/b": dial tcp: i/o timeout', "n2"),
        ("Error from server: error dialing backend: dial tcp 10.0.0.2:10250: no route", "10.0.0.2"),
    ],
)  # fmt: skip
def test_the_errors_of_fan_out_tools_name_each_host(line, hosts):
    done = tool.run("diagnose", "-j", "-", input=f"{SAMPLE.read_text()}{line}\n", status=3)
    (read,) = tool.records(done.stdout, "input")
    assert sorted(each["host"] for each in read["failed_hosts"]) == hosts.split()


@pytest.mark.parametrize(
    ("drain", "source", "drained"),
    [("no", "cgroup", False), ("yes", "environment", False), ("yes", "cgroup", True)],
)
def test_the_verdict_recipe_drains_only_when_asked_and_sure(root, tmp_path, drain, source, drained):
    """Slurm and pdsh are scripts here, and node1 does not answer. tests/slurm has the real ones."""
    records = tmp_path / "records/node0"
    records.mkdir(parents=True)
    mine = {r["id"] for r in tool.records(SAMPLE.read_text()) if r.get("host") == "node0"}
    kept = [line for line in SAMPLE.read_text().splitlines(True) if json.loads(line)["id"] in mine]
    (records / "a.jsonl").write_text("".join(kept).replace('"environment"', f'"{source}"'))
    programs = {
        "squeue": 'case $* in *NodeList*) echo "node[0-1]";; *UserName*) echo root;; '
        f"*) echo {tmp_path}/a.out;; esac",
        "scontrol": '[ "$1" = show ] && printf "node0\\nnode1\\n" || '
        f'echo "$@" >>{tmp_path}/updates',
        "pdsh": 'for last; do :; done; sh -c "$last" | sed "s/^/node0: /"\n'
        "echo 'pdsh@node0: node1: ssh exited with exit code 255' >&2",
        "ncclbpf": f'exec {tool.NCCLBPF} "$@"',
    }
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "site").write_text(
        f"PATH={tmp_path}:$PATH records={records.parent} drain={drain}\n"
    )
    environment = os.environ | {"NCCLBPF_SLURM_SETTINGS": str(tmp_path / "site")}
    subprocess.run([RECIPES / "verdict.sh", "4242"], env=environment, check=True)
    assert "node1 cannot be reached" in (tmp_path / "a.ncclbpf.txt").read_text()
    updates = (tmp_path / "updates").read_text() if (tmp_path / "updates").exists() else ""
    assert (
        updates
        == "update nodename=node1 state=drain reason=ncclbpf: missing in job 4242\n" * drained
    )
