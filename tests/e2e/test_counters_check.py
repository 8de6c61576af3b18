"""`ncclbpf counters check`."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import tool

FIXTURES = tool.ROOT / "tests/fixtures/definitions"
BASE = FIXTURES / "shipped/built-in-list.yaml"
EXTRA = FIXTURES / "extra"
TOP = "rocprofiler-sdk:\n  counters:\n"


def check(*arguments, status, base=BASE, **options):
    """The diagnostics, and the summary of the last file."""
    chosen = ["--base", base] if base else ["--no-base"]
    done = tool.run("counters", "check", "-j", *chosen, *arguments, status=status, **options)
    return tool.records(done.stdout, "diagnostic"), tool.records(done.stdout, "definitions")[-1]


def counter(name, expression, architectures="gfx942"):
    return (
        f"  - name: {name}\n    description: d\n    definitions:\n"
        f"    - architectures: [{architectures}]\n      expression: {expression}\n"
    )


def marks(text):
    found = (re.search(r"# (error|warning) (\S+)$", line) for line in text.splitlines())
    return [(number, *mark.groups()) for number, mark in enumerate(found, 1) if mark]


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "extra.yaml"
        path.write_bytes(text.encode(encoding))
        return path

    return write


@pytest.mark.parametrize("name,status", [("invalid-many", 1), ("invalid-map", 1), ("warnings", 0)])
@pytest.mark.parametrize("windows", [False, True])
def test_reports_every_planted_mistake_in_one_run(file, name, status, windows):
    text = (EXTRA / f"{name}.yaml").read_text()
    saved = "\ufeff" + text.replace("\n", "\r\n") if windows else text
    found, _ = check(file(saved), status=status)
    assert [(d["line"], d["severity"], d["code"]) for d in found] == marks(text)
    assert all(d["column"] and d["cause"] and d["remedy"] for d in found)


def test_names_the_counters_that_cannot_be_used():
    _, summary = check(EXTRA / "invalid-many.yaml", status=1)
    skipped = {entry["name"]: entry["reason"] for entry in summary["skipped"]}
    assert summary["valid"] == 1 and "SOUND" not in skipped
    assert "uses PAYLOADS" in skipped["USER"] and "uses EGG" in skipped["HEN"]
    assert "EGG -> HEN -> EGG" in skipped["EGG"]


def test_strict_makes_every_warning_an_error():
    path = EXTRA / "warnings.yaml"
    found, summary = check("--strict", path, status=1)
    assert [d["severity"] for d in found] == ["error"] * len(marks(path.read_text()))
    assert summary["valid"] == 0


def test_text_reads_like_a_compilers(file):
    path = file(TOP + counter("RATE", "2*SQ_WAVE", "gfx90a, gfx942"))
    assert tool.run("counters", "check", "--base", BASE, path, status=1).stdout.splitlines() == [
        f"{path}:7:21: error: RATE: 'SQ_WAVE' is not defined (on gfx90a, gfx942); "
        "if you meant SQ_WAVES, write that",
        f"{path}: 0 valid counters, 1 not valid, 1 error, 0 warnings",
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "expression",
    [
        "SQ_WAVES + NOPE + 1  # remark",
        "&anchor 'SQ_WAVES + NOPE + 1'",
        "SQ_WAVES +\n        NOPE\n        + 1",
        ">  # remark\n        SQ_WAVES +\n        2 * NOPE\n        + 1\n",
    ],
)
def test_points_into_the_expression(file, expression, newline):
    text = TOP + counter("A", expression) + counter("B", "SQ_WAVES")
    (found,), _ = check(file(text.replace("\n", newline)), status=1)
    assert text.splitlines()[found["line"] - 1][found["column"] - 1 :].startswith("NOPE")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_anchors_comments_and_folding_read_like_the_clean_file(file, encoding):
    """Only what is equal in every field counts as an identical duplicate."""
    path = file((EXTRA / "valid-folded.yaml").read_text().replace("\n", "\r\n"), encoding)
    assert check("--strict", path, status=0)[1]["valid"] == 2
    found, _ = check(path, base=EXTRA / "valid.yaml", status=0)
    assert [(d["code"], d["architectures"]) for d in found] == [
        ("identical-duplicate", ["gfx90a", "gfx942"]),
        ("identical-duplicate", ["gfx942"]),
    ]


def test_the_two_forms_mean_the_same():
    found, _ = check(FIXTURES / "shipped/built-in-map.yaml", status=1)
    assert [d["code"] for d in found] == ["other-form"] + ["identical-duplicate"] * 4


@pytest.mark.parametrize(
    "text,line,code,words",
    [
        ("# nothing\n", 1, "top-level-key", "empty"),
        ("- name: A\n", 1, "wrong-type", "top level is a list"),
        ("version: 1\n", 1, "top-level-key", "'rocprofiler-sdk' is missing"),
        ("counters: []\n", 1, "top-level-key", "'rocprofiler-sdk' is missing"),
        ("\nRocprofiler-SDK: {counters: []}\n", 2, "top-level-key", "'Rocprofiler-SDK'"),
        ("rocprofiler-sdk: 1\n", 1, "wrong-type", "not a map"),
        ("rocprofiler-sdk:\n  Counters: []\n", 2, "counters-list", "there is 'Counters'"),
        ("rocprofiler-sdk:\n  counters: {}\n", 2, "wrong-type", "not a list"),
        ("rocprofiler-sdk: {counters: []}\n" * 2, 2, "repeated-key", "line 1"),
        (TOP + "  - name: A\n    description\n    x: y\n", 4, "yaml", "expected ':'"),
        (TOP + "\t- name: A\n", 3, "yaml", "cannot start any token"),
        ("```yaml\n" + TOP, 1, "yaml", "Markdown"),
        (TOP + "  - &self [*self]\n", 3, "yaml", "*self"),
        (TOP + "  - name: \x00\n", 3, "yaml", "control characters"),
        ('#include "a.xml"\n\n<gfx9>\n<metric name=A block=SQ event=4/>\n', 3, "xml", "ROCm 6.2"),
    ],
)
def test_a_file_that_is_wrong_as_a_whole(file, text, line, code, words):
    (found,), _ = check(file(text), status=1)
    assert (found["line"], found["code"]) == (line, code) and words in found["cause"]


def many(count):
    return ",".join(f"gfx{1000 + index}" for index in range(count))


LAUGHS = "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(20))
PAST_LIMITS = {
    "4 MiB": lambda: "#" * (4 << 20) + "\n",
    "nest deeper": lambda: "[" * 1_000_000,
    "limit of 32": lambda: (
        "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(40))
    ),
    "aliases expanded": lambda: LAUGHS,
    "8 MiB": lambda: f"a: &a {'x' * 100_000}\nb: [{'*a,' * 100}]",
    "%TAG": lambda: "".join(f"%TAG !t{i}! x\n" for i in range(200_000)) + "---\n",
    "255 bytes": lambda: TOP + counter("N" * 256, "1"),
    "65536 counters": lambda: TOP + counter("A", "1", many(70_000)),
    "terms": lambda: TOP + counter("A", "+".join("B" * 4000), many(100)),
    "descriptions": lambda: (
        f"A:\n description: {'x' * 1_000_000}\n architectures:\n"
        + "  gfx942: {expression: B}\n" * 50_000
    ),
    "limit of 64": lambda: TOP + "".join(counter(f"C{i}", f"C{i + 1}") for i in range(20_000)),
    "problems pass": lambda: TOP + "  - x\n" * 30_000,
}


@pytest.mark.parametrize("words", PAST_LIMITS)
def test_refuses_past_each_limit(file, words):
    found, _ = check(file(PAST_LIMITS[words]()), base=None, status=1)
    (refusal,) = [d for d in found if d["code"] == "limit"]
    assert words in refusal["cause"]


def test_finds_the_installed_definitions_or_says_that_it_did_not(file, tmp_path):
    path = file(TOP + counter("A", "NOPE"))
    folder = tmp_path / "rocm/share/rocprofiler-sdk"
    rocm = {"ROCM_PATH": str(tmp_path / "rocm")}
    assert "not checked" in tool.run("counters", "check", path, env=rocm).stdout
    folder.mkdir(parents=True)
    shutil.copy(BASE, folder / "counter_defs.yaml")
    for env in rocm, {"ROCPROFILER_METRICS_PATH": f"{tmp_path}/none:{folder}"}:
        assert "'NOPE'" in tool.run("counters", "check", path, env=env, status=1).stdout
        tool.run("counters", "check", "--no-base", path, env=env)


def test_the_base_itself_is_checked_as_complete(file):
    path = file(TOP + counter("A", "NOPE") + counter("B", "1"))
    assert [d["code"] for d in check(path, base=path, status=1)[0]] == ["undefined-name"]


def test_an_unreadable_file_does_not_hide_the_others(tmp_path):
    text = (EXTRA / "valid.yaml").read_text()
    found, last = check(tmp_path / "none", tmp_path, "/dev/zero", "-", status=1, input=text)
    assert [d["code"] for d in found] == ["unreadable", "unreadable", "limit"]
    assert (last["file"], last["valid"], last["errors"]) == ("-", 2, 0)


def test_bad_usage_and_a_bad_base(tmp_path):
    tool.run("counters", "check", status=2)
    tool.run("counters", "check", "--base", BASE, "--no-base", BASE, status=2)
    done = tool.run("counters", "check", "--base", tmp_path / "none", BASE, status=1)
    assert "No such file" in done.stderr and not done.stdout


def test_names_stay_text(file):
    path = file(TOP + counter(r'"A\e[2J\nB%n"', r'"\e"'))
    lines = tool.run("counters", "check", "--no-base", path, status=1).stdout.splitlines()
    assert len(lines) == 3 and r"A\x1b[2J\x0aB%n" in lines[0] and "\x1b" not in "".join(lines)


def test_a_folder_is_judged_by_its_file_names(tmp_path):
    def judge(folder):
        command = [sys.executable, tool.ROOT / "scripts/definitions/check_folder.py", folder]
        env = {**os.environ, "PYTHONPATH": str(tool.ROOT / "scripts")}
        return subprocess.run(command, env=env, capture_output=True, text=True)

    assert judge(FIXTURES).returncode == 0
    shutil.copy(EXTRA / "valid.yaml", tmp_path / "invalid.yaml")
    done = judge(tmp_path)
    assert done.returncode == 1 and done.stdout.startswith("WRONG")
