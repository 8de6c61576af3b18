"""The quick part of what can be checked of `make gpu-test` without a GPU.

`make gpu-test-rig` has the rest: every check on both jobs, and each with wrong answers.
"""

import os
import shutil
import subprocess
import sys
import tarfile

import pytest
import wheels
from gpu_folder import Folder, Summary
from tool import BUILD, ROOT

QUICK = ["--job=cuda", "--wait=2", "--rounds=2", "--stretch=0.05"]


@pytest.fixture
def folder(root, tmp_path):
    return Folder(tmp_path)


def test_folder_builds_and_can_be_moved(root, tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc, from the CUDA Toolkit")
    build = os.path.relpath(BUILD, ROOT)
    command = ["make", "gpu-test-build", f"BUILD={build}", f"GPU_TEST={tmp_path}/built"]
    subprocess.run([*command, "GPU_NCCL="], cwd=ROOT, check=True)
    moved = (tmp_path / "built").rename(tmp_path / "moved")
    assert sum(path.stat().st_size for path in moved.rglob("*")) < 32 << 20
    assert "NEEDED" not in subprocess.check_output(["readelf", "-d", moved / "ncclbpf"], text=True)

    # With no GPU in sight, the job finds the NCCL of a Python's wheel, and gets as far as CUDA.
    wheel = wheels.nccl_folder(wheels.DEFAULT).parent.parent
    command = [sys.executable, moved / "run.py", *QUICK, "--check=counts"]
    env = os.environ | {"PYTHONPATH": str(wheel), "CUDA_VISIBLE_DEVICES": ""}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    summary = Summary(subprocess.Popen(command, cwd=tmp_path, env=env, text=True, **pipes))
    assert summary.outcomes == {"doctor": "pass", "cuda alone": "not run", "cuda counts": "not run"}
    assert "cudaSetDevice" in summary.texts["cuda alone"] and summary.status == 3


def test_checks_pass_on_the_stand_in_gpu(folder):
    checks = "counts", "graph", "hang-ll", "stall", "recorded-death", "overhead"
    summary = folder.run(*QUICK, "--max-slowdown=inf", *(f"--check={name}" for name in checks))
    assert summary.outcomes == {"doctor": "pass"} | {f"cuda {name}": "pass" for name in checks}
    assert summary.status == 0 and not folder.survivors()
    assert f"NCCL {wheels.DEFAULT}" in summary.text and os.uname().release in summary.text
    with tarfile.open(f"{folder.results}.tar.gz") as archive:
        assert archive.extractfile("results/summary.txt").read().decode() == summary.text.lstrip()
        assert (
            b'"proto":"LL"' in archive.extractfile("results/cuda-hang-ll/01-snapshot.jsonl").read()
        )


def test_wrong_answers_fail_their_checks_and_no_other(folder):
    folder.lie("*", r'/"proxy.sleeps"/s/"value":/&1/; /"verdict"/s/"rank":1,/"rank":2,/')
    checks = "--check=counts", "--check=stall-ll", "--check=overhead"
    summary = folder.run(*QUICK, "--max-slowdown=inf", *checks)
    assert list(summary.outcomes.values()) == ["pass", "FAIL", "FAIL", "pass"]
    assert "proxy.sleeps of rank 0" in summary.texts["cuda counts"]
    assert "the verdict" in summary.texts["cuda stall-ll"]
    assert summary.status == 1 and not folder.survivors()
