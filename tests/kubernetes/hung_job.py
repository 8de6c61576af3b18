"""Runs in the cluster's node: a PyTorch job of two pods, of which rank 1 hangs until it is ended.

It prints the rank's pid once the job is stuck, and goes on until its standard input is closed.
"""

import json
import sys
from unittest import mock

import torch_nodes
from torch_rig import Job

enter = torch_nodes.Network.enter


def in_pod(network, node):
    """The pods share the node's pids and files, as the rig's stand-in GPUs need."""
    return [
        "kubectl", "run", f"train-worker-{node}", "--image=busybox:local", "--restart=Never",
        "--attach", "--privileged", f"--overrides={json.dumps({'spec': {'hostPID': True}})}",
        "--command", "--", "/bin/busybox", "nsenter", "-t1", "-m", "/usr/bin/env", "HOME=/root",
        *enter(network, node),
    ]  # fmt: skip


class PodJob(Job):
    def _launch(self, *arguments):
        with mock.patch.object(torch_nodes.Network, "enter", in_pod):
            super()._launch(*arguments)


with PodJob(ranks=2, gpus=1) as job:
    job.run("all-reduce", 3)
    print(job.plant("read", 1, "all-reduce").pid, flush=True)
    sys.stdin.read()
