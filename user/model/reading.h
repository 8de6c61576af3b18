/*
 * A reading: every total at one instant. Totals only grow and are never reset. A reader subtracts
 * its own previous reading, so nothing goes negative and readers cannot disturb each other.
 */
#pragma once
#include "bpf/shared.h"
#include "discover/job.h"
#include "image/image.h"
#include "model/measures.h"
#include "model/pace.h"
#include "model/sequence.h"

enum row_kind {
	ROW_LIBRARY, /* a library in a process: coverage, cost and losses */
	ROW_PROXY,   /* a proxy thread */
	ROW_CALLS,   /* one thread's calls of one collective, by communicator and data type */
	ROW_PEER,    /* one proxy's operations, by rank, peer, direction, algorithm and protocol */
	ROW_RANK,    /* one rank of one communicator, as sampled */
	ROW_HPX_WORKER,
	ROW_ROCM_THREAD,   /* a thread that calls rocprofiler-sdk's counter API */
	ROW_ROCM_CALLS,	   /* one thread's calls of one function of it */
	ROW_ROCM_FAILURES, /* those that failed with one status */
	/* These two are a whole process's: the tid is the pid, and `measure` has the rest. */
	ROW_ROCM_VALUES,  /* one hardware counter on one agent, by the way its values came */
	ROW_ROCM_DERIVED, /* one derived counter on one agent; worked out anew for each stretch */
	ROW_KIND_COUNT
};

/* Times are in nanoseconds. */
enum total {
	/* From probes, so estimated between windows. The first five follow enum thread_state. */
	TOTAL_ACTIVE,
	TOTAL_IDLE,
	TOTAL_SLEEP,
	TOTAL_APPEND,
	TOTAL_UNKNOWN,
	TOTAL_ACTIVATIONS,
	TOTAL_SLEEPS,
	TOTAL_PHASES,
	TOTAL_COUNT, /* operations or calls */
	TOTAL_BYTES,
	TOTAL_TAIL_CALLS, /* calls whose result is not known */
	TOTAL_EMPTY,	  /* samples without a record */
	PROBED_TOTALS,

	/* How much of the row's time the probes saw. */
	TOTAL_LIFETIME = PROBED_TOTALS,
	TOTAL_COVERED,
	TOTAL_BLIND,	 /* neither covered nor estimated */
	TOTAL_PERTURBED, /* covered, with the probes taking over 5 % */
	TOTAL_COST,	 /* to the most affected thread */
	TOTAL_LOST,

	/*
	 * Of the TOTAL_COUNT that was seen: how many had a known size, or duration. For values, the
	 * records that their probe sent out, of any counter, with TOTAL_LOST those that it could
	 * not.
	 */
	TOTAL_SIZED,
	TOTAL_TIMED,
	TOTAL_DURATION,

	/* From samples of NCCL's memory. */
	TOTAL_SAMPLES,
	TOTAL_SAMPLED, /* the time that they stand for */
	TOTAL_WAIT_GPU,
	TOTAL_WAIT_NETWORK,
	TOTAL_LAUNCHED,	       /* NCCL's own count of collectives */
	TOTAL_INSIDE,	       /* in a collective that all ranks must join */
	TOTAL_INSIDE_NOT_RING, /* the part of that with another algorithm */
	TOTAL_ELSEWHERE,       /* waiting in another communicator, or in a send or receive */

	/* From the scheduler's accounts. */
	TOTAL_ACCOUNTED, /* the time that they cover */
	TOTAL_ON_CPU,
	TOTAL_RUNNABLE,
	TOTAL_THROTTLED,
	TOTAL_TIMESLICES,
	TOTALS
};

/* Whoever ran most while a starved thread waited. */
struct rival {
	pid_t pid; /* 0 outside our PID namespace */
	char name[64];
	double share; /* of the time that others ran in its place; 0 if nobody was seen */
};

struct row {
	uint64_t id;	 /* unique in a run; a reading is in this order */
	uint64_t parent; /* the id of its ROW_LIBRARY */
	enum row_kind kind;
	bool ended;
	bool has_own_time; /* its probes go in and out apart from its library's */

	/* Whose it is. A rank, GPU or peer of -1, and a tid or comm of 0, is none or not known. */
	pid_t pid, tid;
	int rank, gpu;
	uint64_t comm;
	struct job job;
	const struct image *image;
	struct cell_key key; /* of a row that is no library, thread or rank */

	uint64_t seen[TOTALS];
	uint64_t filled[PROBED_TOTALS]; /* the estimate for the time between windows */
	uint64_t *buckets;		/* BUCKETS of them, seen only; or NULL */
	struct measure measure;

	/* Not totals: a difference of readings keeps the later value. */
	uint64_t max_ns;   /* the longest duration */
	uint64_t stuck_ns; /* for how long a proxy has had operations and none has moved */
	int allowed_cpus;  /* 0 if not known */
	struct rival rival;
	int comm_size, comm_nodes;
	bool sends; /* a ROW_RANK has been seen to send, so its arrivals can be told */
};

/* Something that could not be seen, and why. */
struct note {
	pid_t pid; /* 0 if it concerns the whole run */
	char *text;
};

struct reading {
	uint64_t elapsed_ns; /* since tracing began; in a difference, since the earlier reading */
	uint64_t wall_ns;
	VEC(struct row) rows;
	VEC(struct note) notes;
	/* Evidence for findings. It is not subtracted, and covers the latest collectives. */
	VEC(struct history) histories;
	VEC(struct mismatch) mismatches;
	VEC(struct witness) witnesses;
	struct measure_inputs inputs;
	/* How the run is traced. */
	const char *uprobes; /* "uprobe_multi" or "perf-event" */
	double budget;	     /* a share of a thread's time; 0 for none */
	uint64_t edge_cost_ns;
};

/* The kind of row that a thread with states has in this library. */
static inline enum row_kind thread_row_kind(enum library library)
{
	if (library == LIBRARY_HPX)
		return ROW_HPX_WORKER;
	return library == LIBRARY_ROCPROFILER ? ROW_ROCM_THREAD : ROW_PROXY;
}

/* A total as it is shown: what was seen and what was estimated. */
static inline uint64_t row_value(const struct row *row, enum total total)
{
	return row->seen[total] + (total < PROBED_TOTALS ? row->filled[total] : 0);
}

/* The share of the row's time that the probes saw; 1 for a row without time. */
double row_coverage(const struct row *row);

/* Adds `row`'s totals to `sum`, whose buckets the caller frees. */
void row_add(struct row *sum, const struct row *row);

const struct row *reading_find(const struct reading *reading, uint64_t id);
void reading_add_row(struct reading *reading, const struct row *row);
void reading_add_note(struct reading *reading, pid_t pid, const char *format, ...) PRINTF(3);

/* Sorts the rows, gives those without a time of their own their library's, and derives counters. */
void reading_finish(struct reading *reading);

/* What happened between two readings. Rows that had ended before the first are left out. */
void reading_subtract(struct reading *difference, const struct reading *later,
		      const struct reading *earlier);

/* Leaves it empty and ready for use. */
void reading_free(struct reading *reading);

/* The duration below which `share` of a row's timed operations fall, to within 6 %. */
uint64_t row_duration_quantile(const struct row *row, double share);
/* The least duration that belongs in a bucket. */
uint64_t duration_bucket_start(unsigned bucket);
