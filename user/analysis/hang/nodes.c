/* Narrows a node whose collective stands still down to the GPUs that may be holding it up. */
#include "analysis/hang/waits.h"

static bool is_holder(const struct member *member)
{
	return member->starved_send || (member->unreached && !member->begun);
}

/*
 * A GPU that has not started a collective may be waiting in the one before, for a neighbour that
 * has no network part. After an AllReduce or its like it cannot be, since the network parts of
 * those end only once every GPU has joined. After a Broadcast or a Reduce it can.
 */
static bool may_wait_in_earlier_call(const struct member *member)
{
	const struct comm_state *state = member->state;

	return !state->has_launched || state->has_graphs || state->launched[FUNC_BROADCAST] ||
	       state->launched[FUNC_REDUCE];
}

/* Sets `is_suspect` on the members of an unblocked node. */
static void find_suspects(struct node *node)
{
	size_t holders = 0, begun = 0;

	vec_for_each (member, &node->members) {
		holders += is_holder(*member);
		begun += (*member)->begun;
	}
	vec_for_each (each, &node->members) {
		struct member *member = *each;

		if (node->stalled_midway)
			member->is_suspect = true;
		else if (holders)
			member->is_suspect = is_holder(member) ||
					     (!member->begun && may_wait_in_earlier_call(member));
		else /* of more than two, a dead NVLink between those that have begun would look the
			same */
			member->is_suspect = node->members.len != 2 || begun != 1 || !member->begun;
	}
}

/*
 * Connects a node's vertex to its ranks. The node waits for those that are in no snapshot, and for
 * those that have not launched the collective. The others wait for the node, and so for whatever it
 * waits for. Suspects are left to blame_node().
 */
void join_node(wait_list *edges, struct node *node)
{
	struct member *first = node->members.items[0];
	struct wait edge = { .from = &node->vertex, .reason = WAIT_LOCAL, .waiter = first };

	if (node->unblocked && !node->blocked)
		find_suspects(node);
	if ((int)node->members.len < first->state->local_ranks) {
		edge.to = &first->comm->absent;
		add_edge(edges, edge);
	}
	vec_for_each (each, &node->members) {
		struct member *member = *each;

		edge.to = &member->gpu->vertex;
		if (member->lags)
			add_edge(edges,
				 (struct wait){ edge.from, edge.to, WAIT_CALL, first->comm->begun,
						first, node->unblocked });
		else if (!member->is_suspect)
			add_edge(edges, (struct wait){ edge.to, edge.from, WAIT_LOCAL,
						       member->begun, .waiter = member });
	}
}

/*
 * An unblocked node waits for its suspects. But if one of its ranks has not launched, or a suspect
 * is blocked inside another operation, that explains the standstill, and the other suspects only
 * wait for the node.
 */
void blame_node(wait_list *edges, struct node *node)
{
	bool explained = false;

	vec_for_each (member, &node->members)
		explained |= (*member)->lags ||
			     ((*member)->is_suspect && (*member)->gpu->blocked_inside);
	vec_for_each (each, &node->members) {
		struct member *member = *each;
		struct vertex *gpu = &member->gpu->vertex;

		if (member->lags || !member->is_suspect)
			continue;
		member->gpu->node_suspect = member;
		member->gpu->stall_is_seen |= node->stall_is_seen;
		member->gpu->waiting = true;
		if (explained && !member->gpu->blocked_inside)
			add_edge(edges,
				 (struct wait){ gpu, &node->vertex, WAIT_LOCAL, .waiter = member });
		else
			add_edge(edges,
				 (struct wait){ &node->vertex, gpu, WAIT_LOCAL, member->comm->begun,
						member, node->unblocked });
	}
}
