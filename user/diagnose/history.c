#include "diagnose/history.h"
#include <string.h>

/* An operation's base is rounded up by less than this, which is no progress. */
enum { MAX_CHUNK_STEPS = 4 };

static bool comm_differs(const struct nccl_comm *a, const struct nccl_comm *b)
{
	/* A shared proxy's count also rises with the other communicators' launches. */
	return memcmp(a->launched, b->launched, sizeof(a->launched)) != 0 ||
	       (a->proxied != b->proxied && !(a->shares_proxy && a->has_launched)) ||
	       a->hash != b->hash || a->phase != b->phase ||
	       a->connecting_count != b->connecting_count ||
	       memcmp(a->connecting, b->connecting, sizeof(a->connecting)) != 0;
}

static void add_comms(struct history *history, const struct nccl_state *state)
{
	typeof(history->comms) before = history->comms;

	memset(&history->comms, 0, sizeof(history->comms));
	vec_for_each (comm, &state->comms) {
		struct comm_history *now = vec_push(&history->comms);

		*now = (struct comm_history){ .comm = *comm, .moved = history->readings };
		vec_for_each (old, &before) {
			if (old->comm.address != comm->address)
				continue;
			now->moved = old->moved || comm_differs(&old->comm, comm);
			if (old->comm.hash == comm->hash) {
				now->addresses = old->addresses;
				old->addresses.of_rank = NULL;
			}
		}
		history->moved |= now->moved;
	}
	history->moved |= history->comms.len < before.len;
	vec_for_each (old, &before)
		free(old->addresses.of_rank);
	vec_free(&before);
}

const struct proxy_history *history_proxy(const struct history *history, uint64_t address)
{
	vec_for_each (proxy, &history->proxies) {
		if (proxy->proxy.address == address)
			return proxy;
	}
	return NULL;
}

static void add_proxies(struct history *history, pid_t pid, const struct nccl_state *state)
{
	typeof(history->proxies) after = { 0 };

	vec_for_each (proxy, &state->proxies) {
		const struct proxy_history *old = history_proxy(history, proxy->address);
		struct proxy_history *now = vec_push(&after);

		now->proxy = *proxy;
		memset(&now->proxy.ops, 0, sizeof(now->proxy.ops));
		now->thread = thread_state_read(pid, proxy->tid);
		now->thread_ran = now->thread.state == 'R' || (!old && history->readings);
		if (!old)
			continue;
		now->thread_ran |=
			old->thread_ran || old->thread.cpu_ticks != now->thread.cpu_ticks;
		now->others_moved = old->others_moved ||
				    old->proxy.other_steps != proxy->other_steps ||
				    old->proxy.other_ops != proxy->other_ops;
		now->dropped_op = proxy->dropped && proxy->dropped == old->proxy.dropped;
		history->moved |= now->others_moved;
	}
	vec_free(&history->proxies);
	history->proxies = after;
}

static int compare_connections(const void *left, const void *right)
{
	const struct link_history *a = left, *b = right;

	return COMPARE(a->proxy, b->proxy) ?: COMPARE(a->op.rank, b->op.rank) ?:
	       COMPARE(a->op.peer, b->op.peer) ?: COMPARE(a->op.send, b->op.send) ?:
	       COMPARE(a->op.p2p, b->op.p2p) ?: COMPARE(a->op.channel, b->op.channel);
}

/* Of several operations on one connection, the one that it is working on comes first. */
static int compare_links(const void *left, const void *right)
{
	const struct link_history *a = left, *b = right;

	return compare_connections(a, b) ?: COMPARE(a->op.finished, b->op.finished) ?:
	       COMPARE(a->op.base, b->op.base);
}

static enum motion motion_since(const struct link_history *old, const struct nccl_op *op)
{
	const struct nccl_op *was = &old->op;

	if (old->motion == MOTION_MOVED)
		return MOTION_MOVED;
	if (!was->finished) {
		bool same = was->base == op->base && was->received == op->received &&
			    was->transmitted == op->transmitted && was->done == op->done;

		return same ? old->motion : MOTION_MOVED;
	}
	if (op->finished)
		return op->base + op->steps == was->base + was->steps ? MOTION_IDLE : MOTION_MOVED;
	bool advanced = op->done || op->base >= was->base + was->steps + MAX_CHUNK_STEPS;
	return advanced ? MOTION_MOVED : MOTION_NEW;
}

static enum motion first_motion(const struct history *history, const struct nccl_op *op)
{
	if (!history->readings)
		return op->finished ? MOTION_IDLE : MOTION_STUCK;
	return op->done ? MOTION_MOVED : op->finished ? MOTION_IDLE : MOTION_NEW;
}

static struct link_history *find_link(const struct link_history *key, struct link_history *links,
				      size_t count)
{
	return count ? bsearch(key, links, count, sizeof(*key), compare_connections) : NULL;
}

static void add_links(struct history *history, const struct nccl_state *state)
{
	typeof(history->links) after = { 0 };
	size_t kept = 0;

	vec_for_each (proxy, &state->proxies) {
		vec_for_each (op, &proxy->ops)
			*vec_push(&after) =
				(struct link_history){ .proxy = proxy->address, .op = *op };
	}
	vec_sort(&after, compare_links);
	vec_for_each (link, &after) {
		if (kept && !compare_connections(link, &after.items[kept - 1]))
			continue;
		const struct link_history *old =
			find_link(link, history->links.items, history->links.len);
		link->motion =
			old ? motion_since(old, &link->op) : first_motion(history, &link->op);
		history->moved |= link->motion == MOTION_MOVED;
		after.items[kept++] = *link;
	}
	after.len = kept;

	/* A reading that was cut short says nothing of the connections that it did not reach. */
	vec_for_each (old, &history->links) {
		const struct proxy_history *proxy = history_proxy(history, old->proxy);

		if (proxy && proxy->proxy.partial && !find_link(old, after.items, kept))
			*vec_push(&after) = *old;
	}
	if (after.len > kept)
		vec_sort(&after, compare_links);
	vec_free(&history->links);
	history->links = after;
}

void history_extend(struct history *history, pid_t pid, const struct nccl_state *state)
{
	add_comms(history, state);
	add_proxies(history, pid, state);
	add_links(history, state);
	history->limitation = state->limitation;
	history->readings++;
}

bool history_has_standstill(const struct history *history)
{
	bool found = false;

	vec_for_each (link, &history->links)
		found |= link->motion == MOTION_STUCK;
	vec_for_each (each, &history->proxies)
		found |= each->proxy.other_ops && !each->others_moved;
	vec_for_each (each, &history->comms)
		found |= !each->moved &&
			 (each->comm.phase == PHASE_INITIALIZING || each->comm.connecting_count);
	return found;
}

void history_free(struct history *history)
{
	vec_for_each (each, &history->comms)
		free(each->addresses.of_rank);
	vec_free(&history->comms);
	vec_free(&history->proxies);
	vec_free(&history->links);
}
