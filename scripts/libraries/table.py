"""Writes the built-in table of struct layouts from NVIDIA's wheels: `make layout-table`."""

import sys
import textwrap

import tool

from libraries.derive import derive_arm64, derive_x86
from libraries.plans import ARCHITECTURES, RELEASES, Layout, builds, plan, releases

TABLE = tool.ROOT / "user/backends/nccl/layout_table.inc"
HEADER = (
    "/* Written by `make layout-table`. F(field, offset, size); layout_table.c has the rest. */"
)

Layouts = dict[str, Layout]  # by architecture


def from_dwarf(version: str) -> Layouts:
    """Empty for a release without debug information."""
    layouts: Layouts = {}
    for arch in ARCHITECTURES:
        for library in builds(version, arch) if version in releases(arch) else []:
            found = plan(library)
            if found["layout_source"] != "dwarf":
                continue
            if layouts.setdefault(arch, found["layout"]) != found["layout"]:
                sys.exit(f"{library}: the layout depends on the CUDA version")
    return layouts


def from_code(version: str, reference: str) -> Layouts:
    known = from_dwarf(reference)
    results = []
    for cuda in range(len(builds(reference, "x86_64"))):
        old = {arch: builds(reference, arch)[cuda] for arch in ARCHITECTURES}
        new = {arch: builds(version, arch)[cuda] for arch in ARCHITECTURES}
        x86 = derive_x86(known["x86_64"], old["x86_64"], new["x86_64"])
        arm = derive_arm64(known["aarch64"], old["aarch64"], new["aarch64"], known["x86_64"], x86)
        results.append({"x86_64": x86, "aarch64": arm})
    # The builds for each CUDA version are separate evidence, and must agree.
    layouts = {
        arch: {
            name: field
            for name, field in results[0][arch].items()
            if all(other[arch].get(name) == field for other in results)
        }
        for arch in ARCHITECTURES
    }
    for arch, layout in layouts.items():
        if missing := known[arch].keys() - layout.keys():
            print(f"{version} {arch}: no evidence for", *sorted(missing), file=sys.stderr)
    return layouts


def differences(heading: str, before: Layout, after: Layout) -> str:
    fields = {name: after.get(name, (0, 0)) for name in before | after}
    rows = [f"F({name},{at[0]},{at[1]})" for name, at in fields.items() if before.get(name) != at]
    return textwrap.fill(" ".join([heading, *rows]), 100, subsequent_indent="  ")


def main() -> None:
    lines = [HEADER]
    previous: Layout = {}
    reference = RELEASES[0]
    for version in RELEASES:
        if layouts := from_dwarf(version):
            reference = version
        else:
            lines.append(f"/* Derived from its code and that of {reference}. */")
            layouts = from_code(version, reference)
        lines.append(differences(f'RELEASE("{version}")', previous, layouts["x86_64"]))
        previous = layouts["x86_64"]
        if "aarch64" in layouts:
            lines.append(differences("AARCH64", previous, layouts["aarch64"]))
    TABLE.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
