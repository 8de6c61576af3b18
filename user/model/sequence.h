/* Whether the ranks of a communicator pass the same count and type at each sequence number. */
#pragma once
#include "base/base.h"
#include "bpf/shared.h"
#include <sys/types.h>

/* What some ranks passed to one call. */
struct variant {
	uint64_t count;
	uint8_t type;
	uint32_t ranks; /* how many */
	int rank;	/* the first of them */
	pid_t pid;
	const char *host; /* NULL for this one */
};

/* The first call of a collective on which ranks disagreed. */
struct mismatch {
	uint64_t comm;
	uint8_t function;  /* ncclFunc_t */
	uint64_t sequence; /* NCCL's own number for the call, from 0 */
	struct variant variants[2];
	uint64_t calls; /* how many were seen to disagree in all */
};

/* Consecutive calls with the same arguments. */
struct run {
	uint64_t first, length, count;
	uint8_t type;
	uint32_t priority; /* the least hash of its sequence numbers */
};

enum { MAX_RUNS = 32 };

/*
 * One local rank's calls of one collective, for `report` to compare across hosts. Past MAX_RUNS
 * those of lowest priority are kept, so that every host keeps the same calls.
 */
struct witness {
	uint64_t comm;
	uint8_t function;
	int rank;
	pid_t pid;
	size_t run_count;
	struct run runs[MAX_RUNS + 1]; /* in order; the last may still grow */
};

struct sequences;
struct reading;

struct sequences *sequences_new(void);
void sequences_free(struct sequences *sequences);

/* Takes one call. Each rank's must come in order; gaps are harmless. */
void sequences_add(struct sequences *sequences, pid_t pid, const struct call_event *call);
/* NCCL's count of a rank's launches, which settles the number of its latest calls. */
void sequences_settle(struct sequences *sequences, uint64_t comm, uint8_t function, int rank,
		      uint64_t launched);
/* Drops what is kept for a communicator. */
void sequences_forget(struct sequences *sequences, uint64_t comm);

/* Adds the mismatches and witnesses to a reading. */
void sequences_read(const struct sequences *sequences, struct reading *reading);
