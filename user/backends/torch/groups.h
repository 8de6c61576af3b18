/* One reading of a process's groups, from PyTorch's registry of them. */
#pragma once
#include "backends/torch/remote.h"
#include "model/torch_state.h"

enum reading_depth {
	READ_NAMES,    /* names, ranks and communicators */
	READ_PROGRESS, /* also counts and unfinished calls */
	READ_ALL,      /* also what those calls themselves tell of their inputs */
};

/* From the best to the worst. */
enum group_outcome {
	OUTCOME_READ,
	OUTCOME_WORK_TORN,     /* its counts were read, but its calls changed during every try */
	OUTCOME_WORK_UNPROVEN, /* its counts were read, but no layout fits its calls */
	OUTCOME_FOREIGN,       /* its backend for GPUs is none that we know */
	OUTCOME_TORN,	       /* it made no sense, by a layout that has fitted others */
	OUTCOME_UNPROVEN,
};

/* A listed call, with what finds its entry in the Flight Recorder. */
struct seen_work {
	struct torch_work work; /* without an age */
	uint64_t made_ns;	/* by our CLOCK_MONOTONIC */
	bool has_entry;		/* only the old backend says so */
	uint64_t entry;
};

struct seen_group {
	struct process_group group; /* without `comm`, `moved` and `pending` */
	VEC(struct seen_work) pending;
	uint64_t read_ns;      /* just before its counts were read */
	uint64_t last_made_ns; /* 0 if it is not known */
	char *key;	       /* PyTorch's own name for it, not cleaned */
	uint64_t backend, comm_address;
	bool is_new;		/* it has the new backend */
	uint64_t recorder_id;	/* the old backend's number for it, in the recorder's entries */
	int64_t last_completed; /* the old backend's number of that call */
	int first_rank;		/* in the default group; 0 on the new backend */
};

struct group_reading {
	VEC(struct seen_group) groups; /* those that use NCCL */
	/* Of the default group, whatever its backend; the size is 0 if there is none. */
	int rank, world_size;
	uint64_t default_backend;
	bool known;
	struct note problem;
};

/* Within a turn of reading. */
void groups_read(struct remote *remote, enum reading_depth depth, struct group_reading *reading);
/* Whether the groups are those of its parent, of which it is a fork, as a data loader is. */
bool groups_are_inherited(struct remote *remote, const struct group_reading *reading);
void group_reading_free(struct group_reading *reading);
void seen_group_free(struct seen_group *seen);
