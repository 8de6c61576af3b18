"""Finds out what this machine has: its versions, an NCCL, and whether the jobs run at all."""

import hashlib
import platform
import re
import shutil
from pathlib import Path

from . import ncclbpf
from .job import Job, Program
from .trial import HERE, require

FIND_WHEEL = """
import importlib.util, os
for folder in importlib.util.find_spec("nvidia.nccl").submodule_search_locations:
    print(os.path.join(folder, "lib/libnccl.so.2"))
"""
# By what Python, the loader and CUDA say.
REMEDIES = {
    "No module named": "name a Python that has PyTorch with --python",
    "libnccl.so.2: cannot open": "name an NCCL with --nccl",
    "driver version is insufficient": "it needs NVIDIA's driver, no older than the job's CUDA",
    "busy or unavailable": "the ranks share a GPU, which needs the compute mode Default",
}


def with_remedy(text):
    return "; ".join([text, *(remedy for words, remedy in REMEDIES.items() if words in text)])


def first_line(trial, name, command):
    """Of what the command prints; "" if it fails, or is not installed."""
    if not shutil.which(command[0]):
        return ""
    process = trial.start(name, command, out="txt")
    return process.output.read_text().partition("\n")[0] if trial.wait(process) == 0 else ""


def own_versions(trial):
    version = first_line(trial, "version", [str(HERE / "ncclbpf"), "--version"])
    # Builds between two releases have the same version.
    digest = hashlib.sha256((HERE / "ncclbpf").read_bytes()).hexdigest()
    return {"ncclbpf": f"{version.rpartition(' ')[2] or '?'}, SHA-256 {digest[:16]}"}


def host_versions():
    release = Path("/etc/os-release")
    system = re.findall(r'PRETTY_NAME="?([^"\n]*)', release.read_text() if release.exists() else "")
    return {"Kernel": ", ".join([f"{platform.release()} on {platform.machine()}", *system])}


def driver_versions(trial):
    query = ["nvidia-smi", "--query-gpu=driver_version,compute_mode", "--format=csv,noheader"]
    version, _, mode = first_line(trial, "nvidia-smi", query).partition(", ")
    return {"Driver": f"{version}, compute mode {mode}"} if mode else {}


def find_program(trial, name, options):
    if name == "pytorch":
        return Program(name, (options.python, HERE / "job.py"), dict(options.env))
    nccl = options.nccl or HERE / "libnccl.so.2"
    if not nccl.exists():
        nccl = Path(first_line(trial, "find-nccl", [options.python, "-c", FIND_WHEEL]))
    return Program(name, (HERE / "job",), dict(options.env), nccl if nccl.is_file() else None)


def try_job(trial, program):
    """Runs the job with no tracer, and gives the versions that it has loaded."""
    job = Job(trial, program).warm_up()
    told = job.do("describe")[0]
    job.finish()
    nccl = f"NCCL {told['nccl'] // 10000}.{told['nccl'] // 100 % 100}.{told['nccl'] % 100}"
    if program.name == "pytorch":
        text = f"PyTorch {told['torch']}, CUDA {told['cuda']}, {nccl}, Python {told['python']}"
        return {"GPU": told["gpu"], "PyTorch job": text}
    runtime, driver = (
        f"{told[key] // 1000}.{told[key] % 1000 // 10}" for key in ("runtime", "driver")
    )
    return {"GPU": told["gpu"], "CUDA job": f"CUDA {runtime} (the driver has {driver}), {nccl}"}


def doctor(trial):
    checks = ncclbpf.run(trial, "doctor", "-j", statuses=(0, 1))
    failed, warned = (
        "; ".join(
            f"{each['check']}: {each['detail']}" for each in checks.of("check", status=status)
        )
        for status in ("failed", "warning")
    )
    require(not failed and checks.status == 0, f"this host cannot trace: {failed}")
    require(checks.of("check", status="ok"), "doctor checked nothing")
    return f"this host can trace, but {warned}" if warned else "this host can trace"
