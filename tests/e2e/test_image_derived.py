"""Layouts derived from the code of NVIDIA's builds, against their DWARF."""

import pytest
import wheels
from libraries.holdout import compare
from libraries.plans import before, plan
from libraries.variants import bare_copy, replace_in_section, sections, set_version

X86 = "x86_64"


# The table is cut off before the last version (scripts/libraries/rules.mk), and so knows neither
# the release nor any with its layout. 2.32.7 has no DWARF: test_image_live.py checks its row.
@pytest.mark.parametrize(
    ("version", "arch", "cut", "gaps"),
    [
        ("2.26.5", X86, "2.26.2", "counts of calls"),
        ("2.28.9", X86, "2.28.3", "rarer algorithms"),
        ("2.28.9", "aarch64", "2.28.3", "rarer algorithms"),
        ("2.32.3", X86, "2.32.3", ""),
        ("2.32.7", X86, "2.32.6", ""),
    ],
)
def test_a_release_that_the_table_lacks_gets_no_wrong_member(tmp_path, version, arch, cut, gaps):
    library = wheels.nccl_library(version, arch)
    found = plan(bare_copy(library, arch, tmp_path / "bare"), program=before(cut, "plan"))
    assert (found["layout_source"], found["no_layout"]) == ("derived", "")
    result = compare(found["layout"], plan(library)["layout"])
    assert result.wrong == []
    assert len(result.left_out) <= 3  # among them those that the release has added
    assert found["layout_gaps"] == gaps


@pytest.fixture
def bare(tmp_path):
    return bare_copy(wheels.nccl_library(wheels.DEFAULT, X86), X86, tmp_path / "bare")


@pytest.mark.parametrize("version", ["2.99.9", "2.32.7", "2.28.3", "2.21.5"])
def test_the_code_decides_and_not_the_version(bare, version):
    """2.28.3 differs from it only in ncclComm and ncclProxyState, as a vendor's build might."""
    true = plan(wheels.nccl_library(wheels.DEFAULT, X86))
    set_version(bare, X86, version)
    found = plan(bare)
    assert (found["version"], found["layout_source"]) == (version, "derived")
    assert (found["layout"], found["version_code"]) == (true["layout"], true["version_code"])


def test_another_build_with_the_structs_of_its_version_keeps_the_table(bare):
    set_version(bare, X86, "2.28.7")
    found = plan(bare)
    assert found["layout_source"] == "table"
    assert found["layout"] == plan(wheels.nccl_library(wheels.DEFAULT, X86))["layout"]


def test_code_that_hides_a_needed_member_gets_no_layout_and_says_which(bare):
    set_version(bare, X86, "2.99.9")
    replace_in_section(bare, sections(bare, X86)[".rodata"], rb"/net\.cc", b"/ten.cc")
    found = plan(bare)
    assert found["layout"] == {} and found["sites"]
    assert "its code does not show sendNetResources." in found["no_layout"]
    assert "--debug-file" in found["no_layout"]
