"""Runs `counters check` over a folder, and compares each outcome with what the file's name says.

Each file in DIR/shipped has to pass as a complete set of built-in counters. Every other file is
checked against the shipped one that has its form and its architectures, or else without a base,
and is expected to give:

    a warning  if its name holds "warning", or starts with "duplicate"
    an error   if it holds "invalid" or "wrong"
    neither    otherwise
"""

import re
import sys
import time
from pathlib import Path

import tool


def expected(path: Path) -> str:
    if re.search("warning|^duplicate", path.name):
        return "warning"
    return "error" if re.search("invalid|wrong", path.name) else "clean"


def check(path: Path, base: Path | None) -> tuple[str, list[str]]:
    """The outcome, and the codes of the diagnostics."""
    options = ["--base", base] if base else ["--no-base"]
    done = tool.run("counters", "check", "-j", *options, "--", path, status=None)
    if not tool.records(done.stdout, "definitions"):
        sys.exit(f"{path}: no result: {done.stderr}")
    codes = sorted({record["code"] for record in tool.records(done.stdout, "diagnostic")})
    return "error" if done.returncode else "warning" if codes else "clean", codes


def base_for(path: Path, shipped: list[Path]) -> Path | None:
    of_another_rocm = {"other-form", "unknown-architecture"}
    return next(
        (base for base in shipped if of_another_rocm.isdisjoint(check(path, base)[1])), None
    )


def main(folder: Path) -> int:
    files = sorted(path for path in folder.rglob("*") if path.suffix in (".yaml", ".yml"))
    shipped = [path for path in files if path.parent.name == "shipped"]
    if not files:
        sys.exit(f"{folder} holds no YAML file; name a folder with DIR=...")
    wrong = 0
    for path in files:
        base = path if path in shipped else base_for(path, shipped)
        start = time.perf_counter()
        outcome, codes = check(path, base)
        milliseconds = 1000 * (time.perf_counter() - start)
        right = outcome != "error" if path in shipped else outcome == expected(path)
        wrong += not right
        name = ascii(str(path.relative_to(folder)))[1:-1]
        verdict = "ok" if right else "WRONG"
        print(f"{verdict:<6}{name:<46}{outcome:<8}{milliseconds:4.0f} ms  {' '.join(codes)}")
    print(f"{len(files) - wrong} of {len(files)} files have the expected outcome")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
