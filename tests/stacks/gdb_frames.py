"""Run by gdb: prints each thread's frames in the program itself, as `tid: [[function, line]]`."""

import json

import gdb

found = {}
for thread in gdb.selected_inferior().threads():
    thread.switch()
    frames, frame = [], gdb.newest_frame()
    while frame:
        if frame.type() == gdb.NORMAL_FRAME and not gdb.solib_name(frame.pc()):
            frames.append([frame.name(), frame.find_sal().line])
        frame = frame.older()
    found[thread.ptid[1]] = frames
print("frames:", json.dumps(found))
