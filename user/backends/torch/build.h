/* Finds PyTorch's libraries in a process, and the few symbols from which all else is reached. */
#pragma once
#include "proc/address_space.h"

enum torch_symbol {
	/* Virtual tables. They are exported, so a stripped library has them too. */
	CLASS_GROUP,
	CLASS_STORE, /* c10d::PrefixStore, which every backend is given */
	CLASS_GLOO,
	CLASS_WRAPPER, /* around every backend, with TORCH_DISTRIBUTED_DEBUG=DETAIL */
	CLASS_OLD,
	CLASS_OLD_WORK,
	CLASS_NEW,
	CLASS_LAZY,
	CLASS_COUNT,
	/* Variables. */
	SYMBOL_REGISTRY = CLASS_COUNT, /* of the process groups, by name */
	SYMBOL_OLD_RECORDER,	       /* the old backend's Flight Recorder */
	SYMBOL_RECORDERS,	       /* from 2.15, one for each backend, by its name */
	SYMBOL_COUNT
};

enum { TORCH_VERSION_SIZE = 64 };

struct torch_build {
	char version[TORCH_VERSION_SIZE]; /* cleaned; "unknown" if it has no version.py */
	bool old_strings;
	bool is_stripped;
	/* In the process, or 0. For a class, what the first word of its objects holds. */
	uint64_t symbols[SYMBOL_COUNT];
	struct data_range variables; /* libtorch_cpu's .bss, which has the registry */
};

/*
 * 0, -ENOENT if the process has no PyTorch, or another -errno. Each file is examined once, in the
 * sandbox, whichever threads ask.
 */
int torch_build_find(const struct address_space *space, struct torch_build *build);
