"""The shipped DaemonSet on a real Kubernetes of one node. `make kubernetes-test` runs it."""

import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import node
import pytest
import tool
import torch_install
import tracing
import wheels
from exporter import Metrics

HERE = Path(__file__).parent
PROGRAMS = wheels.CACHE / "kubernetes/bin"
PACKAGES = "kubernetes-server kubernetes-node kubernetes-client etcd"
CONTROLLERS = "cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "pids", "blkio"
ENVIRONMENT = (
    f"export PATH={PROGRAMS}:$PATH KUBECONFIG=/run/kubernetes/config "
    f"NCCLBPF_BUILD={tool.BUILD} NCCLBPF_CACHE={wheels.CACHE} PYTHONPATH={tool.ROOT}/scripts\n"
)
IN_ITS_POD = "kubectl -n ncclbpf exec daemonset/ncclbpf -- ncclbpf"


@pytest.fixture(scope="module")
def cluster():
    if not all(map(shutil.which, ("containerd", "runc", "jq", "micromamba"))):
        pytest.fail("install containerd, runc, containernetworking-plugins, jq and micromamba")
    if Path("/sys/fs/cgroup/cgroup.controllers").exists():
        pytest.skip("this test gives its node cgroups of version 1, and this machine has only 2")
    if not PROGRAMS.exists():
        create = ["micromamba", "create", "-qy", "-p", PROGRAMS.parent, "-c", "conda-forge"]
        subprocess.run([*create, *PACKAGES.split()], check=True)
    torch_install.install()
    with contextlib.ExitStack() as stack:
        prefix, mounts = [], "mount -t tmpfs none /sys/fs/cgroup\n"
        for controller in CONTROLLERS:
            folder, entering = stack.enter_context(tracing.cgroup(controller))
            for name in ("cpus", "mems") if controller == "cpuset" else ():
                (folder / f"cpuset.{name}").write_text(
                    (folder.parent / f"cpuset.{name}").read_text()
                )
            prefix += entering
            mounts += f"mount -m -t cgroup -o {controller} none /sys/fs/cgroup/{controller}\n"
        host = stack.enter_context(node.boot(prefix=prefix))
        host.run(f"{mounts}bash {HERE}/cluster.sh {PROGRAMS} {tool.BUILD}/static/ncclbpf")
        yield host


def test_a_hung_job_of_two_pods_is_diagnosed_live_and_after_its_end(cluster):
    def run(script, status=0):
        return cluster.run(ENVIRONMENT + script, status)

    def culprits(command):
        (verdict,) = [v for v in tool.records(run(command, 3), "verdict") if v["fault"]]
        assert (verdict["ranks_seen"], verdict["namespace"]) == (2, "default")
        return [(each["global_rank"], each["pid"], each["host"]) for each in verdict["culprits"]]

    run(f"kubectl taint node {node.NAME} sku=gpu:PreferNoSchedule")
    run(f"kubectl apply -f {tool.ROOT}/scripts/deploy/kubernetes/daemonset.yaml")
    run("kubectl -n ncclbpf rollout status daemonset/ncclbpf --timeout 90s")
    checks = tool.records(run(f"{IN_ITS_POD} doctor -j"), "check")
    # The whole node is in a PID namespace.
    assert [check["check"] for check in checks if check["status"] != "ok"] == ["namespaces"]
    (pod,) = json.loads(run("kubectl -n ncclbpf get pods -o json"))["items"]
    scrape = f"busybox wget -qO- http://{pod['status']['podIP']}:9757/metrics"

    command = [*cluster.prefix, "bash", "-c", f"{ENVIRONMENT}{sys.executable} {HERE}/hung_job.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        expected = [(1, int(job.stdout.readline()), node.NAME)]
        uid = run("kubectl get pod train-worker-0 -o jsonpath='{.metadata.uid}'")
        live = f"{IN_ITS_POD} snapshot --wait 3 --job default/train"
        assert culprits(f"{live} | {tool.NCCLBPF} diagnose -j --job {uid} -") == expected

        ranks = [sample.labels for sample in Metrics(run(scrape)).select("process_info")]
        assert sorted(each["pod_name"] for each in ranks) == ["train-worker-0", "train-worker-1"]
        assert len({each["job_key"] for each in ranks}) == 1
        logs = "kubectl -n ncclbpf logs daemonset/ncclbpf"
        tool.wait_until(lambda: "is stuck: not-launched" in run(logs), "the recorder's verdict")
        run("kubectl delete pod train-worker-0 train-worker-1 --grace-period 5")
    assert culprits(f"{IN_ITS_POD} diagnose -j --job train-worker-0 /var/lib/ncclbpf") == expected
