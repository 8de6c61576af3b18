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

/*
 * The cycle is sorted by communicator. If it has two, and fewer ranks wait in one of them, those
 * ranks are out of step and are the culprits. Otherwise every rank in the cycle is.
 */
static void conclude_deadlock(struct verdict *verdict, const cycle_list *cycle)
{
	size_t best = 0, fewest = SIZE_MAX, comms = 0;
	bool tie = false;

	for (size_t first = 0, next; first < cycle->len; first = next, comms++) {
		const struct communicator *comm = cycle->items[first]->waiter->comm;

		for (next = first; next < cycle->len && cycle->items[next]->waiter->comm == comm;)
			next++;
		add_evidence(verdict, "%s", wait_phrase(cycle->items[first]).text);
		tie = next - first == fewest || (tie && next - first > fewest);
		if (next - first < fewest) {
			fewest = next - first;
			best = first;
		}
	}
	bool singled_out = !tie && comms == 2;
	verdict->comm = cycle->items[best]->waiter->comm;
	for (size_t i = 0; i < cycle->len; i++) {
		if (!singled_out || cycle->items[i]->waiter->comm == verdict->comm)
			name_gpu(verdict, &verdict->finding.culprits, cycle->items[i]->from->gpu);
	}
	conclude(
		verdict, FINDING_DEADLOCK,
		"Make every rank use its communicators in the same order.",
		singled_out
			? "%s and the other ranks wait for each other in %zu different communicators"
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
