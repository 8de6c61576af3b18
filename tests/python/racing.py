"""Calls and returns at full speed. It first prints every stack that it can have.

Those come from Python's own profile hook, in a round that takes every path. Functions of one size
take turns in the same place, so that a torn read would pair a caller with the wrong callee.
"""

import json
import sys


def left_leaf(x):
    return x


def right_leaf(x):
    return x


def left(x):
    return left_leaf(x)


def right(x):
    return right_leaf(x)


def left_numbers():
    yield left(1)
    yield left_leaf(2)


def right_numbers():
    yield right(1)
    yield from left_numbers()


async def awaited():
    return right(1)


async def awaiting():
    await awaited()
    left(1)


class Thing:
    def __init__(self):
        left(1)

    @property
    def size(self):
        return right(1)

    def __getitem__(self, index):
        return left_leaf(index)

    def __del__(self):
        right_leaf(1)


def failing():
    raise ValueError(left(1))


def closing(x):
    def inner():
        return right(x)

    return inner()


def descend(depth):
    return descend(depth - 1) if depth else left(1)


def through_c():
    max(1, 2, key=left)
    max(1, 2, key=right)
    sum(left_numbers())
    sum(right_numbers())


def through_objects():
    thing = Thing()
    left(thing.size)
    right(thing[1])
    del thing


def through_generators():
    for _ in left_numbers():
        right(1)
    for _ in right_numbers():
        left(1)
    try:
        awaiting().send(None)
    except StopIteration:
        right(1)


def short_lived():
    """Each code object is freed at once, and the next takes its address."""
    exec(LEFT.replace(co_name="short_left"))
    exec(RIGHT.replace(co_name="short_right"))


LEFT, RIGHT = compile("left(1)", "left", "exec"), compile("right(1)", "right", "exec")


def one_round():
    left(1)
    right(1)
    through_c()
    through_objects()
    through_generators()
    closing(1)
    descend(3)
    short_lived()
    try:
        failing()
    except ValueError:
        right(1)


def record(frame, event, _):
    if event == "call":
        callers, name = [], frame.f_code.co_name
        numbers = {line or 0 for _, _, line in frame.f_code.co_lines()}
        lines[name] = sorted(numbers | {frame.f_code.co_firstlineno})
        while (frame := frame.f_back).f_code.co_name != "<module>":
            callers.append([frame.f_code.co_name, frame.f_lineno])
        possible.append([name, callers])


possible, lines = [], {}
sys.setprofile(record)
one_round()
sys.setprofile(None)
print(json.dumps({"possible": possible, "lines": lines}), flush=True)
while True:
    one_round()
