"""NVIDIA's releases, and what ncclbpf makes of a file."""

import json
import subprocess
from pathlib import Path
from typing import Any

import tool
import wheels

Plan = dict[str, Any]
Layout = dict[str, tuple[int, int]]  # by field: offset and size, in bytes

ARCHITECTURES = ("x86_64", "aarch64")
RELEASES = """
    2.21.5 2.22.3 2.23.4 2.24.3 2.25.1 2.26.2 2.26.5 2.27.3 2.27.5 2.27.6 2.27.7 2.28.3 2.28.7
    2.28.9 2.29.2 2.29.3 2.29.7 2.30.3 2.30.4 2.30.7 2.31.2 2.32.3 2.32.6 2.32.7
""".split()  # noqa: SIM905
FIRST_ON_AARCH64 = "2.23.4"
FIRST_FOR_CUDA_13 = "2.27.7"


def releases(arch: str) -> list[str]:
    return RELEASES[RELEASES.index(FIRST_ON_AARCH64) if arch == "aarch64" else 0 :]


def builds(version: str, arch: str) -> list[Path]:
    """The release's library for CUDA 12 and, where NVIDIA made one, for CUDA 13."""
    newer = RELEASES.index(version) >= RELEASES.index(FIRST_FOR_CUDA_13)
    folders = [
        wheels.fetch(f"nvidia-nccl-cu{cuda}", version, arch) for cuda in (12, 13)[: 1 + newer]
    ]
    return [folder / "nvidia/nccl/lib/libnccl.so.2" for folder in folders]


def run_plan(library: Path, *options: object) -> subprocess.CompletedProcess[str]:
    command = [str(part) for part in (tool.BUILD / "scripts/libraries/plan", *options, library)]
    return subprocess.run(command, capture_output=True, text=True)


def plan(library: Path, *options: object) -> Plan:
    done = run_plan(library, *options)
    if done.returncode:
        raise AssertionError(done.stderr)
    result: Plan = json.loads(done.stdout)
    result["layout"] = {name: tuple(field) for name, field in result["layout"].items()}
    result["sites"].sort(key=lambda site: site["address"])
    return result


def binutil(arch: str, name: str, *arguments: object) -> str:
    command = [f"{arch}-linux-gnu-{name}", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
