#include "analysis/incidents/joining.h"
#include "base/union_find.h"

/* Hosts see a job stop and go on at slightly different times, whatever their clocks. */
static const uint64_t SLACK_NS = 2 * NS_PER_SEC;
/* A clock that is not synchronised may be off by any amount, so deaths.c asks for more. */
static const uint64_t FREE_CLOCK_NS = NS_PER_SEC, LEAST_CLOCK_ERROR_NS = 25 * NS_PER_MS;

typedef VEC(struct host_incident *) part_list;

uint64_t clock_error_ns(const struct host_incident *part)
{
	int64_t error = part->latest->clock_error_ns;

	return error == NOT_KNOWN ? FREE_CLOCK_NS : MAX((uint64_t)error, LEAST_CLOCK_ERROR_NS);
}

/* ---- One host's files ---- */

/* Once a rank has ended or aborted, the state of the others shows the effects of that. */
static bool is_disturbed(const struct run *run)
{
	bool disturbed = false;

	vec_for_each (history, &run->recording->ranks)
		disturbed |= history->end.time_ns != 0;
	vec_for_each (process, &run->processes) {
		const struct process_state *state = &(*process)->state;

		disturbed |= state->state == RUN_EXITED;
		vec_for_each (comm, &state->comms)
			disturbed |= comm->phase == PHASE_ABORTED;
		vec_for_each (group, &state->torch.groups)
			disturbed |= group->aborted;
	}
	return disturbed;
}

static int merit_of(const struct run *snapshot)
{
	return 2 * !is_disturbed(snapshot) +
	       (snapshot->complete && snapshot->recording->has_trailer);
}

/* Files come in their order. A later snapshot has watched for longer, unless it is disturbed. */
static void add_file(struct host_incident *part, struct run *run)
{
	const struct recording *recording = run->recording, *ranks = part->with_ranks;

	part->host = run_host(run);
	part->latest = recording;
	part->is_cut |= !recording_is_whole(recording);
	if (!ranks || recording_is_whole(recording) || recording->ranks.len > ranks->ranks.len)
		part->with_ranks = recording;
	if (!run->processes.len)
		return;
	part->snapshot_ns = part->snapshot_ns ?: recording->time_ns;
	if (!part->snapshot || merit_of(run) + !is_disturbed(run) > merit_of(part->snapshot))
		part->snapshot = run;
}

static int compare_files(const void *left, const void *right)
{
	const struct recording *a = (*(struct run *const *)left)->recording,
			       *b = (*(struct run *const *)right)->recording;

	return COMPARE(a->incident, b->incident) ?: COMPARE(a->sequence, b->sequence);
}

static void find_start(struct host_incident *part)
{
	part->resumed_ns = part->latest->resumed_ns;
	part->began_ns = part->latest->still_ns ?: part->latest->time_ns;
	vec_for_each (history, &part->with_ranks->ranks) {
		if (history->end.time_ns && !part->latest->still_ns)
			part->began_ns = MIN(part->began_ns, history->end.time_ns);
	}
}

static void list_parts(struct incident_set *set, const struct fleet *fleet)
{
	run_list files = { 0 };

	vec_for_each (run, &fleet->recorded) {
		if ((*run)->recording->has_header)
			*vec_push(&files) = *run;
	}
	vec_sort(&files, compare_files);
	vec_for_each (run, &files) {
		if (run == files.items ||
		    run[-1]->recording->incident != (*run)->recording->incident)
			vec_push(&set->parts);
		add_file(&set->parts.items[set->parts.len - 1], *run);
	}
	for (size_t i = set->parts.len; i--;) {
		find_start(&set->parts.items[i]);
		if (!set->parts.items[i].with_ranks->ranks.len)
			vec_swap_remove(&set->parts, i);
	}
	vec_free(&files);
}

/* ---- Jobs ---- */

static void meet(struct hashmap *firsts, uint64_t key, struct host_incident *part)
{
	void **first = hashmap_slot(firsts, KEY(key));

	*first = *first ?: part;
	unite(*first, part);
}

/* A host's ranks stay the same through all the incidents of one run of a job. */
static void join_by_comms(struct incident_set *set)
{
	struct hashmap firsts = { 0 };

	vec_for_each (part, &set->parts) {
		meet(&firsts, scramble_text(part->latest->began_ns, part->host), part);
		vec_for_each (history, &part->with_ranks->ranks) {
			for (size_t i = 0; i < history->progress.comm_count; i++)
				meet(&firsts, history->progress.comms[i], part);
		}
	}
	hashmap_free(&firsts, NULL);
}

static uint64_t launch_of(const struct host_incident *part)
{
	const struct rank_progress *progress = &part->with_ranks->ranks.items->progress;

	/* Plain NCCL has no launch, and until it has a communicator only its job's name tells. */
	if (!progress->trainer.launch && !progress->comm.size && *job_name(&progress->job))
		return scramble_text(0, job_name(&progress->job));
	return job_launch(&progress->job, &progress->trainer);
}

static int compare_launches(const void *left, const void *right)
{
	const struct host_incident *a = *(struct host_incident *const *)left,
				   *b = *(struct host_incident *const *)right;

	return COMPARE(launch_of(a), launch_of(b)) ?: COMPARE(a->latest->began_ns, b->latest->began_ns) ?: COMPARE(a, b);
}

/*
 * A launcher that restarts a job gives each run the same launch. So of the hosts of one launch, in
 * the order in which they began, a run ends where a host begins anew or after the others have
 * ended.
 */
static void join_by_launch(part_list *parts)
{
	struct hashmap began_on_host = { 0 };
	struct host_incident *first = NULL;
	uint64_t until_ns = 0;

	vec_sort(parts, compare_launches);
	vec_for_each (each, parts) {
		struct host_incident *part = *each;
		const struct recording *known = hashmap_get(&began_on_host, TEXT_KEY(part->host));

		if (!first || !launch_of(part) || launch_of(part) != launch_of(first) ||
		    (known && known->began_ns != part->latest->began_ns) ||
		    part->latest->began_ns > until_ns + SLACK_NS) {
			hashmap_free(&began_on_host, NULL);
			first = part;
			until_ns = 0;
		}
		*hashmap_slot(&began_on_host, TEXT_KEY(part->host)) = (void *)part->latest;
		until_ns = MAX(until_ns, part->latest->time_ns);
		unite(first, part);
	}
	hashmap_free(&began_on_host, NULL);
}

/* ---- One job's incidents ---- */

static bool has_ends(const struct host_incident *part)
{
	vec_for_each (history, &part->with_ranks->ranks) {
		if (history->end.time_ns)
			return true;
	}
	return false;
}

/* When the last of its ranks to stop had moved. */
static uint64_t moved_until_ns(const struct host_incident *part)
{
	uint64_t moved_ns = 0;

	vec_for_each (history, &part->with_ranks->ranks)
		moved_ns = MAX(moved_ns, history->progress.moved_ns);
	return moved_ns;
}

/*
 * A recorder that was stopped, or had no room, could not say that the job went on. A later record
 * shows it: one of the same host, or of one that saw the end of the same standstill.
 */
static void find_unmarked_pauses(struct host_incident **parts, size_t count)
{
	struct hashmap later_on_host = { 0 };
	const struct host_incident *pause = NULL;
	size_t open = 0, resumed = 0;

	for (size_t i = count; i--;) {
		struct host_incident *part = parts[i];
		void **slot = hashmap_slot(&later_on_host, TEXT_KEY(part->host));
		const struct host_incident *later = *slot;

		if (!part->resumed_ns && !has_ends(part) && later &&
		    later->with_ranks->ranks.items->progress.pid ==
			    part->with_ranks->ranks.items->progress.pid &&
		    moved_until_ns(later) > part->latest->time_ns + SLACK_NS)
			part->resumed_ns = part->latest->time_ns;
		*slot = part;
		if (part->latest->resumed_ns && (!pause || part->resumed_ns > pause->resumed_ns))
			pause = part;
	}
	hashmap_free(&later_on_host, NULL);
	for (size_t i = 0; pause && i < count; i++) {
		bool overlaps = parts[i]->began_ns < pause->resumed_ns;

		resumed += overlaps && parts[i]->resumed_ns;
		open += overlaps && !parts[i]->resumed_ns &&
			(has_ends(parts[i]) ||
			 parts[i]->latest->time_ns > pause->resumed_ns + SLACK_NS);
	}
	for (size_t i = 0; resumed && !open && i < count; i++) {
		if (!parts[i]->resumed_ns && parts[i]->began_ns < pause->resumed_ns)
			parts[i]->resumed_ns = pause->resumed_ns;
	}
}

static void add_part(struct incident *incident, const struct host_incident *part)
{
	incident->began_ns =
		incident->parts.len ? MIN(incident->began_ns, part->began_ns) : part->began_ns;
	incident->until_ns = MAX(incident->until_ns,
				 incident->has_resumed ? part->resumed_ns : part->latest->time_ns);
	*vec_push(&incident->parts) = part;
}

/* For the time in which the hosts that never went on were seen to stand still. */
static bool lies_within(const struct host_incident *part, const struct incident *last)
{
	return last->parts.len && part->resumed_ns > last->began_ns + SLACK_NS &&
	       part->began_ns < last->began_ns + SLACK_NS && part->snapshot;
}

/*
 * `parts` is in the order of time. Pauses that overlap are one. What never went on is one too,
 * whatever the clocks say, and takes in a host whose ranks woke only after the others had given up.
 */
static void add_incidents(struct incident_set *set, struct host_incident **parts, size_t count)
{
	struct incident last = { 0 }, *pause = NULL;
	struct hashmap with_snapshot = { 0 };

	find_unmarked_pauses(parts, count);
	for (size_t i = 0; i < count; i++) {
		if (!parts[i]->resumed_ns)
			add_part(&last, parts[i]);
		if (!parts[i]->resumed_ns && parts[i]->snapshot)
			hashmap_add(&with_snapshot, TEXT_KEY(parts[i]->host));
	}
	for (size_t i = 0; i < count; i++) {
		const struct host_incident *part = parts[i];

		if (!part->resumed_ns)
			continue;
		if (with_snapshot.len && lies_within(part, &last) &&
		    !hashmap_get(&with_snapshot, TEXT_KEY(part->host))) {
			add_part(&last, part);
			continue;
		}
		if (!pause ||
		    part->began_ns >=
			    pause->until_ns -
				    MIN(pause->until_ns - pause->began_ns, 2 * SLACK_NS) / 2) {
			pause = vec_push(&set->incidents);
			pause->has_resumed = true;
		}
		add_part(pause, part);
	}
	if (last.parts.len)
		*vec_push(&set->incidents) = last;
	hashmap_free(&with_snapshot, NULL);
}

static int compare_jobs(const void *left, const void *right)
{
	const struct host_incident *a = *(struct host_incident *const *)left,
				   *b = *(struct host_incident *const *)right;

	return COMPARE(a->leader ?: a, b->leader ?: b) ?: COMPARE(a->began_ns, b->began_ns) ?: COMPARE(a, b);
}

static int compare_incidents(const void *left, const void *right)
{
	const struct incident *a = left, *b = right;

	return COMPARE(b->began_ns, a->began_ns) ?: COMPARE(a->parts.items[0], b->parts.items[0]);
}

void incidents_join(struct incident_set *set, const struct fleet *fleet)
{
	part_list parts = { 0 };

	*set = (struct incident_set){ 0 };
	list_parts(set, fleet);
	vec_for_each (part, &set->parts)
		*vec_push(&parts) = part;
	join_by_comms(set);
	join_by_launch(&parts);
	vec_for_each (part, &set->parts)
		part->leader = part->leader ? leader_of(part) : NULL;
	vec_sort(&parts, compare_jobs);
	for (size_t first = 0, end = 0; first < parts.len; first = end) {
		while (end < parts.len &&
		       leader_of(parts.items[end]) == leader_of(parts.items[first]))
			end++;
		add_incidents(set, parts.items + first, end - first);
	}
	vec_sort(&set->incidents, compare_incidents);
	vec_free(&parts);
}

void incidents_free(struct incident_set *set)
{
	vec_for_each (incident, &set->incidents)
		vec_free(&incident->parts);
	vec_free(&set->incidents);
	vec_free(&set->parts);
}

struct fleet incident_snapshots(const struct incident *incident, const struct fleet *whole)
{
	struct fleet fleet = { .kind = RUN_OF_SNAPSHOT, .has_ended = incident->has_resumed };

	/* Whether a host answers now says nothing of a pause that is over. */
	if (!incident->has_resumed) {
		fleet.hosts_failed = whole->hosts_failed;
		fleet.silent_hosts = whole->silent_hosts;
	}
	vec_for_each (part, &incident->parts) {
		fleet.has_ended |= has_ends(*part);
		if ((*part)->snapshot)
			*vec_push(&fleet.runs) = (*part)->snapshot;
	}
	fleet_merge(&fleet);
	return fleet;
}
