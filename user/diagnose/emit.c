/* Writes a snapshot. srun splits lines at 1,024 bytes, so lists are spread over several records. */
#include "base/text.h"
#include "diagnose/watch.h"
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <inttypes.h>
#include <net/if.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

enum {
	CHANNELS_PER_RECORD = 6,
	THREAD_GROUPS_PER_RECORD = 4,
	THREADS_PER_GROUP = 12,
	HOST_ADDRESSES = 16,
	SAME_HOST_RANGES = 16,
	PROBLEM_SIZE = 320,
};

struct emitter {
	record_sink emit;
	void *context;
	uint64_t id;
	pid_t pid;
	int records; /* about this process, so that a reader can tell when one is lost */
	bool sampled_once;
};

static json_t *start_record(const struct emitter *emitter, const char *type)
{
	json_t *record = json_record(type);

	json_put_hash(record, "id", emitter->id);
	if (emitter->pid)
		json_put_int(record, "pid", emitter->pid);
	return record;
}

static void emit_counted(struct emitter *emitter, json_t *record)
{
	emitter->records++;
	emitter->emit(emitter->context, record);
}

static void put_flag(json_t *object, const char *key, bool set)
{
	if (set)
		json_put_bool(object, key, true);
}

static void put_address(json_t *record, const char *key, const struct nccl_addresses *addresses,
			int rank)
{
	struct label text;

	if (rank < addresses->count &&
	    inet_ntop(addresses->of_rank[rank].family, addresses->of_rank[rank].bytes, text.text,
		      sizeof(text.text)))
		json_put_text(record, key, text.text);
}

static void put_same_host(json_t *record, const struct nccl_addresses *addresses, int rank)
{
	VEC(int) ranks = { 0 };

	if (rank >= addresses->count || !addresses->of_rank[rank].family)
		return;
	for (int other = 0; other < addresses->count; other++) {
		if (!memcmp(&addresses->of_rank[other], &addresses->of_rank[rank],
			    sizeof(*addresses->of_rank)))
			*vec_push(&ranks) = other;
	}
	char *text = text_ranges(ranks.items, ranks.len, SAME_HOST_RANGES);
	if (ranks.len > 1)
		json_put_text(record, "same_host", text);
	free(text);
	vec_free(&ranks);
}

static json_t *proxy_object(const struct emitter *emitter, const struct history *history,
			    const struct proxy_history *each)
{
	const struct nccl_proxy *proxy = &each->proxy;
	json_t *object = json_object();
	bool has_work = false;

	vec_for_each (link, &history->links)
		has_work |= link->proxy == proxy->address && link->motion == MOTION_STUCK;
	if (proxy->tid)
		json_put_int(object, "tid", proxy->tid);
	if (proxy->error)
		json_put_int(object, "error", proxy->error);
	put_flag(object, "gone", proxy->thread_gone);
	put_flag(object, "dropped_op", each->dropped_op);
	put_flag(object, "partial", proxy->partial);
	/* With work to do, it spins. */
	if (has_work && each->thread.state && !each->thread_ran && !emitter->sampled_once)
		json_put_text(object, "blocked_in", each->thread.function);
	if (proxy->other_ops) {
		json_put_int(object, "other_ops", proxy->other_ops);
		put_flag(object, "others_stuck", !each->others_moved && !emitter->sampled_once);
	}
	return object;
}

static json_t *int_array(const int *values, int count)
{
	json_t *array = json_array();

	for (int i = 0; i < count; i++)
		json_array_append_new(array, json_integer(values[i]));
	return array;
}

static void emit_comm(struct emitter *emitter, const struct history *history,
		      const struct comm_history *each)
{
	const struct nccl_comm *comm = &each->comm;
	const struct proxy_history *proxy = history_proxy(history, comm->proxy);
	json_t *record = start_record(emitter, "comm");

	json_put_hash(record, "comm", comm->hash);
	json_put_int(record, "rank", comm->rank);
	json_put_int(record, "size", comm->size);
	json_put_int(record, "gpu", comm->gpu);
	if (comm->phase != PHASE_READY)
		json_put_text(record, "phase", phase_names[comm->phase]);
	if (comm->nodes) {
		json_put_int(record, "node", comm->node);
		json_put_int(record, "local_ranks", comm->local_ranks);
		json_put_int(record, "proxied", comm->proxied & INT64_MAX);
	}
	if (comm->has_launched) {
		json_t *launched = json_array();

		for (size_t i = 0; i < FUNC_COLLECTIVE_COUNT; i++)
			json_array_append_new(launched,
					      json_integer(comm->launched[i] & INT64_MAX));
		json_object_set_new(record, "launched", launched);
	}
	put_flag(record, "moved", each->moved);
	put_flag(record, "shares_proxy", comm->shares_proxy);
	if (comm->error)
		json_put_int(record, "error", comm->error);
	if (comm->connecting_count)
		json_object_set_new(record, "connecting",
				    int_array(comm->connecting, comm->connecting_count));
	put_same_host(record, &each->addresses, comm->rank);
	if (proxy && proxy->proxy.comm_hash == comm->hash &&
	    (proxy->proxy.tid || proxy->proxy.error || proxy->proxy.thread_gone ||
	     proxy->proxy.partial))
		json_object_set_new(record, "proxy", proxy_object(emitter, history, proxy));
	emit_counted(emitter, record);
}

static bool share_a_record(const struct link_history *left, const struct link_history *right)
{
	const struct nccl_op *a = &left->op, *b = &right->op;

	return left->proxy == right->proxy && a->rank == b->rank && a->peer == b->peer &&
	       a->send == b->send && a->p2p == b->p2p && a->op_count == b->op_count &&
	       a->function == b->function && a->algorithm == b->algorithm &&
	       a->protocol == b->protocol && a->type == b->type &&
	       a->chunk_steps == b->chunk_steps && a->device == b->device &&
	       a->from_parent == b->from_parent && a->finished == b->finished;
}

static json_t *channel_row(const struct emitter *emitter, const struct link_history *link)
{
	const struct nccl_op *op = &link->op;
	bool too_short = emitter->sampled_once && link->motion == MOTION_STUCK;
	const char *motion = motion_names[too_short ? MOTION_NEW : link->motion];

	if (op->finished)
		return json_pack("[isII]", op->channel, motion, op->base, op->steps);
	return json_pack("[isIIIIIIoi]", op->channel, motion, op->base, op->steps, op->posted,
			 op->received, op->transmitted, op->done,
			 op->fifo_unreadable ? json_null() : json_boolean(op->data_ready),
			 op->queued);
}

static void emit_link(struct emitter *emitter, const struct comm_history *comm,
		      const struct link_history *links, size_t count)
{
	const struct nccl_op *op = &links->op;
	json_t *record = start_record(emitter, "link"), *rows = json_array();

	json_put_hash(record, "comm", comm->comm.hash);
	json_put_int(record, "rank", op->rank);
	json_put_int(record, op->send ? "to" : "from", op->peer);
	json_put_int(record, "op", op->op_count);
	json_put_text(record, "call", nccl_function_name(op->function));
	if (!op->p2p)
		json_put_text(record, "algo", nccl_algorithm_name(op->algorithm));
	json_put_text(record, "proto", nccl_protocol_name(op->protocol));
	put_flag(record, "p2p", op->p2p);
	if (!op->finished) {
		json_put_text(record, "dtype", nccl_type_name(op->type));
		json_put_int(record, "chunk", op->chunk_steps);
		json_put_int(record, "nic", op->device);
		put_flag(record, "parent", op->from_parent);
		put_address(record, "peer_ip", &comm->addresses, op->peer);
	}
	for (size_t i = 0; i < count; i++)
		json_array_append_new(rows, channel_row(emitter, &links[i]));
	json_object_set_new(record, "channels", rows);
	emit_counted(emitter, record);
}

/* The communicator whose ranks a proxy's links are in; NULL if it is gone or was not found. */
static const struct comm_history *creator_of(const struct history *history, uint64_t address)
{
	const struct proxy_history *proxy = history_proxy(history, address);

	vec_for_each (each, &history->comms) {
		if (proxy && each->comm.proxy == address &&
		    each->comm.hash == proxy->proxy.comm_hash)
			return each;
	}
	return NULL;
}

/* False if pending operations had to be left out. */
static bool emit_history(struct emitter *emitter, const struct history *history)
{
	const struct link_history *links = history->links.items;
	bool complete = true;

	vec_for_each (comm, &history->comms)
		emit_comm(emitter, history, comm);
	for (size_t first = 0, count; first < history->links.len; first += count) {
		const struct comm_history *comm = creator_of(history, links[first].proxy);

		count = 1;
		while (first + count < history->links.len && count < CHANNELS_PER_RECORD &&
		       share_a_record(&links[first], &links[first + count]))
			count++;
		if (comm)
			emit_link(emitter, comm, &links[first], count);
		complete &= comm || links[first].op.finished;
	}
	return complete;
}

static int compare_states(const void *left, const void *right)
{
	const struct thread_state *a = left, *b = right;

	return COMPARE(a->state, b->state) ?: strcmp(a->function, b->function);
}

static void emit_threads(struct emitter *emitter, const thread_state_list *threads)
{
	struct thread_state *sorted = xcalloc(threads->len, sizeof(*sorted));
	json_t *groups = json_array();

	for (size_t i = 0; i < threads->len; i++)
		sorted[i] = threads->items[i];
	qsort(sorted, threads->len, sizeof(*sorted), compare_states);
	for (size_t first = 0, count; first < threads->len; first += count) {
		int tids[THREADS_PER_GROUP];

		for (count = 0; first + count < threads->len && count < THREADS_PER_GROUP &&
				!compare_states(&sorted[first], &sorted[first + count]);
		     count++)
			tids[count] = sorted[first + count].tid;
		char *ranges = text_ranges(tids, count, count);
		json_array_append_new(groups, json_pack("[s#ss]", &sorted[first].state, 1,
							sorted[first].function, ranges));
		free(ranges);
		if (json_array_size(groups) < THREAD_GROUPS_PER_RECORD &&
		    first + count < threads->len)
			continue;
		json_t *record = start_record(emitter, "threads");
		json_object_set_new(record, "threads", groups);
		emitter->emit(emitter->context, record);
		groups = json_array();
	}
	json_decref(groups);
	free(sorted);
}

static void emit_process(struct emitter *emitter, const struct watched_process *watched)
{
	const char *problem = watched->problem;

	emitter->pid = watched->process->pid;
	emitter->records = 0;
	json_t *record = start_record(emitter, "process");
	json_put_text(record, "host", host_name());
	json_put_text(record, "name", watched->process->name);
	json_put_text(record, "state", run_state_names[watched->state]);
	job_put_json(record, &watched->process->job);
	if (watched->reading) {
		json_put_text(record, "nccl", watched->reading->libraries.items[0].version);
		vec_for_each (library, &watched->reading->libraries) {
			if (!emit_history(emitter, &library->history))
				problem =
					problem ?: "a proxy's operations are left out, as the communicator that created it is gone";
		}
	}
	vec_for_each (thread, &watched->threads) {
		if (thread->state == 'D' && !json_object_get(record, "disk_wait"))
			json_put_text(record, "disk_wait", thread->function);
	}
	if (problem) {
		char text[PROBLEM_SIZE];

		text_clean_into(text, sizeof(text), problem);
		json_put_text(record, "problem", text);
	}
	json_put_int(record, "records", emitter->records);
	emitter->emit(emitter->context, record);
	emit_threads(emitter, &watched->threads);
}

/* They tell a host whose ranks have all died from one that sent nothing. */
static json_t *host_addresses(void)
{
	json_t *array = json_array();
	struct ifaddrs *interfaces = NULL;

	getifaddrs(&interfaces);
	for (struct ifaddrs *each = interfaces; each && json_array_size(array) < HOST_ADDRESSES;
	     each = each->ifa_next) {
		const struct sockaddr_in *v4 = (void *)each->ifa_addr;
		const struct sockaddr_in6 *v6 = (void *)each->ifa_addr;
		struct label text;

		if (!v4 || each->ifa_flags & IFF_LOOPBACK ||
		    (v4->sin_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&v6->sin6_addr)))
			continue;
		if (inet_ntop(v4->sin_family,
			      v4->sin_family == AF_INET ? (const void *)&v4->sin_addr
							: &v6->sin6_addr,
			      text.text, sizeof(text.text)))
			json_array_append_new(array, json_string(text.text));
	}
	freeifaddrs(interfaces);
	return array;
}

void watch_emit(const struct watch *watch, record_sink emit, void *context)
{
	struct emitter emitter = { .emit = emit,
				   .context = context,
				   .sampled_once = !watch->wait_ns };

	if (getrandom(&emitter.id, sizeof(emitter.id), 0) != sizeof(emitter.id))
		emitter.id = wall_ns() ^ (uint64_t)getpid() << 40;
	json_t *record = start_record(&emitter, "snapshot");
	json_put_text(record, "host", host_name());
	json_put_int(record, "time", wall_ns());
	json_put_int(record, "wait", watch->wait_ns);
	json_put_int(record, "watched", watch->watched_ns);
	json_put_bool(record, "whole_node", watch->whole_node);
	json_put_int(record, "processes", watch->processes.len);
	json_object_set_new(record, "ips", host_addresses());
	emit(context, record);
	vec_for_each (watched, &watch->processes)
		emit_process(&emitter, watched);
}
