"""Writes the built-in table of layouts and clues from NVIDIA's wheels: `make layout-table`.

Wheels are taken one at a time, oldest first, and one that was not in the cache is not kept.
"""

import sys
import textwrap
import zlib
from pathlib import Path

import tool

from libraries import testimony
from libraries.clues import Learner
from libraries.plans import RELEASES, Layout, architectures, before, builds, make, plan
from libraries.variants import sections

TABLE = tool.ROOT / "user/backends/nccl/layout_table.inc"
HEADER = (
    "/* Written by `make layout-table`. F(field, offset, size); layout_table.c has the rest. */"
)


def code_checksum(library: Path, arch: str) -> int:
    _, start, size = sections(library, arch)[".text"]
    with library.open("rb") as file:
        file.seek(start)
        return zlib.crc32(file.read(size))


def planner_with(lines: list[str]) -> Path:
    """Builds the planner with the table as far as it has been written."""
    table = before("next", "backends/nccl/layout_table.inc")
    table.parent.mkdir(parents=True, exist_ok=True)
    if not table.exists() or table.read_text().splitlines() != lines:
        table.write_text("\n".join(lines) + "\n")
    return make(before("next", "plan"))


def wrap(rows: list[str]) -> list[str]:
    return textwrap.wrap(" ".join(rows), 100, subsequent_indent="  ")


def differences(heading: str, old: Layout, new: Layout) -> list[str]:
    fields = {name: new.get(name, (0, 0)) for name in old | new}
    return wrap(
        [
            heading,
            *(f"F({name},{at[0]},{at[1]})" for name, at in fields.items() if old.get(name) != at),
        ]
    )


def number_row(start: str, numbers: list[int]) -> str:
    return f"{start}{', '.join(map(hex, numbers))})"


def release_rows(
    version: str, lines: list[str], previous: Layout, learner: Learner
) -> tuple[list[str], Layout]:
    """Also gives its layout on x86-64."""
    layouts: dict[str, Layout] = {}
    checksums, is_derived = [], False
    for arch in architectures(version):
        for library in builds(version, arch):
            if ".debug_info" in sections(library, arch):
                found = plan(library)
            else:
                found, is_derived = plan(library, program=planner_with(lines)), True
                if lost := previous.keys() - found["layout"].keys():
                    print(f"{library}: no evidence for", *sorted(lost), file=sys.stderr)
            if found["layout_source"] != ("derived" if is_derived else "dwarf"):
                sys.exit(f"{library}: {found['no_layout']}")
            if layouts.setdefault(arch, found["layout"]) != found["layout"]:
                sys.exit(f"{library}: the layout depends on the CUDA version")
            checksums.append(code_checksum(library, arch))
            learner.add_build(testimony.read(library), found["layout"])

    rows = differences(f'RELEASE("{version}")', previous, layouts["x86_64"])
    if "aarch64" in layouts:
        rows += differences("AARCH64", layouts["x86_64"], layouts["aarch64"])
    if is_derived:
        rows.append("/* It has no DWARF: those were derived by the clues above. */")
    rows += wrap([number_row("BUILDS(", checksums)])
    for macro, clues in zip(("DROP", "C"), learner.end_release(), strict=True):
        rows += wrap(
            [number_row(f"{macro}({name}, ", keys) for name, keys in clues.items() if keys]
        )
    return rows, layouts["x86_64"]


def main() -> None:
    lines, learner = [HEADER], Learner()
    previous: Layout = {}
    for version in RELEASES:
        rows, previous = release_rows(version, lines, previous, learner)
        lines += rows
    TABLE.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
