"""What a library's witnesses show (user/backends/nccl/witnesses.h), and which members that is."""

import subprocess
from collections import Counter, defaultdict
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import tool

from libraries.plans import Layout


class Kind(IntEnum):
    """As enum use_kind in user/elf/usage.h."""

    NONE = 0
    ARGUMENT = 1
    MEMBER = 2
    PART = 3
    ADDRESS = 4
    STRIDE = 5
    CONSTANT = 6


class Use(NamedTuple):
    kind: int
    base: int
    number: int
    size: int


class Sighting(NamedTuple):
    key: int
    use: int
    function: int
    trait: int
    kind: int  # enum trait_kind


@dataclass
class Testimony:
    witnesses: list[set[str]]  # of each use
    uses: list[Use]
    sightings: list[Sighting]


# The structs that some witnesses take as their first arguments. A field's name starts with that of
# its struct. A witness comes before those that may be inlined in it.
ARGUMENTS = {
    "ncclProxyProgress": "PROXY",
    "ncclProxyService": "PROXY",
    "ncclProxyOpToArgs": "POST ARGS",
    "printProxyOp": "ARGS",
    "ncclProfilerStartProxyOpEvent": "- ARGS",
    "ncclProfilerRecordProxyOpEventState": "- ARGS",
    "CommCheck": "COMM",
    "uploadProxyOps": "COMM",
    "hostStreamPlanTask": "COMM",
    "reclaimPlan": "COMM",
    "collNetSendProgress": "PROXY ARGS",
    "collNetRecvProgress": "PROXY ARGS",
    **{f"{way}ProxyProgress": "PROXY ARGS" for way in ("send", "recv")},
    **{
        f"{way}Proxy{step}": "CONNECTION PROXY"
        for way in ("send", "recv")
        for step in ("Setup", "Connect", "Free")
    },
}
# A struct that a witness makes for itself: it is what has all these members set or read.
MADE = {
    "proxyConnInit": "CONNECTION_SEND CONNECTION_TRANSPORT",
    "ncclProxyProgressCreate": "PROXY_THREAD PROXY_PROGRESS",
    "ncclProxyProgressDestroy": "PROXY_THREAD PROXY_STOP",
    "sendProxySetup": "SEND_REMOTE_RANK SEND_NET_DEV",
    "recvProxySetup": "RECV_REMOTE_RANK RECV_NET_DEV",
    "scheduleCollTasksToPlan": "POST_CHANNEL_SIZE POST_LOOP_SIZE",
}
POINTS_TO = {
    "COMM_PROXY": "PROXY",
    "COMM_SHARED": "SHARED",
    "SHARED_PROXY": "PROXY",
    "PROXY_ACTIVE": "ARGS",
    "PROXY_RECYCLED": "ARGS",
    "ARGS_NEXT": "ARGS",
    "ARGS_NEXT_PEER": "ARGS",
    "POST_CONNECTION": "CONNECTION",
    "SUB_CONNECTION": "CONNECTION",
    "SEND_RECV_MEM": "MEM",
}
# The code reaches an element's members through the struct that holds the array.
ELEMENTS = {"SUB": "ARGS_SUBS", "CHANNEL": "COMM_CHANNELS", "FIFO": "MEM_FIFO"}
UNMISTAKABLE = 10_000  # an offset above this is no other struct's, and so shows its pointer's type


def read(library: Path) -> Testimony:
    program = tool.BUILD / "scripts/libraries/testimony"
    functions, uses, sightings = subprocess.check_output([program, library], text=True).split(
        "\n\n"
    )
    testimony = Testimony(
        [],
        [Use(*map(int, line.split())) for line in uses.splitlines()],
        [Sighting(*map(int, line.split())) for line in sightings.splitlines()],
    )
    for name, first, count in map(str.split, functions.splitlines()):
        if int(first) == len(testimony.witnesses):
            testimony.witnesses += [set()] * int(count)
        if int(count):
            testimony.witnesses[int(first)].add(name)
    return testimony


def struct_of(field: str) -> str:
    """The struct through a pointer to which the code reaches the field."""
    name = field.split("_")[0]
    return ELEMENTS.get(name, name).split("_")[0]


def numbers(layout: Layout) -> dict[str, int]:
    """What the code has for each field: a struct's size, or an offset from such a pointer."""
    found = {}
    for field, (offset, size) in layout.items():
        struct, _, member = field.partition("_")
        start = layout[ELEMENTS[struct]][0] if struct in ELEMENTS else 0
        found[field] = start + offset if member else size
    return found


def fits(use: Use, field: str, size: int) -> bool:
    """Whether a use that has the field's number is of the kind that shows this field."""
    if "_" not in field:
        return use.kind == Kind.STRIDE or (use.kind == Kind.CONSTANT and field not in ELEMENTS)
    if use.kind == Kind.ADDRESS or field == "PROXY_PROGRESS":  # whose first member may change
        return use.kind == Kind.ADDRESS
    if use.kind == Kind.MEMBER:
        return use.size == size or size > 8  # an array starts with its first element
    return use.kind == Kind.PART


def is_size(use: Use, field: str) -> bool:
    """A struct's size is told by its number alone, as when it is allocated."""
    return "_" not in field and (use.kind == Kind.CONSTANT or use.number > UNMISTAKABLE)


def label(testimony: Testimony, layout: Layout) -> dict[int, list[str]]:
    """The fields that each use is of, by following the types of pointers."""
    with_number = defaultdict(list)
    for field, number in numbers(layout).items():
        with_number[number].append(field)
    possible = {
        index: fields
        for index, use in enumerate(testimony.uses)
        if (fields := [f for f in with_number.get(use.number, ()) if fits(use, f, layout[f][1])])
    }
    # A copy of just one member has no parts.
    whole = {(u.base, u.number) for i in possible if (u := testimony.uses[i]).kind == Kind.MEMBER}
    for index in list(possible):
        if (use := testimony.uses[index]).kind == Kind.PART and (use.base, use.number) in whole:
            del possible[index]
    reached: dict[int, set[str]] = defaultdict(set)
    for index, fields in possible.items():
        reached[testimony.uses[index].base].update(fields)

    types: dict[int, str] = {}
    labels: dict[int, list[str]] = {}
    for index, use in enumerate(testimony.uses):  # a pointer comes before what it points to
        labels[index] = [
            field
            for field in possible.get(index, ())
            if struct_of(field) == types.get(use.base) or is_size(use, field)
        ]
        types[index] = type_of(
            use, testimony.witnesses[index], labels[index], reached.get(index, set()), layout
        )
    return {index: fields for index, fields in labels.items() if fields}


def type_of(
    use: Use, witnesses: set[str], fields: list[str], reached: set[str], layout: Layout
) -> str:
    """What a value points to, given the fields that it is and those that it may lead to."""
    if use.kind == Kind.ARGUMENT:
        taken = next((ARGUMENTS[name] for name in ARGUMENTS if name in witnesses), "").split()
        if use.number < len(taken):
            return taken[use.number]
    for field in fields if use.kind == Kind.MEMBER else ():
        if field == "CONNECTION_RESOURCES":
            return next((n[:4].upper() for n in witnesses if n.startswith(("send", "recv"))), "")
        if field in POINTS_TO:
            return POINTS_TO[field]
    for name, made in MADE.items() if reached else ():
        if name in witnesses and reached.issuperset(made.split()):
            return struct_of(made)
    large = Counter(struct_of(f) for f in sorted(reached) if layout[f][0] > UNMISTAKABLE)
    return large.most_common(1)[0][0] if large else ""
