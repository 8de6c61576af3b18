#include "analysis/call_log.h"

enum {
	MAX_LEAD = 256,	   /* calls by which one rank's CPU may lead another's and be compared */
	MAX_GROUP = 256,   /* calls in one group */
	MAX_CALLERS = 256, /* local ranks of one communicator */
};

struct arguments {
	uint64_t count;
	uint8_t type;
};

/*
 * NCCL numbers a collective when it launches it, which for a group is after all its calls. So
 * calls wait here until the count has advanced by exactly their number. Any other step means
 * that a call was missed or not launched, and they are dropped rather than misnumbered.
 */
struct unnumbered {
	uint64_t launched;
	bool follows; /* the calls before these were seen too */
	VEC(struct arguments) calls;
};

/* One local rank. */
struct caller {
	struct rank_id who;
	bool left;
	struct unnumbered waiting[FUNC_COLLECTIVE_COUNT];
};

/* What the ranks passed to one call: the first arguments that were seen, and the first others. */
struct tally {
	uint64_t sequence, counts[2];
	uint16_t ranks[2];
	uint8_t types[2], callers[2];
};

struct collective_log {
	VEC(struct tally) tallies; /* by sequence number, in a ring that grows to MAX_LEAD */
	struct mismatch mismatch;
	struct call_sample sample; /* of the first rank that made such a call */
};

struct comm_log {
	uint64_t comm;
	uint64_t closed_ns; /* when its last local rank left; 0 until then */
	/*
	 * Beside a CUDA graph, NCCL numbers a call only when the stream reaches it. That lag can
	 * outlast the graph, so the comparing ends for good.
	 */
	bool graphed;
	bool outrun; /* a rank was more than MAX_LEAD calls behind another */
	VEC(struct caller) callers;
	struct collective_log collectives[FUNC_COLLECTIVE_COUNT];
};

static struct caller *find_caller(const struct comm_log *comm, const struct rank_id *who)
{
	for (size_t i = 0; comm && i < comm->callers.len; i++) {
		struct caller *caller = &comm->callers.items[i];

		if (caller->who.rank == who->rank && caller->who.pid == who->pid)
			return caller;
	}
	return NULL;
}

static void drop_least_wanted(struct call_sample *sample)
{
	struct call_stretch *worst = sample->stretches.items;

	for (struct call_stretch *stretch = worst;
	     stretch < sample->stretches.items + sample->stretches.len; stretch++)
		worst = stretch->priority > worst->priority ? stretch : worst;
	memmove(worst, worst + 1,
		(sample->stretches.items + --sample->stretches.len - worst) * sizeof(*worst));
}

static void add_to_sample(struct call_sample *sample, uint64_t sequence,
			  const struct arguments *call)
{
	uint32_t priority = scramble(sequence) >> 32;
	size_t count = sample->stretches.len;
	struct call_stretch *last = count ? &sample->stretches.items[count - 1] : NULL;

	if (last && last->first + last->length == sequence && last->count == call->count &&
	    last->type == call->type) {
		last->length++;
		last->priority = MIN(last->priority, priority);
		return;
	}
	if (last && count == MAX_CALL_STRETCHES)
		drop_least_wanted(sample);
	*vec_push(&sample->stretches) =
		(struct call_stretch){ sequence, 1, call->count, call->type, priority };
}

static void compare_call(struct comm_log *comm, uint8_t function, const struct caller *caller,
			 uint64_t sequence, const struct arguments *call)
{
	struct collective_log *collective = &comm->collectives[function];
	struct mismatch *mismatch = &collective->mismatch;

	while (collective->tallies.len <= sequence % MAX_LEAD)
		vec_push(&collective->tallies);

	struct tally *tally = &collective->tallies.items[sequence % MAX_LEAD];
	comm->outrun |= tally->sequence > sequence;
	if (tally->sequence > sequence)
		return;
	if (tally->sequence < sequence)
		*tally = (struct tally){ .sequence = sequence };

	bool differs = tally->ranks[0] &&
		       (tally->counts[0] != call->count || tally->types[0] != call->type);
	if (!tally->ranks[differs]) {
		tally->counts[differs] = call->count;
		tally->types[differs] = call->type;
		tally->callers[differs] = caller - comm->callers.items;
		mismatch->calls += differs;
	}
	tally->ranks[differs] +=
		tally->counts[differs] == call->count && tally->types[differs] == call->type;
	if (!tally->ranks[1] || (mismatch->variants[1].ranks && mismatch->sequence != sequence))
		return;
	*mismatch = (struct mismatch){ comm->comm, function, sequence, .calls = mismatch->calls };
	for (size_t i = 0; i < ARRAY_LEN(mismatch->variants); i++)
		mismatch->variants[i] =
			(struct variant){ tally->counts[i], tally->types[i], tally->ranks[i],
					  comm->callers.items[tally->callers[i]].who };
}

static void settle(struct comm_log *comm, struct caller *caller, uint8_t function,
		   uint64_t launched)
{
	struct unnumbered *waiting = &caller->waiting[function];
	struct call_sample *sample = &comm->collectives[function].sample;

	if (comm->graphed || launched != waiting->launched + waiting->calls.len)
		return;
	vec_for_each (call, &waiting->calls) {
		if (!sample->stretches.len)
			*sample = (struct call_sample){ caller->who, .function = function };
		if (caller->who.rank == sample->who.rank)
			add_to_sample(sample, waiting->launched, call);
		compare_call(comm, function, caller, waiting->launched++, call);
	}
	waiting->calls.len = 0;
}

bool call_log_add(struct call_log *log, const struct call *call)
{
	struct comm_log **slot = (struct comm_log **)hashmap_slot(&log->comms, KEY(call->who.comm));

	if (!*slot) {
		*slot = *vec_push(&log->logs) = xcalloc(1, sizeof(**slot));
		(*slot)->comm = call->who.comm;
	}

	struct comm_log *comm = *slot;
	struct caller *caller = find_caller(comm, &call->who);
	if (!caller && comm->callers.len == MAX_CALLERS)
		return false;
	caller = caller ?: vec_push(&comm->callers);
	caller->who = call->who;
	caller->left = false;
	comm->graphed |= call->graphed;
	settle(comm, caller, call->function, call->launched);

	struct unnumbered *waiting = &caller->waiting[call->function];
	if (!waiting->calls.len || call->launched != waiting->launched)
		waiting->follows = call->launched == waiting->launched;
	if (call->launched != waiting->launched) {
		waiting->calls.len = 0;
		waiting->launched = call->launched;
	}
	/* A longer group never adds up, and so is dropped whole. */
	if (waiting->calls.len == MAX_GROUP && !comm->graphed)
		return false;
	if (!comm->graphed)
		*vec_push(&waiting->calls) = (struct arguments){ call->count, call->type };
	return true;
}

void call_log_settle(struct call_log *log, const struct rank_id *who,
		     const uint64_t launched[FUNC_COLLECTIVE_COUNT])
{
	struct comm_log *comm = hashmap_get(&log->comms, KEY(who->comm));
	struct caller *caller = find_caller(comm, who);

	/* A sample can fall amid a group's launches, so the group must be known from its start. */
	for (int function = 0; caller && function < FUNC_COLLECTIVE_COUNT; function++) {
		if (caller->waiting[function].follows)
			settle(comm, caller, function, launched[function]);
	}
}

/* Frees all but the results. */
static void close_comm(struct comm_log *comm)
{
	for (int function = 0; function < FUNC_COLLECTIVE_COUNT; function++) {
		vec_for_each (caller, &comm->callers)
			vec_free(&caller->waiting[function].calls);
		vec_free(&comm->collectives[function].tallies);
	}
	vec_free(&comm->callers);
}

void call_log_leave(struct call_log *log, const struct rank_id *who, bool all_seen, uint64_t now)
{
	struct comm_log *comm = hashmap_get(&log->comms, KEY(who->comm));
	struct caller *caller = find_caller(comm, who);
	bool all_left = true;

	if (!caller)
		return;
	for (int function = 0; all_seen && function < FUNC_COLLECTIVE_COUNT; function++) {
		const struct unnumbered *waiting = &caller->waiting[function];

		if (waiting->follows && waiting->calls.len < MAX_GROUP)
			settle(comm, caller, function, waiting->launched + waiting->calls.len);
	}
	caller->left = true;
	vec_for_each (each, &comm->callers)
		all_left &= each->left;
	if (!all_left)
		return;
	close_comm(comm);
	comm->closed_ns = now;
	hashmap_remove(&log->comms, KEY(who->comm));
}

static void free_comm(struct comm_log *comm)
{
	close_comm(comm);
	for (int function = 0; function < FUNC_COLLECTIVE_COUNT; function++)
		vec_free(&comm->collectives[function].sample.stretches);
	free(comm);
}

void call_log_expire(struct call_log *log, uint64_t before_ns)
{
	size_t kept = 0;

	vec_for_each (comm, &log->logs) {
		if ((*comm)->closed_ns && (*comm)->closed_ns < before_ns)
			free_comm(*comm);
		else
			log->logs.items[kept++] = *comm;
	}
	log->logs.len = kept;
}

static void read_collective(const struct collective_log *collective, struct reading *reading)
{
	if (collective->mismatch.calls)
		*vec_push(&reading->mismatches) = collective->mismatch;
	if (!collective->sample.stretches.len)
		return;

	struct call_sample *copy = vec_push(&reading->call_samples);
	*copy = (struct call_sample){ collective->sample.who,
				      .function = collective->sample.function };
	vec_for_each (stretch, &collective->sample.stretches)
		*vec_push(&copy->stretches) = *stretch;
}

void call_log_read(const struct call_log *log, struct reading *reading)
{
	bool graphed = false, outrun = false;

	vec_for_each (comm, &log->logs) {
		for (int function = 0; function < FUNC_COLLECTIVE_COUNT; function++)
			read_collective(&(*comm)->collectives[function], reading);
		graphed |= (*comm)->graphed;
		outrun |= (*comm)->outrun;
	}
	if (graphed)
		NOTE(&reading->notes, 0, "calls-graphed",
		     "calls on a communicator that a CUDA graph has captured are not compared across ranks");
	if (outrun)
		NOTE(&reading->notes, 0, "calls-outrun",
		     "some calls were not compared across ranks: one rank's CPU was over %d calls ahead of another's",
		     MAX_LEAD);
}

void call_log_free(struct call_log *log)
{
	vec_for_each (comm, &log->logs)
		free_comm(*comm);
	vec_free(&log->logs);
	hashmap_free(&log->comms, NULL);
}
