#include "analysis/board/board.h"
#include "analysis/performance/performance.h"
#include "base/union_find.h"
#include <stdio.h>
#include <string.h>

/* However short the interval, no more readings than one in this time are kept. */
static const uint64_t KEEP_EVERY_NS = NS_PER_SEC;

bool proxy_is_stuck(const struct row *row)
{
	return row->stuck_ns >= STUCK_NS;
}

static bool is_among(const struct board_entry *entry, const struct rank_list *ranks)
{
	vec_for_each (who, &ranks->listed) {
		if (who->pid != entry->library->who.pid)
			continue;
		if (who->gpu >= 0 && who->gpu == entry->gpu)
			return true;
		vec_for_each (row, &entry->rows) {
			if ((*row)->who.comm == who->comm && (*row)->who.rank == who->rank)
				return true;
		}
	}
	return false;
}

bool entry_is_named(const struct board_entry *entry, const struct finding *finding)
{
	return is_among(entry, &finding->culprits) || is_among(entry, &finding->candidates);
}

/* ---- Entries ---- */

/* Two copies of NCCL in one process serve the same ranks. */
static bool is_same_library(const struct row *a, const struct row *b)
{
	return a->who.pid == b->who.pid && a->ended == b->ended &&
	       (a->id == b->id || (a->library->type->has_ranks && b->library->type->has_ranks));
}

/* A GPU of -1 stands for any, as long as the process has only one. */
static struct board_entry *entry_for(struct board *board, const struct row *library, int gpu)
{
	struct board_entry *any = NULL;
	size_t count = 0;

	vec_for_each (entry, &board->entries) {
		if (!is_same_library(entry->library, library))
			continue;
		if (entry->gpu == gpu)
			return entry;
		any = entry;
		count++;
	}
	if (gpu < 0 && count == 1)
		return any;
	any = vec_push(&board->entries);
	const struct rank_timing *numbered =
		gpu < 0 ? NULL : reading_job_rank(&board->latest, library->who.pid, gpu);

	*any = (struct board_entry){ .library = library,
				     .gpu = gpu,
				     .rank = numbered ? leading_rank(&numbered->who)
						      : library->who.global_rank };
	return any;
}

static bool is_shown(const struct row *row)
{
	return row->type != &library_rows && row->type != &link_rows && row_has_process(row) &&
	       (row->library->type->has_ranks || row->type->has_states);
}

/* Those with a GPU come first, for the rest to join. Ended ones stay while their rows are kept. */
static void make_entries(struct board *board)
{
	const struct reading *latest = &board->latest;

	vec_for_each (row, &latest->rows) {
		if (!is_shown(row) || row->who.gpu < 0)
			continue;
		entry_for(board, reading_find(latest, row->parent), row->who.gpu);
	}
	vec_for_each (row, &latest->rows) {
		if (row->type == &library_rows ? row->library->type->has_ranks && !row->is_worker
					       : row->type->has_states) {
			const struct row *library = reading_find(latest, row->parent);
			bool has_one = false;

			vec_for_each (entry, &board->entries)
				has_one |= is_same_library(entry->library, library);
			if (!has_one)
				entry_for(board, library, -1);
		}
	}
}

static double starvation(const struct row *row)
{
	return (double)row->seen[TOTAL_RUNNABLE] / MAX(row->seen[TOTAL_ACCOUNTED], 1);
}

static void add_row(struct board_entry *entry, const struct row *row)
{
	*vec_push(&entry->rows) = row;
	if (entry->rank < 0)
		entry->rank = row->who.rank;
	if (row->type == &call_rows) {
		row_add(&entry->calls, row);
	} else if (row->type == &peer_rows) {
		row_add(&entry->peers, row);
	} else if (row->type->has_states) {
		row_add(&entry->threads, row);
		entry->thread_count++;
		if (!entry->most_starved || starvation(row) > starvation(entry->most_starved))
			entry->most_starved = row;
	}
}

/* With no row, a count of zero is only as good as the library's probes were. */
static void give_time(struct row *sum, const struct row *library)
{
	for (int total = TOTAL_LIFETIME; total <= TOTAL_PERTURBED; total++)
		sum->seen[total] = library->seen[total];
	sum->library = library->library;
}

static enum status status_by(const struct finding *finding)
{
	switch (finding->kind) {
	case FINDING_CALL_MISMATCH:
		return STATUS_MISMATCH;
	case FINDING_SLOW_LINK:
		return STATUS_SLOW_LINK;
	case FINDING_STRAGGLER:
		return finding->candidates.count ? STATUS_CANDIDATE : STATUS_STRAGGLER;
	case FINDING_PAUSE:
		return finding->candidates.count ? STATUS_CANDIDATE : STATUS_PAUSED;
	default:
		return STATUS_STARVED;
	}
}

static enum status status_of(const struct board *board, const struct board_entry *entry)
{
	enum status status = proxy_is_stuck(&entry->threads) ? STATUS_STUCK : STATUS_FINE;

	if (entry->library->ended)
		return STATUS_ENDED;
	vec_for_each (finding, &board->findings) {
		enum status found = status_by(finding);

		if (found > status && entry_is_named(entry, finding))
			status = found;
	}
	return status;
}

static void fill_entries(struct board *board)
{
	vec_for_each (row, &board->change.rows) {
		if (is_shown(row))
			add_row(entry_for(board, reading_find(&board->latest, row->parent),
					  row->who.gpu),
				row);
	}
	vec_for_each (entry, &board->entries) {
		const struct row *library = reading_find(&board->change, entry->library->id);

		entry->threads.library = entry->library->library;
		if (library) {
			give_time(&entry->calls, library);
			give_time(&entry->peers, library);
		}
		entry->status = status_of(board, entry);
	}
}

static void free_entries(struct board *board)
{
	vec_for_each (entry, &board->entries) {
		vec_free(&entry->rows);
		row_free(&entry->threads);
		row_free(&entry->calls);
		row_free(&entry->peers);
	}
	vec_free(&board->entries);
}

/* ---- Jobs ---- */

/* Steps of one Slurm job number their ranks apart, so where there are several, each is a job. */
static void name_by_id(const struct board *board, struct board_entry *entry)
{
	const struct job *job = &entry->library->job;
	bool has_other_step = false;

	vec_for_each (other, &board->entries) {
		const struct job *others = &other->library->job;

		has_other_step |= *job->slurm_step && !strcmp(job->slurm_job, others->slurm_job) &&
				  strcmp(job->slurm_step, others->slurm_step) != 0;
	}
	snprintf(entry->job, sizeof(entry->job), "%s%s%s", job_name(job), has_other_step ? "." : "",
		 has_other_step ? job->slurm_step : "");
	entry->has_job_id = *entry->job;
}

/* An entry, among those that it shares a communicator or a launch with. */
struct job_member {
	struct job_member *leader;
	bool has_ties;
	pid_t lowest; /* of the set, in its root */
};

static void tie(struct hashmap *first_with, uint64_t shared, struct job_member *member)
{
	if (!shared)
		return;

	void **first = hashmap_slot(first_with, KEY(shared));
	*first = *first ?: member;
	unite(*first, member);
	member->has_ties = true;
}

static void name_by_ties(struct board *board)
{
	struct board_entry *entries = board->entries.items;
	size_t count = board->entries.len;
	struct job_member *members = xcalloc(count, sizeof(*members));
	struct hashmap first_with = { 0 };

	for (size_t i = 0; i < count; i++) {
		if (entries[i].has_job_id)
			continue;
		tie(&first_with, entries[i].library->trainer.launch, &members[i]);
		vec_for_each (timing, &board->latest.timings) {
			if (timing->who.pid == entries[i].library->who.pid)
				tie(&first_with, timing->who.comm, &members[i]);
		}
	}
	for (size_t i = 0; i < count; i++) {
		struct job_member *root = leader_of(&members[i]);
		pid_t pid = entries[i].library->who.pid;

		root->lowest = MIN(root->lowest ?: pid, pid);
	}
	for (size_t i = 0; i < count; i++) {
		if (members[i].has_ties)
			snprintf(entries[i].job, sizeof(entries[i].job), "pid %d",
				 leader_of(&members[i])->lowest);
	}
	hashmap_free(&first_with, NULL);
	free(members);
}

static void name_jobs(struct board *board)
{
	struct hashmap names = { 0 };

	vec_for_each (entry, &board->entries)
		name_by_id(board, entry);
	name_by_ties(board);
	vec_for_each (entry, &board->entries) {
		if (*entry->job)
			hashmap_add(&names, TEXT_KEY(entry->job));
	}
	board->job_count = names.len;
	hashmap_free(&names, NULL);
}

/* ---- Readings ---- */

/* Without the histograms, which are most of a reading and which no finding needs. */
static void keep(struct board *board, const struct reading *reading)
{
	struct reading *kept = vec_push(&board->past);

	kept->elapsed_ns = reading->elapsed_ns;
	vec_for_each (row, &reading->rows) {
		struct row *copy = vec_push(&kept->rows);

		*copy = *row;
		copy->histogram = (struct histogram){ 0 };
		copy->who.group = NULL;
	}
}

static void judge(struct board *board)
{
	uint64_t now = board->latest.elapsed_ns;

	if (!board->past.len)
		vec_push(&board->past); /* the start */
	while (board->past.len > 1 && board->past.items[1].elapsed_ns + JUDGED_NS <= now) {
		reading_free(board->past.items);
		memmove(board->past.items, board->past.items + 1,
			--board->past.len * sizeof(*board->past.items));
	}
	reading_subtract(&board->judged, &board->latest, board->past.items);
	explain_reading(&board->judged);
	find_in_reading(&board->judged, &board->findings);
	if (now >= board->past.items[board->past.len - 1].elapsed_ns + KEEP_EVERY_NS)
		keep(board, &board->latest);
}

static void free_results(struct board *board)
{
	free_entries(board);
	findings_free(&board->findings);
	reading_free(&board->change);
	reading_free(&board->judged);
}

void board_update(struct board *board, struct reading *reading)
{
	free_results(board);
	reading_subtract(&board->change, reading, &board->latest);
	reading_free(&board->latest);
	board->latest = *reading;
	*reading = (struct reading){ 0 };
	judge(board);
	make_entries(board);
	fill_entries(board);
	name_jobs(board);
	board->had_entries |= board->entries.len > 0;
}

void board_free(struct board *board)
{
	free_results(board);
	reading_free(&board->latest);
	vec_for_each (reading, &board->past)
		reading_free(reading);
	vec_free(&board->past);
}
