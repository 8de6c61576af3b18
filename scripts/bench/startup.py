"""From the command to armed probes, and the tracer's memory, on real NCCL."""

import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import wheels
from rig import SOCKET_RING, Job, stripped_copy
from tool import NCCLBPF
from tracing import Attach, descriptors

from bench.table import Row

RANKS = 8
RUNS = 7


def start_ms(job: Job) -> float:
    """attach says "tracing" once all probes are verified and the starting states are read."""
    began = time.perf_counter()
    command = [str(NCCLBPF), "attach", "-p", str(job.pid), "-d", "0.01", "-o", "/dev/null"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
        assert tracer.stderr and f"tracing {RANKS} " in tracer.stderr.readline()
        return 1000 * (time.perf_counter() - began)


def median_start_ms(library: Path) -> float:
    # The ranks rest between calls: eight that spin would leave the tracer a fraction of a core.
    with Job(library, ranks=RANKS, gap_us=20_000, **SOCKET_RING) as job:
        job.wait_for(3)
        return statistics.median(start_ms(job) for _ in range(RUNS))


def megabytes(text: str, *keys: str) -> float:
    return sum(int(kb) for key in keys for kb in re.findall(rf"{key}:\s+(\d+) kB", text)) / 1000


def memory(job: Job, *arguments: object) -> tuple[float, float]:
    """Its own pages, and those of its BPF maps in the kernel."""
    with Attach("-p", job.pid, *arguments) as tracer:
        tracer.wait_armed(RANKS)
        time.sleep(3)
        status = Path(f"/proc/{tracer.process.pid}/status").read_text()
        own = megabytes(status, "RssAnon", "RssShmem")
        infos = descriptors(tracer.process.pid).values()
        maps = re.findall(r"memlock:\s+(\d+)\nmap_id:\s+(\d+)", "".join(infos))
        tracer.stop()
    return own, sum(int(size) for size, _ in set(maps)) / 1e6


def run() -> list[Row]:
    library = wheels.nccl_library(wheels.DEFAULT)
    plain, stripped = median_start_ms(library), median_start_ms(stripped_copy(library))
    rows = [
        Row(f"start to armed, {RANKS} ranks", plain, "ms", 300),
        Row("what a stripped library adds to that", stripped - plain, "ms", 500),
    ]
    with Job(library, ranks=RANKS, **SOCKET_RING) as job, tempfile.TemporaryDirectory() as folder:
        job.wait_for(3)
        for title, arguments in ("", []), (" with --trace", ["--trace", f"{folder}/trace"]):
            own, maps = memory(job, *arguments)
            note = f"{own:.1f} of its own, {maps:.1f} in BPF maps"
            rows.append(Row(f"memory{title}, {RANKS} busy ranks", own + maps, "MB", 40, note))
    return rows
