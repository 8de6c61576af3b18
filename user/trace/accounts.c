/*
 * Keeps a tracee's rows up to date. In a window the probes feed them. Between windows each grows
 * at the rate that it had in the last one. Scaling a whole run by its coverage would be wrong
 * for a job whose pace changes, since quiet stretches are covered in full and busy ones hardly.
 */
#include "trace/engine.h"
#include <string.h>

/* Past this share of a thread's time, the probes change what they measure. */
static const double PERTURBING_LOAD = 0.05;
/* Shorter stretches of an open window are not judged for that: a few hits would do it. */
static const uint64_t MIN_JUDGED_NS = 10 * NS_PER_MS;

struct account *account_new(struct tracee *tracee, const struct row_type *type)
{
	struct account *account = xcalloc(1, sizeof(*account));
	struct row *row = &account->row;

	*row = row_new(type);
	row->id = ++tracee->tracer->last_row_id;
	row->parent = tracee->library ? tracee->library->row.id : row->id;
	row->library = tracee->module.image->library;
	row->who = rank_id_of(host_name(), tracee_pid(tracee));
	row->job = tracee->process->process.job;
	if (type->keyed && tracee->library) {
		account->mark_covered_ns = tracee->library->mark_covered_ns;
		*vec_push(&tracee->keyed) = account;
	}
	return *vec_push(&tracee->accounts) = account;
}

void account_end(struct account *account, uint64_t now)
{
	if (!account->row.ended)
		account->ended_ns = now;
	account->row.ended = true;
	account->row.stuck_ns = 0;
}

uint64_t account_fill(struct account *account, const struct tracee *tracee, uint64_t from,
		      uint64_t to)
{
	uint64_t until = account->has_rate ? MIN(to, tracee->estimate_until_ns) : 0;
	uint64_t estimated = until > from ? until - from : 0;

	for (int total = 0; estimated && total < PROBED_TOTALS; total++) {
		account->filled[total] += account->rate[total] * estimated;
		account->row.filled[total] = account->filled[total];
	}
	return to - from - estimated;
}

void accounts_charge(struct tracee *tracee, uint64_t extra_ns)
{
	struct traced_process *process = tracee->process;
	const struct thread_slot *slots = tracee->tracer->kernel.slots;
	uint64_t most = __atomic_exchange_n(&tracee->control->unslotted_ns, 0, __ATOMIC_RELAXED);

	threads_scan(tracee->tracer);
	vec_for_each (each, &process->slotted) {
		struct thread *thread = *each;
		uint64_t spent = __atomic_load_n(&slots[thread->slot].spent_ns, __ATOMIC_RELAXED);

		most = MAX(most, spent - thread->spent_ns);
		thread->spent_ns = spent;
	}
	process->cost_ns += most + extra_ns;

	uint64_t cost = process->cost_ns - tracee->charged_ns;
	tracee->charged_ns = process->cost_ns;
	tracee->library->row.seen[TOTAL_COST] += cost;
	/* Probes that stay in answer only for themselves, and the others give way to them. */
	uint64_t own = tracee->control->own_spent_ns;
	governor_charge(&tracee->governor, now_ns(),
			tracee->keeps_probes_in ? own - tracee->own_charged_ns : cost);
	tracee->own_charged_ns = own;
}

static void judge_perturbation(struct tracee *tracee, uint64_t least_ns)
{
	uint64_t *totals = tracee->library->row.seen;
	uint64_t stretch = tracee->advanced_ns - tracee->judged_ns;

	if (stretch < least_ns)
		return;
	if (totals[TOTAL_COST] - tracee->judged_cost_ns > PERTURBING_LOAD * stretch)
		totals[TOTAL_PERTURBED] += stretch;
	tracee->judged_ns = tracee->advanced_ns;
	tracee->judged_cost_ns = totals[TOTAL_COST];
}

/* A thread that rests can be left behind within a window, since its stopwatch catches up. */
static void advance(struct tracee *tracee, bool with_resting)
{
	if (tracee->phase != TRACEE_TRACED)
		return;
	uint64_t *totals = tracee->library->row.seen;

	accounts_charge(tracee, 0);
	if (tracee->backend->collect)
		tracee->backend->collect(tracee);
	keyed_collect(tracee);
	uint64_t from = tracee->advanced_ns, now = tracee->advanced_ns = now_ns();
	vec_for_each (thread, &tracee->process->threads) {
		if ((*thread)->tracee == tracee && (with_resting || !(*thread)->resting))
			thread_advance(tracee->tracer, *thread);
	}

	totals[TOTAL_LIFETIME] += now - from;
	totals[TOTAL_LOST] = 0;
	for (int cause = 0; cause < LOSS_COUNT; cause++)
		totals[TOTAL_LOST] += tracee->lost[cause] = tracee->control->lost[cause];
	tracee->summed = tracee->control->summed;
	if (tracee->window) {
		totals[TOTAL_COVERED] += now - from;
		judge_perturbation(tracee, MIN_JUDGED_NS);
		return;
	}
	totals[TOTAL_BLIND] += account_fill(tracee->library, tracee, from, now);
	vec_for_each (account, &tracee->keyed) {
		if (!(*account)->row.ended)
			account_fill(*account, tracee, from, now);
	}
}

void accounts_advance(struct tracee *tracee)
{
	advance(tracee, true);
}

/* A keyed row has no time of its own. */
static uint64_t covered_ns(const struct tracee *tracee, const struct account *account)
{
	return (account->row.type->keyed ? tracee->library : account)->row.seen[TOTAL_COVERED];
}

static void mark(const struct tracee *tracee, struct account *account)
{
	memcpy(account->mark, account->row.seen, sizeof(account->mark));
	account->mark_covered_ns = covered_ns(tracee, account);
}

void accounts_restart_stretch(struct tracee *tracee)
{
	advance(tracee, false);
	mark(tracee, tracee->library);
	vec_for_each (thread, &tracee->process->threads) {
		if ((*thread)->tracee == tracee && !(*thread)->resting)
			mark(tracee, (*thread)->account);
	}
	vec_for_each (account, &tracee->keyed)
		mark(tracee, *account);
}

static void announce_window(const struct tracee *tracee, bool open)
{
	const struct tracer_options *options = &tracee->tracer->options;
	struct window_event event = { tracee_pid(tracee), open, tracee->window,
				      tracee->advanced_ns };

	if (options->on_window && !tracee->auxiliary)
		options->on_window(options->context, &event);
}

void accounts_open_window(struct tracee *tracee)
{
	if (tracee->opened_ns || tracee->was_delayed) /* else there is no gap before it */
		accounts_advance(tracee);
	vec_for_each (account, &tracee->accounts)
		mark(tracee, *account);
	tracee->opened_ns = tracee->judged_ns = tracee->advanced_ns;
	tracee->judged_cost_ns = tracee->library->row.seen[TOTAL_COST];
	tracee->window = ++tracee->tracer->last_window;
	__atomic_store_n(&tracee->control->window, tracee->window, __ATOMIC_SEQ_CST);
	announce_window(tracee, true);
}

static void take_rates(struct account *account, uint64_t covered)
{
	uint64_t stretch = covered - account->mark_covered_ns;

	account->has_rate = stretch > 0;
	for (int total = 0; stretch && total < PROBED_TOTALS; total++)
		account->rate[total] =
			(double)(account->row.seen[total] - account->mark[total]) / stretch;
}

void accounts_close_window(struct tracee *tracee)
{
	/* An edge reads this inside its write, so the advance below sees the window's last. */
	__atomic_store_n(&tracee->control->window, 0, __ATOMIC_SEQ_CST);
	accounts_advance(tracee);
	judge_perturbation(tracee, tracee->governor.rate ? 0 : MIN_JUDGED_NS);
	vec_for_each (account, &tracee->accounts)
		take_rates(*account, covered_ns(tracee, *account));
	announce_window(tracee, false);
	tracee->window = 0;
	tracee->estimate_until_ns = tracee->advanced_ns + GOVERNOR_MAX_GAP_NS;
}
