"""Runs `ncclbpf serve` and reads its metrics, for the tests, the benchmark and the soak."""

import json
import os
import re
import signal
import subprocess
import tempfile
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import tool

_SAMPLE = re.compile(r"^(\w+)(?:\{(.*)\})? (\S+)$", re.MULTILINE)
_LABEL = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*")')
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(url: str) -> str:
    with _DIRECT.open(url, timeout=60) as answer:
        return str(answer.read().decode())


@dataclass(frozen=True)
class Sample:
    name: str
    labels: dict[str, str]
    value: float


class Metrics:
    """One scrape. Names are given without `ncclbpf_`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.samples = [
            Sample(
                name.removeprefix("ncclbpf_"),
                {key: json.loads(quoted) for key, quoted in _LABEL.findall(labels)},
                float(value),
            )
            for name, labels, value in _SAMPLE.findall(text)
        ]

    def select(self, name: str, **labels: object) -> list[Sample]:
        wanted = {key: str(value) for key, value in labels.items()}.items()
        return [s for s in self.samples if s.name == name and wanted <= s.labels.items()]

    def sum(self, name: str, **labels: object) -> float:
        return sum(sample.value for sample in self.select(name, **labels))


class Exporter:
    """A running `serve` on a free port of loopback. Leaving the `with` block kills it."""

    def __init__(
        self,
        *arguments: object,
        listen: str | None = "127.0.0.1:0",
        prefix: Sequence[object] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        command = [
            *prefix,
            tool.NCCLBPF,
            "serve",
            *(["--listen", listen] if listen else []),
            *arguments,
        ]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), stderr=log, env={**os.environ, **(env or {})}
            )
        try:
            self.address: str = tool.wait_until(self._find_address, "serve to listen")
        except BaseException:
            self.__exit__()
            raise

    def _find_address(self) -> str:
        assert self.process.poll() is None, f"serve ended:\n{self.messages()}"
        return "".join(re.findall(r"serving http://(\S+)/metrics\n", self.messages()))

    def __enter__(self) -> "Exporter":
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()

    def messages(self) -> str:
        return self._log.read_text()

    def get(self, path: str) -> str:
        return get(f"http://{self.address}{path}")

    def scrape(self) -> Metrics:
        return Metrics(self.get("/metrics"))

    def scrape_until(
        self, condition: Callable[[Metrics], object], what: str, timeout: float = 60
    ) -> Metrics:
        def matching() -> list[Metrics]:
            return [metrics] if condition(metrics := self.scrape()) else []

        return tool.wait_until(matching, what, timeout)[0]

    def wait_probed(self, pids: Sequence[int]) -> None:
        """Waits until each of these processes has had its probes in."""
        self.scrape_until(
            lambda m: all(m.sum("covered_seconds_total", pid=pid) for pid in pids), "the probes"
        )

    def stop(self) -> int:
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)
