"""What the text of a summary puts first, which units it picks, and which lines it leaves out.

`attach` and `report` print their counters with the same code, so the stored sample stands for both.
"""

import json
import re

import pytest
import tool

SAMPLE = tool.ROOT / "tests/formats/summary-1.jsonl"
COUNTER_LINE = re.compile(r"^ *(<not \w+>|[\d,.]+) (.{4}) ([a-z]+\.[a-z0-9-]+) *(.*)", re.M)


def sample():
    return [record for record in tool.records(SAMPLE.read_text()) if record["host"] != "n3"]


def report(records, *options):
    text = "".join(f"{json.dumps(record)}\n" for record in records)
    return tool.run("report", *options, "-", input=text).stdout


def counters(text):
    lines = COUNTER_LINE.findall(text)
    return {name: f"{value} {unit}".strip() for value, unit, name, _ in lines}


def test_findings_come_right_under_the_heading():
    heading, findings, totals, *_ = report(sample()).split("\n\n")
    assert "job 8812" in heading and findings.startswith(" finding: A straggler")
    assert "proxy.active" in totals


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("proxy.idle", "6.21 sec"),
        ("proxy.active", "409.05 msec"),
        ("proxy.average", "1.08 msec"),
        ("proxy.average-phase", "295.77 usec"),
        ("coll.bytes", "756.00 KiB"),
        ("net.bytes", "1.11 MiB"),
        ("net.bandwidth", "583.43 kB/s"),
        ("proxy.phases", "1,383"),
    ],
)
def test_units_are_scaled(name, expected):
    assert counters(report(sample(), "-e", name)) == {name: expected}


def test_columns_stay_aligned():
    lines = list(COUNTER_LINE.finditer(report(sample(), "-e", "*")))
    assert len(lines) > 30 and len({line.start(3) - line.start() for line in lines}) == 1


def test_a_zero_that_says_nothing_is_shown_only_if_it_is_named():
    assert "proxy.unknown" not in counters(report(sample()))
    assert counters(report(sample(), "-e", "proxy.unknown")) == {"proxy.unknown": "0 nsec"}


def test_a_job_without_network_work_says_so_in_one_line():
    lifetime, sleep = 0, 13  # places among a proxy's stored totals
    records = [record for record in sample() if record.get("kind") != "net"]
    for record in records:
        if record.get("kind") == "proxy":
            record["seen"] = record["seen"][:2] + [0] * (sleep - 2) + [record["seen"][lifetime]]
    text = report(records)
    assert list(counters(text)) == ["step.time", "proxy.sleep", "coll.calls"]
    assert "no network work" in text
    assert "proxy.active" not in text  # nor in the table across ranks
    assert len(counters(report(records, "-e", "proxy.*"))) == 15
