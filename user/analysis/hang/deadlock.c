/* The verdict for waits that form a cycle across communicators. */
#include "analysis/hang/rules.h"

/* The wait in which the GPU is known to be blocked, or NULL if that cannot be told. */
static const struct wait *blocking_edge(const struct gpu *gpu)
{
	const struct wait *found = NULL;

	for (uint32_t i = 0; i < gpu->vertex.edge_count && !gpu->unclear; i++) {
		const struct wait *edge = &gpu->vertex.edges[i];

		if (edge->begun)
			return edge;
		/* If it has no unblocked operation, it cannot be stalled before this one. */
		if (!gpu_could_advance(gpu) && edge->reason != WAIT_CONNECT)
			found = edge;
	}
	return found;
}

static int compare_cycle(const void *left, const void *right)
{
	const struct member *a = (*(const struct wait *const *)left)->waiter;
	const struct member *b = (*(const struct wait *const *)right)->waiter;

	return COMPARE(a->hash, b->hash) ?: COMPARE(a->rank, b->rank);
}

typedef VEC(const struct wait *) cycle_list;

static bool is_rank_of(const struct gpu *gpu, const struct communicator *comm)
{
	for (size_t i = 0; i < gpu->member_count; i++) {
		if (gpu->members[i]->comm == comm)
			return true;
	}
	return false;
}

/* The number, from 1, of the first collective that it has not finished, as far as that shows. */
static uint64_t first_unfinished(const struct member *member)
{
	return member->oldest_op != UINT64_MAX ? member->oldest_op / 2 + 1 : member->launches + 1;
}

/*
 * The job's other ranks have communicators like the waiter's, and run the same program. So those
 * that wait in `large` show whether the waiter's call belongs before that one. Gives 1 if all of
 * them have finished theirs, -1 if none has, and otherwise 0.
 */
static int order_by_siblings(const struct member *waiter, const struct communicator *large)
{
	uint64_t number = first_unfinished(waiter) - (waiter->oldest_op == UINT64_MAX);
	bool before = false, after = false;

	for_each_member (member, large) {
		for (size_t i = 0; i < member->gpu->member_count; i++) {
			const struct member *sibling = member->gpu->members[i];

			if (sibling->comm != waiter->comm && sibling->comm != large &&
			    sibling->comm->size == waiter->comm->size &&
			    sibling->state->key.order == waiter->state->key.order)
				*(first_unfinished(sibling) > number ? &before : &after) = true;
		}
	}
	return before - after;
}

/*
 * Of the two communicators of a cycle, the one in which the ranks that are out of step wait; or
 * NULL. Only a rank that is in both can have their order wrong, so only those are counted.
 */
static const struct communicator *comm_of_odd_ranks(const cycle_list *cycle)
{
	const struct member *a = cycle->items[0]->waiter, *b = cycle->items[cycle->len - 1]->waiter;
	const struct member *small = a->comm->size < b->comm->size ? a : b;
	const struct communicator *large = (small == a ? b : a)->comm;
	size_t in_small = 0, in_large = 0;

	vec_for_each (edge, cycle) {
		const struct gpu *gpu = (*edge)->from->gpu;

		if (is_rank_of(gpu, small->comm) && is_rank_of(gpu, large))
			*((*edge)->waiter->comm == large ? &in_large : &in_small) += 1;
	}

	int order = COMPARE(in_small, in_large) ?: order_by_siblings(small, large);
	return order > 0 ? large : order < 0 ? small->comm : NULL;
}

/* The cycle is sorted by communicator. Where no ranks stand out, all that link two are culprits. */
static void conclude_deadlock(struct verdict *verdict, const cycle_list *cycle)
{
	const struct communicator *first = cycle->items[0]->waiter->comm,
				  *last = cycle->items[cycle->len - 1]->waiter->comm;
	size_t comms = 0;

	vec_for_each (edge, cycle) {
		if (edge == cycle->items || (*edge)->waiter->comm != edge[-1]->waiter->comm) {
			add_evidence(verdict, "%s", wait_phrase(*edge).text);
			comms++;
		}
	}

	const struct communicator *odd = comms == 2 ? comm_of_odd_ranks(cycle) : NULL;
	verdict->comm = odd ?: first;
	vec_for_each (edge, cycle) {
		struct gpu *gpu = (*edge)->from->gpu;

		if ((!odd || (*edge)->waiter->comm == odd) &&
		    (comms > 2 || (is_rank_of(gpu, first) && is_rank_of(gpu, last))))
			name_gpu(verdict, &verdict->finding.culprits, gpu);
	}
	conclude(verdict, FINDING_DEADLOCK,
		 "Make every rank use its communicators in the same order.",
		 odd ? "%s and the other ranks wait for each other in %zu different communicators"
		     : "%s wait for each other in %zu different communicators",
		 ranks_phrase(&verdict->finding.culprits).text, comms);
}

/*
 * Applies if the waits end in a cycle through several communicators, and every GPU in it is known
 * to be blocked there. Otherwise one stalled GPU could look the same.
 */
bool rule_deadlock(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	const struct vertex *component = NULL;
	cycle_list cycle = { 0 };
	bool certain = true;

	vec_for_each (each, &verdict->job->gpus) {
		const struct vertex *vertex = &(*each)->vertex;

		if (!component && vertex->edge_count && vertex_is_final(vertex))
			component = vertex->component;
		if (!component || vertex->component != component)
			continue;
		const struct wait *edge = blocking_edge(*each);
		certain &= edge && (edge->begun || !(*each)->busy);
		if (edge)
			*vec_push(&cycle) = edge;
	}
	vec_sort(&cycle, compare_cycle);
	if (certain && cycle.len &&
	    cycle.items[0]->waiter->comm != cycle.items[cycle.len - 1]->waiter->comm)
		conclude_deadlock(verdict, &cycle);
	vec_free(&cycle);
	return verdict->finding.summary;
}
