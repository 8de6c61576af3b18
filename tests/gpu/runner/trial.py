"""One run of one check: its deadline, its files and its processes."""

import contextlib
import ctypes
import functools
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).absolute().parent.parent
PR_SET_PDEATHSIG = 1
# CUDA frees a process's memory on the GPU before the process is gone.
EXIT_SECONDS = 15
# What a check keeps of its time, to end its job in good order.
CLOSING_SECONDS = 15
INTERRUPTED = "the test was interrupted"
_libc = ctypes.CDLL(None)


class Failure(Exception):
    """A wrong answer, or none in time."""


class Timeout(Failure):
    pass


class CannotRun(Exception):
    """The machine lacks something that the check needs, or the user has had enough."""


class Undecided(Exception):
    """The figures allow both a pass and a failure."""


def require(holds, complaint):
    if not holds:
        raise Failure(complaint)


def expect(what, found, wanted):
    require(found == wanted, f"{what}: expected {wanted}, found {found}")


def last_words(path):
    lines = [line.strip() for line in path.read_text(errors="replace").splitlines()]
    return " / ".join([line for line in lines if line][-2:])[-400:] or "it said nothing"


def die_with(parent):
    """In a new child. Its parent may have been killed since the fork."""
    _libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def kill(process):
    """With all that it has started. Until it is reaped, nothing else can have its id."""
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)


class Trial(contextlib.ExitStack):
    """Leaving the `with` block kills its processes. What it writes in `folder` is kept."""

    # Set by a signal. It takes effect in the next wait, and so never in the middle of a clean-up.
    interrupted = False

    def __init__(self, folder, seconds):
        super().__init__()
        self.folder, self.seconds = folder, seconds
        self.deadline = time.monotonic() + seconds
        self.processes = []
        folder.mkdir(parents=True, exist_ok=True)
        self.scratch = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="gpu-test-")))
        self.callback(self._end_processes)

    def _end_processes(self):
        for process in self.processes:
            kill(process)
        end = time.monotonic() + EXIT_SECONDS
        for process in self.processes:
            try:
                process.wait(max(0, end - time.monotonic()))
            except subprocess.TimeoutExpired:
                raise Failure(f"process {process.pid} is still there after SIGKILL") from None

    def start(self, name, command, stdin=subprocess.DEVNULL, out="log", **options):
        """Starts a process that writes NAME.OUT and NAME.log, and that dies if this one does."""
        log, output = self.folder / f"{name}.log", self.folder / f"{name}.{out}"
        with open(log, "ab") as errors, open(output, "ab") as results:
            process = subprocess.Popen(
                list(map(str, command)),
                stdin=stdin,
                stdout=results,
                stderr=errors,
                start_new_session=True,
                preexec_fn=functools.partial(die_with, os.getpid()),
                **options,
            )
        process.name, process.log, process.output = name, log, output
        self.processes.append(process)
        return process

    def seconds_left(self):
        return self.deadline - time.monotonic()

    def wait_until(self, condition, what, period=0.02):
        """Gives the condition's first true value."""
        while not (result := condition()):
            if Trial.interrupted:
                raise CannotRun(INTERRUPTED)
            if self.seconds_left() <= 0:
                raise Timeout(f"no end after {self.seconds:.0f} s: waited for {what}")
            time.sleep(period)
        return result

    def wait(self, process):
        self.wait_until(lambda: process.poll() is not None, f"{process.name} to exit")
        return process.returncode

    def sleep(self, seconds):
        end = time.monotonic() + seconds
        self.wait_until(lambda: time.monotonic() >= end, f"a pause of {seconds} s")


def require_running(process):
    if process.poll() is not None:
        raise Failure(f"{process.name} exited {process.returncode}: {last_words(process.log)}")
