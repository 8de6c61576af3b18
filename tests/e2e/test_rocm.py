"""rocprofiler-sdk under attach, against the stand-in profiler's own account of what it did."""

import collections
import csv
import re
import shutil
import signal
import subprocess
import time

import pytest
import tool
from driven import ABIS, AGENTS, GROUPS, ROCM, Driven, attached, profiler, traced_profiler
from exporter import Exporter
from tracing import notes, rows, select, total, totals

pytestmark = pytest.mark.usefixtures("root")

SAMPLE = "sample_device_counting_service"
DEVICE_SERVICE = "configure_device_counting_service"
# A function has the same name in the output whatever its release calls it.
RENAMED = {
    "profile_config": "counter_config",
    "agent_profile_counting": "device_counting",
    "dispatch_profile": "dispatch",
    "buffered_dispatch": "buffer_dispatch",
}


def shown_name(symbol):
    for old, new in RENAMED.items():
        symbol = symbol.replace(old, new)
    return symbol.removeprefix("rocprofiler_")


def true_calls(truth):
    return {
        (int(tid), shown_name(symbol), status): count
        for tid, thread in truth["threads"].items()
        for symbol, statuses in thread["calls"].items()
        for status, count in statuses.items()
    }


def traced_calls(records):
    calls = {(r["tid"], r["function"], "SUCCESS"): r["value"] for r in rows(records, "rocm.calls")}
    for row in rows(records, "rocm.failures"):
        calls[row["tid"], row["function"], row["status"]] = row["value"]
        calls[row["tid"], row["function"], "SUCCESS"] -= row["value"]
    return {key: count for key, count in calls.items() if count}


def true_values(truth, path, named=True):
    return {
        (int(agent), name if named else f"id:{values['id']}"): {
            part: values[part] for part in ("sum", "count", "min", "max")
        }
        for agent, counters in truth["values"][path].items()
        for name, values in counters.items()
    }


def traced_values(records):
    found = collections.defaultdict(dict)
    for part in "sum", "count", "min", "max":
        for record in totals(records, f"rocm.value-{part}"):
            if record["value"] is not None:
                found[record.get("agent"), record["counter"]][part] = record["value"]
    return found


@pytest.mark.parametrize("abi", [*ABIS, "70-chained"])
def test_calls_and_failures_equal_the_profilers_own(abi):
    loads = ["load /dev/null"] if abi not in (62, 63) else []
    creates = ["create-counter"] if abi in (70, "70-chained") else []
    with traced_profiler(abi, "--exact", "--per-thread") as (program, tracer):
        program.do(*loads, *creates, "info", "bad-config", "bad-services", "config")
        program.do("device buffered", "callback", "buffered", "inner-flush", "sample 2 async")
        program.do("threads 3 sample 7", "threads 2 sample 2 failing", "threads 2 flush")
        truth = program.do(*(["sample 3 short"] if abi != 62 else []), *loads, "stop")
        records = tracer.stop()

    assert traced_calls(records) == true_calls(truth)
    assert len({function for _, function, _ in true_calls(truth)}) == 15 + len(loads + creates)
    assert total(records, "rocm.failures", function=SAMPLE, status="HSA_NOT_LOADED") == 8
    assert total(records, "ncclbpf.lost") == 0
    assert not totals(records, "rocm.unknown-results")
    assert all(record["value"] > 0 for record in totals(records, "rocm.time"))
    assert "attach before the profiler starts" not in notes(records)
    for failure in (
        f"{DEVICE_SERVICE} failed with CONTEXT_INVALID",
        "configure_buffer_dispatch_counting_service failed with CONTEXT_INVALID",
        "configure_callback_dispatch_counting_service failed with AGENT_DISPATCH_CONFLICT",
        "start_context failed with HSA_NOT_LOADED, so its profiler may collect nothing; the GPU's",
    ):
        assert failure in notes(records)


def test_active_time_follows_the_duty_cycle_on_each_thread():
    with traced_profiler(70, "--exact", "--per-thread", before=["config", "device"]) as (
        program,
        tracer,
    ):
        truth = program.do("threads 2 duty 30 4000 4000")
        records = tracer.stop()

    assert len(truth["threads"]) == len(rows(records, "rocm.active")) == 2
    for tid, thread in truth["threads"].items():
        value = {r["name"]: r["value"] for r in select(records, tid=int(tid))}
        # The program's own clock also runs during the probes, and while it is preempted there.
        assert 30 * 4e6 <= value["rocm.time"] <= thread["inside_ns"]
        assert 30 * 4e6 <= value["rocm.active"] <= thread["inside_ns"]
        assert value["rocm.idle"] >= thread["outside_ns"]
        known = value["rocm.active"] + value["rocm.idle"]
        assert value["rocm.idle-rate"] == pytest.approx(100 * value["rocm.idle"] / known)


def test_a_sample_that_is_a_tail_call_is_timed_to_its_end():
    with traced_profiler("63-early", "--exact", before=["config", "device"]) as (program, tracer):
        truth = program.do("duty 10 4000 0")
        records = tracer.stop()
    inside = truth["threads"][str(program.pid)]["inside_ns"]
    assert 10 * 4e6 <= total(records, "rocm.time") <= inside
    assert 10 * 4e6 <= total(records, "rocm.active") <= inside


def test_a_jump_through_a_pointer_has_an_unknown_result_and_its_values_are_still_read():
    with traced_profiler("70-opaque", "--exact") as (program, tracer):
        program.do("info", "config", "device buffered")
        tracer.wait_armed(GROUPS + 1)
        truth = program.do("sample 3 async", "flush")
        records = tracer.stop()
    unknown = {r["function"]: r["value"] for r in totals(records, "rocm.unknown-results")}
    assert unknown == {DEVICE_SERVICE: 2, "start_context": 2, SAMPLE: 6, "flush_buffer": 2}
    assert total(records, "rocm.time", function=SAMPLE) is None
    assert traced_values(records) == true_values(truth, "buffer")


# How to start a service, how to make it work, and the way that its values take.
PATHS = {
    "sample": ("device", "threads 2 sample 9", "sample"),
    "sample-and-buffer": ("device buffered", "threads 2 sample 9", "buffer"),
    "async": ("device buffered", "sample 21 async", "buffer"),
    "callback": ("callback", "threads 2 dispatch 9", "callback"),
    "buffered": ("buffered", "threads 2 dispatch 30", "buffer"),
}


# In 7.x a counter's name has three layouts.
INFO = {(70, "callback"): "info 1", (70, "buffered"): "info sized"}
CASES = [(abi, path) for abi in (62, 64, 70) for path in PATHS if (abi, path) != (62, "sample")]


@pytest.mark.parametrize("abi, path", [*CASES, (63, "sample"), ("63-early", "sample-and-buffer")])
def test_values_equal_those_that_the_profiler_got(abi, path):
    service, work, source = PATHS[path]
    with traced_profiler(abi, "--exact", "--per-thread") as (program, tracer):
        program.do(INFO.get((abi, path), "info"), "config", service)
        tracer.wait_armed(GROUPS + (source != "sample"))
        truth = program.do(work, "stop")
        records = tracer.stop()

    assert traced_values(records) == true_values(truth, source)
    sums = rows(records, "rocm.value-sum")
    assert {(r["agent"], r["architecture"], r["source"]) for r in sums} == {
        (*agent, source) for agent in AGENTS.items()
    }
    assert ("after it was configured" in notes(records)) == (source != "sample")
    assert "collect nothing" not in notes(records) and "id:N" not in notes(records)


def test_a_late_attach_has_samples_by_id_and_says_so():
    with traced_profiler(70, "--exact", before=["info", "config", "device"]) as (program, tracer):
        truth = program.do("sample 5")
        records = tracer.stop()
    assert traced_values(records) == true_values(truth, "sample", named=False)
    assert "id:N" in notes(records)


def test_a_late_attach_cannot_find_a_buffers_callback_and_says_so():
    with traced_profiler(62, "--exact", before=["config", "device"]) as (program, tracer):
        program.do("sample 5", "flush")
        records = tracer.stop()
    assert total(records, "rocm.calls", function=SAMPLE) == 10
    assert total(records, "rocm.value-sum") is None
    assert "a buffer that was not seen being set up" in notes(records)


@pytest.fixture(scope="module")
def tool_library(tmp_path_factory):
    """The stand-in profiler, with the names that ROCm 7's tool library has."""
    folder = tmp_path_factory.mktemp("tool")
    built, plain = folder / "tool", folder / "profiler.o"
    mangled = "_ZN12_GLOBAL__N_123counter_record_callbackE44rocprofiler_dispatch_counting_data_tPv"
    for command in (
        ["cc", "-D_GNU_SOURCE", "-c", "-o", plain, tool.ROOT / "tests/rocm/profiler.c"],
        ["objcopy", f"--redefine-sym=counter_record_callback={mangled}", plain],
        [
            "c++",
            "-Wl,--build-id",
            "-o",
            built,
            plain,
            tool.ROOT / "tests/fixtures/rocm/tool_names.cc",
        ]
        + [ROCM / "70/librocprofiler-sdk.so.1", "-ljansson", f"-Wl,-rpath,{ROCM / '70'}"],
    ):
        subprocess.run(command, check=True)
    return built


@pytest.mark.parametrize("symbols", ["own", "apart", "none"])
def test_a_late_attach_finds_rocprofv3s_callback_by_its_whole_name(tool_library, tmp_path, symbols):
    library = shutil.copy(tool_library, tmp_path / "librocprofiler-sdk-tool.so.1.0.0")
    if symbols != "own":
        debug = shutil.copy(library, tmp_path / "tool.debug")
        link = [f"--add-gnu-debuglink={debug}"] if symbols == "apart" else []
        subprocess.run(["objcopy", "--strip-all", *link, library], check=True)
    with Driven(library) as program:
        program.do("config", "callback", "dispatch 3", "reset")
        with attached(program, "--exact", armed=GROUPS + (symbols != "none")) as tracer:
            truth = program.do("dispatch 5")
            records = tracer.stop()
    found = {} if symbols == "none" else true_values(truth, "callback", named=False)
    assert traced_values(records) == found
    assert ("do not show one function named" in notes(records)) == (symbols == "none")


def test_a_callback_whose_configuration_is_seen_needs_no_name(tool_library, tmp_path):
    library = tmp_path / "librocprofiler-sdk-tool.so"
    subprocess.run(["strip", "-o", library, tool_library], check=True)
    with Driven(library) as program, attached(program, "--exact", armed=GROUPS) as tracer:
        program.do("info", "config", "callback")
        tracer.wait_armed(GROUPS + 1)
        truth = program.do("dispatch 5")
        records = tracer.stop()
    assert traced_values(records) == true_values(truth, "callback")
    assert "rocprofv3" not in notes(records)


def test_the_last_values_of_a_process_that_exits_are_kept():
    with traced_profiler(64, "--exact") as (program, tracer):
        truth = program.do("info", "config", "device", "sample 4")
        program.process.kill()
        assert traced_values(tracer.wait()) == true_values(truth, "sample")


def test_intervals_add_up_to_the_run():
    with traced_profiler(70, "--exact", "-I", 50) as (program, tracer):
        program.do("info", "config", "device")
        for _ in range(3):
            truth, printed = program.do("sample 4"), len(tracer.records("summary"))
            tracer.wait_until(lambda n=printed: len(tracer.records("summary")) > n + 1, "interval")
        records = tracer.stop()
    sums = [r["value"] for r in totals(records, "rocm.value-sum", counter="TCC_HIT", agent=23042)]
    assert sum(sums) == true_values(truth, "sample")[23042, "TCC_HIT"]["sum"]
    assert len([part for part in sums if part]) >= 3


@pytest.mark.parametrize("abi", [62, 70])
@pytest.mark.parametrize(
    "setup, work, warning",
    [
        ([], ["bad-config"], "create_counter_config failed with METRIC_NOT_VALID_FOR_AGENT"),
        (["config", "device"], ["sample 1 failing"], f"{SAMPLE} failed with HSA_NOT_LOADED"),
        (["device"], ["sample 3", "flush"], "samples give no records"),
    ],
    ids=["configuration", "failing", "empty"],
)
def test_a_profiler_that_collects_nothing_is_told_while_it_runs(abi, setup, work, warning):
    with traced_profiler(abi) as (program, tracer):
        program.do(*setup)
        tracer.wait_armed(GROUPS + (abi == 62 and bool(setup)))
        assert "warning" not in tracer.messages()
        program.do(*work, *work)
        tracer.wait_until(lambda: warning in tracer.messages(), "the warning")
        assert notes(tracer.stop()).count(warning) == tracer.messages().count(warning) == 1


def test_a_buffer_that_drops_records_is_told():
    with traced_profiler(70) as (program, tracer):
        program.do("config", "device buffered")
        tracer.wait_armed(GROUPS + 1)
        program.do("sample 1 dropping", "flush")
        tracer.wait_until(lambda: "has dropped records" in tracer.messages(), "the warning")


def test_empty_samples_are_counted():
    with traced_profiler(64, "--exact", before=["config", "device"]) as (program, tracer):
        truth = program.do("sample 3", "sample 2 empty", "sample 1 failing")
        assert total(tracer.stop(), "rocm.empty-samples") == truth["empty_samples"] == 4


def test_hot_samples_go_in_windows_and_a_failed_configuration_is_still_seen():
    with traced_profiler(70, "--budget", 1) as (program, tracer):
        program.do("info", "config", "device")
        end = time.monotonic() + 2
        while time.monotonic() < end:
            truth = program.do("sample 200", "bad-config")
        records = tracer.stop()

    calls, failed = true_calls(truth), "METRIC_NOT_VALID_FOR_AGENT"
    (samples,) = totals(records, "rocm.calls", function=SAMPLE)
    assert samples["estimated"] and samples["coverage"] < 0.5
    assert 0 < samples["seen"] < calls[program.pid, SAMPLE, "SUCCESS"] / 2
    assert all(r["estimated"] for r in totals(records, "rocm.value-sum"))
    assert total(records, "rocm.value-min", counter="SQ_WAVES", agent=23041) == 1000
    assert total(records, "rocm.failures") == calls[program.pid, "create_counter_config", failed]


def test_set_up_calls_that_are_hot_go_out_too():
    with traced_profiler(70, "--budget", 1) as (program, tracer):
        end = time.monotonic() + 2
        while time.monotonic() < end:
            truth = program.do("threads 1 info")
        records = tracer.stop()
    (names,) = totals(records, "rocm.calls", function="query_counter_info")
    made = sum(n for (_, name, _), n in true_calls(truth).items() if name == "query_counter_info")
    assert names["estimated"] and names["seen"] < made
    assert "set-up calls were out at times" in notes(records)


def run_in_format(*arguments):
    """The results and messages of a small run."""
    with profiler(70) as program:
        command = [tool.NCCLBPF, "attach", "-v", "--exact", "-p", str(program.pid), *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **pipes) as tracer:
            assert any("tracing 1 " in line for line in tracer.stderr)
            program.do("info", "config", "device", "sample 4", "sample 1 failing")
            tracer.send_signal(signal.SIGINT)
            return tracer.communicate(timeout=60)


def test_text():
    text, _ = run_in_format()
    assert "rocprofiler-sdk 7.x" in text
    assert re.search(rf" 10 +rocm.calls +# {SAMPLE}, [\d,.]+ .sec each", text)
    assert re.search(rf" 2 +rocm.failures +# {SAMPLE} HSA_NOT_LOADED", text)
    assert re.search(
        r"16,246 +rocm.value-sum +# SQ_WAVES agent 23041 gfx942, 16 values, from 1,000 to 1,030.75",
        text,
    )


def test_separated_values():
    text, messages = run_in_format("-x,")
    value = {(line[2], line[5]): line[0] for line in csv.reader(text.splitlines())}
    assert value["rocm.failures", f"function={SAMPLE} status=HSA_NOT_LOADED"] == "2"
    waves = "counter=SQ_WAVES agent=23041 architecture=gfx942"
    assert float(value["rocm.value-sum", waves]) == 16246
    assert float(value["rocm.value-max", waves]) == 1030.75
    assert "may collect nothing" in messages


@pytest.mark.parametrize(
    "abi, version", [(62, "6.2"), ("63-early", "6.3"), (63, "6.3"), (64, "6.4"), (70, "7.x")]
)
def test_list_tells_the_abis_apart(abi, version):
    with profiler(abi) as program:
        (found,) = tool.records(tool.run("list", "-j", "-p", program.pid).stdout)
    assert (found["library"], found["version"]) == ("rocprofiler-sdk", version)
    assert found["traceable"] == ["states", "calls"]


def test_serve_has_the_calls_and_values():
    with profiler("70-opaque") as program, Exporter("-v", "--exact", "-p", program.pid) as exporter:
        tool.wait_until(lambda: exporter.messages().count(": armed ") == GROUPS, "the probes")
        program.do("info", "config", "device", "sample 1 failing", "sample 2 empty")
        truth = program.do("sample 4")
        metrics = exporter.scrape_until(lambda m: m.sum("rocm_value_count") == 88, "the values")

    assert metrics.sum("rocm_calls_total", function=SAMPLE) == 14
    assert metrics.sum("rocm_failures_total", function=SAMPLE, status="HSA_NOT_LOADED") == 2
    assert metrics.sum("rocm_empty_samples_total") == 4
    assert metrics.sum("rocm_unknown_results_total", function=DEVICE_SERVICE) == 2
    inside = truth["threads"][str(program.pid)]["inside_ns"] / 1e9
    assert 0 < metrics.sum("rocm_call_seconds_total", function=SAMPLE) < inside
    assert 0 < metrics.sum("rocm_seconds_total", state="active") < inside
    for (agent, counter), values in true_values(truth, "sample").items():
        for part, value in values.items():
            assert metrics.sum(f"rocm_value_{part}", agent=agent, counter=counter) == value
