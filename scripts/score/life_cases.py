"""Failures from a job's set-up to its teardown, after users' reports, with the right answers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import wheels
from rig import Job
from switch import Switch, address

from score.scenarios import BASE, TWO_BY_TWO, Options

Stage = Callable[[Job, Switch], None]


@dataclass(frozen=True)
class Case:
    name: str
    planted: Options
    verdict: str
    culprits: tuple[int, ...] = ()  # ranks of the job
    # What the text must hold. {pidN} is the pid of rank N, and {orphan} that of its orphan.
    words: tuple[str, ...] = ()
    never: tuple[str, ...] = ()  # what it must not hold
    warnings: tuple[str, ...] | None = ()  # the codes of them all; None: any
    candidates: tuple[int, ...] | None = None  # None: any
    action: str | None = None
    version: str = wheels.DEFAULT
    # It runs on a Switch, which this changes once the job is held at `gate`.
    stage: Stage | None = None
    gate: str = "init"
    # The job stands still by its own nature, and the rig does not report a fault as struck.
    is_silent: bool = False
    logged: str = ""  # what NCCL or the rig prints once the fault is there
    shape: Options = field(default_factory=lambda: dict(ranks=4))

    def options(self) -> Options:
        return BASE | self.shape | self.planted


def _firewall(_: Job, switch: Switch) -> None:
    switch.block_new_connections(2)


def _private_interface(_: Job, switch: Switch) -> None:
    switch.add_private_interface(2, "docker0", "172.17.0.1")


def _small_mtu(_: Job, switch: Switch) -> None:
    switch.set_port_mtu(2, 1500)


AT = 5  # the iteration at which a fault strikes
EVERY: Options = dict(spread="all")
ONE_NODE: Options = dict(ranks=4, gpus=4)
ALL = (0, 1, 2, 3)
BIG: Options = dict(size=32 << 20)
FIX, CONFIGURE = "fix-program", "fix-configuration"

# fmt: off
SETUP = [
    Case("split-one", dict(split=(0, AT)), "setup-stalled", (0,),
         ("ncclCommSplit", "1-3", "{pid3}"), action=FIX),
    Case("split-all-but-one", dict(split=(2, AT), spread="others"), "setup-stalled",
         (2,), ("ncclCommSplit",), action=FIX),
    Case("split-of-a-group", dict(split=(4, AT, 1), comms=["world", "tensor"], group_size=3),
         "setup-stalled", (4,), ("ncclCommSplit",), shape=dict(ranks=6)),
    Case("shrink-all-but-one", dict(shrink=(1, AT), spread="others", keep_going=True),
         "setup-stalled", (1,), ("ncclCommShrink",), shape=dict(ranks=5)),
    Case("never-joins", dict(skip_init=2), "missing", (2,), ("never joined", "{pid2}")),
    Case("joins-alone", dict(lone_init=2), "setup-stalled", (2,), ("unique id",)),
    Case("wrong-size", dict(wrong_size=2), "setup-stalled", (2,), ("5 ranks",), action=CONFIGURE),
    Case("firewall", {}, "connect-stalled", (2,), (address(2), address(0), "eth0"),
         action=CONFIGURE, stage=_firewall, is_silent=True),
    Case("firewall-at-first-send", dict(ops=["SendRecv"]), "connect-stalled", (2,),
         (address(2), "eth0"), stage=_firewall, gate="run", is_silent=True),
    Case("wrong-interface", dict(set="2:NCCL_SOCKET_IFNAME=docker0"), "connect-stalled", (2,),
         ("172.17.0.1", "docker0", address(0), "eth0"), stage=_private_interface, is_silent=True),
    Case("loopback-interface",
         dict(set="2:NCCL_SOCKET_IFNAME=lo;*:NCCL_SOCKET_RETRY_CNT=2", keep_going=True),
         "connect-stalled", (2,), ("127.0.0.1", " lo"), stage=lambda *_: None, is_silent=True,
         logged="retry count"),
    Case("mtu", {}, "network-stalled", (2,), ("MTU", "9000"), stage=_small_mtu, gate="run",
         is_silent=True),
]
TEARDOWN = [
    Case("destroy-graph", dict(graph=True, destroy=(0, AT), **EVERY), "teardown-stalled", ALL,
         ("ncclCommDestroy", "CUDA graph"), action=FIX),
    Case("abort-graph", dict(graph=True, abort=(0, AT), **EVERY), "teardown-stalled", ALL,
         ("ncclCommAbort", "CUDA graph")),
    Case("finalize-graph", dict(graph=True, finalize=(0, AT), **EVERY), "teardown-stalled", ALL,
         ("ncclCommFinalize", "CUDA graph")),
    Case("destroy-waits-for-peer", dict(destroy=(3, AT), idle=AT, spread="others"),
         "teardown-stalled", (3,), ("ncclCommDestroy", "{pid2}"),
         shape=dict(TWO_BY_TWO, channels=1)),
    Case("destroy-one", dict(destroy=(2, AT), keep_going=True), "missing", (2,),
         ("{pid2}", "lives on"), ("OOM",), action=FIX),
    Case("abort-one", dict(abort=(2, AT), keep_going=True), "missing", (2,),
         ("{pid2}", "lives on"), ("OOM",), action=FIX),
    Case("destroy-graph-one", dict(graph=True, destroy=(2, AT)), "not-launched", (2,),
         ("ncclCommDestroy", "CUDA graph")),
    Case("destroy-pending", dict(destroy=(2, AT, 1), comms=["world", "split"], one_stream=True),
         "missing", (2,), ("{pid2}",), ("OOM",)),
    # Its neighbour sends through its proxy, so the call does not return.
    Case("abort-one-2x2", dict(abort=(2, AT), keep_going=True), "not-launched", (2,),
         ("ncclCommAbort",), shape=dict(TWO_BY_TWO, channels=1)),
    Case("destroy-one-2x2", dict(destroy=(2, AT), keep_going=True), "not-launched", (2,),
         ("ncclCommDestroy",), shape=dict(TWO_BY_TWO, channels=1)),
    Case("abort-one-1x4", dict(abort=(2, AT), keep_going=True), "missing", (2,),
         ("{pid2}", "lives on"), shape=ONE_NODE),
    Case("orphan", dict(orphan=(2, AT), keep_going=True), "missing", (2,), ("{orphan}",)),
]
CALLS = [
    Case("launch-blocked-all", dict(block_launch=(0, AT), **EVERY), "inconclusive", (),
         ("ncclAllReduce", "cuLaunchKernel"), candidates=ALL),
    Case("launch-blocked", dict(block_launch=(2, AT)), "not-launched", (2,),
         ("ncclAllReduce", "cuLaunchKernel"), ("never made",)),
    Case("out-of-descriptors", dict(use_up_fds=(2, AT), exchange=AT, keep_going=True),
         "not-launched", (2,), ("failed", "Too many open files", "256"), ("never made",),
         action=CONFIGURE, logged="returned"),
    Case("descriptor-limit", dict(cut_fds=(2, AT), exchange=AT, keep_going=True), "proxy-error",
         (2,), ("limit", "20"), ("layout",), logged="Poll failed"),
    Case("send-send", dict(ops=["SendFirst"], exchange=0, **BIG), "deadlock", (0, 1),
         ("ncclGroupStart",), action=FIX, is_silent=True, shape=dict(ranks=2)),
    Case("send-ring", dict(ops=["SendFirst"], exchange=0, **BIG), "deadlock", (0, 1, 2),
         ("ncclGroupStart",), is_silent=True, shape=dict(ranks=3)),
    Case("send-ring-ib", dict(ops=["SendFirst"], exchange=0, nics=1, **BIG), "deadlock", ALL,
         ("ncclGroupStart",), is_silent=True),
    Case("receive-ring", dict(ops=["RecvFirst"], exchange=0), "deadlock", (0, 1, 2),
         ("ncclGroupStart",), is_silent=True, shape=dict(ranks=3)),
    Case("first-send-send", dict(ops=["SendFirst"]), "deadlock", (0, 1, 2),
         ("ncclGroupStart",), is_silent=True, shape=dict(ranks=3)),
    Case("minority-ahead", dict(hang=(2, AT), spread="higher", ops=["AllGather"]), "inconclusive",
         (), ("2-4", *(f"{{pid{rank}}}" for rank in range(5))), candidates=(0, 1),
         shape=dict(ranks=5)),
    Case("one-more-batch", dict(hang=(0, AT), spread="others"), "inconclusive", (),
         ("1-3", "{pid3}"), candidates=(0,)),
]
DIFFERENCES = [
    # With cumem, ranks connect in their first call. Without, they do so in ncclCommInitRank.
    Case("plugin-on-one", dict(net_plugin=True, nics=1, set="2:NCCL_NET=Socket", cumem=True,
         keep_going=True), "misconfigured", (2,), ("Socket", "Fabric"), action=CONFIGURE,
         warnings=("sockets-beside-rdma",), is_silent=True),
    Case("sockets-on-one", dict(nics=1, set="2:NCCL_NET=Socket", keep_going=True),
         "misconfigured", (2,), ("IB", "Socket"), warnings=None, is_silent=True),
    Case("buffer-size", dict(set="2:NCCL_BUFFSIZE=65536", size=4 << 20, keep_going=True),
         "mismatch", (2,), ("NCCL_BUFFSIZE", "65536"), action=CONFIGURE, is_silent=True),
    Case("protocol", dict(set="2:NCCL_PROTO=LL", stall_gpu=(2, 0)), "mismatch", (2,),
         ("NCCL_PROTO",), ("branch",), action=CONFIGURE),
    Case("algorithm", dict(set="2:NCCL_ALGO=Tree", stall_gpu=(2, 0)), "mismatch", (2,),
         ("NCCL_ALGO",), ("branch",), action=CONFIGURE),
    Case("algorithm-at-first-call", dict(set="2:NCCL_ALGO=Tree", cumem=True), "misconfigured",
         (2,), ("NCCL_ALGO",), is_silent=True),
    # A difference is shown, and is not blamed for a hang that has another cause.
    Case("harmless-difference", dict(set="1:NCCL_NTHREADS=512", hang=(2, AT)), "not-launched",
         (2,), ("NCCL_NTHREADS",), action=FIX),
    Case("wrong-count-beside-difference",
         dict(set="1:NCCL_PROTO=Simple,simple", wrong_count=(2, AT), size=16 << 20,
              iters=AT + 2, hold="exit", channels=1, keep_going=True),
         "mismatch", (2,), ("NCCL_PROTO", "counts"), action=FIX),
]
HEALTHY = [
    Case("fallback", dict(nics=1, set="*:NCCL_NET=Socket"), "healthy", (), ("Socket", "mlx5_0"),
         warnings=("sockets-beside-rdma",)),
    Case("pinned", dict(gpu_cpus=1), "healthy", (), ("2.30",), warnings=("known-issue",),
         version="2.29.3"),
    Case("not-pinned", dict(gpu_cpus=1), "healthy"),
    Case("remade", dict(comms=["world", "tensor", "data"], recreate=3), "healthy",
         shape=TWO_BY_TWO),
    Case("remade-graphs", dict(graph=True, recreate=3), "healthy", shape=TWO_BY_TWO),
    Case("finalized", dict(finalize=(0, AT), **EVERY), "healthy"),
    # Between two ranks, NCCL takes each one's first send for the answer to the other's, and fails.
    Case("first-sends-fail", dict(ops=["SendFirst"], keep_going=True), "healthy", (),
         ("ncclSocketInit",), is_silent=True, logged="returned", shape=dict(ranks=2)),
    Case("left-early", dict(destroy=(2, AT), idle=AT), "healthy"),
]
# fmt: on
CASES = SETUP + TEARDOWN + CALLS + DIFFERENCES + HEALTHY
_BY_NAME = {case.name: case for case in CASES}
# The same on other releases, and on nodes of several GPUs.
CASES += [
    replace(_BY_NAME[name], name=f"{name}-{version}", version=version)
    for name in ("split-one", "destroy-graph", "destroy-one", "destroy-waits-for-peer", "orphan")
    + ("firewall", "send-ring")
    for version in ("2.26.5", "2.32.3")
]
CASES += [
    replace(_BY_NAME[name], name=f"{name}-{title}", shape=shape)
    for name in ("split-one", "destroy-graph", "launch-blocked", "launch-blocked-all")
    for title, shape in (("2x2", TWO_BY_TWO), ("1x4", ONE_NODE))
]
