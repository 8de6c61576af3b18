"""Prefixes that run a command with less, or elsewhere."""

import contextlib
import os
import shutil
import subprocess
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


def container(layer, folder):
    """With its own root, mounts, pids and host name, and `layer` under an overlay at /image."""
    script = """
    mount -t tmpfs none "$1" && cd "$1"
    for entry in /*; do
        [ -d "$entry" ] && mkdir ".$entry" && mount --rbind "$entry" ".$entry"
    done
    mkdir -p image .upper .work .old
    mount -t overlay -o "lowerdir=$0,upperdir=$1/.upper,workdir=$1/.work" overlay image
    pivot_root . .old && umount -l /.old && shift && exec "$@"
    """
    namespaces = ["--mount", "--pid", "--uts", "--ipc", "--cgroup", "--mount-proc"]
    return ["unshare", *namespaces, "--fork", "--kill-child", "sh", "-c", script, layer, folder]


@contextlib.contextmanager
def hierarchy(version, controller=None):
    """A new folder in a cgroup hierarchy of this version, whichever the machine itself uses."""
    kind = ["-t", "cgroup", "-o", controller or "none,name=ncclbpf-test"]
    kind = kind if version == 1 else ["-t", "cgroup2"]
    mount = Path(tempfile.mkdtemp())
    subprocess.run(["mount", *kind, "none", mount], check=True)
    folder = Path(tempfile.mkdtemp(prefix="ncclbpf-test-", dir=mount))

    def remove():
        with contextlib.suppress(OSError):
            for path, _, _ in os.walk(folder, topdown=False):
                os.rmdir(path)
        return not folder.exists()

    try:
        yield folder
    finally:
        tool.wait_until(remove, f"{folder} to empty")
        subprocess.run(["umount", mount], check=True)
        mount.rmdir()


def entering(cgroup):
    """In this cgroup, which it makes."""
    cgroup.mkdir(parents=True, exist_ok=True)
    return ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', str(cgroup)]
