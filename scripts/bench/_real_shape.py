"""The snapshot of a large PyTorch job in which each rank has 20 communicators.

Stacks, threads, settings and hardware are those of a real job on the rig, repeated for every rank.
The communicators, their links and PyTorch's groups are made up, in a large trainer's shapes.
"""

import json
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch_rig
from cluster import GPUS, line
from tool import NCCLBPF, Record, records

from bench._ring_job import CULPRIT, ring_job

WAIT_SECONDS = 4
# Beside the world, a tensor group and a data group: how many nodes each further one spans, along
# one rail, and on how many channels.
FURTHER_GROUPS = [(1, 0)] * 7 + [(10, 2)] * 5 + [(250, 8)] * 5
MADE_UP = {"snapshot", "process", "comm", "link", "group", "torch"}
SHARED_BY_NODE = {"frames", "settings"}


@dataclass
class RealRank:
    """The records of its process, with those that its node's ranks share."""

    records: list[Record]

    def first(self, kind: str) -> Record:
        return next(record for record in self.records if record["type"] == kind)

    def call(self, key: str) -> list[object]:
        """A row of one of its groups: "work" for a pending call, or "last"."""
        rows = [r[key] for r in self.records if r["type"] == "group" and key in r]
        row: list[object] = (
            rows[0][0] if key == "work" else max(rows, key=lambda row: row[1] == "completed")
        )
        return row


def real_ranks() -> dict[bool, tuple[RealRank, RealRank]]:
    """A sleeping rank and one that waits for it, by whether the snapshot is brief."""

    def look(node: int, *options: str) -> RealRank:
        command = [NCCLBPF, "snapshot", *options, "--wait", WAIT_SECONDS, "-p", job.pids[node]]
        output = subprocess.check_output([*job.on_node(node), *map(str, command)], text=True)
        return RealRank(records(output))

    with torch_rig.Job(ranks=2, gpus=1) as job:
        job.plant("sleep", 0, "many-groups", warm=3)
        return {False: (look(0), look(1)), True: (look(0, "--brief"), look(1, "--brief"))}


def template(made: list[Record]) -> str:
    """For the % operator. A value "@name" becomes that number, and "#name" that hash."""
    start = {"schema": 1, "type": "", "id": "#node"}
    text = "".join(line(start | record | {"id": "#node"}) for record in made).replace("%", "%%")
    text = re.sub(r'"#(\w+)"', r'"%(\1)016x"', re.sub(r'"@(\w+)"', r"%(\1)d", text))
    return re.sub(r"(?m)^(?=.)", "n%(node)d: ", text)


def further_comm(number: int, nodes: int, channels: int) -> Iterator[Record]:
    own = {"pid": "@pid", "comm": f"#comm{number}", "rank": f"@rank{number}"}
    where = {"node": f"@rank{number}" if channels else 0, "local_ranks": 1 if channels else GPUS}
    comm = {"size": nodes if channels else GPUS, "gpu": "@gpu", "order": 30 + 8 * number} | where
    comm |= {"proxied": 512 * bool(channels), "launched": [0, 0, 0, 0, 512]}
    comm |= {"proxy": {"tid": 600_000 + number}} | ({} if channels else {"same_host": "0-7"})
    yield {"type": "comm"} | own | comm
    work = {"op": 1022, "call": "AllReduce", "algo": "Ring", "proto": "Simple", "ports": 1}
    # Small calls use fewer channels, so the first ones have made more steps.
    rows = [[each, "idle", 81920 + 512 * (channels - each), 160] for each in range(channels)]
    for way in ("to", "from") if channels else ():
        yield {"type": "link"} | own | {way: f"@{way}{number}"} | work | {"channels": rows}


def process_template(real: RealRank, waiter: RealRank, size: int) -> str:
    done = {"pending": 0, "last": [512, *waiter.call("last")[1:]], "collectives": 512}
    world: Record = {"collectives": 1, "pending": 0, "default": True}
    if real is waiter:
        call = [2, "started", *waiter.call("work")[2:5], 60 * 10**9, 600 * 10**9, 1]
        world |= {"collectives": 2, "pending": 1, "work": [call], "last": call}
    shapes = [(size, "world"), (GPUS, "tensor"), (size // GPUS, "data")]
    shapes += [(nodes if ways else GPUS, str(n)) for n, (nodes, ways) in enumerate(FURTHER_GROUPS)]

    made = [r for n, shape in enumerate(FURTHER_GROUPS) for r in further_comm(n, *shape)]
    identity = {"global_rank": "@rankworld", "world_size": size, "records": "@records"}
    made.append(real.first("process") | identity | {"host": "$host"})
    made += [r for r in real.records if r["type"] not in MADE_UP | SHARED_BY_NODE]
    made.append(real.first("torch") | {"groups": len(shapes)})
    for members, name in shapes:
        group = {"type": "group", "pid": 0, "group": f"#comm{name}", "name": f"GROUP_{name}"}
        group |= {"rank": f"@rank{name}", "size": members, "comm": f"#comm{name}"}
        made.append(group | (world if name == "world" else done))
    for place, record in enumerate(made):
        made[place] = record = record | {"pid": "@pid"}
        if record["type"] == "gpu":
            record["gpu"] = "@gpu"
        elif record["type"] == "stack":
            main = real.first("process")["pid"]
            record["tids"] = ["@pid" if tid == main else 10**6 + tid for tid in record["tids"]]
            if "object" in record:  # each thread has sockets of its own
                record["object"] += " $rank"
    return template(made).replace("$host", "n%(node)d").replace("$rank", "%(rankworld)d")


def numbers_of(rank: int) -> dict[str, int]:
    node, gpu = divmod(rank, GPUS)
    numbers = {"node": node, "gpu": gpu, "pid": 0, "rankworld": rank}
    numbers |= {"ranktensor": gpu, "rankdata": node}
    for number, (nodes, channels) in enumerate(FURTHER_GROUPS):
        block, place = divmod(node, nodes)
        identity = (number * 100_000 + block) * GPUS + gpu * bool(channels)
        numbers[f"comm{number}"] = (identity + 1) * 0xD1B54A32D192ED03 % 2**64
        numbers[f"rank{number}"] = place if channels else gpu
        numbers[f"to{number}"], numbers[f"from{number}"] = (place + 1) % nodes, (place - 1) % nodes
    return numbers


def write_job(path: Path, ranks: int, culprit: RealRank, waiter: RealRank) -> None:
    """The number of nodes must be a multiple of those in FURTHER_GROUPS."""
    own, others = (process_template(real, waiter, ranks) for real in (culprit, waiter))
    shared = [r for real in (culprit, waiter) for r in real.records if r["type"] in SHARED_BY_NODE]
    of_node = template(list({json.dumps(r | {"id": 0}): r for r in shared}.values()))
    further = sum(1 + 2 * bool(channels) for _, channels in FURTHER_GROUPS)
    with path.open("w") as file:
        for node, lines in enumerate(ring_job(ranks)):
            file.write(lines[0] + of_node % {"node": node})
            rank, hashes = node * GPUS, []
            for text in lines[1:]:
                if '"type":"comm"' in text:
                    hashes.append(int(text.partition('"comm":"')[2][:16], 16))
                if '"type":"process"' in text:
                    made = json.loads(text.partition(" ")[2])
                    numbers = numbers_of(rank) | {"pid": made["pid"]}
                    numbers |= zip(("commworld", "commtensor", "commdata"), hashes, strict=True)
                    numbers["records"] = made["records"] + further
                    file.write((own if rank == CULPRIT else others) % numbers)
                    rank, hashes = rank + 1, []
                elif '"type":"threads"' not in text:
                    file.write(text)
