"""The Slurm recipes on Debian's Slurm, on one throwaway node. `make slurm-test` runs it."""

import os
import shlex
import shutil

import node
import pytest
import rig
import tool
import wheels
from rig_state import read_result
from test_release import built_deb
from tracing import rows

RECIPES = "/usr/share/doc/ncclbpf/scripts/deploy/slurm"
SLURM_CONF = f"""
ClusterName=test
SlurmctldHost={node.NAME}(127.0.0.1)
StateSaveLocation=/run/slurmctld
SlurmdSpoolDir=/run/slurmd
SlurmdLogFile=/run/slurmd.log
ProctrackType=proctrack/cgroup
SelectType=select/cons_tres
MpiDefault=none
Prolog={RECIPES}/prolog.sh
Epilog={RECIPES}/epilog.sh
NodeName={node.NAME} NodeAddr=127.0.0.1 CPUs={os.cpu_count()} State=UNKNOWN
PartitionName=all Nodes=ALL Default=YES OverSubscribe=FORCE State=UP
"""
START = f"""
mount -t tmpfs none /sys/fs/cgroup && mount -m -t cgroup -o freezer none /sys/fs/cgroup/freezer
echo {shlex.quote(SLURM_CONF)} >/etc/slurm/slurm.conf
echo CgroupPlugin=cgroup/v1 >/etc/slurm/cgroup.conf
busybox ip address add 127.0.0.2/8 dev lo # with 127.0.0.1 alone, getaddrinfo() gives Slurm nothing
mkdir -p /run/munge /run/sshd /run/slurmctld /run/slurmd
rm -rf /root/.ssh && mkdir -m 700 /root/.ssh && cd /root/.ssh
ssh-keygen -q -N '' -f id_rsa && cp id_rsa.pub authorized_keys
echo StrictHostKeyChecking=accept-new >config && echo LogLevel=ERROR >>config
{{ munged --force && /usr/sbin/sshd && slurmctld && slurmd; }} </dev/null >/run/start.log 2>&1 ||
    {{ cat /run/start.log; exit 1; }}
"""


@pytest.fixture(scope="module")
def cluster():
    for program in "slurmd", "slurmctld", "sbatch", "munged", "sshd", "pdsh":
        if not shutil.which(program):
            pytest.fail("install slurmd, slurmctld, slurm-client, munge, openssh-server and pdsh")
    with node.boot(controller="freezer") as host:
        host.run(f"dpkg --no-triggers --install {built_deb()}\n{START}")
        wait_idle(host)
        yield host


def wait_idle(cluster):
    """A node whose prolog or epilog failed would be drained."""
    tool.wait_until(lambda: cluster.run("sinfo -h -o %T", None) == "idle\n", "an idle node")


def submit(cluster, *options, **work):
    """Submits two ranks; gives the job's name in squeue, and its state once it has made a call."""
    state = cluster.shared / os.urandom(4).hex()
    state.mkdir()
    command = rig.command(
        wheels.nccl_library(wheels.DEFAULT), None, state=state, **work, **rig.SOCKET_RING
    )
    # The job claims to be another, which its cgroup belies.
    script = shlex.quote(f"srun env SLURM_JOB_ID=999 {shlex.join(command)}")
    job = cluster.run(f"sbatch --parsable -o {state}/log {' '.join(options)} --wrap {script}")

    def running():
        control = state / "control"
        ready = control.exists() and control.stat().st_size
        progress = read_result(state).progress if ready else []
        return progress and min(rank.completed for rank in progress) >= 3

    tool.wait_until(running, "the job to run")
    return job.strip()


def recipe(cluster, arguments, status=0):
    return cluster.run(f"PDSH_RCMD_TYPE=ssh {RECIPES}/ncclbpf-job.sh {arguments}", status)


def test_a_job_is_traced_from_prolog_to_epilog_and_reported(cluster):
    job = submit(cluster, gap_us=20_000)
    listed = tool.records(cluster.run(f"ncclbpf list -j --job {job}.0"), "process")
    assert [(r["job"], r["step"], r["job_source"]) for r in listed] == [(job, "0", "cgroup")] * 2
    assert "2 ranks" in recipe(cluster, f"report {job} 2")
    assert recipe(cluster, f"diagnose {job} 2").startswith("healthy")

    cluster.run(f"scancel {job}")
    wait_idle(cluster)
    path = f"/var/log/ncclbpf/{job}.{node.NAME}.json"
    ops = rows(tool.records(cluster.run(f"cat {path}")), "proxy.ops")
    assert sorted((r["rank"], r["job"]) for r in ops if r["value"] > 0) == [(0, job), (1, job)]
    assert "2 ranks" in cluster.run(f"ncclbpf report {path}")
    assert cluster.run("ls /run/ncclbpf; pgrep -x ncclbpf -r R,S,D", status=1) == ""


def test_the_culprit_in_a_task_of_an_array_is_named(cluster):
    job = submit(cluster, "--array=4", hang=(1, 3))
    verdict = recipe(cluster, f"diagnose {job}_4 1", status=3)
    assert verdict.startswith("not-launched: rank 1 (n1")
    by_srun = f"env -u SLURM_NTASKS -u SLURM_NPROCS srun --overlap --jobid {job} "
    by_srun += "--ntasks-per-node 1 ncclbpf snapshot --wait 1 2>&1"
    assert cluster.run(f"{by_srun} | ncclbpf diagnose -", 3).startswith("not-launched: rank 1 (n1")
    cluster.run(f"scancel {job}")
    wait_idle(cluster)


def test_the_epilog_leaves_the_verdict_on_a_crash_beside_the_output(cluster):
    cluster.run("echo settle_seconds=0 drain=yes >/etc/default/ncclbpf-slurm")
    job = submit(cluster, gap_us=20_000)
    cluster.run(f"ncclbpf attach --job {job} -d 2 -j >/dev/null")  # the prolog's has armed by then
    pid = tool.records(cluster.run(f"ncclbpf list -j --job {job}"), "process")[1]["pid"]
    cluster.run(f"kill -SEGV {pid}")
    (path,) = tool.wait_until(lambda: list(cluster.shared.glob("*/log.ncclbpf.txt")), "a verdict")
    text = tool.wait_until(path.read_text, "its text")
    assert text.startswith("died: rank") and f"pid {pid}," in text.splitlines()[0]
    wait_idle(cluster)


def test_a_job_without_nccl_leaves_no_file(cluster):
    job = cluster.run("srun sh -c 'sleep 1; echo $SLURM_JOB_ID'").strip()
    wait_idle(cluster)
    assert cluster.run(f"find /var/log/ncclbpf /run/ncclbpf -name '{job}.*'") == ""


def test_a_node_without_ncclbpf_is_not_drained(cluster):
    cluster.run("mv /usr/bin/ncclbpf /usr/bin/away")
    job = cluster.run("srun printenv SLURM_JOB_ID").strip()
    wait_idle(cluster)
    cluster.run("mv /usr/bin/away /usr/bin/ncclbpf")
    assert "No such file" in cluster.run(f"cat /var/log/ncclbpf/{job}.{node.NAME}.log")
