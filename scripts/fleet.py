"""Makes the `attach -j` output of thousands of nodes, for `report`.

`Node` repeats a real node's output. `TracedJob` makes all of it up, with links, steps and places.
"""

import json
import random
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass

from tool import Record


class Node:
    """The records of one run, to be printed again as those of any node of a larger job.

    Its largest communicator spans that job. Each of its others stays within the node.
    """

    def __init__(self, records: list[Record]) -> None:
        paces = [record for record in records if record["type"] == "pace"]
        self.world: str = max(paces, key=lambda pace: int(pace["size"]))["comm"]
        self._ranks = sorted(pace["rank"] for pace in paces if pace["comm"] == self.world)
        self.rank_count = len(self._ranks)
        lines = (json.dumps(self._blank(r), separators=(",", ":")) for r in records)
        text = "".join(f"@(prefix)s{line}\n" for line in lines).replace("%", "%%")
        self._template = re.sub(r'"(@\(\w+\)d)"', r"\1", text).replace("@(", "%(")

    def _blank(self, record: Record) -> Record:
        blanks = {"host": "n@(node)d", "run": "@(node)016x"}
        if record.get("comm", self.world) != self.world:
            blanks["comm"] = f"@(node)08x{record['comm'][8:]}"
        elif "comm" in record and record.get("rank") is not None:
            rank = f"@(rank{self._ranks.index(record['rank'])})d"
            blanks |= {"rank": rank, "size": "@(size)d", "nodes": "@(nodes)d"}
        return {key: blanks.get(key, value) for key, value in record.items()}

    def text(self, node: int, nodes: int) -> str:
        """As pdsh passes it on."""
        ranks = {f"rank{i}": node * self.rank_count + i for i in range(self.rank_count)}
        job = {"nodes": nodes, "size": nodes * self.rank_count}
        return self._template % {"prefix": f"n{node}: ", "node": node, **job, **ranks}


DIGITS = string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/"
TRACED_NS, SAMPLES = 30 * 10**9, 6000
LINK_BYTES = 144 * 10**9  # 48 GB/s for a tenth of the time
SENDS_EXACT_BYTES = 5


def packed(*numbers: float) -> str:
    """As a record has a long list of numbers."""
    text = ""
    for number in map(int, numbers):
        while number >= 32:
            number, digit = divmod(number, 32)
            text += DIGITS[32 + digit]
        text += DIGITS[number]
    return text


@dataclass
class TracedJob:
    """One communicator, in which each GPU sends to its like on the next node."""

    nodes: int
    gpus: int = 8
    late: int | None = None  # the rank that loads its data for 40 % of the time
    slow: int | None = None  # the rank whose link has a quarter of its peers' rate
    varied: bool = False  # each rank has places of its own
    step_ns: int = 400 * 10**6
    job: int = 1
    host: str = "n{}"
    function: str = "load_batch"  # in which the late rank is

    def _places(self, rank: int, inside: float) -> Iterator[Record]:
        train = ["train", "/job/train.py", 107]
        places = [(1, "locked", inside, ["synchronize", "/job/train.py", 131])]
        if rank == self.late:
            places.append((2, "sleeping", 0.4, [self.function, "/job/data.py", 84]))
        for n in range(4):
            line = 4 * rank * self.varied + n
            frame = [f"forward_of_expert_{line}", "/job/mixture_of_experts.py", line + 1]
            places.append((3 + line, "running", 0.12 / (n + 1), frame))
        for key, activity, share, frame in places:
            yield {
                "key": f"{key:016x}",
                "activity": activity,
                "time": int(share * TRACED_NS),
                "frames": [frame, train],
            } | ({"gpu_wait": True} if key == 1 else {})

    def _rank(self, rank: int, chance: random.Random) -> Iterator[Record]:
        size, (node, gpu) = self.nodes * self.gpus, divmod(rank, self.gpus)
        own, comm = {"of": gpu + 1}, {"comm": f"{self.job:08x}{self.job:08x}"}
        inside = (0.2 if self.late in (None, rank) else 0.6) + chance.uniform(-0.01, 0.01)
        inside += 0.3 * (self.slow is not None)
        process = {"pid": 1000 * self.job + gpu, "job": str(self.job), "job_source": "cgroup"}
        process |= {"global_rank": rank, "world_size": size, "rank_source": "process-group"}
        library = {"kind": "library", "library": "NCCL", "version": "2.28.9"}
        yield {"type": "totals", "seen": [TRACED_NS, TRACED_NS]} | own | library | process
        pace = {"rank": rank, "gpu": gpu, "group": "default_pg", "size": size, "sends": True}
        seen = [75, SAMPLES, TRACED_NS, int(inside * TRACED_NS), *[0] * 12, *[LINK_BYTES] * 2]
        yield {"type": "pace", "nodes": self.nodes, "node": node, "seen": seen} | own | comm | pace
        busy_us = TRACED_NS / 1000 * (0.4 if rank == self.slow else chance.uniform(0.1, 0.12))
        numbers = packed(SAMPLES, TRACED_NS / 1000, busy_us, busy_us, 300_000, LINK_BYTES)
        end = [rank, (rank + self.gpus) % size, SENDS_EXACT_BYTES, f"mlx5_{gpu}", numbers]
        yield {"type": "links", "ends": [end]} | own | comm
        profile = {"samples": 1000, "time": TRACED_NS, "activities": [TRACED_NS]}
        yield {"type": "profile"} | own | profile
        for place in self._places(rank, inside):
            yield {"type": "place"} | own | place
        if not gpu:
            lengths = [self.step_ns / 1000 * chance.uniform(0.96, 1.04) for _ in range(70)]
            lengths[40] *= 3
            steps = {"gpu": gpu, "stride": 1, "resolution": 5_000_000, "first_end": self.step_ns}
            yield {"type": "steps", "lengths": packed(*lengths)} | own | steps

    def text(self, node: int) -> str:
        chance, first = random.Random(node), node * self.gpus
        records = [r for rank in range(first, first + self.gpus) for r in self._rank(rank, chance)]
        header = {"type": "run", "elapsed": TRACED_NS, "end": 18 * 10**17}
        start = {"schema": 1, "host": self.host.format(node), "run": f"{self.job:08x}{node:08x}"}
        return "".join(
            json.dumps(start | {"n": n} | record, separators=(",", ":")) + "\n"
            for n, record in enumerate([header | {"records": len(records) + 1}, *records])
        )

    def whole(self) -> str:
        return "".join(map(self.text, range(self.nodes)))
