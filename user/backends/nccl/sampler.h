/*
 * The sampler: a tracee's worker, which reads NCCL's memory and costs the job no probe hit.
 *
 * A rank can have hundreds of communicators and use three. So each sample reads only the proxies
 * that are awake, with their communicators. The others rest: they are read in turn, a few at a
 * time, and wake when that reading, a call or an edge shows work. Even one that is awake is not
 * read again while its probes show that its thread has stayed asleep.
 *
 * The tracer's lock guards all this. Only the worker touches the collector and what it has found.
 */
#pragma once
#include "analysis/call_log.h"
#include "analysis/observe.h"
#include "backends/nccl/collector.h"
#include "backends/nccl/identity.h"
#include "backends/nccl/links.h"
#include "backends/nccl/ranks.h"
#include "backends/nccl/surroundings.h"
#include "backends/stacks/stack_profiler.h"

enum { MAX_CALLERS = 4 };

struct sampled_proxy {
	struct nccl_proxy *proxy;
	pid_t tid;
	const struct thread_slot *slot; /* of that thread, once it has hit a probe */
	bool awake;
	enum read_depth depth; /* of the coming reading */
	bool is_unchanged;     /* so the coming sample needs no reading */
	bool has_slept;	       /* since it was last read, so its last samples may be long ago */
	uint64_t read_ns;      /* 0 before the first */
	uint64_t still_ns;     /* when a reading found it as the one before had, and idle; else 0 */
	uint64_t quiet_ns;     /* up to when it is known to have had no work, while it rests */
	uint64_t busy_ns;      /* when it last had some */
	uint64_t moved_ns;     /* when its operations last moved, or it had none */
	uint64_t linger_ns;    /* for how long it stays awake without work */
	uint64_t work, fingerprint;	  /* these change with its launches, and with its steps */
	uint64_t checked_hits, read_hits; /* its slot's sequence at the last check, and reading */
	VEC(struct sampled_link *) links;
	size_t flows_placed; /* so many of the proxy's have been given to those */
};

typedef VEC(struct sampled_proxy *) proxy_list;

/* The backend's part of a tracee. */
struct sampler {
	struct tracee *tracee;
	struct collector *collector;  /* NULL without a layout */
	struct hashmap ranks;	      /* by communicator and rank */
	VEC(struct rank *) unsampled; /* those of them without an account */
	VEC(struct rank *) taken;     /* those in the latest sample */
	proxy_list proxies, awake;
	size_t next_resting;
	uint64_t slots_seen; /* the tracer's slots_taken, when the proxies last looked for theirs */
	bool has_unserved;   /* communicators without a proxy, which every sample reads */

	VEC(struct event) hints;
	bool search_wanted, sample_wanted, all_wanted;
	bool has_tried, has_stopped;
	uint64_t sampled_ns; /* when the latest sample began */
	uint64_t traced_ns;  /* likewise the first since the probes went in */
	uint64_t busy_ns;    /* when the process last did anything */
	uint64_t reading_ns; /* since when the worker has been reading, or 0 */
	struct note limitation;
	struct identity_search identity;
	bool has_network; /* the tracee has its notes on that */
	bool is_last_reading;
	struct surroundings surroundings;
	struct stack_profiler stacks;
	uint64_t bus_id; /* of its GPU */
	bool has_several_gpus;

	struct sampled_gpu gpus[GPU_PLACES];
	VEC(struct watched_stats) unplaced; /* that exchanges_watch() has yet to take */
	pid_t callers[MAX_CALLERS]; /* the latest threads to make a new kind of call, or 0 */
	bool posture_wanted;
	uint64_t posture; /* as in struct calling_rank, of the latest sample */

	uint64_t warning_read_ns;	     /* or 0 */
	uint64_t busy_time_ns, busy_samples; /* which give the period that it really has */
};

static inline struct sampled_gpu *gpu_of_rank(const struct rank *rank)
{
	return &rank->sampler->gpus[(unsigned)rank->who.gpu % GPU_PLACES];
}

/* What the ranks of all tracees have passed to their calls. */
extern struct call_log node_calls;

/* backend.c */
/* Tells the programs where the members of NCCL's structures are, or that they may not be read. */
void set_offsets(struct tracee *tracee, bool usable);

/* sampler.c */
void sampler_run(void *tracee);

/* waking.c */
void sampler_wake(struct sampler *sampler, struct sampled_proxy *sampled);
/* For one that has been seen to have work. */
void sampler_keep_awake(struct sampler *sampler, struct sampled_proxy *sampled, uint64_t time_ns);
/* Wakes the proxies whose threads have hit a probe. */
void sampler_check_edges(struct sampler *sampler, uint64_t now);

/* samples.c */
/* The one with this communicator and rank, or NULL. */
struct rank *rank_find(const struct sampler *sampler, uint64_t comm, int number);
struct rank *rank_find_or_add(struct sampler *sampler, uint64_t comm, int number);
/* Adds what has just been read to the rows. A sample stands for at most `most_ns`. */
void samples_take(struct sampler *sampler, const proxy_list *read, uint64_t time_ns,
		  uint64_t most_ns);
/* Adds idle time of the proxy, with the operations that it had then. */
void samples_add_wait(struct sampler *sampler, const struct sampled_proxy *sampled,
		      const op_list *ops, enum proxy_wait wait, uint64_t idle_ns);
/* Ends the rows of a communicator or a proxy that the collector is about to free. */
void samples_end_comm(struct sampler *sampler, struct nccl_comm *comm, uint64_t now);
void samples_end_thread(struct sampler *sampler, struct sampled_proxy *sampled);

/* step_counts.c */
void step_counts_take(struct rank *rank, const struct comm_state *state, uint64_t time_ns);
void step_counts_note_call(const struct rank *rank, const struct call_event *call);
void step_counts_read(struct sampler *sampler, struct reading *reading);

/* progress.c */
void progress_note_comm(struct rank *rank, const struct comm_state *state, uint64_t time_ns);
/* For a sample that shows calls. `calls` is 0 if it does not tell how many. */
void progress_note_calls(struct rank *rank, const struct comm_state *state, uint64_t calls,
			 uint64_t time_ns);
void progress_note_event(const struct rank *rank, const struct call_event *call);
/* `advanced` says that it has operations, and that they differ from those of its last sample. */
void progress_note_proxy(struct sampler *sampler, const struct nccl_proxy *proxy, bool advanced,
			 uint64_t time_ns);
/* After all proxies of a sample. */
void progress_note_sample(struct sampler *sampler, uint64_t time_ns);
bool progress_wants_warning(const struct sampler *sampler, uint64_t time_ns);
void progress_note_warning(struct sampler *sampler, const char *warning, uint64_t time_ns);
