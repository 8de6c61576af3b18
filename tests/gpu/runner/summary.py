"""The summary that a user sends back, and the archive of all that the test has kept."""

import os
import shutil
import textwrap
import time
from collections import Counter
from dataclasses import dataclass

WIDTH = 100
VERSIONS = "GPU", "Driver", "CUDA job", "PyTorch job", "Kernel", "ncclbpf"
CONTENTS = """
This summary has the versions and results above; a failure may quote a path or a message of
NCCL's. The archive adds all that ncclbpf and the test's own jobs printed: snapshots, traces,
stacks and logs. Those show this machine's IP addresses, its GPUs' UUIDs and PCI addresses, its
network adapters, the kernel's recent messages about them, paths of programs and libraries, the
ids of a Slurm job or container around the test, and perhaps the host name and the name of a
process that took a CPU from a job. No other job was traced or read, and nothing has been sent.
All of it is text, some of it gzipped, which you can read first.
"""


@dataclass(frozen=True)
class Result:
    """`outcome` is pass, FAIL, unclear or not run."""

    name: str
    outcome: str
    text: str
    seconds: float = 0

    def __str__(self):
        return wrap(f"{self.outcome:<8}{self.name:<23}{self.seconds:3.0f} s  ", self.text)


def wrap(label, text):
    """A job's messages may hold anything, and this goes to a terminal."""
    text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    indent = " " * len(label)
    options = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(text, WIDTH, initial_indent=label, subsequent_indent=indent, **options)


def render(versions, results, seconds, folder):
    counts = Counter(result.outcome for result in results)
    lines = [
        f"ncclbpf's GPU test, {time.strftime('%Y-%m-%d %H:%M UTC', time.gmtime())}",
        "",
        *(wrap(f"{name:<13}", versions.get(name) or "not known") for name in VERSIONS),
        "",
        *map(str, results),
        "",
        f"{counts['pass']} passed, {counts['FAIL']} failed, {counts['unclear']} unclear and "
        f"{counts['not run']} not run, in {seconds:.0f} s.",
        "",
        wrap("", f"To report this, send {folder.name}/summary.txt or all of {folder.name}.tar.gz."),
        wrap("", " ".join(CONTENTS.split())),
    ]
    return "\n".join(lines) + "\n"


def save(folder, text):
    (folder / "summary.txt").write_text(text, encoding="utf-8")
    archive = shutil.make_archive(str(folder), "gztar", folder.parent, folder.name)
    if "SUDO_UID" in os.environ:  # so that the user can read and edit them
        owner = int(os.environ["SUDO_UID"]), int(os.environ.get("SUDO_GID", -1))
        for path in [archive, folder, *folder.rglob("*")]:
            os.chown(path, *owner, follow_symlinks=False)
