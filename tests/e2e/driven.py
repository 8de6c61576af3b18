"""The programs of tests/rocm and tests/hpx, which answer each line of input with one of JSON."""

import contextlib
import json
import os
import subprocess

import tool
from tracing import Attach

ROCM = tool.BUILD / "tests/rocm"
HPX = tool.BUILD / "tests/hpx/workload"
# A profiler's functions are armed in this many groups; each callback is one more.
GROUPS = 4
ABIS = [62, 63, 64, 70]
AGENTS = {23041: "gfx942", 23042: "gfx90a"}


class Driven:
    """Leaving the `with` block kills it."""

    def __init__(self, *command, env=None):
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **(env or {})},
        )
        self.pid = self.process.pid
        self.reply = json.loads(self.process.stdout.readline())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.communicate()

    def do(self, *lines):
        """Gives the answer to the last."""
        for line in lines:
            print(line, file=self.process.stdin, flush=True)
            self.reply = json.loads(self.process.stdout.readline())
        return self.reply


def profiler(abi, **options):
    return Driven(ROCM / str(abi) / "profiler", **options)


@contextlib.contextmanager
def attached(program, *arguments, armed=1):
    with Attach("-p", program.pid, *arguments) as tracer:
        tracer.wait_armed(armed)
        yield tracer


@contextlib.contextmanager
def traced_profiler(abi, *arguments, before=()):
    """Gives a profiler that has run the commands `before`, and the tracer that came then."""
    with profiler(abi) as program:
        program.do(*before, "reset")
        with attached(program, *arguments, armed=GROUPS) as tracer:
            yield program, tracer
