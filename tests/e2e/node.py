"""A throwaway node, on which a test may install packages and start daemons.

It has this machine's files under an overlay in memory, and its own processes, cgroups and
loopback. Nothing that happens there outlives it.
"""

import contextlib
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import tool
import wheels
from confine import entering, hierarchy

NAME = "n1"
# One command a line: `sh -e` would go on past a failure inside a list, on the real root.
SET_UP = f"""
mount -t tmpfs none "$0"
cd "$0"
mkdir upper work root
mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work overlay root
cd root
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
for each in dev run tmp; do mount -t tmpfs -o mode=755 none $each; done
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev
mount -m -t devpts devpts dev/pts
ln -s pts/ptmx /proc/self/fd dev
touch dev/console
mkdir dev/shm
chmod 1777 dev/shm tmp
for each in {tool.ROOT} {tool.BUILD} {wheels.CACHE}; do mount -m --bind -o ro $each .$each; done
mount -m --bind "$1" ".$1"
mkdir .old
pivot_root . .old
umount -l /.old
busybox ip link set lo up
hostname {NAME}
echo "127.0.0.1 localhost {NAME}" >/etc/hosts
"""


class Node:
    """`shared` is the same folder on both sides, and `prefix` runs a command there."""

    def __init__(self, shared, prefix):
        self.shared, self.prefix = shared, prefix

    def run(self, script, status=0):
        command = list(map(str, [*self.prefix, "bash", "-ec", script]))
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert status in (None, done.returncode), f"{script}:\n{done.stdout}{done.stderr}"
        return done.stdout


@contextlib.contextmanager
def boot(init="sleep infinity & wait", controller=None, prefix=()):
    """`init` is the script of its first process. Its cgroups are v2, or v1 with `controller`.

    `prefix` comes before each of its commands, to enter the cgroups of further hierarchies.
    """
    with (
        hierarchy(1 if controller else 2, controller) as cgroup,
        tempfile.TemporaryDirectory() as scratch,
        tempfile.TemporaryDirectory() as name,
        mock.patch("tempfile.tempdir", name),  # so that the rig's state is seen on both sides
    ):
        shared = Path(name)
        shared.chmod(0o1777)
        script = f"{SET_UP}touch {shared}/up\n{init}"
        namespaces = ["--mount", "--pid", "--uts", "--ipc", "--net", "--cgroup"]
        command = [*prefix, *entering(cgroup), "unshare", *namespaces, "--fork", "--kill-child"]
        with subprocess.Popen([*command, "sh", "-ec", script, scratch, shared]) as outer:
            try:
                tool.wait_until(lambda: (shared / "up").exists() or outer.poll(), "the node")
                first = Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text().strip()
                enter = ["nsenter", "--all", "--target", first, "env", "-i"]
                enter += ["PATH=/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root"]
                yield Node(shared, [*prefix, *entering(cgroup / "visitors"), *enter])
            finally:
                outer.kill()
