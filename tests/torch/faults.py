"""Faults that the job plants in a running rank, and their ends.

A comment `# fault: NAME` marks the line at which the culprit's main thread then stays.
"""

import contextlib
import ctypes
import os
import signal
import threading
import time

import harness

FOR_EVER = 10**6
_remedies = []
shard_lock = threading.Lock()


class Healed(Exception):
    pass


def is_planted(name):
    """Whether this step has the fault, in any rank."""
    return harness.orders["fault"] == name and harness.orders["fault_step"] == harness.step


def strikes(name):
    """Whether this rank is to have the fault now."""
    if struck := is_planted(name) and harness.orders["culprit"] == harness.rank:
        harness.control.struck = 1
    return struck


def on_heal(remedy):
    _remedies.append(remedy)


@harness.request
def heal():
    while _remedies:
        _remedies.pop()()


def _raise_healed(*_):
    raise Healed


def until_healed():
    """Healing ends the block with a signal, so that it may be one endless call."""
    signal.signal(signal.SIGUSR1, _raise_healed)
    on_heal(lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1))
    return contextlib.suppress(Healed)


def stall_gpu():
    """Stops the default stream, after what it holds now."""
    harness.native.rank_stall_gpu(None)
    on_heal(harness.native.rank_release_gpu)


def open_empty_shard():
    """Opens a FIFO with a writer that never writes, as a file on a dead server would be."""
    return os.open(harness.folder / "shard-0412.bin", os.O_RDWR)


def hold_shard_lock():
    """Starts a thread that keeps the lock until the fault is healed."""
    taken, healed = threading.Event(), threading.Event()

    def write_checkpoint():
        with shard_lock:
            taken.set()
            healed.wait()

    threading.Thread(target=write_checkpoint, name="checkpoint").start()
    taken.wait()
    on_heal(healed.set)


def read_shard():
    """The faults of a rank's input, any of which keeps it from its next collective."""
    if strikes("sleep"):
        with until_healed():
            time.sleep(FOR_EVER)  # fault: sleep
    if strikes("spin"):
        with until_healed():
            while True: pass  # fault: spin  # noqa: E701  # fmt: skip
    if strikes("read"):
        with until_healed(), open(open_empty_shard(), "rb", buffering=0) as shard:
            shard.read(1)  # fault: read
    if strikes("lock"):
        hold_shard_lock()
        shard_lock.acquire()  # fault: lock
        shard_lock.release()
    if strikes("exception") or strikes("uncaught"):
        raise ValueError("a planted fault: the shard is corrupt")  # fault: uncaught
    if strikes("segfault"):
        ctypes.string_at(0)  # fault: segfault
    if strikes("leak"):
        kept = []
        while True: kept.append(b"x" * 2**22); time.sleep(0.02)  # fault: leak  # noqa: E701, E702  # fmt: skip
