"""Runs `ncclbpf attach` beside a test or a benchmark, and reads its results."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tool
from tool import Record


class Attach:
    """A running `attach -j -v`. Leaving the `with` block kills it if it has not ended."""

    def __init__(
        self,
        *arguments: object,
        prefix: Sequence[object] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._out, self._err = Path(self._folder.name, "out"), Path(self._folder.name, "err")
        command = [*prefix, tool.NCCLBPF, "attach", "-j", "-v", *arguments]
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                list(map(str, command)), stdout=out, stderr=err, env={**os.environ, **(env or {})}
            )

    def __enter__(self) -> "Attach":
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()

    def messages(self) -> str:
        return self._err.read_text()

    def records(self, kind: str | None = None) -> list[Record]:
        """What it has printed so far."""
        return tool.records(self._out.read_text().rpartition("\n")[0], kind)

    def wait_until(self, condition: Callable[[], Any], what: str, timeout: float = 60) -> Any:
        def check() -> Any:
            ended = self.process.poll() is not None
            result = condition()
            assert result or not ended, f"attach ended before {what}:\n{self.messages()}"
            return result

        return tool.wait_until(check, what, timeout)

    def wait_ready(self) -> None:
        """Waits until it follows the target, which need not have a library yet."""
        self.wait_until(
            lambda: "tracing" in self.messages() or "waiting" in self.messages(), "its start"
        )

    def wait_armed(self, count: int) -> None:
        """Waits until this many libraries in processes have been armed."""
        self.wait_ready()
        self.wait_until(lambda: self.messages().count(": armed ") >= count, f"{count} armed")

    def wait(self, status: int = 0) -> list[Record]:
        """Waits for its end and gives its records."""
        assert self.process.wait(120) == status, self.messages()
        return self.records()

    def stop(self, status: int = 0, how: int = signal.SIGINT) -> list[Record]:
        self.process.send_signal(how)
        return self.wait(status)


def attach(*arguments: object, status: int | None = 0, **options: Any) -> list[Record]:
    """Runs `attach -j` to its end and gives its records."""
    return tool.records(tool.run("attach", "-j", *arguments, status=status, **options).stdout)


def select(records: list[Record], kind: str = "counter", **fields: object) -> list[Record]:
    return [r for r in records if r["type"] == kind and fields.items() <= r.items()]


def totals(records: list[Record], name: str, **fields: Any) -> list[Record]:
    return [r for r in select(records, name=name, **fields) if "pid" not in r]


def rows(records: list[Record], name: str, **fields: Any) -> list[Record]:
    return [r for r in select(records, name=name, **fields) if "pid" in r]


def total(records: list[Record], name: str, **fields: Any) -> Any:
    """The value of the one total that matches."""
    (record,) = totals(records, name, **fields)
    return record["value"]


def notes(records: list[Record]) -> str:
    return "\n".join(note["text"] for note in select(records, "note"))


def noted(records: list[Record], *codes: str) -> set[int | None]:
    """The pids that have a note with one of these codes; None stands for a note without a pid."""
    found = select(records, "note")
    assert all("code" in note for note in found), f"a note has no code: {found}"
    return {note.get("pid") for note in found if note["code"] in codes}


def descriptors(pid: int) -> dict[int, str]:
    """The fdinfo of each open descriptor, less those that are closed while they are listed."""
    found = {}
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found[int(path.name)] = path.read_text()
    return found


@contextlib.contextmanager
def cgroup(controller: str = "cpu") -> Iterator[tuple[Path, list[object]]]:
    """A new cgroup that has the controller; gives its folder and the prefix that enters it."""
    root = Path("/sys/fs/cgroup")
    if (root / "cgroup.controllers").exists():
        (root / "cgroup.subtree_control").write_text(f"+{controller}")
    else:
        own = re.search(
            rf"[:,]{controller}(?:,[^:]*)?:/(.*)", Path("/proc/self/cgroup").read_text()
        )
        root = root / controller / (own[1] if own else "")  # so that its limits still hold
    folder = Path(tempfile.mkdtemp(prefix="ncclbpf-test-", dir=root))

    def remove() -> bool:
        with contextlib.suppress(OSError):
            for path, _, _ in os.walk(folder, topdown=False):
                os.rmdir(path)
        return not folder.exists()

    try:
        yield folder, ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', folder]
    finally:
        tool.wait_until(remove, f"{folder} to empty")
