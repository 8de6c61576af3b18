"""Damages its own interpreter's memory, in the way that its argument names, and then rests.

It is for 3.11, whose layout it takes from the command line.
"""

import ctypes
import json
import sys
import threading

damage, offsets = sys.argv[1], json.loads(sys.argv[2])
gate, arrived = threading.Lock(), threading.Event()
gate.acquire()
ctypes.pythonapi.PyThreadState_Get.restype = ctypes.c_void_p


def word(address, field):
    return ctypes.c_uint64.from_address(address + offsets[field])


def inner():
    global state
    state = ctypes.pythonapi.PyThreadState_Get()
    arrived.set()
    gate.acquire()


def middle():
    inner()


victim = threading.Thread(target=middle)
victim.start()
arrived.wait()
while sys._current_frames()[victim.ident].f_lineno != inner.__code__.co_firstlineno + 4:
    victim.join(0.001)
innermost = word(word(state, "THREAD_CFRAME").value, "CFRAME_FRAME").value
second = word(innermost, "FRAME_CALLER").value
place, value = {
    "wild-caller": (word(second, "FRAME_CALLER"), 0xDEAD0000),
    "frame-cycle": (word(second, "FRAME_CALLER"), innermost),
    "value-as-code": (word(second, "FRAME_CODE"), id("a secret")),
    "thread-cycle": (word(ctypes.pythonapi.PyThreadState_Get(), "THREAD_NEXT"), state),
}[damage]
place.value = value
print(json.dumps({"tid": victim.native_id}), flush=True)
gate.acquire()
