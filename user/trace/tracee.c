/* The life of one library in one process, from found to forgotten. */
#include "base/log.h"
#include "rocm/rocm.h"
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
	MAX_TRACEE_NOTES = 16,
	/* From this version a sub-operation's transSize is its last step's, not the sum of all. */
	LAST_STEP_VERSION = 22700,
};

void tracee_note(struct tracee *tracee, const char *format, ...)
{
	char text[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	vec_for_each (known, &tracee->notes) {
		if (!strcmp(*known, text))
			return;
	}
	if (tracee->notes.len < MAX_TRACEE_NOTES)
		*vec_push(&tracee->notes) = xstrdup(text);
}

void tracee_set_offsets(struct tracee *tracee, bool usable)
{
	static const enum field_id ids[AT_COUNT] = {
#define X(id) FIELD_##id,
		PROBED_FIELDS(X)
#undef X
	};
	const struct image *image = tracee->module.image;
	const struct field *fields = image->layout.fields;
	struct control *control = tracee->control;

	control->sub_size = usable && fields[FIELD_ARGS_SUBS].size ? fields[FIELD_SUB].size : 0;
	control->transferred_grows = image->version_code < LAST_STEP_VERSION;
	for (int i = 0; i < AT_COUNT; i++)
		control->offsets[i] =
			usable && fields[ids[i]].size ? fields[ids[i]].offset : NO_OFFSET;
}

static uint32_t free_index(const struct tracer *tracer)
{
	for (uint32_t index = CALIBRATION_TRACEE + 1; index < MAX_TRACEES; index++) {
		if (!tracer->tracee_at[index])
			return index;
	}
	return 0;
}

void tracee_rouse(struct tracee *tracee)
{
	tracee->phase = TRACEE_ARMING;
	tracee->prober = task_start(prober_run, NULL, tracee);
}

struct tracee *tracee_new(struct tracer *tracer, struct traced_process *process,
			  const struct module *module)
{
	const struct image *image = module->image;
	uint32_t index = free_index(tracer);

	if (!index) {
		engine_note(
			tracer, process->process.pid,
			"not traced: the limit of 1,023 libraries at once is reached; narrow the target");
		return NULL;
	}
	struct tracee *tracee = xcalloc(1, sizeof(*tracee));
	*tracee = (struct tracee){
		.tracer = tracer,
		.process = process,
		.module = *module,
		.index = index,
		.control = &tracer->kernel.controls[index],
		.started_late = tracer->ready,
		.layout_trusted = image->layout.source != LAYOUT_TABLE,
		.charged_ns = process->cost_ns,
		.wake_prober = PTHREAD_COND_INITIALIZER,
		.wake_sampler = PTHREAD_COND_INITIALIZER,
		.uprobes = { .program = tracer->kernel.bpf->progs.on_probe,
			     .multi = tracer->kernel.multi,
			     .pid = process->process.pid,
			     .bias = module->bias },
	};
	tracee->module.path = xstrdup(module->path);
	memset(tracee->control, 0, sizeof(*tracee->control));
	tracee->control->own_code = module->bias + image->text_address;
	tracee->control->own_code_size = image->own_code_size;
	tracee_set_offsets(tracee, image->layout.source != LAYOUT_NONE);
	tracee->library = account_new(tracee, ROW_LIBRARY);
	tracer->tracee_at[index] = *vec_push(&tracer->tracees) = *vec_push(&process->tracees) =
		tracee;
	return tracee;
}

void tracee_add(struct tracer *tracer, struct traced_process *process, const struct module *module,
		bool dormant)
{
	const struct image *image = module->image;
	struct tracee *tracee = tracee_new(tracer, process, module);

	if (!tracee)
		return;
	for (uint32_t i = 0; i < image->site_count; i++)
		*vec_push(&tracee->uprobes.sites) = image->sites[i];
	rocm_adopt(tracee);
	if (image->no_calls[0])
		tracee_note(tracee, "calls cannot be traced: %s", image->no_calls);
	if (image->no_edges[0])
		tracee_note(tracee, "thread states cannot be traced: %s", image->no_edges);
	if (image->no_layout[0])
		tracee_note(tracee, "ranks, communicators and waits cannot be read: %s",
			    image->no_layout);
	else if (image_is_nccl(image) && !image->layout.fields[FIELD_SHARED_GRAPH_PLANS].size)
		tracee_note(
			tracee,
			"calls are not compared across ranks: that needs NCCL 2.26 or later, which numbers them");
	if (image_is_nccl(image) && image->layout.source != LAYOUT_NONE)
		tracee->sampler = task_start(sampler_run, NULL, tracee);
	if (!dormant || !tracee->sampler)
		tracee_rouse(tracee);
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
	for (size_t i = 0; i < process->tracees.len; i++) {
		if (process->tracees.items[i] == tracee)
			vec_swap_remove(&process->tracees, i);
	}
	rocm_end(tracee);
	tracee->process = NULL;
	tracee->phase = TRACEE_ENDED;
	pthread_cond_signal(&tracee->wake_prober);
	pthread_cond_signal(&tracee->wake_sampler);
}

static bool comm_is_kept(const struct tracer *tracer, uint64_t comm)
{
	vec_for_each (tracee, &tracer->tracees) {
		vec_for_each (rank, &(*tracee)->ranks) {
			if ((*rank)->account->row.comm == comm)
				return true;
		}
	}
	return false;
}

static void forget_account(struct tracee *tracee, size_t index)
{
	struct account *account = tracee->accounts.items[index];

	for (size_t i = 0; i < tracee->ranks.len; i++) {
		if (tracee->ranks.items[i]->account != account)
			continue;
		free(tracee->ranks.items[i]);
		vec_swap_remove(&tracee->ranks, i);
		if (!comm_is_kept(tracee->tracer, account->row.comm))
			sequences_forget(tracee->tracer->sequences, account->row.comm);
	}
	free(account->row.buckets);
	free(account);
	vec_swap_remove(&tracee->accounts, index);
}

static void free_tracee(struct tracee *tracee)
{
	while (tracee->accounts.len)
		forget_account(tracee, tracee->accounts.len - 1);
	vec_for_each (note, &tracee->notes)
		free(*note);
	rocm_free(tracee);
	vec_free(&tracee->notes);
	vec_free(&tracee->accounts);
	vec_free(&tracee->ranks);
	vec_free(&tracee->hints);
	vec_free(&tracee->uprobes.sites);
	free(tracee->module.path);
	task_release(tracee->prober);
	task_release(tracee->sampler);
	free(tracee);
}

static bool has_finished(struct task *task)
{
	return !task || task_wait(task, 0);
}

static bool has_expired(const struct tracer *tracer, const struct account *account, uint64_t now)
{
	uint64_t keep_ns = tracer->options.keep_ended_ns;

	return keep_ns && account->row.ended && !account->cell && now > account->ended_ns + keep_ns;
}

void tracees_reap(struct tracer *tracer, uint64_t now)
{
	for (size_t i = tracer->tracees.len; i--;) {
		struct tracee *tracee = tracer->tracees.items[i];

		/* Only once its probes are out can nothing more be written under its index. */
		if (tracee->phase == TRACEE_ENDED && tracee->index &&
		    has_finished(tracee->prober)) {
			cells_release(tracee, 0);
			tracer->tracee_at[tracee->index] = NULL;
			tracee->index = 0;
		}
		for (size_t j = tracee->accounts.len; --j;) {
			if (has_expired(tracer, tracee->accounts.items[j], now))
				forget_account(tracee, j);
		}
		bool never_used = !tracee->prober;
		if (!tracee->index && has_finished(tracee->sampler) &&
		    (never_used || has_expired(tracer, tracee->library, now))) {
			vec_swap_remove(&tracer->tracees, i);
			free_tracee(tracee);
		}
	}
}

/* A layout from the table is only a claim: until memory confirms it, counts stand alone. */
static void read_unconfirmed(const struct row *row, struct reading *reading)
{
	if (row->kind == ROW_PEER)
		return;
	reading_add_row(reading, row);
	struct row *copy = &reading->rows.items[reading->rows.len - 1];
	if (row->kind == ROW_CALLS && row->key.rank >= 0) {
		copy->rank = -1;
		copy->comm = 0;
		copy->seen[TOTAL_SIZED] = copy->seen[TOTAL_BYTES] = copy->filled[TOTAL_BYTES] = 0;
		memset(copy->buckets, 0, BUCKETS * sizeof(*copy->buckets));
	}
}

static void read_accounts(const struct tracee *tracee, struct reading *reading)
{
	vec_for_each (account, &tracee->accounts) {
		if (tracee->layout_trusted)
			reading_add_row(reading, &(*account)->row);
		else
			read_unconfirmed(&(*account)->row, reading);
	}
}

void tracee_read(const struct tracee *tracee, struct reading *reading)
{
	pid_t pid = tracee->library->row.pid;

	if (!tracee->prober)
		return;
	if (tracee->phase == TRACEE_ARMING)
		reading_add_note(reading, pid, "its probes were not in yet");
	if (tracee->rocm)
		rocm_read(tracee, reading);
	else
		read_accounts(tracee, reading);
	vec_for_each (rank, &tracee->ranks) {
		if ((*rank)->history.count)
			*vec_push(&reading->histories) = (*rank)->history;
	}
	vec_for_each (note, &tracee->notes)
		reading_add_note(reading, pid, "%s", *note);
}
