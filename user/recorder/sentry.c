/* The sentry's thread. */
#include "base/log.h"
#include "recorder/watched.h"
#include "trace/endings.h"

static const uint64_t TURN_NS = 500 * NS_PER_MS, IDLE_TURN_NS = NS_PER_SEC;
/* At the stop, for ranks that are dying and for a look that is nearly done. */
static const uint64_t LAST_TURNS_NS = 3 * NS_PER_SEC, LAST_TURN_NS = 20 * NS_PER_MS;

struct sentry *sentry_open(const struct sentry_options *options, struct tracer_options *tracing)
{
	struct store *store = options->folder ? store_open(options->folder, options->limits) : NULL;

	if (options->folder && !store)
		return NULL;

	struct sentry *sentry = xcalloc(1, sizeof(*sentry));
	*sentry = (struct sentry){ *options, tracing->target, .store = store,
				   .lock = PTHREAD_MUTEX_INITIALIZER,
				   .wake = PTHREAD_COND_INITIALIZER };
	tracing->keeps_progress = true;
	tracing->is_recorded = store;
	return sentry;
}

static void reap_hooks(struct sentry *sentry, uint64_t deadline_ns)
{
	for (size_t i = sentry->hooks.len; i--;) {
		if (task_wait(sentry->hooks.items[i], deadline_ns)) {
			task_release(sentry->hooks.items[i]);
			vec_swap_remove(&sentry->hooks, i);
		}
	}
}

/* Returns when the next is due. */
static uint64_t take_turn(struct sentry *sentry)
{
	uint64_t now = now_ns(), after_ns = sentry->options.after_ns;
	standing_list standings = { 0 };

	jobs_update(sentry, now);

	uint64_t next_ns = now + (sentry->jobs.len ? TURN_NS : IDLE_TURN_NS);
	if (after_ns && sentry->jobs.len)
		next_ns = MIN(next_ns, now + MAX(after_ns / 4, LAST_TURN_NS));
	for (size_t i = sentry->jobs.len; i--;) {
		struct watched_job *job = sentry->jobs.items[i];
		uint64_t due_ns = looks_step(sentry, job, now);

		if (!incident_step(sentry, job) || !job->ranks.len) {
			job_free(sentry, job);
			continue;
		}
		next_ns = MIN(next_ns, due_ns);
		job_add_standings(job, now, &standings);
	}
	reap_hooks(sentry, 0);
	pthread_mutex_lock(&sentry->lock);
	vec_free(&sentry->standings);
	sentry->standings = standings;
	pthread_mutex_unlock(&sentry->lock);
	return next_ns;
}

/* Whether a job is in the middle of dying, so that a moment more will add to its record. */
static bool is_dying(const struct sentry *sentry)
{
	vec_for_each (job, &sentry->jobs) {
		vec_for_each (rank, &(*job)->ranks) {
			if ((*rank)->history.end.time_ns)
				return true;
		}
	}
	return false;
}

static void run(void *data)
{
	struct sentry *sentry = data;

	while (!sentry->is_stopping) {
		uint64_t next_ns = take_turn(sentry);

		pthread_mutex_lock(&sentry->lock);
		if (!sentry->is_stopping)
			condition_wait(&sentry->wake, &sentry->lock, next_ns);
		pthread_mutex_unlock(&sentry->lock);
	}

	uint64_t deadline_ns = now_ns() + LAST_TURNS_NS;
	for (take_turn(sentry); sentry->store && is_dying(sentry) && now_ns() < deadline_ns;
	     take_turn(sentry))
		sleep_ns(LAST_TURN_NS);
	while (sentry->jobs.len)
		job_free(sentry, sentry->jobs.items[sentry->jobs.len - 1]);
}

void sentry_start(struct sentry *sentry, struct tracer *tracer)
{
	if (!sentry)
		return;
	sentry->tracer = tracer;
	sentry->endings = sentry->store ? endings_open() : NULL;
	/* So that the ranks which are there now are watched before anyone is told so. */
	take_turn(sentry);
	sentry->thread = task_start(run, NULL, sentry);
	if (!sentry->thread)
		log_warning(
			"jobs that stand still will not be noticed, as no thread can be started; raise the limit on processes");
}

void sentry_read(struct sentry *sentry, standing_list *standings)
{
	if (!sentry)
		return;
	pthread_mutex_lock(&sentry->lock);
	vec_for_each (standing, &sentry->standings)
		*vec_push(standings) = *standing;
	pthread_mutex_unlock(&sentry->lock);
}

int64_t sentry_backlog(struct sentry *sentry)
{
	return sentry && sentry->store ? (int64_t)store_backlog(sentry->store) : NOT_KNOWN;
}

bool sentry_stop(struct sentry *sentry)
{
	if (!sentry)
		return true;
	pthread_mutex_lock(&sentry->lock);
	sentry->is_stopping = true;
	pthread_cond_signal(&sentry->wake);
	pthread_mutex_unlock(&sentry->lock);
	if (sentry->thread)
		task_wait(sentry->thread, UINT64_MAX);
	task_release(sentry->thread);
	endings_close(sentry->endings);

	bool is_whole = !sentry->store || store_close(sentry->store);
	reap_hooks(sentry, now_ns() + sentry->options.command_limit_ns + LAST_TURNS_NS);
	hashmap_free(&sentry->rank_of_pid, NULL);
	vec_free(&sentry->hooks);
	vec_free(&sentry->jobs);
	vec_free(&sentry->standings);
	free(sentry);
	return is_whole;
}
