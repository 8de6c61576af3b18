"""What a rig job says of itself, in the memory that it shares and the plugin's reports."""

import ctypes
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any


def _integers(names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_int64) for name in names.split()]


# These four mirror tests/rig/common/control.h.
class _CommState(ctypes.Structure):
    _fields_ = [
        ("address", ctypes.c_uint64),
        ("hash", ctypes.c_uint64),
        *_integers("rank size progress"),
    ]


class _Issued(ctypes.Structure):
    _fields_ = [
        ("op", ctypes.c_char * 24),
        ("type", ctypes.c_char * 16),
        *_integers("comm calls bytes"),
    ]


class _RankState(ctypes.Structure):
    _fields_ = [
        *_integers("pid loaders forks ended reached held paused_at in_call"),
        *_integers("called completed wrong moves first_ns last_ns"),
        ("loader_pids", ctypes.c_int64 * 64),
        ("comms", _CommState * 321),
        ("issued", _Issued * 2048),
    ]


class Control(ctypes.Structure):
    _fields_ = [
        *_integers("released pause pause_at stop healed mirrored_size launcher_pid version struck"),
        ("ranks", _RankState * 64),
    ]


@dataclass(frozen=True)
class Progress:
    """One rank's iterations begun by its CPU and completed by its GPU, and its wrong results."""

    called: int
    completed: int
    wrong: int


@dataclass(frozen=True)
class Comm:
    """A communicator as one rank has it. The hash is None for a library without DWARF.

    `progress_address` is that of the host's copy of the progress counters, or 0.
    """

    address: int
    hash: str | None
    rank: int
    size: int
    progress_address: int


@dataclass(frozen=True)
class Issued:
    """One rank's calls of one function (`op`, less its "nccl"), with nccl-tests' payload.

    `rank` is the rank in the job, and `comm` a place in the `comms` option.
    """

    rank: int
    comm: int
    op: str
    type: str
    calls: int
    bytes: int


@dataclass(frozen=True)
class Link:
    """A proxy thread's operations with one peer, "send" or "recv". Ranks are the communicator's.

    Bytes and times are those of the operations that stopped.
    """

    comm: str
    rank: int
    peer: int
    direction: str
    starts: int
    stops: int
    bytes: int
    total_ns: int
    max_ns: int


@dataclass(frozen=True)
class ProxyThread:
    """What the profiler plugin saw of one progress thread. Ids are in the job's PID namespace."""

    rank: int
    pid: int
    tid: int
    # Edges. `resumed_active` counts the wake-ups that returned to the active state.
    idle: int
    active: int
    sleep: int
    wakeup: int
    append: int
    append_end: int
    resumed_active: int
    # CLOCK_MONOTONIC at its first and last edge, and how the time between them was spent.
    first_ns: int
    last_ns: int
    idle_ns: int
    active_ns: int
    sleep_ns: int
    append_ns: int
    links: list[Link]

    @property
    def ops(self) -> int:
        return sum(link.stops for link in self.links)


@dataclass(frozen=True)
class Result:
    """An ended job. `rate` is rank 0's iterations a second after its first, which connects."""

    version: int
    progress: list[Progress]
    comms: list[list[Comm]]
    issued: list[Issued]
    plugin: list[ProxyThread]
    rate: float | None

    @property
    def iterations(self) -> int:
        return min(rank.completed for rank in self.progress)


def ranks_of(control: Control) -> list[Any]:
    return [state for state in control.ranks if state.pid]


def progress_of(control: Control) -> list[Progress]:
    return [Progress(state.called, state.completed, state.wrong) for state in ranks_of(control)]


def comms_of(control: Control) -> list[list[Comm]]:
    return [
        [
            Comm(
                comm.address,
                f"{comm.hash:016x}" if comm.hash else None,
                comm.rank,
                comm.size,
                comm.progress,
            )
            for comm in state.comms
            if comm.size
        ]
        for state in ranks_of(control)
    ]


def issued_of(control: Control) -> list[Issued]:
    return [
        Issued(rank, entry.comm, entry.op.decode(), entry.type.decode(), entry.calls, entry.bytes)
        for rank, state in enumerate(ranks_of(control))
        for entry in state.issued
        if entry.calls
    ]


def read_result(folder: Path) -> Result:
    """Reads what an ended job left in its `state` folder."""
    control = Control.from_buffer_copy((folder / "control").read_bytes())
    threads = []
    for rank in range(len(ranks_of(control))):
        report = folder / f"plugin.{rank}"
        for line in report.read_text().splitlines() if report.exists() else []:
            fields = json.loads(line)
            links = [Link(**link) for link in fields.pop("links")]
            threads.append(ProxyThread(rank=rank, links=links, **fields))
    first = control.ranks[0]
    span = first.last_ns - first.first_ns
    rate = (first.completed - 1) * 1e9 / span if span else None
    return Result(
        control.version, progress_of(control), comms_of(control), issued_of(control), threads, rate
    )
