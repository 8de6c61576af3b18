"""Drives tests/synthetic: a library that ncclbpf takes for NCCL, and that makes edges on demand."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tool import BUILD

FOLDER = BUILD / "tests/synthetic"
Truth = dict[str, int]


class Synthetic:
    """A running process. tests/synthetic/driver.cpp lists its tasks."""

    def __init__(self, threads: int = 1, folder: Path = FOLDER, prefix: Sequence[str] = ()) -> None:
        command = [*prefix, str(folder / "synthetic"), str(threads)]
        self._threads = threads
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        assert self._output.readline() == "ready\n", "run `make synthetic`"
        self.pid = self._process.pid

    def __enter__(self) -> "Synthetic":
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.communicate()

    def start(self, *task: object) -> None:
        print(*task, file=self._input, flush=True)

    def wait(self) -> list[Truth]:
        """What each thread did in the task."""
        return [json.loads(self._output.readline()) for _ in range(self._threads)]

    def do(self, *task: object) -> Truth:
        """Runs a task and gives what one thread did."""
        self.start(*task)
        return self.wait()[0]
