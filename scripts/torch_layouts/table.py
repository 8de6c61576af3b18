"""Writes user/backends/torch/layout_table.inc. PyTorch's wheels have no debug information, so the
compiler works the offsets out from their headers. It needs Debian's libstdc++-12-dev-arm64-cross.
"""

import hashlib
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import wheels

from torch_layouts import headers

FOLDER = Path(__file__).parents[2] / "user/backends/torch"
Layout = dict[str, tuple[int, int]]

# What is needed of the headers of CUDA's libraries, whose wheels have gigabytes.
CUDA_HEADERS = ("cusparse.h", "cublas_v2.h", "cublasLt.h", "cusolverDn.h", "cusolver_common.h")
CUDA_NAMES = """
typedef void *cusparseHandle_t, *cublasHandle_t, *cublasLtHandle_t, *cusolverDnHandle_t;
typedef int cusparseStatus_t, cublasStatus_t, cusolverStatus_t;
"""
# These declare nothing that is read. Gloo's needs more than the wheels have, and ATen's are long.
LEFT_EMPTY = (
    "torch/csrc/distributed/c10d/ProcessGroupGloo.hpp",
    *("ATen/Functions.h", "ATen/NativeFunctions.h", "ATen/Operators.h", "ATen/TensorIndexing.h"),
)


def write_stand_ins(scratch: Path) -> None:
    for header in CUDA_HEADERS:
        (scratch / header).write_text(CUDA_NAMES)
    for header in LEFT_EMPTY:
        (scratch / header).parent.mkdir(parents=True, exist_ok=True)
        (scratch / header).touch()


def fields() -> list[tuple[str, str, str]]:
    return re.findall(r'X\((\w+), \w+, (\w+), "(.*?)"\)', (FOLDER / "fields.h").read_text())


def source() -> str:
    """Declares an array for each field, of 1 + offset rows and 1 + size columns, and ends where a
    member of their struct is expected. Asked to complete that line, Clang lists their types. It
    then skips the bodies of functions, which are most of the work.
    """
    text, arrays = Path(__file__).with_name("classes.hpp").read_text(), ""
    for name, kind, members in fields():
        text += f"template <class T> constexpr std::pair<long, long> find_{name}() {{\n"
        for member in members.split("|"):
            size = f"sizeof(((T *)0)->{member})" if member else "sizeof(T)"
            offset = f"offsetof(T, {member})" if member else "0"
            text += f"if constexpr (requires {{ {size}; }}) return {{ {offset}, {size} }};\n"
        text += "return {}; }\n"
        found = f"find_{name}<{kind}>()"
        arrays += f"char field_{name}[1 + {found}.first][1 + {found}.second];\n"
    return f"{text}struct Fields {{\n{arrays}}} fields;\nint end = fields.\n"


def compile_layout(release: str, arch: str, old_strings: bool, scratch: Path) -> Layout:
    include, path = headers.include_folder(release), scratch / "fields.cpp"
    major, minor, _ = release.split(".")
    flags = f"--target={arch}-linux-gnu -std=c++20 -w -fno-access-control -DUSE_C10D_NCCL "
    flags += f"-DUSE_DISTRIBUTED -D_GLIBCXX_USE_CXX11_ABI={int(not old_strings)} "
    flags += f"-DRELEASE={major}{int(minor):02} {wheels.include_flags()}"
    command = ["clang++", *flags.split(), f"-I{scratch}", f"-I{include}", str(path)]
    command += [f"-I{include}/torch/csrc/api/include"]
    lines = source().splitlines()
    path.write_text(source())

    # A patch release often has the same headers, apart from the paths in their assertions.
    text = subprocess.check_output([*command, "-E", "-P"]).replace(bytes(include), b"")
    kept = wheels.CACHE / "torch-layouts" / hashlib.sha256(arch.encode() + text).hexdigest()
    if not kept.exists():
        print(f"compiling {release} for {arch}", file=sys.stderr)
        place = f"-code-completion-at={path}:{len(lines)}:{len(lines[-1]) + 1}"
        listed = subprocess.check_output([*command, "-fsyntax-only", "-Xclang", place])
        kept.parent.mkdir(exist_ok=True)
        kept.write_bytes(listed)
    arrays = re.findall(r"\[#char ?\[(\d+)\]\[(\d+)\]#\]field_(\w+)", kept.read_text())
    found = {name: (int(rows) - 1, int(columns) - 1) for rows, columns, name in arrays}
    return {name: found[name] for name, _, _ in fields()}


def rows(arch: str, scratch: Path) -> list[str]:
    # Up to 2.6, most builds have the strings that libstdc++ had before C++11, but not all.
    builds = [("2.6.0", True)] + [(release, False) for release in headers.RELEASES]
    lines: list[str] = []
    before: Layout = {}
    for release, old_strings in builds:
        layout = compile_layout(release, arch, old_strings, scratch)
        words = [f'RELEASE("{release}",{str(old_strings).lower()})']
        words += [
            f"F({name},{offset},{size})"
            for name, (offset, size) in layout.items()
            if before.get(name, (0, 0)) != (offset, size)
        ]
        lines += textwrap.wrap(" ".join(words), 100, subsequent_indent="  ")
        before = layout
    return lines


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_stand_ins(scratch)
        lines = ["/* Written by `make torch-layouts`. F(field, offset, size); see layouts.c. */"]
        lines += ["#ifndef __aarch64__", *rows("x86_64", scratch)]
        lines += ["#else", *rows("aarch64", scratch), "#endif"]
    (FOLDER / "layout_table.inc").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
