"""A library as objdump sees it: a second opinion, since ncclbpf decodes with capstone."""

import re
from pathlib import Path
from typing import NamedTuple

from libraries.plans import binutil


class Instruction(NamedTuple):
    address: int
    text: str  # such as "call 1379e0 <_Z3fooi>", with single blanks


def disassemble(library: Path, arch: str) -> dict[str, list[Instruction]]:
    """By symbol. Static functions that share a name get "#2", "#3" and so on."""
    functions: dict[str, list[Instruction]] = {}
    text = binutil(arch, "objdump", "-d", "-j", ".text", "--no-show-raw-insn", library)
    for symbol, body in re.findall(r"^[0-9a-f]+ <(.*)>:\n((?: .*\n)*)", text, re.M):
        name, copy = symbol, 1
        while name in functions:
            copy += 1
            name = f"{symbol}#{copy}"
        lines = (line.partition(":") for line in body.splitlines())
        functions[name] = [
            Instruction(int(at, 16), " ".join(rest.split())) for at, _, rest in lines
        ]
    return functions
