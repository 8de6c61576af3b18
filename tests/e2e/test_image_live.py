"""The layout that was derived from code, tried on a running job."""

import rig
import wheels
from libraries.plans import plan

# These differ from run to run, or say where a thread happens to be.
UNSTABLE = {"COMM_HASH", "COMM_BOOTSTRAP_MAGIC", "ARGS_IDLE"}
POINTER = "a pointer"


def read_stuck_rank(library):
    """Every scalar that rank 1 has while it waits for rank 2, by the way that leads to it."""
    layout = plan(library)["layout"]
    values = {}
    with rig.Job(library, ranks=3, size=3 << 16, hang=(2, 5), **rig.SOCKET_RING) as job:
        job.wait_stuck()
        with open(f"/proc/{job.pids[1]}/mem", "rb", buffering=0) as memory:

            def read(address, size):
                memory.seek(address)
                return int.from_bytes(memory.read(size), "little")

            def get(base, name):
                return read(base + layout[name][0], layout[name][1])

            def note(where, struct, base):
                for name, (_, size) in layout.items():
                    if name.startswith(f"{struct}_") and size <= 8 and name not in UNSTABLE:
                        value = get(base, name)
                        values[where, name] = POINTER if 1 << 32 < value < 1 << 52 else value

            comm = job.comms()[1][0].address
            proxy, shared = get(comm, "COMM_PROXY"), get(comm, "COMM_SHARED")
            assert get(proxy, "PROXY_COMM") == get(shared, "SHARED_OWNER") == comm
            assert get(shared, "SHARED_PROXY") == proxy
            for struct, base in ("COMM", comm), ("PROXY", proxy), ("SHARED", shared):
                note("", struct, base)
            values["", "COMM_SEQUENCE"] = get(comm, "COMM_SEQUENCE")
            for channel in range(get(comm, "COMM_CHANNEL_COUNT")):
                at = comm + layout["COMM_CHANNELS"][0] + channel * layout["CHANNEL"][1]
                note(channel, "CHANNEL", at)

            args = get(proxy, "PROXY_ACTIVE")
            while args:
                sub = args + layout["ARGS_SUBS"][0]
                connection = get(sub, "SUB_CONNECTION")
                resources = get(connection, "CONNECTION_RESOURCES")
                side = "SEND" if get(connection, "CONNECTION_SEND") else "RECV"
                where = side, get(sub, "SUB_CHANNEL")
                parts = {"ARGS": args, "SUB": sub, "CONNECTION": connection, side: resources}
                for struct, base in parts.items():
                    note(where, struct, base)
                if side == "SEND":
                    # Records are recycled, and a send leaves this as the last receive did.
                    del values[where, "SUB_RECEIVED"]
                    flags = get(resources, "SEND_RECV_MEM")
                    note(where, "MEM", flags)
                    note(where, "FIFO", flags + layout["MEM_FIFO"][0] + layout["FIFO"][1])
                args = get(args, "ARGS_NEXT")
    return values


def test_the_newest_release_reads_like_the_last_one_with_dwarf(root):
    derived = read_stuck_rank(wheels.nccl_library(wheels.TESTED[-1]))
    assert derived["", "COMM_RANK"] == 1 and derived["", "COMM_RANKS"] == 3
    assert derived["", "COMM_END_MAGIC"] == 0x0280028002800280
    assert derived[("SEND", 0), "SEND_REMOTE_RANK"] == 2
    assert derived[("RECV", 0), "RECV_REMOTE_RANK"] == 0
    assert derived[("RECV", 0), "SUB_RECEIVED"] == 4
    assert derived == read_stuck_rank(wheels.nccl_library(rig.LAST_WITH_DWARF))
