"""Runs the built ncclbpf, for the tests, the demo and the benchmarks."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("NCCLBPF_BUILD") or ROOT / "build")
NCCLBPF = Path(os.environ.get("NCCLBPF") or BUILD / "ncclbpf")

Record = dict[str, Any]
T = TypeVar("T")


def run(
    *arguments: object, status: int | None = 0, timeout: float = 120, **options: Any
) -> subprocess.CompletedProcess[str]:
    """Runs ncclbpf to its end and checks its exit status, unless `status` is None."""
    command = [str(part) for part in (NCCLBPF, *arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    if status is not None and done.returncode != status:
        raise AssertionError(f"{command} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


def records(text: str, kind: str | None = None) -> list[Record]:
    """Parses JSON lines, keeping those of one type if `kind` is given."""
    parsed = [json.loads(line) for line in text.splitlines()]
    return [record for record in parsed if kind in (None, record["type"])]


def wait_until(condition: Callable[[], T], what: str, timeout: float = 60) -> T:
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return result
