/* c10d::nccl2::ProcessGroupNCCL, which `nccl` means from 2.15. It has a queue for each stream. */
#include "backends/torch/backend.h"
#include "backends/torch/shape.h"

enum {
	MAX_STREAMS = 256,
	/* Calls that their caller has seen end stay in the queue until the watchdog comes. */
	CALLS_PER_QUEUE = 16 * MAX_LISTED_WORK,
	QUEUE_SIZE = 80,
	WORK_SIZE = 1280,
	SHELF_SIZE = 96,
	MAX_HANDLING = 3,
	MAX_COMM_STATE = 2, /* 0 is normal, and the others an error and a timeout */
};

/* By WorkNCCL::WorkStatus. */
static const enum work_state states[] = { WORK_NOT_STARTED, WORK_STARTED, WORK_COMPLETED,
					  WORK_FAILED, WORK_FAILED };

struct new_read {
	struct backend_read read;
	bool is_pair;
	struct object queue;
	size_t listed_before; /* the calls of other queues */
	int64_t unfinished;
};

static uint64_t of_backend(const struct new_read *new, enum torch_field field)
{
	return member(new->read.remote, new->read.backend, field);
}

/* Before the first call and after an abort it has no communicator, and then proves nothing. */
static bool check_comm(void *data)
{
	struct new_read *new = data;
	struct remote *remote = new->read.remote;

	return of_backend(new, TORCH_NEW_STATE) <= MAX_COMM_STATE &&
	       (part_is_trusted(remote, PART_NEW_COMM) ||
		(is_nccl_comm(remote, of_backend(new, TORCH_NEW_HANDLE)) &&
		 of_backend(new, TORCH_NEW_COMM_SIZE) == of_backend(new, TORCH_BACKEND_SIZE)));
}

static bool check_queues(void *data)
{
	struct new_read *new = data;
	struct remote *remote = new->read.remote;

	return is_hash_map(new->read.backend, offset_of(remote, TORCH_NEW_QUEUES)) &&
	       has_field(remote, TORCH_NEW_COLLECTIVES) &&
	       of_backend(new, TORCH_NEW_COLLECTIVES) < MAX_CALLS &&
	       of_backend(new, TORCH_NEW_HANDLING) <= MAX_HANDLING &&
	       of_backend(new, TORCH_NEW_BLOCKING) <= 1 &&
	       (part_is_trusted(remote, PART_NEW_QUEUES) ||
		is_class(remote, remote_word(remote, of_backend(new, TORCH_NEW_STORE)),
			 CLASS_STORE)) &&
	       (remote->layout.proofs[PART_NEW_QUEUES] == PROOF_HOLDS ||
		is_nccl_options(remote, of_backend(new, TORCH_NEW_OPTIONS)));
}

static char *first_shape(struct remote *remote, const struct object *holder, size_t offset)
{
	int64_t count = vector_length(holder, offset, sizeof(uint64_t));

	if (count <= 0)
		return NULL;
	return tensor_shape(remote, remote_word(remote, object_word(holder, offset)), count - 1);
}

/* A call holds its inputs until it is waited for: from 2.15 on a shelf, and before that itself. */
static char *input_shape(struct remote *remote, const struct object *queued,
			 const struct object *work)
{
	struct object shelf;

	if (object_read(remote, member(remote, queued, TORCH_NEW_QUEUED_SHELF), SHELF_SIZE, &shelf))
		return first_shape(remote, &shelf, offset_of(remote, TORCH_NEW_SHELF_TENSORS));
	return first_shape(remote, work, offset_of(remote, TORCH_NEW_WORK_TENSORS))
		       ?: tensor_shape(remote, member(remote, work, TORCH_NEW_WORK_TENSOR), 0);
}

static bool add_work(struct new_read *new, uint64_t address)
{
	struct remote *remote = new->read.remote;
	struct object queued, work;

	if (!object_read(remote, address, remote->layout.fields[TORCH_NEW_QUEUED].size, &queued) ||
	    !object_read(remote, object_word(&queued, 0), WORK_SIZE, &work))
		return false;

	uint64_t status = member(remote, &work, TORCH_NEW_WORK_STATUS);
	struct seen_work seen = { .work = { .number = member(remote, &work,
							     TORCH_NEW_WORK_NUMBER) } };
	if (member(remote, &work, TORCH_NEW_WORK_BACKEND) != new->read.backend->address ||
	    !has_field(remote, TORCH_NEW_WORK_STATUS) ||
	    !has_field(remote, TORCH_NEW_WORK_NUMBER) || status >= ARRAY_LEN(states) ||
	    seen.work.number > of_backend(new, TORCH_NEW_COLLECTIVES) ||
	    !work_set_times(remote, &seen, member(remote, &work, TORCH_NEW_WORK_MADE),
			    member(remote, &work, TORCH_NEW_WORK_TIMEOUT),
			    of_backend(new, TORCH_NEW_HANDLING)) ||
	    (!part_is_trusted(remote, PART_NEW_WORK) &&
	     !is_counted(remote, member(remote, &work, TORCH_NEW_WORK_FUTURE))))
		return false;
	if (states[status] == WORK_COMPLETED) {
		new->unfinished--;
		return true;
	}
	/* A send or a receive has the number of the collective before it. */
	seen.work.p2p = new->is_pair || !seen.work.number;
	seen.work.may_be_p2p = !seen.work.p2p;
	seen.work.state = states[status];
	if (new->read.depth == READ_ALL)
		seen.work.shape = input_shape(remote, &queued, &work);
	*vec_push(&new->read.seen->pending) = seen;
	return true;
}

static bool check_queue(void *data)
{
	struct new_read *new = data;
	struct remote *remote = new->read.remote;
	struct seen_group *seen = new->read.seen;
	pointer_list items = { 0 };

	pending_cut(seen, new->listed_before);
	new->unfinished =
		deque_read(remote, &new->queue, 0, remote->layout.fields[TORCH_NEW_QUEUED].size,
			   CALLS_PER_QUEUE, &items);

	bool holds = new->unfinished >= 0;
	for (size_t i = 0;
	     holds && i < items.len && seen->pending.len < new->listed_before + MAX_LISTED_WORK;
	     i++)
		holds = add_work(new, items.items[i]);
	vec_free(&items);
	/* If all that were read have finished, nothing is known of the rest. */
	return holds && (!new->unfinished || seen->pending.len > new->listed_before);
}

static bool is_empty(struct remote *remote, const struct object *queue)
{
	pointer_list none = { 0 };

	return !deque_read(remote, queue, 0, sizeof(uint64_t), 0, &none);
}

static enum group_outcome read_queues(struct new_read *new)
{
	struct remote *remote = new->read.remote;
	struct seen_group *seen = new->read.seen;
	pointer_list streams = { 0 };
	enum group_outcome outcome =
		hash_map_read(remote, new->read.backend, offset_of(remote, TORCH_NEW_QUEUES),
			      MAX_STREAMS, &streams)
			? OUTCOME_READ
			: OUTCOME_WORK_TORN;

	for (size_t i = 0; !outcome && i < streams.len; i++) {
		object_read(remote, streams.items[i] + sizeof(uint64_t), QUEUE_SIZE, &new->queue);
		new->listed_before = seen->pending.len;
		if (is_empty(remote, &new->queue))
			continue;
		if (layout_prove(&remote->layout, PART_NEW_WORK, check_queue, new))
			seen->group.pending_count =
				MIN(seen->group.pending_count + new->unfinished, UINT32_MAX);
		else
			outcome = work_failure(remote, PART_NEW_WORK);
	}
	vec_free(&streams);
	return outcome;
}

enum group_outcome new_backend_read(const struct backend_read *read, bool is_pair)
{
	struct new_read new = { .read = *read, .is_pair = is_pair };
	struct remote *remote = read->remote;
	struct seen_group *seen = read->seen;

	seen->is_new = true;
	if (layout_prove(&remote->layout, PART_NEW_COMM, check_comm, &new)) {
		uint64_t handle = of_backend(&new, TORCH_NEW_HANDLE);

		if (!is_pair && is_nccl_comm(remote, handle))
			seen->comm_address = handle;
		seen->group.aborted |= of_backend(&new, TORCH_NEW_STATE) != 0;
	}
	if (read->depth == READ_NAMES)
		return OUTCOME_READ;
	if (!layout_prove(&remote->layout, PART_NEW_QUEUES, check_queues, &new))
		return part_failure(remote, PART_NEW_QUEUES);
	if (!is_pair) {
		seen->group.collectives = of_backend(&new, TORCH_NEW_COLLECTIVES);
		seen->group.last = (struct torch_work){ .number = seen->group.collectives,
							.may_be_p2p = true,
							.state = WORK_UNTRACKED };
	}
	if (!has_field(remote, TORCH_NEW_BLOCKING))
		return OUTCOME_WORK_UNPROVEN;
	/* With TORCH_NCCL_BLOCKING_WAIT there is no watchdog, and finished calls stay queued. */
	seen->group.tracks_work = !of_backend(&new, TORCH_NEW_BLOCKING);
	return seen->group.tracks_work ? read_queues(&new) : OUTCOME_READ;
}
