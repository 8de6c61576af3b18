"""NVIDIA's releases, and what ncclbpf makes of a file."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tool
import wheels

Plan = dict[str, Any]
Layout = dict[str, tuple[int, int]]  # by field: offset and size, in bytes

PLAN = tool.BUILD / "scripts/libraries/plan"
ARCHITECTURES = ("x86_64", "aarch64")
RELEASES = """
    2.21.5 2.22.3 2.23.4 2.24.3 2.25.1 2.26.2 2.26.5 2.27.3 2.27.5 2.27.6 2.27.7 2.28.3 2.28.7
    2.28.9 2.29.2 2.29.3 2.29.7 2.30.3 2.30.4 2.30.7 2.31.2 2.32.3 2.32.6 2.32.7
""".split()  # noqa: SIM905
FIRST_ON_AARCH64 = "2.23.4"
FIRST_FOR_CUDA_13 = "2.27.7"


def architectures(version: str) -> tuple[str, ...]:
    has_both = RELEASES.index(version) >= RELEASES.index(FIRST_ON_AARCH64)
    return ARCHITECTURES if has_both else ARCHITECTURES[:1]


def builds(version: str, arch: str) -> Iterator[Path]:
    """The release's library for CUDA 13, where NVIDIA made one, and for CUDA 12.

    One that had to be fetched is deleted when the next is asked for.
    """
    has_both = RELEASES.index(version) >= RELEASES.index(FIRST_FOR_CUDA_13)
    for cuda in (13, 12) if has_both else (12,):
        with wheels.borrowed(f"nvidia-nccl-cu{cuda}", version, arch) as folder:
            yield folder / "nvidia/nccl/lib/libnccl.so.2"


def before(version: str, name: str) -> Path:
    """`plan` or `ncclbpf`, with the table cut off before that release (rules.mk)."""
    return tool.BUILD / "before" / version / name


def make(program: Path) -> Path:
    """Builds a program that `before` has named."""
    build = tool.BUILD
    if build.is_relative_to(tool.ROOT):  # as make itself names it
        build = build.relative_to(tool.ROOT)
    target = build / program.relative_to(tool.BUILD)
    subprocess.run(["make", "-sC", tool.ROOT, f"BUILD={build}", target], check=True)
    return program


def run_plan(
    library: Path, *options: object, program: Path = PLAN
) -> subprocess.CompletedProcess[str]:
    command = [str(part) for part in (program, *options, library)]
    return subprocess.run(command, capture_output=True, text=True)


def plan(library: Path, *options: object, program: Path = PLAN) -> Plan:
    done = run_plan(library, *options, program=program)
    if done.returncode:
        raise AssertionError(done.stderr)
    result: Plan = json.loads(done.stdout)
    result["layout"] = {name: tuple(field) for name, field in result["layout"].items()}
    result["sites"].sort(key=lambda site: site["address"])
    return result


def binutil(arch: str, name: str, *arguments: object) -> str:
    command = [f"{arch}-linux-gnu-{name}", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
