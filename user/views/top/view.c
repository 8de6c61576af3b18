#include "views/top/view.h"
#include "model/figures.h"
#include "views/top/headlines.h"
#include "views/top/texts.h"
#include "views/top/values.h"
#include <inttypes.h>
#include <time.h>

enum { TITLE_LINES = 2, FOOTER_LINES = 1 };

/* ---- Selection ---- */

static void select_entry(struct view *view, const struct board *board, size_t index)
{
	if (!board->entries.len)
		return;
	view->selected = MIN(index, board->entries.len - 1);
	view->library = board->entries.items[view->selected].library->id;
	view->gpu = board->entries.items[view->selected].gpu;
}

/* NULL if it has gone. */
static const struct board_entry *find_selected(const struct view *view, const struct board *board)
{
	vec_for_each (entry, &board->entries) {
		if (entry->library->id == view->library && entry->gpu == view->gpu)
			return entry;
	}
	return NULL;
}

static size_t moved(const struct view *view, size_t position, enum keystroke action)
{
	size_t step = action == KEYSTROKE_UP || action == KEYSTROKE_DOWN ? 1 : view->page_lines;

	if (action == KEYSTROKE_FIRST || action == KEYSTROKE_LAST)
		return action == KEYSTROKE_FIRST ? 0 : SIZE_MAX / 2;
	if (action == KEYSTROKE_UP || action == KEYSTROKE_PAGE_UP)
		return position - MIN(position, step);
	return position + step;
}

static void toggle(struct view *view, enum place place)
{
	view->place = view->place == place ? PLACE_TABLE : place;
	view->first_line = 0;
}

void view_act(struct view *view, const struct board *board, enum keystroke action)
{
	switch (action) {
	case KEYSTROKE_UP ... KEYSTROKE_LAST:
		if (view->place == PLACE_TABLE)
			select_entry(view, board, moved(view, view->selected, action));
		else
			view->first_line = moved(view, view->first_line, action);
		break;
	case KEYSTROKE_LEFT:
	case KEYSTROKE_RIGHT:
		if (view->place == PLACE_TABLE)
			view->order =
				(struct order){ table_next_column(board, view->order.column,
								  action == KEYSTROKE_LEFT ? -1 : 1,
								  view->width),
						false };
		break;
	case KEYSTROKE_REVERSE:
		view->order.reversed ^= view->place == PLACE_TABLE;
		break;
	case KEYSTROKE_DETAIL:
		if (view->place == PLACE_TABLE)
			select_entry(view, board, view->selected);
		toggle(view, board->entries.len ? PLACE_DETAIL : PLACE_TABLE);
		break;
	case KEYSTROKE_FINDINGS:
		toggle(view, PLACE_FINDINGS);
		break;
	case KEYSTROKE_HELP:
		toggle(view, PLACE_HELP);
		break;
	case KEYSTROKE_BACK:
		view->place = PLACE_TABLE;
		break;
	case KEYSTROKE_FREEZE:
		view->frozen = !view->frozen;
		break;
	default:
		break;
	}
}

/* ---- Layout ---- */

static void write_jobs(struct page *page, const struct board *board)
{
	if (board->job_count > 1) {
		page_add(page, STYLE_TITLE, "  %zu jobs", board->job_count);
		return;
	}
	vec_for_each (entry, &board->entries) {
		if (entry->has_job_id) {
			page_add(page, STYLE_TITLE, "  job %s", entry->job);
			return;
		}
	}
}

static void write_title(struct page *page, const struct view *view, const struct board *board)
{
	const struct reading *change = &board->change;
	struct row overhead = reading_overhead(change);
	time_t seconds = change->wall_ns / NS_PER_SEC;
	char clock[16];
	struct tm local;

	strftime(clock, sizeof(clock), "%T", localtime_r(&seconds, &local));
	page_line(page, STYLE_TITLE, " ncclbpf top  %s  ", clock);
	if (view->frozen) {
		page_add(page, STYLE_ALARM, "FROZEN");
		page_add(page, STYLE_PLAIN, "  ");
	}
	page_add(page, STYLE_TITLE, "%s", host_name());
	write_jobs(page, board);
	page_blank(page);
	if (!overhead.seen[TOTAL_LIFETIME])
		return;
	page_add(page, STYLE_PLAIN, " Last %.1f s: probes cost %.2f %%", 1e-9 * change->elapsed_ns,
		 100.0 * overhead.seen[TOTAL_COST] / overhead.seen[TOTAL_LIFETIME]);
	if (change->budget > 0)
		page_add(page, STYLE_PLAIN, " (budget %g %%)", 100 * change->budget);
	else
		page_add(page, STYLE_PLAIN, " (no budget)");
	page_add(page, overhead.seen[TOTAL_LOST] ? STYLE_WARNING : STYLE_PLAIN,
		 ", %" PRIu64 " events lost", overhead.seen[TOTAL_LOST]);
}

static void write_nothing(struct page *page, const struct board *board)
{
	page_paragraph(
		page, STYLE_TITLE, " ",
		board->latest.rows.len
			? "The traced libraries have no ranks or thread states to show; `ncclbpf attach` prints their counters."
		: board->had_entries
			? "Nothing is being traced: the ranks that were here have ended."
			: "Nothing is being traced: no process here has loaded NCCL yet.");
	page_paragraph(
		page, STYLE_PLAIN, " ",
		"New ranks appear as they start. `ncclbpf list` shows what is on this node.");
}

/* Under the table, or with `whole` on a page of their own. */
static void write_report(struct page *page, const struct board *board, const message_list *messages,
			 bool whole)
{
	bool any = whole ? write_findings(page, board, NULL) : write_headlines(page, board);

	if (!any && board->entries.len)
		page_line(page, STYLE_PLAIN, " No finding in the last %.0f s.",
			  MAX(1e-9 * board->judged.elapsed_ns, 1));
	write_notes(page, board, NULL);
	for (size_t i = whole || !messages->len ? 0 : messages->len - 1; i < messages->len; i++)
		page_paragraph(page, STYLE_PLAIN, " ", messages->items[i]);
}

/* The table has what it needs of the room, but leaves the report up to a third. */
static void write_table(struct page *page, struct view *view, const struct board *board, int room,
			int report_lines)
{
	size_t count = board->entries.len;
	size_t shown = MAX(room - TABLE_HEADER_LINES - 1 - MIN(report_lines, room / 3), 1);
	const struct board_entry *selected = find_selected(view, board);

	/* Until a key has chosen a rank, the selection stays at the top. */
	if (view->library)
		select_entry(view, board,
			     selected ? (size_t)(selected - board->entries.items) : view->selected);
	shown = MIN(shown, count);
	view->page_lines = shown;
	view->first_entry = MIN(MIN(view->first_entry, view->selected), count - shown);
	if (view->selected >= view->first_entry + shown)
		view->first_entry = view->selected + 1 - shown;

	table_header(page, board, view->order);
	for (size_t i = view->first_entry; i < view->first_entry + shown; i++)
		table_line(page, board, &board->entries.items[i], i == view->selected);
	page_line(page, STYLE_PLAIN, " ");
	add_bar_legend(page);
	if (shown < count)
		page_add(page, STYLE_TITLE, "rows %zu-%zu of %zu", view->first_entry + 1,
			 view->first_entry + shown, count);
}

static void lay_out_table(struct page *page, struct view *view, const struct board *board,
			  const message_list *messages, int end)
{
	struct page report = { .width = page->width };

	page_blank(&report);
	write_report(&report, board, messages, false);
	if (board->entries.len)
		write_table(page, view, board, end - TITLE_LINES, report.lines.len);
	else
		write_nothing(page, board);

	size_t room = MAX(end - (int)page->lines.len, 0);
	if (report.lines.len <= room) {
		page_move(page, &report, 0, room);
	} else if (room) {
		page_move(page, &report, 1, room - 1);
		if (report.lines.len > room + 1)
			page_line(page, STYLE_TITLE, " ... f shows the rest");
		else
			page_move(page, &report, room, 1);
	}
	page_free(&report);
}

/* Returns how many lines are left below. */
static size_t lay_out_text(struct page *page, struct view *view, const struct board *board,
			   const message_list *messages, int end)
{
	struct page text = { .width = page->width };
	const struct board_entry *entry = find_selected(view, board);
	size_t room = view->page_lines = MAX(end - TITLE_LINES, 1);

	page_blank(&text);
	if (view->place == PLACE_HELP)
		write_help(&text);
	else if (view->place == PLACE_FINDINGS)
		write_report(&text, board, messages, true);
	else if (entry)
		write_detail(&text, board, entry);
	else
		page_line(&text, STYLE_PLAIN, " This rank has ended.");

	size_t hidden = text.lines.len - MIN(text.lines.len, room);
	view->first_line = MIN(view->first_line, hidden);
	page_move(page, &text, view->first_line, room);
	page_free(&text);
	return hidden - view->first_line;
}

void view_lay_out(struct view *view, struct board *board, const message_list *messages, int width,
		  int height, struct page *page)
{
	struct page body = { .width = width };
	int end = MAX(height - FOOTER_LINES, 0);
	char *footer;

	view->width = width;
	table_sort(board, view->order);
	write_title(&body, view, board);
	if (view->place == PLACE_TABLE) {
		lay_out_table(&body, view, board, messages, end);
		footer = xasprintf("q quit  ? help  Enter detail  f findings  < > sort: %s",
				   table_order_name(view->order).text);
	} else {
		size_t below = lay_out_text(&body, view, board, messages, end);

		footer = xasprintf(
			"q quit  Esc back%s",
			below ? text_label("  Down: %zu more line%s", below, plural(below)).text
			      : "");
	}
	*page = (struct page){ .width = width };
	page_move(page, &body, 0, end);
	while ((int)page->lines.len < end)
		page_blank(page);
	page_line(page, STYLE_HEADER, " %-*s", width, footer);
	page_free(&body);
	free(footer);
}
