/* The states of one thread, as slices that follow each other on one track. */
#pragma once
#include "bpf/shared.h"
#include "views/perfetto/packets.h"

struct state_track {
	struct packets *packets;
	uint64_t track;
	uint32_t window;   /* that its edges are coming from; 0 before the first of one */
	const char *shown; /* the slice that has been begun and not ended, or NULL */
	uint64_t known_ns; /* up to when the thread's state is known */
	/* Edges kept back until a later one tells whether the thread was idle or active. */
	VEC(struct state_change {
		uint64_t time_ns;
		const char *name; /* NULL while it is not known which */
	}) held;
};

/* `opened_ns` is when the edge's window opened, which matters for the first edge in it. */
void state_track_edge(struct state_track *states, const struct timeline_event *edge,
		      uint64_t opened_ns);

/* Events were dropped since the last, so the state is not known again until the next edge. */
void state_track_lose(struct state_track *states, uint32_t window, uint64_t opened_ns);

/* For a stretch without an edge: the state that samples of the thread's memory showed. */
void state_track_sample(struct state_track *states, enum thread_state state, uint64_t from_ns,
			uint64_t to_ns);

/* Writes what has been kept back since before that time, as far as it is known. */
void state_track_release(struct state_track *states, uint64_t before_ns);

/* The window or the thread ends. `in_doubt` if its last events may have been dropped. */
void state_track_end(struct state_track *states, uint64_t time_ns, bool in_doubt);

extern const char EVENTS_LOST[];
