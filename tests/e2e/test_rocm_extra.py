"""Extra counters: those of `attach -E`, and those that a traced profiler was given."""

import pytest
import tool
from driven import AGENTS, GROUPS, attached, profiler, traced_profiler
from tracing import notes, total, totals

pytestmark = pytest.mark.usefixtures("root")

BASE = tool.ROOT / "tests/fixtures/definitions/shipped/built-in-list.yaml"
NOT_VALID = "its extra counters are not valid"


def definitions(**expressions):
    return "rocprofiler-sdk:\n  counters:\n" + "".join(
        f"    - name: {name}\n      description: Ours.\n      definitions:\n"
        f"        - architectures: [gfx90a, gfx942]\n          expression: {expression}\n"
        for name, expression in expressions.items()
    )


@pytest.fixture
def extra(tmp_path):
    def write(**expressions):
        (path := tmp_path / "extra.yaml").write_text(definitions(**expressions))
        return path

    return write


@pytest.mark.parametrize(
    "abi, service, work",
    [(62, "device", "sample 8"), (64, "callback", "dispatch 8"), (70, "device", "sample 8")],
)
def test_derived_counters_are_evaluated_over_the_collected_values(extra, abi, service, work):
    path = extra(
        RATE="reduce(SQ_WAVES,sum)/reduce(GRBM_COUNT,max)",
        TWICE="2*RATE",
        SECOND="reduce(select(TCC_HIT,[DIMENSION_INSTANCE=[1]]),sum)",
        PER_SIMD="reduce(SQ_WAVES,sum)/simd_count",
        NO_INPUT="reduce(TCC_MISS,sum)",
    )
    with traced_profiler(abi, "--exact", "-E", path, "--no-base") as (program, tracer):
        program.do("info", "config", service)
        tracer.wait_armed(GROUPS + (abi != 70))
        program.do(work, "flush")
        records = tracer.stop()

    for index, (agent, simds) in enumerate(zip(AGENTS, (1216, 416), strict=True)):
        # The mean of instance i of counter c, from the formula in tests/rocm/sdk_counters.c.
        mean = [[1000 * c + 100 * index + 10 * i + 0.375 for i in range(4)] for c in (1, 2, 3)]
        waves = sum(mean[0])
        found = {r["counter"]: r for r in totals(records, "rocm.derived", agent=agent)}
        assert {name: r["value"] for name, r in found.items()} == pytest.approx(
            {
                "RATE": waves / mean[1][1],
                "TWICE": 2 * waves / mean[1][1],
                "SECOND": mean[2][2] + mean[2][3],
                "PER_SIMD": waves / simds,
                "NO_INPUT": None,
            }
        )
        assert "TCC_MISS" in found["NO_INPUT"]["reason"]


def test_nothing_is_derived_from_counters_without_names(extra):
    path = extra(WAVES="reduce(SQ_WAVES,sum)")
    with traced_profiler(70, "-E", path, before=["config", "device"]) as (program, tracer):
        program.do("sample 2")
        found = totals(tracer.stop(), "rocm.derived")
    assert [(r["value"], "SQ_WAVES" in r["reason"]) for r in found] == [(None, True)] * 2


def test_errors_keep_attach_and_its_command_from_starting(extra, tmp_path):
    path, started = extra(OPEN="(SQ_WAVES", LOOP="LOOP+1", TYPO="SQ_WAVE"), tmp_path / "started"
    done = tool.run("attach", "-E", path, "--base", BASE, "--", "touch", started, status=1)
    for line, counter in (7, "OPEN"), (12, "LOOP"), (17, "TYPO"):
        assert any(f"{path}:{line}:" in m and counter in m for m in done.stderr.splitlines())
    assert "--keep-going" in done.stderr and not started.exists()


@pytest.mark.parametrize(
    "expression, options, message",
    [
        ("SQ_WAVES*0.5", ["--strict"], "ROCm reads 0.5 as 0"),
        ("SQ_WAVE", ["--base", BASE], "'SQ_WAVE' is not defined"),
    ],
)
def test_options_make_the_check_stricter(extra, tmp_path, expression, options, message):
    started = tmp_path / "started"
    command = ["-E", extra(MINE=expression), "--", "touch", started]
    assert message in tool.run("attach", *options, *command, status=1).stderr
    assert not started.exists()
    tool.run("attach", "--no-base", *command)
    assert started.exists()


def test_the_installed_definitions_are_the_default_base(extra, tmp_path, monkeypatch):
    (tmp_path / "counter_defs.yaml").symlink_to(BASE)
    monkeypatch.setenv("ROCPROFILER_METRICS_PATH", str(tmp_path))
    done = tool.run("attach", "-E", extra(TYPO="SQ_WAVE"), "--", "true", status=1)
    assert "'SQ_WAVE' is not defined" in done.stderr


def test_keep_going_names_the_skipped_counters_at_the_start_and_the_end(extra):
    path = extra(GOOD="reduce(CU_NUM,max)", BAD="(SQ_WAVES", USES_BAD="BAD+1")
    with traced_profiler(70, "-E", path, "--keep-going") as (program, tracer):
        at_start = tracer.messages()
        program.do("info", "config", "device", "sample 1")
        records = tracer.stop()
    assert {r["counter"] for r in totals(records, "rocm.derived")} == {"GOOD"}
    assert total(records, "rocm.derived", agent=23041) == 304
    for name in "BAD", "USES_BAD":
        assert f"counter {name} is skipped" in at_start
        assert f"counter {name} is skipped" in notes(records)


@pytest.mark.parametrize(
    "arguments, status, message",
    [
        (["--strict"], 2, "are about -E FILE"),
        (["-E", BASE, "--base", BASE, "--no-base"], 2, "conflict"),
        (["-E", "/missing.yaml"], 1, "/missing.yaml"),
        (["-E", "/missing.yaml", "--keep-going"], 1, "/missing.yaml"),
        (["-E", BASE, "--base", "/missing.yaml"], 1, "/missing.yaml"),
    ],
)
def test_misuse(arguments, status, message):
    assert message in tool.run("attach", *arguments, "--", "true", status=status).stderr


@pytest.mark.parametrize("abi", [64, 70])
def test_invalid_counters_that_a_profiler_loads_are_told_while_it_runs(extra, abi):
    """The fault lies at the end of a text that takes many copies."""
    good = {f"GOOD_{n}": "SQ_WAVES" for n in range(500)}
    with traced_profiler(abi) as (program, tracer):
        program.do(f"load {extra(**good, BAD='(SQ_WAVES')}")
        tracer.wait_until(lambda: NOT_VALID in tracer.messages(), "the warning")
        assert "load_counter_definition:2507:" in notes(tracer.stop())


def test_valid_counters_that_a_profiler_loads_draw_no_warning(extra):
    with traced_profiler(70, "--base", BASE) as (program, tracer):
        program.do(f"load {extra(GOOD='SQ_WAVES')}")
        records = tracer.stop()
    assert total(records, "rocm.calls") == 1 and not notes(records)


@pytest.mark.parametrize(
    "text, options, cause",
    [
        ("counters: [\x1b[2J", [], ""),
        (definitions(TYPO="SQ_WAVE"), ["--base", BASE], "'SQ_WAVE' is not defined"),
    ],
    ids=["malformed", "undefined"],
)
def test_a_late_attach_checks_rocprofv3s_environment(text, options, cause):
    with profiler(70, env={"ROCPROF_EXTRA_COUNTERS_CONTENTS": text}) as program:
        program.do("load", "info")
        with attached(program, *options, armed=GROUPS) as tracer:
            tracer.wait_until(lambda: NOT_VALID in tracer.messages(), "the warning")
            (note,) = notes(tracer.stop()).splitlines()
            assert "\x1b" not in tracer.messages()
    assert "ROCPROF_EXTRA_COUNTERS_CONTENTS:" in note and cause in note
