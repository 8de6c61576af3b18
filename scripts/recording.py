"""Runs the recorder on each node of a job, and reads its folder, for the tests and the score."""

import contextlib
import gzip
from collections.abc import Iterator, Sequence
from pathlib import Path

import rig
import tool
import torch_rig
from exporter import Exporter
from tool import Record


def files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*/*") if ".jsonl" in path.suffixes)


def snapshots(folder: Path, host: str = "*") -> list[Path]:
    """The whole files that have a snapshot. An incident's state has the number 0."""
    found = folder.glob(f"{host}/*.jsonl*")
    return sorted(p for p in found if ".0000." not in p.name and p.suffix != ".part")


def read(path: Path, kind: str | None = None) -> list[Record]:
    data = path.read_bytes()
    return tool.records((gzip.decompress(data) if path.suffix == ".gz" else data).decode(), kind)


def stored(folder: Path, kind: str) -> list[Record]:
    """Of all incidents' states."""
    return [record for path in folder.glob("*/*.0000.jsonl") for record in read(path, kind)]


def verdicts(
    *arguments: object, status: int | None = None, text: str | None = None
) -> list[Record]:
    done = tool.run("diagnose", "-j", *arguments, status=status, input=text)
    return tool.records(done.stdout, "verdict")


def wait_ends(folder: Path, pids: Sequence[int]) -> None:
    tool.wait_until(
        lambda: set(pids) <= {end["pid"] for end in stored(folder, "end")}, "every rank's end"
    )


def wait_resumed(folder: Path, count: int) -> None:
    tool.wait_until(
        lambda: sum("resumed" in each for each in stored(folder, "incident")) >= count,
        "the marks of a pause",
    )


@contextlib.contextmanager
def recorders(
    job: rig.Job | torch_rig.Job, folder: Path, *options: object
) -> Iterator[list[Exporter]]:
    """`serve --record` on each node, as the hosts node0, node1 and so on. They share the folder."""
    with contextlib.ExitStack() as stack:
        started = []
        for node in range(job.nodes):
            pids = (
                job.launcher_pids(node) if isinstance(job, torch_rig.Job) else job.node_pids(node)
            )
            arguments = "-p", ",".join(map(str, pids)), "--record", folder, *options
            started.append(stack.enter_context(Exporter(*arguments, prefix=job.on_node(node))))
        yield started


def wait_moving(exporters: Sequence[Exporter], ranks: int) -> None:
    """Waits until the recorders know so many ranks, and have seen each make calls."""

    def seen() -> bool:
        scrapes = [exporter.scrape() for exporter in exporters]
        calling = {
            sample.labels["pid"]
            for metrics in scrapes
            for sample in metrics.select("rank_launched_total")
            if sample.value
        }
        known = sum(len(metrics.select("process_info")) for metrics in scrapes)
        return len(calling) >= ranks and known >= ranks

    tool.wait_until(seen, "the recorders to see the job move", 120)
