/* Tracks, slices and instants as Perfetto's packets. Times are now_ns()'s until they are written.
 */
#pragma once
#include "views/perfetto/sink.h"

/* More than all the names that there are. */
enum { MAX_INTERNED = 1024, MAX_DETAILS = 8 };

struct packets {
	struct sink sink;
	uint64_t run;	     /* what sets this file's ids apart from every other's */
	uint64_t to_wall_ns; /* added to each time */
	bool begun;
	struct interned {
		const char *text;
		uint32_t id;
	} interned[MAX_INTERNED];
	uint32_t interned_count;
};

struct track {
	uint64_t id, parent; /* 0 for none */
	const char *name, *description;
	bool is_merged; /* shown as one with its siblings of the same name; it cannot be renamed */
};

/* An argument of an event: a word, else a text, else a number. */
struct detail {
	const char *name, *word, *text;
	uint64_t number;
};

struct details {
	struct detail items[MAX_DETAILS];
	size_t count;
	uint64_t flow; /* joins the events that have the same one; 0 for none */
};

/* The id of the `number`th track below `parent`, which is packets->run at the top. */
static inline uint64_t track_id(uint64_t parent, uint64_t number)
{
	return scramble(scramble(parent) + number) >> 8; /* a byte less for every event */
}

/* Declares a track, or renames it. */
void packets_track(struct packets *packets, const struct track *track);

/* Names and words are interned by their address, so must never change. `details` may be NULL. */
void packets_begin(struct packets *packets, uint64_t track, uint64_t time_ns, const char *name,
		   const struct details *details);
void packets_end(struct packets *packets, uint64_t track, uint64_t time_ns);
void packets_instant(struct packets *packets, uint64_t track, uint64_t time_ns, const char *name,
		     const struct details *details);
