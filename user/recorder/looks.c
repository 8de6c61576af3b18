/* A look is a snapshot of a job that stands still, and the verdict of this host alone on it. */
#include "analysis/hang/hang.h"
#include "backends/nccl/watch.h"
#include "base/log.h"
#include "model/whereabouts.h"
#include "proc/status.h"
#include "recorder/hook.h"
#include "recorder/watched.h"
#include "records/records.h"
#include <inttypes.h>

enum { MAX_LOOKS = 8, MAX_GENERATIONS = 16, MAX_PIDS_TOLD = 64 };

/*
 * A look ends at its time, so it begins this much earlier. The tracer has watched the rest, and
 * PyTorch's watchdogs and NCCL's progress counters need a few of their periods of a second.
 */
static const uint64_t WATCH_NS = 4 * NS_PER_SEC;
static const uint64_t MAX_GAP_NS = 3600 * NS_PER_SEC, POLL_NS = 25 * NS_PER_MS;
/* The last look is to end between these before PyTorch's timeout. */
static const uint64_t LEAST_LEAD_NS = 1500 * NS_PER_MS, MOST_LEAD_NS = 10 * NS_PER_SEC;

struct look {
	const struct target *target;
	uint64_t wait_ns, began_ns;
	uint64_t still_ns; /* the start of the standstill that it is about */
	uid_t user;
	struct hashmap ours, theirs; /* pids: of the job, and of the ranks of other jobs */
	struct job job;
	struct trainer trainer;

	struct run *snapshot; /* NULL if it failed */
	struct fleet fleet;   /* the same, as it is read back */
	finding_list verdicts;
};

/* ---- On the look's own thread ---- */

static int compare_pid(const void *pid, const void *process)
{
	return COMPARE(*(const pid_t *)pid, ((const struct process *)process)->pid);
}

/* Whatever is not known to be another job's stays, since a late rank may look like anything. */
static bool may_be_ours(const void *context, const struct process *process,
			const process_list *found)
{
	const struct look *look = context;
	const struct process *elder = process;
	uint64_t launch = process->told.trainer.launch;

	for (int i = 0; elder && i < MAX_GENERATIONS; i++) {
		if (hashmap_get(&look->ours, KEY(elder->pid)))
			return true;
		if (hashmap_get(&look->theirs, KEY(elder->pid)))
			return false;
		elder = vec_search(found, &elder->parent, compare_pid);
	}
	if (launch && look->trainer.launch)
		return job_launch(&process->job, &process->told.trainer) ==
		       job_launch(&look->job, &look->trainer);
	return !strcmp(job_name(&process->job), job_name(&look->job)) &&
	       process_owner(process->pid) == look->user;
}

static void take_look(void *data)
{
	struct look *look = data;

	look->snapshot = watch_some(look->target, look->wait_ns,
				    &(struct process_filter){ may_be_ours, look });
	if (!look->snapshot)
		return;
	fleet_add_local(&look->fleet, look->snapshot);
	fleet_finish(&look->fleet, NULL);
	find_hangs(&look->fleet, &look->verdicts);
}

static void free_look(void *data)
{
	struct look *look = data;

	findings_free(&look->verdicts);
	fleet_free(&look->fleet);
	if (look->snapshot)
		run_free(look->snapshot);
	hashmap_free(&look->ours, NULL);
	hashmap_free(&look->theirs, NULL);
	free(look);
}

/* ---- What it has found ---- */

struct job_survey {
	size_t ranks, moved, busy;
	bool has_comms, is_setting_up;
	uint64_t time_left_ns, timeout_ns; /* of the call that PyTorch will give up first; or 0 */
};

static bool has_moved(const struct process_state *process)
{
	bool moved = process->cpu.activity == CPU_LAUNCHING && !process->cpu.only_waits;

	vec_for_each (comm, &process->comms)
		moved |= comm->moved;
	vec_for_each (link, &process->links)
		moved |= link->motion == MOTION_MOVED;
	vec_for_each (group, &process->torch.groups)
		moved |= group->moved;
	return moved;
}

static void find_timeout(struct job_survey *seen, const struct process_state *process)
{
	vec_for_each (group, &process->torch.groups) {
		vec_for_each (work, &group->pending) {
			if (!work->age_ns || work->timeout_ns <= work->age_ns ||
			    (seen->timeout_ns &&
			     work->timeout_ns - work->age_ns >= seen->time_left_ns))
				continue;
			seen->time_left_ns = work->timeout_ns - work->age_ns;
			seen->timeout_ns = work->timeout_ns;
		}
	}
}

static struct job_survey survey(const struct look *look)
{
	struct job_survey seen = { 0 };

	vec_for_each (each, &look->snapshot->processes) {
		const struct process_state *process = &(*each)->state;
		const struct thread_stack *thread = telling_thread(process);

		find_timeout(&seen, process);
		vec_for_each (comm, &process->comms)
			seen.is_setting_up |= comm->phase == PHASE_INITIALIZING;
		if (!hashmap_get(&look->ours, KEY(process->pid)) || process->state == RUN_EXITED)
			continue;
		seen.ranks++;
		seen.moved += has_moved(process);
		seen.busy += !thread || thread->stillness == THREAD_MAY_HAVE_WORKED;
		seen.has_comms |= process->comms.len > 0;
	}
	return seen;
}

static bool any_waits(const struct watched_job *job)
{
	vec_for_each (rank, &job->ranks) {
		if ((*rank)->history.progress.is_waiting && rank_lives(*rank))
			return true;
	}
	return false;
}

static bool any_moved_after(const struct watched_job *job, uint64_t time_ns)
{
	vec_for_each (rank, &job->ranks) {
		if ((*rank)->history.progress.moved_ns > time_ns)
			return true;
	}
	return false;
}

/*
 * A job that has never moved may be an idle server or a notebook. But if it has ranks elsewhere,
 * they may be waiting for these. Ranks that import and compile before their set-up are at work.
 */
static bool is_incident(const struct watched_job *job, const struct finding *verdict,
			const struct job_survey *seen)
{
	if ((verdict->fault && (seen->has_comms || seen->busy < seen->ranks)) ||
	    seen->is_setting_up || any_waits(job) || any_moved_after(job, 0) || job->alive_ns)
		return true;
	return job_has_ranks(job) && !job_is_whole(job) && (seen->has_comms || !seen->busy);
}

static void mark_waiters(struct watched_job *job, const struct finding *verdict)
{
	vec_for_each (each, &job->ranks) {
		struct watched_rank *rank = *each;

		rank->is_culprit = false;
		vec_for_each (who, &verdict->culprits.listed)
			rank->is_culprit |= who->pid == rank->history.progress.pid;
		/* Somebody has to count as waiting, or no alert would fire. */
		rank->is_culprit &= verdict->culprits.count < verdict->hang.ranks_seen;
		rank->waits_by_verdict = verdict->fault;
	}
}

static void run_hook(struct sentry *sentry, const struct watched_job *job,
		     const struct finding *verdict, uint64_t ticket)
{
	const struct job *identity = &job->look->job;
	struct hook_run run = { sentry->options.command, sentry->options.command_limit_ns,
				sentry->store, .ticket = ticket };
	host_list hosts = finding_hosts(verdict);
	standing_list standings = { 0 };
	struct phrase pids = { "" };

	job_add_standings(job, now_ns(), &standings);
	for (size_t i = 0; i < MIN(job->ranks.len, MAX_PIDS_TOLD); i++)
		pids = phrase("%s%s%d", pids.text, i ? "," : "",
			      job->ranks.items[i]->history.progress.pid);
	hook_add_fact(&run, "HOST", host_name());
	hook_add_fact(&run, "JOB", job_name(identity));
	hook_add_fact(&run, "JOB_KEY", standings.len ? standings.items->job_key : "");
	hook_add_fact(&run, "JOB_SOURCE", identity->from_environment ? "environment" : "cgroup");
	hook_add_fact(&run, "POD_NAMESPACE", identity->pod_namespace);
	hook_add_fact(&run, "POD_NAME", identity->pod_name);
	hook_add_fact(&run, "PIDS", pids.text);
	hook_add_fact(&run, "STUCK_SECONDS",
		      text_label("%" PRIu64, (now_ns() - job->still_ns) / NS_PER_SEC).text);
	hook_add_fact(&run, "WHOLE_JOB", job_is_whole(job) ? "1" : "0");
	hook_add_fact(&run, "VERDICT", finding_name(verdict->kind));
	hook_add_fact(&run, "FAULT", verdict->fault ? "1" : "0");
	hook_add_fact(&run, "SUMMARY", verdict->summary);
	hook_add_fact(&run, "ACTION", action_name(finding_action(verdict)));
	hook_add_fact(&run, "HOSTS", hosts.len ? hosts.items[0] : "");
	hook_add_fact(&run, "RECORD_DIR", sentry->options.folder ?: "");
	hook_add_fact(&run, "INCIDENT",
		      text_label("%016" PRIx64, job->incident.name.incident).text);

	struct task *task = hook_start(&run);
	if (task)
		*vec_push(&sentry->hooks) = task;
	vec_free(&standings);
	vec_free(&hosts);
}

static void keep(struct sentry *sentry, struct watched_job *job, const struct finding *verdict)
{
	uint64_t ticket = incident_add_snapshot(sentry, job, job->look->snapshot);

	if (job->incident.is_announced)
		return;
	job->incident.is_announced = true;
	if (sentry->store)
		log_status("a job %s: %s: %s; `ncclbpf diagnose %s` gives the evidence",
			   verdict->fault ? "is stuck" : "stands still",
			   finding_name(verdict->kind), verdict->summary, sentry->options.folder);
	else if (verdict->fault || any_waits(job))
		log_status("a job is stuck: %s: %s; `ncclbpf diagnose` gives the evidence",
			   finding_name(verdict->kind), verdict->summary);
	if (sentry->options.command)
		run_hook(sentry, job, verdict, ticket);
}

/* ---- When to look ---- */

static uint64_t watch_ns(const struct sentry *sentry)
{
	return MIN(WATCH_NS, sentry->options.after_ns / 4 * 3);
}

/* The gaps double. One more look comes just before PyTorch ends the job. */
static void plan_next(const struct sentry *sentry, struct watched_job *job,
		      const struct job_survey *seen, uint64_t now)
{
	uint64_t lead_ns = MIN(MAX(seen->timeout_ns / 20, LEAST_LEAD_NS), MOST_LEAD_NS);
	uint64_t gap_ns = MAX(job->due_ns - job->still_ns, sentry->options.after_ns);

	job->due_ns = MAX(job->due_ns + MIN(gap_ns, MAX_GAP_NS), now + watch_ns(sentry));
	if (!sentry->store && job->incident.is_announced)
		job->due_ns = UINT64_MAX;
	else if (seen->time_left_ns > lead_ns + watch_ns(sentry) &&
		 now + seen->time_left_ns - lead_ns < job->due_ns + watch_ns(sentry) + lead_ns)
		job->due_ns = now + seen->time_left_ns - lead_ns;
}

static void finish_look(struct sentry *sentry, struct watched_job *job, uint64_t now)
{
	const struct look *look = job->look;
	struct job_survey seen = { 0 };

	if (look->still_ns != job->still_ns)
		return;
	if (look->snapshot)
		seen = survey(look);
	if (seen.ranks) {
		const struct finding *verdict = look->verdicts.items;

		/* Graph replays and GPU work between calls show only in a look. */
		if (!verdict->fault && (seen.moved == seen.ranks ||
					(seen.moved && any_moved_after(job, look->began_ns)))) {
			job->alive_ns = now;
			return;
		}
		mark_waiters(job, verdict);
		if (is_incident(job, verdict, &seen))
			keep(sentry, job, verdict);
	}
	plan_next(sentry, job, &seen, now);
}

static void start_look(struct sentry *sentry, struct watched_job *job, uint64_t now)
{
	struct look *look = xcalloc(1, sizeof(*look));
	const struct rank_progress *first = &job->ranks.items[0]->history.progress;

	*look = (struct look){ sentry->target,
			       watch_ns(sentry),
			       .began_ns = now,
			       .still_ns = job->still_ns,
			       .job = first->job,
			       .trainer = first->trainer,
			       .user = job->ranks.items[0]->user,
			       .fleet.kind = RUN_OF_SNAPSHOT };
	vec_for_each (each, &sentry->jobs) {
		vec_for_each (rank, &(*each)->ranks) {
			const struct rank_progress *progress = &(*rank)->history.progress;

			if (rank_lives(*rank) && (*each == job || progress_is_of_rank(progress)))
				hashmap_add(*each == job ? &look->ours : &look->theirs,
					    KEY(progress->pid));
		}
	}
	job->task = task_start(take_look, free_look, look);
	job->look = look;
	sentry->looks += job->task != NULL;
	if (!job->task)
		free_look(look);
}

void look_give_up(struct sentry *sentry, struct watched_job *job)
{
	sentry->looks -= job->task != NULL;
	task_release(job->task);
	job->task = NULL;
}

uint64_t looks_step(struct sentry *sentry, struct watched_job *job, uint64_t now)
{
	uint64_t still_ns = job_still_ns(job), after_ns = sentry->options.after_ns;

	if (still_ns && still_ns != job->still_ns) {
		job->still_ns = still_ns;
		job->due_ns = still_ns + after_ns;
	}
	/* A look can end early, and the job has until its time to move. */
	if (job->task && task_wait(job->task, 0) &&
	    (now >= job->due_ns || job->look->still_ns != job->still_ns)) {
		finish_look(sentry, job, now);
		look_give_up(sentry, job);
	}
	if (job->task)
		return MAX(job->look->began_ns + job->look->wait_ns, now + POLL_NS);
	if (!after_ns || !still_ns || sentry->is_stopping)
		return UINT64_MAX;
	if (now + watch_ns(sentry) < job->due_ns)
		return job->due_ns - watch_ns(sentry);
	if (sentry->looks < MAX_LOOKS)
		start_look(sentry, job, now);
	return now + 10 * POLL_NS;
}
