"""A simulated PyTorch job in one NVLink domain, for sizes and mixes that the rig cannot run.

Each rank puts its collectives on one stream. A GPU starts a call when it has finished the one
before, and finishes it when every GPU of the group has started it. A CPU waits for its GPU after
every `ahead` calls. Nothing here knows the hang rules.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

GPUS = 8
SECOND = 10**9
AGE, TIMEOUT = 372 * SECOND, 600 * SECOND
STEPS = 12
Record = dict[str, Any]


@dataclass(frozen=True)
class Call:
    group: tuple[str, range]
    number: int
    name: str = "all_reduce"
    shape: str = "float32[65536]"


@dataclass
class Rank:
    calls: list[Call]
    made: int = 0
    finished: int = 0
    cpu_stops_at: int | None = None
    gpu_stops_at: int | None = None
    syncs: set[int] = field(default_factory=set)  # the CPU waits for its GPU before these calls

    def running(self) -> Call | None:
        is_free = self.finished < self.made and self.finished != self.gpu_stops_at
        return self.calls[self.finished] if is_free else None

    def cpu_waits(self) -> bool:
        is_busy = self.finished < self.made or self.finished == self.gpu_stops_at
        return self.made in self.syncs and is_busy and self.made != self.cpu_stops_at


class Mesh:
    """Each step is a call in a rank's row (`tp`), one in its column (`dp`) and one of all ranks."""

    def __init__(self, rows: int, columns: int, ahead: int = 3, knows_starts: bool = True) -> None:
        self.size, self.knows_starts, self.age = rows * columns, knows_starts, AGE
        self.ranks = []
        for rank in range(self.size):
            row = rank - rank % columns
            groups = [
                ("mesh_tp", range(row, row + columns)),
                ("mesh_dp", range(rank % columns, self.size, columns)),
                ("default_pg", range(self.size)),
            ]
            calls = [Call(group, step + 1) for step in range(STEPS) for group in groups]
            self.ranks.append(Rank(calls, syncs=set(range(ahead, len(calls) + 1, ahead))))

    def run(self) -> "Mesh":
        """Until nothing can move."""
        while True:
            for rank in self.ranks:
                while (
                    rank.made not in (rank.cpu_stops_at, len(rank.calls)) and not rank.cpu_waits()
                ):
                    rank.made += 1
            inside: dict[Call, list[Rank]] = {}
            for rank in self.ranks:
                if call := rank.running():
                    inside.setdefault(call, []).append(rank)
            whole = [ranks for call, ranks in inside.items() if len(ranks) == len(call.group[1])]
            if not whole:
                return self
            for ranks in whole:
                for rank in ranks:
                    rank.finished += 1

    def _work(self, rank: Rank, index: int) -> list[object]:
        call = rank.calls[index]
        started = index == rank.finished and rank.running()
        state = ("started" if started else "not-started") if self.knows_starts else "pending"
        return [call.number, state, call.name, call.shape, None, self.age - index, TIMEOUT, 1]

    def _groups(self, number: int) -> Iterator[tuple[str, Record]]:
        rank = self.ranks[number]
        for order, group in enumerate(sorted({call.group for call in rank.calls}, key=str), 1):
            name, members = group
            made = [i for i in range(rank.made) if rank.calls[i].group == group]
            pending = [self._work(rank, i) for i in made if i >= rank.finished]
            key = f"{order:02x}{members.start:06x}{0:08x}"
            place = {"comm": key, "rank": members.index(number), "size": len(members)}
            counts = {"launched": [0, 0, 0, 0, len(made)], "proxied": 0}
            node = {"gpu": number % GPUS, "order": order, "node": 0, "local_ranks": len(members)}
            yield "comm", place | counts | node
            state = {"collectives": len(made), "pending": len(pending), "work": pending[:4]}
            yield "group", {"group": key, "name": name, "default": order == 1} | place | state

    def records(self) -> list[Record]:
        """The snapshots of all hosts. A rank's pid is 1000 more than its number."""
        found: list[Record] = []
        for number, rank in enumerate(self.ranks):
            host = number // GPUS
            start = {"schema": 1, "id": f"{host + 1:016x}"}
            if not number % GPUS:
                header = {"host": f"n{host}", "time": 10**18 + host, "wait": 10 * SECOND}
                header |= {"whole_node": True, "processes": min(GPUS, self.size - number)}
                found.append(start | {"type": "snapshot"} | header)
            process = {
                "host": f"n{host}", "name": "python", "state": "running", "job": "8812",
                "records": 3, "cpu": "cuda" if rank.cpu_waits() else "elsewhere",
                "launching": False, "global_rank": number, "world_size": self.size,
                "rank_source": "process-group", "launch": f"{1:016x}",
            }  # fmt: skip
            torch = {"version": "2.16.0", "known": True, "groups": 3}
            for kind, fields in [*self._groups(number), ("torch", torch), ("process", process)]:
                found.append(start | {"type": kind, "pid": 1000 + number} | fields)
        return found
