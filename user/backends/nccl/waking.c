#include "backends/nccl/waking.h"

enum {
	FEW_PROXIES = 4,   /* with no more than these, none rests */
	FIRST_GUESSES = 8, /* of the proxies that are found at first, the most used start awake */
};

/* A proxy that is soon woken again stays awake for twice as long, so a long step still fits. */
static const uint64_t GUESS_LINGER_NS = 2 * NS_PER_SEC, FIRST_LINGER_NS = 10 * NS_PER_SEC,
		      LAST_LINGER_NS = 160 * NS_PER_SEC;
/* Within this of its last work, a proxy counts as busy. */
static const uint64_t BUSY_NS = NS_PER_SEC;
/* A proxy that is awake is read this often even if its thread sleeps: it may have been destroyed.
 */
static const uint64_t REREAD_NS = 250 * NS_PER_MS;

void sampler_wake(struct sampler *sampler, struct sampled_proxy *sampled)
{
	uint64_t now = now_ns();

	if (sampled->awake)
		return;
	sampled->linger_ns =
		sampled->linger_ns >= FIRST_LINGER_NS && now < sampled->busy_ns + LAST_LINGER_NS
			? MIN(2 * sampled->linger_ns, LAST_LINGER_NS)
			: FIRST_LINGER_NS;
	sampled->awake = true;
	sampled->busy_ns = now - BUSY_NS; /* it counts as busy only once a reading has shown work */
	*vec_push(&sampler->awake) = sampled;
	sampler->sample_wanted = true;
	pthread_cond_signal(&sampler->tracee->wake_worker);
}

void sampler_keep_awake(struct sampler *sampler, struct sampled_proxy *sampled, uint64_t time_ns)
{
	sampler_wake(sampler, sampled);
	sampled->linger_ns = MAX(sampled->linger_ns, FIRST_LINGER_NS);
	sampler->busy_ns = sampled->busy_ns = time_ns;
}

bool sees_edges(const struct tracee *tracee)
{
	return tracee->window && row_has(&tracee->library->row, FEATURE_STATES);
}

uint64_t hits_of(const struct sampled_proxy *sampled)
{
	return sampled->slot ? __atomic_load_n(&sampled->slot->sequence, __ATOMIC_ACQUIRE) : 0;
}

void sampler_check_edges(struct sampler *sampler, uint64_t now)
{
	const struct tracee *tracee = sampler->tracee;
	bool has_new_slots = sampler->slots_seen != tracee->tracer->slots_taken,
	     is_watched = sees_edges(tracee);

	sampler->slots_seen = tracee->tracer->slots_taken;
	vec_for_each (each, &sampler->proxies) {
		struct sampled_proxy *sampled = *each;
		const struct thread *thread = has_new_slots && sampled->tid
						      ? thread_find(tracee->process, sampled->tid)
						      : NULL;

		if (thread && thread->slot >= 0)
			sampled->slot = &tracee->tracer->kernel.slots[thread->slot];

		uint64_t hits = hits_of(sampled);
		if (hits != sampled->checked_hits)
			sampler_wake(sampler, sampled);
		else if (!sampled->awake && is_watched &&
			 tracee->opened_ns <= MAX(sampled->quiet_ns, sampler->traced_ns))
			sampled->quiet_ns = now;
		sampled->checked_hits = hits;
	}
}

static uint64_t work_of(const struct nccl_proxy *proxy)
{
	uint64_t work = 0;

	vec_for_each (comm, &proxy->comms)
		work += comm_launched(&(*comm)->state) + (*comm)->state.proxied;
	return work;
}

void notice_work(struct sampler *sampler, struct sampled_proxy *sampled, uint64_t time_ns)
{
	const struct nccl_proxy *proxy = sampled->proxy;
	uint64_t work = work_of(proxy);
	bool is_starting = false;

	vec_for_each (comm, &proxy->comms)
		is_starting |= (*comm)->initializing;
	if (is_starting)
		sampler_wake(sampler, sampled);
	if (proxy->ops.len || proxy->state.other_ops || proxy->state.partial ||
	    (sampled->read_ns && work != sampled->work))
		sampler_keep_awake(sampler, sampled, time_ns);
	else if (!sampled->awake)
		sampled->quiet_ns = time_ns;
	sampled->still_ns =
		sampled->read_ns && sampled->busy_ns != time_ns && !is_starting ? time_ns : 0;
	sampled->work = work;
}

static int compare_work(const void *a, const void *b)
{
	return COMPARE((*(struct sampled_proxy *const *)b)->work,
		       (*(struct sampled_proxy *const *)a)->work);
}

/* So that the first calls after the start are sampled too, before any has been heard of. */
void wake_first_guesses(struct sampler *sampler)
{
	vec_sort(&sampler->proxies, compare_work);
	for (size_t i = 0; i < MIN(sampler->proxies.len, FIRST_GUESSES); i++) {
		struct sampled_proxy *sampled = sampler->proxies.items[i];

		/* One that has had a hundredth of the work of another is likely to be for set-up.
		 */
		if (!sampled->awake && sampled->work > sampler->proxies.items[0]->work / 100) {
			sampler_wake(sampler, sampled);
			sampled->linger_ns = GUESS_LINGER_NS;
		}
	}
}

void rest_the_idle(struct sampler *sampler, uint64_t now)
{
	if (sampler->proxies.len <= FEW_PROXIES) {
		vec_for_each (sampled, &sampler->proxies)
			sampler_wake(sampler, *sampled);
		return;
	}
	for (size_t i = sampler->awake.len; i--;) {
		struct sampled_proxy *sampled = sampler->awake.items[i];

		if (now > sampled->busy_ns + BUSY_NS + sampled->linger_ns) {
			sampled->awake = false;
			vec_swap_remove(&sampler->awake, i);
		}
	}
}

void wake_if_new(struct sampler *sampler, struct sampled_proxy *sampled)
{
	/* One that comes while we watch is about to be used, or it soon rests. */
	if (sampler->sampled_ns && sampler->awake.len < FIRST_GUESSES) {
		sampler_wake(sampler, sampled);
		sampled->linger_ns = GUESS_LINGER_NS;
	}
}

bool is_known_busy(const struct sampled_proxy *sampled, uint64_t now)
{
	return now < sampled->busy_ns + BUSY_NS && sampled->busy_ns <= sampled->read_ns;
}

/* Whether its rank may launch a collective in which the proxy has no part. */
static bool may_work_without_proxy(const struct sampled_proxy *sampled, uint64_t now)
{
	vec_for_each (comm, &sampled->proxy->comms) {
		if ((*comm)->state.local_ranks > 1)
			return sampled->work && now < sampled->busy_ns + FIRST_LINGER_NS;
	}
	return false;
}

/* Work reaches a proxy only by waking its thread, which is an edge. */
bool has_slept_since_read(const struct tracee *tracee, const struct sampled_proxy *sampled,
			  uint64_t now)
{
	const struct thread_slot *slot = sampled->slot;

	return slot && sees_edges(tracee) && sampled->still_ns > tracee->opened_ns &&
	       now < sampled->still_ns + REREAD_NS && !sampled->proxy->needs_reading &&
	       (pid_t)slot->tid == sampled->tid && slot->clock.state == STATE_SLEEP &&
	       hits_of(sampled) == sampled->read_hits && !may_work_without_proxy(sampled, now);
}
