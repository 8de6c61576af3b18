"""Checks the rules that keep user/ in layers. `make lint` runs it.

Each violation is printed as FILE:LINE: what is wrong, and gives exit status 1.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# What a folder may include besides itself, from the lowest layer up. A folder's name stands for its
# own headers, not those of its subfolders. "bpf" is the folder beside user/, and "" is user/.
MAY_INCLUDE = {
    "base": "",
    "model": "base",
    "records": "base model",
    "proc": "base model",
    "elf": "base model proc",
    "proc/discovery": "base model proc elf",
    "analysis": "base model",
    "analysis/hang": "base model analysis",
    "analysis/incidents": "base model analysis analysis/hang",
    "analysis/steps": "base model",
    "analysis/performance": "base model analysis",
    "analysis/board": "base model analysis analysis/performance",
    "analysis/report": "base model analysis analysis/performance",
    "analysis/stacks": "base model",
    "views": "base model records analysis/report analysis/stacks",
    "views/html": "base model records analysis/incidents analysis/performance analysis/report "
    "analysis/stacks views",
    "views/perfetto": "base model",
    "views/prometheus": "base model",
    "views/top": "base model analysis analysis/board",
    "trace": "base model proc elf proc/discovery bpf",
    "backends": "base model elf proc/discovery trace",
    "backends/cuda": "base model proc elf trace backends",
    "backends/python": "base model proc elf",
    "backends/stacks": "base model proc elf proc/discovery trace backends backends/python",
    "backends/torch": "base model proc elf proc/discovery backends backends/python",
    "backends/setup": "base model proc elf backends",
    "backends/hpx": "base model elf trace",
    "backends/nccl": "base model proc elf proc/discovery analysis analysis/steps trace backends",
    "backends/rocm/definitions": "base",
    "backends/rocm": "base model proc elf trace backends/rocm/definitions",
    "recorder": "base model records proc analysis/hang trace",
    "commands/doctor": "base proc proc/discovery",
    "commands": "base model records proc proc/discovery analysis analysis/board analysis/incidents "
    "analysis/performance recorder commands/doctor views views/html views/perfetto "
    "views/prometheus views/top",
    "": "base commands",
}

# Single headers that a folder may include as well, and why.
EXCEPTIONS = {
    ("elf", "bpf/sites.h"): "it plans sites in the roles that the programs give them",
    ("views/perfetto", "bpf/shared.h"): "the timeline is drawn from the programs' own events",
    ("trace", "analysis/findings.h"): "is_starved() says whose preemptors to look for",
    ("backends/rocm", "bpf/rocm_api.h"): "the functions that it and its programs number alike",
    ("backends/cuda", "bpf/launches.h"): "the keys of its program's maps",
    ("backends/nccl", "backends/cuda/cpu_watch.h"): "a snapshot looks at the CPUs of still ranks",
    ("backends/nccl", "backends/torch/reader.h"): "traced ranks take PyTorch's numbers and names",
    ("commands", "backends/torch/reader.h"): "`list` shows PyTorch's numbers and names",
    ("backends/nccl", "backends/setup/survey.h"): "`list` and `attach` show the network too",
    ("backends/nccl", "backends/stacks/stack_profiler.h"): "it tells why a traced rank is late",
    ("recorder", "backends/nccl/watch.h"): "it takes snapshots",
    ("recorder", "backends/python/interpreter.h"): "it keeps the last stack of each rank",
    ("commands/doctor", "elf/sandbox.h"): "it tries the sandbox",
    ("commands/doctor", "trace/calibrate.h"): "it tries a probe and measures its cost",
    ("commands", "trace/tracer.h"): "the tracer's public side",
    ("commands", "backends/nccl/collector.h"): "`list` reads communicators without a tracer",
    ("commands", "backends/nccl/watch.h"): "snapshots are taken without a tracer",
    ("commands", "backends/rocm/rocm.h"): "-E hands definitions to that backend",
    ("commands", "backends/rocm/definitions/definitions.h"): "-E and `counters check` load them",
}

KNOW_NO_ROCM = ("trace/", "model/")
# base/json.h and base/hashmap.h are the one of each.
REPLACED = re.compile(
    r"jansson|\b(?:t(?:search|find|delete|walk|destroy)|h(?:search|create))(?:_r)?\b"
)

_TOKEN = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.DOTALL)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(["<])([^">\n]+)', re.MULTILINE)
_TAG = re.compile(r"\b(?:struct|union|enum)\s+(?:__attribute__\s*\(\(.*?\)\)\s*)?(\w+)\s*\{")
# A message that names /proc has blanks, and a path has none. It may follow a root, as "%s/proc".
_PROC_PATH = re.compile(r'"(?:%s)?/proc(?:/[^"\s]*)?"')


@dataclass(frozen=True)
class Source:
    name: str  # below user/
    text: str

    @property
    def folder(self) -> str:
        return self.name.rpartition("/")[0]

    def blanked(self, starts: str) -> str:
        """The text less the comments ("/") or literals that start so, with all else in place."""
        return _TOKEN.sub(
            lambda m: re.sub(".", " ", m[0]) if m[0][0] in starts else m[0], self.text
        )

    def at(self, match: re.Match[str]) -> str:
        line = self.text.count("\n", 0, match.start()) + 1
        return f"user/{self.name}:{line}"


def includes(source: Source, root: Path) -> Iterator[tuple[str, str]]:
    """The place and the full name of each header of ours that it includes, however it is spelt."""
    for match in _INCLUDE.finditer(source.blanked("/")):
        beside = [root / "user" / source.folder] if match[1] == '"' else []
        for folder in *beside, root / "user", root:
            if (path := (folder / match[2]).resolve()).is_file() and path.is_relative_to(root):
                yield source.at(match), str(path.relative_to(root)).removeprefix("user/")
                break


def check_layers(sources: list[Source], root: Path) -> Iterator[str]:
    unused = set(EXCEPTIONS)
    for source in sources:
        if source.folder not in MAY_INCLUDE:
            yield f"user/{source.name}:1: its folder is not in MAY_INCLUDE in scripts/structure.py"
            continue
        allowed = {source.folder, *MAY_INCLUDE[source.folder].split()}
        for place, header in includes(source, root):
            unused.discard((source.folder, header))
            if header.rpartition("/")[0] in allowed or (source.folder, header) in EXCEPTIONS:
                continue
            yield f"{place}: {source.folder or 'user'} may not include {header}"
    for folder, header in sorted(unused):
        yield f"scripts/structure.py:1: {folder} no longer includes {header}; drop the exception"


def check_words(source: Source) -> Iterator[str]:
    if source.name.startswith(KNOW_NO_ROCM):
        for match in re.finditer("rocm", source.text, re.IGNORECASE):
            yield f"{source.at(match)}: only its backend may know of ROCm"
    if not source.name.startswith("proc/"):
        for match in _TOKEN.finditer(source.text):
            if _PROC_PATH.fullmatch(match[0]):
                yield f"{source.at(match)}: only user/proc may open {match[0]}"
    for match in REPLACED.finditer(source.blanked("/")):
        yield f"{source.at(match)}: use base/json.h or base/hashmap.h in place of {match[0]}"


def check_tags(sources: list[Source]) -> Iterator[str]:
    """Structs, unions and enums share one set of names. A debugger shows only one of two."""
    first: dict[str, str] = {}
    for source in sources:
        for match in _TAG.finditer(source.blanked("/\"'")):
            if match[1] in first:
                yield f"{source.at(match)}: the tag {match[1]} is also defined at {first[match[1]]}"
            first.setdefault(match[1], source.at(match))


def violations(root: Path) -> list[str]:
    user = root / "user"
    sources = [
        Source(str(path.relative_to(user)), path.read_text())
        for path in sorted(user.rglob("*"))
        if path.suffix in (".c", ".cc", ".h", ".inc")
    ]
    words = [line for source in sources for line in check_words(source)]
    return [*check_layers(sources, root.resolve()), *words, *check_tags(sources)]


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).resolve().parent.parent)) or 0)
