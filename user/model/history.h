/*
 * What the recorder knows of one rank's process: its last minutes, and its end. Times are on the
 * clock of now_ns() while it is watched, and since the Unix epoch once they are read from a file.
 */
#pragma once
#include "model/call_stack.h"
#include "model/hardware.h"
#include "model/job.h"

enum { PROGRESS_SLOTS = 60, MAX_LAST_CALLS = 6, MAX_JOINING_COMMS = 16, SHORT_NAME_SIZE = 64 };
#define PROGRESS_SLOT_NS (5 * NS_PER_SEC)

/* The latest call of one kind on one communicator. */
struct last_call {
	uint64_t comm;
	uint64_t number; /* how many of its kind NCCL has counted; 0 for a send or a receive */
	uint64_t count;	 /* of elements; 0 unless a probe saw this very call */
	uint64_t time_ns;
	uint8_t function; /* as NCCL numbers it; UNKNOWN_NUMBER for a kind that it does not count */
	uint8_t type;	  /* of the elements */
	char group[SHORT_NAME_SIZE]; /* or "" */
};

/* The part that the tracer keeps up to date. It owns no memory, so it may be copied. */
struct rank_progress {
	pid_t pid, parent;
	struct job job;
	struct trainer trainer;
	bool is_traced; /* or else this is the last that the tracer knew */

	/* The communicator that stands for its job; the size is 0 until it has had one. */
	struct comm_key comm;
	int rank, gpu;
	int gpus; /* its ranks in that communicator */
	/* The hashes of its first few, by which the records of other hosts are joined to it. */
	uint64_t comms[MAX_JOINING_COMMS];
	size_t comm_count;

	uint64_t moved_ns;  /* when it last made a call or moved data; 0 if that was never seen */
	uint64_t called_ns; /* the same for calls alone */
	uint64_t waited_ns; /* when it last had network operations pending, or 0 */
	bool is_waiting;    /* it has some now */
	int error;	    /* the ncclResult_t with which a proxy has failed, or 0 */
	/* Calls in each slot of time, oldest first. The last slot is the one with `called_ns`. */
	uint32_t calls[PROGRESS_SLOTS];
	struct last_call last_calls[MAX_LAST_CALLS]; /* the latest first */
	size_t last_call_count;

	char warning[WARNING_SIZE]; /* NCCL's last, or "" */
	uint64_t warned_ns;	    /* when that appeared; 0 if it was there from the start */
	uint64_t warning_address;   /* in the process, or 0; it is not stored */
};

typedef VEC(struct rank_progress) progress_list;

enum signal_origin {
	SIGNAL_FROM_KERNEL,
	SIGNAL_FROM_PROCESS, /* another one */
	SIGNAL_FROM_MAIN_THREAD,
	SIGNAL_FROM_OWN_THREAD, /* any other of its threads, such as a watchdog */
	SIGNAL_ORIGIN_COUNT
};

extern const char *const signal_origin_names[SIGNAL_ORIGIN_COUNT];

struct sent_signal {
	int number;	  /* 0 for none */
	uint64_t time_ns; /* 0 if its sending was not seen, which leaves the rest unknown too */
	enum signal_origin origin;
	pid_t sender;			   /* 0 outside our PID namespace */
	char sender_name[SHORT_NAME_SIZE]; /* of the other process, or of its own thread */
};

struct ending {
	uint64_t time_ns; /* 0 while it lives */
	bool is_known;	  /* else it was only found to be gone */
	int status;	  /* of its exit, unless a signal ended it */
	struct sent_signal fatal;
	/* The SIGTERM, SIGINT, SIGHUP or SIGQUIT from outside that came first, and shortly before.
	 */
	struct sent_signal request;
	bool oom_killed;
	pid_t oom_child; /* a child, such as a loader, that the OOM killer took shortly before */
	char module[SHORT_NAME_SIZE]; /* the file whose code crashed, or "" */
};

struct rank_history {
	struct rank_progress progress;
	struct thread_stack thread; /* the main one, with only its Python stack; or all zeros */
	uint64_t stack_ns;	    /* when that was read */
	struct ending end;
};

/* What one host has recorded of one job's incident so far. Each of its files has one. */
struct recording {
	uint64_t incident; /* the same in all those files */
	uint32_t sequence; /* rises with each */
	uint64_t time_ns;
	uint64_t began_ns;	/* when the job was first seen */
	uint64_t still_ns;	/* since when it has stood still; 0 unless a snapshot was kept */
	uint64_t resumed_ns;	/* when it went on, or 0 */
	int64_t clock_error_ns; /* at most; NOT_KNOWN if the host's clock is not synchronised */
	VEC(struct rank_history) ranks;

	/* Of one that was read. */
	bool has_header, has_trailer, has_snapshot;
	size_t ranks_promised;
};

/* Whether it has had a communicator, or its launcher has made it one of several ranks. */
static inline bool progress_is_of_rank(const struct rank_progress *progress)
{
	return progress->comm.size || progress->trainer.world_size > 1;
}

/* The ranks in its job, as far as it tells. */
static inline int progress_job_size(const struct rank_progress *progress)
{
	return MAX(progress->comm.size, progress->trainer.world_size);
}

static inline bool ending_is_normal(const struct ending *end)
{
	return end->is_known && !end->status && !end->fatal.number && !end->request.number;
}

static inline bool recording_is_whole(const struct recording *recording)
{
	return recording->has_header && recording->has_trailer &&
	       recording->ranks.len == recording->ranks_promised;
}

void progress_count_calls(struct rank_progress *progress, uint64_t calls, uint64_t time_ns);
/* Makes it the latest call, in place of an earlier one of its kind and communicator. */
void progress_put_call(struct rank_progress *progress, struct last_call call);
/* Does nothing if that is its warning already. */
void progress_set_warning(struct rank_progress *progress, const char *warning, uint64_t time_ns);
void progress_add_comm(struct rank_progress *progress, struct comm_key comm, int rank, int gpu);

/* It points to the history. */
struct rank_id history_id(const struct rank_history *history, const char *host);
/* Accepts NULL. */
void recording_free(struct recording *recording);
