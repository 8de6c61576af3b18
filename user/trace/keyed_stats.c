/* Feeds rows from the keyed stats that the programs fill, and shares the keys out among the jobs.
 */
#include "trace/engine.h"

/* A hit that found its stats just before they were unlinked has finished within this time. */
static const uint64_t GRACE_NS = 200 * NS_PER_MS;

/* Calls and peers need far more keys than the few functions of any other library. */
enum { RANK_WEIGHT = 8, LEAST_SHARE = 16 };

static uint32_t index_of(const struct tracee *tracee, const struct account *account)
{
	return account->stats - tracee->tracer->kernel.keyed_stats;
}

static void find_new_stats(struct tracer *tracer)
{
	const struct kernel *kernel = &tracer->kernel;
	uint64_t made = __atomic_load_n(&kernel->bpf->bss->stats_made, __ATOMIC_ACQUIRE);

	if (made == tracer->stats_made)
		return;
	tracer->stats_made = made;
	for (uint32_t index = 0; index < MIN(kernel->bpf->bss->stats_used, MAX_KEYS); index++) {
		const struct keyed_stats *stats = &kernel->keyed_stats[index];

		if (tracer->stats_taken[index] || !__atomic_load_n(&stats->ready, __ATOMIC_ACQUIRE))
			continue;

		struct tracee *tracee = tracer->tracee_at[stats->key.tracee];
		if (!tracee ||
		    !tracee->process) { /* made by a hit that was under way when it ended */
			kernel_unlink_stats(kernel, index);
			kernel_release_stats(kernel, index);
			continue;
		}

		struct account *account = tracee->backend->open_keyed(tracee, &stats->key);
		account->stats = stats;
		account->row.tid = stats->key.tid;
		tracer->stats_taken[index] = true;
		tracer->shares_changed |= !tracee->has_had_keys;
		tracee->has_had_keys = true;
	}
}

void keyed_estimate_unknown(struct account *account, enum total sum, enum total known)
{
	const uint64_t *seen = account->row.seen;
	uint64_t unsized =
		seen[TOTAL_COUNT] - MIN(seen[TOTAL_COUNT], seen[known] + seen[TOTAL_TAIL_CALLS]);

	if (!seen[known] || unsized <= account->unsized)
		return;

	uint64_t amount = (double)seen[sum] / seen[known] * (unsized - account->unsized);
	account->unsized = unsized;
	account->row.filled[sum] = account->filled[sum] += amount;
	account->mark[sum] -= amount; /* so that it counts in the window's rate; may wrap */
}

static void collect(struct tracee *tracee, struct account *account)
{
	const volatile struct keyed_stats *stats = account->stats;
	struct row *row = &account->row;
	/* Written last and read first, so that nothing half written is taken to have no size. */
	uint64_t count = __atomic_load_n(&stats->count, __ATOMIC_ACQUIRE);

	if (count != row->seen[TOTAL_COUNT]) {
		row->seen[TOTAL_COUNT] = count;
		row->seen[TOTAL_SIZED] = stats->sized;
		row->seen[TOTAL_BYTES] = stats->bytes;
		row->seen[TOTAL_TIMED] = stats->timed;
		row->seen[TOTAL_DURATION] = stats->duration_ns;
		row->seen[TOTAL_TAIL_CALLS] = stats->tail_calls;
		row->seen[TOTAL_EMPTY] = stats->empty;
		row->max_ns = stats->max_ns;
		for (unsigned i = 0; i < BUCKETS; i++) {
			uint32_t grown = stats->buckets[i] - histogram_count(&row->histogram, i);

			if (grown)
				histogram_add(&row->histogram, i, grown);
		}
	}
	tracee->backend->collect_keyed(tracee, account);
}

void keyed_collect(struct tracee *tracee)
{
	find_new_stats(tracee->tracer);
	vec_for_each (account, &tracee->keyed) {
		if ((*account)->stats)
			collect(tracee, *account);
	}
}

/* ---- Giving back ---- */

static void unlink_stats(const struct tracee *tracee, struct account *account)
{
	if (!account->unlinked_ns)
		kernel_unlink_stats(&tracee->tracer->kernel, index_of(tracee, account));
	account->unlinked_ns = account->unlinked_ns ?: now_ns();
}

static void release(struct tracee *tracee, struct account *account)
{
	uint32_t index = index_of(tracee, account);

	unlink_stats(tracee, account);
	if (!account->row.ended)
		collect(tracee, account);
	if (!account->row.ended && !tracee->window)
		account_fill(account, tracee, tracee->advanced_ns, now_ns());
	account_end(account, now_ns());
	account->stats = NULL;
	kernel_release_stats(&tracee->tracer->kernel, index);
	tracee->tracer->stats_taken[index] = false;
}

void keyed_release(struct tracee *tracee, pid_t tid)
{
	find_new_stats(tracee->tracer);
	vec_for_each (account, &tracee->keyed) {
		if ((*account)->stats && (!tid || (*account)->row.tid == tid))
			release(tracee, *account);
	}
}

void keyed_retire_comm(struct tracee *tracee, uint64_t comm)
{
	find_new_stats(tracee->tracer);
	vec_for_each (account, &tracee->keyed) {
		if ((*account)->stats && (*account)->stats->key.comm == comm)
			unlink_stats(tracee, *account);
	}
}

/* ---- Shares ---- */

static unsigned weight_of(const struct tracee *tracee)
{
	return tracee->module.image->library->type->has_ranks ? RANK_WEIGHT : 1;
}

/* Processes without a job's name are one job if the same untraced process launched them. */
static uintptr_t *weight_of_job(struct hashmap *weights, const struct tracee *tracee)
{
	const struct traced_process *process = tracee->process, *parent;
	const char *name = job_name(&process->process.job);

	if (*name)
		return (uintptr_t *)hashmap_slot(weights, TEXT_KEY(name));
	for (size_t depth = 0;
	     depth < MAX_TRACEES && (parent = traced_find(tracee->tracer, process->process.parent));
	     depth++)
		process = parent;
	return (uintptr_t *)hashmap_slot(weights, KEY(process->process.parent));
}

/*
 * The jobs that use keys get equal parts, and divide them among those of their tracees that do.
 * Each of the rest gets what it will have once it begins, so that it need not wait for this.
 */
void keyed_divide(struct tracer *tracer)
{
	struct hashmap weights = { 0 }; /* of each job's tracees that have had keys */
	size_t jobs = 0;

	vec_for_each (tracee, &tracer->tracees) {
		if (!(*tracee)->process || !(*tracee)->has_had_keys)
			continue;

		uintptr_t *weight = weight_of_job(&weights, *tracee);
		jobs += !*weight;
		*weight += weight_of(*tracee);
	}
	vec_for_each (each, &tracer->tracees) {
		struct tracee *tracee = *each;

		if (!tracee->process)
			continue;

		uintptr_t in_use = *weight_of_job(&weights, tracee), own = weight_of(tracee);
		uintptr_t job_weight = in_use + (tracee->has_had_keys ? 0 : own);
		size_t job_share = MAX_KEYS / MAX(jobs + !in_use, 1);
		tracee->control->key_share = MAX(LEAST_SHARE, job_share * own / MAX(job_weight, 1));
	}
	hashmap_free(&weights, NULL);
	tracer->shares_changed = false;
}

/*
 * When another job has come, this one may hold more than its new share. Its latest peers, and then
 * its latest communicators, lose their own keys; the programs count them in sums from then on.
 */
static void take_back(struct tracee *tracee)
{
	int64_t share = tracee->control->key_share, held = 0;

	vec_for_each (account, &tracee->keyed)
		held += (*account)->stats && !(*account)->unlinked_ns;
	if (held <= share - share / 8)
		return;
	for (int peers = 1; peers >= 0; peers--) {
		for (size_t i = tracee->keyed.len; i-- && held > share - share / 4;) {
			struct account *account = tracee->keyed.items[i];
			const struct stats_key *key = account->stats ? &account->stats->key : NULL;

			if (key && !account->unlinked_ns &&
			    (peers ? key->peer >= 0 : key->comm != 0)) {
				unlink_stats(tracee, account);
				held--;
			}
		}
	}
}

void keyed_step(struct tracer *tracer, uint64_t now)
{
	find_new_stats(tracer);
	if (tracer->shares_changed)
		keyed_divide(tracer);
	vec_for_each (each, &tracer->tracees) {
		struct tracee *tracee = *each;

		if (!tracee->process || !tracee->control->keys_held)
			continue;
		if (tracee->control->keys_held > tracee->control->key_share / 2)
			take_back(tracee);
		vec_for_each (account, &tracee->keyed) {
			if ((*account)->stats && (*account)->unlinked_ns &&
			    now > (*account)->unlinked_ns + GRACE_NS)
				release(tracee, *account);
		}
	}
}
