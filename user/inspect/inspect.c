/* An inspector's life, and one reading of everything that it has found. */
#include "inspect/inspector.h"
#include <errno.h>
#include <netinet/in.h>
#include <string.h>

struct inspector *inspector_new(pid_t pid, const struct module *module)
{
	static const enum field_id needed[] = {
		FIELD_COMM,
		FIELD_COMM_START_MAGIC,
		FIELD_COMM_END_MAGIC,
		FIELD_COMM_HASH,
		FIELD_COMM_RANK,
		FIELD_COMM_RANKS,
		FIELD_COMM_PROXY,
		FIELD_PROXY_SERVICE_THREAD,
		FIELD_PROXY_ACTIVE,
		FIELD_SUB,
		FIELD_ARGS_STATE,
		FIELD_ARGS_NEXT,
		FIELD_SEND_REMOTE_RANK,
		FIELD_RECV_REMOTE_RANK,
	};
	struct inspector *inspector = xcalloc(1, sizeof(*inspector));

	inspector->image = *module->image;
	inspector->memory = (struct memory){ .pid = pid, .layout = &inspector->image.layout };
	inspector->bias = module->bias;
	inspector->code = module->start;
	inspector->usable = operations_prepare(inspector);
	for (size_t i = 0; i < ARRAY_LEN(needed); i++)
		inspector->usable &= field_of(inspector, needed[i]).size > 0;
	return inspector;
}

void inspector_free(struct inspector *inspector)
{
	if (!inspector)
		return;
	vec_for_each (proxy, &inspector->proxies)
		vec_free(&proxy->connections);
	vec_free(&inspector->proxies);
	vec_free(&inspector->comms);
	vec_free(&inspector->threads);
	vec_free(&inspector->regions);
	vec_free(&inspector->proxy_hints);
	vec_free(&inspector->comm_hints);
	vec_free(&inspector->scan.left);
	vec_free(&inspector->memory.queue);
	free(inspector);
}

/* Everything that changes, apart from the operations, in one system call. */
static void read_words(struct inspector *inspector)
{
	struct memory *memory = &inspector->memory;

	vec_for_each (comm, &inspector->comms) {
		struct comm_words *words = &comm->words;
		uint64_t address = comm->fixed.address;

		if (comm->fixed.has_launched)
			memory_want(memory,
				    address + field_of(inspector, FIELD_COMM_SEQUENCE).offset,
				    words->launched, sizeof(words->launched));
		if (comm->shared)
			memory_want_field(memory, comm->shared, FIELD_SHARED_COLL_OP_COUNT,
					  &words->proxied);
		memory_want_field(memory, address, FIELD_COMM_HASH, &words->hash);
		memory_want_field(memory, address, FIELD_COMM_START_MAGIC, &words->magic);
	}
	vec_for_each (proxy, &inspector->proxies) {
		typeof(proxy->words) *words = &proxy->words;

		memory_want_field(memory, proxy->address, FIELD_PROXY_ACTIVE, &words->active);
		memory_want_field(memory, proxy->address, FIELD_PROXY_THREAD,
				  &words->progress_thread);
		memory_want_field(memory, proxy->address, FIELD_PROXY_STOP, &words->stop);
		memory_want_field(memory, proxy->address, FIELD_PROXY_ASYNC_RESULT, &words->result);
		memory_want_field(memory, proxy->address, FIELD_PROXY_SERVICE_THREAD,
				  &words->service_thread);
	}
	memory_fetch(memory);
}

/* False if it has been destroyed. */
static bool update_comm(struct inspector *inspector, struct known_comm *comm)
{
	if (comm->words.magic != COMM_MAGIC)
		return false;
	if (comm->fixed.phase != PHASE_INITIALIZING)
		return comm->words.hash == comm->fixed.hash;
	if (comm_examine(inspector, comm->fixed.address, comm) != COMM_VALID)
		return false;
	if (comm->fixed.phase != PHASE_INITIALIZING) {
		inspector->confirmed = true;
		read_words(inspector);
	}
	return true;
}

static bool update_proxy(struct inspector *inspector, struct known_proxy *proxy)
{
	bool used = false;

	vec_for_each (comm, &inspector->comms) {
		used |= comm->fixed.proxy == proxy->address;
		if (comm->fixed.proxy == proxy->address && comm->created_proxy)
			proxy->comm_hash = comm->fixed.hash;
	}
	/* Freed memory keeps its contents, so what tells is the loss of its users or its thread. */
	if (proxy->words.service_thread != proxy->service_thread ||
	    (!used &&
	     (proxy->comm_hash || !proxy->users ||
	      (threads_are_known(inspector) &&
	       !threads_find(&inspector->threads, proxy->service_thread, proxy->address)))))
		return false;
	if (proxy->words.progress_thread != proxy->progress_thread) {
		proxy->progress_thread = proxy->words.progress_thread;
		refresh_threads(inspector);
	}
	return true;
}

static void drop_destroyed(struct inspector *inspector)
{
	size_t kept = 0;

	for (size_t i = 0; i < inspector->comms.len; i++) {
		if (update_comm(inspector, &inspector->comms.items[i]))
			inspector->comms.items[kept++] = inspector->comms.items[i];
	}
	/* Its successor may lie at the same addresses, and must be looked for again. */
	if (kept < inspector->comms.len)
		inspector->scan.wanted = 0;
	inspector->comms.len = kept;

	kept = 0;
	vec_for_each (proxy, &inspector->proxies) {
		if (update_proxy(inspector, proxy)) {
			inspector->proxies.items[kept++] = *proxy;
		} else {
			vec_free(&proxy->connections);
			inspector->searches_due = MAX(inspector->searches_due, 1);
		}
	}
	inspector->proxies.len = kept;
}

static void read_proxy(struct inspector *inspector, struct known_proxy *known, bool all,
		       struct nccl_proxy *proxy)
{
	const struct thread *thread =
		threads_find(&inspector->threads, known->progress_thread, known->address);

	proxy->address = known->address;
	proxy->tid = thread ? thread->tid : 0;
	proxy->comm_hash = known->comm_hash;
	proxy->rank = known->rank;
	proxy->error = (int)known->words.result;
	proxy->thread_gone = !thread && known->progress_thread && !known->words.stop &&
			     !inspector->searches_due && threads_are_known(inspector);
	operations_read(inspector, known, all, proxy);
}

static const char *limitation(const struct inspector *inspector, const struct nccl_state *state)
{
	if (!inspector->usable)
		return "this build of NCCL lacks structures that ncclbpf reads; 2.21 and later have them";
	if (state->layout_refuted)
		return "NCCL's memory does not have the layout expected of its version; pass its debug information with --debug-file";
	if (inspector->over_limit)
		return "the process has more than 1,024 communicators; the rest are left out";
	if (comms_are_missing(inspector))
		return inspector->scan.left.len
			       ? "memory is still being searched for a communicator"
			       : "a communicator was not found in memory; with RAS on (NCCL_RAS_ENABLE=1) and a library that has symbols, NCCL lists them";
	if (inspector->threads.len && !threads_are_known(inspector))
		return "threads cannot be told apart, since get_robust_list() gives nothing; allow that call in the tracer's seccomp profile";
	return NULL;
}

static int read_state(struct inspector *inspector, bool all, struct nccl_state *state)
{
	read_words(inspector);
	if (inspector->memory.error)
		return inspector->memory.error;
	drop_destroyed(inspector);

	state->layout_confirmed = inspector->confirmed;
	state->layout_refuted =
		!inspector->confirmed && (inspector->contradicted || inspector->overlooked);
	state->limitation = limitation(inspector, state);
	state->comms.len = 0;
	vec_for_each (known, &inspector->comms) {
		if (state->layout_refuted || (!all && known->fixed.phase == PHASE_INITIALIZING))
			continue;
		struct nccl_comm *comm = vec_push(&state->comms);
		*comm = known->fixed;
		comm->proxied = known->words.proxied;
		memcpy(comm->launched, known->words.launched, sizeof(comm->launched));
		if (all)
			comm_read_detail(inspector, known, comm);
	}

	size_t proxies = state->layout_refuted ? 0 : inspector->proxies.len;
	while (state->proxies.len > proxies) {
		state->proxies.len--;
		vec_free(&state->proxies.items[state->proxies.len].ops);
	}
	for (size_t i = 0; i < proxies; i++) {
		if (i == state->proxies.len)
			vec_push(&state->proxies);
		read_proxy(inspector, &inspector->proxies.items[i], all, &state->proxies.items[i]);
	}
	return inspector->memory.error;
}

int inspector_read(struct inspector *inspector, struct nccl_state *state)
{
	return read_state(inspector, false, state);
}

int inspector_read_all(struct inspector *inspector, struct nccl_state *state)
{
	return read_state(inspector, true, state);
}

int inspector_read_addresses(struct inspector *inspector, uint64_t proxy,
			     struct nccl_addresses *addresses)
{
	const struct known_proxy *known = find_proxy(inspector, proxy);
	union {
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	} * sockets;

	*addresses = (struct nccl_addresses){ 0 };
	if (!known)
		return -ENOENT;
	sockets = xcalloc(known->ranks, sizeof(*sockets));
	uint64_t array = memory_field(&inspector->memory, proxy, FIELD_PROXY_ADDRESSES);
	if (memory_read(&inspector->memory, array, sockets, known->ranks * sizeof(*sockets))) {
		addresses->count = known->ranks;
		addresses->of_rank = xcalloc(known->ranks, sizeof(*addresses->of_rank));
	}
	for (int rank = 0; rank < addresses->count; rank++) {
		struct nccl_address *address = &addresses->of_rank[rank];
		sa_family_t family = sockets[rank].v4.sin_family;

		if (family == AF_INET)
			memcpy(address->bytes, &sockets[rank].v4.sin_addr, sizeof(struct in_addr));
		if (family == AF_INET6)
			memcpy(address->bytes, &sockets[rank].v6.sin6_addr,
			       sizeof(struct in6_addr));
		address->family = family == AF_INET || family == AF_INET6 ? family : 0;
	}
	free(sockets);
	return addresses->count ? 0 : -EFAULT;
}

void nccl_state_free(struct nccl_state *state)
{
	vec_for_each (proxy, &state->proxies)
		vec_free(&proxy->ops);
	vec_free(&state->proxies);
	vec_free(&state->comms);
}
