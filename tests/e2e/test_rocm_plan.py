"""Where the calls of rocprofiler-sdk are taken to end, against objdump."""

import re
import subprocess

import pytest
import tool
from driven import ROCM
from libraries.listing import disassemble
from libraries.plans import plan

ENTRY, RETURN, TAIL_CALL, SHARED = 1 << 8, 1 << 9, 1 << 10, 1 << 12
SOURCE = tool.ROOT / "tests/fixtures/rocm/tail_calls.c"
FLAGS = ["-fPIC", "-fvisibility=hidden", "-fasynchronous-unwind-tables", "-shared", "-nostdlib"]


def exits_by_function(library, arch):
    """The flags of the exits that are planned in each function, and whether every `ret` is one."""
    flags = {site["address"]: int(site["detail"]) & ~0xFF for site in plan(library)["sites"]}
    found = {}
    for name, code in disassemble(library, arch).items():
        exits = {flags[address] & ~ENTRY for address, _ in code if address in flags} - {0}
        if exits:
            assert all(flags[at] & RETURN for at, text in code if text.startswith("ret")), name
            found[name.removeprefix("rocprofiler_").removesuffix("@@Base")] = exits
    return found


@pytest.mark.parametrize(
    "arch, options",
    [
        ("x86_64", ["-O2"]),
        ("x86_64", ["-Os"]),  # with conditional tail calls
        ("x86_64", ["-O2", "-fno-plt"]),
        ("x86_64", ["-O2", "-fcf-protection", "-Wl,-z,ibtplt"]),
        ("aarch64", ["-O2"]),
        ("aarch64", ["-O2", "-mbranch-protection=standard"]),
    ],
    ids=str,
)
def test_tail_calls_are_followed_within_the_file(tmp_path, arch, options):
    library = tmp_path / "librocprofiler-sdk.so.1"
    command = ["clang", f"--target={arch}-linux-gnu", *FLAGS, *options, "-o", library, SOURCE]
    subprocess.run(command, check=True)
    assert exits_by_function(library, arch) == {
        "create_context": {RETURN},
        "start_context": {RETURN},
        **{name: {RETURN | SHARED} for name in ("direct", "exported", "shared", "ping")},
        "by_pointer": {TAIL_CALL | SHARED},
        "create_counter": {TAIL_CALL},
        "destroy_counter_config": {TAIL_CALL},
    }
    sites = plan(library)["sites"]
    assert sum(bool(int(site["detail"]) & ENTRY) for site in sites) == 9
    subprocess.run([f"{arch}-linux-gnu-strip", library], check=True)
    assert plan(library)["sites"] == sites


@pytest.mark.parametrize("abi", [62, "63-early", 64, 70])
def test_the_stand_in_ends_its_functions_as_rocm_does(abi):
    """docs/dev/rocm.md has the table that this follows."""
    (library,) = (ROCM / str(abi)).glob("lib*")
    sites = {site["address"]: int(site["detail"]) for site in plan(library)["sites"]}
    listing = subprocess.check_output(["objdump", "-d", library], text=True)
    symbols = subprocess.check_output(["nm", "-DS", "--defined-only", library], text=True)
    code = re.findall(r"^ +(\w+):\t[^\t\n]+\t(\w+) *(\w*)", listing, re.M)
    shapes = {}
    for start, size, name in re.findall(r"(\w+) (\w+) T rocprofiler_(\w+)", symbols):
        span = range(int(start, 16), int(start, 16) + int(size, 16))
        own = [(int(at, 16), *rest) for at, *rest in code if int(at, 16) in span]
        returns = [at for at, mnemonic, _ in own if mnemonic == "ret"]
        jumps = any(mnemonic == "jmp" and int(to, 16) not in span for _, mnemonic, to in own)
        shapes[name] = bool(returns), jumps
        assert all((at in sites) != ("query_record" in name) for at in returns), name

    for name, shape in shapes.items():
        is_sample = name.startswith("sample_")
        if re.match("configure_|flush_", name) or (is_sample and abi in (62, "63-early")):
            assert shape == (False, True), name
        else:
            assert shape == (True, is_sample or name.startswith(("start_", "stop_"))), name
    assert not any(detail & TAIL_CALL for detail in sites.values())
