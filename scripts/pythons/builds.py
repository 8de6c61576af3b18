"""conda-forge's builds of CPython: pinned, fetched once and kept outside the checkout."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from wheels import CACHE

# A recent build of each layout, as VERSION=BUILD. A "t" marks one that is free-threaded.
PINNED = {
    "3.10": "3.10.22=h267e890_0_cpython",
    "3.11": "3.11.17=h5f976f7_2_cpython",
    "3.12": "3.12.15=h5f976f7_2_cpython",
    "3.13": "3.13.16=hf47f18c_102_cp313",
    "3.13t": "3.13.13=h0c81058_0_cp313t",
    "3.14": "3.14.8=hcd007b5_102_cp314",
    "3.14t": "3.14.7=h1945688_4_cp314t",
}
# The first release of each, which shows that a layout holds for the releases in between.
FIRST = {
    "3.10": "3.10.0=h543edf9_3_cpython",
    "3.11": "3.11.0=he550d4f_1_cpython",
    "3.12": "3.12.0=hab00c5b_0_cpython",
    "3.13": "3.13.0=h9ebbce0_101_cp313",
    "3.13t": "3.13.0=h6355ac2_1_cp313t",
    "3.14": "3.14.0=h32b2ec7_103_cp314",
    "3.14t": "3.14.0=he1279bd_2_cp314t",
}
TOO_NEW = "3.15.0=h6e52b48_101_cp315"


def can_fetch() -> bool:
    return shutil.which("micromamba") is not None


def fetch(build: str) -> Path:
    """The folder of that build. It has no other package, so modules such as ssl may not load."""
    folder = CACHE / "pythons" / build.replace("=", "-")
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    print(f"fetching Python {build}", file=sys.stderr)
    # Made beside its place and renamed, so that an interrupted download leaves nothing.
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        command = ["micromamba", "create", "--yes", "--quiet", "--no-deps", "--no-pyc"]
        command += ["--override-channels", "--channel=conda-forge", f"--prefix={scratch}/python"]
        command += [f"--root-prefix={folder.parent}/micromamba", f"python={build}"]
        subprocess.run(command, check=True, stdout=sys.stderr)
        if not folder.is_dir():
            Path(scratch, "python").rename(folder)
    return folder


def program(build: str) -> Path:
    return (fetch(build) / "bin/python3").resolve()


def headers(build: str) -> Path:
    return next(fetch(build).glob("include/python3*/Python.h")).parent
