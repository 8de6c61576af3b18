"""Copies of a library as distributions ship it."""

import mmap
import re
from pathlib import Path

from libraries.plans import binutil


def sections(library: Path, arch: str) -> dict[str, tuple[int, int, int]]:
    """By name: the index, and the offset and size in the file."""
    rows = re.findall(
        r"\[ *(\d+)\] (\S+) +\w+ +[0-9a-f]{16} ([0-9a-f]+) ([0-9a-f]+)",
        binutil(arch, "readelf", "--sections", "--wide", library),
    )
    return {name: (int(index), int(at, 16), int(size, 16)) for index, name, at, size in rows}


def stripped(library: Path, arch: str, copy: Path) -> Path:
    binutil(arch, "strip", "--strip-all", "-o", copy, library)
    return copy


def hide_exports(library: Path, arch: str) -> None:
    """As in a program that has NCCL linked in, and so exports none of it. It no longer loads."""
    _, start, size = sections(library, arch)[".dynstr"]
    with library.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        data[start : start + size] = data[start : start + size].replace(b"nccl", b"____")


def set_version(library: Path, arch: str, version: str) -> None:
    """Changes the version in its banner, to one of the same length."""
    _, start, size = sections(library, arch)[".rodata"]
    with library.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        for old in list(re.finditer(rb"NCCL version (\d+\.\d+\.\d+)", data[start : start + size])):
            data[start + old.start(1) : start + old.end(1)] = version.encode()
