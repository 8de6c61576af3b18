/*
 * A process that uses rocprofiler-sdk, for the files of this folder. The tracer's lock guards it.
 *
 * Its probes do not all go in and out together, so it is several tracees of one module. The lead
 * has the samples, the threads' states and the library's row. Each other group of functions has an
 * auxiliary tracee, and so has each callback that is given values.
 */
#pragma once
#include "backends/rocm/rocm.h"
#include "backends/rocm/rows.h"
#include "trace/engine.h"

struct buffer {
	uint64_t id, size, callback;
	struct rocm_dispatch dispatch; /* the latest that it has described */
	/* Samples since its last value, all in this window of its callback's probe. */
	uint64_t fruitless;
	uint32_t window;
};

struct device_service {
	uint64_t context, agent, buffer;
};

struct callback {
	uint64_t address;
	uint64_t learned_ns; /* 0 if its configuration was not seen */
	enum rocm_event_type kind;
	enum { CALLBACK_WANTED, CALLBACK_PROBED, CALLBACK_REFUSED } state;
	struct tracee *tracee; /* while it is traced */
};

/* Counter definitions from the process. */
struct definitions_text {
	char *bytes;
	size_t length, total;
	bool replaces; /* the built-in definitions */
};

struct profiler {
	struct tracer *tracer;
	struct tracee *lead; /* NULL once ended */
	unsigned users;	     /* its tracees */
	pid_t pid;
	uint32_t backend; /* as in its image */
	enum rocm_abi abi;
	uint64_t library_row;

	char **names; /* by counter id; NULL before the first */
	VEC(struct rocm_agent) agents;
	VEC(struct buffer) buffers;
	VEC(struct device_service) services;
	VEC(struct callback) callbacks;
	int tool_error; /* why rocprofv3's callback has no probe, if its library is there */
	size_t series_count, instance_count;

	bool worker_idle;
	struct definitions_text arriving, unchecked;
	note_list notes;
};

/* The values of one counter on one agent that one tracee's probes have seen. */
struct value_series {
	struct account *account;	      /* not to be used once the tracee has ended */
	VEC(struct instance_total) instances; /* only if there are counters to derive */
	struct hashmap place_of_instance;     /* by id: its index in those, from 1 */
	bool overflowed;		      /* so they are not all there */
};

/* One tracee's share of a profiler. */
struct rocm_part {
	struct profiler *profiler;
	VEC(struct value_series *) series;
	struct hashmap series_index; /* by agent and counter */
	uint64_t records;	     /* that its probes have sent out */
	uint64_t learned_ns;	     /* of a callback's address; else 0 */
	struct rocm_control lost;    /* as it was when the tracee ended */
};

static inline struct rocm_part *part_of(const struct tracee *tracee)
{
	return tracee->part;
}

/* backend.c */
/* A tracee with no sites and no prober yet, or NULL if there is no room. */
struct tracee *profiler_add_auxiliary(struct profiler *profiler);

void profiler_wake_worker(struct profiler *profiler);
/* For the summary; a warning is also printed at once. Each text is kept once. */
void profiler_note(struct profiler *profiler, const char *code, const char *format, ...) PRINTF(3);
void profiler_warn(struct profiler *profiler, const char *code, const char *format, ...) PRINTF(3);

/* calls.c: what the calls reveal */
void calls_take_return(struct profiler *profiler, const struct rocm_return *call);
void calls_take_text(struct profiler *profiler, const struct rocm_chunk *chunk);
void calls_take_agent(struct profiler *profiler, const struct rocm_agent *agent);
struct buffer *buffer_find(const struct profiler *profiler, uint64_t id);
struct callback *callback_find(const struct profiler *profiler, uint64_t address);
/* Whether a device service's values are taken from its buffer, and not from the samples. */
bool service_is_buffered(const struct profiler *profiler, const struct device_service *service);

/* values.c */
void values_take(struct tracee *tracee, const struct rocm_chunk *chunk);
/* Completes the copy of a row of values that a reading has. False if its name is not known. */
bool values_label(const struct profiler *profiler, struct row *row);
void values_read_inputs(const struct tracee *tracee, struct derivation *inputs);

/* worker.c: the thread for whatever can block or take long */
void worker_run(void *lead);

/* callbacks.c: these release the lock while they work */
void callback_probe(struct profiler *profiler, size_t index);
/* Finds rocprofv3's callback by its name, which works however late the tracer came. */
void callback_probe_rocprofv3(struct profiler *profiler);
/* Adds a note if that has failed, and nothing else has revealed the callback. */
void callback_explain_rocprofv3(const struct profiler *profiler, note_list *notes);
