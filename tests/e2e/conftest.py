"""Fixtures and rules for all end-to-end tests."""

import os
from pathlib import Path

import pytest
import wheels
from torch_jobs import shared_torch_job, torch_job  # noqa: F401

# NCCL_LIBRARY=PATH tests that library in place of the pinned wheels.
GIVEN_LIBRARY = os.environ.get("NCCL_LIBRARY")


@pytest.fixture(scope="session")
def root():
    """For tests that load BPF programs or read other processes."""
    if os.geteuid() != 0:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs root: run `sudo make test`")


@pytest.fixture(scope="session")
def nccl(root):
    """The path of the NCCL that most tests run on."""
    return Path(GIVEN_LIBRARY or wheels.nccl_library(wheels.DEFAULT))


@pytest.fixture(scope="session", params=["given"] if GIVEN_LIBRARY else wheels.TESTED)
def each_nccl(request, root):
    """Runs the test once for every tested NCCL."""
    return Path(GIVEN_LIBRARY or wheels.nccl_library(request.param))


# No test in these files depends on how soon a thread gets a CPU, so `make test` runs two at a time.
UNTIMED = """
    command_line containers counters_check counters_refusals diagnose_synthetic gpu_build
    image_derived image_files image_wheels incidents jobs large_input manual page pending_work
    progress prometheus_rules rccl release report_input rig rig_nodes rocm_plan score_torch
    speed_stored stacks_merge stand_ins structure text_summary vm
""".split()  # noqa: SIM905


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The shared PyTorch job lives until the end. Its files go last, so that no other meets it."""
    for item in items:
        if item.path.stem.removeprefix("test_") in UNTIMED:
            item.add_marker(pytest.mark.untimed)
    sharing = {item.path for item in items if "shared_torch_job" in item.fixturenames}
    items.sort(key=lambda item: item.path in sharing)
