"""A job of any size with tensor and data groups. One rank never joins the world's ring."""

import re
from collections.abc import Iterator
from pathlib import Path

from cluster import CHUNK_STEPS, GPUS, Cluster, address

CULPRIT = 13
# Simulating is slow, so a large job is written by repeating the middle node of a small one.
SIMULATED_NODES, REPEATED = 4, 2


def ring_job(ranks: int) -> Iterator[list[str]]:
    """The lines of each node, as pdsh prints them."""
    job, nodes = Cluster(SIMULATED_NODES, channels=16), ranks // GPUS
    tensor, data = job.tensor_groups(), job.rail_groups()
    for comm in *tensor, *data, job.world:
        job.all_reduce(comm)
    job.quits(CULPRIT)
    job.all_reduce(job.world)
    small = re.findall(r"^n(\d+): (.*\n)", job.snapshot(), re.MULTILINE)
    strides = {job.world.hash: GPUS} | {comm.hash: 1 for comm in data}

    for node in range(nodes):
        like = min(node, REPEATED) + (node == nodes - 1)
        texts = (text for host, text in small if int(host) == like)
        yield [f"n{node}: {move(text, like, node, nodes, strides)}" for text in texts]


STUCK = re.compile(r'("stuck",\d+,)(\d+(?:,\d+){4})')
CHUNK = CHUNK_STEPS["Ring"]
NUMBERS = re.compile(r'(?<=")(?:(?:rank|to|from|size|node)":\d+|same_host":"\d+-\d+)')


def move(text: str, like: int, node: int, nodes: int, strides: dict[str, int]) -> str:
    """Rewrites a record of the node `like` for another, and its ranks for the larger job."""
    text = text.replace(f'"id":"{like:016x}"', f'"id":"{node:016x}"')
    text = text.replace(f'"n{like}"', f'"n{node}"')
    text = text.replace(f'["{address(like)}"]', f'["{address(node)}"]')
    comm = text.partition('"comm":"')[2][:16]
    if not (stride := strides.get(comm)):
        return text.replace(comm, f"{node + 1:016x}") if comm else text

    def renumber(match: re.Match[str]) -> str:
        key, _, value = match[0].partition('":')
        if key == "same_host":
            return f'{key}":"{node * GPUS}-{node * GPUS + GPUS - 1}'
        if key in ("size", "node"):
            return f'{key}":{nodes * stride if key == "size" else node}'
        apart = (int(value) // stride - like + 1) % SIMULATED_NODES - 1
        return f'{key}":{(node + apart) % nodes * stride + int(value) % stride}'

    def lengthen(match: re.Match[str]) -> str:
        """A rank of the stuck ring has passed on a chunk for each rank since the culprit."""
        added, sends = nodes - SIMULATED_NODES, '"to":' in text
        further = node - like if like >= REPEATED else 0 if like == 1 and sends else added
        steps, *counters = map(int, match[2].split(","))
        counters = [count + further * GPUS * CHUNK for count in counters]
        counters[1] *= not sends
        return match[1] + ",".join(map(str, [steps + 2 * added * GPUS * CHUNK, *counters]))

    return STUCK.sub(lengthen, NUMBERS.sub(renumber, text))


def write_ring_job(path: Path, ranks: int) -> None:
    with path.open("w") as file:
        for lines in ring_job(ranks):
            file.writelines(lines)
