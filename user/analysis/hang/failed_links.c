#include "analysis/hang/failed_links.h"

/* How well a connection fits a proxy's error. Only those that fit best are kept. */
enum fit {
	FIT_NONE,     /* stands in for the connections of a proxy that shows none */
	FIT_POSSIBLE, /* it is one of that proxy's */
	FIT_LIKELY,
	FIT_DROPPED, /* a record that the proxy gave up names it, perhaps among others */
	FIT_CERTAIN, /* such a record names it alone, as that of a collective does */
};

struct fitted_link {
	struct broken_link link;
	enum fit fit;
};

typedef VEC(struct fitted_link) fitted_list;

/*
 * Release 0.1.0 did not mark a dropped operation. Its connection then starts at a step that the far
 * end has not reached, and shows no operation that led there.
 */
static bool has_lost_steps(const struct end *end)
{
	const struct nccl_op *op = end->op, *far = end->other ? end->other->op : NULL;

	return (op->finished ? !op->steps : !op->posted) &&
	       (!far || far->base + far->done < op->base);
}

static bool awaits_network(const struct end *end)
{
	const struct nccl_op *op = end->op;

	return end->network_stalled ||
	       (op->send ? op->transmitted > op->done : op->posted > op->transmitted);
}

static enum fit fit_of(const struct end *end, const struct member *reporter)
{
	if (end->op->failed)
		return end->op->p2p ? FIT_DROPPED : FIT_CERTAIN;
	/* NCCL 2.21 leaves the failed operation in the list. */
	if (has_lost_steps(end) || (!reporter->state->proxy.dropped_op && awaits_network(end)))
		return FIT_LIKELY;
	return FIT_POSSIBLE;
}

/* The far end of a connection whose near end, in that proxy, was not seen at all. */
static void add_orphan(fitted_list *found, const struct end *end, const struct member *reporter)
{
	if (is_reporter(reporter))
		*vec_push(found) =
			(struct fitted_link){ { { .owner = reporter }, side_of(end), .end = end },
					      FIT_LIKELY };
}

static void add_end(fitted_list *found, const struct end *end)
{
	struct broken_link link = link_at(end);

	if (is_reporter(link.near.owner))
		*vec_push(found) = (struct fitted_link){ link, fit_of(end, link.near.owner) };
	if (end->other || !end->peer)
		return;
	if (end->op->send || !end->peer->local) {
		add_orphan(found, end, end->peer);
		return;
	}
	/* With PXN, any proxy on the sender's node may have had the send. */
	vec_for_each (member, &end->peer->local->members)
		add_orphan(found, end, *member);
}

static int compare_fits(const void *left, const void *right)
{
	const struct fitted_link *a = left, *b = right;

	return COMPARE(a->link.near.owner, b->link.near.owner) ?: COMPARE(b->fit, a->fit) ?:
	       COMPARE((uintptr_t)a->link.end, (uintptr_t)b->link.end);
}

void add_failed_links(broken_link_list *links, const struct communicator *comm)
{
	const struct fitted_link *best = NULL;
	fitted_list found = { 0 };

	for_each_member (member, comm) {
		if (is_reporter(member))
			*vec_push(&found) =
				(struct fitted_link){ { .near.owner = member }, FIT_NONE };
	}
	if (!found.len)
		return;
	for_each_end (end, comm)
		add_end(&found, end);
	vec_sort(&found, compare_fits);
	vec_for_each (each, &found) {
		if (!best || best->link.near.owner != each->link.near.owner)
			best = each;
		each->link.is_alternative = each->fit != FIT_CERTAIN;
		if (each->fit == best->fit)
			*vec_push(links) = each->link;
	}
	vec_free(&found);
}
