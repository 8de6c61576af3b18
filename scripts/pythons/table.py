"""Writes user/backends/python/layout_table.inc by compiling each release's own headers."""

import re
import struct
import subprocess
import tempfile
import textwrap
from collections.abc import Sequence
from pathlib import Path

from tool import ROOT

from pythons import builds

TABLE = ROOT / "user/backends/python/layout_table.inc"
HEADING = "/* Written by `make python-table`. layout.c says what these mean. */\n"
MARK = b"layout-of-cpython-starts-after:\0"

# For each field, from which minor version on it is where. TYPE.MEMBER is a member, and a type alone
# gives its size as the offset. After "@" comes its entry in _Py_DebugOffsets, from 3.13 on.
FIELDS: dict[str, dict[int, str | None]] = {
    "RUNTIME_INTERPRETERS": {
        10: "_PyRuntimeState.interpreters.head @runtime_state.interpreters_head"
    },
    "RUNTIME_GIL": {10: "_PyRuntimeState.ceval.gil", 12: None},
    "INTERPRETER_NEXT": {10: "PyInterpreterState.next @interpreter_state.next"},
    "INTERPRETER_THREADS": {
        10: "PyInterpreterState.tstate_head",
        11: "PyInterpreterState.threads.head @interpreter_state.threads_head",
    },
    "INTERPRETER_GIL": {12: "PyInterpreterState.ceval.gil @interpreter_state.ceval_gil"},
    "INTERPRETER_GC": {10: "PyInterpreterState.gc @interpreter_state.gc"},
    "GC_COLLECTING": {10: "Gc.collecting @gc.collecting"},
    "GIL_HOLDER": {10: "Gil.last_holder"},
    "GIL_LOCKED": {10: "Gil.locked"},
    "THREAD_PREVIOUS": {10: "PyThreadState.prev @thread_state.prev"},
    "THREAD_NEXT": {10: "PyThreadState.next @thread_state.next"},
    "THREAD_INTERPRETER": {10: "PyThreadState.interp @thread_state.interp"},
    "THREAD_PTHREAD": {10: "PyThreadState.thread_id @thread_state.thread_id"},
    "THREAD_TID": {11: "PyThreadState.native_thread_id @thread_state.native_thread_id"},
    "THREAD_SERIAL": {
        10: "PyThreadState.id",
        13: "PyThreadState.native_thread_id @thread_state.native_thread_id",
    },
    "THREAD_FRAME": {
        10: "PyThreadState.frame",
        11: None,
        13: "PyThreadState.current_frame @thread_state.current_frame",
    },
    "THREAD_CFRAME": {10: "PyThreadState.cframe", 13: None},
    "THREAD_STACK_TOP": {11: "PyThreadState.datastack_top", 13: None},
    "THREAD_STACK_END": {11: "PyThreadState.datastack_limit", 13: None},
    "CFRAME_FRAME": {11: "_PyCFrame.current_frame", 13: None},
    "FRAME_CALLER": {
        10: "PyFrameObject.f_back",
        11: "_PyInterpreterFrame.previous @interpreter_frame.previous",
    },
    "FRAME_CODE": {
        10: "PyFrameObject.f_code",
        11: "_PyInterpreterFrame.f_code",
        13: "_PyInterpreterFrame.f_executable @interpreter_frame.executable",
    },
    "FRAME_INSTRUCTION": {
        10: "PyFrameObject.f_lasti",
        11: "_PyInterpreterFrame.prev_instr",
        13: "_PyInterpreterFrame.instr_ptr @interpreter_frame.instr_ptr",
    },
    "FRAME_STATE": {10: "PyFrameObject.f_state", 11: None},
    "FRAME_OWNER": {11: "_PyInterpreterFrame.owner @interpreter_frame.owner"},
    "FRAME_IS_ENTRY": {11: "_PyInterpreterFrame.is_entry", 12: None},
    "CODE_NAME": {10: "PyCodeObject.co_name @code_object.name"},
    "CODE_FILE": {10: "PyCodeObject.co_filename @code_object.filename"},
    "CODE_FIRST_LINE": {10: "PyCodeObject.co_firstlineno @code_object.firstlineno"},
    "CODE_LINES": {10: "PyCodeObject.co_linetable @code_object.linetable"},
    "CODE_BYTECODE": {
        10: "PyCodeObject.co_code",
        11: "PyCodeObject.co_code_adaptive @code_object.co_code_adaptive",
    },
    "CODE_FIRST_TRACEABLE": {11: "PyCodeObject._co_firsttraceable"},
    "OBJECT_TYPE": {10: "PyObject.ob_type @pyobject.ob_type"},
    "OBJECT_SIZE": {10: "PyVarObject.ob_size @bytes_object.ob_size"},
    "TYPE_NAME": {10: "PyTypeObject.tp_name @type_object.tp_name"},
    "TYPE_FLAGS": {10: "PyTypeObject.tp_flags @type_object.tp_flags"},
    "BYTES_DATA": {10: "PyBytesObject.ob_sval @bytes_object.ob_sval"},
    "STRING_LENGTH": {10: "PyASCIIObject.length @unicode_object.length"},
    "STRING_STATE": {10: "PyASCIIObject.state @unicode_object.state"},
    "STRING_ASCII_DATA": {10: "PyASCIIObject @unicode_object.asciiobject_size"},
    "STRING_DATA": {10: "PyCompactUnicodeObject"},
}
FREE_THREADED_FIELDS: dict[str, dict[int, str | None]] = {
    "FRAME_COPY": {14: "_PyInterpreterFrame.tlbc_index @interpreter_frame.tlbc_index"},
    "CODE_COPIES": {14: "PyCodeObject.co_tlbc @code_object.co_tlbc"},
    "COPIES_ENTRIES": {14: "_PyCodeArray.entries"},
}

PREAMBLE = """
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <internal/pycore_runtime.h>
#include <internal/pycore_interp.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif
typedef struct _gil_runtime_state Gil;
typedef struct _gc_runtime_state Gc;
"""


def expressions(place: str, minor: int) -> list[str]:
    """In C: the field's offset, its size, and where _Py_DebugOffsets has its offset, or 0."""
    member, _, entry = place.partition(" @")
    kind, _, path = member.partition(".")
    published = f"offsetof(_Py_DebugOffsets, {entry})" if entry and minor >= 13 else "0"
    if not path:
        return [f"sizeof({kind})", "8", published]
    return [f"offsetof({kind}, {path})", f"sizeof((({kind} *)0)->{path})", published]


def compiled(source: str, headers: Path, compiler: Sequence[str]) -> bytes:
    """What follows MARK in the object file. Nothing is run, so any architecture will do."""
    with tempfile.NamedTemporaryFile(suffix=".o") as output:
        command = [*compiler, "-w", f"-I{headers}", "-c", "-xc", "-", "-o", output.name]
        subprocess.run(command, input=PREAMBLE + source, text=True, check=True)
        return Path(output.name).read_bytes().partition(MARK)[2]


def row(name: str, headers: Path, compiler: Sequence[str] = ("gcc",)) -> str:
    """The table's text for a version such as "3.13t"."""
    minor, free_threaded = int(re.findall(r"\d+", name)[1]), name.endswith("t")
    places = {}
    for field, history in (FIELDS | (FREE_THREADED_FIELDS if free_threaded else {})).items():
        if place := history.get(max((since for since in history if since <= minor), default=0)):
            places[field] = expressions(place, minor)
    numbers = [each for three in places.values() for each in three]
    # A bit-field has no offset, so a string's kind is found by setting it.
    data = compiled(
        f"struct {{ char mark[{len(MARK)}]; long numbers[{len(numbers)}]; "
        f'__typeof__(((PyASCIIObject *)0)->state) state; }} layout = {{ "{MARK[:-1].decode()}", '
        f"{{ {', '.join(numbers)} }}, {{ .kind = 1 }} }};",
        headers,
        compiler,
    )
    *values, kind = struct.unpack_from(f"<{len(numbers)}qI", data)
    words = [f"VERSION_ROW({minor},{int(free_threaded)},{kind.bit_length() - 1})"]
    for index, field in enumerate(places):
        offset, size, published = values[3 * index : 3 * index + 3]
        size = min(size, 8)  # a larger member is only ever a place to start from
        words.append(
            f"P({field},{published},{size})" if published else f"F({field},{offset},{size})"
        )
    return textwrap.fill(" ".join(words), 100, subsequent_indent="  ") + "\n"


if __name__ == "__main__":
    rows = [row(name, builds.headers(build)) for name, build in builds.PINNED.items()]
    TABLE.write_text(HEADING + "".join(rows))
