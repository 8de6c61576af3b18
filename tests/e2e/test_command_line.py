"""Help, the version, mistyped commands and times, for every command alike."""

import json
import os
import re
import shutil

import pytest
import tool
from synthetic import Synthetic

FORMATS = tool.ROOT / "tests/formats"


def commands():
    names = re.findall(r"^  ([a-z]+)  +[A-Z]", tool.run("--help").stdout, re.M)
    assert len(names) >= 10
    return [[name] for name in names] + [["counters", "list"], ["counters", "check"]]


def refusal(*arguments):
    done = tool.run(*arguments, status=2)
    assert not done.stdout
    return done.stderr


def test_each_way_to_ask_gives_the_commands_own_help():
    for command in commands():
        text = tool.run(*command, "--help").stdout
        assert text.startswith(f"Usage: ncclbpf {' '.join(command)} ")
        assert tool.run(*command, "-h").stdout == tool.run("help", *command).stdout == text


def test_help_runs_nothing(tmp_path):
    assert "Usage" in tool.run("help", "attach", "--", "touch", tmp_path / "made").stdout
    assert not (tmp_path / "made").exists()


def test_each_way_to_ask_gives_the_version():
    assert len({tool.run(word).stdout for word in ("version", "-V", "--version")}) == 1


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("atach", "attach"),
        ("diagnos", "diagnose"),
        ("diag", "diagnose"),
        ("lsit", "list"),
        ("TOP", "top"),
        ("--verison", "version"),
        ("help reprot", "report"),
        ("counters chek", "check"),
        ("foo", None),
        ("frobnicate", None),
        ("-p", None),
    ],
)
def test_a_near_miss_gets_a_suggestion(typed, meant):
    found = re.search(r"did you mean (\w+)\?", refusal(*typed.split()))
    assert (found and found[1]) == meant


def test_every_option_that_takes_a_time_takes_units():
    bare = {"SECONDS": "1s", "MS": "1ms", "DAYS": "1d"}
    checked = 0
    for command in commands():
        text = tool.run(*command, "--help").stdout
        for option, unit in re.findall(r"(--[a-z-]+)=(SECONDS|MS|DAYS)\b", text):
            assert tool.run(*command, option, "0m60s", "--help").stdout == text
            message = refusal(*command, option, "1fortnight")
            assert "ms, s, m, h and d" in message and message.endswith(f"1 is {bare[unit]}\n")
            assert "give a time from" in refusal(*command, option, "9999d")
            checked += 1
    assert checked >= 12


@pytest.mark.parametrize("option", ["-d", "-w", "--wait"])
def test_attach_traces_for_the_time_given(root, option):
    with Synthetic() as process:
        done = tool.run("attach", "-p", process.pid, option, "50ms", "-j", timeout=40)
    (summary,) = tool.records(done.stdout, "summary")
    assert summary["elapsed"] >= 50e6


@pytest.mark.parametrize("option", ["-d", "--duration"])
def test_diagnose_and_snapshot_take_attachs_word_for_a_time(option):
    for command in "diagnose", "snapshot":
        assert "--wait 'soon'" in refusal(command, "-p", os.getpid(), option, "soon")


@pytest.mark.parametrize("typed", ["top -d 2", "stacks -w 3", "report -d3", "diagnose -I 5"])
def test_a_time_for_the_wrong_command_names_the_right_option(typed):
    assert "for how long to look" in refusal(*typed.split())


def test_report_reads_a_folder(tmp_path):
    stored = shutil.copy(FORMATS / "summary-1.jsonl", tmp_path)
    assert tool.run("report", tmp_path).stdout == tool.run("report", stored).stdout


def test_diagnose_chooses_a_job_among_files(tmp_path):
    records = tool.records((FORMATS / "snapshot-1.jsonl").read_text())
    job = {"job": "9001", "job_source": "cgroup"}
    stored = tmp_path / "snapshot"
    stored.write_text(
        "".join(json.dumps(r | job if r["type"] == "process" else r) + "\n" for r in records)
    )
    whole = tool.run("diagnose", stored, status=3).stdout
    assert tool.run("diagnose", "--job", 9001, stored, status=3).stdout == whole
    assert "belongs to job" in tool.run("diagnose", "--job", 9002, stored, status=1).stderr
