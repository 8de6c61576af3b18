"""conda-forge's HPX under attach, against HPX's own counts and a planted duty cycle."""

import re
import subprocess

import pytest
import tool
from driven import HPX, Driven, attached
from exporter import Exporter
from libraries.plans import plan
from tracing import notes, rows, select, total, totals

pytestmark = [
    pytest.mark.usefixtures("root"),
    pytest.mark.skipif(not HPX.exists(), reason="HPX comes from conda-forge: install micromamba"),
]


def workers(count):
    return Driven(HPX, f"--hpx:threads={count}")


def growth(before, after, what):
    pairs = zip(before["workers"], after["workers"], strict=True)
    return {new["tid"]: new[what] - old[what] for old, new in pairs if new[what] > old[what]}


def test_phases_of_each_worker_equal_hpxs_own_count():
    with workers(2) as program, attached(program, "--exact", "--per-thread") as tracer:
        before, after = program.reply, program.do("4 100 4 100 0", "1 5000 1 0 0")
        records = tracer.stop()

    phases = growth(before, after, "phases")
    assert {r["tid"]: r["value"] for r in rows(records, "hpx.phases")} == phases
    assert total(records, "hpx.phases") == 4 * 100 * 4 + 5000
    assert f"{len(phases)} HPX worker" in notes(records)
    for tid, busy in growth(before, after, "busy_ns").items():
        value = {r["name"].removeprefix("hpx."): r["value"] for r in select(records, tid=tid)}
        assert value["active"] >= busy and value["unknown"] == 0
        assert value["average-phase"] == value["active"] // phases[tid]
        assert value["average-phase-overhead"] == value["overhead"] // phases[tid]


@pytest.mark.parametrize("busy_ms, idle_ms", [(15, 5), (5, 15)])
def test_the_idle_rate_follows_the_duty_cycle(busy_ms, idle_ms):
    with workers(1) as program, attached(program, "--exact") as tracer:
        before, after = program.reply, program.do(f"50 1 1 {1000 * busy_ms} {1000 * idle_ms}")
        records = tracer.stop()

    (busy,) = growth(before, after, "busy_ns").values()
    # On a busy machine the cycle is stretched, so the truth is what the tasks measured.
    (summary,) = select(records, "summary")
    assert summary["elapsed"] >= after["elapsed_ns"] >= 50 * (busy_ms + idle_ms) * 1e6
    idle_rate = 100 * (1 - busy / summary["elapsed"])
    assert total(records, "hpx.idle-rate") == pytest.approx(idle_rate, abs=5)


def test_intervals_reset_the_counters_and_lose_nothing():
    with workers(1) as program, attached(program, "--exact", "-I", 50) as tracer:
        program.do("20 5 2 1000 5000")
        printed = len(tracer.records("summary"))
        tracer.wait_until(lambda: len(tracer.records("summary")) > printed + 2, "idle intervals")
        records = tracer.stop()

    phases = [r["value"] or 0 for r in totals(records, "hpx.phases")]
    assert sum(phases) == 200 and max(phases) < 100 and phases[-1] == 0
    assert totals(records, "hpx.idle-rate")[-1]["value"] == 100
    assert totals(records, "hpx.average-phase")[-1]["value"] is None
    assert all(r["value"] is None or r["value"] >= 0 for r in select(records))


def test_short_tasks_are_traced_in_windows():
    with workers(1) as program, attached(program) as tracer:
        before, after = program.reply, program.do("10 100 100 5 0")
        (phases,) = totals(tracer.stop(), "hpx.phases")
    assert phases["estimated"] and 0 < phases["seen"] < sum(
        growth(before, after, "phases").values()
    )


def test_a_stripped_hpx_gets_no_probes_and_a_remedy(tmp_path):
    listing = subprocess.check_output(["ldd", HPX], text=True)
    library = re.search(r"=> (\S+/libhpx_core\S+)", listing)[1]
    subprocess.run(["strip", "-o", tmp_path / "stripped", library], check=True)
    found = plan(tmp_path / "stripped")
    assert (found["library"], found["sites"]) == ("HPX", []) and "--debug-file" in found["no_edges"]


def test_list_and_serve():
    with workers(1) as program, Exporter("-v", "--exact", "-p", program.pid) as exporter:
        (found,) = tool.records(tool.run("list", "-j", "-p", program.pid).stdout)
        tool.wait_until(lambda: ": armed " in exporter.messages(), "the probes")
        program.do("1 10 3 100 0")
        metrics = exporter.scrape_until(lambda m: m.sum("hpx_phases_total") == 30, "the phases")
    assert (found["library"], found["version"], found["traceable"]) == ("HPX", "1.9.0", ["states"])
    assert metrics.sum("hpx_seconds_total", state="active") >= 30 * 100e-6
