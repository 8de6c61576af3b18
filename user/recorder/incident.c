/* Opens and closes a job's incidents on this host, and makes their files. */
#include "base/log.h"
#include "recorder/watched.h"
#include "records/records.h"
#include <sys/timex.h>

/* A job that has moved for this long since it stood still, or lost a rank, has gone on. */
static const uint64_t GONE_ON_NS = 10 * NS_PER_SEC;

/* NTP and PTP daemons tell the kernel how far its clock can be off. */
static int64_t read_clock_error(void)
{
	struct timex clock = { 0 };
	int state = adjtimex(&clock);

	return state < 0 || state == TIME_ERROR ? NOT_KNOWN : clock.maxerror * (int64_t)NS_PER_US;
}

static void open_incident(struct watched_job *job)
{
	const struct watched_rank *rank = job->ranks.items[0];
	const char *name = job_name(&rank->history.progress.job);

	if (!job->incident.name.incident)
		job->incident.name = (struct file_name){
			.wall_ns = wall_ns(),
			.owner = *name && !rank->history.progress.job.from_environment
					 ? scramble_text(0, name)
					 : scramble(rank->user),
			.job = *name ? scramble_text(0, name)
				     : rank->history.progress.trainer.launch ?: scramble(job->began_ns),
			.incident = random_id() | 1,
		};
}

static void print_record(void *stream, struct json *record)
{
	json_print_record(stream, record);
}

static int compare_histories(const void *a, const void *b)
{
	return COMPARE(((const struct rank_history *)a)->progress.pid,
		       ((const struct rank_history *)b)->progress.pid);
}

/* `run` has a snapshot, or only an id and a host. */
static uint64_t write_file(struct sentry *sentry, struct watched_job *job, struct run run,
			   uint64_t resumed_ns)
{
	struct open_incident *incident = &job->incident;
	struct recording recording = { .incident = incident->name.incident,
				       .sequence = ++incident->sequence,
				       .time_ns = now_ns(),
				       .began_ns = job->began_ns,
				       .still_ns = incident->still_ns,
				       .resumed_ns = resumed_ns,
				       .clock_error_ns = read_clock_error() };
	struct file_name name = incident->name;
	bool has_ranks = job_has_ranks(job);
	char *text = NULL;
	size_t size = 0;
	FILE *stream = sentry->store ? open_memstream(&text, &size) : NULL;

	if (!stream)
		return 0;
	vec_for_each (rank, &job->ranks) {
		struct rank_history history = (*rank)->history;

		/* An end that came after the job had gone on belongs to the next incident. */
		if (resumed_ns && history.end.time_ns >= history.progress.moved_ns &&
		    history.progress.moved_ns > incident->seen_ns && incident->seen_ns)
			history.end = (struct ending){ 0 };
		(*rank)->is_written = history.end.time_ns && (*rank)->untraced_ns;
		if (!has_ranks || progress_is_of_rank(&history.progress))
			*vec_push(&recording.ranks) = history;
	}
	vec_sort(&recording.ranks, compare_histories);
	run.recording = &recording;
	job->epoch_ns = job->epoch_ns ?: wall_ns() - now_ns();
	recording_write(&run, job->epoch_ns, print_record, stream);
	vec_free(&recording.ranks);
	if (fclose(stream)) {
		log_warning("a record is lost, as memory is short");
		free(text);
		return 0;
	}
	name.snapshot = run.has_header ? name.snapshot : 0;
	return store_put(sentry->store, name, text, size);
}

static void write_state(struct sentry *sentry, struct watched_job *job, uint64_t resumed_ns)
{
	open_incident(job);
	write_file(sentry, job, (struct run){ .id = random_id(), .host = (char *)host_name() },
		   resumed_ns);
}

uint64_t incident_add_snapshot(struct sentry *sentry, struct watched_job *job, struct run *snapshot)
{
	struct open_incident *incident = &job->incident;

	open_incident(job);
	incident->name.snapshot++;
	incident->still_ns = incident->still_ns ?: job->still_ns;
	incident->seen_ns = now_ns();
	incident->stirred_ns = 0;
	return write_file(sentry, job, *snapshot, 0);
}

/* What the job's ranks have done since its latest snapshot, or since the last of them ended. */
struct aftermath {
	uint64_t since_ns, moved_ns;
	size_t living, ended, unsettled, unwritten;
	bool is_alive; /* a look has seen it at work since */
	bool all_moved, has_called, has_error, has_abnormal_end;
};

static struct aftermath survey(const struct watched_job *job)
{
	struct aftermath seen = { job->incident.seen_ns, job->alive_ns, .all_moved = true };

	vec_for_each (each, &job->ranks) {
		const struct watched_rank *rank = *each;
		const struct rank_progress *progress = &rank->history.progress;
		const struct ending *end = &rank->history.end;

		if (!progress_is_of_rank(progress) && job_has_ranks(job))
			continue;
		seen.since_ns = MAX(seen.since_ns, end->time_ns);
		seen.moved_ns = MAX(seen.moved_ns, progress->moved_ns);
		seen.living += !end->time_ns;
		seen.ended += end->time_ns != 0;
		seen.unsettled += end->time_ns && !rank->untraced_ns;
		seen.unwritten += end->time_ns && !rank->is_written;
		seen.all_moved &= progress->moved_ns > job->incident.seen_ns;
		seen.has_called |= progress->called_ns > job->incident.seen_ns;
		seen.has_error |= progress->error != 0;
		seen.has_abnormal_end |= end->time_ns && !ending_is_normal(end);
	}
	seen.is_alive = job->alive_ns > seen.since_ns;
	return seen;
}

/* An abort stirs NCCL's state too. It takes new calls and every rank, or else lasting progress. */
static bool has_gone_on(struct open_incident *incident, const struct aftermath *seen)
{
	if (seen->moved_ns > seen->since_ns && incident->stirred_ns <= seen->since_ns)
		incident->stirred_ns = seen->moved_ns;
	if (incident->still_ns && seen->all_moved && seen->has_called && !seen->has_error)
		return true;
	return incident->stirred_ns > seen->since_ns &&
	       (seen->moved_ns >= incident->stirred_ns + GONE_ON_NS || seen->is_alive);
}

bool incident_step(struct sentry *sentry, struct watched_job *job)
{
	struct open_incident *incident = &job->incident;
	struct aftermath seen = survey(job);

	if ((incident->name.incident || seen.ended) && has_gone_on(incident, &seen)) {
		bool has_outlived = incident->stirred_ns > seen.since_ns;

		if (incident->name.incident)
			write_state(sentry, job, incident->stirred_ns ?: seen.moved_ns);
		*incident = (struct open_incident){ 0 };
		for (size_t i = job->ranks.len; has_outlived && i--;) {
			if (job->ranks.items[i]->history.end.time_ns &&
			    job->ranks.items[i]->untraced_ns)
				job_drop_rank(sentry, job->ranks.items[i]);
		}
		seen = survey(job);
	}
	if (seen.unwritten && job_has_ranks(job) &&
	    (seen.has_abnormal_end || !seen.living || incident->name.incident))
		write_state(sentry, job, 0);
	return seen.living || seen.unsettled;
}
