/*
 * Gives calls and operations NCCL's sequence number, which is the same on every rank. A number
 * that is in doubt is left out, since a wrong one would join different collectives.
 */
#pragma once
#include "bpf/shared.h"
#include "model/reading.h"

#define NO_SEQUENCE UINT64_MAX

struct sequenced_call {
	struct timeline_work work;
	uint64_t track;
	uint64_t sequence; /* or NO_SEQUENCE */
	const char *group; /* or NULL; it lasts while the call is written */
};

/* All zeros, but for `write` and `context`, is an empty one. */
struct sequences {
	void (*write)(void *context, const struct sequenced_call *call);
	void *context;
	struct hashmap rank_of_key;
	VEC(struct rank_calls *) ranks;
};

/* Writes the call now, or once a later one has shown its number. It must be of a trusted layout. */
void sequences_add_call(struct sequences *sequences, const struct timeline_work *call,
			uint64_t track);
/* The number of the call that an operation of this communicator's proxy is a part of. */
uint64_t sequence_of_operation(const struct sequences *sequences, uint64_t comm,
			       const struct timeline_work *op);

/* Calls may have been missed: those of one window from this time on, or any at all. */
void sequences_close_window(struct sequences *sequences, uint32_t window, uint64_t time_ns);
void sequences_lose(struct sequences *sequences);

void sequences_name_groups(struct sequences *sequences, const struct reading *reading);
/* Writes what is left of the ranks whose last call was before this time, and forgets them. */
void sequences_expire(struct sequences *sequences, uint64_t before_ns);
/* Expires all. */
void sequences_free(struct sequences *sequences);
