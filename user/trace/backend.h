/*
 * What a library's backend does for the tracer. The tracer itself arms the library's sites, keeps
 * the states of its threads and fills rows from keyed stats; it knows no library by name.
 *
 * Every member is optional. Each function is called with the tracer's lock held and must not block,
 * except for run().
 */
#pragma once
#include "bpf/shared.h"
#include "model/reading.h"

struct tracer;
struct tracee;
struct account;

enum tracee_change {
	TRACEE_THREADS_CHANGED, /* its process has started or ended one */
	TRACEE_WINDOW_OPENED,
	TRACEE_WINDOW_CLOSED, /* by the governor */
	TRACEE_LAST_READING,  /* is about to be taken, once is_busy() is false */
	TRACEE_HAS_ENDED,     /* its last counts are in */
};

struct backend {
	const struct row_type *thread_rows; /* of a thread whose states its edges tell */

	/* Once, when the programs are loaded. 0 or -errno. */
	int (*open)(struct tracer *tracer);
	/* For a new tracee that has all its image's sites. Returns whether it needs run(). */
	bool (*adopt)(struct tracee *tracee);
	/* The tracee's worker: a thread for whatever can block. It returns once the tracee has
	 * ended. */
	void (*run)(void *tracee);
	/* Whether the worker has something to finish that a first or last reading should have. */
	bool (*is_busy)(const struct tracee *tracee);
	void (*free)(struct tracee *tracee);

	void (*on_event)(struct tracee *tracee, const struct event *event);
	void (*on_change)(struct tracee *tracee, enum tracee_change change);
	/* A few times a second, and before a reading. Every event up to `drained_ns` has been
	 * given. */
	void (*tick)(struct tracee *tracee, uint64_t drained_ns);

	/* Makes the account for a new key, and gives its row a type and tags. */
	struct account *(*open_keyed)(struct tracee *tracee, const struct stats_key *key);
	/* After the common totals have been copied from the stats to the account's row. */
	void (*collect_keyed)(struct tracee *tracee, struct account *account);
	/* Before the tracee's accounts are brought up to now. */
	void (*collect)(struct tracee *tracee);

	/* Completes the reading, whose rows from `first_row` on are the tracee's. */
	void (*read)(const struct tracee *tracee, struct reading *reading, size_t first_row);
	/* Once a reading: adds what belongs to no one process, such as rows of the host or its
	 * ports. */
	void (*read_host)(struct tracer *tracer, struct reading *reading);
};

/* The tracer's part of the table of backends, in the order of library_types. */
extern const struct backend *const backends[];
