"""Debian packages of any suite and architecture, unpacked in the cache and never installed.

usage: debian.py sysroot ARCH   print a folder with the libraries to build for ARCH, such as arm64
"""

import contextlib
import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("NCCLBPF_CACHE") or Path.home() / ".cache/ncclbpf") / "debian"
SUITE = "bookworm"


def output(*command: object, cwd: Path | None = None) -> str:
    return subprocess.check_output(list(map(str, command)), cwd=cwd, text=True)


def mirror() -> str:
    """The one from which this machine installs its own packages."""
    found = output(
        "apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)", f"Release: {SUITE}"
    ).split()
    if not found:
        sys.exit(f"cannot fetch Debian packages: apt has no source for {SUITE}; use Debian 12")
    return next((uri for uri in found if uri.rstrip("/").endswith("/debian")), found[0])


@contextlib.contextmanager
def private_apt(folder: Path, suite: str, arch: str) -> Iterator[list[str]]:
    """Gives the options with which apt sees only this suite, with nothing installed."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        Path(scratch, "lists/partial").mkdir(parents=True)
        Path(scratch, "archives/partial").mkdir(parents=True)
        Path(scratch, "sources.list").write_text(f"deb {mirror()} {suite} main\n")
        settings = {
            "Dir::Etc::SourceList": f"{scratch}/sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::State": scratch,
            "Dir::State::Status": "/dev/null",
            "Dir::Cache": scratch,
            "Dir::Cache::Archives": folder,
            "APT::Architecture": arch,
            "APT::Architectures": arch,
            "APT::Sandbox::User": "root",
        }
        options = [f"-o{key}={value}" for key, value in settings.items()]
        output("apt-get", *options, "update", "-qq", "--error-on=any")
        yield options


def unpack(names: Sequence[str], arch: str, suite: str = SUITE, kernel: bool = False) -> Path:
    """Returns a folder with the files of these packages and of all that they depend on.

    With `kernel`, the name is a metapackage, which outlives Debian's point releases, and the
    folder has only the image that it stands for today.
    """
    digest = hashlib.sha256(" ".join(names).encode()).hexdigest()[:8]
    folder = CACHE / f"{suite}-{arch}-{names[0]}-{digest}"
    if folder.is_dir():
        return folder
    CACHE.mkdir(parents=True, exist_ok=True)
    print(f"fetching {' '.join(names)} ({suite}, {arch})", file=sys.stderr)
    # Unpacked beside its place and renamed, so that an interrupted download leaves nothing.
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        scratch = Path(name)
        with private_apt(scratch, suite, arch) as apt:
            if kernel:
                image = output("apt-cache", *apt, "depends", *names).split("Depends:")[1].split()[0]
                output("apt-get", *apt, "download", "-qq", image, cwd=scratch)
            else:
                output("apt-get", *apt, "install", "-dqq", "--no-install-recommends", *names)
        for package in scratch.glob("*.deb"):
            output("dpkg-deb", "--extract", package, scratch / "files")
        if not folder.is_dir():
            (scratch / "files").rename(folder)
    return folder


def sysroot(arch: str) -> Path:
    """The libraries of the build, and what the VM test runs beside them."""
    build = (ROOT / "scripts/packages.txt").read_text().partition("[test]")[0].split()
    libraries = [name for name in build if name.endswith("-dev")]
    return unpack([*libraries, "libstdc++-12-dev", "busybox-static"], arch)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["sysroot", arch]:
            print(sysroot(arch))
        case _:
            sys.exit(__doc__)
