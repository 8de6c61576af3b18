/* The sampler: a tracee's thread for reading NCCL's memory, which costs the job no probe hit. */
#include "trace/engine.h"
#include <errno.h>
#include <string.h>

enum {
	MAX_HINTS = 256,
	/* All samplers together use about one part in this of a core, and so does searching. */
	SAMPLE_SHARE = 10,
	SEARCH_SHARE = 50,
	/* A late sample stands for no more than this many periods. */
	MAX_WEIGHT = 4,
};
/* After a hint the search is repeated ever more rarely, since a communicator takes a while to make.
 */
static const uint64_t FIRST_SEARCH_GAP_NS = 10 * NS_PER_MS, LAST_SEARCH_GAP_NS = 10 * NS_PER_SEC;
static const uint64_t QUIET_AFTER_NS = 2 * NS_PER_SEC, QUIET_PERIOD_NS = 40 * NS_PER_MS;

struct sampler {
	struct tracee *tracee;
	struct inspector *inspector;
	struct nccl_state state;
	uint64_t searched_ns, search_gap_ns, search_cost_ns;
	uint64_t busy_ns, launched; /* when the process last did anything, and its count then */
	double cost_ns;		    /* of a sample, lately */
	bool counted;		    /* in tracer->sampler_count */
};

void sampler_hint(struct tracee *tracee, const struct event *event)
{
	if (!tracee->sampler)
		return;
	if (event && tracee->hints.len < MAX_HINTS)
		*vec_push(&tracee->hints) = *event;
	tracee->search_wanted = true;
	pthread_cond_signal(&tracee->wake_sampler);
}

static uint64_t next_search(const struct sampler *sampler)
{
	const struct tracee *tracee = sampler->tracee;
	uint64_t gap = tracee->search_wanted ? 0 : sampler->search_gap_ns;

	return sampler->searched_ns +
	       (tracee->hints.len ? 0 : MAX(gap, SEARCH_SHARE * sampler->search_cost_ns));
}

/* Takes the hints while the lock is held; true if a search is due. */
static bool prepare_search(struct sampler *sampler, uint64_t now)
{
	struct tracee *tracee = sampler->tracee;

	if (now < next_search(sampler))
		return false;
	vec_for_each (hint, &tracee->hints) {
		if (hint->type == EVENT_COMM)
			inspector_hint_comm(sampler->inspector, hint->value);
		else
			inspector_hint_proxy(sampler->inspector, hint->value);
	}
	uint64_t gap = tracee->search_wanted ? 0 : 2 * sampler->search_gap_ns;
	sampler->search_gap_ns = MIN(MAX(gap, FIRST_SEARCH_GAP_NS), LAST_SEARCH_GAP_NS);
	tracee->hints.len = 0;
	tracee->search_wanted = false;
	return true;
}

/* Without the lock. */
static int sample(struct sampler *sampler, bool search, uint64_t *began_ns)
{
	uint64_t start = cpu_ns();

	if (search) {
		inspector_search(sampler->inspector);
		sampler->searched_ns = now_ns();
		sampler->search_cost_ns = cpu_ns() - start;
		start += sampler->search_cost_ns;
	}
	*began_ns = now_ns();
	int error = inspector_read(sampler->inspector, &sampler->state);
	sampler->cost_ns += 0.1 * (cpu_ns() - start - sampler->cost_ns);
	return error;
}

static void set_counted(struct sampler *sampler, bool counted)
{
	sampler->tracee->tracer->sampler_count += counted - sampler->counted;
	sampler->counted = counted;
}

/* 0 while there is nothing to sample. */
static uint64_t choose_period(struct sampler *sampler, uint64_t now)
{
	const struct tracer *tracer = sampler->tracee->tracer;
	const struct nccl_state *state = &sampler->state;
	uint64_t period = tracer->options.sample_ns, launched = 0;
	bool pending = false;

	set_counted(sampler, state->comms.len || state->proxies.len);
	if (!sampler->counted)
		return 0;
	vec_for_each (comm, &state->comms)
		launched += comm->proxied;
	vec_for_each (proxy, &state->proxies)
		pending |= proxy->ops.len > 0;
	if (pending || launched != sampler->launched)
		sampler->busy_ns = now;
	sampler->launched = launched;

	uint64_t least = SAMPLE_SHARE * tracer->sampler_count * sampler->cost_ns;
	if (now > sampler->busy_ns + QUIET_AFTER_NS)
		least = MAX(least, QUIET_PERIOD_NS);
	while (period < least) /* in steps, so that ranks mostly share their instants */
		period *= 2;
	return period;
}

static void wait_for_next(struct sampler *sampler, uint64_t period)
{
	struct tracee *tracee = sampler->tracee;
	uint64_t wall = wall_ns(),
		 due = period ? now_ns() + next_instant(wall, period) - wall : UINT64_MAX;

	while (tracee->phase != TRACEE_ENDED && !tracee->sample_wanted &&
	       now_ns() < MIN(due, next_search(sampler)))
		engine_wait(tracee->tracer, &tracee->wake_sampler, MIN(due, next_search(sampler)));
}

void sampler_run(void *data)
{
	struct tracee *tracee = data;
	struct tracer *tracer = tracee->tracer;
	struct sampler sampler = { .tracee = tracee,
				   .inspector = inspector_new(tracee->uprobes.pid, &tracee->module),
				   .busy_ns = now_ns() };
	uint64_t period = 0, began_ns;

	pthread_mutex_lock(&tracer->lock);
	while (tracee->phase != TRACEE_ENDED) {
		bool search = prepare_search(&sampler, now_ns());

		tracee->sample_wanted = false;
		pthread_mutex_unlock(&tracer->lock);
		int error = sample(&sampler, search, &began_ns);
		pthread_mutex_lock(&tracer->lock);
		if (tracee->phase == TRACEE_ENDED)
			break;

		if (error) { /* a process that is exiting has no memory, and no threads left to
				follow */
			if (error != -ESRCH)
				tracee_note(tracee, "its memory cannot be read: %s",
					    strerror(-error));
			nccl_state_free(&sampler.state);
			sampler.state = (struct nccl_state){ 0 };
		}
		samples_take(tracee, &sampler.state, began_ns,
			     MIN(began_ns - tracee->sampled_ns, MAX_WEIGHT * period));
		if (sampler.state.layout_refuted)
			break;
		period = choose_period(&sampler, began_ns);
		wait_for_next(&sampler, period);
	}
	set_counted(&sampler, false);
	pthread_mutex_unlock(&tracer->lock);
	nccl_state_free(&sampler.state);
	inspector_free(sampler.inspector);
}
