#include "views/perfetto/sequence.h"
#include "model/nccl.h"

enum {
	MAX_GROUP = 256,   /* calls of one collective in one group */
	MAX_RECENT = 2048, /* half of these are calls by which a CPU may lead its proxy */
};

/*
 * NCCL counts a collective when it launches it, which for a group is after all its calls. So calls
 * wait here until the count has advanced by exactly their number. Any other step means that one
 * was missed or not launched.
 */
struct waiting_calls {
	VEC(struct sequenced_call) calls;
	uint64_t launched;
	bool is_whole; /* the call before the first was seen, so none of their group was missed */
	bool follows;  /* no call can have been missed since the last that was added */
};

struct recent_call {
	uint64_t launched;
	uint32_t op_count;
	uint8_t function;
};

struct rank_key {
	uint64_t comm;
	int64_t rank;
};

struct rank_calls {
	struct rank_key key;
	char *group;
	uint64_t last_ns;
	uint32_t window;    /* of its latest call */
	uint64_t closed_ns; /* of that window; 0 while it is open */
	bool graphed;	    /* NCCL then counts a call late, even after the graph has gone */
	struct waiting_calls waiting[FUNC_COLLECTIVE_COUNT];
	VEC(struct recent_call) recent; /* with none missed among them, so op_count only rises */
};

static struct rank_calls *find_rank(const struct sequences *sequences, uint64_t comm, int rank)
{
	struct rank_key key = { comm, rank };

	return hashmap_get(&sequences->rank_of_key, KEY(key));
}

static struct rank_calls *rank_for(struct sequences *sequences, uint64_t comm, int number)
{
	struct rank_calls *rank = find_rank(sequences, comm, number);

	if (!rank) {
		rank = *vec_push(&sequences->ranks) = xcalloc(1, sizeof(*rank));
		rank->key = (struct rank_key){ comm, number };
		*hashmap_slot(&sequences->rank_of_key, KEY(rank->key)) = rank;
	}
	return rank;
}

/* ---- Calls ---- */

static void write_waiting(struct sequences *sequences, const struct rank_calls *rank,
			  struct waiting_calls *waiting, bool is_known)
{
	uint64_t sequence = waiting->launched;

	vec_for_each (call, &waiting->calls) {
		call->sequence = is_known ? sequence++ : NO_SEQUENCE;
		call->group = rank->group;
		sequences->write(sequences->context, call);
	}
	waiting->calls.len = 0;
}

static void note_gap(struct rank_calls *rank)
{
	for (int function = 0; function < FUNC_COLLECTIVE_COUNT; function++)
		rank->waiting[function].follows = false;
	rank->recent.len = 0;
}

static void remember(struct rank_calls *rank, const struct timeline_work *call)
{
	typeof(rank->recent) *recent = &rank->recent;

	if (recent->len && call->op_count < recent->items[recent->len - 1].op_count)
		recent->len = 0; /* it has wrapped */
	if (recent->len == MAX_RECENT) {
		recent->len /= 2;
		memcpy(recent->items, recent->items + recent->len,
		       recent->len * sizeof(*recent->items));
	}
	if (call->counts & COUNTS_OPERATIONS && !rank->graphed)
		*vec_push(recent) =
			(struct recent_call){ call->launched, call->op_count, call->function };
	else
		recent->len = 0;
}

void sequences_add_call(struct sequences *sequences, const struct timeline_work *call,
			uint64_t track)
{
	struct sequenced_call added = { *call, track, .sequence = NO_SEQUENCE };
	struct rank_calls *rank = rank_for(sequences, call->key.comm, call->key.rank);

	if (rank->window != call->event.window) {
		note_gap(rank);
		rank->window = call->event.window;
		rank->closed_ns = 0;
	}
	rank->last_ns = call->event.time_ns;
	rank->graphed |= call->counts & COUNTS_GRAPHED;
	added.group = rank->group;
	if (!(call->counts & COUNTS_LAUNCHES) || call->function >= FUNC_COLLECTIVE_COUNT) {
		sequences->write(sequences->context, &added);
		return;
	}
	remember(rank, call);

	struct waiting_calls *waiting = &rank->waiting[call->function];
	if (call->launched != waiting->launched || rank->graphed) {
		bool adds_up = !rank->graphed && waiting->calls.len &&
			       call->launched == waiting->launched + waiting->calls.len;

		write_waiting(sequences, rank, waiting, adds_up);
		waiting->is_whole = adds_up && waiting->follows;
		waiting->launched = call->launched;
	} else if (waiting->calls.len == MAX_GROUP) { /* the rest of it will not add up either */
		write_waiting(sequences, rank, waiting, false);
		waiting->is_whole = false;
	}
	waiting->follows = true;
	*vec_push(&waiting->calls) = added;
}

/* ---- Operations ---- */

static size_t count_calls_up_to(const struct rank_calls *rank, uint32_t op_count)
{
	size_t low = 0, high = rank->recent.len;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (rank->recent.items[middle].op_count <= op_count)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/*
 * An operation has its proxy's count, which is no sequence number: it covers all collectives, and
 * from NCCL 2.27 skips those that need no proxy on this rank. Its group is the last to have seen a
 * count no higher than that. NCCL reorders a group, so the operation's call is known only if the
 * group had no other of its collective.
 */
uint64_t sequence_of_operation(const struct sequences *sequences, uint64_t comm,
			       const struct timeline_work *op)
{
	const struct rank_calls *rank = find_rank(sequences, comm, op->key.rank);
	const struct recent_call *found = NULL;

	/* With PXN the call was another process's, whose probes may have been out. */
	if (!rank || !(op->counts & COUNTS_OPERATIONS) || !op->posted_ns ||
	    (rank->closed_ns && rank->closed_ns < op->posted_ns))
		return NO_SEQUENCE;

	size_t end = count_calls_up_to(rank, op->op_count);
	for (size_t back = 0; back < MIN(end, MAX_GROUP); back++) {
		const struct recent_call *last = &rank->recent.items[end - 1], *call = last - back;
		bool is_alike = call->function == op->function;

		if (call->op_count != last->op_count ||
		    (found && is_alike && call->launched != found->launched))
			return found && op->op_count - last->op_count < back ? found->launched
									     : NO_SEQUENCE;
		if (found && is_alike)
			break;
		found = is_alike ? call : found;
	}
	return NO_SEQUENCE;
}

/* ---- Gaps and ends ---- */

void sequences_close_window(struct sequences *sequences, uint32_t window, uint64_t time_ns)
{
	vec_for_each (rank, &sequences->ranks) {
		if ((*rank)->window == window)
			(*rank)->closed_ns = time_ns;
	}
}

void sequences_lose(struct sequences *sequences)
{
	vec_for_each (rank, &sequences->ranks)
		note_gap(*rank);
}

void sequences_name_groups(struct sequences *sequences, const struct reading *reading)
{
	vec_for_each (timing, &reading->timings) {
		const struct rank_id *who = &timing->who;
		struct rank_calls *rank =
			who->group ? find_rank(sequences, who->comm, who->rank) : NULL;

		if (rank && !rank->group)
			rank->group = xstrdup(who->group);
	}
}

/* No later call confirms the last, as in a hang. Alone in a whole group, it can have no other. */
static void end_rank(struct sequences *sequences, struct rank_calls *rank)
{
	for (int function = 0; function < FUNC_COLLECTIVE_COUNT; function++) {
		struct waiting_calls *waiting = &rank->waiting[function];

		write_waiting(sequences, rank, waiting,
			      waiting->is_whole && waiting->calls.len == 1 && !rank->graphed);
		vec_free(&waiting->calls);
	}
	hashmap_remove(&sequences->rank_of_key, KEY(rank->key));
	vec_free(&rank->recent);
	free(rank->group);
	free(rank);
}

void sequences_expire(struct sequences *sequences, uint64_t before_ns)
{
	for (size_t i = sequences->ranks.len; i--;) {
		if (sequences->ranks.items[i]->last_ns < before_ns) {
			end_rank(sequences, sequences->ranks.items[i]);
			vec_swap_remove(&sequences->ranks, i);
		}
	}
}

void sequences_free(struct sequences *sequences)
{
	sequences_expire(sequences, UINT64_MAX);
	vec_free(&sequences->ranks);
	hashmap_free(&sequences->rank_of_key, NULL);
}
