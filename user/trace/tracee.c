/* The life of one library in one process, from found to forgotten. */
#include "trace/engine.h"
#include <inttypes.h>

static uint32_t free_index(const struct tracer *tracer)
{
	for (uint32_t index = CALIBRATION_TRACEE + 1; index < MAX_TRACEES; index++) {
		if (!tracer->tracee_at[index])
			return index;
	}
	return 0;
}

struct tracee *tracee_new(struct tracer *tracer, struct traced_process *process,
			  const struct module *module)
{
	const struct image *image = module->image;
	uint32_t index = free_index(tracer);

	if (!index)
		return NULL;

	struct tracee *tracee = xcalloc(1, sizeof(*tracee));
	*tracee = (struct tracee){
		.tracer = tracer,
		.backend = backends[image->backend - 1],
		.process = process,
		.module = *module,
		.index = index,
		.control = &tracer->kernel.controls[index],
		.started_late = tracer->ready,
		.charged_ns = process->cost_ns,
		.wake_prober = PTHREAD_COND_INITIALIZER,
		.wake_worker = PTHREAD_COND_INITIALIZER,
		.uprobes = { .program = tracer->kernel.bpf->progs.on_probe,
			     .multi = tracer->kernel.multi,
			     .pid = process->process.pid,
			     .bias = module->bias },
	};
	tracee->module.path = xstrdup(module->path);
	memset(tracee->control, 0, sizeof(*tracee->control));
	tracee->control->own_code = module->bias + image->text_address;
	tracee->control->own_code_size = image->own_code_size;
	tracee->library = account_new(tracee, &library_rows);
	tracee->library->row.confirmed =
		image->layout.source != LAYOUT_TABLE && image->layout.source != LAYOUT_DERIVED;
	tracer->tracee_at[index] = *vec_push(&tracer->tracees) = *vec_push(&process->tracees) =
		tracee;
	process->has_ranks |= image->library->type->has_ranks;
	keyed_divide(tracer);
	return tracee;
}

void tracee_start(struct tracee *tracee)
{
	if (!tracee->process || (tracee->prober && (tracee->worker || !tracee->wants_worker)))
		return;
	if (!tracee->worker && tracee->wants_worker)
		tracee->worker = task_start(tracee->backend->run, NULL, tracee);
	if (!tracee->prober)
		tracee->prober = task_start(prober_run, NULL, tracee);
	notes_drop(&tracee->notes, tracee_pid(tracee), "no-thread");
	if (!tracee->prober || (tracee->wants_worker && !tracee->worker))
		TRACEE_NOTE(
			tracee, "no-thread",
			"it is not traced in full, as no thread can be started for it; this is tried again, but raise the tracer's limit on processes");
}

bool tracee_add(struct tracer *tracer, struct traced_process *process, const struct module *module)
{
	const struct image *image = module->image;
	struct tracee *tracee = tracee_new(tracer, process, module);

	if (!tracee)
		return false;
	for (uint32_t i = 0; i < image->site_count; i++)
		*vec_push(&tracee->uprobes.sites) = image->sites[i];
	image_explain(image, tracee_pid(tracee), &tracee->notes);
	tracee->wants_worker = tracee->backend->adopt && tracee->backend->adopt(tracee);
	tracee_start(tracee);
	return true;
}

void tracee_notify(struct tracee *tracee, enum tracee_change change)
{
	if (tracee->backend->on_change)
		tracee->backend->on_change(tracee, change);
}

void tracee_end(struct tracee *tracee)
{
	struct traced_process *process = tracee->process;
	struct tracer *tracer = tracee->tracer;

	if (tracee->window)
		accounts_close_window(tracee);
	else
		accounts_advance(tracee);
	kernel_remove_sites(&tracer->kernel, &tracee->uprobes);
	vec_for_each (thread, &process->threads) {
		if ((*thread)->tracee == tracee)
			thread_close_account(tracer, *thread);
	}
	vec_for_each (account, &tracee->accounts)
		account_end(*account, now_ns());
	vec_remove(&process->tracees, tracee);
	tracee_notify(tracee, TRACEE_HAS_ENDED);
	tracee->process = NULL;
	tracee->phase = TRACEE_ENDED;
	tracer->shares_changed = true;
	pthread_cond_signal(&tracee->wake_prober);
	pthread_cond_signal(&tracee->wake_worker);
}

/* ---- Forgetting ---- */

static void free_account(struct account *account)
{
	row_free(&account->row);
	vec_free(&account->history.collectives);
	free(account->group);
	free(account);
}

static void free_tracee(struct tracee *tracee)
{
	if (tracee->backend->free)
		tracee->backend->free(tracee);
	vec_for_each (account, &tracee->accounts)
		free_account(*account);
	vec_for_each (account, &tracee->ended)
		free_account(*account);
	notes_free(&tracee->notes);
	vec_free(&tracee->accounts);
	vec_free(&tracee->keyed);
	vec_free(&tracee->ended);
	vec_free(&tracee->uprobes.sites);
	free(tracee->module.path);
	task_release(tracee->prober);
	task_release(tracee->worker);
	free(tracee);
}

static bool has_finished(struct task *task)
{
	return !task || task_wait(task, 0);
}

static bool has_expired(const struct tracer *tracer, const struct account *account, uint64_t now)
{
	uint64_t keep_ns = tracer->options.keep_ended_ns;

	return keep_ns && account->row.ended && now > account->ended_ns + keep_ns;
}

/* So that the work of each window follows the rows that live, not all that there have been. */
static void set_ended_aside(struct tracee *tracee, uint64_t now)
{
	size_t kept = 1, expired = 0;

	for (size_t i = 1; i < tracee->accounts.len; i++) {
		struct account *account = tracee->accounts.items[i];

		if (account->row.ended && !account->stats && now > account->ended_ns + STALE_NS)
			*vec_push(&tracee->ended) = account;
		else
			tracee->accounts.items[kept++] = account;
	}
	if (kept < tracee->accounts.len) {
		tracee->accounts.len = kept;
		tracee->keyed.len = 0;
		vec_for_each (account, &tracee->accounts) {
			if ((*account)->row.type->keyed)
				*vec_push(&tracee->keyed) = *account;
		}
	}
	while (expired < tracee->ended.len &&
	       has_expired(tracee->tracer, tracee->ended.items[expired], now))
		free_account(tracee->ended.items[expired++]);
	if (expired)
		memmove(tracee->ended.items, tracee->ended.items + expired,
			(tracee->ended.len -= expired) * sizeof(*tracee->ended.items));
}

void tracees_reap(struct tracer *tracer, uint64_t now)
{
	for (size_t i = tracer->tracees.len; i--;) {
		struct tracee *tracee = tracer->tracees.items[i];

		/* Only once its probes are out can nothing more be written under its index. */
		if (tracee->phase == TRACEE_ENDED && tracee->index &&
		    has_finished(tracee->prober)) {
			keyed_release(tracee, 0);
			tracer->tracee_at[tracee->index] = NULL;
			tracee->index = 0;
		}
		if (now > tracee->tidied_ns + MAX(STALE_NS, tracer->options.keep_ended_ns / 16)) {
			set_ended_aside(tracee, now);
			tracee->tidied_ns = now;
		}
		if (!tracee->index && has_finished(tracee->worker) &&
		    has_expired(tracer, tracee->library, now)) {
			vec_swap_remove(&tracer->tracees, i);
			free_tracee(tracee);
		}
	}
}

/* ---- Reading ---- */

static void explain_losses(const struct tracee *tracee, note_list *notes)
{
	const uint64_t *lost = tracee->lost;
	pid_t pid = tracee_pid(tracee);

	if (lost[LOSS_RING])
		NOTE(notes, pid, "ring-full",
		     "%" PRIu64
		     " events were lost to a full ring buffer: the counters are exact, but calls may not have been compared, and a timeline has gaps",
		     lost[LOSS_RING]);
	if (lost[LOSS_THREADS])
		NOTE(notes, pid, "threads-limit",
		     "%" PRIu64 " events were lost to the limit of %d threads, and are not counted",
		     lost[LOSS_THREADS], MAX_THREADS);
	if (lost[LOSS_KEYS])
		NOTE(notes, pid, "rows-limit",
		     "%" PRIu64
		     " events were lost to its job's share of the %d rows for calls and peers, and are not counted",
		     lost[LOSS_KEYS], MAX_KEYS);
	if (lost[LOSS_UNREADABLE])
		NOTE(notes, pid, "operations-unread",
		     "%" PRIu64
		     " events were lost, as their structures could not be read at that instant, which can happen after a fork: proxy.ops has them, and net.ops does not",
		     lost[LOSS_UNREADABLE]);
	if (tracee->summed)
		NOTE(notes, pid, "rows-summed",
		     "it has more peers or communicators than its job's share of the %d rows: the rest are summed in rows without one, so a single row may lack some counts, but the totals are whole",
		     MAX_KEYS);
}

static void read_account(const struct account *account, struct reading *reading)
{
	reading_add_row(reading, &account->row);
	if (account->group)
		reading_name_group(reading, account->row.who.comm, account->group);
	if (account->history.collectives.len)
		reading_add_history(reading, &account->history);
}

void tracee_read(const struct tracee *tracee, struct reading *reading)
{
	size_t first_row = reading->rows.len;

	if (tracee->phase == TRACEE_ARMING)
		NOTE(&reading->notes, tracee_pid(tracee), "arming", "its probes were not in yet");
	vec_for_each (account, &tracee->accounts) {
		if (*account != tracee->library || !tracee->auxiliary)
			read_account(*account, reading);
	}
	vec_for_each (account, &tracee->ended)
		read_account(*account, reading);
	notes_append_copies(&reading->notes, &tracee->notes);
	explain_losses(tracee, &reading->notes);
	if (tracee->backend->read)
		tracee->backend->read(tracee, reading, first_row);
}
