#include "model/history.h"
#include "base/text.h"

const char *const signal_origin_names[] = { "kernel", "process", "main-thread", "thread" };

void progress_count_calls(struct rank_progress *progress, uint64_t calls, uint64_t time_ns)
{
	uint32_t *slots = progress->calls, *last = &slots[PROGRESS_SLOTS - 1];

	time_ns = MAX(time_ns, progress->called_ns);

	size_t passed = MIN(time_ns / PROGRESS_SLOT_NS - progress->called_ns / PROGRESS_SLOT_NS,
			    PROGRESS_SLOTS);
	memmove(slots, slots + passed, (PROGRESS_SLOTS - passed) * sizeof(*slots));
	memset(slots + PROGRESS_SLOTS - passed, 0, passed * sizeof(*slots));
	*last += MIN(calls, UINT32_MAX - *last);
	progress->called_ns = time_ns;
	progress->moved_ns = MAX(progress->moved_ns, time_ns);
}

void progress_put_call(struct rank_progress *progress, struct last_call call)
{
	struct last_call *calls = progress->last_calls;
	size_t at = 0;

	while (at < progress->last_call_count &&
	       (calls[at].comm != call.comm || calls[at].function != call.function))
		at++;
	if (at == progress->last_call_count)
		progress->last_call_count = MIN(at + 1, MAX_LAST_CALLS);
	else if (call.number && call.number <= calls[at].number && !call.count)
		return; /* a probe has told more of this call, or of a later one */
	memmove(calls + 1, calls, MIN(at, MAX_LAST_CALLS - 1) * sizeof(*calls));
	*calls = call;
}

void progress_set_warning(struct rank_progress *progress, const char *warning, uint64_t time_ns)
{
	if (!strcmp(warning, progress->warning))
		return;
	text_clean_into(progress->warning, sizeof(progress->warning), warning);
	progress->warned_ns = time_ns;
}

void progress_add_comm(struct rank_progress *progress, struct comm_key comm, int rank, int gpu)
{
	bool is_listed = false;

	if (progress->comm.size && comm.hash == progress->comm.hash) {
		progress->gpus += rank != progress->rank;
		if (rank < progress->rank) {
			progress->rank = rank;
			progress->gpu = gpu;
		}
	} else if (comm_key_compare(comm, progress->comm) < 0) {
		progress->comm = comm;
		progress->rank = rank;
		progress->gpu = gpu;
		progress->gpus = 1;
	}
	for (size_t i = 0; i < progress->comm_count; i++)
		is_listed |= progress->comms[i] == comm.hash;
	if (!is_listed && progress->comm_count < MAX_JOINING_COMMS)
		progress->comms[progress->comm_count++] = comm.hash;
}

struct rank_id history_id(const struct rank_history *history, const char *host)
{
	const struct rank_progress *progress = &history->progress;
	struct rank_id who = rank_id_of(host, progress->pid);

	rank_id_set_trainer(&who, &progress->trainer);
	who.rank = who.global_rank;
	if (progress->comm.size) {
		who.comm = progress->comm.hash;
		who.rank = who.job_rank = progress->rank;
		who.gpu = progress->gpu;
	}
	who.thread = history->thread.python ? &history->thread : NULL;
	who.history = history;
	return who;
}

void recording_free(struct recording *recording)
{
	if (!recording)
		return;
	vec_for_each (history, &recording->ranks)
		thread_stack_free(&history->thread);
	vec_free(&recording->ranks);
	free(recording);
}
