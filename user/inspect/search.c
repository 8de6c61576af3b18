/*
 * Finding proxies and communicators. Every proxy is the argument of a thread that NCCL started,
 * and counts its communicators, so we know without any symbol whether one is still to be found.
 * A process with no such thread, like a forked data loader, is never searched.
 */
#include "inspect/inspector.h"

enum { MAX_HINTS = 64, MAX_LISTED = 8 * MAX_COMMS };

/* A lead that NCCL or a probe vouches for can contradict the layout; a stray number cannot. */
enum lead { LEAD_CERTAIN, LEAD_STRAY };

static void add_hint(address_list *hints, uint64_t address)
{
	if (address && hints->len < MAX_HINTS)
		*vec_push(hints) = address;
}

void inspector_hint_proxy(struct inspector *inspector, uint64_t address)
{
	add_hint(&inspector->proxy_hints, address);
}

void inspector_hint_comm(struct inspector *inspector, uint64_t address)
{
	add_hint(&inspector->comm_hints, address);
}

struct known_proxy *find_proxy(const struct inspector *inspector, uint64_t address)
{
	vec_for_each (proxy, &inspector->proxies) {
		if (proxy->address == address)
			return proxy;
	}
	return NULL;
}

/* False under a C library that registers no robust lists, or a filter that hides them. */
bool threads_are_known(const struct inspector *inspector)
{
	vec_for_each (thread, &inspector->threads) {
		if (thread->anchor)
			return true;
	}
	return false;
}

int refresh_threads(struct inspector *inspector)
{
	int changed = threads_list(inspector->memory.pid, &inspector->threads);

	/* Twice, because a thread can be listed before it has run or its handle is stored. */
	if (changed > 0)
		inspector->searches_due = 2;
	if (changed >= 0 && inspector->searches_due) {
		regions_read(inspector->memory.pid, &inspector->regions);
		threads_examine(&inspector->memory, &inspector->regions, inspector->code,
				&inspector->threads);
	}
	return MIN(changed, 0);
}

static void consider_proxy(struct inspector *inspector, uint64_t address)
{
	struct memory *memory = &inspector->memory;
	uint64_t service, rank, ranks, users;

	if (!address || find_proxy(inspector, address))
		return;
	memory_want_field(memory, address, FIELD_PROXY_SERVICE_THREAD, &service);
	memory_want_field(memory, address, FIELD_PROXY_RANK, &rank);
	memory_want_field(memory, address, FIELD_PROXY_RANKS, &ranks);
	memory_want_field(memory, address, FIELD_PROXY_USERS, &users);
	if (!memory_fetch(memory) || !service || rank >= ranks || ranks > MAX_RANKS || !users ||
	    (threads_are_known(inspector) && !threads_find(&inspector->threads, service, address)))
		return;
	if (inspector->proxies.len == MAX_COMMS) {
		inspector->over_limit = true;
		return;
	}
	*vec_push(&inspector->proxies) = (struct known_proxy){
		.address = address,
		.service_thread = service,
		.rank = rank,
		.ranks = ranks,
		.users = users,
	};
}

/* fork() copies communicators, but not the threads that serve them. */
static bool is_inherited(struct inspector *inspector, const struct known_comm *comm)
{
	struct thread_status status;
	pid_t pid = inspector->memory.pid;

	if (!thread_status(pid, pid, &status) || !status.forked)
		return false;
	if (comm->fixed.phase != PHASE_INITIALIZING)
		return true;

	/* No thread serves it yet in any case, so see whether the parent has the same one. */
	region_list regions = { 0 };
	struct memory parent = { .pid = status.parent, .layout = inspector->memory.layout };
	uint64_t address = comm->fixed.address;
	regions_read(parent.pid, &regions);
	bool same = region_is_data(regions_find(&regions, address)) &&
		    memory_field(&parent, address, FIELD_COMM_START_MAGIC) == COMM_MAGIC &&
		    (int)memory_field(&parent, address, FIELD_COMM_RANK) == comm->fixed.rank;
	vec_free(&parent.queue);
	vec_free(&regions);
	return same;
}

static void consider_comm(struct inspector *inspector, uint64_t address, enum lead lead)
{
	struct known_comm comm;

	if (!address)
		return;
	vec_for_each (known, &inspector->comms) {
		if (known->fixed.address == address)
			return;
	}
	enum comm_check check = comm_examine(inspector, address, &comm);
	if (check != COMM_VALID) {
		inspector->contradicted |= check == COMM_CONTRADICTS && lead == LEAD_CERTAIN;
		return;
	}
	consider_proxy(inspector, comm.fixed.proxy);
	bool ready = comm.fixed.phase != PHASE_INITIALIZING;
	bool served = find_proxy(inspector, comm.fixed.proxy);
	/* One that is ready and has no thread of ours may belong to another copy of NCCL. */
	if (!served && ((ready && lead == LEAD_STRAY) || is_inherited(inspector, &comm)))
		return;
	if (inspector->comms.len == MAX_COMMS) {
		inspector->over_limit = true;
		return;
	}
	inspector->confirmed |= ready;
	*vec_push(&inspector->comms) = comm;
}

static void consider_comms(struct inspector *inspector, address_list *addresses, enum lead lead)
{
	vec_for_each (address, addresses)
		consider_comm(inspector, *address, lead);
	vec_free(addresses);
}

/* RAS keeps a list, with holes. */
static void follow_globals(struct inspector *inspector)
{
	const uint64_t *globals = inspector->image.globals;
	struct memory *memory = &inspector->memory;
	uint64_t array = 0, progress = 0;
	int32_t count = 0;

	if (globals[GLOBAL_COMMS] && globals[GLOBAL_COMM_COUNT]) {
		memory_want(memory, inspector->bias + globals[GLOBAL_COMMS], &array, sizeof(array));
		memory_want(memory, inspector->bias + globals[GLOBAL_COMM_COUNT], &count,
			    sizeof(count));
	}
	if (globals[GLOBAL_LAST_PROXY] && !threads_are_known(inspector))
		memory_want(memory, inspector->bias + globals[GLOBAL_LAST_PROXY], &progress,
			    sizeof(progress));
	memory_fetch(memory);
	if (progress)
		consider_proxy(inspector,
			       progress - field_of(inspector, FIELD_PROXY_PROGRESS).offset);
	if (!array || count <= 0)
		return;

	address_list listed = { .len = MIN(count, MAX_LISTED) };
	listed.items = xcalloc(listed.len, sizeof(*listed.items));
	memory_read(memory, array, listed.items, listed.len * sizeof(*listed.items));
	consider_comms(inspector, &listed, LEAD_CERTAIN);
}

/* A number that stands for the proxies with communicators that we lack; 0 if there are none. */
static uint64_t missing_comms(const struct inspector *inspector)
{
	uint64_t sum = 0;

	vec_for_each (proxy, &inspector->proxies) {
		uint64_t found = 0;

		vec_for_each (comm, &inspector->comms)
			found += comm->fixed.proxy == proxy->address;
		if (found < proxy->users)
			sum += proxy->address + proxy->users;
	}
	return sum;
}

bool comms_are_missing(const struct inspector *inspector)
{
	return missing_comms(inspector);
}

static void follow_proxies(struct inspector *inspector)
{
	struct memory *memory = &inspector->memory;

	vec_for_each (proxy, &inspector->proxies)
		memory_want_field(memory, proxy->address, FIELD_PROXY_USERS, &proxy->users);
	memory_fetch(memory);
	if (!missing_comms(inspector))
		return;
	for (size_t i = 0; i < inspector->proxies.len; i++) {
		uint64_t creator =
			memory_field(memory, inspector->proxies.items[i].address, FIELD_PROXY_COMM);

		consider_comm(inspector, creator, LEAD_CERTAIN);
	}
}

static void search_likely_places(struct inspector *inspector)
{
	address_list found = { 0 };

	scan_own_mappings(inspector, &found);
	consider_comms(inspector, &found, LEAD_CERTAIN);
	scan_stacks(inspector, &found);
	consider_comms(inspector, &found, LEAD_STRAY);
}

/* Memory is searched once for each set of missing communicators, a step at each call. */
static void search_memory(struct inspector *inspector)
{
	struct scan *scan = &inspector->scan;
	uint64_t missing = missing_comms(inspector);
	address_list found = { 0 };

	if (!missing)
		scan->left.len = 0;
	if (!missing || (missing == scan->wanted && !scan->left.len)) {
		scan->wanted = missing;
		return;
	}
	regions_read(inspector->memory.pid, &inspector->regions);
	if (missing != scan->wanted) {
		search_likely_places(inspector);
		scan_start(inspector);
	}
	if (missing_comms(inspector))
		scan_continue(inspector, &found);
	consider_comms(inspector, &found, LEAD_STRAY);
	scan->wanted = missing_comms(inspector);
}

/* Two threads with one argument are a proxy's. If the layout cannot see that, it is wrong. */
static bool overlooks_a_proxy(const struct inspector *inspector)
{
	uint64_t previous = 0;

	vec_for_each (thread, &inspector->threads) {
		if (thread->argument && thread->argument == previous)
			return !inspector->proxies.len;
		previous = thread->argument ?: previous;
	}
	return false;
}

int inspector_search(struct inspector *inspector)
{
	int error = inspector->usable ? refresh_threads(inspector) : 0;

	if (error || !inspector->usable)
		return error;
	if (inspector->searches_due) {
		vec_for_each (thread, &inspector->threads)
			consider_proxy(inspector, thread->argument);
		inspector->overlooked = !--inspector->searches_due && overlooks_a_proxy(inspector);
	}
	vec_for_each (hint, &inspector->proxy_hints)
		consider_proxy(inspector, *hint);
	inspector->proxy_hints.len = 0;
	/* A caller may pass NCCL anything, or a communicator of another copy of it. */
	consider_comms(inspector, &inspector->comm_hints, LEAD_STRAY);
	if (inspector->threads.len > 1)
		follow_globals(inspector);
	follow_proxies(inspector);
	search_memory(inspector);
	return inspector->memory.error;
}

int inspector_search_all(struct inspector *inspector, uint64_t deadline_ns)
{
	int error = inspector_search(inspector);

	if (error || !inspector->usable)
		return error;
	/* Until its bootstrap is over, only the thread that initialises one knows of it. */
	search_likely_places(inspector);
	while (!error && (inspector->scan.left.len || inspector->searches_due) &&
	       now_ns() < deadline_ns)
		error = inspector_search(inspector);
	return error;
}
