#include "top/board.h"
#include <string.h>

static const uint64_t STUCK_NS = 2 * NS_PER_SEC;
/* However short the interval, no more readings than one in this time are kept. */
static const uint64_t KEEP_EVERY_NS = NS_PER_SEC;

bool proxy_is_stuck(const struct row *row)
{
	return row->stuck_ns >= STUCK_NS;
}

bool entry_is_culprit(const struct entry *entry, const struct finding *finding)
{
	vec_for_each (culprit, &finding->culprits) {
		if (culprit->pid != entry->library->pid)
			continue;
		if (culprit->gpu >= 0 && culprit->gpu == entry->gpu)
			return true;
		vec_for_each (row, &entry->rows) {
			if ((*row)->comm == finding->comm && (*row)->rank == culprit->rank)
				return true;
		}
	}
	return false;
}

/* ---- Entries ---- */

/* Two copies of NCCL in one process serve the same ranks. */
static bool is_same_library(const struct row *a, const struct row *b)
{
	return a->pid == b->pid && a->ended == b->ended &&
	       (a->id == b->id || (image_is_nccl(a->image) && image_is_nccl(b->image)));
}

/* A GPU of -1 stands for any, as long as the process has only one. */
static struct entry *entry_for(struct board *board, const struct row *library, int gpu)
{
	struct entry *any = NULL;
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
	*any = (struct entry){ .library = library, .gpu = gpu, .rank = -1 };
	return any;
}

static bool is_shown(const struct row *row)
{
	return row->kind != ROW_LIBRARY && (image_is_nccl(row->image) || row_has_states(row));
}

/* Those with a GPU come first, for the rest to join. Ended ones stay while their rows are kept. */
static void make_entries(struct board *board)
{
	const struct reading *latest = &board->latest;

	vec_for_each (row, &latest->rows) {
		if (!is_shown(row) || row->gpu < 0)
			continue;
		struct entry *entry = entry_for(board, reading_find(latest, row->parent), row->gpu);
		if (row->kind == ROW_RANK && row->comm_size > entry->comm_size) {
			entry->comm_size = row->comm_size;
			entry->rank = row->rank;
		}
	}
	vec_for_each (row, &latest->rows) {
		if (row->kind == ROW_LIBRARY ? image_is_nccl(row->image) : row_has_states(row)) {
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

static void add_row(struct entry *entry, const struct row *row)
{
	*vec_push(&entry->rows) = row;
	if (!entry->comm_size && entry->rank < 0)
		entry->rank = row->rank;
	if (row->kind == ROW_CALLS) {
		row_add(&entry->calls, row);
	} else if (row->kind == ROW_PEER) {
		row_add(&entry->peers, row);
	} else if (row_has_states(row)) {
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
	sum->image = library->image;
}

static enum status status_of(const struct board *board, const struct entry *entry)
{
	enum status status = proxy_is_stuck(&entry->threads) ? STATUS_STUCK : STATUS_FINE;

	if (entry->library->ended)
		return STATUS_ENDED;
	vec_for_each (finding, &board->findings) {
		enum status found = finding->is_fault			     ? STATUS_MISMATCH
				    : !strcmp(finding->verdict, "straggler") ? STATUS_STRAGGLER
									     : STATUS_STARVED;

		if (found > status && entry_is_culprit(entry, finding))
			status = found;
	}
	return status;
}

static void fill_entries(struct board *board)
{
	vec_for_each (row, &board->change.rows) {
		if (is_shown(row))
			add_row(entry_for(board, reading_find(&board->latest, row->parent),
					  row->gpu),
				row);
	}
	vec_for_each (entry, &board->entries) {
		const struct row *library = reading_find(&board->change, entry->library->id);

		entry->threads.image = entry->library->image;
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
		free(entry->threads.buckets);
		free(entry->calls.buckets);
		free(entry->peers.buckets);
	}
	vec_free(&board->entries);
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
		copy->buckets = NULL;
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
