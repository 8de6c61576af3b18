"""Release 0.1.0, built from this repository's history, against which speed and memory are set."""

import subprocess
from pathlib import Path

from tool import ROOT
from wheels import CACHE

COMMIT, VERSION = "80785b7", "0.1.0"


def released_program() -> Path:
    folder = CACHE / f"release-{VERSION}"
    if not (folder / "Makefile").exists():
        sources = subprocess.run(["git", "-C", ROOT, "archive", COMMIT], stdout=subprocess.PIPE)
        if sources.returncode:
            raise SystemExit(f"bench: needs commit {COMMIT}; run `git fetch --unshallow`")
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-xC", folder], input=sources.stdout, check=True)
    subprocess.run(["make", "-sj2", "-C", folder, "BUILD=build"], check=True)
    return folder / "build/ncclbpf"
