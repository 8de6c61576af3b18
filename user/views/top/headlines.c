#include "views/top/headlines.h"
#include "model/nccl.h"
#include "views/top/values.h"
#include <inttypes.h>

enum { MAX_RANGES = 2 };

struct phrase entries_phrase(const struct board *board, const entry_list *entries)
{
	const struct board_entry *first = entries->items[0];
	int *ranks = xcalloc(entries->len, sizeof(int)), *pids = xcalloc(entries->len, sizeof(int));
	size_t known = 0;

	for (size_t i = 0; i < entries->len; i++) {
		pids[i] = entries->items[i]->library->who.pid;
		if (entries->items[i]->rank >= 0)
			ranks[known++] = entries->items[i]->rank;
	}

	char *rank_ranges = text_ranges(ranks, known, MAX_RANGES);
	char *pid_ranges = text_ranges(pids, entries->len, MAX_RANGES);
	struct phrase place =
		board->job_count > 1 && first->has_job_id
			? phrase("job %.*s, pid %s", MAX_JOB_WIDTH, first->job, pid_ranges)
			: phrase("pid %s", pid_ranges);
	struct phrase whole =
		known ? phrase("rank%s %s (%s)", plural(known), rank_ranges, place.text) : place;

	free(rank_ranges);
	free(pid_ranges);
	free(ranks);
	free(pids);
	return whole;
}

entry_list entries_named(const struct board *board, const struct finding *finding)
{
	entry_list named = { 0 };

	vec_for_each (entry, &board->entries) {
		if (entry_is_named(entry, finding))
			*vec_push(&named) = entry;
	}
	return named;
}

entry_list entries_stuck_with(const struct board *board, const struct board_entry *first)
{
	entry_list stuck = { 0 };

	vec_for_each (entry, &board->entries) {
		if (!proxy_is_stuck(&entry->threads) || strcmp(entry->job, first->job) != 0)
			continue;
		if (!stuck.len && entry != first)
			break;
		*vec_push(&stuck) = entry;
	}
	return stuck;
}

uint64_t entries_stuck_ns(const entry_list *entries)
{
	uint64_t longest = 0;

	vec_for_each (entry, entries)
		longest = MAX(longest, (*entry)->threads.stuck_ns);
	return longest;
}

static void write_headline(struct page *page, const char *text)
{
	char cut[sizeof(struct phrase)];
	size_t room = MIN((size_t)MAX(page->width - (int)strlen(" ! "), 4), sizeof(cut) - 1);
	bool fits = strlen(text) <= room;

	text_clean_into(cut, 1 + (fits ? room : room - strlen("...")), text);
	page_line(page, STYLE_WARNING, " ! %s%s", cut, fits ? "" : "...");
}

/* A finding that names no row, or is of another kind, has the start of its summary. */
static struct phrase headline_of(const struct board *board, const struct finding *finding,
				 const entry_list *named)
{
	static const char *const causes[] = { "", "CPU ", "GPU " };
	const struct slow_link_evidence *link = &finding->slow_link;

	if (finding->kind == FINDING_SLOW_LINK)
		return phrase("A slow link: rank %d (pid %d) to %s on %s, %.1f times as slow",
			      leading_rank(&link->from), link->from.pid,
			      link->to.rank == NOT_KNOWN
				      ? "many"
				      : text_label("%d", leading_rank(&link->to)).text,
			      link->sender->adapter, link->slowness);
	if (!named->len)
		return phrase("%s", finding->summary);

	struct phrase who = entries_phrase(board, named);
	const struct starvation_evidence *starved = &finding->starvation;

	if (finding->kind == FINDING_STRAGGLER && finding->straggler.rotating)
		return phrase("The straggler rotates among %s", who.text);
	if (finding->kind == FINDING_STRAGGLER && finding->candidates.count)
		return phrase("A straggler: %s or an NVLink neighbour", who.text);
	if (finding->kind == FINDING_STRAGGLER)
		return phrase("A straggler: %s, %s%s late; others wait %.0f %%", who.text,
			      causes[finding->straggler.cause],
			      text_duration(finding->straggler.delay_ns).text,
			      100 * finding->straggler.share);
	if (finding->kind == FINDING_PAUSE)
		return phrase("A pause: %s%s, for %s", who.text,
			      finding->candidates.count ? " or a neighbour" : "",
			      text_duration(finding->straggler.longest_ns).text);
	if (finding->kind == FINDING_PROXY_STARVED)
		return phrase("Starved: %s, whose proxy waits %.0f %% for a CPU", who.text,
			      MIN(100, 100.0 * starved->runnable_ns / starved->time_ns));
	if (finding->kind == FINDING_CALL_MISMATCH)
		return phrase("A mismatch: %s, in %s number %" PRIu64, who.text,
			      nccl_function_name(finding->mismatch.function),
			      finding->mismatch.sequence);
	return phrase("%s: %s", who.text, finding->summary);
}

/* One slow process is late in each of its communicators, and starves each of its proxies. */
static bool is_repeat(const struct finding *finding, const entry_list *named, struct hashmap *said)
{
	uint64_t key = scramble(finding->kind);

	vec_for_each (entry, named)
		key = scramble(key ^ (uintptr_t)*entry);
	return named->len && !hashmap_add(said, KEY(key));
}

bool write_headlines(struct page *page, const struct board *board)
{
	struct hashmap said = { 0 };
	size_t lines_before = page->lines.len;

	vec_for_each (entry, &board->entries) {
		entry_list stuck = entries_stuck_with(board, entry);

		if (stuck.len)
			write_headline(page, phrase("Stuck for %s: %s; run `ncclbpf diagnose`",
						    spell_age(entries_stuck_ns(&stuck)).text,
						    entries_phrase(board, &stuck).text)
						     .text);
		vec_free(&stuck);
	}
	vec_for_each (finding, &board->findings) {
		entry_list named = entries_named(board, finding);

		if (!is_repeat(finding, &named, &said))
			write_headline(page, headline_of(board, finding, &named).text);
		vec_free(&named);
	}
	hashmap_free(&said, NULL);
	return page->lines.len > lines_before;
}
