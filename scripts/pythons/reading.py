"""Starts Python programs, and reads their stacks with ncclbpf's reader."""

import json
import os
import signal
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tool import BUILD, ROOT, Record

PROGRAMS = ROOT / "tests/python"
PRINT_PYTHON = BUILD / "tests/python/print-python"


@contextmanager
def started(*command: object, **variables: str) -> Iterator[tuple[int, Record]]:
    """Gives its pid and the JSON line that it prints once it is ready. Kills it at the end."""
    with subprocess.Popen(
        [str(part) for part in command],
        stdout=subprocess.PIPE,
        env=os.environ | variables,
        start_new_session=True,
    ) as process:
        try:
            assert process.stdout
            yield process.pid, json.loads(process.stdout.readline())
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def readings(pid: int, count: int = 1) -> list[Record]:
    text = subprocess.check_output([PRINT_PYTHON, str(pid), str(count)], timeout=600)
    return [json.loads(line) for line in text.splitlines()]


def ask(reader: "subprocess.Popen[str]", line: str = "") -> Record:
    assert reader.stdin and reader.stdout
    print(line, file=reader.stdin, flush=True)
    return dict(json.loads(reader.stdout.readline()))


def prompted(pid: int) -> "subprocess.Popen[str]":
    """A reader for ask()."""
    command = [str(PRINT_PYTHON), str(pid), "0"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def stopped_readings(pid: int, count: int) -> Iterator[Record]:
    """Each catches our child between any two instructions, as when it has lost its CPU."""
    with prompted(pid) as reader:
        for _ in range(count):
            os.kill(pid, signal.SIGSTOP)
            os.waitpid(pid, os.WUNTRACED)
            yield ask(reader)
            os.kill(pid, signal.SIGCONT)
            os.waitpid(pid, os.WCONTINUED)
            signal.sigtimedwait([], 50e-6)


@dataclass
class Race:
    """What was read of racing.py."""

    readings: int = 0
    torn: int = 0
    functions: Counter[str] = field(default_factory=Counter)  # the innermost of each
    impossible: list[Record] = field(default_factory=list)


def is_possible(thread: Record, truth: Record) -> bool:
    """An incomplete stack must be the inner part of a possible one."""
    frames = [[function, line] for function, _, line in thread["frames"]]
    if thread["complete"] and (not frames or frames.pop()[0] != "<module>"):
        return False
    if not frames:
        return bool(thread["complete"])
    (function, line), *callers = frames
    return line in truth["lines"].get(function, ()) and any(
        name == function and (known if thread["complete"] else known[: len(callers)]) == callers
        for name, known in truth["possible"]
    )


def race(python: Path, running: int, stopped: int) -> Race:
    result = Race()
    with started(python, PROGRAMS / "racing.py") as (pid, truth):
        for reading in [*readings(pid, running), *stopped_readings(pid, stopped)]:
            (thread,) = reading["threads"]
            result.readings += 1
            if thread["torn"] and not thread["frames"]:
                result.torn += 1
            elif is_possible(thread, truth):
                result.functions[thread["frames"][0][0]] += 1
            else:
                result.impossible.append(thread)
    return result
