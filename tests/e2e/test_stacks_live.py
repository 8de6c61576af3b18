"""Stacks of live processes, against planted ones and against gdb."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from confine import READING, with_only
from tool import BUILD, NCCLBPF, ROOT, records, run, wait_until
from wedge import Wedge

STACKS = BUILD / "tests/stacks"


@contextlib.contextmanager
def started(*command):
    """Gives its pid and its first line. It ends with its input."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as program:
        yield program.pid, program.stdout.readline()


def thread_ids(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return {(task / "comm").read_text().strip(): int(task.name) for task in tasks}


def stacks(pid, *options, prefix=()):
    """The places by the name of their thread, and the codes of the notes."""
    command = [*prefix, NCCLBPF, "stacks", "-j", f"-p{pid}", *options]
    text = subprocess.check_output(command, text=True)
    places = {"main" if each["main"] else each["thread"]: each for each in records(text, "place")}
    return places, {gap["code"] for gap in records(text, "gap")}


def own(place, program="planted"):
    return [frame for frame in place["stack"] if frame.get("module", "").startswith(program)]


def functions(frames):
    return [frame["function"] for frame in frames]


@pytest.mark.parametrize("form", ["frame-pointers", "no-frame-pointers", "stripped"])
def test_stacks_are_those_planted(root, form):
    with started(STACKS / f"planted-{form}") as (pid, _):
        found, _ = stacks(pid, "--all-threads")

    def named(*names):
        return [None if form == "stripped" else name for name in names]

    for name in "blocked", "spinning", "yielding", "timing":
        assert functions(own(found[name]))[-3:] == named(f"inner_{name}", "middle", "outer")
        assert found[name]["complete"]
    assert functions(found["blocked"]["stack"])[0] == "pause" and found["spinning"]["running"]
    assert functions(own(found["main"])) == named("main", "_start") and found["main"]["complete"]
    assert functions(own(found["deep"])) == named("inner_deep") and not found["deep"]["complete"]
    # A frame without a name is a stub of the PLT. A torn copy would mix left with right.
    restless = functions(own(found["restless"]))
    assert restless[-3:] == named("inner_restless", "middle", "outer")
    assert len({function.split("_")[1] for function in restless[:-3] if function}) <= 1


def test_stacks_without_bpf_or_perf_are_marked(root):
    with started(STACKS / "planted-frame-pointers") as (pid, _):
        found, codes = stacks(pid, "--all-threads", prefix=with_only(READING, user=[]))
    assert functions(own(found["blocked"])) == ["inner_blocked"]
    assert not found["blocked"]["complete"] and not found["spinning"]["stack"]
    assert codes == {"stack-short", "stack-unread"}


def all_in_calls(pid):
    """Twice in the same ones, so that none is only on its way to the planted one."""

    def calls():
        return [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/syscall")]

    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return (first := calls()) == calls() and all(call[0].isdigit() for call in first)


def all_stopped(pid):
    return all(") T " in path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/stat"))


@contextlib.contextmanager
def waiting(folder, file):
    os.mkfifo(folder / 'odd "fifo"\x1b')
    command = "unshare", "--net", STACKS / "waiting", folder / 'odd "fifo"\x1b', file
    with started(*command) as (pid, ports):
        wait_until(lambda: all_in_calls(pid), "every thread to wait")
        yield pid, ports.split()


def test_a_blocked_call_has_its_file_socket_or_thread(root, tmp_path):
    with contextlib.ExitStack() as server_lives:
        wedge = server_lives.enter_context(Wedge(tmp_path))
        if not wedge.path:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("needs FUSE")
        # The server ends first, as the program cannot exit while its read is unanswered.
        with waiting(tmp_path, wedge.path) as (pid, (client, server)), server_lives:
            wedge.wait_for_reader()
            found, codes = stacks(pid, "--all-threads")
            text, tids = run("stacks", "-a", "-p", pid).stdout, thread_ids(pid)
    connection, listener = (
        f"TCP 127.0.0.1:{client} -> 127.0.0.1:{server}",
        f"TCP 127.0.0.1:{server}",
    )
    assert not codes and {name: place["object"] for name, place in found.items()} == {
        "main": "a pipe",
        "pipe": "a pipe",
        "recv": connection,
        "epoll": connection,
        "poll": f"{connection}, a pipe",
        "accept": f"{listener} (listening)",
        "select": f"{listener} (listening)",
        "open": f'{tmp_path}/odd "fifo"\\x1b',
        "file": f"{tmp_path}/wedge",
        "join": None,
        "mutex": None,
    }
    assert [found[name]["system_call"] for name in ("file", "recv")] == ["read", "recvfrom"]
    assert set(re.findall(r"waiting for thread (\d+)", text)) == {str(pid), str(tids["recv"])}


def plain(name):
    """Without the arguments of templates and functions, which gdb spells in its own way."""
    while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)", "", name)) != name:
        name = shorter
    return name.split("::")[-1]


def test_functions_and_lines_are_those_of_gdb(root, tmp_path):
    with waiting(tmp_path, "/dev/null") as (pid, _):
        (found, _), tids = stacks(pid, "--all-threads"), thread_ids(pid)
        gdb = "gdb", "-batch", "-nx", "-iex=set debuginfod enabled off", f"--pid={pid}"
        printed = subprocess.check_output([*gdb, "-x", ROOT / "tests/stacks/gdb_frames.py"])
    truth = json.loads(printed.partition(b"frames:")[2].splitlines()[0])
    assert len(truth) == len(found) >= 10 and sum(map(len, truth.values())) > 10
    for name, place in found.items():
        ours = [frame for frame in own(place, "waiting") if frame["function"] != "_start"]
        theirs = truth[str(pid if name == "main" else tids[name])]
        assert place["complete"]
        assert [(plain(frame["function"]), frame["line"]) for frame in ours] == [
            (plain(function), line) for function, line in theirs
        ]
    assert functions(own(found["recv"], "waiting"))[0] == "store::Client::doWait"


PYTHON_PROGRAM = """\
import sys, threading
def spin():
    print(flush=True)
    while True: pass
worker = threading.Thread(target=spin, daemon=True)
worker.start()
worker.join()
"""


def test_python_goes_on_in_the_thread_that_works_and_a_stopped_process_is_read(root):
    with started(sys.executable, "-c", PYTHON_PROGRAM) as (pid, _):

        def settled():
            (place,) = stacks(pid, "--native")[0].values()
            return "main_stack" in place and place["stack"][0]["line"] == 4 and place

        try:
            place = wait_until(settled, "the main thread to join")
            os.kill(pid, signal.SIGSTOP)
            wait_until(lambda: all_stopped(pid), "it to stop")
            text = run("stacks", "-p", pid).stdout
        finally:
            os.kill(pid, signal.SIGKILL)
    assert place["stack"][0] == {"function": "spin", "file": "<string>", "line": 4}
    assert place["main_stack"][-1] == {"function": "<module>", "file": "<string>", "line": 7}
    assert place["gil"] and place["running"]
    assert "  spin (<string>:4)\n  > stopped, holds the GIL\n" in text
