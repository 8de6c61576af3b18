"""Reading a node, and diagnosing simulated jobs of 16,384 and 163,840 ranks."""

import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import wheels
from cluster import CHUNK_STEPS, GPUS, Cluster, address
from rig import SOCKET_RING, Job
from tool import NCCLBPF, records

from bench._scaling import Run, scaling
from bench.table import Row

RANKS = 16_384
CULPRIT = 13
# Simulating is slow, so a large job is written by repeating the middle node of a small one.
SIMULATED_NODES, REPEATED = 4, 2


def write_job(path: Path, ranks: int) -> None:
    """A tensor and a data group for each rank, in which one never joins the world's ring."""
    job, nodes = Cluster(SIMULATED_NODES, channels=16), ranks // GPUS
    tensor, data = job.tensor_groups(), job.rail_groups()
    for comm in *tensor, *data, job.world:
        job.all_reduce(comm)
    job.quits(CULPRIT)
    job.all_reduce(job.world)
    small = re.findall(r"^n(\d+): (.*\n)", job.snapshot(), re.MULTILINE)
    strides = {job.world.hash: GPUS} | {comm.hash: 1 for comm in data}

    with path.open("w") as file:
        for node in range(nodes):
            like = min(node, REPEATED) + (node == nodes - 1)
            for text in (text for host, text in small if int(host) == like):
                file.write(f"n{node}: {move(text, like, node, nodes, strides)}")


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


def measure(*arguments: object) -> tuple[float, float, str]:
    """Gives seconds, peak MiB and the output."""
    start = time.perf_counter()
    process = subprocess.Popen([NCCLBPF, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    assert process.stdout
    output = process.stdout.read()
    _, process.returncode, usage = os.wait4(process.pid, 0)
    return time.perf_counter() - start, usage.ru_maxrss / 1024, output


def diagnosing(folder: str, ranks: int) -> Run:
    path = Path(folder, str(ranks))
    write_job(path, ranks)

    def once() -> tuple[float, float]:
        seconds, memory, output = measure("diagnose", "-j", path)
        verdict = records(output)[0]
        found = verdict["verdict"], verdict["culprits"][0]["rank"], verdict["victims"][0]["count"]
        assert found == ("not-launched", CULPRIT, ranks - 1), verdict
        return seconds, memory

    return once


def read_node() -> float:
    """Milliseconds for a snapshot that does not wait. The job is at rest, to leave a CPU free."""
    with Job(
        wheels.nccl_library(wheels.DEFAULT), ranks=GPUS, comms=["world", "tensor"], **SOCKET_RING
    ) as job:
        job.pause(2)
        runs = [measure("snapshot", "--wait", 0, "-p", job.pid) for _ in range(5)]
    assert len(records(runs[0][2], "comm")) == 2 * GPUS
    return 1000 * statistics.median(seconds for seconds, _, _ in runs)


def run() -> list[Row]:
    rows = [Row("snapshot of 8 ranks, beyond the wait", read_node(), "msec", 100)]
    with tempfile.TemporaryDirectory() as folder:
        small, large = diagnosing(folder, RANKS), diagnosing(folder, 10 * RANKS)
        return rows + scaling(f"diagnose {RANKS:,} ranks", 2, small, large)
