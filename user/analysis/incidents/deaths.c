#include "analysis/incidents/deaths.h"
#include "model/nccl.h"
#include <signal.h>

/* An exception is printed, and the interpreter shuts down, before the exit shows. */
static const uint64_t EXIT_LAG_NS = NS_PER_SEC;
/* A rank that has stood still for this long when it fails may have been waiting. */
static const uint64_t WAITED_NS = 2 * NS_PER_SEC;
/* One command's signals to several ranks come within this. */
static const uint64_t VOLLEY_NS = 5 * NS_PER_SEC;

/* ---- Kinds ---- */

/* NCCL's words when the other end of a connection has gone, or does not answer. */
static bool tells_of_lost_peer(const struct rank_progress *progress)
{
	static const char *const words[] = { "closed by remote peer", "reset by peer",
					     "Broken pipe",	      "Connection refused",
					     "Connection timed out",  "Got completion",
					     "Got CQE with error",    "remote process" };

	if (progress->error == RESULT_REMOTE_ERROR)
		return true;
	/* A warning stays for good, so one that the rank has outlived says nothing. */
	if (!progress->warned_ns || progress->warned_ns + VOLLEY_NS < progress->moved_ns)
		return false;
	for (size_t i = 0; i < ARRAY_LEN(words); i++) {
		if (strstr(progress->warning, words[i]))
			return true;
	}
	return false;
}

struct call_key {
	uint64_t comm, function;
};

/* The least number that any rank has reached, for each kind of call on each communicator. */
static void find_least_calls(const struct death_toll *toll, struct hashmap *least)
{
	vec_for_each (death, &toll->ranks) {
		const struct rank_progress *progress = &death->history->progress;

		for (size_t i = 0; i < progress->last_call_count; i++) {
			const struct last_call *call = &progress->last_calls[i];
			struct call_key key = { call->comm, call->function };
			const struct last_call **slot =
				(const struct last_call **)hashmap_slot(least, KEY(key));

			*slot = *slot && (*slot)->number <= call->number ? *slot : call;
		}
	}
}

static bool gave_up(const struct death *death, const struct hashmap *least_calls)
{
	const struct rank_progress *progress = &death->history->progress;
	const struct sent_signal *fatal = &death->history->end.fatal;
	bool is_ahead = false;

	if (death->onset_ns < progress->moved_ns + WAITED_NS)
		return false;
	for (size_t i = 0; i < progress->last_call_count; i++) {
		const struct last_call *call = &progress->last_calls[i];
		struct call_key key = { call->comm, call->function };
		const struct last_call *least = hashmap_get(least_calls, KEY(key));

		is_ahead |= call->number > least->number;
	}
	return is_ahead || progress->waited_ns >= progress->moved_ns + WAITED_NS / 2 ||
	       (fatal->number == SIGABRT && fatal->origin == SIGNAL_FROM_OWN_THREAD);
}

static bool is_same_volley(const struct sent_signal *a, const struct sent_signal *b)
{
	return a->number == b->number && a->origin == b->origin && a->sender == b->sender &&
	       MAX(a->time_ns, b->time_ns) - MIN(a->time_ns, b->time_ns) < VOLLEY_NS;
}

/* Whether the sender of its fatal signal left most of the host's ranks alone. */
static bool was_singled_out(const struct death *death)
{
	const struct sent_signal *fatal = &death->history->end.fatal;
	size_t hit = 0, spared = 0;

	vec_for_each (other, &death->part->with_ranks->ranks) {
		if (is_same_volley(fatal, &other->end.fatal))
			hit++;
		else
			spared += !other->end.time_ns || other->end.time_ns >= fatal->time_ns;
	}
	if (hit == 1 && !spared)
		return fatal->origin == SIGNAL_FROM_PROCESS &&
		       fatal->sender != death->history->progress.parent;
	return hit == 1 || hit < spared;
}

static enum death_kind kind_of(const struct death *death, const struct hashmap *least_calls)
{
	const struct ending *end = &death->history->end;
	const struct sent_signal *fatal = &end->fatal;
	bool from_outside = fatal->time_ns &&
			    (fatal->origin == SIGNAL_FROM_PROCESS || fatal->number == SIGKILL);

	if (!end->time_ns)
		return DEATH_NONE;
	if (!end->is_known)
		return DEATH_UNSEEN;
	if (end->request.number)
		return DEATH_ASKED;
	if (ending_is_normal(end))
		return DEATH_NORMAL;
	if (end->oom_killed)
		return DEATH_SUDDEN;
	if (from_outside && fatal->origin <= SIGNAL_FROM_PROCESS)
		return was_singled_out(death) ? DEATH_SUDDEN : DEATH_ASKED;
	if (tells_of_lost_peer(&death->history->progress))
		return DEATH_LOST_PEER;
	if (gave_up(death, least_calls))
		return DEATH_GAVE_UP;
	return fatal->number == SIGSEGV || fatal->number == SIGBUS || fatal->number == SIGILL ||
			       fatal->number == SIGFPE || end->oom_child
		       ? DEATH_SUDDEN
		       : DEATH_FAILED;
}

static uint64_t onset_of(const struct ending *end)
{
	uint64_t onset_ns = end->time_ns ?: UINT64_MAX;

	if (end->fatal.time_ns)
		onset_ns = MIN(onset_ns, end->fatal.time_ns);
	return end->request.time_ns ? MIN(onset_ns, end->request.time_ns) : onset_ns;
}

/* ---- Order ---- */

bool surely_before(const struct host_incident *one, uint64_t one_ns,
		   const struct host_incident *other, uint64_t other_ns)
{
	bool one_clock = !strcmp(one->host, other->host);

	return one_ns + (one_clock ? 0 : clock_error_ns(one) + clock_error_ns(other)) < other_ns;
}

static int64_t since_progress_ns(const struct death *death)
{
	return (int64_t)death->onset_ns - (int64_t)death->host_moved_ns;
}

/*
 * Whether it came before whatever caused the later one. A job's ranks stop moving together, so the
 * time since then orders deaths without a common clock. Where clocks run free, that must agree.
 */
static bool precedes(const struct death *death, const struct death *later)
{
	const struct host_incident *one = death->part, *other = later->part;
	/* A launcher sends its requests only once it has seen an exit. */
	uint64_t lag_ns =
		later->kind == DEATH_FAILED && death->kind != DEATH_ASKED ? EXIT_LAG_NS : 0;

	if (!surely_before(one, death->onset_ns + lag_ns, other, later->onset_ns))
		return false;
	return !strcmp(one->host, other->host) ||
	       (one->latest->clock_error_ns != NOT_KNOWN &&
		other->latest->clock_error_ns != NOT_KNOWN) ||
	       since_progress_ns(death) + (int64_t)lag_ns < since_progress_ns(later);
}

/* Only a few can precede all others: each host's earliest, and the earliest by either measure. */
static void find_firsts(struct death_toll *toll)
{
	const struct death *earliest = NULL, *soonest = NULL;
	struct hashmap earliest_on_host = { 0 }, asked_on_host = { 0 };

	vec_for_each (death, &toll->ranks) {
		if (death->kind < DEATH_ASKED)
			continue;

		void **slot = hashmap_slot(&earliest_on_host, TEXT_KEY(death->part->host));
		*slot = *slot ?: death;
		slot = hashmap_slot(&asked_on_host, TEXT_KEY(death->part->host));
		*slot = *slot || death->kind != DEATH_ASKED ? *slot : death;
		earliest = earliest ?: death;
		if (!soonest || since_progress_ns(death) < since_progress_ns(soonest))
			soonest = death;
	}
	vec_for_each (death, &toll->ranks) {
		const struct death *rivals[] = {
			earliest,
			soonest,
			hashmap_get(&earliest_on_host, TEXT_KEY(death->part->host)),
			hashmap_get(&asked_on_host, TEXT_KEY(death->part->host)),
		};

		death->may_be_first = death->kind >= DEATH_ASKED;
		for (size_t i = 0; death->may_be_first && i < ARRAY_LEN(rivals); i++)
			death->may_be_first = !rivals[i] || !precedes(rivals[i], death);
	}
	hashmap_free(&earliest_on_host, NULL);
	hashmap_free(&asked_on_host, NULL);
}

static void choose_first(struct death_toll *toll)
{
	const struct death *earliest = NULL;

	vec_for_each (death, &toll->ranks) {
		if (!death->may_be_first)
			continue;
		earliest = earliest ?: death;
		if (!toll->first || death->kind > toll->first->kind) {
			toll->first = death;
			toll->alike = 0;
		}
		toll->alike += death->kind == toll->first->kind;
	}
	/* When one host's ranks are asked to end, the others lose their connections to it. */
	if (earliest && toll->first->kind == DEATH_LOST_PEER && earliest->kind == DEATH_ASKED &&
	    !toll->unrecorded)
		toll->first = earliest;
}

/* ---- The toll ---- */

/* A recorder that was started anew has a rank twice, and the later record knows more. */
static void list_ranks(struct death_toll *toll, const struct incident *incident)
{
	struct hashmap places = { 0 }, on_host = { 0 };
	size_t recorded = 0, size = 0;

	vec_for_each (part, &incident->parts) {
		uint64_t moved_ns = 0;

		toll->has_free_clocks |= (*part)->latest->clock_error_ns == NOT_KNOWN;
		vec_for_each (history, &(*part)->with_ranks->ranks)
			moved_ns = MAX(moved_ns, history->progress.moved_ns);
		vec_for_each (history, &(*part)->with_ranks->ranks) {
			const struct rank_progress *progress = &history->progress;
			uint64_t key = scramble_text(progress->pid, (*part)->host);
			uintptr_t *place = (uintptr_t *)hashmap_slot(&places, KEY(key));
			uintptr_t *count =
				(uintptr_t *)hashmap_slot(&on_host, TEXT_KEY((*part)->host));

			if (!*place) {
				vec_push(&toll->ranks);
				*place = toll->ranks.len;
				recorded += MAX(progress->gpus, 1);
				*count += MAX(progress->gpus, 1);
			}

			struct death *death = &toll->ranks.items[*place - 1];
			if (!death->history ||
			    death->part->latest->time_ns < (*part)->latest->time_ns)
				*death = (struct death){ history, *part,
							 .onset_ns = onset_of(&history->end),
							 .host_moved_ns = moved_ns };
			size = MAX(size, (size_t)progress_job_size(progress));
			toll->most_on_a_host = MAX(toll->most_on_a_host, *count);
		}
	}
	toll->unrecorded = size - MIN(size, recorded);
	hashmap_free(&places, NULL);
	hashmap_free(&on_host, NULL);
}

static int compare_onsets(const void *left, const void *right)
{
	const struct death *a = left, *b = right;

	return COMPARE(a->onset_ns, b->onset_ns) ?: strverscmp(a->part->host, b->part->host) ?: COMPARE(a->history->progress.pid, b->history->progress.pid);
}

void deaths_count(struct death_toll *toll, const struct incident *incident)
{
	struct hashmap least_calls = { 0 };

	*toll = (struct death_toll){ 0 };
	list_ranks(toll, incident);
	find_least_calls(toll, &least_calls);
	vec_for_each (death, &toll->ranks) {
		death->kind = kind_of(death, &least_calls);
		toll->ended += death->kind != DEATH_NONE;
		toll->normal += death->kind == DEATH_NORMAL;
	}
	hashmap_free(&least_calls, NULL);
	vec_sort(&toll->ranks, compare_onsets);
	find_firsts(toll);
	choose_first(toll);
}
