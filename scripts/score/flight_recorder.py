"""Asks PyTorch's Flight Recorder about a job: its dumps, and its own analyser of them."""

import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from tool import Record
from torch_rig import Job

from score.grade import Answer

REPORT_START = (
    r"Not all ranks joining|Collective sequence number|Input/output mism|We cannot decide"
)


def _ranks(pattern: str, text: str) -> set[int]:
    return {int(rank) for part in re.findall(pattern, text) for rank in re.findall(r"\d+", part)}


def suspects(output: str) -> list[int]:
    """The ranks that the analyser's output points at, read as kindly as we can.

    It reports on each call, and compares every rank with the first. Where it blames most of a
    group, the odd ones out are taken. Of all reports, the ranks that are named most often count.
    A rank without a dump counts as named.
    """
    votes: Counter[int] = Counter()
    for report in re.split(REPORT_START, output)[1:]:
        named = _ranks(
            r"(?:missing ranks: |Culprit rank |dumps from ranks \()(\{.*?\}|\d+)", report
        )
        group = _ranks(r"expected ranks: (\{.*?\})", report)
        votes.update(group - named if 2 * len(named) > len(group) > 0 else named)
    return sorted(rank for rank, count in votes.items() if count == max(votes.values()))


def analyse(job: Job, dumps: Mapping[int, bytes]) -> tuple[Answer, str]:
    """Also gives what torchfrtrace printed."""
    if not dumps:
        return Answer(None, False), ""
    with tempfile.TemporaryDirectory() as folder:
        for rank, dump in dumps.items():
            Path(folder, f"rank_{rank}").write_bytes(dump)
        analyser = job.installation.folder / "bin/torchfrtrace"
        done = subprocess.run(
            [sys.executable, analyser, folder, "--prefix=rank_", "--allow-incomplete-ranks"],
            env=os.environ | job.installation.environment,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
        )  # fmt: skip
    ranks = suspects(done.stdout)
    if len(ranks) == 1:
        return Answer(None, True, culprits=ranks), done.stdout
    return Answer(None, bool(ranks), candidates=ranks), done.stdout


def dump_now(job: Job, since_ns: int) -> dict[int, bytes]:
    """Every living rank's dump, as if the job had begun at that time, with no earlier fault."""
    dumps = {}
    for rank in filter(job.is_alive, range(job.ranks)):
        record: Record = job.flight_record(rank)
        recent = [each for each in record.get("entries", []) if each["time_created_ns"] >= since_ns]
        record["entries"] = [each | {"record_id": number} for number, each in enumerate(recent)]
        dumps[rank] = pickle.dumps(record)
    return dumps
