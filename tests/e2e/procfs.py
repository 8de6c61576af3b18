"""What the kernel says about a process, as a truth that owes nothing to ncclbpf."""

import functools
import hashlib
import re
import subprocess
from pathlib import Path


def private_kib(pid):
    """The memory that it has written and shares with nobody."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(re.search(r"Private_Dirty:\s+(\d+)", rollup)[1])


def thread_count(pid):
    return int(re.search(r"Threads:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@functools.cache
def _text_section(path):
    sections = subprocess.check_output(["readelf", "-SW", path], text=True)
    address, size = re.search(r" \.text +PROGBITS +(\w+) \w+ (\w+)", sections).groups()
    return int(address, 16), int(size, 16)


def nccl_code(pid):
    """A digest of NCCL's host code as the process has it now. Any probe changes it."""
    maps = Path(f"/proc/{pid}/maps").read_text()
    base, path = re.search(r"^(\w+)-.* (/.*libnccl\.so.*)$", maps, re.MULTILINE).groups()
    address, size = _text_section(path)
    with open(f"/proc/{pid}/mem", "rb") as memory:
        memory.seek(int(base, 16) + address)
        return hashlib.sha256(memory.read(size)).hexdigest()
