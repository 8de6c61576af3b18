/* A collector's life, and the reading of what it has found. */
#include "backends/nccl/known.h"
#include "backends/nccl/plan.h"
#include <errno.h>

struct collector *collector_new(pid_t pid, const struct module *module)
{
	static const enum nccl_field needed[] = {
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
	const struct image *image = module->image;

	if (!is_nccl_or_rccl(image) || image->layout.source == LAYOUT_NONE)
		return NULL;

	struct collector *collector = xcalloc(1, sizeof(*collector));
	*collector = (struct collector){
		.image = image,
		.dialect = dialect_of(image),
		.path = xstrdup(module->path),
		.memory = { .pid = pid, .layout = &image->layout },
		.bias = module->bias,
		.threads = { .code_start = module->bias + image->text_address,
			     .code_size = image->text_size },
	};
	vetting_start(collector);
	collector->usable = operations_prepare(collector);
	for (size_t i = 0; i < ARRAY_LEN(needed); i++)
		collector->usable &= field_of(collector, needed[i]).size > 0;
	return collector;
}

const struct nccl_state *collector_state(const struct collector *collector)
{
	return &collector->state;
}

void collector_pause(struct collector *collector)
{
	socket_reader_close(&collector->sockets);
	memory_close(&collector->memory);
}

void collector_free(struct collector *collector)
{
	if (!collector)
		return;
	vec_for_each (comm, &collector->state.comms)
		(*comm)->destroyed = true;
	vec_for_each (proxy, &collector->state.proxies)
		(*proxy)->destroyed = true;
	collector->has_destroyed = true;
	collector_prune(collector);
	vec_free(&collector->state.comms);
	vec_free(&collector->state.proxies);
	hashmap_free(&collector->comm_at, NULL);
	hashmap_free(&collector->proxy_at, NULL);
	vec_free(&collector->threads.threads);
	vec_free(&collector->proxy_hints);
	vec_free(&collector->comm_hints);
	vec_free(&collector->scan.left);
	vec_free(&collector->state.adapters);
	hashmap_free(&collector->adapters_of_device, free);
	memory_close(&collector->memory);
	free(collector->vetting);
	free(collector->path);
	free(collector);
}

/* ---- Reading ---- */

/* The hash and the magic number come last, and so vouch for the counts. */
static void want_comm(struct collector *collector, struct nccl_comm *comm)
{
	struct memory *memory = &collector->memory;

	if (comm->state.has_launched)
		memory_want(memory, comm->address + field_of(collector, FIELD_COMM_SEQUENCE).offset,
			    comm->words.launched, sizeof(comm->words.launched));
	if (!comm->initializing)
		memory_want_field(memory, comm->shared, FIELD_SHARED_COLL_OP_COUNT,
				  &comm->words.proxied);
	memory_want_field(memory, comm->address, FIELD_COMM_HASH, &comm->words.hash);
	memory_want_field(memory, comm->address, FIELD_COMM_START_MAGIC, &comm->words.magic);
}

/* After its words have been fetched. */
static void update_comm(struct collector *collector, struct nccl_comm *comm, enum read_depth depth)
{
	bool lives = comm->words.magic == COMM_MAGIC;

	if (lives && comm->initializing) {
		lives = comm_examine(collector, comm) == COMM_VALID &&
			(!comm->proxy || comm->proxy->address == comm->proxy_address);
		if (lives) {
			comm_link(collector, comm);
			want_comm(collector, comm);
			memory_fetch(&collector->memory);
		}
	}
	if (collector->memory.error)
		return;
	if (!lives || comm->words.magic != COMM_MAGIC ||
	    (!comm->initializing && comm->words.hash != comm->state.key.hash)) {
		comm->destroyed = collector->has_destroyed = true;
		return;
	}
	comm->state.proxied = comm->words.proxied;
	memcpy(comm->state.launched, comm->words.launched, sizeof(comm->state.launched));
	if (depth == READ_SNAPSHOT)
		comm_read_detail(collector, comm);
}

/* What seldom changes in a proxy. */
struct proxy_words {
	uint64_t service_thread, progress_thread, stop, result;
};

static void update_thread(struct collector *collector, struct nccl_proxy *proxy,
			  const struct proxy_words *words)
{
	const struct thread_table *table = &collector->threads;
	const struct nccl_thread *thread =
		thread_table_find(table, words->progress_thread, proxy->address);
	const struct nccl_thread *service =
		thread_table_find(table, proxy->service_thread, proxy->address);

	/* One that has only just started is not in the table yet. */
	if (!thread && words->progress_thread != proxy->progress_thread) {
		collector->searches_due = 2;
		collector->state.searching = true;
	}
	proxy->progress_thread = words->progress_thread;
	proxy->state.tid = thread ? thread->tid : 0;
	proxy->state.service_tid = service ? service->tid : 0;
	proxy->state.service_gone = !service && proxy->users && !words->stop &&
				    !collector->searches_due && table->has_anchors;
	proxy->state.error = (int)words->result;
	proxy->state.gone = !thread && words->progress_thread && !words->stop &&
			    !collector->searches_due && table->has_anchors;
}

/* Freed memory keeps its contents, so what tells is the loss of its users or its thread. */
static bool is_destroyed(const struct collector *collector, const struct nccl_proxy *proxy)
{
	vec_for_each (comm, &proxy->comms) {
		if (!(*comm)->destroyed)
			return false;
	}
	return proxy->comm_hash || !proxy->users ||
	       (collector->threads.has_anchors && !proxy->order);
}

int collector_read_proxy(struct collector *collector, struct nccl_proxy *proxy,
			 enum read_depth depth)
{
	struct memory *memory = &collector->memory;
	struct proxy_words words = { .service_thread = proxy->service_thread };
	/* While one of its communicators lives, so does the proxy. */
	bool busy =
		depth == READ_BUSY && proxy->comms.len && proxy->state.tid && !proxy->needs_reading;
	uint64_t active;

	if (memory_open(memory))
		return memory->error;
	memory->rewritten = depth == READ_BUSY && !proxy->needs_reading;
	memory_want_field(memory, proxy->address, FIELD_PROXY_ACTIVE, &active);
	vec_for_each (comm, &proxy->comms)
		want_comm(collector, *comm);
	if (!busy) {
		memory_want_field(memory, proxy->address, FIELD_PROXY_THREAD,
				  &words.progress_thread);
		memory_want_field(memory, proxy->address, FIELD_PROXY_STOP, &words.stop);
		memory_want_field(memory, proxy->address, FIELD_PROXY_ASYNC_RESULT, &words.result);
		memory_want_field(memory, proxy->address, FIELD_PROXY_SERVICE_THREAD,
				  &words.service_thread);
	}
	/* Of communicators that share a proxy, any may be idle. */
	memory->rewritten &= proxy->comms.len == 1;
	memory_fetch(memory);
	memory->rewritten = false;
	vec_for_each (comm, &proxy->comms)
		update_comm(collector, *comm, depth);
	if (memory->error)
		return memory->error;
	proxy->needs_reading = false;
	if (words.service_thread != proxy->service_thread || is_destroyed(collector, proxy)) {
		proxy->destroyed = collector->has_destroyed = true;
		return 0;
	}
	if (!busy)
		update_thread(collector, proxy, &words);
	memory->rewritten = busy;
	operations_read(collector, proxy, active, depth == READ_SNAPSHOT);
	memory->rewritten = false;
	vet_operations(collector, proxy);
	return memory->error;
}

int collector_read_unserved(struct collector *collector, enum read_depth depth)
{
	vec_for_each (comm, &collector->state.comms) {
		if ((*comm)->proxy)
			continue;
		want_comm(collector, *comm);
		memory_fetch(&collector->memory);
		update_comm(collector, *comm, depth);
	}
	return collector->memory.error;
}

int collector_read_all(struct collector *collector, enum read_depth depth)
{
	int error = memory_open(&collector->memory) ?: collector_read_unserved(collector, depth);

	vec_for_each (proxy, &collector->state.proxies)
		error = error ?: collector_read_proxy(collector, *proxy, depth);
	return error;
}

void collector_last_warning(struct collector *collector, char warning[WARNING_SIZE])
{
	uint64_t address = collector->image->globals[GLOBAL_LAST_WARNING];
	char raw[WARNING_SIZE] = "";

	if (address)
		memory_read(&collector->memory, collector->bias + address, raw, sizeof(raw) - 1);
	warning_clean(warning, raw);
}

/* ---- Forgetting ---- */

static void free_comm(struct collector *collector, struct nccl_comm *comm)
{
	if (comm->proxy)
		vec_remove(&comm->proxy->comms, comm);
	hashmap_remove(&collector->comm_at, KEY(comm->address));
	comm_state_free(&comm->state);
	free(comm);
}

static void free_proxy(struct collector *collector, struct nccl_proxy *proxy)
{
	vec_for_each (comm, &proxy->comms)
		(*comm)->proxy = NULL;
	hashmap_remove(&collector->proxy_at, KEY(proxy->address));
	hashmap_free(&proxy->connections, free);
	vec_free(&proxy->comms);
	vec_free(&proxy->ops);
	vec_free(&proxy->flows);
	vec_free(&proxy->sockets);
	free(proxy);
}

void collector_prune(struct collector *collector)
{
	struct nccl_state *state = &collector->state;
	size_t comms = 0, proxies = 0;

	if (!collector->has_destroyed)
		return;
	vec_for_each (comm, &state->comms) {
		if ((*comm)->destroyed)
			free_comm(collector, *comm);
		else
			state->comms.items[comms++] = *comm;
	}
	vec_for_each (proxy, &state->proxies) {
		if ((*proxy)->destroyed)
			free_proxy(collector, *proxy);
		else
			state->proxies.items[proxies++] = *proxy;
	}
	state->comms.len = comms;
	state->proxies.len = proxies;
	collector->has_destroyed = false;
	/* A successor may lie at the same addresses, and must be looked for again. */
	collector->scan.wanted = 0;
	collector->searches_due = MAX(collector->searches_due, 1);
	state->searching = true;
	state->complete = false;
}

/* ---- Notes ---- */

struct note collector_limitation(const struct collector *collector)
{
	pid_t pid = collector->memory.pid;

	if (!collector->usable)
		return note_new(
			pid, "no-layout",
			"this build of %s lacks structures that ncclbpf reads; releases from 2.21 on have them",
			collector->dialect.is_rccl ? "RCCL" : "NCCL");
	if (collector->state.layout_refuted && collector->vetting)
		return vetting_refutation(collector);
	if (collector->state.layout_refuted)
		return note_new(
			pid, "layout-refuted",
			"ranks, communicators and waits cannot be read: the memory of %s does not have the layout of NVIDIA's %s; give its debug information with --debug-file",
			collector->path, collector->image->version);
	if (collector->over_limit)
		return note_new(
			pid, "comms-limit",
			"the process has more than 1,024 communicators; the rest are left out");
	if (comms_are_missing(collector) && collector->scan.left.len)
		return note_new(
			pid, "search-unfinished",
			"memory is still being searched for a communicator; a longer run or wait gives that time");
	if (comms_are_missing(collector) && collector->scan.wanted)
		return note_new(
			pid, "comm-not-found",
			"a communicator was not found in memory; with RAS on (NCCL_RAS_ENABLE=1) and a library that has symbols, NCCL lists them");
	if (collector->threads.threads.len > 1 && !collector->threads.has_anchors)
		return note_new(
			pid, "threads-unknown",
			"threads cannot be told apart, since get_robust_list() gives nothing; allow that call in the tracer's seccomp profile");
	return (struct note){ 0 };
}

struct note unreadable_note(pid_t pid, int error)
{
	if (error == -ETIMEDOUT)
		return note_new(
			pid, "memory-blocked",
			"reading its memory did not return in time; it may be stuck in the kernel or in a driver");
	if (error == -EPERM)
		return note_new(pid, "memory-unreadable",
				"its memory may not be read; ncclbpf needs CAP_SYS_PTRACE");
	return note_new(
		pid, "memory-unreadable", "its memory cannot be read: %s%s", strerror(-error),
		is_shortage(error) ? "; raise ncclbpf's limits on open files and threads" : "");
}
