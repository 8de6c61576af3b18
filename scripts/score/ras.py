"""Asks NCCL's own RAS about a job of the rig, on the loopback port that the job was given."""

import re
import socket

from score.grade import Answer

LAUNCHED = r"Rank \d+ has (?:launched up to operation (\d+)|not launched any).* process (\d+)"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def _report(port: int) -> str:
    """Empty if no process answers."""
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=6) as connection:
            connection.sendall(b"timeout 1\nverbose status\n")
            return connection.makefile(errors="replace").read()
    except OSError:
        return ""


def suspects(report: str) -> set[int]:
    """The pids that a report points at, read as kindly as we can.

    Those are the ones in its errors, or else the ones that have launched the least.
    """
    errors, _, warnings = report.partition("\nErrors\n")[2].partition("\nWarnings\n")
    pids = {int(pid) for pid in re.findall(r"[Pp]rocess (\d+) on node", errors)}
    for mismatch in [] if pids else warnings.split("operation counts")[1:]:
        groups = re.findall(r"\d+ ranks have (?:launched up to operation (\d+)|not la)", mismatch)
        single = [(int(count or 0), int(pid)) for count, pid in re.findall(LAUNCHED, mismatch)]
        least = min([int(count or 0) for count in groups] + [count for count, _ in single])
        pids |= {pid for count, pid in single if count == least}
        group = rf"ranks have launched up to operation {least}\n((?:  Rank \d+ -- .*\n)+)"
        for listed in re.findall(group, mismatch):
            pids |= {int(pid) for pid in re.findall(r"process (\d+)", listed)}
    return pids


def ask(port: int, pids: list[int]) -> Answer:
    """Counts differ for a moment in any job, so a rank counts only if two reports name it."""
    named = suspects(_report(port))
    named = named and named & suspects(_report(port))
    ranks = [rank for rank, pid in enumerate(pids) if pid in named]
    if len(ranks) == 1:
        return Answer(None, True, culprits=ranks)
    return Answer(None, bool(ranks), candidates=ranks)
