"""Wheels from PyPI: pinned, fetched once and kept outside the checkout.

usage: wheels.py library VERSION [ARCH]   print the path of that libnccl.so.2
       wheels.py headers                  print the include flags for cuda.h and nccl.h
"""

import contextlib
import fcntl
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

CACHE = Path(os.environ.get("NCCLBPF_CACHE") or Path.home() / ".cache/ncclbpf")
DEFAULT = "2.28.9"
TESTED = ("2.26.5", DEFAULT, "2.32.7")
CUDA_HEADERS = (("nvidia-cuda-runtime", "13.0.96"), ("nvidia-cuda-crt", "13.0.88"))
PLATFORMS = ("manylinux_2_28", "manylinux_2_27", "manylinux_2_18", "manylinux2014", "manylinux1")


@contextlib.contextmanager
def making(folder: Path) -> Iterator[Path | None]:
    """Gives an empty folder that then takes the place of `folder`, or None if that exists by now.

    So an interrupted download leaves nothing. Only one is made at a time on the whole machine.
    """
    if folder.exists():  # no lock is needed, so the cache may be read-only
        yield None
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.parent / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.is_dir():
            yield None
            return
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (made := Path(scratch, "made")).mkdir()
            yield made
            made.rename(folder)


def _install(package: str, version: str, arch: str, target: Path) -> None:
    print(f"fetching {package} {version} ({arch})", file=sys.stderr)
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
    command += ["--no-cache-dir", "--no-compile", "--root-user-action=ignore"]
    command += ["--only-binary=:all:", f"--target={target}"]
    command += [f"--platform={name}_{arch}" for name in PLATFORMS]
    subprocess.run([*command, f"{package}=={version}"], check=True, stdout=sys.stderr)


def _cached(package: str, version: str, arch: str) -> Path:
    return CACHE / "wheels" / f"{package}-{version}-{arch}"


def fetch(package: str, version: str, arch: str = platform.machine()) -> Path:
    """Returns the folder that holds the unpacked wheel."""
    with making(folder := _cached(package, version, arch)) as target:
        if target:
            _install(package, version, arch, target)
    return folder


@contextlib.contextmanager
def borrowed(package: str, version: str, arch: str) -> Iterator[Path]:
    """Like `fetch`, but a wheel that the cache lacks is deleted afterwards."""
    if (folder := _cached(package, version, arch)).is_dir():
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        _install(package, version, arch, target := Path(scratch, folder.name))
        yield target


def nccl_folder(version: str, arch: str = platform.machine()) -> Path:
    # The CUDA 13 builds are half the size, but exist only from 2.27.7.
    cuda = 13 if tuple(map(int, version.split(".")[:3])) >= (2, 27, 7) else 12
    return fetch(f"nvidia-nccl-cu{cuda}", version, arch) / "nvidia/nccl"


def nccl_library(version: str, arch: str = platform.machine()) -> Path:
    return nccl_folder(version, arch) / "lib/libnccl.so.2"


def include_flags() -> str:
    folders = [fetch(*wheel) / "nvidia/cu13/include" for wheel in CUDA_HEADERS]
    return " ".join(f"-isystem {path}" for path in [*folders, nccl_folder(DEFAULT) / "include"])


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["library", version, *arch]:
            print(nccl_library(version, *arch))
        case ["headers"]:
            print(include_flags())
        case _:
            sys.exit(__doc__)
