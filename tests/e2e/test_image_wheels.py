"""Plans for NVIDIA's own builds, against objdump, their stripped copies and their DWARF."""

import os

import pytest
import wheels
from libraries.check import check_library
from libraries.plans import plan

BUILDS = [(version, os.uname().machine) for version in wheels.TESTED]
BUILDS += [("2.22.3", "x86_64"), (wheels.DEFAULT, "aarch64")]


@pytest.mark.parametrize(("version", "arch"), sorted(set(BUILDS)))
def test_a_wheel_is_planned_as_objdump_reads_it_and_the_same_when_stripped(version, arch):
    report = check_library(wheels.nccl_library(version, arch), version, arch)
    assert report.faults == []
    assert report.roles >= {"edge", "thread-start", "collective"}
    assert (report.roles >= {"op-posted", "op-done"}) == (version != "2.22.3")


def test_the_release_without_dwarf_has_every_field_of_one_with_it():
    newest = plan(wheels.nccl_library(wheels.TESTED[-1]))
    assert newest["layout_source"] == "table"
    assert newest["layout"].keys() >= plan(wheels.nccl_library(wheels.DEFAULT))["layout"].keys()
