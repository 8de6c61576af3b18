/* A report for people. Every list is cut short, so that it fits a screen however large the job. */
#include "base/text.h"
#include "model/note_owners.h"
#include "views/omissions.h"
#include "views/report.h"
#include "views/summary.h"
#include <inttypes.h>
#include <string.h>

enum {
	MAX_TAGGED = 2, /* lines for one counter */
	MAX_OUTLIERS = 4,
	MAX_FINDINGS = 2,
	MAX_NOTES = 2,
	MAX_NAMES = 3,
	MAX_RANGES = 6,
};

static struct label counted(size_t count, const char *noun)
{
	const char *ending = count != 1 && noun[strlen(noun) - 1] == 's' ? "es" : plural(count);

	return text_label("%s %s%s", text_grouped(count, 0).text, noun, ending);
}

/* A new string: "n1, n2, n3 and 5 more". */
static char *list_names(const name_list *names)
{
	char *text = xstrdup("");

	for (size_t i = 0; i < MIN(names->len, MAX_NAMES + 1); i++) {
		char *longer = i == MAX_NAMES ? xasprintf("%s and %zu more", text, names->len - i)
					      : xasprintf("%s%s%.40s", text, i ? ", " : "",
							  names->items[i]);
		free(text);
		text = longer;
	}
	return text;
}

static void print_paragraph(FILE *stream, const char *lead, char *text)
{
	print_wrapped(stream, lead, text);
	free(text);
}

static void print_heading(FILE *stream, const struct report *report)
{
	VEC(struct label) versions = { 0 };
	name_list names = { 0 };

	vec_for_each (row, &report->reading.rows) {
		if (row->type == &library_rows)
			*vec_push(&versions) = text_label("%s%s%s", row->library->type->name,
							  *row->library->version ? " " : "",
							  row->library->version);
	}
	vec_for_each (version, &versions)
		*vec_push(&names) = version->text;
	names_sort(&names);

	char *libraries = list_names(&names), *jobs = list_names(&report->jobs);
	const char *noun = !report->jobs.len ? "" : report->jobs.len == 1 ? ", job " : ", jobs ";
	struct label subjects = report->ranks ? counted(report->ranks, "rank")
					      : counted(report->processes, "process");

	fputc('\n', stream);
	print_paragraph(stream, " ",
			xasprintf("%s%s%s, %s on %s%s%s%s:", libraries, noun, jobs, subjects.text,
				  counted(report->hosts, "host").text, report->comms ? ", " : "",
				  report->comms ? counted(report->comms, "communicator").text : "",
				  numbering_remark(report->rank_source).text));
	fputc('\n', stream);
	free(libraries);
	free(jobs);
	vec_free(&names);
	vec_free(&versions);
}

static size_t place_of(const struct counter *counter)
{
	size_t place = 0;

	while (row_types()[place] != counter->type)
		place++;
	return place << 16 | (counter - counter->type->counters);
}

static int compare_figures(const void *a, const void *b)
{
	const struct figure *left = a, *right = b;

	return COMPARE(place_of(left->counter), place_of(right->counter)) ?: COMPARE(right->value, left->value) ?: COMPARE(right->real, left->real);
}

/* Keeps the largest of each counter's figures, and returns how many it dropped. */
static size_t keep_largest(struct figures *figures)
{
	size_t kept = 0, count = figures->list.len;

	vec_sort(&figures->list, compare_figures);
	vec_for_each (figure, &figures->list) {
		if (kept < MAX_TAGGED ||
		    figures->list.items[kept - MAX_TAGGED].counter != figure->counter)
			figures->list.items[kept++] = *figure;
	}
	figures->list.len = kept;
	return count - kept;
}

static void print_totals(FILE *stream, const struct report *report,
			 const struct selection *selection)
{
	struct figure_options options = { .selection = *selection, .brief = true };

	struct figures figures;
	size_t dropped = 0, kept = 0;

	figures_make(&figures, &report->reading, &options);
	if (!selection->named.len) {
		vec_for_each (figure, &figures.list) {
			if (figure->counter->usual)
				figures.list.items[kept++] = *figure;
		}
		figures.list.len = kept;
		omit_empty_figures(&figures);
		dropped = keep_largest(&figures);
	}
	print_figure_lines(&(struct summary){ stream, &report->reading, .figures = &figures },
			   false);
	if (dropped)
		fprintf(stream, "%24sand %s; -e '*' shows all\n", "",
			counted(dropped, "smaller line").text);
	figures_free(&figures);
}

static void print_outliers(FILE *stream, const struct report *report)
{
	for (size_t i = 0; i < MIN(report->outliers.len, MAX_OUTLIERS); i++) {
		const struct outlier *outlier = &report->outliers.items[i];

		fprintf(stream, " outlier: %s: %s %s %s, median %s\n",
			rank_phrase(&outlier->who).text, outlier->spread->name,
			text_grouped(outlier->value, 1).text, outlier->spread->unit,
			text_grouped(outlier->median, 1).text);
	}
	if (report->outliers.len > MAX_OUTLIERS)
		fprintf(stream, "          and %s more, which -j lists\n",
			text_grouped(report->outliers.len - MAX_OUTLIERS, 0).text);
}

static void print_spreads(FILE *stream, const struct report *report)
{
	bool headed = false;

	for (const struct spread *spread = report->spreads; spread < report->spreads + SPREAD_COUNT;
	     spread++) {
		/* A line of zeros tells no rank from another. */
		if (spread->ranks < 2 || spread->max < 0.05)
			continue;
		if (!headed)
			fprintf(stream, " %-22s%12s%12s%12s\n", "across ranks", "least", "median",
				"most");
		headed = true;
		fprintf(stream, "   %-15s%-5s%12s%12s%12s", spread->name, spread->unit,
			text_grouped(spread->min, 1).text, text_grouped(spread->median, 1).text,
			text_grouped(spread->max, 1).text);
		if (spread->ranks < report->ranks)
			fprintf(stream, "  (of %s)", counted(spread->ranks, "rank").text);
		fputc('\n', stream);
	}
	if (headed)
		fputc('\n', stream);
}

/* One slow process is late in each of its communicators, and starves each of its proxies. */
static bool is_repeat(const finding_list *shown, const struct finding *finding)
{
	vec_for_each (other, shown) {
		const struct rank_id *a = finding->culprits.listed.items,
				     *b = other->culprits.listed.items;

		if (finding->culprits.listed.len == 1 && other->culprits.listed.len == 1 &&
		    finding->kind == other->kind && !strcmp(a->host, b->host) && a->pid == b->pid &&
		    a->gpu == b->gpu)
			return true;
	}
	return false;
}

/* Whether its words say what its ranks are numbers of: the trainer's, or a named group's. */
static bool has_named_numbers(const struct finding *finding)
{
	const struct rank_list *ranks =
		finding->candidates.count ? &finding->candidates : &finding->culprits;
	bool all = ranks->listed.len;

	vec_for_each (who, &ranks->listed)
		all &= who->global_rank != NOT_KNOWN || who->group;
	return all;
}

static void print_first_findings(FILE *stream, const struct report *report)
{
	finding_list shown = { 0 };
	name_list others = { 0 };

	vec_for_each (finding, &report->findings) {
		if (shown.len == MAX_FINDINGS || is_repeat(&shown, finding)) {
			*vec_push(&others) = finding_name(finding->kind);
			continue;
		}
		struct label comm = text_label(" Ranks are those of communicator %08" PRIx64 ".",
					       finding->comm >> 32);
		struct finding *copy = vec_push(&shown);

		*copy = *finding;
		copy->summary =
			xasprintf("%s%s", finding->summary,
				  finding->comm && report->comms > 1 && !has_named_numbers(finding)
					  ? comm.text
					  : "");
	}
	print_findings(stream, &shown);
	if (others.len) {
		struct label count = counted(others.len, "more finding");

		names_sort(&others);
		char *kinds = list_names(&others);
		fprintf(stream, " and %s (%s), which -j lists\n\n", count.text, kinds);
		free(kinds);
	}
	vec_for_each (finding, &shown)
		free(finding->summary);
	vec_free(&shown);
	vec_free(&others);
}

static void print_gaps(FILE *stream, const struct report *report)
{
	const struct gap *gap = report->gaps.items;
	char ranges[(MAX_RANGES + 1) * sizeof(struct label)] = "", *end = ranges;

	for (size_t i = 0; i < MIN(gap->ranges.len, MAX_RANGES); i++) {
		const struct rank_range *range = &gap->ranges.items[i];

		end = stpcpy(end, text_label(i ? ",%d" : "%d", range->first).text);
		if (range->last > range->first)
			end = stpcpy(end, text_label("-%d", range->last).text);
	}
	struct label others =
		text_label("; and ranks of %s", counted(report->gaps.len - 1, "other").text);
	print_paragraph(stream, " missing: ",
			xasprintf("%s of %s in %s: %s%s%s", text_grouped(gap->missing, 0).text,
				  counted(gap->size, "rank").text,
				  (gap->group ? phrase("group %s%s", gap->group,
						       gap->is_global ? "" : ", by its own numbers")
					      : phrase("communicator %08" PRIx64, gap->comm >> 32))
					  .text,
				  ranges, gap->ranges.len > MAX_RANGES ? ",..." : "",
				  report->gaps.len > 1 ? others.text : ""));
}

static void print_hosts(FILE *stream, const name_list *hosts, const char *what)
{
	char *names = list_names(hosts);

	if (hosts->len)
		print_paragraph(stream, " missing: ", xasprintf("%s: %s", what, names));
	free(names);
}

static void print_missing(FILE *stream, const struct report *report, const struct input *input)
{
	name_list failed = { 0 };

	if (report->gaps.len)
		print_gaps(stream, report);
	vec_for_each (failure, &input->failed)
		*vec_push(&failed) = failure->host;
	print_hosts(stream, &failed, "hosts that failed");
	print_hosts(stream, &report->incomplete, "output cut short, so the totals are too low");
	vec_free(&failed);
}

static void print_node_notes(FILE *stream, const struct report *report)
{
	for (size_t i = 0; i < MIN(report->notes.len, MAX_NOTES); i++) {
		const struct shared_note *note = &report->notes.items[i];
		pid_t pid = note->first->pid;
		struct label others = text_label(", and likewise %s",
						 counted(note->hosts - 1, "other host").text);

		print_paragraph(
			stream, " note: ",
			xasprintf("%s%s%s: %s", note->first_host,
				  pid ? phrase(" %s",
					       note_owners_phrase(note->first_reading, &pid, 1, 1)
						       .text)
						  .text
				      : "",
				  note->hosts > 1 ? others.text : "", note->first->text));
	}
	if (report->notes.len > MAX_NOTES)
		fprintf(stream, "       and %zu more, which -j lists\n",
			report->notes.len - MAX_NOTES);
}

void report_print_text(FILE *stream, const struct report *report,
		       const struct comparison *comparison, const struct input *input,
		       const struct selection *selection)
{
	print_heading(stream, report);
	if (comparison)
		comparison_print_text(stream, comparison);
	print_first_findings(stream, report);
	print_totals(stream, report, selection);
	print_elapsed(stream, &report->reading);
	print_outliers(stream, report);
	print_spreads(stream, report);
	print_missing(stream, report, input);
	vec_for_each (note, &report->reading.notes)
		print_wrapped(stream, " note: ", note->text);
	print_node_notes(stream, report);
}
