"""Jobs whose NCCL or RCCL has no known layout."""

import contextlib
import json

import rig
import tool
from driven import ROCM, Driven

WAIT = 1


@contextlib.contextmanager
def rccl_ranks(*words, command=(ROCM / "rccl_driver",), env=None, rank_env=None, world=None):
    """A process for each word of rccl_driver.c; None rests outside RCCL and HIP.

    Those that are to join, and all if any is, start without a communicator. With `world=0` no
    launcher has numbered them.
    """
    with contextlib.ExitStack() as stack:
        ranks = []
        for rank, word in enumerate(words):
            told = {"RANK": str(rank), "WORLD_SIZE": str(world or len(words))}
            told |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
            own = {**({} if world == 0 else told), **(env or {}), **(rank_env or {}).get(rank, {})}
            options = ["--no-comm"] if "Join" in words else []
            ranks.append(stack.enter_context(Driven(*command, *options, env=own)))
            ranks[-1].do(*([word] if word else []))
        yield [rank.pid for rank in ranks]


def as_rccl(nccl, folder):
    """NVIDIA's library, stripped and with RCCL's banner, for which no layout is built in."""
    library = rig.stripped_copy(nccl, folder)
    library.write_bytes(library.read_bytes().replace(b"NCCL version", b"RCCL version"))
    return library


def snapshot(pids):
    """A busy machine can keep the watch of a CPU from its end, so that is tried again."""
    for wait in WAIT, 2 * WAIT, 4 * WAIT:
        taken = tool.run("snapshot", "-w", wait, "-p", ",".join(map(str, pids))).stdout
        if "launches-unseen" not in taken and "stack-unread" not in taken:
            break
    return taken


def diagnose(taken, status=3):
    (verdict,) = tool.records(
        tool.run("diagnose", "-j", "-", input=taken, status=status).stdout, "verdict"
    )
    return verdict


def named(verdict, key="pid"):
    return tuple([who.get(key) for who in verdict[role]] for role in ("culprits", "candidates"))


def without_layout(taken):
    """The snapshot as it would be had its NCCL's layout not been known."""
    kept = [record for record in tool.records(taken) if record["type"] not in ("comm", "link")]
    for record in kept:
        if record["type"] == "process" and record["records"]:
            record |= {"records": 0, "problem": "no layout", "problem_code": "no-layout"}
        if record["type"] == "group":
            record.pop("comm", None)
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in kept)
