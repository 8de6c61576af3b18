"""`report` on stored traces of jobs in which `make score` planted a known cause of slowness."""

import gzip
import json
import random

import pytest
import tool
from score import answers
from score.speed import baseline, causes, links
from tracing import notes, select, total, totals

FOLDER = tool.ROOT / "tests/fixtures/speed"
FIRST_RELEASE = tool.ROOT / "tests/formats/summary-1.jsonl"


def stored(name):
    return gzip.decompress((FOLDER / f"{name}.jsonl.gz").read_bytes()).decode()


def names(kind):
    found = sorted(path.name.split(".")[1] for path in FOLDER.glob(f"{kind}.*"))
    assert found
    return found


def dump(records):
    return "".join(f"{json.dumps(record, separators=(',', ':'))}\n" for record in records)


def report(text, *options):
    return tool.records(tool.run("report", "-j", *options, "-", input=text).stdout)


def compare(tmp_path, before, after, *options, status=0):
    (tmp_path / "before").write_text(before, newline="")
    arguments = ["report", *options, "--baseline", tmp_path / "before", "-"]
    return tool.run(*arguments, input=after, status=status)


@pytest.mark.parametrize("name", names("links"))
def test_slow_links(name):
    (case,) = (case for case in links.SLOW if case.name == name)
    grade, said = links.grade(case, report(stored(f"links.{name}")))
    assert grade == "right", said


def test_a_port_that_the_kernel_shows_below_its_peers_is_to_be_drained():
    (finding,) = answers.findings(report(stored("links.ib-port")))
    assert (finding["action"], finding["hosts"]) == ("drain", ["node2"])
    assert finding["summary"].startswith("2 slow links meet in mlx5_0 on node2.")
    assert "mlx5_0 runs at 100 Gb/s, its peers at 200" in finding["advice"]


def test_a_link_that_either_end_may_have_slowed_drains_neither():
    (finding,) = answers.findings(report(stored("links.tcp-ring")))
    assert (finding["action"], finding["hosts"]) == ("investigate", ["node2", "node3"])


def test_a_slow_link_and_a_straggler_are_both_named():
    found = answers.findings(report(stored("links.tcp-beside-straggler")))
    assert {f["verdict"]: f["hosts"][0] for f in found} == {
        "slow-link": "node2",
        "straggler": "node0",
    }


@pytest.mark.parametrize("name", names("links"))
def test_nodes_that_are_left_out_never_move_the_blame(name):
    (case,) = (case for case in links.SLOW if case.name == name)
    records = tool.records(stored(f"links.{name}"))
    for host in {record["host"] for record in records} - {f"node{case.slow}"}:
        merged = report(dump(record for record in records if record["host"] != host))
        for finding in select(merged, "verdict", verdict="slow-link"):
            assert f"node{case.slow}" in finding["hosts"], finding["summary"]


@pytest.mark.parametrize("name", names("causes"))
def test_why_a_rank_is_late(name):
    found = answers.findings(report(stored(f"causes.{name}")))
    case = causes.CASES[name]
    (finding,) = found
    assert (finding["verdict"], finding["figures"]["cause"]) == (case.verdict, case.cause)
    assert finding["figures"].get("activity") == case.activity
    assert [culprit["global_rank"] for culprit in finding["culprits"]] == [causes.RANK]


def test_a_single_pause_has_its_length_and_leaves_the_step_alone():
    merged = report(stored("causes.sleep-once"))
    (finding,) = answers.findings(merged)
    assert finding["figures"]["longest"] == pytest.approx(1.3e9, rel=0.1)
    assert total(merged, "step.max") > 1.3e9 > 10 * total(merged, "step.time")


@pytest.mark.parametrize("name", [name for name in names("baseline") if name != "before"])
def test_the_planted_cause_comes_first(name):
    compared = baseline.compare(stored("baseline.before"), stored(f"baseline.{name}"))
    grade, said = baseline.grade(baseline.CASES[name], compared)
    assert grade == "right", said


def test_a_fault_that_is_gone_explains_a_shorter_step():
    compared = baseline.compare(stored("baseline.link"), stored("baseline.before"))
    step, cause, *_ = select(compared, "change")
    assert (step["name"], cause["name"]) == ("step.time", "slow-link")
    assert step["ratio"] < 0.95 and cause["explains"] < 0


def test_other_hosts_and_another_job_id_are_no_change(tmp_path):
    moved = stored("baseline.same").replace('"host":"node', '"job":"77","host":"gpu-')
    text = compare(tmp_path, stored("baseline.before"), moved).stdout
    assert text.split("\n\n")[1].startswith(" No change: ")


def test_a_baseline_as_people_save_it_gives_the_same(tmp_path):
    before, after = stored("baseline.before"), stored("baseline.compute")
    lines = [f"node: {line}" for line in 2 * before.splitlines()]
    random.Random(1).shuffle(lines)
    saved = "\ufeffTuesday's run\r\n\r\n" + "\r\n".join(lines)
    assert compare(tmp_path, saved, after).stdout == compare(tmp_path, before, after).stdout


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        (["baseline.before"], "links.ib-pxn-all-to-all", "the baseline has 4 ranks and this run 6"),
        (["baseline.before", "baseline.same"], "baseline.link", "holds several jobs or starts"),
        ([], "baseline.link", "the baseline gives no run"),
    ],
)
def test_runs_that_are_not_alike_are_refused(tmp_path, before, after, reason):
    done = compare(tmp_path, "".join(map(stored, before)), stored(after), status=1)
    assert reason in done.stderr and not done.stdout


def test_a_trace_of_the_first_release_says_what_it_lacks(tmp_path):
    old = FIRST_RELEASE.read_text()
    (step,) = totals(report(old), "step.time")
    assert step["value"] is None and "0.1.0" in step["reason"]
    assert "0.1.0" in compare(tmp_path, old, stored("baseline.same"), status=1).stderr


def test_without_the_last_rank_there_is_no_bandwidth():
    records = tool.records(stored("baseline.late-gpu"))
    merged = report(dump(record for record in records if record["host"] != "node1"))
    for name in "coll.busbw", "step.transfer":
        (figure,) = totals(merged, name)
        assert figure["value"] is None and "not traced" in figure["reason"]
    assert total(merged, "step.time") and not answers.findings(merged), notes(merged)


def test_the_stored_sample_with_steps_links_and_places_opens_whole():
    merged = report((tool.ROOT / "tests/formats/summary-1-steps.jsonl").read_text())
    (finding,) = answers.findings(merged)
    assert finding["culprits"][0]["stack"][0]["function"] == "read_slow_file"
    assert "/data/shard-0412.bin" in finding["summary"]
    assert total(merged, "step.time") and len(select(merged, "link_rate")) == 4
    assert select(merged, "input", damaged_records=0, skipped_lines=0, incomplete_hosts=[])
