/* What a rank does, as far as its threads show, where its communicators cannot be read. */
#pragma once
#include "analysis/hang/rules.h"

#define SYMBOLS_ADVICE "With the library's debug symbols, this would show what each rank waits for."

enum conduct {
	CONDUCT_UNKNOWN,
	CONDUCT_IN_LIBRARY, /* it stayed inside NCCL or RCCL, and launched nothing */
	CONDUCT_AWAITS_GPU, /* likewise inside CUDA or HIP */
	CONDUCT_AWAY,	    /* it stayed in code that waits for no GPU and no other rank */
	CONDUCT_BUSY,
	CONDUCT_COUNT
};

enum conduct conduct_of(const struct seen_process *process);

static inline bool conduct_waits(enum conduct conduct)
{
	return conduct == CONDUCT_IN_LIBRARY || conduct == CONDUCT_AWAITS_GPU;
}

/* The library starts threads for each communicator. */
bool has_library_thread(const struct process_state *process);
/* Of a process that is inside the library. */
bool is_making_comm(const struct process_state *process);

struct census {
	size_t counts[CONDUCT_COUNT], seen, waiting;
	const struct seen_process *waiter, *unjudged; /* the first of each, or NULL */
	bool some_make_comm;
};

void census_add(struct census *census, const struct seen_process *process);
/* These two need a waiter. `absent` ranks are in no snapshot. */
void describe_census(struct verdict *verdict, const struct census *census);
void conclude_waiting(struct verdict *verdict, const struct census *census, size_t absent);
void describe_unread_library(struct verdict *verdict, const struct seen_process *process);
