"""Slows one link to half its peers' rate, with `tc` or on the rig's InfiniBand; or none."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import rig
import wheels
from switch import Switch
from tool import Record

from score import answers

SOCKET_MBPS, RDMA_MBPS = 200, 400
SOCKETS: dict[str, Any] = rig.SOCKET_RING | dict(
    ranks=4, size=1 << 20, env={"NCCL_SOCKET_IFNAME": "eth0"}
)
RDMA: dict[str, Any] = dict(
    link_mbps=RDMA_MBPS, size=2 << 20, algo="Ring", proto="Simple", sparse=True
)
RDMA_RING = RDMA | dict(ranks=4, gpus=1, nics=1)
RDMA_NODES = RDMA | dict(ranks=6, gpus=2, nics=2, channels=2)
TREE: dict[str, Any] = dict(algo="Tree", size=1 << 20)
ALL_TO_ALL = dict(ops="AlltoAll")


@dataclass(frozen=True)
class Case:
    name: str
    options: dict[str, Any]
    slow: int | None = None  # the node that every slow link touches
    # With `tc`: the rate of all nodes' sends, or 0; and the method of Switch that slows that node.
    even_mbps: float = SOCKET_MBPS
    limit: str | None = None
    slow_mbps: float = SOCKET_MBPS / 2
    is_decided: bool = False  # the evidence singles out that node
    others: frozenset[str] = field(default_factory=frozenset)  # findings that are planted too


def on_sockets(name: str, limit: str = "limit_sends", **options: Any) -> Case:
    return Case(name, SOCKETS | options, 2, limit=limit)


STRAGGLER = frozenset({"straggler"})
SLOW = [
    on_sockets("tcp-ring"),
    on_sockets("tcp-switch-port", "limit_port"),
    on_sockets("tcp-compute", gap_us=200_000),
    on_sockets("tcp-small", size=128 << 10),
    on_sockets("tcp-gather", ops="AllGather", size=256 << 10),
    on_sockets("tcp-tree", **TREE),
    on_sockets("tcp-graph", graph=True, gap_us=20_000),
    on_sockets(
        "tcp-many-sockets",
        env=SOCKETS["env"] | {"NCCL_SOCKET_NTHREADS": "1", "NCCL_NSOCKS_PERTHREAD": "2"},
    ),
    Case("tcp-free-peers", SOCKETS | dict(gap_us=200_000), 1, 0, "limit_sends", 60),
    Case(
        "tcp-beside-straggler",
        SOCKETS | dict(late_cpu=(0, 150)),
        2,
        limit="limit_sends",
        others=STRAGGLER,
    ),
    Case("ib-path", RDMA_RING | dict(slow_path=(2, 50)), 2),
    Case("ib-port", RDMA_RING | dict(slow_port=(2, 50)), 2, is_decided=True),
    Case("ib-compute", RDMA_RING | dict(slow_sends=(1, 50), compute_us=150_000, ahead=2), 1),
    Case("ib-two-nodes", RDMA | dict(ranks=4, gpus=2, nics=2, channels=2, slow_sends=(3, 50)), 1),
    Case("ib-nodes", RDMA_NODES | dict(slow_port=(3, 50)), 1, is_decided=True),
    Case("ib-tree", RDMA_RING | TREE | dict(slow_sends=(2, 50)), 2),
    Case("ib-tree-nodes", RDMA_NODES | TREE | dict(slow_port=(2, 50)), 1, is_decided=True),
    Case("ib-pxn-ring", RDMA_NODES | dict(nics=1, slow_sends=(4, 50)), 2),
    Case(
        "ib-pxn-all-to-all", RDMA_NODES | ALL_TO_ALL | dict(size=256 << 10, slow_sends=(2, 50)), 1
    ),
    Case("plugin", RDMA_RING | dict(net_plugin=True, slow_path=(0, 50)), 0),
]
EVEN = [
    Case("tcp-ring", SOCKETS),
    Case("tcp-free", SOCKETS, even_mbps=0),
    Case("tcp-tree", SOCKETS | TREE),
    Case("tcp-all-to-all", SOCKETS | ALL_TO_ALL | dict(size=256 << 10)),
    Case(
        "tcp-pipeline",
        SOCKETS | dict(ops="Pipeline", microbatches=4, stage_us=5000, size=256 << 10),
    ),
    Case("tcp-late-cpu", SOCKETS | dict(late_cpu=(2, 80)), others=STRAGGLER),
    Case("tcp-free-late-cpu", SOCKETS | dict(late_cpu=(1, 30)), even_mbps=0, others=STRAGGLER),
    Case(
        "tcp-free-late-gpu",
        SOCKETS | dict(late_gpu=(1, 30), size=8 << 20),
        even_mbps=0,
        others=STRAGGLER,
    ),
    Case("tcp-free-rotating", SOCKETS | dict(rotate_late_ms=30), even_mbps=0, others=STRAGGLER),
    Case("tcp-free-small", SOCKETS | dict(size=4096, gap_us=2000), even_mbps=0),
    Case("ib-ring", RDMA_RING),
    Case("ib-free", RDMA_NODES | dict(link_mbps=0, gap_us=5000)),
    Case("ib-nodes", RDMA_NODES),
    Case("ib-tree", RDMA_RING | TREE),
    Case("ib-tree-six", RDMA_RING | TREE | dict(ranks=6, size=256 << 10, gap_us=10_000)),
    Case("ib-tree-nodes", RDMA_NODES | TREE),
    Case("ib-pxn-all-to-all", RDMA_NODES | ALL_TO_ALL | dict(size=256 << 10)),
    Case("ib-late-gpu", RDMA_NODES | dict(late_gpu=(3, 80)), others=STRAGGLER),
    Case(
        "ib-pipeline",
        RDMA_RING | dict(ops="Pipeline", microbatches=4, stage_us=5000, size=256 << 10),
    ),
    Case("plugin-late-cpu", RDMA_RING | dict(net_plugin=True, late_cpu=(2, 80)), others=STRAGGLER),
]


@contextlib.contextmanager
def running(case: Case) -> Iterator[rig.Job]:
    with contextlib.ExitStack() as stack:
        options = dict(case.options)
        if not options["nics"]:
            switch = stack.enter_context(Switch(options["ranks"]))
            options["networks"] = switch.paths
            for node in range(options["ranks"] if case.even_mbps else 0):
                switch.limit_sends(node, case.even_mbps)
            if case.limit:
                getattr(switch, case.limit)(case.slow, case.slow_mbps)
        job = stack.enter_context(rig.Job(wheels.nccl_library(wheels.DEFAULT), **options))
        job.wait_for(3)
        yield job


def grade(case: Case, merged: list[Record]) -> tuple[str, str]:
    """Each slow link must have the slowed node among its hosts, and nothing may be made up."""
    found = answers.findings(merged)
    said = " | ".join(finding["summary"] for finding in found)
    slow = [finding for finding in found if finding["verdict"] == "slow-link"]
    host = f"node{case.slow}"
    if any(f["verdict"] not in {"slow-link", "pause", *case.others} for f in found) or any(
        host not in finding["hosts"] for finding in slow
    ):
        return "wrong", said
    if case.slow is not None and not slow:
        return "silent", said
    return "vague" if case.is_decided and slow[0]["hosts"] != [host] else "right", said


def looks(case: Case, seconds: float, count: int = 1) -> Iterator[tuple[str, str, str]]:
    """The grade, what was said, and the nodes' output."""
    with running(case) as job:
        for _ in range(count):
            merged, summaries = answers.report(job, seconds)
            yield (*grade(case, merged), summaries)
