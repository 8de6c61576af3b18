"""Boots one of Debian's kernels under QEMU, in software and without a network.

with Machine(KERNELS["6.1"]) as vm:
    vm.run("ncclbpf doctor")

The guest has busybox, the static ncclbpf, the rig and NCCL, all in its memory.
"""

import base64
import gzip
import re
import select
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import tool
import wheels
from release import debian

LIBRARY = "/nccl/libnccl.so.2"
TIMEOUT = 600.0
# x86 kernels patch a tracepoint by way of a breakpoint. With a thread for each CPU, QEMU 7.2 can
# keep its translation of that breakpoint after it is gone, and the guest then traps for ever.
QEMU = {
    "amd64": "qemu-system-x86_64 -cpu max -accel tcg,thread=single",
    "arm64": "qemu-system-aarch64 -machine virt -cpu neoverse-n1 -accel tcg",
}


@dataclass(frozen=True)
class Kernel:
    package: str
    suite: str
    arch: str = "amd64"
    page_size: int = 4096

    @property
    def machine(self) -> str:
        return {"amd64": "x86_64", "arm64": "aarch64"}[self.arch]


KERNELS = {
    "5.10": Kernel("linux-image-cloud-amd64", "bullseye"),
    "6.1": Kernel("linux-image-cloud-amd64", "bookworm"),
    "6.12": Kernel("linux-image-cloud-amd64", "trixie"),
    "6.1-arm64": Kernel("linux-image-cloud-arm64", "bookworm", "arm64"),
    "6.12-arm64-16k": Kernel("linux-image-arm64-16k", "trixie", "arm64", 16384),
}


def needed_libraries(programs: Sequence[Path], root: Path, machine: str) -> dict[str, Path]:
    """The shared libraries under `root` that the programs load, by their place in the guest."""
    folders = [f"lib/{machine}-linux-gnu", f"usr/lib/{machine}-linux-gnu"]
    found: dict[str, Path] = {}
    waiting = list(programs)
    while waiting:
        headers = debian.output("readelf", "-dlW", waiting.pop())
        for name in re.findall(r"(?:Shared library: \[|interpreter: )(.*)\]", headers):
            place = str(Path("/lib", name))
            for path in (root / folder / Path(name).name for folder in folders):
                if place not in found and path.exists():
                    found[place] = path
                    waiting.append(path)
    return found


def _guest_files(kernel: Kernel, unpacked: Path, extra: Mapping[str, Path]) -> dict[str, Path]:
    native = kernel.arch == "amd64"
    build = tool.BUILD if native else tool.BUILD / kernel.machine
    root = Path("/") if native else debian.sysroot(kernel.arch)
    rig = build / "tests/rig"
    programs = {
        "/bin/busybox": root / "bin/busybox",
        "/bin/ncclbpf": build / "static/ncclbpf",
        LIBRARY: wheels.nccl_library(wheels.DEFAULT, kernel.machine),
        **{f"/bin/{path.name}": path for path in [rig / "rig", *rig.glob("*.so*")]},
        **extra,
    }
    module = next(unpacked.rglob("overlay.ko*"))
    return {
        "/init": tool.ROOT / "tests/vm/init.sh",
        f"/{module.name}": module,
        **needed_libraries(list(programs.values()), root, kernel.machine),
        **programs,
    }


def _write_initramfs(files: Mapping[str, Path], folder: Path) -> Path:
    tree, archive = folder / "tree", folder / "initramfs"
    for place, source in files.items():
        link = tree / place.lstrip("/")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(source.resolve(strict=True))
    script = 'find . | cpio --quiet --create --dereference --format=newc >"$0"'
    debian.output("sh", "-c", script, archive, cwd=tree)
    return archive


class Machine:
    """A running guest. `extra` has more programs for it, by their place there."""

    def __init__(self, kernel: Kernel, extra: Mapping[str, Path] | None = None) -> None:
        self.kernel = kernel
        unpacked = debian.unpack([kernel.package], kernel.arch, kernel.suite, kernel=True)
        console = "ttyS0" if kernel.arch == "amd64" else "ttyAMA0"
        with tempfile.TemporaryDirectory() as name:
            archive = _write_initramfs(_guest_files(kernel, unpacked, extra or {}), Path(name))
            command = f"{QEMU[kernel.arch]} -smp 2 -m 3G -nic none -nodefaults".split()
            command += ["-display", "none", "-serial", "stdio", "-no-reboot"]
            command += ["-kernel", str(next(unpacked.glob("boot/vmlinuz-*")))]
            command += ["-initrd", str(archive)]
            command += ["-append", f"console={console} loglevel=1 panic=-1 mitigations=off"]
            self._qemu = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
            )
            try:
                self._reply("its start")
            except BaseException:
                self.__exit__()
                raise

    def __enter__(self) -> "Machine":
        return self

    def __exit__(self, *exception: object) -> None:
        self._qemu.kill()
        self._qemu.communicate()

    def _reply(self, what: str) -> tuple[bytes, int]:
        assert self._qemu.stdout
        text, deadline = b"", time.monotonic() + TIMEOUT
        while not (end := re.search(rb"@done (\d+)\r?\n", text)):
            ready = select.select([self._qemu.stdout], [], [], max(0, deadline - time.monotonic()))
            more = self._qemu.stdout.read(65536) if ready[0] else b""
            if not more:
                self._qemu.kill()  # or each later command would wait as long
            assert more, f"the VM stopped during {what}:\n{text.decode(errors='replace')}"
            text += more
        return text[: end.start()], int(end[1])

    def output(self, command: str, status: int | None = 0) -> bytes:
        """Runs a line in the guest's one shell, and checks its status unless that is None."""
        assert self._qemu.stdin
        self._qemu.stdin.write(f"{command}\n".encode())
        reply, got = self._reply(command)
        output = gzip.decompress(base64.b64decode(reply))
        assert status in (None, got), f"{command} exited {got}:\n{output.decode(errors='replace')}"
        return output

    def run(self, command: str, status: int | None = 0) -> str:
        return self.output(command, status).decode()
