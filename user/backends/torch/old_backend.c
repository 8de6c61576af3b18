/* c10d::ProcessGroupNCCL, which `nccl` means up to 2.14. */
#include "backends/torch/backend.h"
#include "model/nccl.h"

enum {
	MAX_COMMS = 4096,
	COMM_SIZE = 512,
	WORK_SIZE = 768,
	STATUS_SIZE = 256,
	MAX_HANDLING = 3,
	MAX_ERROR_TYPE = 3,
	NCCL_IN_PROGRESS = 7, /* an ncclResult_t that is no error */
	MAX_NCCL_RESULT = 15,
};

/* c10d::OpType, with what PyTorch's log calls each and what its recorder does. */
enum { OP_SEND = 12, OP_RECEIVE = 13, OP_COALESCED = 17, OP_UNKNOWN = 100 };

static const struct {
	const char *logged, *name;
} operations[] = {
	{ "BROADCAST", "broadcast" },
	{ "ALLREDUCE", "all_reduce" },
	{ "ALLREDUCE_COALESCED", "allreduce_coalesced" },
	{ "REDUCE", "reduce" },
	{ "ALLGATHER", "all_gather" },
	{ "_ALLGATHER_BASE", "_all_gather_base" },
	{ "ALLGATHER_COALESCED", "allgather_coalesced" },
	{ "GATHER", "gather" },
	{ "SCATTER", "scatter" },
	{ "REDUCE_SCATTER", "reduce_scatter" },
	{ "ALLTOALL_BASE", "all_to_all" },
	{ "ALLTOALL", "all_to_all" },
	{ "SEND", "send" },
	{ "RECV", "recv" },
	{ "RECVANYSOURCE", "recv" },
	{ "BARRIER", "barrier" },
	{ "_REDUCE_SCATTER_BASE", "_reduce_scatter_base" },
	{ "COALESCED", "coalesced" },
	{ "_ALLREDUCE_SPARSE", "all_reduce_sparse" },
	{ "REDUCE_SCATTER_TENSOR_COALESCED", "reduce_scatter_tensor_coalesced" },
	{ "ALLGATHER_INTO_TENSOR_COALESCED", "all_gather_into_tensor_coalesced" },
};

/* A send or receive outside a batch may have a communicator of its own, for its two ranks. */
struct pair_comm {
	uint64_t address; /* of its c10d::NCCLComm */
	int peer;
};

struct old_read {
	struct backend_read read;
	uint64_t main_comm;
	VEC(struct pair_comm) pairs;
	pointer_list works;
	int64_t work_count;
	struct object object; /* that the next check is about */
	int64_t enqueued, started;
	char enqueued_name[TEXT_SIZE];
	uint64_t enqueued_elements;
	struct seen_work work;
};

static uint64_t of_backend(const struct old_read *old, enum torch_field field)
{
	return member(old->read.remote, old->read.backend, field);
}

static uint64_t of_object(const struct old_read *old, enum torch_field field)
{
	return member(old->read.remote, &old->object, field);
}

/* ---- Communicators ---- */

/* Its key is the device's number, or two ranks with a colon between them. */
static bool add_comm(struct old_read *old, uint64_t pair_address)
{
	struct remote *remote = old->read.remote;
	const struct process_group *group = &old->read.seen->group;
	struct object pair;
	char key[TEXT_SIZE], *end;

	if (!object_read(remote, pair_address, string_size(remote) + sizeof(uint64_t), &pair) ||
	    !string_read(remote, &pair, 0, key))
		return false;

	uint64_t comm = object_word(&pair, string_size(remote));
	unsigned long low = strtoul(key, &end, 10);
	if (*end != ':') {
		old->main_comm = comm;
		return true;
	}

	unsigned long peer = low == (unsigned)group->rank ? strtoul(end + 1, NULL, 10) : low;
	*vec_push(&old->pairs) = (struct pair_comm){ comm, peer };
	return peer < (unsigned)group->size;
}

static bool check_comms(void *data)
{
	struct old_read *old = data;
	const struct backend_read *read = &old->read;
	struct remote *remote = read->remote;
	uint64_t first_rank = of_backend(old, TORCH_OLD_FIRST_RANK);
	bool is_first = !read->seen->group.rank && read->world->world_size;
	pointer_list pairs = { 0 };

	old->main_comm = old->pairs.len = 0;
	bool holds = has_field(remote, TORCH_OLD_FIRST_RANK) && first_rank < MAX_RANKS &&
		     (!is_first || first_rank == (unsigned)read->world->rank ||
		      part_is_trusted(remote, PART_OLD_COMMS)) &&
		     is_hash_map(read->backend, offset_of(remote, TORCH_OLD_STARTING_COMMS)) &&
		     hash_map_read(remote, read->backend, offset_of(remote, TORCH_OLD_COMMS),
				   MAX_COMMS, &pairs) &&
		     is_nccl_options(remote, of_backend(old, TORCH_OLD_OPTIONS));
	vec_for_each (pair, &pairs)
		holds = holds && add_comm(old, *pair);
	vec_free(&pairs);
	return holds;
}

/* Its handle is null once it is aborted, and points to freed memory once it is destroyed. */
static bool check_comm(void *data)
{
	struct old_read *old = data;
	struct remote *remote = old->read.remote;

	return of_object(old, TORCH_OLD_COMM_ERROR) <= MAX_NCCL_RESULT &&
	       (!has_field(remote, TORCH_OLD_COMM_RANK) ||
		of_object(old, TORCH_OLD_COMM_RANK) == (unsigned)old->read.seen->group.rank) &&
	       (part_is_trusted(remote, PART_OLD_COMM) ||
		is_nccl_comm(remote, of_object(old, TORCH_OLD_COMM_HANDLE)));
}

static void read_main_comm(struct old_read *old)
{
	struct remote *remote = old->read.remote;
	struct seen_group *seen = old->read.seen;

	if (!object_read(remote, old->main_comm, COMM_SIZE, &old->object) ||
	    !layout_prove(&remote->layout, PART_OLD_COMM, check_comm, old))
		return;

	uint64_t handle = of_object(old, TORCH_OLD_COMM_HANDLE);
	uint64_t error = of_object(old, TORCH_OLD_COMM_ERROR);
	seen->comm_address = is_nccl_comm(remote, handle) ? handle : 0;
	seen->group.aborted |= error && error != NCCL_IN_PROGRESS;
}

/* ---- Counts ---- */

static bool check_counts(void *data)
{
	struct old_read *old = data;
	struct remote *remote = old->read.remote;
	char prefix[TEXT_SIZE];

	return has_field(remote, TORCH_OLD_COLLECTIVES) && has_field(remote, TORCH_OLD_P2PS) &&
	       is_tree(old->read.backend, offset_of(remote, TORCH_OLD_DEVICES)) &&
	       of_backend(old, TORCH_OLD_BLOCKING) <= 1 &&
	       of_backend(old, TORCH_OLD_HANDLING) <= MAX_HANDLING &&
	       of_backend(old, TORCH_OLD_ERROR) <= MAX_ERROR_TYPE &&
	       of_backend(old, TORCH_OLD_COLLECTIVES) < MAX_CALLS &&
	       of_backend(old, TORCH_OLD_P2PS) < MAX_CALLS &&
	       string_read(remote, old->read.backend, offset_of(remote, TORCH_OLD_LOG_PREFIX),
			   prefix) &&
	       starts_with(prefix, text_label("[PG ID %lu ", of_backend(old, TORCH_OLD_ID)).text) &&
	       object_read(remote, of_backend(old, TORCH_OLD_STATUS), STATUS_SIZE, &old->object);
}

/* Each of its numbers is -1 until there is such a call. */
static bool check_status(void *data)
{
	struct old_read *old = data;
	struct remote *remote = old->read.remote;

	old->enqueued = of_object(old, TORCH_STATUS_ENQUEUED);
	old->started = of_object(old, TORCH_STATUS_STARTED);
	old->enqueued_elements = of_object(old, TORCH_STATUS_ELEMENTS);
	old->read.seen->last_completed = of_object(old, TORCH_STATUS_COMPLETED);
	return of_object(old, TORCH_STATUS_ENQUEUED) + 1 < MAX_CALLS &&
	       of_object(old, TORCH_STATUS_STARTED) + 1 < MAX_CALLS &&
	       of_object(old, TORCH_STATUS_COMPLETED) + 1 < MAX_CALLS &&
	       (old->enqueued < 0 ||
		string_read(remote, &old->object, offset_of(remote, TORCH_STATUS_NAME),
			    old->enqueued_name));
}

/* ---- Calls ---- */

static char *elements_text(uint64_t count)
{
	return count && count < MAX_CALLS ? xasprintf("%lu element%s", count, plural(count)) : NULL;
}

static bool check_lists(void *data)
{
	struct old_read *old = data;
	struct remote *remote = old->read.remote;
	const struct object *backend = old->read.backend;

	return is_hash_map(backend, offset_of(remote, TORCH_OLD_STREAMS)) &&
	       list_read(remote, backend, offset_of(remote, TORCH_OLD_COMPLETED), 0, &old->works) >=
		       0 &&
	       (old->work_count = list_read(remote, backend, offset_of(remote, TORCH_OLD_PENDING),
					    MAX_LISTED_WORK, &old->works)) >= 0;
}

static bool check_work(void *data)
{
	struct old_read *old = data;
	struct remote *remote = old->read.remote;
	const struct process_group *group = &old->read.seen->group;
	uint64_t type = of_object(old, TORCH_OLD_WORK_TYPE),
		 p2p = of_object(old, TORCH_OLD_WORK_P2P);
	uint64_t has_entry = object_number(
		&old->object, offset_of(remote, TORCH_OLD_WORK_ENTRY) + sizeof(uint64_t), 1);
	char own_group[TEXT_SIZE], backend_name[TEXT_SIZE];

	old->work = (struct seen_work){
		.work = { .number = of_object(old, TORCH_OLD_WORK_NUMBER), .p2p = p2p },
		.has_entry = has_entry,
		.entry = of_object(old, TORCH_OLD_WORK_ENTRY),
	};
	/* A wrapped backend has no name, and an empty string of the old kind may be unreadable. */
	string_read(remote, old->read.backend, offset_of(remote, TORCH_BACKEND_NAME), backend_name);
	string_read(remote, &old->object, offset_of(remote, TORCH_OLD_WORK_GROUP), own_group);
	return is_class(remote, object_word(&old->object, 0), CLASS_OLD_WORK) &&
	       !strcmp(own_group, backend_name) && has_field(remote, TORCH_OLD_WORK_P2P) &&
	       has_field(remote, TORCH_OLD_WORK_NUMBER) && p2p <= 1 && has_entry <= 1 &&
	       type <= OP_UNKNOWN &&
	       old->work.work.number <= (p2p ? group->p2ps : group->collectives) &&
	       of_object(old, TORCH_OLD_WORK_COMM) &&
	       work_set_times(remote, &old->work, of_object(old, TORCH_OLD_WORK_MADE),
			      of_object(old, TORCH_OLD_WORK_TIMEOUT),
			      of_backend(old, TORCH_OLD_HANDLING));
}

/*
 * The watchdog sees a call start only with TORCH_NCCL_ENABLE_TIMING. It keeps the highest number of
 * those, whether of a collective or of a send.
 */
static enum work_state work_state(const struct old_read *old)
{
	int64_t number = old->work.work.number;

	if (of_object(old, TORCH_OLD_WORK_EXCEPTION))
		return WORK_FAILED;
	if (!of_object(old, TORCH_OLD_WORK_START_EVENT) || old->read.seen->group.p2ps ||
	    old->started > number)
		return WORK_PENDING;
	return old->started == number ? WORK_STARTED : WORK_NOT_STARTED;
}

static void name_work(const struct old_read *old, struct torch_work *work)
{
	uint64_t type = of_object(old, TORCH_OLD_WORK_TYPE);

	if (!has_field(old->read.remote, TORCH_OLD_WORK_TYPE) || type >= ARRAY_LEN(operations))
		return;
	work->shape = elements_text(of_object(old, TORCH_OLD_WORK_ELEMENTS));
	vec_for_each (pair, &old->pairs) {
		if (pair->address != of_object(old, TORCH_OLD_WORK_COMM) ||
		    (type != OP_SEND && type != OP_RECEIVE))
			continue;
		work->direction = type == OP_SEND ? P2P_SEND : P2P_RECEIVE;
		work->peer = pair->peer;
		work->name =
			xasprintf("%s %d%s%d", operations[type].name, old->read.seen->group.rank,
				  type == OP_SEND ? "->" : "<-", pair->peer);
		return;
	}
	work->name = xstrdup(operations[type].name);
}

static enum group_outcome read_pending(struct old_read *old)
{
	struct remote *remote = old->read.remote;
	struct seen_group *seen = old->read.seen;

	if (!layout_prove(&remote->layout, PART_OLD_LISTS, check_lists, old))
		return work_failure(remote, PART_OLD_LISTS);
	vec_for_each (address, &old->works) {
		object_read(remote, *address, WORK_SIZE, &old->object);
		if (!layout_prove(&remote->layout, PART_OLD_WORK, check_work, old))
			return work_failure(remote, PART_OLD_WORK);
		old->work.work.state = work_state(old);
		if (old->read.depth == READ_ALL)
			name_work(old, &old->work.work);
		*vec_push(&seen->pending) = old->work;
	}
	seen->group.pending_count = old->work_count;
	seen->group.tracks_work = true;
	return OUTCOME_READ;
}

/* As far as the status tells it. The recorder, if it is on, knows better. */
static void describe_last(const struct old_read *old)
{
	struct process_group *group = &old->read.seen->group;
	uint64_t number = old->enqueued;
	size_t type = 0;

	while (type < ARRAY_LEN(operations) &&
	       strcmp(operations[type].logged, old->enqueued_name) != 0)
		type++;

	bool p2p = type == OP_SEND || type == OP_RECEIVE ||
		   (type == OP_COALESCED && number != group->collectives);
	/* A later call was not enqueued: the CPU is still in it, or a graph has captured it. */
	if (old->enqueued <= 0 || number != (p2p ? group->p2ps : group->collectives)) {
		group->last = (struct torch_work){ .number = group->collectives,
						   .state = WORK_UNTRACKED };
		return;
	}
	group->last = (struct torch_work){
		.number = number,
		.p2p = p2p,
		.may_be_p2p = type == OP_COALESCED && !p2p && number == group->p2ps,
		.state = WORK_COMPLETED,
		.name = type < ARRAY_LEN(operations) ? xstrdup(operations[type].name) : NULL,
		.shape = elements_text(old->enqueued_elements),
	};
}

static enum group_outcome read_backend(struct old_read *old)
{
	struct remote *remote = old->read.remote;
	struct seen_group *seen = old->read.seen;

	if (!layout_prove(&remote->layout, PART_OLD_COMMS, check_comms, old))
		return part_failure(remote, PART_OLD_COMMS);
	seen->first_rank = of_backend(old, TORCH_OLD_FIRST_RANK);
	read_main_comm(old);
	if (old->read.depth == READ_NAMES)
		return OUTCOME_READ;
	if (!layout_prove(&remote->layout, PART_OLD_COUNTS, check_counts, old))
		return part_failure(remote, PART_OLD_COUNTS);
	if (!layout_prove(&remote->layout, PART_STATUS, check_status, old))
		return part_failure(remote, PART_STATUS);
	seen->group.collectives = of_backend(old, TORCH_OLD_COLLECTIVES);
	seen->group.p2ps = of_backend(old, TORCH_OLD_P2PS);
	/* Any small number would pass for an error, so it takes the table to vouch for that. */
	seen->group.aborted |=
		of_backend(old, TORCH_OLD_ERROR) && layout_is_listed(&remote->layout);
	seen->recorder_id = of_backend(old, TORCH_OLD_ID);
	if (old->read.depth == READ_ALL)
		describe_last(old);
	if (!has_field(remote, TORCH_OLD_BLOCKING))
		return OUTCOME_WORK_UNPROVEN;
	/* With TORCH_NCCL_BLOCKING_WAIT there is no watchdog to take finished calls off the list.
	 */
	if (of_backend(old, TORCH_OLD_BLOCKING))
		return OUTCOME_READ;
	/* Calls were made and none was put on it, as when a graph has captured them all. */
	if (old->enqueued < 0 && seen->group.collectives + seen->group.p2ps > 1)
		return OUTCOME_READ;
	return read_pending(old);
}

enum group_outcome old_backend_read(const struct backend_read *read)
{
	struct old_read old = { .read = *read };
	enum group_outcome outcome = read_backend(&old);

	vec_free(&old.pairs);
	vec_free(&old.works);
	return outcome;
}
