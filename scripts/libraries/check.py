"""Checks every wheel and writes the manual's support table: `make check-libraries`."""

import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import tool

from libraries import truth
from libraries.plans import RELEASES, architectures, builds, plan
from libraries.variants import hide_exports, stripped

MANUAL = tool.ROOT / "docs/libraries.md"
HEADINGS = [
    "NCCL",
    "Architectures",
    "States",
    "Operations",
    "Calls",
    "Comm list",
    "Layout",
    "Stripped",
]


@dataclass
class Report:
    faults: list[str]
    roles: set[str]
    cells: list[str]  # of the support table


def check_library(library: Path, version: str, arch: str) -> Report:
    plain = plan(library)
    faults = truth.disagreements(plain, library, arch)
    if (plain["library"], plain["version"]) != ("NCCL", version):
        faults.append(f"taken for {plain['library']} {plain['version']}")
    with tempfile.TemporaryDirectory() as scratch:
        copy = stripped(library, arch, Path(scratch, "stripped"))
        bare = plan(copy)
        hide_exports(copy, arch)
        hidden = plan(copy)

    differing = [key for key in plain if bare[key] != (plain | {"layout_source": "table"})[key]]
    faults += [f"stripped, it differs in {key}" for key in differing]
    # Without exports, the public calls may be out of reach, but then all of them.
    if hidden["sites"] not in (
        plain["sites"],
        [site for site in plain["sites"] if site["role"] != "collective"],
    ):
        faults.append("without exports, it has other sites")

    roles = {site["role"] for site in plain["sites"]}
    offered = "edge" in roles, {"op-posted", "op-done"} <= roles
    cells = ["yes" if present else "no" for present in offered]
    cells.append(str(sum(site["role"] == "collective" for site in plain["sites"])))
    cells.append("yes" if all(plain["globals"]) else "no")
    cells.append({"dwarf": "DWARF", "table": "table"}.get(plain["layout_source"], "none"))
    cells.append("differs" if differing else "same")
    return Report(faults, roles, cells)


def main() -> None:
    faults = []
    rows = [HEADINGS, ["---"] * len(HEADINGS)]
    for version in RELEASES:
        outcomes: dict[tuple[str, ...], dict[str, None]] = {}
        for arch in architectures(version):
            for library in builds(version, arch):
                report = check_library(library, version, arch)
                print(library.parents[3].name, *report.cells, *report.faults, flush=True)
                faults += [f"{library}: {fault}" for fault in report.faults]
                outcomes.setdefault(tuple(report.cells), {})[arch] = None
        rows += [[version, ", ".join(archs), *cells] for cells, archs in outcomes.items()]
    if faults:
        sys.exit("\n".join(faults))
    text = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    MANUAL.write_text(
        re.sub(r"^\| NCCL \| Arch.*\n(\|.*\n)*", text, MANUAL.read_text(), flags=re.M)
    )


if __name__ == "__main__":
    main()
