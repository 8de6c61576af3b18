/* A row: the totals of one subject, such as a proxy thread, a rank, or a network port. */
#pragma once
#include "model/job.h"
#include "model/library.h"
#include "model/links.h"
#include "model/probed.h"
#include "model/rank.h"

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
	TOTAL_ELSEWHERE,   /* waiting in some other call, or for another reason not to be blamed */
	TOTAL_UNTOLD,	   /* the part of that in which it could not be told where the GPU was */
	TOTAL_SUSPECT,	   /* the part of that in which it or a neighbour was absent */
	TOTAL_UNCOUNTED,   /* collectives that NCCL's count leaves out, such as all-to-alls */
	TOTAL_LATE_CALLS,  /* pauses in which its host's other ranks waited for its CPU */
	TOTAL_CALLED_LATE, /* their length */
	TOTAL_BEHIND,	   /* that of the pauses in which they may have */
	TOTAL_STALL, /* the longest stretch of TOTAL_SAMPLED in which its process did not move */
	TOTAL_STALL_INSIDE, /* the part of that in TOTAL_INSIDE */
	TOTAL_STALL_ABSENT, /* the part in which its GPU was absent, once the stretch has ended */
	TOTAL_UNLAUNCHED, /* its GPU was absent from a collective that its CPU had yet to launch */
	TOTAL_QUEUED,	  /* its GPU was absent from one that its CPU had launched */

	/* Of one end of a link, from samples too. */
	TOTAL_BUSY,	  /* the network had data of it that the far end had yet to confirm */
	TOTAL_BUSY_ALONE, /* that, with each instant divided among its adapter's busy links */
	TOTAL_FIFO_STEPS,
	TOTAL_ACKED, /* bytes, by TCP's count */
	/* Stretches in which TCP's data was confirmed steadily, and older data was left waiting. */
	TOTAL_BACKLOGGED,
	TOTAL_BACKLOG_BYTES,
	/*
	 * It may have been held up by something else than the network. A receiver had data unread,
	 * or no buffer posted. A sender was busy while another whose data goes with its own was
	 * not.
	 */
	TOTAL_UNREADY,
	TOTAL_RETRANSMITS,
	TOTAL_PORT_ERRORS, /* this and the next are of the whole port, with its other links */
	TOTAL_PORT_CONGESTION,

	/* From the scheduler's accounts. */
	TOTAL_ACCOUNTED, /* the time that they cover */
	TOTAL_ON_CPU,
	TOTAL_RUNNABLE,
	TOTAL_THROTTLED,
	TOTAL_QUOTA_UNSEEN, /* the time for which TOTAL_THROTTLED could not be read */
	TOTAL_TIMESLICES,
	TOTALS
};

/* Sets of totals, with a bit for each. */
#define BIT(total) (UINT64_C(1) << TOTAL_##total)
#define NOT_ACTIVE (BIT(IDLE) | BIT(SLEEP) | BIT(APPEND))
#define KNOWN_TIME (BIT(ACTIVE) | NOT_ACTIVE)
#define THREAD_TIME (KNOWN_TIME | BIT(UNKNOWN))

/* Whoever ran most while a starved thread waited for its CPU. */
struct preemptor {
	pid_t pid; /* 0 outside our PID namespace */
	char name[64];
	double share; /* of the time that others ran in its place; 0 if nobody was seen */
};

/* The part of the BUCKETS that is in use. All zeros is an empty one. */
struct histogram {
	uint64_t *counts;
	uint16_t first, len;
};

/* Real numbers that were seen, such as a hardware counter's. TOTAL_COUNT says how many. */
struct value_range {
	double sum;
	double min, max; /* since tracing began, even in a difference of readings */
	bool any;
};

enum { MAX_TAGS = 4, NO_TAG = -1, ROW_NAME_SIZE = 64 };

struct row {
	uint64_t id;	 /* unique in a run; a reading is in this order */
	uint64_t parent; /* the id of its library's row; 0 for a host or a port */
	const struct row_type *type;
	const struct library *library; /* NULL for a host or a port, and in a sum over libraries */
	bool ended;
	bool has_own_time; /* its probes go in and out apart from its library's */

	/* Whose it is. A row of a host or a port has no pid. */
	struct rank_id who;
	pid_t tid; /* or 0 */
	struct job job;
	struct trainer trainer; /* of a library; the reading gives its other rows the rank */
	/* What tells it from its subject's other rows. Its type says what these mean. */
	int64_t tags[MAX_TAGS];
	char name[ROW_NAME_SIZE]; /* of a port or a hardware counter; cleaned */
	char hardware[16];	  /* the model of the device, such as "gfx942"; cleaned */

	uint64_t seen[TOTALS];
	uint64_t filled[PROBED_TOTALS]; /* the estimate for the time between windows */
	struct histogram histogram;	/* of what was seen */
	struct value_range values;
	const char *reason; /* why a derived row has no value; the reading owns it */

	/* Not totals: a difference of readings keeps the later value. */
	uint64_t max_ns;     /* the longest duration */
	uint64_t stuck_ns;   /* for how long a proxy has had operations and none has moved */
	uint64_t blocked_ns; /* for how long a read of its process's memory has not returned */
	int allowed_cpus;    /* 0 if not known */
	struct preemptor preemptor;
	int comm_size, comm_nodes, node; /* of a rank; the last is NCCL's number for its node */
	uint32_t comm_order;		 /* as in struct comm_key */
	enum network network;		 /* of a link */
	struct link_hardware link_hardware;
	bool observable; /* a rank's arrivals can be told */
	bool is_worker;	 /* of a library: as in struct rank_claim */
	bool confirmed;	 /* of a library: what its probes read from its structures holds */
};

/* A row with no totals and no owner. */
struct row row_new(const struct row_type *type);
/* A copy with a histogram of its own. */
struct row row_copy(const struct row *row);
void row_free(struct row *row);

/* A total as it is shown: what was seen and what was estimated. */
static inline uint64_t row_value(const struct row *row, enum total total)
{
	return row->seen[total] + (total < PROBED_TOTALS ? row->filled[total] : 0);
}

/* The sum of a set of its totals, with or without what was estimated. */
uint64_t row_sum(const struct row *row, uint64_t set, bool seen_only);
/* The share of the row's time that the probes saw; 1 for a row without time. */
double row_coverage(const struct row *row);
/* Whether its library has these features. A row without a library lacks none. */
static inline bool row_has(const struct row *row, unsigned features)
{
	return !row->library || (row->library->features & features) == features;
}

void row_add(struct row *sum, const struct row *row);
void row_subtract(struct row *row, const struct row *earlier);

static inline uint64_t histogram_count(const struct histogram *histogram, unsigned bucket)
{
	return bucket - histogram->first < histogram->len
		       ? histogram->counts[bucket - histogram->first]
		       : 0;
}

void histogram_add(struct histogram *histogram, unsigned bucket, uint64_t count);
/* The duration below which `share` of a row's timed operations fall, to within 6 %. */
uint64_t row_duration_quantile(const struct row *row, double share);
