"""Brings threads to rest in many kinds of place, and prints their stacks as Python gives them.

Its arguments: with "gil", the main thread then holds the GIL for good; with "fork", a child does
all this; and with "plain", the oddest threads are left out.
"""

import asyncio
import ctypes
import json
import os
import sys
import threading
import time

DEPTH = 3000
gate = threading.Lock()
gate.acquire()
arrived = set()


def rest():
    arrived.add(threading.get_ident())
    gate.acquire()


def numbers():
    yield rest()


def in_generators():
    def outer():
        yield from numbers()

    sum(outer())


def in_coroutines():
    async def inner():
        await asyncio.sleep(0)
        rest()

    async def outer():
        await inner()

    asyncio.run(outer())


class Resting:
    def __init__(self, really):
        if really:
            rest()


def in_specialised_code():
    """From 3.13, a constructor that is called often gets a hidden frame under it."""
    for turn in range(5000):
        Resting(turn == 4999)


def in_long_statement():
    return max(
        [0],
        [1],
        key=lambda _: [rest() for _ in "a"],
    )


def descend(depth):
    return descend(depth - 1) if depth else rest()


class Text(str):
    """Its characters lie apart from it."""


def named(name, path, blank_lines=0):
    source = "def function():\n" + "\n" * blank_lines + "    rest()"
    exec(compile(source, "", "exec"), globals(), found := {})
    function = found["function"]
    qualified = {"co_qualname": name} if sys.version_info >= (3, 11) else {}
    function.__code__ = function.__code__.replace(co_name=name, co_filename=path, **qualified)
    return function


TARGETS = {
    "generators": in_generators,
    "coroutines": in_coroutines,
    "specialised": in_specialised_code,
    "long statement": in_long_statement,
    "latin-1": named("größe", "/données/modèle.py"),
    "two bytes": named("训练", "/数据/模型.py", blank_lines=70_000),
    "four bytes": named("𠮷野家", "/🚀/train.py"),
    "subclass": named(Text("of_a_subclass"), Text("/ünïcode/subclass.py")),
    "hostile": named("\x1b[2Jwipe", "/not-utf-8-\udcff" + "/long" * 400),
    "deep": lambda: descend(DEPTH),
}
PLAIN = ("generators", "coroutines", "long statement", "latin-1", "four bytes")


def frames_of(frame):
    while frame:
        yield frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back


def is_at_rest(thread):
    frame = sys._current_frames().get(thread.ident)
    return thread.ident in arrived and frame.f_lineno == rest.__code__.co_firstlineno + 2


def main():
    sys.setrecursionlimit(2 * DEPTH)
    threading.stack_size(64 << 20)
    names = PLAIN if "plain" in sys.argv else TARGETS
    threads = [threading.Thread(target=TARGETS[name], name=name) for name in names]
    for thread in threads:
        thread.start()
    while not all(map(is_at_rest, threads)):
        time.sleep(0.005)
    frames = sys._current_frames()
    code = in_long_statement.__code__
    report = {
        "pid": os.getpid(),
        "threads": {
            each.name: {"tid": each.native_id, "frames": list(frames_of(frames[each.ident]))}
            for each in threads
        },
        "code": id(code),
        "lines": [(start, line) for start, _, line in code.co_lines()],
        "code_size": len(code.co_code),
        "not_code": id(gate),
        "holds_gil": "gil" in sys.argv and getattr(sys, "_is_gil_enabled", lambda: True)(),
    }
    last_call = ctypes.PyDLL(None).pause if "gil" in sys.argv else gate.acquire
    print(json.dumps(report | {"last_line": sys._getframe().f_lineno + 1}), flush=True)
    last_call()


if "fork" in sys.argv and os.fork():
    os.wait()
main()
