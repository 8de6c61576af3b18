#include "views/top/texts.h"
#include "model/nccl.h"
#include "model/note_owners.h"
#include "model/row_type.h"
#include "views/top/headlines.h"
#include "views/top/values.h"
#include <inttypes.h>
#include <math.h>
#include <string.h>

/* ---- Findings and notes ---- */

static void write_stuck(struct page *page, const struct board *board, const entry_list *stuck)
{
	char *text = xasprintf(
		"Network operations of %s have not moved for %s. A stuck rank may only be waiting for another: `ncclbpf diagnose` names the cause.",
		entries_phrase(board, stuck).text, spell_age(entries_stuck_ns(stuck)).text);

	page_paragraph(page, STYLE_WARNING, " ! ", text);
	free(text);
}

static void write_finding(struct page *page, const struct board *board,
			  const struct finding *finding)
{
	entry_list named = entries_named(board, finding);
	char *text = board->job_count > 1 && named.len && named.items[0]->has_job_id
			     ? xasprintf("Job %s: %s", named.items[0]->job, finding->summary)
			     : xstrdup(finding->summary);

	page_paragraph(page, STYLE_WARNING, " ! ", text);
	page_paragraph(page, STYLE_PLAIN, "   ", finding->advice ?: "");
	free(text);
	vec_free(&named);
}

bool write_findings(struct page *page, const struct board *board, const struct board_entry *entry)
{
	size_t lines_before = page->lines.len;

	if (entry && proxy_is_stuck(&entry->threads))
		write_stuck(page, board, &(entry_list){ .items = &entry, .len = 1 });
	for (size_t i = 0; !entry && i < board->entries.len; i++) {
		entry_list stuck = entries_stuck_with(board, &board->entries.items[i]);

		if (stuck.len)
			write_stuck(page, board, &stuck);
		vec_free(&stuck);
	}
	vec_for_each (finding, &board->findings) {
		if (!entry || entry_is_named(entry, finding))
			write_finding(page, board, finding);
	}
	return page->lines.len > lines_before;
}

/* Each text once, after the pids that it is about. */
void write_notes(struct page *page, const struct board *board, const struct board_entry *entry)
{
	const struct reading *judged = &board->judged;

	vec_for_each (note, &judged->notes) {
		VEC(int) pids = { 0 };
		bool wanted = !entry || !note->pid, first = true;

		if (!strcmp(note->code, "stuck")) /* the findings have said it */
			continue;
		vec_for_each (same, &judged->notes) {
			if (strcmp(same->text, note->text) != 0)
				continue;
			first &= same >= note;
			wanted |= entry && same->pid == entry->library->who.pid;
			if (same->pid && !entry)
				*vec_push(&pids) = same->pid;
		}
		struct phrase who = note_owners_phrase(judged, pids.items, pids.len, 4);
		char *text = pids.len ? xasprintf("%s: %s", who.text, note->text) : NULL;
		if (wanted && first)
			page_paragraph(page, STYLE_PLAIN, " - ", text ? text : note->text);
		free(text);
		vec_free(&pids);
	}
}

/* ---- One rank ---- */

/* For a column of 12. */
static struct label spell_comm(const struct rank_id *who)
{
	struct label name = text_label("-");

	if (who->comm)
		text_clean_into(name.text, 12 + 1, comm_name_of(who).text);
	return name;
}

static struct label spell_index(int index)
{
	return spell_number(index < 0 ? NAN : (double)index);
}

static struct label spell_duration(double ns)
{
	return isnan(ns) ? text_label("-") : text_duration(ns);
}

static void write_rank(struct page *page, const struct row *row, uint64_t elapsed_ns)
{
	double launched = (double)row->seen[TOTAL_LAUNCHED] * NS_PER_SEC / MAX(elapsed_ns, 1);

	page_line(page, STYLE_PLAIN, " %016" PRIx64 " %5d %6d %6s %11s", row->who.comm,
		  row->who.rank, row->comm_size,
		  spell_index(row->comm_nodes ? row->comm_nodes : -1).text,
		  spell_rate(row->seen[TOTAL_SAMPLES] ? launched : NAN).text);
	if (row->who.group)
		page_add(page, STYLE_PLAIN, "  %s", row->who.group);
}

static void write_thread(struct page *page, const struct row *row, UNUSED uint64_t elapsed_ns)
{
	static const char *const states[] = { "proxy.active", "proxy.idle", "proxy.sleep" };

	page_line(page, STYLE_PLAIN, " %7d %-12s ", row->tid, spell_comm(&row->who).text);
	add_bar(page, row, 10);
	for (size_t i = 0; i < ARRAY_LEN(states); i++)
		page_add(page, STYLE_PLAIN, " %6s",
			 spell_percent(share_of(states[i], row, TOTAL_LIFETIME)).text);
	page_add(page, STYLE_PLAIN, " %7s %6s %4s ",
		 spell_percent(share_of("sched.on-cpu", row, TOTAL_ACCOUNTED)).text,
		 spell_percent(share_of("sched.runnable", row, TOTAL_ACCOUNTED)).text,
		 spell_index(row->allowed_cpus ? row->allowed_cpus : -1).text);
	if (proxy_is_stuck(row))
		page_add(page, STYLE_ALARM, "STUCK %s", spell_age(row->stuck_ns).text);
}

static void write_calls(struct page *page, const struct row *row, uint64_t elapsed_ns)
{
	double each = value_of("coll.bytes", row) / value_of("coll.calls", row);

	page_line(page, STYLE_PLAIN, " %-17s %-10s %-12s %7s %7s %10s",
		  collective_name(row->tags[CALL_OP]), nccl_type_name(row->tags[CALL_DATATYPE]),
		  spell_comm(&row->who).text,
		  spell_rate(rate_of("coll.calls", row, elapsed_ns)).text,
		  spell_rate(rate_of("coll.bytes", row, elapsed_ns)).text,
		  isfinite(each) ? text_bytes(each).text : "-");
}

static void write_peer(struct page *page, const struct row *row, uint64_t elapsed_ns)
{
	struct label how = text_label("%s %s", nccl_algorithm_name(row->tags[PEER_ALGORITHM]),
				      nccl_protocol_name(row->tags[PEER_PROTOCOL]));

	page_line(page, STYLE_PLAIN, " %-4s %5s %-12s %-16s %5s %7s %10s %10s",
		  row->tags[PEER_DIRECTION] ? "send" : "recv",
		  spell_index(row->tags[PEER_RANK]).text, spell_comm(&row->who).text, how.text,
		  spell_rate(rate_of("net.ops", row, elapsed_ns)).text,
		  spell_rate(rate_of("net.bytes", row, elapsed_ns)).text,
		  spell_duration(value_of("net.duration-median", row)).text,
		  spell_duration(value_of("net.duration-p99", row)).text);
}

static const struct detail_section {
	const struct row_type *type; /* proxy_rows for any thread with states */
	void (*write)(struct page *page, const struct row *row, uint64_t elapsed_ns);
	const char *header, *if_none;
} sections[] = {
	{ &rank_rows, write_rank, " COMMUNICATOR      RANK  RANKS  NODES  LAUNCHED/s  GROUP",
	  "No communicator was found." },
	{ &proxy_rows, write_thread,
	  "  THREAD COMM         STATES       ACT%  IDLE% SLEEP% ON-CPU% WAITS% CPUS",
	  "No proxy thread was seen: no communicator has used the network." },
	{ &call_rows, write_calls,
	  " CALL              TYPE       COMM         CALLS/s BYTES/s       EACH",
	  "No call was seen." },
	{ &peer_rows, write_peer,
	  " WAY   PEER COMM         ALGORITHM        OPS/s BYTES/s     MEDIAN        P99",
	  "No network operation was seen to finish." },
};

static void write_section(struct page *page, const struct board *board,
			  const struct board_entry *entry, const struct detail_section *section)
{
	bool any = false;

	vec_for_each (row, &entry->rows) {
		if (((*row)->type->has_states ? &proxy_rows : (*row)->type) != section->type)
			continue;
		if (!any) {
			page_blank(page);
			page_line(page, STYLE_HEADER, "%-*s", page->width, section->header);
		}
		section->write(page, *row, board->change.elapsed_ns);
		any = true;
	}
	if (any && section->type == &peer_rows)
		page_paragraph(
			page, STYLE_PLAIN, " ",
			"A duration includes waiting for earlier operations, the GPU and the peer.");
	if (!any && entry->library->library->type->has_ranks) {
		page_blank(page);
		page_paragraph(page, STYLE_PLAIN, " ", section->if_none);
	}
}

void write_detail(struct page *page, const struct board *board, const struct board_entry *entry)
{
	const struct row *library = entry->library;

	page_line(page, STYLE_TITLE, " ");
	if (library->who.rank_source)
		page_add(page, STYLE_TITLE, "Rank %d by %s, ", entry->rank,
			 rank_source_text(library->who.rank_source));
	else if (entry->rank >= 0)
		page_add(page, STYLE_TITLE, "Rank %d, ", entry->rank);
	page_add(page, STYLE_TITLE, "pid %d, ", library->who.pid);
	if (entry->gpu >= 0)
		page_add(page, STYLE_TITLE, "GPU %d, ", entry->gpu);
	page_add(page, STYLE_TITLE, "%s %s", library->library->type->name,
		 library->library->version);
	if (entry->has_job_id)
		page_add(page, STYLE_TITLE, ", job %s", entry->job);
	if (library->ended) {
		page_line(page, STYLE_PLAIN, " It has ended.");
		return;
	}
	write_findings(page, board, entry);
	for (size_t i = 0; i < ARRAY_LEN(sections); i++)
		write_section(page, board, entry, &sections[i]);
	page_blank(page);
	write_notes(page, board, entry);
}

/* ---- Help ---- */

static const char *const help[][2] = {
	{ "Keys" },
	{ "Up Down", "Select a rank, or scroll; also k j, PgUp PgDn, Home End" },
	{ "Enter", "The selected rank's communicators, threads, calls and peers" },
	{ "Left Right", "Sort by another column; also < >. r reverses the order" },
	{ "f", "All findings with advice, notes and messages" },
	{ "Space", "Freeze the figures, or let them go on" },
	{ "Esc, q", "Back to the table; quit" },
	{ "Columns, over the last refresh; - is a figure that could not be seen" },
	{ "JOB", "With several jobs: its id, or else the lowest pid of its ranks" },
	{ "STATES",
	  "The proxy threads' time: # active, + append (taking new work), = idle (spinning without progress), . sleep, ? unknown" },
	{ "ACT%", "The active part of that time" },
	{ "CALLS BYTES", "Collective, send and receive calls, and their payload" },
	{ "OPS NET", "Network operations finished, and their payload" },
	{ "WAIT GPU NET", "Idle for its own GPU; for a peer or the network (sampled)" },
	{ "WAIT CPU", "Ready to run and without a CPU, in the worst thread" },
	{ "COV%", "How long the probes were in. Under 100, figures are estimates" },
	{ "Status, over the last 10 seconds" },
	{ "MISMATCH", "Passed another count or type than other ranks did, at any time" },
	{ "STUCK", "Has network operations, and none has moved for this long" },
	{ "STRAGGLER", "Comes late to collectives, and the others wait" },
	{ "CANDIDATE", "It or an NVLink neighbour does, and nothing shows which" },
	{ "SLOW-LINK", "Is at an end of a link that is slower than its peers" },
	{ "PAUSED", "Kept the others waiting once, for long" },
	{ "STARVED", "Its proxy waits for a CPU" },
	{ "ended", "Its process has exited" },
	{ "perturbed", "The probes took over 5 % of a thread while they were in" },
};

void write_help(struct page *page)
{
	for (size_t i = 0; i < ARRAY_LEN(help); i++) {
		if (help[i][1])
			page_paragraph(page, STYLE_PLAIN, text_label("   %-14s", help[i][0]).text,
				       help[i][1]);
		else
			page_paragraph(page, STYLE_TITLE, " ", help[i][0]);
	}
}
