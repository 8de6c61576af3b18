"""The faults that torch_rig.py can plant, and where each leaves its culprit."""

import ast
import re
from dataclasses import dataclass
from typing import TypedDict

from tool import ROOT

TRAINER = ROOT / "tests/torch"


class Frame(TypedDict):
    function: str
    file: str
    line: int


@dataclass(frozen=True)
class Fault:
    """`workload` is the one to plant it in, unless another is asked for; None is before any."""

    what: str
    workload: str | None = "mesh"
    heals: bool = True


FAULTS = {
    # These fit every workload but "loader".
    "sleep": Fault("sleeps in its loading function"),
    "spin": Fault("spins in Python"),
    "read": Fault("is blocked in read() on a FIFO"),
    "lock": Fault("waits for a lock that another of its threads holds"),
    "gpu": Fault("has a stalled GPU, and waits for it in .item()"),
    "gpu-upload": Fault("has a stalled GPU, and waits for it in .to(gpu) before its next call"),
    "exception": Fault("raises an exception, then calls destroy_process_group()", heals=False),
    "uncaught": Fault("raises an exception, and exits with no clean-up", heals=False),
    "segfault": Fault("reads address 0 in native code", heals=False),
    "leak": Fault("allocates until the OOM killer ends it", heals=False),
    # These need their workload.
    "gpu-ahead": Fault("has a stalled GPU; all CPUs are calls ahead, and outside CUDA", "ahead"),
    "worker": Fault("waits for a DataLoader worker that is blocked in read()", "loader"),
    "skip": Fault("leaves out a call of the default group", "metrics"),
    "extra": Fault("makes a call of the default group that no other rank makes", "metrics"),
    "late-group": Fault("sleeps before new_group()", "new-group"),
    "wrong-shape": Fault("passes a larger tensor", "all-reduce", heals=False),
    "other-collective": Fault("calls broadcast in place of all_reduce", "all-reduce", heals=False),
    "swap": Fault("uses two groups in the other order", "two-groups", heals=False),
    "send-send": Fault("is odd, and sends while its even peer does", "exchange", heals=False),
    # These are given to Job(), as `late`.
    "late-import": Fault("sleeps before `import torch`", None),
    "late-init": Fault("sleeps before init_process_group()", None),
}


def marked_frame(name: str, marker: str = "fault") -> Frame:
    """The line of the trainer whose comment names the fault, read from its source."""
    for path in sorted(TRAINER.glob("*.py")):
        source = path.read_text()
        for line, text in enumerate(source.splitlines(), 1):
            if (mark := re.search(f"  # {marker}: ([^#]*)", text)) and name in mark[1].split():
                around = [
                    node
                    for node in ast.walk(ast.parse(source))
                    if isinstance(node, ast.FunctionDef)
                    and node.lineno <= line <= (node.end_lineno or 0)
                ]
                return {"function": around[-1].name, "file": str(path), "line": line}
    raise KeyError(name)
