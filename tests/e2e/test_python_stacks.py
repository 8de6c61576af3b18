"""Python stacks, against the interpreter's own account and py-spy's. `make score` has more."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from pythons import builds, checks, table
from pythons.reading import PROGRAMS, race, readings, started
from tool import BUILD

DEBIAN = Path("/usr/bin/python3.11")  # static, stripped and not position-independent
EMBEDDING = BUILD / "tests/python/embedding"
VERSIONS = ["3.10", "3.11", "3.12", "3.13", "3.14", "3.14t"]


@pytest.fixture(scope="module")
def fetched(root):
    if not builds.can_fetch():
        pytest.skip("needs micromamba, to fetch Python's releases from conda-forge")
    return {name: builds.program(builds.PINNED[name]) for name in VERSIONS if name != "3.11"}


@pytest.fixture(params=VERSIONS)
def python(request, root):
    return DEBIAN if request.param == "3.11" else request.getfixturevalue("fetched")[request.param]


def test_stacks_are_the_interpreters_own(python):
    checks.stacks(python)


# py-spy gives wrong lines for a free-threaded build.
@pytest.mark.parametrize("python", VERSIONS[:-1], indirect=True)
def test_stacks_are_py_spys(python):
    checks.py_spy(python)


def test_a_subinterpreters_frames_lie_on_its_callers(python):
    checks.subinterpreter(python)


@pytest.mark.parametrize("python", ["3.10", "3.11", "3.14"], indirect=True)
def test_threads_of_a_fork_in_a_container_have_our_ids(python):
    checks.fork_in_container(python)


def test_every_stack_of_a_running_thread_is_a_possible_one(python):
    result = race(python, running=150, stopped=30)
    assert result.impossible == []
    assert result.torn < result.readings / 2 and len(result.functions) > 1


def test_the_table_is_that_of_the_headers(fetched):
    assert table.row("3.12", builds.headers(builds.PINNED["3.12"])) in table.TABLE.read_text()


def test_a_renamed_and_deleted_program(root, tmp_path):
    program = Path(shutil.copy(DEBIAN, tmp_path / "trainer"))
    with started(program, checks.RESTING, PYTHONHOME="/usr") as (pid, truth):
        program.unlink()
        checks.against_itself(pid, truth)


@pytest.mark.parametrize("name", ["libpython3.11.so.1.0", "libengine.so"])
def test_an_embedded_library(root, tmp_path, name):
    (library,) = Path("/usr/lib").glob("*/libpython3.11.so.1.0")
    copy = shutil.copy(library, tmp_path / name)
    with started(EMBEDDING, copy, checks.RESTING, PYTHONHOME="/usr") as (pid, truth):
        checks.against_itself(pid, truth)


@pytest.mark.parametrize(
    ("damage", "functions", "note"),
    [
        ("wild-caller", ["inner", "middle"], None),
        ("value-as-code", ["inner"], None),
        ("frame-cycle", [], None),
        ("thread-cycle", None, "python-partial"),
    ],
)
def test_damaged_memory_gives_what_is_left(root, damage, functions, note):
    row = table.TABLE.read_text().split("VERSION_ROW(11,")[1].split("VERSION_ROW")[0]
    offsets = {name: int(offset) for name, offset in re.findall(r"F\((\w+),(\d+)", row)}
    with started(DEBIAN, PROGRAMS / "vandal.py", damage, json.dumps(offsets)) as (pid, truth):
        (reading,) = readings(pid)
    threads = {each["tid"]: each for each in reading["threads"]}
    victim = threads[truth["tid"]]
    assert reading["note"] == note and threads[pid]["complete"]
    assert victim["complete"] == (functions is None) and victim["torn"] == (functions == [])
    assert functions in (None, [name for name, _, _ in victim["frames"]])


def test_an_unknown_version_gives_a_note(root, tmp_path):
    """The copy claims to be 3.19, in Py_Version."""
    version = int(subprocess.check_output([DEBIAN, "-c", "import sys; print(sys.hexversion)"]))
    old, new = (each.to_bytes(8, "little") for each in (version, version + (8 << 16)))
    program = Path(shutil.copy(DEBIAN, tmp_path / "python"))
    program.write_bytes(program.read_bytes().replace(old, new))
    with started(program, "-uc", "print({}); __import__('time').sleep(999)") as (pid, _):
        (reading,) = readings(pid)
    assert (reading["note"], reading["threads"]) == ("python-unknown", [])
    assert "3.19." in reading["text"]


def test_a_process_without_python_has_no_stacks_and_no_note(root):
    with started("sh", "-c", "echo {}; sleep 999") as (pid, _):
        (reading,) = readings(pid)
    assert (reading["note"], reading["threads"]) == (None, [])
