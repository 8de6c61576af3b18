"""The PyTorch jobs that all test_torch_*.py files share, since starting one takes ten seconds.

A test takes `torch_job`, gives it orders and leaves it healthy. `TORCH_VERSION` picks the release.
"""

import pytest
import torch_rig


class SharedJob:
    """Starts the job on first use, and again if a test has left it spent."""

    def __init__(self, **options):
        self.options, self.job = options, None

    def get(self):
        if self.job and self.job.is_spent:
            self.close()
        if not self.job:
            self.job = torch_rig.Job(**self.options)
            self.job.wait_ready()
        self.job.stop()
        return self.job

    def close(self):
        if self.job:
            self.job.close()
        self.job = None


@pytest.fixture(scope="session")
def shared_torch_job(root):
    """For a fixture of wider scope than a test's: `.get()` gives the job of `torch_job`."""
    shared = SharedJob(ranks=4, gpus=2)
    yield shared
    shared.close()


@pytest.fixture
def torch_job(shared_torch_job):
    """Four ranks at rest, on two nodes with NVLink and InfiniBand and a torchrun each."""
    return shared_torch_job.get()
