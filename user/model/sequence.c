#include "model/sequence.h"
#include "model/reading.h"
#include <string.h>

enum {
	LEDGER_SIZE = 256, /* calls by which one rank's CPU may lead another's and be compared */
	MAX_GROUP = 256,   /* calls in one group */
	MAX_LEDGERS = 512, /* about 20 KiB each */
	MAX_CALLERS = 256, /* local ranks of one communicator */
};

struct call {
	uint64_t count;
	uint8_t type;
};

/*
 * NCCL numbers a collective when it launches it, which for a group is after all its calls. So
 * calls wait here until the count has advanced by exactly their number. Any other step means
 * that a call was missed or not launched, and they are dropped rather than misnumbered.
 */
struct caller {
	int rank;
	pid_t pid;
	uint64_t launched;
	bool follows; /* the calls before the waiting ones were seen too */
	VEC(struct call) waiting;
};

struct tally {
	uint64_t sequence;
	struct variant variants[2];
};

struct ledger {
	struct witness witness; /* its comm and function are the ledger's key */
	struct mismatch mismatch;
	/*
	 * Beside a CUDA graph, NCCL numbers a call only when the stream reaches it. That lag can
	 * outlast the graph, so the ledger is closed for good.
	 */
	bool graphed;
	VEC(struct caller) callers;
	struct tally entries[LEDGER_SIZE];
};

struct sequences {
	VEC(struct ledger *) ledgers;
};

struct sequences *sequences_new(void)
{
	return xcalloc(1, sizeof(struct sequences));
}

static void free_ledger(struct ledger *ledger)
{
	vec_for_each (caller, &ledger->callers)
		vec_free(&caller->waiting);
	vec_free(&ledger->callers);
	free(ledger);
}

void sequences_free(struct sequences *sequences)
{
	if (!sequences)
		return;
	vec_for_each (ledger, &sequences->ledgers)
		free_ledger(*ledger);
	vec_free(&sequences->ledgers);
	free(sequences);
}

static struct ledger *find_ledger(const struct sequences *sequences, uint64_t comm,
				  uint8_t function)
{
	vec_for_each (ledger, &sequences->ledgers) {
		if ((*ledger)->witness.comm == comm && (*ledger)->witness.function == function)
			return *ledger;
	}
	return NULL;
}

static struct caller *find_caller(const struct ledger *ledger, int rank)
{
	vec_for_each (caller, &ledger->callers) {
		if (caller->rank == rank)
			return caller;
	}
	return NULL;
}

static void drop_least_wanted_run(struct witness *witness)
{
	size_t worst = 0;

	for (size_t i = 1; i < witness->run_count; i++) {
		if (witness->runs[i].priority > witness->runs[worst].priority)
			worst = i;
	}
	memmove(&witness->runs[worst], &witness->runs[worst + 1],
		(--witness->run_count - worst) * sizeof(struct run));
}

static void add_to_witness(struct witness *witness, uint64_t sequence, const struct call *call)
{
	uint32_t priority = scramble(sequence) >> 32;
	struct run *last = witness->run_count ? &witness->runs[witness->run_count - 1] : NULL;

	if (last && last->first + last->length == sequence && last->count == call->count &&
	    last->type == call->type) {
		last->length++;
		last->priority = MIN(last->priority, priority);
		return;
	}
	if (witness->run_count > MAX_RUNS)
		drop_least_wanted_run(witness);
	witness->runs[witness->run_count++] =
		(struct run){ sequence, 1, call->count, call->type, priority };
}

static void compare_call(struct ledger *ledger, const struct caller *caller, uint64_t sequence,
			 const struct call *call)
{
	struct tally *entry = &ledger->entries[sequence % LEDGER_SIZE];
	struct mismatch *mismatch = &ledger->mismatch;

	if (entry->sequence > sequence)
		return;
	if (entry->sequence < sequence)
		*entry = (struct tally){ .sequence = sequence };

	struct variant *variant = &entry->variants[0];
	if (variant->ranks && (variant->count != call->count || variant->type != call->type)) {
		variant++;
		mismatch->calls += !variant->ranks;
	}
	if (!variant->ranks)
		*variant = (struct variant){ call->count,  call->type,	0,
					     caller->rank, caller->pid, NULL };
	variant->ranks += variant->count == call->count && variant->type == call->type;

	bool is_first = !mismatch->variants[1].ranks || mismatch->sequence == sequence;
	if (entry->variants[1].ranks && is_first) {
		mismatch->sequence = sequence;
		memcpy(mismatch->variants, entry->variants, sizeof(entry->variants));
	}
}

static void settle(struct ledger *ledger, struct caller *caller, uint64_t launched)
{
	if (ledger->graphed || launched != caller->launched + caller->waiting.len)
		return;
	vec_for_each (call, &caller->waiting) {
		compare_call(ledger, caller, caller->launched, call);
		if (caller->rank == ledger->witness.rank)
			add_to_witness(&ledger->witness, caller->launched, call);
		caller->launched++;
	}
	caller->waiting.len = 0;
}

void sequences_add(struct sequences *sequences, pid_t pid, const struct call_event *call)
{
	uint64_t comm = call->event.value;
	struct ledger *ledger = find_ledger(sequences, comm, call->function);

	if (!ledger) {
		if (sequences->ledgers.len == MAX_LEDGERS)
			return;
		ledger = *vec_push(&sequences->ledgers) = xcalloc(1, sizeof(*ledger));
		ledger->witness = (struct witness){
			.comm = comm, .function = call->function, .rank = call->rank, .pid = pid
		};
		ledger->mismatch = (struct mismatch){ .comm = comm, .function = call->function };
	}
	struct caller *caller = find_caller(ledger, call->rank);
	if (!caller) {
		if (ledger->callers.len == MAX_CALLERS)
			return;
		caller = vec_push(&ledger->callers);
		caller->rank = call->rank;
		caller->pid = pid;
	}

	ledger->graphed |= call->graphed;
	settle(ledger, caller, call->launched);
	if (!caller->waiting.len || call->launched != caller->launched)
		caller->follows = call->launched == caller->launched;
	if (call->launched != caller->launched) {
		caller->waiting.len = 0;
		caller->launched = call->launched;
	}
	/* A longer group never adds up, and so is dropped whole. */
	if (caller->waiting.len < MAX_GROUP)
		*vec_push(&caller->waiting) = (struct call){ call->count, call->type };
}

void sequences_settle(struct sequences *sequences, uint64_t comm, uint8_t function, int rank,
		      uint64_t launched)
{
	struct ledger *ledger = find_ledger(sequences, comm, function);
	struct caller *caller = ledger ? find_caller(ledger, rank) : NULL;

	/* A sample can fall amid a group's launches, so the group must be known from its start. */
	if (caller && caller->follows)
		settle(ledger, caller, launched);
}

void sequences_forget(struct sequences *sequences, uint64_t comm)
{
	for (size_t i = sequences->ledgers.len; i--;) {
		if (sequences->ledgers.items[i]->witness.comm == comm) {
			free_ledger(sequences->ledgers.items[i]);
			vec_swap_remove(&sequences->ledgers, i);
		}
	}
}

void sequences_read(const struct sequences *sequences, struct reading *reading)
{
	bool graphed = false;

	vec_for_each (ledger, &sequences->ledgers) {
		if ((*ledger)->mismatch.calls)
			*vec_push(&reading->mismatches) = (*ledger)->mismatch;
		if ((*ledger)->witness.run_count)
			*vec_push(&reading->witnesses) = (*ledger)->witness;
		graphed |= (*ledger)->graphed;
	}
	if (graphed)
		reading_add_note(
			reading, 0,
			"calls on a communicator that a CUDA graph has captured are not compared across ranks");
}
