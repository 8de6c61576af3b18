#include "analysis/hang/wait_graph.h"

typedef VEC(struct vertex *) vertex_list;

static int compare_origins(const void *a, const void *b)
{
	return COMPARE((uintptr_t)((const struct wait *)a)->from,
		       (uintptr_t)((const struct wait *)b)->from);
}

/* Whether `a` is better evidence than `b`. The last keys only make the choice repeatable. */
static bool is_stronger(const struct wait *a, const struct wait *b)
{
	return (COMPARE(a->begun, b->begun) ?: COMPARE(a->reason, b->reason) ?:
		COMPARE(a->waiter->state->key.size, b->waiter->state->key.size) ?: COMPARE(b->waiter->hash, a->waiter->hash) ?:
		COMPARE(b->waiter->rank, a->waiter->rank)) > 0;
}

/* Tarjan's algorithm, without recursion: a ring's waits are as deep as the job is large. */
static void find_components(struct vertex *start, uint32_t *order)
{
	vertex_list path = { 0 }, open = { 0 };

	*vec_push(&path) = start;
	while (path.len) {
		struct vertex *vertex = path.items[path.len - 1];

		if (!vertex->order) {
			vertex->order = vertex->low = ++*order;
			*vec_push(&open) = vertex;
		}
		if (vertex->next_edge < vertex->edge_count) {
			struct vertex *next = vertex->edges[vertex->next_edge].to;

			if (!next->order) {
				*vec_push(&path) = next;
				continue;
			}
			if (!next->component)
				vertex->low = MIN(vertex->low, next->low);
			vertex->next_edge++;
			continue;
		}
		path.len--;
		while (vertex->low == vertex->order && !vertex->component && open.len)
			open.items[--open.len]->component = vertex;
	}
	vec_free(&path);
	vec_free(&open);
}

void graph_connect(wait_list *edges)
{
	uint32_t order = 0;

	vec_sort(edges, compare_origins);
	vec_for_each (edge, edges) {
		edge->from->edges = edge->from->edges ?: edge;
		edge->from->edge_count++;
		if (!edge->to->awaited_by || is_stronger(edge, edge->to->awaited_by))
			edge->to->awaited_by = edge;
	}
	vec_for_each (edge, edges) {
		if (!edge->from->order)
			find_components(edge->from, &order);
	}
	vec_for_each (edge, edges)
		edge->from->component->has_exit |= edge->to->component != edge->from->component;
}
