"""Every view gives each process of a PyTorch job the rank and the groups that PyTorch reports."""

import csv
import re

import pytest
import tool
from exporter import Exporter
from test_top import Terminal, table
from timelines import Timeline
from tracing import select


@pytest.fixture(scope="module")
def job(shared_torch_job):
    """Each rank has a loader with its RANK and its PyTorch: forked, or in the last rank spawned."""
    job = shared_torch_job.get()
    job.run("metrics")
    job.run("spawned-loader")
    job.start("mesh")
    job.launchers_text = ",".join(str(job.launcher_pids(node)[0]) for node in range(job.nodes))
    job.numbers = {pid: rank for rank, pid in enumerate(job.pids)}
    yield job
    job.stop()


def numbers(records):
    assert {r["rank_source"] for r in records if "global_rank" in r} == {"process-group"}
    return {r["pid"]: r["global_rank"] for r in records if "global_rank" in r}


def places(job):
    """The pid, group, and rank in the group, of each rank of the mesh."""
    return {
        (pid, group["description"], group["ranks"].index(rank))
        for rank, pid in enumerate(job.pids)
        for group in job.groups(rank)
        if group["description"].startswith("mesh_")
    }


def of_the_mesh(found):
    return {place for place in found if place[1].startswith("mesh_")}


def test_list(job):
    listed = tool.records(tool.run("list", "-j", "-p", job.launchers_text).stdout, "process")
    assert numbers(listed) == job.numbers
    found = {(r["pid"], c.get("group", ""), c["rank"]) for r in listed for c in r["comms"]}
    assert of_the_mesh(found) == places(job) and len(places(job)) == 8
    assert sum("launcher" in r for r in listed) == job.nodes
    assert len(listed) >= job.nodes + 2 * job.ranks
    text = tool.run("list", "-p", job.launchers_text, "--job", 4242).stdout
    assert "\nworker " in text and "\nloader " in text and "launcher" not in text
    lines = re.findall(r"^(\d) of 4 +PyTorch +(\d+) .* 4242 .* default_pg,", text, re.MULTILINE)
    assert {int(pid): int(rank) for rank, pid in lines} == job.numbers


def test_snapshot(job):
    text = tool.run("snapshot", "-w", 0, "-p", job.launchers_text).stdout
    ranks = [r for r in tool.records(text, "process") if "global_rank" in r]
    assert numbers(ranks) == job.numbers and len({r["launch"] for r in ranks}) == 1


def test_attach_its_timeline_and_its_report(job, tmp_path):
    options = ["-p", job.launchers_text, "-d", 0.5, "--per-thread", "--trace", tmp_path / "trace"]
    done = tool.run("attach", "-j", *options)
    records = tool.records(done.stdout)
    assert re.search(r"tracing 4 processes, and \d+ without a rank", done.stderr)
    assert numbers(select(records)) == numbers(select(records, "totals")) == job.numbers
    rows = [r for r in select(records) if "pid" in r and "group" in r]
    assert of_the_mesh({(r["pid"], r["group"], r["rank"]) for r in rows}) == places(job)

    names = [track.name for track in Timeline((tmp_path / "trace").read_bytes()).tracks]
    named = re.findall(r"^rank (\d+) \(.*, pid (\d+)\)$", "\n".join(names), re.MULTILINE)
    assert {int(pid): int(rank) for rank, pid in named} == job.numbers

    last = select(records, "totals", pid=job.pids[3])[0]["of"]
    lines = zip(done.stdout.splitlines(), records, strict=True)
    without_last = "\n".join(line for line, record in lines if record.get("of") != last)
    report = tool.records(tool.run("report", "-j", "-", input=without_last, status=None).stdout)
    assert {"default_pg", "mesh_dp", "mesh_tp"} <= {
        r.get("group") for r in select(report, "missing")
    }


def test_attach_in_text_and_separated_values(job):
    options = ["-p", job.launchers_text, "-d", 0.2, "--per-thread", "-e", "proxy.ops"]
    text = tool.run("attach", *options).stdout
    lines = re.findall(r"^ rank (\d) +mesh_\w+ +(\d+)/", text, re.MULTILINE)
    assert {int(pid): int(rank) for rank, pid in lines} == job.numbers
    rows = csv.reader(tool.run("attach", "-x", ",", *options).stdout.splitlines())
    labels = [dict(label.split("=") for label in row[5].split()) for row in rows]
    assert {int(r["pid"]): int(r["global_rank"]) for r in labels if "pid" in r} == job.numbers


def test_top(job, tmp_path):
    terminal = Terminal(tmp_path / "tmux")
    terminal.start("-p", job.launchers_text, "-I", 300, width=120, height=50)
    try:
        screen = terminal.wait(lambda screen: len(table(screen)) == 4)
        terminal.wait(r"ranks 0-3 \(pid [-,\d]+\): group mesh_tp ")
        terminal.keys("End", "Enter")
        terminal.wait(r"(?s)Rank 3 by PyTorch.* mesh_tp")
    finally:
        terminal.tmux("kill-server")
    assert {int(row[1]): int(row[0]) for row in table(screen)} == job.numbers


def test_serve(job):
    def found(metrics):
        labels = [sample.labels for sample in metrics.select("rank_info")]
        return {(int(r["pid"]), r.get("group", ""), int(r["rank"])) for r in labels}

    expected = places(job)
    with Exporter("-p", job.launchers_text) as exporter:
        metrics = exporter.scrape_until(lambda m: of_the_mesh(found(m)) == expected, "the groups")
    samples = metrics.select("rank_info", rank_source="process-group", job_id=4242)
    assert {int(s.labels["pid"]): int(s.labels["global_rank"]) for s in samples} == job.numbers
    assert not any("global_rank" in s.labels for s in metrics.samples if "_info" not in s.name)
