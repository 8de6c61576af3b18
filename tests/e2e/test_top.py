"""`top` in a real terminal: tmux types the keys and reads the screen."""

import os
import re
import select
import shlex
import subprocess

import pytest
import tool
from rig import SOCKET_RING, Job
from score.speed import links
from tracing import cgroup

COLOUR = re.compile(r"\x1b\[(?:\d+;)*[349][0-8][;m]")


class Terminal:
    """A tmux server of its own, whose one window runs `top` and then shows its exit status."""

    def __init__(self, socket):
        self.socket = socket

    def tmux(self, *arguments):
        command = ["tmux", "-u", "-f", os.devnull, "-S", self.socket, *map(str, arguments)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def start(self, *arguments, width=80, height=24, env=()):
        top = shlex.join(map(str, ["env", "LC_ALL=C.UTF-8", *env, tool.NCCLBPF, "top", *arguments]))
        script = f'trap : INT; {top}; echo "status $?"; stty -a; read -r _'
        self.tmux("new-session", "-d", "-x", width, "-y", height, "sh", "-c", script)

    def screen(self, *options):
        return self.tmux("capture-pane", "-p", *options)

    def keys(self, *keys):
        self.tmux("send-keys", *keys)

    def wait(self, condition):
        """Gives the first screen that matches a pattern, or of which a function is true."""
        test = condition if callable(condition) else re.compile(condition, re.MULTILINE).search
        try:
            return tool.wait_until(lambda: test(text := self.screen()) and text, "a screen", 30)
        except TimeoutError:
            pytest.fail(f"never showed {condition}:\n{self.screen()}")


@pytest.fixture
def terminal(tmp_path):
    terminal = Terminal(tmp_path / "tmux")
    yield terminal
    terminal.tmux("kill-server")


def table(screen):
    """The rows of ranks, in their order on the screen, as lists of cells."""
    return [line[1:].split() for line in screen.splitlines() if re.match(r"[ >] +\d+ +\d+ ", line)]


def ranks(screen):
    return [int(row[0]) for row in table(screen)]


def test_a_row_for_each_rank_and_the_straggler_at_80_columns(nccl, terminal):
    with Job(nccl, ranks=3, late_cpu=(2, 20), **SOCKET_RING) as job:
        job.wait_for(3)
        terminal.start("-p", job.pid, env=["NO_COLOR=1"])
        screen = terminal.wait("STRAGGLER")
        assert not COLOUR.search(terminal.screen("-e"))
    rows = table(screen)
    assert [(int(row[0]), int(row[1])) for row in rows] == list(enumerate(job.pids))
    assert [row[-1] == "STRAGGLER" for row in rows] == [False, False, True]
    assert re.search(
        rf"^ ! A straggler: rank 2 \(pid {job.pids[2]}\), .* wait \d+ %$", screen, re.M
    )
    assert "JOB" not in screen
    bars = [row[2] for row in rows]
    assert all(re.fullmatch(r"#*\+*=*\.*\?*", bar) and len(bar) >= 10 for bar in bars)
    # The late rank's proxy has nothing to do while the others spin for it.
    assert bars[2].count(".") > len(bars[2]) / 2 < bars[0].count("=")
    # 20 ms a call allow 50 a second at most.
    assert all(5 < float(row[4]) <= 55 for row in rows)


def test_both_ends_of_a_slow_link_are_marked(nccl, terminal):
    with Job(nccl, **links.RDMA_RING, slow_path=(2, 25)) as job:
        job.wait_for(1)
        terminal.start("-p", job.pid)
        screen = terminal.wait("SLOW-LINK")
    assert [row[-1] == "SLOW-LINK" for row in table(screen)] == [False, False, True, True]
    assert re.search(r"^ ! A slow link: rank 2 .* to 3 on mlx5_0", screen, re.M), screen


def test_sorting_detail_help_and_resizing(nccl, terminal):
    with Job(
        nccl, ranks=3, late_cpu=(1, 20), ops=["AllGather"], types=["int8"], **SOCKET_RING
    ) as job:
        job.wait_for(3)
        terminal.start("-p", job.pid, "-I", 500)
        terminal.wait("STRAGGLER")
        assert COLOUR.search(terminal.screen("-e"))
        terminal.keys("r")
        terminal.wait(lambda screen: ranks(screen) == [2, 1, 0])
        terminal.keys("Left")
        assert ranks(terminal.wait("sort: STATUS")) == [1, 0, 2]

        terminal.keys("Down", "Down", "Enter")
        detail = terminal.wait(f"Rank 2, pid {job.pids[2]}, GPU 0, NCCL")
        assert job.comms()[2][0].hash in detail
        assert re.search(r"AllGather +int8", detail)
        assert re.search(r"send +0 ", detail) and re.search(r"recv +1 ", detail)
        terminal.keys("?")
        terminal.wait("Select a rank")
        terminal.keys("Escape")
        terminal.wait(r"^> +2 ")

        terminal.tmux("resize-window", "-x", 140, "-y", 30)
        assert len(terminal.wait(r"GPU STATES .* STATUS").splitlines()) == 30
        for width, height in (1, 1), (12, 3), (40, 12):
            terminal.tmux("resize-window", "-x", width, "-y", height)
        terminal.wait(lambda screen: "STRAGGLER" in screen and "PID" not in screen)
        terminal.keys("q")
        terminal.wait(lambda _: "status 0" in terminal.screen("-S", "-"))


def test_ranks_come_hang_and_go(nccl, terminal):
    with cgroup() as (folder, enter):
        terminal.start("--cgroup", folder, "-I", 200)
        terminal.wait("no process here has loaded NCCL yet")
        with Job(nccl, hang=(1, 5), prefix=enter, **SOCKET_RING) as job:
            screen = terminal.wait(r"STUCK \d+s")
            assert "ncclbpf diagnose" in " ".join(screen.split())
            assert ["STUCK" in row for row in table(screen)] == [True, False]
            job.heal()
            terminal.wait(lambda screen: "STUCK" not in screen)
        terminal.wait(lambda screen: [row[-1] for row in table(screen)] == ["ended"] * 2)


@pytest.mark.parametrize("ids", [("8812", "8813"), ("", "")], ids=["named", "unnamed"])
def test_two_jobs_are_told_apart_at_80_columns(nccl, terminal, ids):
    envs = [{"SLURM_JOB_ID": each} if each else {} for each in ids]
    with (
        Job(nccl, hang=(1, 5), env=envs[0], **SOCKET_RING) as hung,
        Job(nccl, gap_us=5000, env=envs[1], **SOCKET_RING) as other,
    ):
        hung.wait_stuck()
        other.wait_for(3)
        terminal.start("-p", f"{hung.pid},{other.pid}", "-I", "200ms")
        screen = terminal.wait(r"2 jobs[\s\S]*STUCK")
        names = [ids[i] or f"pid {min(job.pids)}" for i, job in enumerate([hung, other])]
        rows = re.findall(r"^[ >] +(\d) +(\d+) ((?:pid )?\d+) ", screen, re.M)
        assert rows == [
            (str(rank), str(pid), name)
            for name, job in sorted(
                zip(names, [hung, other], strict=True), key=lambda p: int(p[0].split()[-1])
            )
            for rank, pid in enumerate(job.pids)
        ]
        assert "STATUS" in screen
        who = f"rank 0 ({'job 8812, ' if ids[0] else ''}pid {hung.pids[0]})"
        assert f": {who}; run `ncclbpf diagnose`\n" in screen
        terminal.keys("f")
        terminal.wait(re.escape(f"Network operations of {who}"))


def test_one_job_is_in_the_heading_and_a_finding_has_one_line(nccl, terminal):
    options = {"comms": ["world", "reversed"], "late_cpu": (0, 20), "env": {"SLURM_JOB_ID": "8812"}}
    with Job(nccl, **options, **SOCKET_RING) as job:
        job.wait_for(3)
        terminal.start("-p", job.pid, "-I", 300)
        screen = terminal.wait("A straggler: rank 0")
    assert screen.splitlines()[0].endswith("  job 8812") and "JOB" not in screen
    assert screen.count(f"A straggler: rank 0 (pid {job.pids[0]})") == 1


def test_the_manual_has_each_status_word():
    source = (tool.ROOT / "user/views/top/table.c").read_text()
    words = re.findall(r'\[STATUS_\w+\] = "(\w+)"', source)
    manual = (tool.ROOT / "docs/top.md").read_text()
    assert len(words) >= 6 and [word for word in words if f"| `{word}" not in manual] == []


def test_a_mismatch_outlasts_the_screen_and_the_terminal_is_restored(nccl, terminal):
    with Job(nccl, ranks=3, keep_going=True, wrong_count=(1, 40), hold="run", **SOCKET_RING) as job:
        job.pause(at=10, wait=False)
        job.release("run")
        job.wait_for(10)
        terminal.start("-p", job.pid, "--exact", "-I", 200, height=40)
        terminal.wait(lambda screen: ranks(screen) == [0, 1, 2])
        job.pause(at=400)
        assert [row[-1] == "MISMATCH" for row in table(terminal.wait("MISMATCH"))] == [0, 1, 0]
        terminal.keys("C-c")
        screen = terminal.wait(r"status 3[\s\S]* icanon[\s\S]* echo ")
    assert "AllReduce" in screen


def test_a_closed_terminal_ends_it(nccl, terminal):
    with Job(nccl, gap_us=2000, **SOCKET_RING) as job:
        terminal.start("-p", job.pid)
        terminal.wait(lambda screen: ranks(screen) == [0, 1])
        shell = terminal.tmux("display-message", "-p", "#{pane_pid}").strip()
        with open(f"/proc/{shell}/task/{shell}/children") as children:
            top = os.pidfd_open(int(children.read()))
        terminal.tmux("new-window", "sleep 60", ";", "kill-window", "-t", ":0")

        def ended():
            return bool(select.select([top], [], [], 0)[0])

        tool.wait_until(ended, "top to end")
        os.close(top)
        job.finish()


def test_without_a_terminal_it_names_the_alternative():
    result = tool.run("top", status=1)
    assert "needs a terminal" in result.stderr and "attach -I" in result.stderr
