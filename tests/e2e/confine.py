"""Prefixes that run a command with less, or elsewhere."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import rig
import tool

# The least capabilities, as docs/security.md gives them.
READING = ("sys_ptrace", "dac_read_search", "checkpoint_restore")
TRACING = (*READING, "bpf", "perfmon")
STRANGER = ["setpriv", "--reuid=60000", "--regid=60000", "--clear-groups"]


def with_only(capabilities, user=STRANGER):
    """As a user who has these capabilities and no other; `user=[]` stays root."""
    names = ",".join(["-all", *(f"+{name}" for name in capabilities)])
    sets = "inh-caps", "ambient-caps", "bounding-set"
    return [*(user or ["setpriv"]), *(f"--{each}={names}" for each in sets)]


def mounting(script):
    """In a mount namespace of its own, after running the script there."""
    return ["unshare", "--mount", "sh", "-ec", f'{script}\nexec "$@"', "sh"]


@contextlib.contextmanager
def public_folder(library):
    """Copies of ncclbpf, the rig and a library, for users who cannot enter root's home."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        for path in tool.NCCLBPF, library, rig.RIG, *rig.RIG.parent.glob("*.so*"):
            shutil.copy(path, folder)
        yield folder
