/*
 * Finding proxies and communicators. Every proxy is the argument of a thread that NCCL started,
 * and counts its communicators, so we know without any symbol whether one is still to be found.
 * Memory is searched only then.
 */
#include "backends/nccl/known.h"
#include "proc/status.h"

enum { MAX_HINTS = 256, MAX_LISTED_COMMS = 8 * MAX_COMMS };

/* A lead that NCCL vouches for can contradict the layout; a stray number cannot. */
enum lead { LEAD_CERTAIN, LEAD_STRAY };

static void *hint(const struct hashmap *known, address_list *hints, uint64_t address)
{
	void *found = hashmap_get(known, KEY(address));

	if (address && hints->len < MAX_HINTS && !found)
		*vec_push(hints) = address;
	return found;
}

struct nccl_proxy *collector_hint_proxy(struct collector *collector, uint64_t address)
{
	return hint(&collector->proxy_at, &collector->proxy_hints, address);
}

struct nccl_comm *collector_hint_comm(struct collector *collector, uint64_t address)
{
	return hint(&collector->comm_at, &collector->comm_hints, address);
}

/* That of its service thread or, if that has ended, of its first other one; 0 if it has none. */
static uint32_t proxy_order(const struct collector *collector, uint64_t service, uint64_t proxy)
{
	const struct nccl_thread *found = thread_table_find(&collector->threads, service, proxy);

	vec_for_each (thread, &collector->threads.threads) {
		if (found)
			break;
		if (thread->argument == proxy)
			found = thread;
	}
	return found ? found->order : 0;
}

struct proxy_head {
	uint64_t service, rank, ranks, users;
};

/* False unless a proxy could have these. One that is stopping has no users. */
static bool read_proxy_head(struct memory *memory, uint64_t address, struct proxy_head *head)
{
	memory_want_field(memory, address, FIELD_PROXY_SERVICE_THREAD, &head->service);
	memory_want_field(memory, address, FIELD_PROXY_RANK, &head->rank);
	memory_want_field(memory, address, FIELD_PROXY_RANKS, &head->ranks);
	memory_want_field(memory, address, FIELD_PROXY_USERS, &head->users);
	return memory_fetch(memory) && head->service && head->rank < head->ranks &&
	       head->ranks <= MAX_RANKS;
}

static void consider_proxy(struct collector *collector, uint64_t address)
{
	struct proxy_head head;

	if (!address || hashmap_get(&collector->proxy_at, KEY(address)) ||
	    !read_proxy_head(&collector->memory, address, &head) || !head.users)
		return;

	uint32_t order = proxy_order(collector, head.service, address);
	if (collector->threads.has_anchors && !order)
		return;
	if (collector->state.proxies.len == MAX_COMMS) {
		collector->over_limit = true;
		return;
	}

	struct nccl_proxy *proxy = xcalloc(1, sizeof(*proxy));
	*proxy = (struct nccl_proxy){ .address = address,
				      .service_thread = head.service,
				      .order = order,
				      .rank = head.rank,
				      .ranks = head.ranks,
				      .users = head.users,
				      .needs_reading = true };
	*hashmap_slot(&collector->proxy_at, KEY(address)) = *vec_push(&collector->state.proxies) =
		proxy;
}

/* fork() copies communicators, but not the threads that serve them. */
static bool is_inherited(struct collector *collector, const struct nccl_comm *comm)
{
	struct process_stat stat;

	if (process_stat(collector->memory.pid, &stat) || !stat.forked)
		return false;
	if (!comm->initializing)
		return true;

	/* No thread serves it yet in any case, so see whether the parent has the same one. */
	struct memory parent = { .pid = stat.parent, .layout = collector->memory.layout };
	bool same = memory_is_resident(&parent, comm->address) &&
		    memory_field(&parent, comm->address, FIELD_COMM_START_MAGIC) == COMM_MAGIC &&
		    (int)memory_field(&parent, comm->address, FIELD_COMM_RANK) == comm->state.rank;
	memory_close(&parent);
	return same;
}

/*
 * NCCL keeps no order of communicators, but each starts its proxy's service thread. One that shares
 * a proxy comes after the one that created it, and one without a proxy after all.
 */
void comm_link(struct collector *collector, struct nccl_comm *comm)
{
	struct nccl_proxy *proxy =
		comm->proxy ?: hashmap_get(&collector->proxy_at, KEY(comm->proxy_address));

	if (proxy && !comm->proxy) {
		comm->proxy = proxy;
		*vec_push(&proxy->comms) = comm;
		proxy->needs_reading = true;
	}
	if (proxy && comm->created_proxy)
		proxy->comm_hash = comm->state.key.hash;
	comm->state.key.order = 2 * (proxy ? proxy->order : collector->threads.last_order + 1) +
				!comm->created_proxy;
	collector->state.layout_confirmed |= vet_comm(collector, comm) && !comm->initializing;
}

/* For a communicator whose proxy is not known: whether this library in this process has it. */
static bool is_own(struct collector *collector, const struct nccl_comm *comm, enum lead lead)
{
	/* A proxy that is stopping keeps its threads until its peers have closed too. */
	if (comm->closing && comm->proxy_address && proxy_order(collector, 0, comm->proxy_address))
		return true;
	/* One that is finalized has lost them. CUDA's threads then tell its process from a fork. */
	if (comm->closing && lead == LEAD_CERTAIN && collector->threads.threads.len > 1)
		return true;
	if (is_inherited(collector, comm)) {
		if (!comm->initializing &&
		    (!collector->inherited.hash ||
		     comm_key_compare(comm->state.key, collector->inherited) < 0)) {
			collector->inherited = comm->state.key;
			collector->inherited_rank = comm->state.rank;
		}
		return false;
	}
	/* One that is ready and has no thread of ours may belong to another copy of NCCL. */
	return comm->initializing || lead == LEAD_CERTAIN;
}

static void consider_comm(struct collector *collector, uint64_t address, enum lead lead)
{
	struct nccl_comm comm = { .address = address };

	if (!address || hashmap_get(&collector->comm_at, KEY(address)))
		return;

	enum comm_check check = comm_examine(collector, &comm);
	collector->contradicted |=
		check == COMM_CONTRADICTS && lead == LEAD_CERTAIN && !collector->memory.error;
	if (check != COMM_VALID)
		return;
	consider_proxy(collector, comm.proxy_address);
	if (!hashmap_get(&collector->proxy_at, KEY(comm.proxy_address)) &&
	    !is_own(collector, &comm, lead)) {
		comm_state_free(&comm.state);
		return;
	}
	if (collector->state.comms.len == MAX_COMMS) {
		collector->over_limit = true;
		return;
	}

	struct nccl_comm *kept = xcalloc(1, sizeof(*kept));
	*kept = comm;
	*hashmap_slot(&collector->comm_at, KEY(address)) = *vec_push(&collector->state.comms) =
		kept;
	comm_link(collector, kept);
}

static void consider_comms(struct collector *collector, address_list *addresses, enum lead lead)
{
	vec_for_each (address, addresses)
		consider_comm(collector, *address, lead);
	vec_free(addresses);
}

/* RAS keeps a list, with holes. */
static void follow_globals(struct collector *collector)
{
	const uint64_t *globals = collector->image->globals;
	struct memory *memory = &collector->memory;
	uint64_t array = 0, progress = 0;
	int32_t count = 0;

	if (globals[GLOBAL_COMMS] && globals[GLOBAL_COMM_COUNT]) {
		memory_want(memory, collector->bias + globals[GLOBAL_COMMS], &array, sizeof(array));
		memory_want(memory, collector->bias + globals[GLOBAL_COMM_COUNT], &count,
			    sizeof(count));
	}
	if (globals[GLOBAL_LAST_PROXY] && !collector->threads.has_anchors)
		memory_want(memory, collector->bias + globals[GLOBAL_LAST_PROXY], &progress,
			    sizeof(progress));
	memory_fetch(memory);
	if (progress)
		consider_proxy(collector,
			       progress - field_of(collector, FIELD_PROXY_PROGRESS).offset);
	if (!array || count <= 0)
		return;

	address_list listed = { .len = MIN(count, MAX_LISTED_COMMS) };
	listed.items = xcalloc(listed.len, sizeof(*listed.items));
	memory_read(memory, array, listed.items, listed.len * sizeof(*listed.items));
	consider_comms(collector, &listed, LEAD_CERTAIN);
}

static bool lacks_comms(const struct nccl_proxy *proxy)
{
	return proxy->comms.len < proxy->users;
}

/* A number that stands for the proxies with communicators that we lack; 0 if there are none. */
static uint64_t missing_comms(const struct collector *collector)
{
	uint64_t sum = 0;

	vec_for_each (proxy, &collector->state.proxies)
		sum += lacks_comms(*proxy) ? (*proxy)->address + (*proxy)->users : 0;
	return sum;
}

bool comms_are_missing(const struct collector *collector)
{
	return missing_comms(collector);
}

static void follow_proxies(struct collector *collector)
{
	struct memory *memory = &collector->memory;
	struct nccl_state *state = &collector->state;

	vec_for_each (comm, &state->comms) {
		if (!(*comm)->proxy)
			comm_link(collector, *comm);
	}
	vec_for_each (proxy, &state->proxies)
		memory_want_field(memory, (*proxy)->address, FIELD_PROXY_USERS, &(*proxy)->users);
	memory_fetch(memory);
	for (size_t i = 0; i < state->proxies.len; i++) {
		struct nccl_proxy *proxy = state->proxies.items[i];

		proxy->needs_reading |= proxy->comms.len > proxy->users;
		if (lacks_comms(proxy))
			consider_comm(collector,
				      memory_field(memory, proxy->address, FIELD_PROXY_COMM),
				      LEAD_CERTAIN);
	}
}

/* Also starts the search through all of memory afresh, if that may be needed. */
static int search_likely_places(struct collector *collector, bool starts_scan)
{
	region_list regions = { 0 };
	address_list found = { 0 };
	int error = regions_read(collector->memory.pid, &regions);

	scan_own_mappings(collector, &regions, &found);
	consider_comms(collector, &found, LEAD_CERTAIN);
	scan_stacks(collector, &regions, &found);
	consider_comms(collector, &found, LEAD_STRAY);
	if (starts_scan)
		scan_start(collector, &regions);
	vec_free(&regions);
	return error;
}

/* Memory is searched once for each set of missing communicators, a step at each call. */
static int search_memory(struct collector *collector)
{
	struct scan *scan = &collector->scan;
	uint64_t missing = collector->over_limit ? 0 : missing_comms(collector);
	address_list found = { 0 };
	int error = missing && missing != scan->wanted ? search_likely_places(collector, true) : 0;

	if (comms_are_missing(collector))
		scan_continue(collector, &found);
	consider_comms(collector, &found, LEAD_STRAY);
	scan->wanted = error ? 0 : missing_comms(collector);
	if (!scan->wanted)
		vec_free(&scan->left);
	return error;
}

/* Two threads with one argument are a proxy's. If the layout cannot see that, it is wrong. */
static bool overlooks_a_proxy(struct collector *collector)
{
	uint64_t previous = 0;
	struct proxy_head head;

	vec_for_each (thread, &collector->threads.threads) {
		if (thread->argument && thread->argument == previous)
			return !collector->state.proxies.len &&
			       !(read_proxy_head(&collector->memory, previous, &head) &&
				 thread_table_find(&collector->threads, head.service, previous));
		previous = thread->argument ?: previous;
	}
	return false;
}

/* A proxy is to be read if a thread of it has ended, or one has started that it does not know. */
static void follow_threads(struct collector *collector)
{
	const struct thread_table *table = &collector->threads;
	uint32_t known_until = collector->followed_order;

	vec_for_each (each, &collector->state.proxies) {
		struct nccl_proxy *proxy = *each;

		proxy->order = proxy_order(collector, proxy->service_thread, proxy->address);
		proxy->needs_reading |=
			(table->has_anchors && !proxy->order) ||
			(proxy->progress_thread &&
			 !thread_table_find(table, proxy->progress_thread, proxy->address));
	}
	vec_for_each (thread, &table->threads) {
		struct nccl_proxy *proxy = hashmap_get(&collector->proxy_at, KEY(thread->argument));

		if (proxy)
			proxy->needs_reading |= thread->order > known_until;
		else
			consider_proxy(collector, thread->argument);
	}
	if (--collector->searches_due)
		return;
	collector->followed_order = table->last_order;
	collector->overlooked = overlooks_a_proxy(collector);
}

static void update_state(struct collector *collector, int error)
{
	struct nccl_state *state = &collector->state;

	state->layout_refuted =
		!state->layout_confirmed && (collector->contradicted || collector->overlooked);
	state->searching = collector->scan.left.len || collector->searches_due;
	state->complete = !error && !state->searching && collector->threads.has_anchors &&
			  !collector->over_limit && !comms_are_missing(collector);
}

int collector_search(struct collector *collector)
{
	int changed = collector->usable
			      ? thread_table_update(&collector->threads, &collector->memory)
			      : 0;

	collector->state.complete = false;
	if (changed < 0 || !collector->usable)
		return changed;
	/* Twice, because a thread can be listed before it has run or its handle is stored. */
	if (changed)
		collector->searches_due = 2;
	collector->over_limit &=
		MAX(collector->state.comms.len, collector->state.proxies.len) == MAX_COMMS;
	if (collector->searches_due)
		follow_threads(collector);
	vec_for_each (address, &collector->proxy_hints)
		consider_proxy(collector, *address);
	collector->proxy_hints.len = 0;
	/* A caller may pass NCCL anything, or a communicator of another copy of it. */
	consider_comms(collector, &collector->comm_hints, LEAD_STRAY);
	if (collector->threads.threads.len > 1)
		follow_globals(collector);
	follow_proxies(collector);

	int error = search_memory(collector) ?: collector->memory.error;
	update_state(collector, error);
	return error;
}

int collector_search_all(struct collector *collector, uint64_t deadline_ns)
{
	int error = collector_search(collector);

	/* Until its bootstrap is over, only the thread that initialises one knows of it. */
	if (!error && collector->usable)
		error = search_likely_places(collector, false);
	update_state(collector, error);
	while (!error && collector->state.searching && now_ns() < deadline_ns)
		error = collector_search(collector);
	return error;
}
