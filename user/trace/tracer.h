/*
 * The tracer: follows the target's processes, keeps their probes within the budget and samples
 * their memory, all on threads of its own. A command only takes readings, so however long it
 * blocks on its output, tracing goes on and the budget holds. There is one to a program.
 */
#pragma once
#include "model/following.h"
#include "model/history.h"
#include "model/reading.h"
#include "proc/discovery/target.h"

struct tracer_options {
	const struct target *target;
	double budget;		 /* a share of any thread's time; 0 for none */
	uint64_t sample_ns;	 /* the period at which NCCL's memory is read */
	uint64_t keep_ended_ns;	 /* for how long a row outlives its subject; 0 for good */
	uint32_t timeline_bytes; /* the size of the timeline's ring, a power of two; 0 for none */
	/* Spares its own CPU time: new processes wait up to 2 seconds, and no preemptor is named.
	 */
	bool unhurried;
	/* Optional. Called from the tracer's threads with its lock held, so it must not block. */
	void (*on_window)(void *context, const struct window_event *event);
	void *context;
	bool keeps_progress; /* somebody calls tracer_read_progress(), every second or so */
	bool is_recorded;    /* and wants NCCL's warnings and the sizes of calls in that */
	bool warns; /* on standard error, at once, of the notes that cannot wait for the end */
};

#define DEFAULT_BUDGET 0.01
#define DEFAULT_SAMPLE_NS (5 * NS_PER_MS)

struct tracer;

/* Returns once the processes that are there now are armed. NULL after saying what failed. */
struct tracer *tracer_start(const struct tracer_options *options);

/* One consistent reading, with every open state counted up to now. Any thread may take one. */
void tracer_read(struct tracer *tracer, struct reading *reading);

/*
 * Appends the progress of each traced process whose library has ranks, but for the workers of
 * ranks. One that has ceased to be traced comes once more, and before the others.
 */
void tracer_read_progress(struct tracer *tracer, progress_list *list);

/* Before the last reading: waits a moment for a last sample, and for what is being checked. */
void tracer_settle(struct tracer *tracer);

/* How many processes with a traceable library are being followed. */
size_t tracer_process_count(struct tracer *tracer);
/* Whether it has found a launcher, or a rank that has yet to load a library. */
bool tracer_expects_ranks(struct tracer *tracer);

/* Unless that is at once, `reason` says why. It may be NULL. */
enum following tracer_following(struct tracer *tracer, struct phrase *reason);

/* The ring of struct timeline_event, for ring_buffer__new(). It has events of our own pid too. */
int tracer_timeline_fd(const struct tracer *tracer);

/* Takes every probe out, which can take seconds with perf-event uprobes: print first. */
void tracer_stop(struct tracer *tracer);

/* A stopped tracer would leave its probes in, whatever they cost. */
void tracer_ignore_ctrl_z(void);
