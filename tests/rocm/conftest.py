"""The tests of `make test-rccl`, which are too slow or too large for CI."""

import os

import pytest


@pytest.fixture(autouse=True)
def root():
    if os.geteuid() != 0:
        pytest.fail("needs root: run `sudo make test-rccl`")
