"""The CPU time of a running tracer."""

import ctypes
import os
import time
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    """Of all its threads, ended ones too, and of the children that examined files for it."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    children = (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
    return time.clock_gettime(clock.value) + children
