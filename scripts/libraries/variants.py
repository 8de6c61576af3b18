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


def bare_copy(library: Path, arch: str, copy: Path) -> Path:
    """To a planner the same as `stripped`, and quicker to make. It no longer loads.

    Its symbols, its DWARF and its code for GPUs are holes, and the first two have lost their names.
    """
    table = sections(library, arch)
    skipped = r"\.debug_|\.symtab|\.strtab|.*fatbin"
    holes = sorted(at[1:] for name, at in table.items() if re.match(skipped, name))
    with library.open("rb") as source, copy.open("wb") as target:
        for start, size in [*holes, (library.stat().st_size, 0)]:
            target.write(source.read(start - source.tell()))
            target.seek(source.seek(start + size))
    replace_in_section(copy, table[".shstrtab"], rb"\.(debug_|symtab|strtab)", rb"_\1")
    return copy


def replace_in_section(
    library: Path, section: tuple[int, int, int], old: bytes, new: bytes
) -> None:
    """`old` is a pattern. What replaces it must be as long as what it matches."""
    _, start, size = section
    with library.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        data[start : start + size] = re.sub(old, new, data[start : start + size])


def hide_exports(library: Path, arch: str) -> None:
    """As in a program that has NCCL linked in, and so exports none of it. It no longer loads."""
    replace_in_section(library, sections(library, arch)[".dynstr"], b"nccl", b"____")


def set_version(library: Path, arch: str, version: str) -> None:
    """Changes the version in its banner, to one of the same length."""
    banner = rb"(?<=NCCL version )\d+\.\d+\.\d+"
    replace_in_section(library, sections(library, arch)[".rodata"], banner, version.encode())
