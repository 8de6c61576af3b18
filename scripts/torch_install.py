"""PyPI's unmodified CUDA builds of PyTorch, made able to load on a machine without CUDA.

usage: torch_install.py install [VERSION]   fetch it and all it needs, and compile its bytecode
       torch_install.py headers12           print the include flags for CUDA 12's runtime

A wheel links to cuBLAS, cuDNN and eight more of NVIDIA's libraries, 1.7 GB in all. They are made
here instead, from the wheel's own imports, with functions that do nothing.
"""

import functools
import hashlib
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import wheels
from tool import BUILD, ROOT

NEWEST = "2.16.0"
OLD_BACKEND = "2.11.0"  # `nccl` means ProcessGroupNCCL up to 2.14, and its rewrite from 2.15
DEFAULT = os.environ.get("TORCH_VERSION") or NEWEST
DEPENDENCIES = {
    "filelock": "4.7.0",
    "fsspec": "2026.9.0",
    "jinja2": "3.1.6",
    "markupsafe": "3.0.4",
    "mpmath": "1.3.0",
    "networkx": "3.6.1",
    "numpy": "2.4.6",
    "sympy": "1.14.0",
    "tabulate": "0.10.0",  # for the Flight Recorder's analyser
    "typing-extensions": "4.16.0",
}
CUDA_12_HEADERS = {"cuda_runtime": "12.8.90", "cuda_nvcc": "12.8.93"}
# The rig plays kernels from this release on. An older wheel runs with it in place of its own.
OLDEST_NCCL = "2.22.3"
STAND_INS = BUILD / "tests/torch"
LOADED_ON_DEMAND = ("libcaffe2_nvrtc.so", "libtorch_cuda_linalg.so")
# What jobs import. Its bytecode is compiled once, and the rest of the wheel never.
IMPORTED = (
    "torch.distributed.run, torch.distributed.fsdp, torch.distributed.tensor, torch._dynamo, "
    "torch._inductor.codecache"
)
CUDA_ERROR_NOT_SUPPORTED = 801


@dataclass(frozen=True)
class Installation:
    """`folder` holds the package `torch`. With `environment`, this Python can import it."""

    version: str
    folder: Path
    nccl: Path
    environment: dict[str, str]


def release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def _output(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)), stdout=subprocess.PIPE, check=True
    ).stdout.decode()


def _imports(folder: Path) -> dict[str, dict[str, str]]:
    """For each of NVIDIA's libraries, the functions that the wheel takes and their versions."""
    files = [path for path in folder.glob("*.so") if path.name not in LOADED_ON_DEMAND]
    needed = re.findall(r"NEEDED.*\[(lib(?:cu|nv).*)\]", _output("readelf", "-d", *files))
    found: dict[str, dict[str, str]] = {name: {} for name in needed if name != "libcuda.so.1"}
    prefixes = {re.split(r"[._]", name[3:])[0].lower(): name for name in found}
    prefixes["nvtx"] = prefixes.get("nvtoolsext", "")
    symbols = re.findall(r" U ((?:__cuda|cu|nv)\w+)(?:@(\S+))?", _output("nm", "-Du", *files))
    for function, version in symbols:
        fitting = [prefix for prefix in prefixes if function.lower().startswith(prefix)]
        owner = version if version in found else prefixes.get(max(fitting, key=len, default=""))
        if owner:
            found[owner][function] = version
    return found


def _definition(function: str, complains: bool) -> str:
    if not complains or re.match("__cuda(Register|Unregister|InitModule)", function):
        return f"long {function}(void) {{ return 0; }}\n"
    complaint = f'dprintf(2, "rig: no stand-in for {function}\\n")'
    return f"int {function}(void) {{ {complaint}; return {CUDA_ERROR_NOT_SUPPORTED}; }}\n"


def _make_empty_libraries(torch_lib: Path, folder: Path) -> None:
    """libcudart is the rig's. What that lacks is found in libcudart-rest.so, which complains."""
    for name, functions in _imports(torch_lib).items():
        is_runtime = name.startswith("libcudart")
        path = folder / ("libcudart-rest.so" if is_runtime else name)
        script = folder / "versions"
        script.write_text(f"{max(functions.values(), default='') or name} {{ global: *; }};\n")
        source = "".join(_definition(function, is_runtime) for function in functions)
        link = f"-Wl,-soname,{path.name},--version-script={script}"
        command = ["cc", "-shared", "-fPIC", link, "-o", str(path), "-xc", "-"]
        subprocess.run(command, input=f"#include <stdio.h>\n{source}", text=True, check=True)


@functools.cache
def install(version: str = DEFAULT) -> Installation:
    """Any release from 2.6 will do. The first call on a machine fetches 0.6 to 1 GB."""
    folder = wheels.fetch("torch", version)
    metadata = next(folder.glob("torch-*.dist-info/METADATA")).read_text()
    cuda, pinned = re.findall(r"Requires-Dist: nvidia-nccl-cu(\d+) ?\(?==([\d.]+)", metadata)[0]
    nccl = wheels.nccl_library(max(pinned, OLDEST_NCCL, key=release))
    packages = [folder, *(wheels.fetch(*pin) for pin in DEPENDENCIES.items())]
    runtime = STAND_INS / f"libcudart.so.{cuda}"
    if cuda == "12":
        target = runtime.relative_to(ROOT) if BUILD == ROOT / "build" else runtime
        subprocess.run(["make", "-sC", ROOT, f"BUILD={target.parents[2]}", target], check=True)

    recipe = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]
    empty = wheels.CACHE / "torch" / f"{version}-{recipe}"

    def environment(libraries: Path) -> dict[str, str]:
        searched = [STAND_INS, BUILD / "tests/rig", libraries, nccl.parent]
        return {
            "PYTHONPATH": ":".join(map(str, packages)),
            "PYTHONDONTWRITEBYTECODE": "",
            "LD_LIBRARY_PATH": ":".join(map(str, searched)),
            "LD_PRELOAD": f"{STAND_INS / 'librank.so'} {runtime} {libraries / 'libcudart-rest.so'}",
            "OMP_NUM_THREADS": "1",
        }

    with wheels.making(empty) as made:
        if made:
            _make_empty_libraries(folder / "torch/lib", made)
            command = [sys.executable, "-c", f"import {IMPORTED}"]
            subprocess.run(command, env=os.environ | environment(made), check=True)
    return Installation(version, folder, nccl, environment(empty))


def cuda_12_include_flags() -> str:
    flags = []
    for part, version in CUDA_12_HEADERS.items():
        folder = wheels.fetch(f"nvidia-{part.replace('_', '-')}-cu12", version)
        flags.append(f"-isystem {folder}/nvidia/{part}/include")
    return " ".join(flags)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["install", *version]:
            install(*version)
        case ["headers12"]:
            print(cuda_12_include_flags())
        case _:
            sys.exit(__doc__)
