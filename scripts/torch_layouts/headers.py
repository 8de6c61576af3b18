"""The headers of PyTorch's Linux wheels. They are a fiftieth of a wheel, and all that is kept."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import wheels

RELEASES = (
    *("2.6.0", "2.7.0", "2.7.1", "2.8.0", "2.9.0", "2.9.1", "2.10.0", "2.11.0"),
    *("2.12.0", "2.12.1", "2.13.0", "2.14.0", "2.14.1", "2.15.0", "2.16.0"),
)


def download(release: str, folder: Path) -> Path:
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-cache-dir"]
    command += ["--only-binary=:all:", "--python-version=3.11", f"--dest={folder}"]
    command += [f"--platform={name}_x86_64" for name in wheels.PLATFORMS]
    subprocess.run([*command, f"torch=={release}"], check=True, stdout=sys.stderr)
    return next(folder.glob(f"torch-{release}-*.whl"))


def unpack(wheel: Path, folder: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if name.startswith("torch/include/")]
        archive.extractall(folder, names)


def include_folder(release: str) -> Path:
    whole = wheels.CACHE / "wheels" / f"torch-{release}-x86_64"
    folder = whole if whole.is_dir() else wheels.CACHE / "torch-headers" / release
    if not folder.is_dir():
        with wheels.making(folder) as made, tempfile.TemporaryDirectory() as scratch:
            if made:
                print(f"fetching torch {release}", file=sys.stderr)
                unpack(download(release, Path(scratch)), made)
    return folder / "torch/include"
