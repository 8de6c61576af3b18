"""Snapshots of jobs that the rig cannot run: thousands of GPUs, and NVLS.

Nothing here knows the verdict rules. Each GPU runs the sends and receives of NCCL's kernels, in
their order, through FIFOs of 8 steps; whatever has stopped when nothing can move is written down
as `ncclbpf snapshot` would write it.

    job = Cluster(nodes=4)
    job.all_reduce(job.world, "Tree")
    job.stall(13)
    text = job.snapshot()
"""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

GPUS = 8
FIFO_STEPS = 8
CHUNK_STEPS = {"Ring": 4}  # for the Simple protocol; 1 for every other algorithm
WAIT_NS = 10_000_000_000


@dataclass
class Operation:
    """What one rank hands its proxy for one connection."""

    number: int
    base: int
    steps: int
    fields: dict[str, Any]


@dataclass(eq=False)
class Connection:
    """Counts steps: those that the sender claimed, that it wrote, that crossed, and were taken."""

    comm: "Comm"
    sender: int
    receiver: int
    channel: int
    p2p: bool
    network: bool
    claimed: int = 0
    written: int = 0
    crossed: int = 0
    taken: int = 0
    broken: bool = False
    ops: tuple[list[Operation], list[Operation]] = field(default_factory=lambda: ([], []))

    def posted(self, side: int) -> int:
        return self.ops[side][-1].base + self.ops[side][-1].steps if self.ops[side] else 0


# A step of a thread block: it takes from all of the first, then writes to all of the second.
Step = tuple[Sequence[Connection], Sequence[Connection]]


@dataclass
class Block:
    steps: deque[Step]
    size: int


class Comm:
    def __init__(self, number: int, gpus: Sequence[int], domain: int) -> None:
        self.hash = f"{(number + 1) * 0x9E3779B97F4A7C15 % 2**64:016x}"
        self.gpus = list(gpus)
        self.rank = {gpu: rank for rank, gpu in enumerate(gpus)}
        by_node = defaultdict(list)
        for gpu in gpus:
            by_node[gpu // domain].append(gpu)
        self.nodes = list(by_node.values())
        self.node = {gpu: index for index, node in enumerate(self.nodes) for gpu in node}
        self.launched = dict.fromkeys(gpus, 0)
        self.proxied = dict.fromkeys(gpus, 0)
        self.p2p_ops: dict[tuple[int, int], int] = defaultdict(int)
        self.connections: dict[tuple[int, int, int, bool], Connection] = {}

    def link(self, sender: int, receiver: int, channel: int, p2p: bool = False) -> Connection:
        key = sender, receiver, channel, p2p
        if key not in self.connections:
            self.connections[key] = Connection(self, *key, self.node[sender] != self.node[receiver])
        return self.connections[key]


def tree_parent(node: int, count: int, channel: int) -> int | None:
    """Two binary trees, the second the mirror of the first, on alternate channels."""
    place = count - 1 - node if channel % 2 else node
    if place == 0:
        return None
    parent = (place - 1) // 2
    return count - 1 - parent if channel % 2 else parent


class Cluster:
    """Every GPU has one stream, and a CPU that launches all that it is given unless it `quits`.

    With `pxn`, a send that changes rails goes through the proxy of the GPU on the receiver's rail.
    NVLink joins the GPUs of `hosts_per_domain` hosts. With `early_receives`, the network plugin
    calls an LL or LL128 receive complete once it is posted. With `release_0_1`, the snapshot has
    only what that release wrote.
    """

    def __init__(
        self,
        nodes: int,
        channels: int = 8,
        pxn: bool = True,
        protocol: str = "Simple",
        hosts_per_domain: int = 1,
        early_receives: bool = False,
        release_0_1: bool = False,
    ):
        self.channels, self.pxn, self.protocol = channels, pxn, protocol
        self.domain = hosts_per_domain * GPUS
        self.early_receives, self.release_0_1 = early_receives, release_0_1
        self.size = nodes * GPUS
        self.comms: list[Comm] = []
        self.streams: list[deque[list[Block]]] = [deque() for _ in range(self.size)]
        self.quit: set[int] = set()
        self.stalled: dict[int, int] = {}  # GPU -> kernels left in its stream that it will run
        self.world = self.comm(range(self.size))

    def comm(self, gpus: Sequence[int]) -> Comm:
        self.comms.append(Comm(len(self.comms), gpus, self.domain))
        return self.comms[-1]

    def tensor_groups(self) -> list[Comm]:
        return [self.comm(range(first, first + GPUS)) for first in range(0, self.size, GPUS)]

    def rail_groups(self) -> list[Comm]:
        """One GPU of every node, as in data and pipeline parallelism."""
        return [self.comm(range(rail, self.size, GPUS)) for rail in range(GPUS)]

    def quits(self, gpu: int) -> None:
        """Its CPU launches nothing from now on."""
        self.quit.add(gpu)

    def stall(self, gpu: int) -> None:
        """It runs what has been launched so far, and nothing later."""
        self.stalled[gpu] = len(self.streams[gpu])

    def _launch(self, comm: Comm, gpu: int, blocks: list[Block], **fields: Any) -> None:
        if gpu in self.quit:
            return
        self.streams[gpu].append(blocks)
        steps: dict[tuple[Connection, int], int] = defaultdict(int)
        for block in blocks:
            for step in block.steps:
                for side, links in enumerate(step):
                    for link in links:
                        steps[link, side] += block.size
        p2p = fields.get("p2p")
        for (link, side), count in steps.items():
            number = comm.p2p_ops[gpu, link.channel] * 2 + 1 if p2p else comm.proxied[gpu] * 2
            link.ops[side].append(Operation(number, link.posted(side), count, fields))
        if p2p:
            for channel in {link.channel for link, _ in steps}:
                comm.p2p_ops[gpu, channel] += 1
            return
        comm.launched[gpu] += 1
        # As from 2.27: a rank with no part in the network does not count the collective.
        comm.proxied[gpu] += any(link.network for link, _ in steps)

    def all_reduce(
        self, comm: Comm, algorithm: str = "Ring", loops: int = 1, only: Sequence[int] | None = None
    ) -> None:
        """`only` names the GPUs that make this call now. Algorithms: Ring, Tree, NVLSTree."""
        size = CHUNK_STEPS.get(algorithm, 1) if self.protocol == "Simple" else 1
        plan = {"Ring": self._ring, "Tree": self._tree, "NVLSTree": self._nvls}[algorithm]
        blocks: dict[int, list[Block]] = defaultdict(list)
        for channel in range(self.channels):
            for gpu, steps in plan(comm, channel):
                blocks[gpu].append(Block(deque(steps * loops), size))
        for gpu in comm.gpus if only is None else only:
            self._launch(comm, gpu, blocks[gpu], call="AllReduce", algo=algorithm, chunk=size)

    def send(self, comm: Comm, sender: int, receiver: int) -> None:
        """A Send and its Recv, each alone in its group. The ranks' distance picks the channel."""
        distance = (comm.rank[receiver] - comm.rank[sender]) % len(comm.gpus)
        link = comm.link(sender, receiver, distance % self.channels, p2p=True)
        steps: dict[int, Step] = {sender: ([], [link]), receiver: ([link], [])}
        for gpu, step in steps.items():
            blocks = [Block(deque([step] * 16), 1)]
            self._launch(comm, gpu, blocks, call="SendRecv", p2p=True, chunk=1)

    @staticmethod
    def _chains(comm: Comm, channel: int) -> list[list[int]]:
        """Each node's GPUs, from the one whose NIC this channel uses."""
        return [node[channel % len(node) :] + node[: channel % len(node)] for node in comm.nodes]

    def _ring(self, comm: Comm, channel: int) -> Iterator[tuple[int, list[Step]]]:
        ring = [gpu for chain in self._chains(comm, channel) for gpu in chain]
        for place, gpu in enumerate(ring):
            before = [comm.link(ring[place - 1], gpu, channel)]
            after = [comm.link(gpu, ring[(place + 1) % len(ring)], channel)]
            yield gpu, [([], after), *[(before, after)] * (2 * len(ring) - 3), (before, [])]

    @staticmethod
    def _up_and_down(
        comm: Comm, channel: int, gpu: int, parent: int | None, children: list[int]
    ) -> Iterator[tuple[int, list[Step]]]:
        sums = [comm.link(child, gpu, channel) for child in children]
        results = [comm.link(gpu, child, channel) for child in children]
        if parent is None:
            yield gpu, [(sums, results)] * 4
        else:
            yield gpu, [(sums, [comm.link(gpu, parent, channel)])] * 4
            yield gpu, [([comm.link(parent, gpu, channel)], results)] * 4

    def _tree(self, comm: Comm, channel: int) -> Iterator[tuple[int, list[Step]]]:
        """A chain in each node. Its first GPU talks to the parent, its second to the children."""
        chains = self._chains(comm, channel)
        parents: dict[int, int | None] = {}
        for index, chain in enumerate(chains):
            above = tree_parent(index, len(chains), channel)
            parents[chain[0]] = None if above is None else chains[above][1 % len(chain)]
            parents |= zip(chain[1:], chain, strict=False)
        children = defaultdict(list)
        for gpu, parent in parents.items():
            children[parent].append(gpu)
        for gpu, parent in parents.items():
            yield from self._up_and_down(comm, channel, gpu, parent, children[gpu])

    def _nvls(self, comm: Comm, channel: int) -> Iterator[tuple[int, list[Step]]]:
        """Each GPU reduces a part for its whole node, and has a tree along its own rail."""
        scatter, gather = channel + 100, channel + 200  # the switch's buffers, which no proxy sees
        above = [tree_parent(index, len(comm.nodes), channel) for index in range(len(comm.nodes))]
        for index, node in enumerate(comm.nodes):
            below = [comm.nodes[i] for i, parent in enumerate(above) if parent == index]
            for rail, gpu in enumerate(node):
                yield gpu, [([], [comm.link(gpu, head, scatter) for head in node])] * 4
                yield gpu, [([comm.link(head, gpu, gather) for head in node], [])] * 4
                sums = [comm.link(each, gpu, scatter) for each in node]
                sums += [comm.link(child[rail], gpu, channel) for child in below]
                results = [comm.link(gpu, each, gather) for each in node]
                results += [comm.link(gpu, child[rail], channel) for child in below]
                if (parent := above[index]) is None:
                    yield gpu, [(sums, results)] * 4
                else:
                    peer = comm.nodes[parent][rail]
                    yield gpu, [(sums, [comm.link(gpu, peer, channel)])] * 4
                    yield gpu, [([comm.link(peer, gpu, channel)], results)] * 4

    @staticmethod
    def _cross(link: Connection) -> None:
        """InfiniBand sends only into a buffer that the receiver has posted."""
        if not link.network:
            link.crossed = link.written
        elif not link.broken:
            link.crossed = min(link.written, link.posted(0), link.taken + FIFO_STEPS)

    def _run_block(self, block: Block, woken: set[int]) -> None:
        while block.steps:
            inputs, outputs = block.steps[0]
            # A kernel claims each output that has room, and only then waits for its inputs.
            for link in outputs:
                freed = link.crossed if link.network else link.taken
                if link.written + block.size - freed <= FIFO_STEPS:
                    link.claimed = link.written + block.size
            if any(link.crossed - link.taken < block.size for link in inputs) or any(
                link.claimed <= link.written for link in outputs
            ):
                return
            block.steps.popleft()
            for link in inputs:
                link.taken += block.size
            for link in outputs:
                link.written += block.size
            for link in (*inputs, *outputs):
                self._cross(link)
                woken.update((link.sender, link.receiver))

    def run(self) -> None:
        """Runs until nothing moves."""
        for comm in self.comms:
            for link in comm.connections.values():
                self._cross(link)
        woken = set(range(self.size))
        while woken:
            due, woken = sorted(woken), set()
            for gpu in due:
                stream = self.streams[gpu]
                while stream and self.stalled.get(gpu, 1):
                    for block in stream[0]:
                        self._run_block(block, woken)
                    if any(block.steps for block in stream[0]):
                        break
                    stream.popleft()
                    if gpu in self.stalled:
                        self.stalled[gpu] -= 1

    def _row(self, link: Connection, send: bool) -> tuple[Operation, list[Any]]:
        ops, end = link.ops[send], link.crossed if send else link.taken
        pending = [op for op in ops if op.base + op.steps > end]
        if not pending:
            return ops[-1], [link.channel, "idle", ops[-1].base, ops[-1].steps]
        op = pending[0]
        done, moved = end - op.base, min(link.crossed - op.base, op.steps)
        posted = min(done + FIFO_STEPS, op.steps)
        if not send and self.protocol != "Simple" and self.early_receives:
            moved = posted
        filled, claimed = (send and steps > link.crossed for steps in (link.written, link.claimed))
        ready = claimed if self.release_0_1 and self.protocol == "LL" else filled
        counters = [posted, 0 if send else moved, moved, done, ready, len(pending) - 1]
        counters += [claimed] if send and not self.release_0_1 else []
        return op, [link.channel, "stuck", op.base, op.steps, *counters]

    def _ring_next(self, comm: Comm) -> dict[int, list[int]]:
        after = defaultdict(list)
        if 1 < len(comm.nodes) < len(comm.gpus) and not self.release_0_1:
            for channel in range(self.channels):
                ring = [gpu for chain in self._chains(comm, channel) for gpu in chain]
                for place, gpu in enumerate(ring):
                    after[ring[place - 1]].append(comm.rank[gpu])
        return after

    def _links(self) -> dict[int, list[dict[str, Any]]]:
        """By the GPU in whose process the proxy is."""
        records: dict[int, dict[Any, dict[str, Any]]] = defaultdict(dict)
        for comm in self.comms:
            for link in comm.connections.values():
                for send in (send for send in (False, True) if link.network and link.ops[send]):
                    gpu, peer = (link.receiver, link.sender)[:: -1 if send else 1]
                    relay = gpu - gpu % GPUS + peer % GPUS
                    proxy = relay if send and self.pxn and relay in comm.rank else gpu
                    op, row = self._row(link, send)
                    record: dict[str, Any] = {"comm": comm.hash, "rank": comm.rank[gpu]}
                    record["op"] = op.number
                    record |= {"to" if send else "from": comm.rank[peer], "proto": self.protocol}
                    record |= op.fields
                    if row[1] == "stuck":
                        record |= {"dtype": "bfloat16", "nic": proxy % GPUS}
                        record |= {"peer_ip": address(peer // GPUS)}
                        above = tree_parent(comm.node[gpu], len(comm.nodes), link.channel)
                        if "Tree" in record.get("algo", "") and not send:
                            record["parent"] = above == comm.node[peer]
                    record = records[proxy].setdefault(tuple(record.items()), record)
                    record.setdefault("channels", []).append(row)
        return {gpu: list(found.values()) for gpu, found in records.items()}

    def records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each with the number of its node. GPU n has pid 1000 + n, on the host n{n // 8}."""
        self.run()
        links, comms = self._links(), defaultdict(list)
        for comm in self.comms:
            ring_next = self._ring_next(comm)
            for gpu, rank in comm.rank.items():
                local = comm.nodes[comm.node[gpu]]
                record = {"comm": comm.hash, "rank": rank, "size": len(comm.gpus)}
                record |= {"gpu": gpu % GPUS, "node": comm.node[gpu], "local_ranks": len(local)}
                record |= {"proxied": comm.proxied[gpu]}
                record |= {"launched": [0, 0, 0, 0, comm.launched[gpu]]}
                if len(same_host := [each for each in local if each // GPUS == gpu // GPUS]) > 1:
                    record["same_host"] = f"{comm.rank[same_host[0]]}-{comm.rank[same_host[-1]]}"
                if gpu in ring_next:
                    record["ring_next"] = ring_next[gpu]
                if len(comm.nodes) > 1:
                    record["proxy"] = {"tid": 500_000 + gpu}
                comms[gpu].append(record)
        for gpu in range(self.size):
            node = gpu // GPUS
            if gpu % GPUS == 0:
                # No two clocks agree.
                header = {"host": f"n{node}", "time": 10**18 + node * 7919 % 3600 * 10**9}
                header |= {"wait": WAIT_NS, "watched": WAIT_NS, "whole_node": True}
                header |= {"processes": GPUS, "ips": [address(node)]}
                yield node, {"schema": 1, "type": "snapshot", "id": f"{node:016x}", **header}
            own = [("comm", each) for each in comms[gpu]]
            own += [("link", each) for each in links.get(gpu, [])]
            process = {"host": f"n{node}", "name": "python", "state": "running", "job": "8812"}
            own.append(("process", {**process, "nccl": "2.28.9", "records": len(own)}))
            own.append(("threads", {"threads": [["R", "", "1-3"], ["S", "futex_wait", "4-15"]]}))
            for kind, fields in own:
                start = {"schema": 1, "type": kind, "id": f"{node:016x}", "pid": 1000 + gpu}
                yield node, start | fields

    def snapshot(self) -> str:
        """As pdsh prints it."""
        return "".join(f"n{node}: {line(record)}" for node, record in self.records())


def stack_lines(
    nodes: int,
    place: Callable[[int], Sequence[object]],
    pid_of: Callable[[int], int] = lambda gpu: 1000 + gpu,
) -> Iterator[str]:
    """Goes after a snapshot, and gives each GPU's process a Python stack, innermost frame first."""
    for node in range(nodes):
        start = {"schema": 1, "id": f"{node:016x}"}
        for gpu in range(node * GPUS, (node + 1) * GPUS):
            frames, pid, stack = place(gpu), pid_of(gpu), f"{gpu + 1:016x}"
            whole = {"first": 0, "total": len(frames), "complete": True, "frames": frames}
            yield line(start | {"type": "frames", "stack": stack} | whole)
            thread = {"pid": pid, "tids": [pid], "threads": 1, "python": stack}
            yield line(start | {"type": "stack"} | thread)


def address(node: int) -> str:
    return f"10.{node >> 16}.{node >> 8 & 255}.{node & 255}"


def line(record: dict[str, Any]) -> str:
    return json.dumps(record, separators=(",", ":")) + "\n"
