"""What can be checked of `make gpu-test` without a GPU: its build, and its runner's logic."""

import os
import shutil
import subprocess
import sys

import pytest
from tool import BUILD, NCCLBPF, ROOT

QUICK = ["--job=cuda", "--pairs=1", "--seconds=0.3"]
# ncclbpf, with one thing in its output made wrong.
LIAR = """#!/bin/bash
exec {ncclbpf} "$@" > >(trap '' INT; exec sed -E '{edit}')
"""


@pytest.fixture
def folder(root, tmp_path):
    """The test's folder, with the CUDA job on the rig's stand-in GPU."""
    shutil.copy(ROOT / "tests/gpu/run.py", tmp_path)
    (tmp_path / "ncclbpf").symlink_to(NCCLBPF)
    for path in BUILD / "tests/gpu/job", BUILD / "tests/rig/libnccl-profiler-count.so":
        (tmp_path / path.name).symlink_to(path)
    return tmp_path


def run_checks(folder, *options):
    # -I and -S leave only the standard library.
    command = [sys.executable, "-I", "-S", folder / "run.py", *QUICK, *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_folder_builds_and_can_be_moved(tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc, from the CUDA Toolkit")
    build = os.path.relpath(BUILD, ROOT)
    command = ["make", "gpu-test-build", f"BUILD={build}", f"GPU_TEST={tmp_path}/built"]
    subprocess.run(command, cwd=ROOT, check=True)
    moved = (tmp_path / "built").rename(tmp_path / "moved")
    assert f"{moved}/libnccl.so.2" in subprocess.check_output(["ldd", moved / "job"], text=True)
    assert "NEEDED" not in subprocess.check_output(["readelf", "-d", moved / "ncclbpf"], text=True)
    subprocess.run([moved / "ncclbpf", "--help"], check=True, capture_output=True)
    (moved / "libnccl.so.2").unlink()  # pytest keeps its folders, and this is large


def test_checks_pass_on_the_stand_in_gpu(folder):
    done = run_checks(folder, "--max-slowdown=inf")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("pass  cuda") == 4


@pytest.mark.parametrize(
    ("check", "edit", "complaint"),
    [
        ("counts", '/"proxy.sleeps"/s/"value":/"value":1/', "proxy.sleeps of process"),
        ("graph", '/"coll.calls"/s/"value":/"value":1/', "coll.calls: expected 4"),
        ("hang", 's/"rank":1,/"rank":2,/g', "the verdict: expected"),
        ("overhead", "", "over -100.0 %"),
    ],
    ids=["counts", "graph", "hang", "overhead"],
)
def test_each_check_can_fail(folder, check, edit, complaint):
    liar = folder / "ncclbpf"
    liar.unlink()
    liar.write_text(LIAR.format(ncclbpf=NCCLBPF, edit=edit))
    liar.chmod(0o755)
    done = run_checks(folder, f"--check={check}", "--max-slowdown=-100")
    assert done.returncode == 1 and complaint in done.stdout, done.stdout + done.stderr
