"""One measured figure, against its target."""

from dataclasses import dataclass


@dataclass
class Row:
    name: str
    value: float
    unit: str
    limit: float | None = None  # the most that meets the target
    note: str = ""

    def met(self) -> bool:
        return self.limit is None or self.value <= self.limit

    def __str__(self) -> str:
        verdict = "ok" if self.met() else "MISSED"
        target = "" if self.limit is None else f"<= {self.limit:g} {verdict}"
        figure = f"{self.value:10,.2f} {self.unit:<6}"
        return f"  {self.name:<58}{figure} {target:<16}{self.note}".rstrip()
