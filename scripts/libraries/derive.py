"""The layout of a release without debug information, from its code and an older release's layout.

A witness of a member is a function that, in NCCL's source, uses it. The two builds of that
function are aligned instruction by instruction. If every instruction that has the member's old
offset has one and the same number in the new build, that number is its new offset. A member with
no such evidence, or with conflicting evidence, is left out.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path

from libraries.listing import Instruction, disassemble
from libraries.plans import Layout
from libraries.witnesses import ELEMENTS, WITNESSES

SHORTEST_MATCH = 3  # instructions in a row
STRIDE = 1 << 70  # added to the step of an array index, so as not to take it for an offset
NUMBER = r"-?(?:0x[0-9a-f]+|\d+)"

# An instruction without its registers and numbers, and the offsets or sizes that it may hold.
Shape = tuple[str, list[int]]


def plain_name(symbol: str) -> str:
    mangled = re.match(r"_ZL?(\d+)(.*)", symbol)
    return mangled[2][: int(mangled[1])] if mangled else re.split(r"[.#]", symbol)[0]


def shapes_x86(code: list[Instruction]) -> Iterator[Shape]:
    for _, text in code:
        text = text.partition(" #")[0]
        numbers = []
        if memory := re.search(rf"({NUMBER})?\(%(?!rsp|rip)", text):
            numbers = [int(memory[1] or "0", 0)]
            if text.startswith(("movups", "movdqu")):
                numbers.append(numbers[0] + 8)
        elif shift := re.match(rf"shl \$({NUMBER})", text):
            numbers = [STRIDE + (1 << int(shift[1], 0))]
        elif (constant := re.search(rf"\$({NUMBER})", text)) and int(constant[1], 0) > 1024:
            numbers = [int(constant[1], 0)]
        yield re.sub(rf"%\w+|{NUMBER}|[0-9a-f]+ <.*", "", text), numbers


def shapes_arm64(code: list[Instruction]) -> Iterator[Shape]:
    """An offset too large for an instruction is split; a register then holds the rest."""
    held: dict[str, int] = defaultdict(int)
    for _, text in code:
        text = text.partition(" //")[0]
        operation = text.split()[0]
        registers = re.findall(r"\b[xw](\d+)", text)
        constant = re.search(rf"#({NUMBER})(?:, lsl #(\d+))?", text)
        value = int(constant[1], 0) << int(constant[2] or 0) if constant else 0
        numbers, result = [], 0
        if memory := re.search(r"\[x(\d+)(?:, x(\d+)\])?", text):
            numbers = [held[memory[1]] + held[memory[2]] + value]
            if operation in ("ldp", "stp") or " q" in text:
                numbers.append(numbers[0] + (4 if " w" in text else 8))
        elif operation in ("add", "mov", "movk") and "sp" not in text:
            sources = registers if operation == "movk" else registers[1:]
            result = value + sum(held[register] for register in sources)
            numbers = [result] if result > (0 if operation == "add" else 1024) else []
        if registers and not re.match(r"st|cb|tb|c?cm|tst", operation):
            held[registers[0]] = result if result >= 4096 else 0
        yield re.sub(rf"\b([xwqd])\d+|,? #{NUMBER}|[0-9a-f]+ <.*", r"\1", text), numbers


def witness_shapes(library: Path, arch: str) -> dict[str, list[Shape]]:
    """Functions that share a name are joined, shortest first: the order of linking varies."""
    shapes = shapes_x86 if arch == "x86_64" else shapes_arm64
    functions: dict[str, list[Shape]] = defaultdict(list)
    for symbol, code in sorted(disassemble(library, arch).items(), key=lambda item: len(item[1])):
        if plain_name(symbol) in WITNESSES and ".cold" not in symbol:
            functions[plain_name(symbol)] += list(shapes(code))
    return functions


def renumbering(old: list[Shape], new: list[Shape]) -> dict[int, set[int]]:
    """What each number of the old function has become in the new one."""
    became = defaultdict(set)
    matcher = SequenceMatcher(None, [s for s, _ in old], [s for s, _ in new], autojunk=False)
    for at_old, at_new, length in matcher.get_matching_blocks():
        for i in range(length if length >= SHORTEST_MATCH else 0):
            for before, after in zip(old[at_old + i][1], new[at_new + i][1], strict=False):
                became[before].add(after)
    return became


def establish(known: Layout, old: Path, new: Path, arch: str) -> dict[str, int]:
    """The new value of each term of WITNESSES that its witnesses agree on."""
    old_shapes, new_shapes = witness_shapes(old, arch), witness_shapes(new, arch)
    values = {name: offset for name, (offset, _) in known.items()}
    values |= {f"{name}.end": offset + size for name, (offset, size) in known.items()}
    values |= {f"{name}.stride": STRIDE + size for name, (_, size) in known.items()}
    claims: dict[str, set[int]] = defaultdict(set)
    for function, terms in WITNESSES.items():
        became = renumbering(old_shapes[function], new_shapes[function])
        for term in terms.split():
            if all(part in values for part in term.split("+")):
                numbers = became[sum(values[part] for part in term.split("+"))]
                claims[term] |= numbers if len(numbers) == 1 else set()
    found = {term: numbers.pop() for term, numbers in claims.items() if len(numbers) == 1}
    for term in list(found):
        outer, _, inner = term.partition("+")
        if inner and outer in found:
            found.setdefault(inner, found[term] - found[outer])
    return found


def derive_x86(known: Layout, old: Path, new: Path) -> Layout:
    found = establish(known, old, new, "x86_64")
    for element, array in ELEMENTS.items():
        length = known[array][1] // known[element][1]
        start = found.get(array, 0)
        if f"{array}.end" in found and (found[f"{array}.end"] - start) % length == 0:
            found[f"{element}.end"] = (found[f"{array}.end"] - start) // length
        elif array in found and f"{element}.stride" in found:
            found[f"{element}.end"] = found[f"{element}.stride"] - STRIDE
            found[f"{array}.end"] = start + length * found[f"{element}.end"]
    if "COMM_END_MAGIC" in found:
        found["COMM.end"] = found["COMM_END_MAGIC"] + known["COMM_END_MAGIC"][1]

    layout = {}
    for name, (offset, size) in known.items():
        # The alignment has compared the widths of scalars; anything larger must show its end.
        if size <= 8 and name in found:
            layout[name] = (found[name], size)
        elif f"{name}.end" in found and (name in found or not offset):
            layout[name] = (found.get(name, 0), found[f"{name}.end"] - found.get(name, 0))
    return layout


def derive_arm64(known: Layout, old: Path, new: Path, x86_old: Layout, x86_new: Layout) -> Layout:
    """Members move as on x86-64, unless a lock, whose size differs, came or went before them.

    This code aligns less well, so it only has to confirm that: in a struct that has changed, a
    member is kept if it, or a later one, is found where expected.
    """
    found = establish(known, old, new, "aarch64")
    expected = {
        name: (
            offset + x86_new[name][0] - x86_old[name][0],
            size + x86_new[name][1] - x86_old[name][1],
        )
        for name, (offset, size) in known.items()
        if name in x86_new
    }
    confirmed: dict[str, int] = defaultdict(int)  # by struct: up to which offset
    for name, (offset, size) in expected.items():
        struct = name.split("_")[0]
        if (size <= 8 and found.get(name) == offset) or found.get(f"{name}.end") == offset + size:
            confirmed[struct] = max(confirmed[struct], offset + size)
    for element, array in ELEMENTS.items():
        if array in expected and confirmed[array.split("_")[0]] >= sum(expected[array]):
            confirmed[element] = max(confirmed[element], expected[element][1])
    moved = {name.split("_")[0] for name in expected if expected[name] != known[name]}
    return {
        name: at
        for name, at in expected.items()
        if name.split("_")[0] not in moved or sum(at) <= confirmed[name.split("_")[0]]
    }
