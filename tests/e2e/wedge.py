"""Blocks whoever reads a rank's pending operations, as a wedged memory lock does.

The rank maps a FUSE file whose server never answers a read, and its sleeping proxy's list of
operations is pointed at that page. Unlike a page under userfaultfd, this blocks a read of
/proc/PID/mem as well as process_vm_readv().
"""

import contextlib
import ctypes
import errno
import os
import re
import select
import stat
import struct
import subprocess
import sys
from pathlib import Path

FORGET, GETATTR, OPEN, READ, INIT, INTERRUPT, BATCH_FORGET = 2, 3, 14, 15, 26, 36, 42
ATTRIBUTES = struct.pack("6Q10I", 1, 4096, 8, *[0] * 6, stat.S_IFREG | 0o444, 1, *[0] * 5)
ANSWERS = {
    INIT: struct.pack("4I2HI", 7, 22, 0, 0, 0, 0, 4096),
    GETATTR: struct.pack("Q2I", 3600, 0, 0) + ATTRIBUTES,
    OPEN: bytes(16),
}


def serve(path):
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode={stat.S_IFREG:o},user_id=0,group_id=0"
    if ctypes.CDLL(None).mount(b"wedge", path.encode(), b"fuse", 0, options.encode()):
        sys.exit("cannot mount a FUSE file")
    print("mounted", flush=True)
    while request := os.read(device, 1 << 20):
        operation, unique = struct.unpack_from("4xIQ", request)
        if operation == READ:
            print("read", flush=True)
        elif operation not in (FORGET, INTERRUPT, BATCH_FORGET):
            body = ANSWERS.get(operation, b"")
            error = 0 if body else -errno.ENOSYS
            os.write(device, struct.pack("IiQ", 16 + len(body), error, unique) + body)


class Wedge:
    """Pass `path` as the rig's `map_file`. It is None where the machine has no FUSE."""

    def __init__(self, folder):
        file = folder / "wedge"
        file.touch()
        command = ["setpriv", "--pdeathsig=KILL", "unshare", "--mount", sys.executable, __file__]
        self._server = subprocess.Popen([*command, file], stdout=subprocess.PIPE, text=True)
        mounted = self._server.stdout.readline()
        self.path = f"/proc/{self._server.pid}/root{file}" if mounted else None
        if self.path:
            os.stat(self.path)  # until it has asked, the kernel takes the file for empty

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._server.kill()
        self._server.communicate()

    def wait_for_reader(self):
        assert select.select([self._server.stdout], [], [], 20)[0], "nobody read the file"

    @contextlib.contextmanager
    def holding(self, pid, comm, layout):
        """Enters once a reader is blocked, and frees it on leaving. The rank must be at rest."""
        maps = Path(f"/proc/{pid}/maps").read_text()
        page = int(re.search(r"^(\w+)-.*/wedge$", maps, re.MULTILINE)[1], 16)
        with open(f"/proc/{pid}/mem", "r+b", buffering=0) as file:
            memory = file.fileno()
            (proxy,) = struct.unpack("Q", os.pread(memory, 8, comm + layout["COMM_PROXY"][0]))
            active = proxy + layout["PROXY_ACTIVE"][0]
            os.pwrite(memory, struct.pack("Q", page), active)
            try:
                self.wait_for_reader()
                yield
            finally:
                os.pwrite(memory, bytes(8), active)
                self._server.kill()


if __name__ == "__main__":
    serve(sys.argv[1])
