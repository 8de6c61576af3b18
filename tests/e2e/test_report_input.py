"""`report` on the stored sample: as tools and people pass it on, damaged, and made large.

In the sample, job 8812 has ranks 0 and 1 on n1, and 2 and the late 3 on n2. Job 8813 is a ROCm
profiler on n3.
"""

import gzip
import json
import random

import pytest
import tool
from fleet import Node
from tracing import notes, select, total, totals

SAMPLE = tool.ROOT / "tests/formats/summary-1.jsonl"
TEXT = SAMPLE.read_text()
LINES = TEXT.splitlines()
SCREEN_LINES, SCREEN_COLUMNS = 50, 100


def node(host):
    return [record for record in tool.records(TEXT) if record["host"] == host]


def dump(records):
    return "".join(f"{json.dumps(record, separators=(',', ':'))}\n" for record in records)


def run(text, *options, status=0):
    return tool.run("report", *options, "-", input=text, status=status)


def report(text, *options, status=0):
    return tool.records(run(text, "-j", *options, status=status).stdout)


def results(records):
    return [record for record in records if record["type"] != "input"]


def culprits(records, verdict):
    found = select(records, "verdict", verdict=verdict)
    return [(c["rank"], c["host"]) for each in found for c in each["culprits"]]


def test_the_stored_sample_gives_what_its_nodes_printed():
    merged = tool.records(tool.run("report", "-j", SAMPLE).stdout)
    (fleet,) = select(merged, "fleet")
    assert (fleet["hosts"], fleet["ranks"], fleet["jobs"]) == (3, 4, ["8812", "8813"])
    for name in "proxy.active", "proxy.ops", "wait.network", "sched.runnable", "coll.bytes":
        assert total(merged, name) == total(node("n1"), name) + total(node("n2"), name) > 0
    assert total(merged, "rocm.failures") == total(node("n3"), "rocm.failures") == 1
    assert culprits(merged, "straggler") == [(3, "n2")]
    assert "METRIC_NOT_VALID_FOR_AGENT" in notes(merged) and "several jobs" in notes(merged)


def test_bandwidth_is_the_sum_of_the_nodes_though_one_run_was_longer():
    longer = [r | {"elapsed": 5 * r["elapsed"]} if r["type"] == "run" else r for r in node("n2")]
    merged = report(dump(node("n1") + longer + node("n3")))
    first, second, both = (
        sum(record["value"] for record in totals(records, "net.bandwidth"))
        for records in (node("n1"), node("n2"), merged)
    )
    assert both == pytest.approx(first + second / 5, rel=1e-4)


def prefixed(template):
    return "".join(f"{template.format(json.loads(line)['host'])}{line}\n" for line in LINES)


FORMS = {
    "pdsh": prefixed("{}: "),
    "srun": prefixed(" 12: "),
    "kubectl": prefixed("[pod/ncclbpf-{}/ncclbpf] 2026-01-05T03:00:00.123456789Z "),
    "interleaved": "\n".join(random.Random(1).sample(LINES, len(LINES))),
    "twice": TEXT + TEXT,
    "run-together": "".join(LINES),
    "windows": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "banners": "Welcome {guest}\n\n" + TEXT.replace("\n", "\nncclbpf: tracing 2 processes\n", 3),
    "sorted-keys": "\n".join(json.dumps(r, sort_keys=True) for r in tool.records(TEXT)),
    "later-fields": dump(r | {"new": {"a": [1, {"n": None}]}} for r in tool.records(TEXT)),
    "only-the-runs": dump(r for r in tool.records(TEXT) if "run" in r),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_changes_nothing(form):
    assert results(report(FORMS[form])) == results(report(TEXT))


def test_files_may_come_in_any_order_and_one_that_is_lost_costs_only_itself(tmp_path):
    for host in "n1", "n2", "n3":
        (tmp_path / host).write_text(dump(node(host)))
    done = tool.run("report", "-j", "n3", "n4", "n2", "n1", cwd=tmp_path, status=1)
    assert tool.records(done.stdout) == report(TEXT)
    assert "cannot open n4" in done.stderr


def test_job_selects():
    merged = report(TEXT, "--job", "8812.0")
    assert merged == report(dump(node("n1") + node("n2")))
    assert select(report(TEXT, "--job", 8813), "fleet")[0]["hosts"] == 1
    assert "belongs to job '88'" in run(TEXT, "--job", 88, status=1).stderr


def test_e_selects_counters_and_refuses_a_wrong_name():
    assert {r["name"] for r in select(report(TEXT, "-e", "wait.*"))} == {"wait.gpu", "wait.network"}
    assert "proxy.phases" in run(TEXT, "-e", "proxy.phases").stdout
    assert "proxy.phase" in run(TEXT, "-e", "proxy.phase", status=2).stderr


def test_who_is_missing_and_why():
    errors = "srun: error: n7: task 6: Exited with exit code 1\n"
    errors += "n8: ncclbpf: no NCCL here yet; waiting for a process to load it\n"
    errors += "n1: ncclbpf: no NCCL here yet; waiting for a process to load it\n"  # and then it did
    killed = [record for record in node("n2") if "run" not in record]
    text = errors + dump(node("n1") + killed)
    merged = report(text)
    assert [(g["size"], g["count"], g["ranks"]) for g in select(merged, "missing")] == [
        (4, 2, [[2, 3]])
    ]
    (found,) = select(merged, "input")
    assert [failure["host"] for failure in found["failed_hosts"]] == ["n7", "n8"]
    assert found["incomplete_hosts"] == ["n2"]
    shown = run(text).stdout
    assert "missing: 2 of 4 ranks in communicator" in shown and "too low: n2" in shown


@pytest.mark.parametrize("number", range(sum("run" in record for record in node("n1"))))
def test_the_loss_of_any_one_record_is_told(number):
    lines = [
        dump([record])[:-20] if record["host"] == "n1" and record.get("n") == number else line
        for line, record in zip(LINES, tool.records(TEXT), strict=True)
    ]
    (found,) = select(report("\n".join(lines)), "input")
    assert (found["incomplete_hosts"], found["damaged_records"]) == (["n1"], 1)


@pytest.mark.parametrize(
    ("kind", "change", "cause"),
    [
        ("totals", {"seen": [-1]}, "out of range"),
        ("totals", {"seen": "1"}, "out of range"),
        ("totals", {"seen": [2**64]}, "damaged"),
        ("totals", {"buckets": "//B" + "B" * 9}, "out of range"),
        ("totals", {"kind": "quantum"}, "a later ncclbpf"),
        ("pace", {"rank": 4}, "out of range"),
        ("pace", {"episodes": "BBB"}, "out of range"),
        ("pace", {"episodes": "BBB!"}, "out of range"),
        ("witness", {"comm": "12"}, "out of range"),
        ("run", {"schema": 2}, "a later ncclbpf"),
    ],
)
def test_a_wrong_record_is_left_out_with_its_place_and_cause(kind, change, cause):
    records = tool.records(TEXT)
    place = max(i for i, r in enumerate(records) if (r["type"], r["host"]) == (kind, "n1"))
    records[place] |= change
    done = run(dump(records))
    assert f"standard input:{place + 1}: " in done.stderr and cause in done.stderr
    assert "too low: n1" in done.stdout


def test_sums_past_the_limit_are_refused():
    records = [r | {"seen": [2**62] * 12} if r.get("kind") == "proxy" else r for r in node("n1")]
    assert "past 2^62" in run(dump(records), status=1).stderr


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no run in the input"),
        (b"1204310000,ns,proxy.active\n", "attach -j"),
        ((tool.ROOT / "tests/formats/snapshot-1.jsonl").read_bytes(), "ncclbpf diagnose"),
        (b'{"schema":1,"type":"fleet"}', "itself a report"),
        (LINES[0].encode(), "the output of n1 ends before its totals"),
        (b"\x28\xb5\x2f\xfd\x04\x58", "zstdcat"),
        (TEXT.encode("utf-16"), "iconv"),
    ],
    ids=["empty", "csv", "snapshots", "report", "killed", "zstd", "utf-16"],
)
def test_the_wrong_input_is_named(tmp_path, data, cause):
    (tmp_path / "input").write_bytes(data)
    done = tool.run("report", tmp_path / "input", status=1)
    assert cause in done.stderr and not done.stdout


def test_a_gzipped_file_gives_the_same_report(tmp_path):
    (tmp_path / "input").write_bytes(gzip.compress(TEXT.encode()))
    assert tool.run("report", tmp_path / "input").stdout == run(TEXT).stdout


def test_text_from_the_nodes_stays_text():
    evil = "\x1b[2J%s\u202e"
    keys = "host", "job", "version", "text", "summary", "advice", "verdict", "counter"
    records = [r | {key: r[key] + evil for key in keys if key in r} for r in tool.records(TEXT)]
    for options in [], ["-j"]:
        output = run(dump(records), *options).stdout
        assert "x1b[2J%s" in output and "\x1b" not in output and "\u202e" not in output


def with_more(records, *more):
    """The run with further numbered records."""
    (first,) = select(records, "run")
    stamp = {key: first[key] for key in ("schema", "host", "run")}
    added = [stamp | record | {"n": first["records"] + i} for i, record in enumerate(more)]
    count = {"records": first["records"] + len(added)}
    return [r | count if r is first else r for r in records] + added


def test_ten_thousand_ranks_with_every_trouble_fit_one_screen():
    nodes, late, odd = 5000, 4321, 77
    (witness,) = select(node("n1"), "witness")
    pid = witness["pid"]
    starved = {"type": "verdict", "verdict": "proxy-starved", "culprits": [{"pid": pid}]}
    starved |= {"summary": "The proxy waited. " * 9, "advice": "Move it. " * 12, "figures": {}}
    troubles = [starved, *({"type": "note", "text": f"{word} " * 20} for word in ("a", "b", "c"))]
    usual, slow = Node(with_more(node("n1"), *troubles)), Node(node("n2"))
    # The last number is the data type.
    wrong = Node([r | {"calls": r["calls"][:-1] + "C"} if "calls" in r else r for r in node("n1")])
    absent = set(range(1000, 3000, 100))
    templates = {late: slow, odd: wrong} | dict.fromkeys(range(4400, 4500), slow)
    text = "".join(
        f"pdsh@login: n{n}: ssh exited with exit code 255\n"
        if n in absent
        else templates.get(n, usual).text(n, nodes)
        for n in range(nodes)
    )

    lines = run(text, status=3).stdout.splitlines()
    assert len(lines) <= SCREEN_LINES and max(map(len, lines)) <= SCREEN_COLUMNS
    shown = " ".join(" ".join(lines).split())
    assert "9,960 ranks on 4,980 hosts" in shown
    assert f"outlier: rank {2 * late + 1} (n{late}," in shown
    assert f": rank {2 * odd} (n{odd}, pid {pid}" in shown.partition("Ranks disagree")[2]
    assert f"A straggler: ranks {2 * late + 1},8801," in shown
    assert "missing: 40 of 10,000 ranks" in shown and "n1000, n1100, n1200 and 17 more" in shown
    assert "4,878 more findings (proxy-starved)" in shown and "likewise 4,877 other hosts" in shown

    merged = report(text, status=3)
    first, second = (total(node(host), "proxy.active") for host in ("n1", "n2"))
    assert total(merged, "proxy.active") == 4879 * first + 101 * second
    assert len(culprits(merged, "straggler")) == 101
