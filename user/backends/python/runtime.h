/* Finds CPython among the files that a process has mapped. */
#pragma once
#include "model/note.h"
#include "proc/address_space.h"

struct python_runtime {
	uint64_t address;	 /* of _PyRuntime; 0 if the file does not give it */
	uint32_t version;	 /* as PY_VERSION_HEX; 0 if the file does not give it */
	struct data_range image; /* all that the file maps, with its static objects */
};

/* False if there is none. `problem` is then set if the process has signs of one. */
bool python_runtime_find(const struct address_space *space, struct python_runtime *runtime,
			 struct note *problem);
