"""Checks a plan against objdump's reading of the same file."""

import re
from pathlib import Path

from libraries.listing import Instruction, disassemble
from libraries.plans import Plan, binutil

EDGES = ("IDLE", "ACTIVE", "SLEEP", "WAKEUP", "APPEND", "APPEND_END")
# By hook: the register of the state on each architecture, and the states of the edges.
HOOKS = {
    "ncclProfilerRecordProxyCtrlEventState": (("%edx", "w2"), (13, 14, 15, 16, 17, 18)),
    "ncclProfilingRecord": (("%ecx", "w3"), (16, 17, 8, 9, 24, 25)),
}
CALLEES = {"ncclProxyOpToArgs": "op-posted", "ncclProfilerStopProxyOpEvent": "op-done"}
PUBLIC = {
    "Broadcast": "BROADCAST",
    "Reduce": "REDUCE",
    "AllGather": "ALL_GATHER",
    "ReduceScatter": "REDUCE_SCATTER",
    "AllReduce": "ALL_REDUCE",
    "Send": "SEND",
    "Recv": "RECV",
    "AlltoAll": "ALL_TO_ALL",
    "Scatter": "SCATTER",
    "Gather": "GATHER",
}
GLOBALS = ("ncclComms", "nNcclComms", "_ZL18ncclLastProxyState", "ncclLastError")
CALL = r"(?:addr32 )?(?:call|bl) [0-9a-f]+ <_ZL?\d+"
EMULATED = r"(addr32 )?call [0-9a-f]|push %|j\w+ [0-9a-f]|(bl?|b\.\w+|[ct]bn?z|adrp?) "

Site = tuple[int, str, str | int]  # address, role, detail


def last_constant(code: list[Instruction], registers: tuple[str, str]) -> int:
    pattern = rf"mov \$(\w+),{registers[0]}$|mov {registers[1]}, #(\w+)"
    for _, text in reversed(code):
        if found := re.match(pattern, text):
            return int(found[1] or found[2], 0)
        if re.fullmatch(rf"xor {registers[0]},{registers[0]}", text):
            break
    return 0


def first_emulated(code: list[Instruction]) -> int:
    """NVIDIA's public calls leave their arguments alone up to there."""
    return next(address for address, text in code if re.match(EMULATED, text))


def expected_sites(functions: dict[str, list[Instruction]]) -> set[Site]:
    sites: set[Site] = set()
    callees = re.compile(rf"{CALL}({'|'.join([*HOOKS, *CALLEES])})")
    for symbol, code in functions.items():
        if symbol == "_Z17ncclProxyProgressPv":
            sites.add((code[0].address, "thread-start", 0))
        if (public := re.fullmatch(r"p?nccl(\w+?)(Config)?", symbol)) and public[1] in PUBLIC:
            sites.add((first_emulated(code), "collective", PUBLIC[public[1]]))
        for index, (address, text) in enumerate(code):
            if not (call := callees.match(text)):
                continue
            if call[1] in CALLEES:
                sites.add((address, CALLEES[call[1]], 0))
                continue
            registers, states = HOOKS[call[1]]
            if (state := last_constant(code[:index], registers)) in states:
                sites.add((address, "edge", EDGES[states.index(state)]))
    return sites


def disagreements(plan: Plan, library: Path, arch: str) -> list[str]:
    """The library must have its symbols."""
    functions = disassemble(library, arch)
    planned = {(site["address"], site["role"], site["detail"]) for site in plan["sites"]}
    expected = expected_sites(functions)
    found = [f"not planned: {site}" for site in expected - planned]
    found += [f"not expected: {site}" for site in planned - expected]

    text_at = dict(instruction for code in functions.values() for instruction in code)
    for site in plan["sites"]:
        if site["emulated"] != bool(re.match(EMULATED, text_at.get(site["address"], ""))):
            found.append(f"wrong about emulation: {site}")
    symbols = re.findall(r"^(\w+) \w (\w+)$", binutil(arch, "nm", library), re.M)
    addresses = {name: int(address, 16) for address, name in symbols}
    if plan["globals"] != [addresses.get(name, 0) for name in GLOBALS]:
        found.append(f"wrong globals: {plan['globals']}")
    return found
