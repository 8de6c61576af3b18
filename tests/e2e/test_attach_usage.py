"""The command line, the three formats, and what bad use is told."""

import csv
import os
import re
import shutil
import subprocess
import tempfile

import pytest
import tool
from synthetic import Synthetic
from tracing import select, total

DESIGNED = """proxy.active proxy.idle proxy.sleep proxy.append proxy.unknown proxy.overhead
    proxy.idle-rate proxy.activations proxy.sleeps proxy.phases proxy.ops proxy.average
    proxy.average-overhead proxy.average-phase proxy.average-phase-overhead coll.calls coll.bytes
    ncclbpf.lost ncclbpf.cost"""


@pytest.fixture
def busy(root):
    """A process that makes edges, operations and calls for as long as it is needed."""
    with Synthetic() as process:
        process.start("cycles", 10**12)
        yield process


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


def one_line(*arguments, status):
    done = tool.run(*arguments, status=status)
    assert done.stdout == ""
    (line,) = done.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["-e", "proxy.actve"], "did you mean proxy.active?"),
        (["-e", "proxy.*,idle-rate"], "did you mean proxy.idle-rate?"),
        (["-e", ","], "no counter is named"),
        (["-d", "soon"], "-d 'soon': give a time"),
        (["-d", "nan"], "give a time"),
        (["-I", "0"], "give a time from 1ms"),
        (["-p", "12,x"], "write it as -p 811,812"),
        (["--budget", "0"], "give a number from 0.01 to 100"),
        (["--budget", "2", "--exact"], "not both"),
        (["-j", "-x,"], "choose one"),
        (["-x", ""], "try -x,"),
        (["--summary"], "adds to -I"),
        (["1234"], "name a process with -p"),
        (["-p", "1", "--", "true"], "a target already"),
        (["-e", "\x1b[2Jx"], "\\x1b[2Jx"),
    ],
)
def test_bad_options(arguments, expected):
    assert expected in one_line("attach", *arguments, status=2)


@pytest.mark.parametrize("command", ["attach", "list"])
def test_bad_targets(root, command, bystander, tmp_path):
    assert "no such process; `ncclbpf list`" in one_line(command, "-p", 2**22 + 1, status=1)
    assert f"no NCCL in pid {bystander.pid}" in one_line(command, "-p", bystander.pid, status=1)
    assert "not a cgroup" in one_line(command, "--cgroup", tmp_path, status=1)


def test_nothing_traced_is_an_error_and_no_zeros(root, bystander, tmp_path):
    kept = tmp_path / "summary"
    kept.write_text("an earlier result")
    assert "no NCCL in pid" in one_line(
        "attach", "-p", bystander.pid, "-d", 0.1, "-o", kept, status=1
    )
    assert kept.read_text() == "an earlier result"


def test_a_thread_id_gets_its_process_named(busy):
    tid = max(map(int, os.listdir(f"/proc/{busy.pid}/task")))
    assert f"-p {busy.pid}" in one_line("attach", "-p", tid, status=1)


@pytest.mark.parametrize("command", ["attach", "list"])
def test_not_root(root, command, bystander):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        argv = [shutil.copy(tool.NCCLBPF, folder), command, "-p", str(bystander.pid)]
        done = subprocess.run(argv, capture_output=True, text=True, user=65534)
    assert done.returncode == 1
    assert re.fullmatch(r"ncclbpf: \w+: .*not root.*sudo.*\n", done.stderr)


def test_unwritable_output(busy):
    assert "cannot write to /no/such/file" in one_line(
        "attach", "-p", busy.pid, "-o", "/no/such/file", status=1
    )
    done = tool.run("attach", "-p", busy.pid, "-d", 0.1, "-o", "/dev/full", status=1)
    assert "cannot write to /dev/full" in done.stderr


def test_a_closed_pipe_ends_the_run(busy):
    command = [tool.NCCLBPF, "attach", "-p", str(busy.pid), "-I", "10"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as tracer:
        assert tracer.stdout.readline()
        tracer.stdout.close()
        assert tracer.wait(60) == 1


def test_help_has_examples():
    for command in [], ["attach"], ["list"], ["counters", "list"]:
        assert "Example" in tool.run(*command, "--help").stdout
    assert re.fullmatch(r"ncclbpf \d+\.\d+\.\d+\n", tool.run("--version").stdout)
    assert "--help" in one_line("atach", status=2)


def test_every_counter_is_listed_and_documented():
    names = [r["name"] for r in tool.records(tool.run("counters", "list", "-j").stdout)]
    assert set(DESIGNED.split()) <= set(names)
    manual = "".join(page.read_text() for page in (tool.ROOT / "docs").glob("*.md"))
    assert [name for name in names if f"`{name}`" not in manual] == []
    assert len(tool.run("counters", "list", "WAIT.*").stdout.splitlines()) == 2


def test_json_follows_the_formulas(busy):
    done = tool.run("attach", "-p", busy.pid, "-d", 0.2, "-j", "--exact")
    records = tool.records(done.stdout)
    assert all(r["schema"] == 1 and r["host"] for r in records)
    assert not any("pid" in r or "tid" in r or "interval" in r for r in select(records))
    assert all((r["value"] is None) == ("reason" in r) for r in select(records))
    value = {name.partition(".")[2]: total(records, name) for name in DESIGNED.split()}
    work, rest = value["active"], value["idle"] + value["sleep"] + value["append"]
    assert value["overhead"] == rest > 0
    assert value["idle-rate"] == pytest.approx(100 * rest / (work + rest))
    assert (value["average"], value["average-overhead"]) == (
        work // value["ops"],
        rest // value["ops"],
    )
    assert value["average-phase"] == work // value["phases"]
    assert value["average-phase-overhead"] == rest // value["phases"]
    assert select(records, name="proxy.active")[0]["perturbed"] is True


def test_every_line_of_an_interval_run_has_its_number(busy):
    done = tool.run("attach", "-p", busy.pid, "-d", 0.35, "-I", 100, "-j", "-e", "proxy.ops")
    numbers = [r["interval"] for r in tool.records(done.stdout)]
    assert numbers == sorted(numbers) and numbers[0] == 1


def test_text_reads_like_perf_stat(busy, tmp_path):
    output = tmp_path / "summary"
    output.write_text("stale\n" * 10_000)
    assert not tool.run("attach", "-p", busy.pid, "-d", 0.2, "--exact", "-o", output).stdout
    text = output.read_text()
    assert re.search(r"^ NCCL 2\.99\.1, 1 process on \S+:$", text, re.M)
    assert re.search(r"^ +[\d.]+ +[mu]?sec +proxy\.active +# +[\d.]+ % of thread time", text, re.M)
    assert re.search(
        r"^ +\d{1,3}(,\d{3})* +coll\.calls +# AllReduce float32, 4\.0 KiB each", text, re.M
    )
    assert re.search(r"^ +0\.\d{6} seconds time elapsed, \d+ events? lost, probes cost", text, re.M)
    assert "stale" not in text and "proxy.average" not in text

    text = tool.run(
        "attach", "-p", busy.pid, "-d", 0.1, "--exact", "-e", "*average*", "--per-thread"
    ).stdout
    assert len(re.findall(r"sec +proxy.average", text)) == 8 and f" {busy.pid}/" in text


@pytest.mark.parametrize("separator", [",", ";", "\t", " ", "."])
def test_separated_values_keep_their_columns(root, separator):
    with Synthetic(prefix=["env", 'SLURM_JOB_ID==1,"2" ;3']) as process:
        process.start("cycles", 10**12)
        options = "-d", 0.15, "-I", 100, "--per-thread", "--exact", "-x", separator
        done = tool.run("attach", "-p", process.pid, *options)
    table = list(csv.reader(done.stdout.splitlines(), delimiter=separator))
    assert {len(row) for row in table} == {8}
    when, value, unit, _, elapsed, coverage, labels, _ = next(
        r for r in table if r[3] == "proxy.active"
    )
    assert (unit, coverage, labels) == ("ns", "100.00", 'job==1,"2" ;3')
    assert 0 < int(value) <= int(elapsed) == round(float(when) * 1e9)
    assert list({row[1] for row in table if row[3] == "wait.gpu"}) == ["<not counted>"]
