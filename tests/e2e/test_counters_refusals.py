"""`counters check` on what ROCm gives up on. docs/dev/rocm.md has the list."""

import pytest
from test_counters_check import FIXTURES, TOP, check, counter, file  # noqa: F401

MAP_BASE = FIXTURES / "shipped/built-in-map.yaml"
MISMATCH, DIMENSION, MISREAD = "error dimension-mismatch", "error dimension", "warning misread"
MAPPED = "A:\n  description: d\n  architectures:\n    gfx942: {expression: SQ_WAVES}\n"


def event(name, block, architectures="gfx942", number=1):
    return counter(name, "", architectures).replace(
        "expression: ", f"block: {block}\n      event: {number}"
    )


@pytest.fixture
def outcome(file):  # noqa: F811
    def find(text, **options):
        found, summary = check(file(text), status=None, **options)
        assert bool(summary["errors"]) == any(d["severity"] == "error" for d in found)
        return [f"{d['severity']} {d['code']}" for d in found]

    return find


@pytest.mark.parametrize(
    "architectures, expression, expected",
    [
        ("gfx942", "SQ_WAVES/GRBM_COUNT", MISMATCH),
        ("gfx942", "SQ_WAVES/TCC_HIT", MISMATCH),
        ("gfx942", "reduce(2*SQ_WAVES+TCC_HIT*CU_NUM+GRBM_COUNT,sum)", MISMATCH),
        ("gfx942", "accumulate(SQ_WAVES,HIGH_RES)*TCC_HIT", MISMATCH),
        ("gfx942", "SQ_WAVES/reduce(SQ_WAVES,sum,[DIMENSION_XCC])", MISMATCH),
        ("gfx942", "SQ_WAVES/select(SQ_WAVES,[DIMENSION_XCC=[0]])", MISMATCH),
        ("gfx942", "reduce(SQ_WAVES,sum,[DIMENSION_SHADER_ENGINE])/GRBM_COUNT", None),
        ("gfx942", "reduce(TCC_HIT,sum,[DIMENSION_INSTANCE])/GRBM_COUNT", None),
        ("gfx942", "SQ_WAVES/reduce(GRBM_COUNT,max)+SQ_WAVES*CU_NUM", None),
        ("gfx942", "select(GRBM_COUNT,[DIMENSION_XCC=[0,1]])+GRBM_COUNT", MISMATCH),
        ("gfx942", "select(GRBM_COUNT,[DIMENSION_XCC=[7]])+SQ_WAVES", None),
        # With one XCC, GRBM has a single value, and TCC one dimension.
        ("gfx90a, gfx1100", "SQ_WAVES/GRBM_COUNT", None),
        ("gfx90a", "SQ_WAVES/TCC_HIT", MISMATCH),
        ("gfx90a", "100-GRBM_COUNT", None),
        ("gfx90a", "GRBM_COUNT/SQ_WAVES", MISREAD),
        ("gfx942", "reduce(SQ_WAVES,sum,[DIMENSION_WGP])", DIMENSION),
        ("gfx942", "select(SQ_WAVES,[DIMENSION_WGP=[0]])", DIMENSION),
        ("gfx942", "select(SQ_WAVES,[DIMENSION_AGENT=[0]])", DIMENSION),
        ("gfx1100", "select(SQ_WAVES,[DIMENSION_WGP=[1],DIMENSION_SHADER_ARRAY=[1]])", None),
        ("gfx90a", "select(SQ_WAVES,[DIMENSION_XCC=[5]])", DIMENSION),
        ("gfx90a, gfx942", "select(SQ_WAVES,[DIMENSION_XCC=[5]])", DIMENSION),
        ("gfx90a, gfx942", "select(SQ_WAVES,[DIMENSION_XCC=[0]])", None),
        ("gfx90a, gfx942", "reduce(SQ_WAVES,sum,[DIMENSION_XCC])", None),
        ("gfx942", "select(TCC_HIT,[DIMENSION_INSTANCE=[16]])", DIMENSION),
        ("gfx90a", "select(TCC_HIT,[DIMENSION_INSTANCE=[31]])", None),
        ("gfx942", "select(TCC_HIT,[DIMENSION_INSTANCE=[15,16]])", MISREAD),
        ("gfx942", "select(TCC_HIT,[DIMENSION_SHADER_ENGINE=[1]])", DIMENSION),
        ("gfx942", "reduce(TCC_HIT,sum,[DIMENSION_SHADER_ENGINE])", MISREAD),
        ("gfx942", "2*accumulate(CU_NUM,NONE)", "error expression"),
        ("gfx942", "2*accumulate(TCC_HIT,NONE)", None),
    ],
)
def test_dimensions(outcome, architectures, expression, expected):
    found = outcome(TOP + counter("A", expression, architectures))
    assert found == ([expected] if expected else [])


def test_a_mismatch_is_told_for_its_architectures_and_through_other_counters(file):  # noqa: F811
    both = "gfx90a, gfx942"
    text = TOP + counter("A", "B/GRBM_COUNT", both) + counter("B", "2*SQ_WAVES", both)
    (found,), summary = check(file(text), status=1)
    assert (found["architectures"], found["line"], found["column"]) == (["gfx942"], 7, 20)
    assert "[XCC, SHADER_ENGINE] and [XCC]" in found["cause"] and "reduce" in found["remedy"]
    assert [entry["name"] for entry in summary["skipped"]] == ["A"]


def test_the_files_own_events_and_the_architecture_need_no_base(outcome):
    events = TOP + event("A", "TA") + event("B", "TCP") + event("C", "TCC")
    assert outcome(events + counter("D", "A+B"), base=None) == []
    assert outcome(events + counter("D", "A+C"), base=None) == [MISMATCH]
    assert outcome(TOP + counter("D", "reduce(X,sum,[DIMENSION_WGP])"), base=None) == [DIMENSION]
    assert outcome(TOP + event("A", "GL2A"), base=None) == ["error unknown-block"]


@pytest.mark.parametrize(
    "named, expected",
    [
        ("SQ_WAVES", ["error expression"]),
        ("(simd_count)", ["error expression"]),
        ("accumulate(SQ_WAVES,LOW_RES)", ["error expression"]),
        ("64", ["error expression"]),
        ("reduce(SQ_WAVES,sum,[DIMENSION_XCC])", [MISREAD]),
        ("select(SQ_WAVES,[DIMENSION_XCC=[0]])", [MISREAD]),
        ("reduce(SQ_WAVES,sum)", []),
        ("CU_NUM", []),
    ],
)
def test_another_name_for_a_derived_counter(outcome, named, expected):
    assert outcome(TOP + counter("A", "B") + counter("B", named)) == expected
    assert outcome(TOP + counter("A", "1*B") + counter("B", named)) == []


UNDESCRIBED = counter("A", "SQ_WAVES").replace("    description: d\n", "")


@pytest.mark.parametrize(
    "text, expected",
    [
        (TOP + UNDESCRIBED, ["error missing-description"]),
        (TOP + UNDESCRIBED + "    Description: d\n", ["error missing-description"]),
        (TOP + UNDESCRIBED + "    description: ''\n", []),
        ("x: &x {description: d}\n" + TOP + UNDESCRIBED + "    <<: *x\n", ["error merge-key"]),
        (
            TOP + counter("A", "SQ_WAVES", "gfx1151"),
            ["warning unknown-architecture", "error undefined-name"],
        ),
        (TOP + event("A", "SQ", "gfx1151"), ["warning unknown-architecture"]),
        (TOP + counter("simd_count", "1"), ["error conflicting-duplicate"]),
        (TOP + event("SQ_A", "SQ", number=2**31), ["error wrong-type"]),
        (MAPPED, ["error other-form"]),
    ],
)
def test_the_list_form_of_rocm_7(outcome, text, expected):
    assert outcome(text) == expected


@pytest.mark.parametrize(
    "text, expected",
    [
        ("schema-version: 1\n" + MAPPED, []),
        (MAPPED.replace("  description: d\n", ""), ["warning missing-description"]),
        (MAPPED + "version: 2\n", ["error top-level-key"]),
        ("---\n" + MAPPED, ["error second-document"]),
        (" " + MAPPED.replace("\n", "\n "), ["error yaml"]),
        (MAPPED.replace("SQ_WAVES", "SQ_WAVES/GRBM_COUNT"), [MISMATCH]),
        (TOP + counter("A", "SQ_WAVES"), ["error other-form"]),
    ],
)
def test_the_map_form_of_rocm_6(outcome, text, expected):
    assert outcome(text, base=MAP_BASE) == expected


def test_each_architecture_takes_ids_for_the_agents_properties(outcome):
    def on(count):
        return TOP + counter("A", "1", ",".join(f"gfx{2000 + i}" for i in range(count)))

    assert outcome(on(65536 // 37), base=None) == []
    assert outcome(on(65536 // 37 + 2), base=None) == ["error limit"]


def test_an_index_after_a_name_is_told_how_to_select(file):  # noqa: F811
    (found,), _ = check(file(TOP + counter("A", "TCC_HIT[0]")), status=1)
    assert "select(NAME,[DIMENSION_INSTANCE=[0]])" in found["remedy"]
