"""Checks of the stacks that we read of one interpreter, for the tests and for `make score`."""

import json
import subprocess
import sys
from pathlib import Path

from tool import Record, wait_until

from pythons.reading import PROGRAMS, ask, prompted, readings, started

PY_SPY = Path(sys.executable).with_name("py-spy")
RESTING = PROGRAMS / "resting.py"
MAX_FRAMES = MAX_CHARACTERS = 1024


def at_rest(pid: int, truth: Record) -> dict[int, Record]:
    """The threads of resting.py by id, once the main one is seen at its last line."""
    expected = (["main", str(RESTING), truth["last_line"]], truth["holds_gil"])

    def settled() -> dict[int, Record]:
        (reading,) = readings(pid)
        assert not reading["note"], reading["text"]
        threads = {each["tid"]: each for each in reading["threads"]}
        main = threads[pid]
        return threads if (*main["frames"][:1], main["gil"]) == expected else {}

    return wait_until(settled, f"the main thread to be at {expected}")


def against_itself(pid: int, truth: Record, tids: dict[int, int] | None = None) -> None:
    """`tids` gives our number for each of the process's own, if they differ."""
    threads = at_rest(pid, truth)
    for name, expected in truth["threads"].items():
        thread = threads.pop(tids[expected["tid"]] if tids else expected["tid"])
        frames = expected["frames"]
        if name == "hostile":
            path = frames[1][1][:MAX_CHARACTERS].replace("\udcff", "\\xff") + "..."
            frames = [frames[0], ["\\x1b[2Jwipe", path, frames[1][2]], *frames[2:]]
        assert thread["frames"] == frames[:MAX_FRAMES], (name, thread["frames"][:9], frames[:9])
        assert (thread["complete"], thread["gil"]) == (name != "deep", False), name
    assert [name for name, _, _ in threads.pop(pid)["frames"]][:2] == ["main", "<module>"]
    assert not threads


def against_py_spy(pid: int, truth: Record) -> None:
    """Only for ordinary threads: py-spy shows odd ones in its own way. It qualifies names."""
    ours = at_rest(pid, truth)
    command = [str(PY_SPY), "dump", "--nonblocking", "--json", "--full-filenames", f"--pid={pid}"]
    theirs = [
        [[each["name"].split(".")[-1], each["filename"], each["line"]] for each in thread["frames"]]
        for thread in json.loads(subprocess.check_output(command))
    ]
    for tid in pid, *(each["tid"] for each in truth["threads"].values()):
        assert ours[tid]["frames"] in theirs, (ours[tid], theirs)


def places(pid: int, truth: Record) -> None:
    """Every line of one function by its offset, as PyTorch's Flight Recorder stores them."""
    with prompted(pid) as reader:
        for offset, line in truth["lines"]:
            (frame,) = ask(reader, f"{truth['code']} {offset}")["frames"]
            assert frame == ["in_long_statement", str(RESTING), line or 0]
        for wrong in f"{truth['code']} {truth['code_size']}", f"{truth['not_code']} 0", "8 0":
            assert ask(reader, wrong)["frames"] == []


def stacks(python: Path) -> None:
    with started(python, RESTING, "gil") as (pid, truth):
        against_itself(pid, truth)
        places(pid, truth)


def py_spy(python: Path) -> None:
    with started(python, RESTING, "plain") as (pid, truth):
        against_py_spy(pid, truth)


def subinterpreter(python: Path) -> None:
    with started(python, PROGRAMS / "subinterpreter.py") as (pid, _):
        (reading,) = readings(pid)
    (thread,) = reading["threads"]
    assert (thread["tid"], thread["complete"]) == (pid, True)
    names = [name for name, _, _ in thread["frames"]]
    assert names == ["inside", "<module>", "outside", "<module>"], names


def fork_in_container(python: Path) -> None:
    """The child of a fork, in a PID namespace of its own. It needs root."""
    with started("unshare", "--pid", "--fork", python, RESTING, "fork") as (pid, truth):
        for _ in "python", "its fork":
            pid = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
        tids = {}
        for task in Path(f"/proc/{pid}/task").iterdir():
            ids = (task / "status").read_text().partition("NSpid:")[2].splitlines()[0].split()
            tids[int(ids[-1])] = int(ids[0])
        assert tids[truth["pid"]] == pid != truth["pid"]
        against_itself(pid, truth, tids)
