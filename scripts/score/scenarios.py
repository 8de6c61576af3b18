"""The shapes of job, and the faults that are planted in them."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import wheels

Options = dict[str, Any]

# Every option is given, so that a change to the rig's defaults changes no scenario.
BASE: Options = dict(
    gpus=1, nics=0, algo="Ring", proto="Simple", channels=2, size=1 << 18, sparse=True
)
TUNED: Options = dict(algo="Ring,Tree", proto="LL,LL128,Simple")
TWO_BY_TWO: Options = dict(ranks=4, gpus=2, nics=2)
TWO_BY_FOUR: Options = dict(ranks=8, gpus=4, nics=4, channels=4)
THREE_BY_TWO: Options = dict(ranks=6, gpus=2, nics=2)

# "2x4" is two nodes of four GPUs. These are the shapes of the fixed set.
FIXED_SHAPES: dict[str, Options] = {
    "1x4": dict(ranks=4, gpus=4),
    "1x4-sendrecv": dict(ranks=4, gpus=4, ops=["SendRecv"]),
    "1x4-graph": dict(ranks=4, gpus=4, graph=True),
    "4x1-ib": dict(ranks=4, nics=1),
    "4x1-tcp-ll": dict(ranks=4, proto="LL"),
    "2x2-tcp": dict(ranks=4, gpus=2),
    "2x2-ib": TWO_BY_TWO,
    "2x2-ib-nopxn": dict(TWO_BY_TWO, env={"NCCL_PXN_DISABLE": "1"}),
    "2x2-ib-alltoall": dict(TWO_BY_TWO, ops=["AlltoAll"]),
    "2x2-ib-tp-dp": dict(TWO_BY_TWO, comms=["tensor", "data"], one_stream=True),
    "2x4-ib": dict(TWO_BY_FOUR, size=1 << 20),
    "2x4-ib-1nic": dict(ranks=8, gpus=4, nics=1),
    "2x4-ib-default": dict(TWO_BY_FOUR, size=4096, **TUNED),
    "3x2-ib-ll": dict(THREE_BY_TWO, proto="LL"),
    "3x2-ib-ll128": dict(THREE_BY_TWO, proto="LL128"),
    "3x2-ib-tree": dict(THREE_BY_TWO, algo="Tree"),
    "3x2-ib-tree-ll": dict(THREE_BY_TWO, algo="Tree", proto="LL"),
}
SHAPES: dict[str, Options] = FIXED_SHAPES | {
    "1x4-counters": dict(ranks=4, gpus=4, progress_counters=True),
    "2x2-ib-graph": dict(TWO_BY_TWO, graph=True),
    "2x2-ib-allgatherv": dict(TWO_BY_TWO, ops=["AllGatherV"]),
    # At a smaller size, its messages differ by too few chunks to matter.
    "2x2-ib-uneven": dict(TWO_BY_TWO, ops=["AlltoAllV"], size=8 << 20),
    "2x2-ib-hidden-fifo": dict(TWO_BY_TWO, cumem=True, hidden_relay_fifo=True),
    "2x2-plugin-ll128": dict(TWO_BY_TWO, net_plugin=True, early_completion=True, proto="LL128"),
    "4x2-nvl-domain": dict(ranks=8, gpus=2, nics=2, cumem=True, nvlink_domain=2),
}
# The first release that has what a shape needs.
SINCE = {
    "4x2-nvl-domain": "2.27",
    "1x4-counters": "2.32",
    "2x2-ib-alltoall": "2.28",
    "2x2-ib-allgatherv": "2.29",
}
SIZES = [4096, 1 << 16, 1 << 18, 1 << 20]

# For each kind of fault, the verdict that is right.
VERDICTS = {
    "healthy": "healthy",
    "no-call": "not-launched",
    "stall-gpu": "gpu-stalled",
    "nvlink": "gpu-stalled",
    "late-cpu": "straggler",
    "late-gpu": "straggler",
    "stall-link": "network-stalled",
    "port-down": "network-stalled",
    "error12": "proxy-error",
    "port-down-error12": "proxy-error",
    "idle-port-down": "proxy-error",
    "stopped": "stopped",
    "killed": "missing",
}


@dataclass(frozen=True)
class Scenario:
    shape: str
    fault: str
    rank: int | None = None  # in which the fault is planted
    peer: int | None = None  # at the other end of a link that is cut
    at: int = 5  # the iteration at which it strikes
    size: int | None = None  # in place of the shape's own
    version: str = wheels.DEFAULT
    # A late rank is traced by one `attach` on each node and then `report`, not by one for all.
    by_node: bool = False

    @property
    def name(self) -> str:
        return f"{self.shape}.{self.fault}" + ("" if self.rank is None else f"-{self.rank}")

    @property
    def wanted(self) -> str:
        return VERDICTS[self.fault]

    def options(self) -> Options:
        """The keywords for rig.Job."""
        fault = self.rank, self.at
        error12 = dict(retry_ms=300, keep_going=True)
        planted: dict[str, Options] = {
            "healthy": dict(gap_us=2000),
            "no-call": dict(hang=fault),
            "stall-gpu": dict(stall_gpu=fault, ahead=4),
            "nvlink": dict(stall_link=fault, link_peer=self.peer),
            "late-cpu": dict(late_cpu=(self.rank, 100)),
            "late-gpu": dict(late_gpu=(self.rank, 100)),
            "stall-link": dict(stall_link=fault, link_peer=self.peer),
            "port-down": dict(port_down=fault),
            "error12": dict(fail_send=fault, keep_going=True),
            "port-down-error12": dict(port_down=fault, **error12),
            # Its CPU is busy elsewhere, so only a healthy peer posts anything and gets the error.
            "idle-port-down": dict(
                port_down=(self.rank, 2), hang=(self.rank, 2), gap_us=350_000, **error12
            ),
            "stopped": dict(gap_us=2000),
            "killed": dict(gap_us=2000, keep_going=True),
        }
        size = {"size": self.size} if self.size else {}
        return BASE | SHAPES[self.shape] | size | planted[self.fault]


def _link_faults(shape: str, node: int) -> Iterator[Scenario]:
    """Those that the shape can have. `node` is where the links are cut."""
    options = BASE | SHAPES[shape]
    ranks, gpus, nics = options["ranks"], options["gpus"], options["nics"]
    # To NCCL, the hosts of an NVLink domain are one node.
    hosts = options.get("nvlink_domain", 1)
    first = (node - node % hosts) * gpus
    if gpus > 1 and "comms" not in options:
        # On two nodes of four GPUs, NCCL's ring runs 0, 3, 2, 1.
        hop = (2, 1) if ranks == 8 else (0, 1) if gpus == 2 else (2, 3)
        yield Scenario(shape, "nvlink", first + hop[0], first + hop[1])
    # Channel 0 crosses the network through the adapter of each node's first GPU.
    for fault in ("port-down", "port-down-error12", "idle-port-down") if nics else ():
        yield Scenario(shape, fault, first)
    if gpus == 1 or (ranks > gpus and not nics):
        yield Scenario(shape, "stall-link", first + gpus - 1, (first + gpus) % ranks)
        if nics:
            yield Scenario(shape, "error12", first)


def fixed() -> list[Scenario]:
    """190 scenarios that never change, so that releases can be compared."""
    found = []
    for shape, options in FIXED_SHAPES.items():
        gpus = options.get("gpus", 1)
        found.append(Scenario(shape, "healthy"))
        for fault in "stall-gpu", "no-call", "late-cpu":
            found += [Scenario(shape, fault, rank) for rank in (2, 3)]
        found.append(Scenario(shape, "late-gpu", 3))
        nodes = {"nvlink": 2 // gpus, "stall-link": 3 // gpus, "error12": 3}
        for node in range(options["ranks"] // gpus):
            ports = 2 if gpus == 1 else 1
            found += [e for e in _link_faults(shape, node) if nodes.get(e.fault, ports) == node]
    return found


def _can_run(shape: str, version: str) -> bool:
    return [*map(int, version.split("."))] >= [*map(int, SINCE.get(shape, "0").split("."))]


def seeded(seed: int) -> list[Scenario]:
    """Every fault on every shape, with the culprit, the size and the version drawn from `seed`."""
    found = []
    for shape, options in SHAPES.items():
        chance = random.Random(f"{seed} {shape}")
        ranks, gpus = options["ranks"], options.get("gpus", 1)
        faults = ["no-call", "stall-gpu", "late-cpu", "late-gpu", "stopped", "killed"]
        drawn = [Scenario(shape, "healthy")]
        drawn += [Scenario(shape, fault, chance.randrange(ranks)) for fault in faults]
        drawn += _link_faults(shape, chance.randrange(ranks // gpus))
        versions = [version for version in wheels.TESTED if _can_run(shape, version)]
        for each in drawn:
            at, size, version = chance.randint(3, 8), chance.choice(SIZES), chance.choice(versions)
            size = max(size, options["size"]) if options.get("size", 0) > SIZES[-1] else size
            found.append(replace(each, at=at, size=size, version=version, by_node=True))
    return found
