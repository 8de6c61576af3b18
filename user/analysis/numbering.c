#include "analysis/numbering.h"
#include <string.h>

enum {
	MAX_MARKS = 64,
	GRAPH_MEMORY = 1000, /* collectives without a replay, after which a graph is forgotten */
};

static bool counts_skips(const struct numbering *numbering)
{
	return numbering->may_skip && !numbering_is_private(numbering);
}

static void add_mark(struct numbering *numbering)
{
	struct skip_mark *last =
		numbering->marks.len ? &numbering->marks.items[numbering->marks.len - 1] : NULL;
	uint64_t proxied = numbering->proxied, skipped = numbering->launched - proxied;

	if (numbering->launched < proxied + (last ? last->skipped : 0)) {
		numbering->graphed_until = proxied + GRAPH_MEMORY;
		numbering->marks.len = 0;
		last = NULL;
	}
	if (numbering->launched < proxied)
		return;
	if (last && last->skipped == skipped) {
		last->last = proxied;
		return;
	}
	if (last && numbering->marks.len == MAX_MARKS)
		memmove(numbering->marks.items, numbering->marks.items + 1,
			--numbering->marks.len * sizeof(*last));
	*vec_push(&numbering->marks) = (struct skip_mark){ proxied, proxied, skipped };
}

void numbering_update(struct numbering *numbering, const struct comm_state *comm)
{
	uint64_t launched = comm_launched(comm);
	/* NCCL counts a launch a moment before it hands it on, so the counts must be seen twice. */
	bool is_settled = launched == numbering->launched && comm->proxied == numbering->proxied;

	/* A rank that is alone on its node has a network part in everything. */
	numbering->may_skip = comm->has_launched && comm->local_ranks > 1;
	numbering->launched = launched;
	numbering->proxied = comm->proxied;
	if (is_settled && numbering->may_skip)
		add_mark(numbering);
}

struct number_range numbering_find(const struct numbering *numbering, uint64_t ordinal)
{
	uint64_t least = 0,
		 most = numbering->launched - MIN(numbering->launched, numbering->proxied);

	if (!counts_skips(numbering))
		return (struct number_range){ ordinal, ordinal };
	vec_for_each (mark, &numbering->marks) {
		if (mark->first <= ordinal)
			least = mark->skipped;
		if (mark->last > ordinal) {
			most = mark->skipped;
			break;
		}
	}
	return (struct number_range){ ordinal + least, ordinal + MAX(least, most) };
}

uint64_t numbering_next(const struct numbering *numbering)
{
	return counts_skips(numbering) ? numbering->launched : numbering->proxied;
}
