/* Gives each GPU's step log the counts that samples and probes show, and reads the steps off it. */
#include "analysis/op_wait.h"
#include "backends/nccl/sampler.h"

/* A search takes up to a few milliseconds, and readings can come every one. */
static const uint64_t SEARCH_PERIOD_NS = 900 * NS_PER_MS;

/* NULL in `serve`, whose samples are too far apart to time a step. */
static struct step_log *log_of(const struct rank *rank)
{
	struct sampled_gpu *gpu = gpu_of_rank(rank);

	if (rank->sampler->tracee->tracer->options.unhurried || !rank->sampler->traced_ns ||
	    rank->who.gpu == NOT_KNOWN)
		return NULL;
	gpu->number = rank->who.gpu;
	return &gpu->steps;
}

/*
 * The collectives whose operations in this proxy have all ended. NCCL counts one before the proxy
 * has its operations, so with none pending the count holds only if it held a sample ago.
 */
static uint64_t count_completed(struct rank *rank, const struct comm_state *state,
				const struct nccl_proxy *proxy)
{
	uint64_t oldest = rank->stepped_proxied;

	rank->stepped_proxied = state->proxied;
	vec_for_each (op, &proxy->ops) {
		if (op_is_numbered(op) && op->rank == rank->who.rank)
			oldest = MIN(oldest, op->op_count / 2);
	}
	return rank->completed = MAX(rank->completed, oldest);
}

void step_counts_take(struct rank *rank, const struct comm_state *state, uint64_t time_ns)
{
	const struct nccl_proxy *proxy = rank->proxy ? rank->proxy->proxy : NULL;
	struct step_log *log = log_of(rank);
	uint64_t comm = rank->who.comm, exchanged = 0;

	/* One that rests is read too rarely, and would crowd the others out. */
	if (!log || state->key.size < 2 || (rank->proxy && !rank->proxy->awake))
		return;
	for (unsigned function = 0; function < FUNC_COLLECTIVE_COUNT; function++)
		step_log_count(log, comm, function, state->launched[function], time_ns);
	if (proxy && proxy->comms.len == 1 && !proxy->state.partial) {
		step_log_count(log, comm, STREAM_COMPLETED, count_completed(rank, state, proxy),
			       time_ns);
		step_log_count(log, comm, STREAM_SENT, proxy->sent_steps, time_ns);
	}
	vec_for_each (calls, &rank->calls)
		exchanged += calls->count;
	step_log_count(log, comm, STREAM_EXCHANGED, rank->has_missed_calls ? 0 : exchanged,
		       time_ns);
}

void step_counts_note_call(const struct rank *rank, const struct call_event *call)
{
	struct step_log *log = call->graphed ? NULL : log_of(rank);

	if (log)
		step_log_call(log, rank->who.comm, call->function, call->launched, call->count,
			      call->type);
}

void step_counts_read(struct sampler *sampler, struct reading *reading)
{
	const struct tracee *tracee = sampler->tracee;
	uint64_t now = now_ns();

	for (struct sampled_gpu *gpu = sampler->gpus; gpu < sampler->gpus + GPU_PLACES; gpu++) {
		if (!gpu->steps.streams.len)
			continue;
		if (sampler->is_last_reading || now > gpu->steps.searched_ns + SEARCH_PERIOD_NS)
			step_log_search(&gpu->steps, now);

		struct step_series series = step_log_series(&gpu->steps, tracee->tracer->began_ns);
		series.parent = tracee->library->row.id;
		series.pid = tracee_pid(tracee);
		series.gpu = gpu->number;
		if (series.spans.len)
			*vec_push(&reading->steps) = series;
	}
}
