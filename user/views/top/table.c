#include "views/top/table.h"
#include "views/top/values.h"
#include <math.h>
#include <string.h>

enum column_id {
	RANK,
	PID,
	GPU,
	JOB,
	BAR,
	ACTIVE,
	CALLS,
	BYTES,
	OPS,
	NET,
	WAIT_GPU,
	WAIT_NETWORK,
	WAIT_CPU,
	COVERAGE,
	STATUS,
	COLUMNS
};

enum { MAX_BAR = 50 };

static const struct column {
	const char *above, *title;
	int width;		       /* the bar's least; it takes what is left over */
	int needs;		       /* the width of the narrowest terminal that shows it */
	struct label (*spell)(double); /* NULL for text, which is set to the left */
} columns[COLUMNS] = {
	[RANK] = { "", "RANK", 5, 0, spell_number },
	[PID] = { "", "PID", 7, 44, spell_number },
	[GPU] = { "", "GPU", 3, 90, spell_number },
	[JOB] = { "", "JOB", 0, 36, NULL }, /* as wide as its names */
	[BAR] = { "", "STATES", 10, 0, NULL },
	[ACTIVE] = { "ACT", "%", 3, 0, spell_percent },
	[CALLS] = { "CALLS", "/s", 5, 50, spell_rate },
	[BYTES] = { "BYTES", "/s", 5, 66, spell_rate },
	[OPS] = { "OPS", "/s", 5, 72, spell_rate },
	[NET] = { "NET", "B/s", 5, 96, spell_rate },
	[WAIT_GPU] = { "WAIT", "GPU%", 4, 60, spell_percent },
	[WAIT_NETWORK] = { "WAIT", "NET%", 4, 60, spell_percent },
	[WAIT_CPU] = { "WAIT", "CPU%", 4, 77, spell_percent },
	[COVERAGE] = { "COV", "%", 3, 0, spell_percent },
	[STATUS] = { "", "STATUS", 10, 0, NULL },
};

static double value_in(const struct board *board, const struct board_entry *entry,
		       enum column_id column)
{
	const struct row *threads = &entry->threads;
	uint64_t elapsed = board->change.elapsed_ns;
	double ops = rate_of("proxy.ops", threads, elapsed);

	switch (column) {
	case RANK:
		return entry->rank < 0 ? NAN : (double)entry->rank;
	case PID:
		return entry->library->who.pid;
	case GPU:
		return entry->gpu < 0 ? NAN : (double)entry->gpu;
	case BAR:
		return -share_of("proxy.sleep", threads, TOTAL_LIFETIME);
	case ACTIVE:
		return row_value(threads, TOTAL_UNKNOWN) >= threads->seen[TOTAL_LIFETIME]
			       ? NAN
			       : share_of("proxy.active", threads, TOTAL_LIFETIME);
	case CALLS:
		return rate_of("coll.calls", &entry->calls, elapsed);
	case BYTES:
		return rate_of("coll.bytes", &entry->calls, elapsed);
	case OPS:
		return ops;
	case NET: /* without a layout, operations are counted and have no rows */
		return ops == 0 || entry->peers.seen[TOTAL_COUNT] + entry->peers.filled[TOTAL_COUNT]
			       ? rate_of("net.bytes", &entry->peers, elapsed)
			       : NAN;
	case WAIT_GPU:
		return share_of("wait.gpu", threads, TOTAL_LIFETIME);
	case WAIT_NETWORK:
		return share_of("wait.network", threads, TOTAL_LIFETIME);
	case WAIT_CPU:
		return entry->most_starved
			       ? share_of("sched.runnable", entry->most_starved, TOTAL_ACCOUNTED)
			       : NAN;
	case COVERAGE:
		return entry->calls.seen[TOTAL_LIFETIME] ? 100 * row_coverage(&entry->calls) : NAN;
	default:
		return entry->status;
	}
}

struct sorting {
	const struct board *board;
	struct order order;
};

static int compare_in(const struct board *board, const struct board_entry *a,
		      const struct board_entry *b, struct order order)
{
	double left = value_in(board, a, order.column), right = value_in(board, b, order.column);
	int result = order.column > JOB ? COMPARE(right, left) : COMPARE(left, right);

	if (order.column == JOB)
		result = strverscmp(a->job, b->job);
	else if (isnan(left) || isnan(right)) /* last, either way round */
		return !!isnan(left) - !!isnan(right);
	return order.reversed ? -result : result;
}

static int compare_entries(const void *a, const void *b, void *context)
{
	const struct sorting *sorting = context;
	/* A rank means something only within its job, so that order keeps each job together. */
	const struct order by_job = { JOB, false };
	const struct order orders[] = { sorting->order.column == RANK ? by_job : sorting->order,
					sorting->order,
					by_job,
					{ RANK, false },
					{ PID, false },
					{ GPU, false } };
	int result = 0;

	for (size_t i = 0; !result && i < ARRAY_LEN(orders); i++)
		result = compare_in(sorting->board, a, b, orders[i]);
	return result;
}

void table_sort(struct board *board, struct order order)
{
	struct sorting sorting = { board, order };

	if (board->entries.len)
		qsort_r(board->entries.items, board->entries.len, sizeof(struct board_entry),
			compare_entries, &sorting);
}

/* 0 unless there are several jobs to tell apart. */
static int job_width(const struct board *board)
{
	size_t longest = strlen(columns[JOB].title);

	vec_for_each (entry, &board->entries)
		longest = MAX(longest, strlen(entry->job));
	return board->job_count > 1 ? MIN(longest, MAX_JOB_WIDTH) : 0;
}

/*
 * 0 if it is not shown. Each column has a blank, or a mark, before it. JOB takes its room first,
 * and the others fit into the rest as into a narrower terminal.
 */
static int width_of(const struct board *board, enum column_id column, int page_width)
{
	int job = job_width(board);

	job = page_width > columns[JOB].needs + job ? job : 0;
	if (column == JOB)
		return job;

	int room = page_width - (job ? job + 1 : 0), spare = room;
	if (columns[column].needs > room)
		return 0;
	if (column != BAR)
		return columns[column].width;
	for (const struct column *each = columns; each < columns + COLUMNS; each++)
		spare -= each->width && each->needs <= room ? each->width + 1 : 0;
	return MIN(columns[BAR].width + MAX(spare, 0), MAX_BAR);
}

size_t table_next_column(const struct board *board, size_t column, int step, int width)
{
	do
		column = (column + COLUMNS + step) % COLUMNS;
	while (!width_of(board, column, width));
	return column;
}

static void add_cell(struct page *page, const struct board *board, enum column_id column,
		     enum style style, const char *text)
{
	int width = width_of(board, column, page->width);

	page_add(page, style, columns[column].spell ? "%*.*s" : "%-*.*s", width, width, text);
}

void table_header(struct page *page, const struct board *board, struct order order)
{
	for (int line = 0; line < TABLE_HEADER_LINES; line++) {
		page_blank(page);
		for (enum column_id column = 0; column < COLUMNS; column++) {
			if (!width_of(board, column, page->width))
				continue;
			page_add(page, STYLE_HEADER, " ");
			add_cell(page, board, column,
				 column == order.column ? STYLE_SORTED : STYLE_HEADER,
				 line ? columns[column].title : columns[column].above);
		}
	}
}

struct label table_order_name(struct order order)
{
	const struct column *column = &columns[order.column];

	return text_label("%s%s%s%s", column->above,
			  strlen(column->title) > 2 && *column->above ? " " : "", column->title,
			  order.reversed ? ", reversed" : "");
}

static void add_status(struct page *page, const struct board_entry *entry)
{
	static const char *const words[] = {
		[STATUS_FINE] = "",
		[STATUS_ENDED] = "ended",
		[STATUS_STARVED] = "STARVED",
		[STATUS_PAUSED] = "PAUSED",
		[STATUS_SLOW_LINK] = "SLOW-LINK",
		[STATUS_STRAGGLER] = "STRAGGLER",
		[STATUS_STUCK] = "STUCK",
		[STATUS_MISMATCH] = "MISMATCH",
		[STATUS_CANDIDATE] = "CANDIDATE",
	};
	enum style style = entry->status >= STATUS_STUCK  ? STYLE_ALARM
			   : entry->status > STATUS_ENDED ? STYLE_WARNING
							  : STYLE_PLAIN;

	page_add(page, style, "%s", words[entry->status]);
	if (entry->status == STATUS_STUCK)
		page_add(page, style, " %s", spell_age(entry->threads.stuck_ns).text);
	else if (entry->status == STATUS_FINE && entry->calls.seen[TOTAL_PERTURBED])
		page_add(page, style, "perturbed");
}

void table_line(struct page *page, const struct board *board, const struct board_entry *entry,
		bool selected)
{
	const struct library_type *library = entry->library->library->type;
	enum style style = entry->status >= STATUS_STUCK ? STYLE_ALARM
			   : selected			 ? STYLE_TITLE
							 : STYLE_PLAIN;

	page_blank(page);
	for (enum column_id column = 0; column < COLUMNS; column++) {
		if (!width_of(board, column, page->width))
			continue;
		page_add(page, style, "%s", selected && !column ? ">" : " ");
		if (column == STATUS)
			add_status(page, entry);
		else if (column == JOB)
			add_cell(page, board, column, style, *entry->job ? entry->job : "-");
		else if (column == RANK && !library->has_ranks)
			add_cell(page, board, column, style, library->name);
		else if (column == BAR && entry->thread_count)
			add_bar(page, &entry->threads, width_of(board, BAR, page->width));
		else if (column == BAR)
			add_cell(page, board, column, style,
				 entry->library->ended ? "" : "no proxy");
		else
			add_cell(page, board, column, style,
				 columns[column].spell(value_in(board, entry, column)).text);
	}
}
