/* Which processes the sentry watches, and which of them are one job. */
#include "proc/status.h"
#include "recorder/watched.h"
#include "trace/endings.h"
#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

/* One that is still there after this long has only unloaded its library, or called exec. */
static const uint64_t UNTRACED_NS = 60 * NS_PER_SEC;
/* Ranks that stop within this of each other have stopped together. */
static const uint64_t STOPPING_NS = 2 * NS_PER_SEC;

static struct watched_job *add_job(struct sentry *sentry, struct watched_rank *rank)
{
	struct watched_job *job = rank->job = *vec_push(&sentry->jobs) = xcalloc(1, sizeof(*job));

	job->began_ns = rank->seen_ns;
	*vec_push(&job->ranks) = rank;
	return job;
}

static void unlist(struct sentry *sentry, const struct watched_rank *rank)
{
	pid_t pid = rank->history.progress.pid;

	if (hashmap_get(&sentry->rank_of_pid, KEY(pid)) != rank)
		return;
	hashmap_remove(&sentry->rank_of_pid, KEY(pid));
	endings_forget(sentry->endings, pid);
}

void job_drop_rank(struct sentry *sentry, struct watched_rank *rank)
{
	unlist(sentry, rank);
	vec_remove(&rank->job->ranks, rank);
	stack_sampler_free(&rank->stacks);
	thread_stack_free(&rank->history.thread);
	free(rank);
}

void job_free(struct sentry *sentry, struct watched_job *job)
{
	look_give_up(sentry, job);
	while (job->ranks.len)
		job_drop_rank(sentry, job->ranks.items[job->ranks.len - 1]);
	vec_free(&job->ranks);
	vec_remove(&sentry->jobs, job);
	free(job);
}

/* ---- Ranks ---- */

static void take_progress(struct sentry *sentry, const struct rank_progress *progress, uint64_t now)
{
	struct watched_rank *rank = hashmap_get(&sentry->rank_of_pid, KEY(progress->pid));

	if (!rank && !progress->is_traced)
		return;
	if (!rank) {
		rank = *hashmap_slot(&sentry->rank_of_pid, KEY(progress->pid)) =
			xcalloc(1, sizeof(*rank));
		rank->seen_ns = now;
		rank->user = process_owner(progress->pid);
		rank->history.progress = *progress;
		add_job(sentry, rank);
		endings_watch(sentry->endings, progress->pid, progress->warning_address);
	}

	struct rank_progress *known = &rank->history.progress, before = *known;
	/* Its parent was all that tied it to the others, and its communicator now says better. */
	if (progress->comm.size && !progress_is_of_rank(known) && rank->job->ranks.len > 1 &&
	    !rank->job->incident.name.incident) {
		vec_remove(&rank->job->ranks, rank);
		add_job(sentry, rank);
	}
	*known = *progress;
	known->trainer = progress->trainer.source ? progress->trainer : before.trainer;
	if (rank->history.end.time_ns && *before.warning)
		progress_set_warning(known, before.warning, before.warned_ns);
	if (known->moved_ns != before.moved_ns)
		rank->waits_by_verdict = rank->is_culprit = false;
	rank->is_listed = progress->is_traced;
}

/* Returns whether there is any reason left to keep it. */
static bool look_for_end(struct sentry *sentry, struct watched_rank *rank, uint64_t now)
{
	struct rank_history *history = &rank->history;
	uint64_t fault_ip = 0;

	rank->untraced_ns = rank->is_listed ? 0 : rank->untraced_ns ?: now;
	if (sentry->store)
		stack_sampler_step(&rank->stacks, history, now);
	if (!history->end.time_ns) {
		/* In this order, so that one which is gone has surely left its end. */
		bool is_gone =
			rank->untraced_ns && getpgid(history->progress.pid) < 0 && errno == ESRCH;

		if (endings_read(sentry->endings, history, &fault_ip))
			text_clean_into(history->end.module, sizeof(history->end.module),
					stack_sampler_module(&rank->stacks, fault_ip));
		else if (is_gone || (rank->untraced_ns && !sentry->endings))
			history->end.time_ns = rank->untraced_ns;
	}
	if (history->end.time_ns && rank->untraced_ns)
		unlist(sentry, rank);
	if (!progress_is_of_rank(&history->progress))
		return !rank->untraced_ns;
	return history->end.time_ns || !rank->untraced_ns || now < rank->untraced_ns + UNTRACED_NS;
}

/* ---- Jobs ---- */

static bool can_dissolve(const struct watched_job *job)
{
	return !job->incident.name.incident && !job->task;
}

/* The first rank that had the key decides. Two jobs that each have an incident stay apart. */
static void meet(struct hashmap *firsts, uint64_t key, struct watched_rank *rank)
{
	struct watched_rank **first = (struct watched_rank **)hashmap_slot(firsts, KEY(key));
	struct watched_job *kept = (*first = *first ?: rank)->job, *gone = rank->job;

	if (!can_dissolve(gone) || (can_dissolve(kept) && gone->began_ns < kept->began_ns)) {
		gone = kept;
		kept = rank->job;
	}
	if (kept == gone || !can_dissolve(gone))
		return;
	vec_for_each (each, &gone->ranks) {
		(*each)->job = kept;
		*vec_push(&kept->ranks) = *each;
	}
	gone->ranks.len = 0;
}

static void join_ranks(struct sentry *sentry, const progress_list *listed)
{
	struct hashmap firsts = { 0 };

	vec_for_each (progress, listed) {
		struct watched_rank *rank = hashmap_get(&sentry->rank_of_pid, KEY(progress->pid));

		if (!rank || !rank_lives(rank))
			continue;
		for (size_t i = 0; i < progress->comm_count; i++)
			meet(&firsts, progress->comms[i], rank);
		if (progress->trainer.launch)
			meet(&firsts, job_launch(&progress->job, &progress->trainer), rank);
		else if (!progress->comm.size)
			meet(&firsts, scramble_text(progress->parent, job_name(&progress->job)),
			     rank);
	}
	hashmap_free(&firsts, NULL);
}

/*
 * A process with NCCL and neither a number nor a communicator may be waiting in its set-up, which
 * only a snapshot shows. But it is no rank if it has started one, or another like it has started
 * it.
 */
static void drop_bystanders(progress_list *listed, bool all)
{
	struct hashmap pids = { 0 }, parents = { 0 };
	size_t kept = 0;

	vec_for_each (progress, listed) {
		hashmap_add(&pids, KEY(progress->pid));
		if (progress_is_of_rank(progress))
			hashmap_add(&parents, KEY(progress->parent));
	}
	vec_for_each (progress, listed) {
		if (progress_is_of_rank(progress) ||
		    (!all && !hashmap_get(&pids, KEY(progress->parent)) &&
		     !hashmap_get(&parents, KEY(progress->pid))))
			listed->items[kept++] = *progress;
	}
	listed->len = kept;
	hashmap_free(&pids, NULL);
	hashmap_free(&parents, NULL);
}

void jobs_update(struct sentry *sentry, uint64_t now)
{
	progress_list listed = { 0 };

	tracer_read_progress(sentry->tracer, &listed);
	drop_bystanders(&listed, !sentry->store);
	vec_for_each (job, &sentry->jobs) {
		vec_for_each (rank, &(*job)->ranks)
			(*rank)->is_listed = false;
	}
	vec_for_each (progress, &listed)
		take_progress(sentry, progress, now);
	join_ranks(sentry, &listed);
	vec_free(&listed);
	for (size_t i = sentry->jobs.len; i--;) {
		struct watched_job *job = sentry->jobs.items[i];

		for (size_t at = job->ranks.len; at--;) {
			if (!look_for_end(sentry, job->ranks.items[at], now))
				job_drop_rank(sentry, job->ranks.items[at]);
		}
		if (!job->ranks.len)
			job_free(sentry, job);
	}
}

/* ---- What they do ---- */

static uint64_t rank_still_ns(const struct watched_rank *rank)
{
	return MAX(MAX(rank->history.progress.moved_ns, rank->seen_ns), rank->job->alive_ns);
}

/* A rank that waits on the network counts by itself, since others may go on without it. */
uint64_t job_still_ns(const struct watched_job *job)
{
	uint64_t all_ns = 0, waiting_ns = UINT64_MAX - STOPPING_NS;
	bool any_lives = false;

	vec_for_each (rank, &job->ranks) {
		uint64_t still_ns = rank_still_ns(*rank);

		any_lives |= rank_lives(*rank);
		all_ns = MAX(all_ns, still_ns);
		if ((*rank)->history.progress.is_waiting && rank_lives(*rank))
			waiting_ns = MIN(waiting_ns, still_ns);
	}
	if (!any_lives)
		return 0;
	return waiting_ns + STOPPING_NS < all_ns ? waiting_ns : all_ns;
}

bool job_has_ranks(const struct watched_job *job)
{
	vec_for_each (rank, &job->ranks) {
		if (progress_is_of_rank(&(*rank)->history.progress))
			return true;
	}
	return false;
}

bool job_is_whole(const struct watched_job *job)
{
	int here = 0, size = 0;

	vec_for_each (rank, &job->ranks) {
		const struct rank_progress *progress = &(*rank)->history.progress;

		here += progress_is_of_rank(progress) ? MAX(progress->gpus, 1) : 0;
		size = MAX(size, progress_job_size(progress));
	}
	return here >= size;
}

static void make_job_key(char key[JOB_KEY_SIZE], const struct rank_progress *progress,
			 bool is_all_here)
{
	const struct job *job = &progress->job;
	const char *name = job_name(job);
	uint64_t hash = progress->trainer.launch ?: progress->comm.hash;
	/* Each host has pods and containers of its own. */
	bool is_shared = *job->slurm_job || (*name && (name == job->run_id || is_all_here));

	text_clean_into(key, JOB_KEY_SIZE,
			is_shared || !hash ? name
					   : phrase("%s%s%012" PRIx64, job->pod_namespace,
						    *job->pod_namespace ? "/" : "", hash >> 16)
						     .text);
}

void job_add_standings(const struct watched_job *job, uint64_t now, standing_list *standings)
{
	const char *name = job_name(&job->ranks.items[0]->history.progress.job);
	bool is_all_here = job_is_whole(job);

	vec_for_each (rank, &job->ranks)
		is_all_here &= !strcmp(name, job_name(&(*rank)->history.progress.job));
	vec_for_each (each, &job->ranks) {
		const struct watched_rank *rank = *each;
		const struct rank_progress *progress = &rank->history.progress;

		if (!rank_lives(rank) || !progress_is_of_rank(progress))
			continue;

		struct standing *standing = vec_push(standings);
		*standing = (struct standing){
			.who = history_id(&rank->history, host_name()),
			.job = progress->job,
			.still_ns = now - MIN(now, rank_still_ns(rank)),
			.is_waiting = !rank->is_culprit &&
				      (progress->is_waiting || rank->waits_by_verdict),
		};
		if (progress->gpus > 1)
			standing->who.rank = standing->who.gpu = NOT_KNOWN;
		standing->who.history = NULL;
		standing->who.thread = NULL;
		make_job_key(standing->job_key, progress, is_all_here);
	}
}
