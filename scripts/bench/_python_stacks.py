"""Reading one process's Python stacks, from the start of a program to its end, against py-spy."""

import statistics
import subprocess
import time

from pythons.checks import PY_SPY, RESTING
from pythons.checks import against_py_spy as compare
from pythons.reading import PRINT_PYTHON, started
from tool import NCCLBPF

from bench.table import Row

RUNS = 31


def milliseconds(command: list[object]) -> float:
    began = time.perf_counter()
    subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL, check=True)
    return 1000 * (time.perf_counter() - began)


def against_py_spy() -> list[Row]:
    """print-python is our reader alone. `stacks` also takes native frames, which py-spy cannot."""
    with started("/usr/bin/python3", RESTING, "plain") as (pid, truth):
        compare(pid, truth)
        commands: list[list[object]] = [
            [PY_SPY, "dump", "--nonblocking", "--pid", pid],
            [PRINT_PYTHON, pid],
            [NCCLBPF, "stacks", "--all-threads", "-p", pid],
        ]
        rounds = [[milliseconds(command) for command in commands] for _ in range(RUNS)]
    theirs, ours, whole = (statistics.median(times) for times in zip(*rounds, strict=True))
    return [
        Row(name, each / theirs, "times", limit, f"{each:.1f} against {theirs:.1f} ms")
        for name, each, limit in (
            ("Python stacks, against py-spy dump --nonblocking", ours, 1),
            ("`stacks -p`, with native frames too, against the same", whole, None),
        )
    ]
