/* Keeps a traced process's struct rank_progress up to date, from its samples and its probes. */
#include "backends/nccl/sampler.h"

/* At the period of `attach`, reading the warning in every sample would double its cost. */
static const uint64_t WARNING_PERIOD_NS = 190 * NS_PER_MS;

static struct rank_progress *progress_of(const struct sampler *sampler)
{
	return &sampler->tracee->process->progress;
}

static void put_call(const struct rank *rank, struct last_call call)
{
	const char *group = rank->account ? rank->account->group : NULL;

	call.comm = rank->who.comm;
	if (group)
		*(char *)mempcpy(call.group, group, strnlen(group, sizeof(call.group) - 1)) = '\0';
	progress_put_call(progress_of(rank->sampler), call);
}

void progress_note_comm(struct rank *rank, const struct comm_state *state, uint64_t time_ns)
{
	struct rank_progress *progress = progress_of(rank->sampler);

	progress_add_comm(progress, state->key, state->rank, state->gpu);
	memcpy(rank->numbers, state->launched, sizeof(rank->numbers));
	/* One that the first sample finds may be old. Making one later is progress. */
	if (rank->sampler->sampled_ns)
		progress->moved_ns = MAX(progress->moved_ns, time_ns);
}

void progress_note_calls(struct rank *rank, const struct comm_state *state, uint64_t calls,
			 uint64_t time_ns)
{
	bool is_numbered = false;

	progress_count_calls(progress_of(rank->sampler), MAX(calls, 1), time_ns);
	for (unsigned function = 0; function < FUNC_COLLECTIVE_COUNT; function++) {
		if (state->launched[function] == rank->numbers[function])
			continue;
		is_numbered = true;
		rank->numbers[function] = state->launched[function];
		put_call(rank, (struct last_call){ .function = function,
						   .number = state->launched[function],
						   .time_ns = time_ns });
	}
	if (!is_numbered && !rank->was_numbered)
		put_call(rank,
			 (struct last_call){ .function = UNKNOWN_NUMBER, .time_ns = time_ns });
	rank->was_numbered = is_numbered;
}

void progress_note_event(const struct rank *rank, const struct call_event *call)
{
	put_call(rank, (struct last_call){ .function = call->function,
					   .number = call->launched + 1,
					   .count = call->count,
					   .type = call->type,
					   .time_ns = rank->called_ns });
}

void progress_note_proxy(struct sampler *sampler, const struct nccl_proxy *proxy, bool advanced,
			 uint64_t time_ns)
{
	struct rank_progress *progress = progress_of(sampler);

	/* A proxy that fails, or is aborted, drops its operations, which is no progress. */
	if (advanced && !proxy->state.error)
		progress->moved_ns = MAX(progress->moved_ns, time_ns);
	if (proxy->state.error != RESULT_IN_PROGRESS)
		progress->error = progress->error ?: proxy->state.error;
}

void progress_note_sample(struct sampler *sampler, uint64_t time_ns)
{
	struct rank_progress *progress = progress_of(sampler);

	progress->is_waiting = false;
	vec_for_each (each, &sampler->awake) {
		const struct nccl_proxy *proxy = (*each)->proxy;

		progress->is_waiting |=
			!proxy->destroyed && (proxy->ops.len || proxy->state.other_ops);
	}
	if (progress->is_waiting)
		progress->waited_ns = time_ns;
}

bool progress_wants_warning(const struct sampler *sampler, uint64_t time_ns)
{
	return sampler->tracee->tracer->options.is_recorded && progress_of(sampler)->comm.size &&
	       time_ns >= sampler->warning_read_ns + WARNING_PERIOD_NS;
}

void progress_note_warning(struct sampler *sampler, const char *warning, uint64_t time_ns)
{
	progress_set_warning(progress_of(sampler), warning, sampler->warning_read_ns ? time_ns : 0);
}
