/* `attach -E FILE`: the definitions whose derived counters are to be shown. */
#pragma once
#include "backends/rocm/definitions/definitions.h"
#include "model/note.h"
#include <argp.h>

struct extra_counters {
	VEC(struct definitions_source) files;
	const char *base_path;
	bool no_base, strict, keep_going;
	/* Once loaded; NULL if there are none. They last as long as the program. */
	struct definitions *base, *definitions;
};

/* -E, --base, --no-base, --strict and --keep-going: a child parser whose input is that struct. */
extern const struct argp extra_counters_argp;

/* Loads them for the tracer, and says all that is wrong. False if that is a reason not to start. */
bool extra_counters_load(struct extra_counters *extra);

/* Adds a note for each counter that --keep-going has skipped. */
void extra_counters_explain(const struct extra_counters *extra, note_list *notes);
