"""Checks the plan for Debian's real RCCL against objdump and rccl.h: `make check-rccl`."""

import re
import subprocess
import sys
from pathlib import Path

import tool
import wheels

from libraries.listing import disassemble
from libraries.plans import Plan, plan
from libraries.truth import EMULATED, PUBLIC

FOLDER = wheels.CACHE / "rccl"
SUITES = ("trixie", "experimental")
EXTRAS = {"AllToAll": "ALL_TO_ALL", "AllToAllv": "ALL_TO_ALL_V", "Bcast": "BCAST"}
CALLS = PUBLIC | EXTRAS | {"AllReduceWithBias": "ALL_REDUCE_BIAS"}


def own_apt(folder: Path, suites: list[str]) -> list[str]:
    """An apt with a state of its own, in which nothing is installed."""
    (folder / "lists/partial").mkdir(parents=True, exist_ok=True)
    lines = (f"deb http://deb.debian.org/debian {suite} main\n" for suite in suites)
    (folder / "sources").write_text("".join(lines))
    apt = ["apt-get", "-qq", f"-oDir::Etc::SourceList={folder}/sources", f"-oDir::Cache={folder}"]
    apt += ["-oDir::Etc::SourceParts=/dev/null", f"-oDir::State::Lists={folder}/lists"]
    apt += ["-oDir::State::Status=/dev/null"]
    subprocess.run([*apt, "update"], check=True)
    return apt


def unpack(apt: list[str], folder: Path, packages: list[str]) -> None:
    subprocess.run([*apt, "download", *packages], check=True, cwd=folder)
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg-deb", "-x", package, folder / "unpacked"], check=True)
        package.unlink()
    (folder / "unpacked").rename(folder / "root")


def fetch(suite: str) -> Path:
    folder = FOLDER / suite
    if not (folder / "root").is_dir():
        unpack(own_apt(folder, [suite]), folder, ["librccl1", "librccl-dev"])
    return folder / "root"


def fetch_runnable(suite: str) -> list[str]:
    """Unpacks what the library needs too, and gives the command that runs a program with it all."""
    folder, libraries = FOLDER / f"{suite}-needs", "usr/lib/x86_64-linux-gnu"
    with wheels.making(folder) as made:
        if made:
            suites = [suite, "sid"] if suite == "experimental" else [suite]
            apt = own_apt(made, suites)
            wanted = f"librccl1/{suite}"
            listed = subprocess.check_output(
                [*apt, "install", "--simulate", "--no-install-recommends", "-t", suite, wanted],
                text=True,
            )
            needed = re.findall(r"^Inst (lib\S+) \((\S+)", listed, re.M)
            unpack(apt, made, [f"{name}={at}" for name, at in needed if name != "librccl1"])
    own, needs = fetch(suite) / libraries, folder / "root" / libraries
    return [str(needs / "ld-linux-x86-64.so.2"), "--library-path", f"{own}:{needs}"]


def argument_faults(header: str) -> list[str]:
    """Compares where the probes expect the count, type and communicator with the prototypes."""
    rows = re.findall(
        r'X\((\w+), "\w+", (-?\d), (\d), (\d)', (tool.ROOT / "user/model/probed.h").read_text()
    )
    expected = {name: list(map(int, places)) for name, *places in rows}
    faults = []
    for name, parameters in re.findall(r"^ncclResult_t +nccl(\w+)\((.*?)\);", header, re.M | re.S):
        if name in CALLS:
            places = [
                next(
                    (i for i, text in enumerate(parameters.split(",")) if re.search(kind, text)), -1
                )
                for kind in (r"size_t \w*count\b", "ncclDataType_t", "ncclComm_t")
            ]
            if places != expected[CALLS[name]]:
                faults.append(f"nccl{name} has its count, type and communicator at {places}")
    return faults


def site_faults(found: Plan, library: Path) -> list[str]:
    functions = disassemble(library, "x86_64")
    text_at = dict(instruction for code in functions.values() for instruction in code)
    faults = [
        f"wrong about emulation: {site}"
        for site in found["sites"]
        if site["emulated"] != bool(re.match(EMULATED, text_at[site["address"]]))
    ]
    for name, call in CALLS.items():
        code = functions.get(f"nccl{name}@@Base", [])
        forwards = name == "Bcast" and any(re.match("jmp.*<ncclBroadcast@", t) for _, t in code)
        sites = [site["address"] for site in found["sites"] if site["detail"] == call]
        at_entry = [address for address, _ in code[:2] if address in sites]
        if code and len(at_entry) != (not forwards):
            faults.append(f"nccl{name} has {len(at_entry)} sites at its entry")
    callees = {text_at[site["address"]] for site in found["sites"] if site["role"] == "edge"}
    if len(callees) > 1:
        faults.append(f"the edges are calls of several functions: {callees}")
    return faults


def main() -> None:
    faults = []
    for suite in SUITES:
        root = fetch(suite)
        library = next(root.glob("usr/lib/*/librccl.so.1"))
        found = plan(library)
        roles = sorted({site["role"] for site in found["sites"]})
        print(
            f"{suite}: {found['library']} {found['version']}: {len(found['sites'])} sites:", *roles
        )
        print(
            *(f"  {found[key]}\n" for key in ("no_edges", "no_layout") if found[key]),
            sep="",
            end="",
        )
        if found["library"] != "RCCL":
            faults.append(f"{library} is not taken for RCCL")
        faults += argument_faults((root / "usr/include/rccl/rccl.h").read_text())
        faults += site_faults(found, library)
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
