"""The tracers that ncclbpf is compared with."""

import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path

from synthetic import FOLDER

HOOK = "ncclProfilerRecordProxyCtrlEventState"


@contextlib.contextmanager
def _running(command: list[object], ready: str) -> Iterator[None]:
    pipe = subprocess.PIPE
    argv = list(map(str, command))
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            assert process.stdout and any(ready in line for line in process.stdout), command
            yield
        finally:
            process.terminate()


def floor(pid: int) -> contextlib.AbstractContextManager[None]:
    """An empty program on ncclbpf's own sites."""
    return _running([FOLDER / "floor", pid, FOLDER / "floor.bpf.o"], "armed")


def bpftrace(pid: int, library: Path) -> contextlib.AbstractContextManager[None]:
    """The one-liner that people write: a count on the hook's entry."""
    symbols = subprocess.run(["nm", library], capture_output=True, text=True, check=True).stdout
    hook = next(word for word in symbols.split() if HOOK in word)
    script = f"uprobe:{library}:{hook} {{ @ = count(); }}"
    script += ' interval:ms:50 /!@said/ { @said = 1; printf("running\\n"); }'
    return _running(["bpftrace", "-B", "line", "-p", pid, "-e", script], "running")
