/*
 * ROCm counter definitions: loading, checking, and evaluating the derived ones. Any text is safe
 * to load, as docs/counter-definitions.md limits the time and memory that it can take. Strings in
 * these structures quote that text: print them through text_clean(), log_*() or json_put_text().
 */
#pragma once
#include "base/json.h"

struct diagnostic {
	bool is_error;
	const char *code; /* stable, such as "undefined-name" */
	const char *file;
	unsigned line, column; /* from 1; 0 if the file could not be read */
	const char *counter;   /* NULL if it is about none, or about one that has no name */
	char *cause, *remedy;
	VEC(uint32_t) architectures; /* where it applies, 0x90a for gfx90a; empty for everywhere */
};

struct defined_counter {
	char *name;    /* "(unnamed at 7:5)" if it has none */
	bool derived;  /* has an expression on some architecture */
	char *skipped; /* why it cannot be used, or NULL if it is valid */
};

struct definitions {
	VEC(struct diagnostic *) diagnostics; /* by file, line and column */
	size_t errors, warnings;
	VEC(struct defined_counter *) counters; /* one for each name, in the files' order */
	size_t skipped;
	struct tables *tables; /* private */
};

struct definitions_source {
	const char *name; /* for messages; a path, or "-" for standard input, if `text` is NULL */
	const char *text; /* need not end in a NUL; not kept */
	size_t length;
};

struct definitions_options {
	/* ROCm's built-in counters, which must outlive the result. Without them, a name that the
	 * sources do not define is taken to be built in, and blocks are not checked. */
	const struct definitions *base;
	bool complete; /* the sources are the built-in counters: no other name exists */
	bool strict;   /* warnings are errors */
};

/* Loads the sources as one set. Never fails: whatever is wrong is in the diagnostics. */
struct definitions *definitions_load(const struct definitions_source *sources, size_t count,
				     struct definitions_options options);
void definitions_free(struct definitions *definitions);

/* The path of the installed ROCm's built-in definitions as a new string, or NULL. */
char *definitions_installed_path(void);
/* Loads built-in definitions. If the file cannot serve, logs why and returns NULL. */
struct definitions *definitions_load_base(const char *path);

/* A new, cleaned string: "FILE:LINE:COLUMN: error: COUNTER: cause; remedy". */
char *diagnostic_text(const struct diagnostic *diagnostic);
/* A new record of type "diagnostic". */
struct json *diagnostic_record(const struct diagnostic *diagnostic);

struct instance_value {
	uint64_t id; /* a record's instance id; the counter id in its top 16 bits is ignored */
	double value;
};

/* One counter on one agent, with each instance once, in any order. An agent property that is
 * known, such as simd_count, is given the same way, with one instance. */
struct collected_counter {
	const char *name;
	const struct instance_value *instances;
	size_t count;
};

struct evaluation {
	VEC(struct instance_value) instances; /* ids hold only dimensions; 0 for a single value */
	char *reason;			      /* instead, if there is no result */
};

/*
 * Computes a derived counter over what was collected on one agent. A name in its expression means
 * the collected values if there are any, and else that name's own expression.
 *
 * `architecture` is such as "gfx942", or NULL if it is not known. Then every architecture's
 * definition is tried, and there is a result only if all whose inputs were collected agree.
 */
struct evaluation definitions_evaluate(const struct definitions *definitions, const char *name,
				       const char *architecture,
				       const struct collected_counter *collected, size_t count);
void evaluation_free(struct evaluation *evaluation);
