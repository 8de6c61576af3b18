"""usage: python -m pythons [READINGS]

Checks the first and a recent release of each CPython, and races each with that many readings.
"""

import sys

from pythons import builds, checks, reading, table


def check(name: str, build: str, count: int) -> bool:
    python = builds.program(build)
    assert table.row(name, builds.headers(build)) in table.TABLE.read_text(), "the layout differs"
    checks.stacks(python)
    if not name.endswith("t"):  # py-spy fails on those, or gives wrong lines
        checks.py_spy(python)
    checks.subinterpreter(python)
    checks.fork_in_container(python)
    race = reading.race(python, running=count, stopped=count // 4)
    figures = f"{race.readings:,} readings, {race.torn} torn, {len(race.impossible)} impossible"
    print(f"Python {build:<32} stacks are right; at full speed, {figures}", flush=True)
    for thread in race.impossible[:3]:
        print(f"  {thread}")
    return not race.impossible


def main(count: int) -> int:
    if not builds.can_fetch():
        print("Python's releases are not checked: micromamba is not installed")
        return 0
    every = [*builds.FIRST.items(), *builds.PINNED.items()]
    return int(not all([check(name, build, count) for name, build in sorted(every)]))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 4000))
