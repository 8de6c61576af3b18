"""The line of progress: on a terminal only, gone before other output, and never in the way."""

import contextlib
import os
import re
import select
import signal
import subprocess
import termios

import tool
from rig import SOCKET_RING, Job
from synthetic import Synthetic

ERASE = "\r\x1b[K"
DRAWN = re.compile(rf"(?:{re.escape(ERASE)}ncclbpf: [^\r\n]*)+{re.escape(ERASE)}")
SAMPLE = tool.ROOT / "tests/formats/summary-1.jsonl"


class OnTerminal(contextlib.ExitStack):
    """Runs ncclbpf with its output on a pseudo-terminal, but for the streams that are given."""

    def __init__(self, *arguments, term="xterm", **streams):
        super().__init__()
        self.screen, self.terminal = os.openpty()
        self.callback(os.close, self.screen)
        self.callback(os.close, self.terminal)
        self.text = ""
        streams = {"stdout": self.terminal, "stderr": self.terminal, **streams}
        command = [tool.NCCLBPF, *map(str, arguments)]
        self.process = subprocess.Popen(command, env={**os.environ, "TERM": term}, **streams)
        self.enter_context(self.process)
        self.callback(self.process.kill)

    def read(self):
        while select.select([self.screen], [], [], 0)[0]:
            self.text += os.read(self.screen, 1 << 16).decode()
        return self.text

    def wait_for(self, pattern):
        tool.wait_until(lambda: re.search(pattern, self.read()), pattern)

    def finish(self):
        """What stays on the screen."""
        tool.wait_until(lambda: (self.read(), self.process.poll())[1] is not None, "its end")
        left = DRAWN.sub("", self.read()).replace("\r\n", "\n")
        assert "\x1b" not in left and "\r" not in left
        return left


def test_attach_counts_towards_its_duration(root):
    with Synthetic() as job, OnTerminal("attach", "-p", job.pid, "-d", "1m30s") as run:
        run.wait_for(r"tracing: \d+ s of 1 min 30 s")
        run.process.send_signal(signal.SIGINT)
        assert run.finish().startswith("ncclbpf: tracing 1 process\n\n NCCL")


def test_a_stopped_terminal_holds_nothing_up(root, tmp_path):
    arguments = "-d", "1h", "-o", tmp_path / "summary"
    with Synthetic() as job, OnTerminal("attach", "-p", job.pid, *arguments) as run:
        run.wait_for("of 1 h")
        termios.tcflow(run.terminal, termios.TCOOFF)
        run.process.send_signal(signal.SIGINT)
        assert run.process.wait(60) == 0
    assert "time elapsed" in (tmp_path / "summary").read_text()


def test_diagnose_counts_while_it_watches(nccl):
    with Job(nccl, hang=(1, 5), **SOCKET_RING) as job:
        job.wait_stuck()
        with OnTerminal("diagnose", "-p", job.pid, "-w", "1h") as run:
            run.wait_for(r"whether the ranks move: \d+ s of 1 h")
            job.heal()
            assert run.finish().startswith("healthy")


def test_reading_is_shown_on_a_terminal_and_nowhere_else(tmp_path):
    """All three wait for the end of their input, and the last to start is the first to get it."""
    data = SAMPLE.read_bytes() + b" \n" * 600_000 + b"a banner\n"
    with (
        open(tmp_path / "log", "w") as log,
        OnTerminal("report", "-", stdin=subprocess.PIPE, stderr=log) as logged,
        OnTerminal("report", "-", stdin=subprocess.PIPE, term="dumb") as dumb,
        OnTerminal("report", "-", stdin=subprocess.PIPE) as shown,
    ):
        for run in logged, dumb, shown:
            run.process.stdin.write(data)
            run.process.stdin.flush()
        shown.wait_for(r"(reading: 1\.0 MiB.*){2}")
        screens = []
        for run in shown, dumb, logged:
            run.process.stdin.close()
            screens.append(run.finish())
    warning = (tmp_path / "log").read_text()
    assert re.fullmatch(r"ncclbpf: warning: skipped 1 line [ -~]*\n", warning)
    assert screens[0] == screens[1] == warning + screens[2]
    assert ERASE not in dumb.text + logged.text
