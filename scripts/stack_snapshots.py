"""Snapshots of made-up jobs that hold only stacks, written as docs/stacks.md describes them."""

import json
from collections.abc import Callable, Iterator

from tool import Record

GPUS = 8
TORCH = "/opt/lib/python3.12/site-packages/torch"
OUTER = [["main", "/job/train.py", 120], ["<module>", "/job/train.py", 130]]
Frames = list[list[object]]
WAITING: Frames = [
    ["all_reduce", f"{TORCH}/distributed/distributed_c10d.py", 3007],
    ["train", "/job/train.py", 107],
    *OUTER,
]
LOADING: Frames = [["load_batch", "/job/data.py", 84], ["train", "/job/train.py", 105], *OUTER]


def node_records(
    node: int, size: int, place: Callable[[int], Frames], job: int
) -> Iterator[Record]:
    """Each frame has a record of its own. Every node numbers its stacks from 1."""
    ranks = range(node * GPUS, min((node + 1) * GPUS, size))
    host, stacks = f"n{node}", []
    yield {"type": "snapshot", "host": host, "time": 1, "wait": 0, "processes": len(ranks)}
    for rank in ranks:
        pid, frames = 1000 * job + rank % GPUS, place(rank)
        if is_new := frames not in stacks:
            stacks.append(frames)
        stack = f"{stacks.index(frames) + 1:016x}"
        for first, frame in enumerate(frames if is_new else []):
            part = {"first": first, "total": len(frames), "complete": True, "frames": [frame]}
            yield {"type": "frames", "stack": stack} | part
        yield {"type": "stack", "pid": pid, "tids": [pid], "threads": 1, "python": stack} | (
            {"call": "read", "object": f"/data/shard-{rank}.bin"} if frames == LOADING else {}
        )
        comm = {"comm": f"{job:016x}", "rank": rank, "size": size, "gpu": rank % GPUS}
        yield {"type": "comm", "pid": pid} | comm
        yield {"type": "process", "pid": pid, "host": host, "state": "running", "records": 1}


def lines(size: int, place: Callable[[int], Frames], job: int = 1) -> Iterator[str]:
    for node in range(-(-size // GPUS)):
        for record in node_records(node, size, place, job):
            record = {"schema": 1, "id": f"{job:08x}{node:08x}"} | record
            yield json.dumps(record, separators=(",", ":")) + "\n"
