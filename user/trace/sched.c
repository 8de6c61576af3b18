/* A thread's health, from the kernel's own accounts. The files are read with the lock released. */
#include "proc/cgroup.h"
#include "trace/engine.h"
#include <sched.h>

enum { MAX_CPUS = 8192 };

static const uint64_t PERIOD_NS = 250 * NS_PER_MS, UNHURRIED_PERIOD_NS = 5 * NS_PER_SEC;

/* What is asked about one thread, and what is then found. */
struct sched_reading {
	pid_t pid, tid;
	uint64_t row; /* which tells the thread from a later one with its id */
	char *quota;  /* the one that it has */
	bool find_quota;

	bool found;
	uint64_t time_ns;
	struct sched_totals totals;
	int allowed_cpus;
	char *new_quota;
	bool quota_unseen;
	uint64_t throttled_ns, new_throttled_ns; /* of those two quotas */
};

typedef VEC(struct sched_reading) sched_readings;

static void grow(uint64_t *total, uint64_t *last, uint64_t value)
{
	*total += value > *last ? value - *last : 0;
	*last = MAX(*last, value);
}

/* Nothing counts from before the first read, nor from before the probes went in. */
static void add_totals(struct thread *thread, const struct sched_totals *read, uint64_t time_ns)
{
	struct sched_state *sched = &thread->sched;
	uint64_t discarded[TOTALS] = { 0 };
	uint64_t *totals = sched->read_ns && thread->tracee->phase == TRACEE_TRACED
				   ? thread->account->row.seen
				   : discarded;

	totals[TOTAL_QUOTA_UNSEEN] +=
		sched->quota_unseen ? time_ns - MIN(time_ns, sched->read_ns) : 0;
	grow(&totals[TOTAL_ACCOUNTED], &sched->read_ns, time_ns);
	grow(&totals[TOTAL_ON_CPU], &sched->totals.on_cpu_ns, read->on_cpu_ns);
	grow(&totals[TOTAL_RUNNABLE], &sched->totals.runnable_ns, read->runnable_ns);
	grow(&totals[TOTAL_TIMESLICES], &sched->totals.timeslices, read->timeslices);
	/* The cgroup's figure is summed over CPUs and threads: this thread lost at most its wait.
	 */
	totals[TOTAL_THROTTLED] = MIN(sched->throttled_since_ns, totals[TOTAL_RUNNABLE]);
}

static void ask(sched_readings *asked, struct thread *thread, bool only_new, uint64_t now)
{
	const struct sched_state *sched = &thread->sched;
	const struct row *row = &thread->account->row;

	if (sched->read_ns && thread->resting && !only_new)
		add_totals(thread, &sched->totals, now);
	if (sched->read_ns && (thread->resting || only_new))
		return;
	*vec_push(asked) =
		(struct sched_reading){ row->who.pid, thread->tid, row->id,
					sched->quota ? xstrdup(sched->quota) : NULL,
					.find_quota = !sched->quota_known && !thread->resting };
}

static void read_files(struct sched_reading *reading)
{
	cpu_set_t allowed[MAX_CPUS / CPU_SETSIZE];

	reading->found = sched_totals_read(reading->pid, reading->tid, &reading->totals);
	reading->time_ns = now_ns();
	if (!sched_getaffinity(reading->tid, sizeof(allowed), allowed))
		reading->allowed_cpus = CPU_COUNT_S(sizeof(allowed), allowed);
	if (reading->quota)
		reading->throttled_ns = quota_throttled_ns(reading->quota);
	if (!reading->find_quota)
		return;

	reading->new_quota = quota_find(reading->pid, reading->tid, &reading->quota_unseen);
	if (reading->new_quota)
		reading->new_throttled_ns = quota_throttled_ns(reading->new_quota);
}

static bool same_quota(const char *a, const char *b)
{
	return !strcmp(a ?: "", b ?: "");
}

static void take_reading(struct tracer *tracer, struct sched_reading *reading)
{
	const struct traced_process *process = traced_find(tracer, reading->pid);
	struct thread *thread = process ? thread_find(process, reading->tid) : NULL;

	if (!reading->found || !thread || !thread->account ||
	    thread->account->row.id != reading->row)
		return;

	struct sched_state *sched = &thread->sched;
	if (same_quota(sched->quota, reading->quota))
		grow(&sched->throttled_since_ns, &sched->throttled_ns, reading->throttled_ns);
	if (reading->find_quota && !same_quota(sched->quota, reading->new_quota)) {
		free(sched->quota);
		sched->quota = reading->new_quota;
		sched->throttled_ns = reading->new_throttled_ns;
		reading->new_quota = NULL;
	}
	sched->quota_known |= reading->find_quota;
	if (reading->find_quota)
		sched->quota_unseen = reading->quota_unseen;
	if (sched->quota_unseen)
		TRACEE_NOTE(
			thread->tracee, "quota-unseen",
			"its CPU quota cannot be seen from the tracer's cgroup namespace, so sched.throttled is not counted; `ncclbpf doctor` has the remedy");
	thread->account->row.allowed_cpus =
		reading->allowed_cpus ?: thread->account->row.allowed_cpus;
	add_totals(thread, &reading->totals, reading->time_ns);
}

static void refresh(struct tracer *tracer, bool only_new)
{
	sched_readings asked = { 0 };
	uint64_t now = now_ns();

	vec_for_each (process, &tracer->processes) {
		vec_for_each (thread, &(*process)->threads) {
			if ((*thread)->account)
				ask(&asked, *thread, only_new, now);
		}
	}
	if (!asked.len)
		return;
	tracer_unlock(tracer);
	vec_for_each (reading, &asked)
		read_files(reading);
	tracer_lock(tracer);
	vec_for_each (reading, &asked) {
		take_reading(tracer, reading);
		free(reading->quota);
		free(reading->new_quota);
	}
	vec_free(&asked);
}

void sched_refresh(struct tracer *tracer)
{
	refresh(tracer, false);
}

void sched_reader_run(void *data)
{
	struct tracer *tracer = data;
	uint64_t period = tracer->options.unhurried ? UNHURRIED_PERIOD_NS : PERIOD_NS, due = 0;

	tracer_lock(tracer);
	while (!tracer->stopping) {
		bool is_due = now_ns() >= due;

		tracer->has_new_threads = false;
		refresh(tracer, !is_due);
		if (is_due) {
			preemptors_step(tracer, now_ns());
			due = now_ns() + period;
		}
		if (!tracer->has_new_threads && !tracer->stopping)
			tracer_wait(tracer, &tracer->wake_sched_reader, due);
	}
	tracer_unlock(tracer);
}

void sched_close(struct thread *thread, const struct thread_slot *slot)
{
	struct sched_state *sched = &thread->sched;

	if (slot && sched->read_ns)
		add_totals(thread,
			   &(struct sched_totals){ slot->exit_cpu_ns, slot->exit_runnable_ns,
						   slot->exit_timeslices },
			   slot->exited_ns);
	free(sched->quota);
	*sched = (struct sched_state){ 0 };
}
