/* The summary for people, laid out as `perf stat` does: value, unit, name, # and a remark. */

#include "base/text.h"
#include "model/nccl_rows.h"
#include "views/omissions.h"
#include "views/summary.h"
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MAX_NAMED = 4, MAX_DISTINCT = 4096 };

/* A few distinct things, for the heading. */
typedef VEC(struct label) label_set;

static void add_distinct(label_set *set, struct label label)
{
	vec_for_each (known, set) {
		if (!strcmp(known->text, label.text))
			return;
	}
	if (set->len < MAX_DISTINCT)
		*vec_push(set) = label;
}

/* ", job 8812", ", jobs 1, 2 and 3" or ", 9 jobs". */
static void print_set(FILE *stream, const char *noun, const label_set *set)
{
	if (set->len > MAX_NAMED) {
		fprintf(stream, ", %zu %ss", set->len, noun);
		return;
	}
	vec_for_each (label, set) {
		if (label == set->items)
			fprintf(stream, ", %s%s %s", noun, plural(set->len), label->text);
		else
			fprintf(stream, "%s%s", label + 1 < set->items + set->len ? ", " : " and ",
				label->text);
	}
}

struct label numbering_remark(enum rank_source source)
{
	return source && source != RANK_FROM_GROUP
		       ? text_label("; ranks from %s", rank_source_text(source))
		       : (struct label){ "" };
}

static void print_heading(FILE *stream, const struct reading *reading)
{
	label_set libraries = { 0 }, jobs = { 0 }, comms = { 0 }, ranks = { 0 }, pids = { 0 };
	label_set groups = { 0 };
	enum rank_source source = RANK_FROM_NOTHING;

	vec_for_each (row, &reading->rows) {
		if (row->type == &library_rows) {
			const char *version = row->library->version;

			add_distinct(&libraries, text_label("%s%s%s", row->library->type->name,
							    *version ? " " : "", version));
			add_distinct(&pids, text_label("%d", row->who.pid));
			if (*job_name(&row->job))
				add_distinct(&jobs, text_label("%.12s", job_name(&row->job)));
		} else if (row->type ==
			   &rank_rows) { /* a process's communicators on one GPU are one rank */
			source = weaker_source(source, row->who.rank_source);
			/* A mesh has several groups of one name. */
			add_distinct(row->who.group ? &groups : &comms,
				     text_label("%s", comm_name_of(&row->who).text));
			add_distinct(&ranks, text_label("%d %d", row->who.pid, row->who.gpu));
		}
	}
	fputc('\n', stream);
	vec_for_each (library, &libraries)
		fprintf(stream, "%s%s", library == libraries.items ? " " : " and ", library->text);
	print_set(stream, "job", &jobs);
	if (ranks.len)
		fprintf(stream, ", %zu rank%s on %s", ranks.len, plural(ranks.len), host_name());
	else
		fprintf(stream, ", %zu process%s on %s", pids.len, pids.len == 1 ? "" : "es",
			host_name());
	print_set(stream, "group", &groups);
	print_set(stream, "communicator", &comms);
	fprintf(stream, "%s:\n\n", numbering_remark(source).text);
	vec_free(&groups);
	vec_free(&libraries);
	vec_free(&jobs);
	vec_free(&comms);
	vec_free(&ranks);
	vec_free(&pids);
}

/* A hardware counter's value, which can be of any size. */
static struct label real_text(double value)
{
	double size = fabs(value);

	if (size >= 1e13 || (size < 100 && value != round(value)))
		return text_label("%.6g", value);
	return text_grouped(value, value == round(value) ? 0 : 2);
}

static struct scaled scale_figure(const struct figure *figure)
{
	switch (figure->counter->unit) {
	case UNIT_NS:
		return scale_duration(figure->value);
	case UNIT_BYTES:
		return scale_bytes(figure->value);
	case UNIT_BYTES_PER_SECOND:
		return scale_bandwidth(figure->value);
	case UNIT_PERCENT:
		return (struct scaled){ figure->real, "%", .is_whole = false };
	default:
		return (struct scaled){ figure->value, "", .is_whole = true };
	}
}

static void print_value(FILE *stream, const struct figure *figure)
{
	struct scaled scaled = scale_figure(figure);
	struct label value = text_grouped(scaled.value, scaled.is_whole ? 0 : 2);

	if (figure->reason) {
		value = text_label(figure->unsupported ? "<not supported>" : "<not counted>");
		scaled.unit = "";
	} else if (figure->is_real && figure->counter->unit != UNIT_PERCENT) {
		value = real_text(figure->real);
	}
	fprintf(stream, "%18s %-4s ", value.text, scaled.unit);
}

static void print_share(FILE *stream, double part, double whole, const char *of_what)
{
	if (whole)
		fprintf(stream, "%5.1f %%%s", MIN(100, 100 * part / whole), of_what);
}

static void remark_on_time(FILE *stream, const struct figure *figure)
{
	const struct row *row = figure->row;
	uint64_t of = figure->counter->of;

	if (figure->counter->source == SOURCE_SAMPLES) {
		print_share(stream, figure->value,
			    row_sum(row, BIT(WAIT_GPU) | BIT(WAIT_NETWORK), false),
			    of == BIT(WAIT_GPU) ? " of waits: own GPU (sampled)"
						: " of waits: peer or network");
	} else if (figure->counter->source == SOURCE_SCHEDULER) {
		print_share(stream, figure->value, row->seen[TOTAL_ACCOUNTED],
			    of == BIT(RUNNABLE) ? " waiting for a CPU" : "");
		if (of == BIT(ON_CPU))
			fprintf(stream, ", may use %d CPU%s", row->allowed_cpus,
				plural(row->allowed_cpus));
		if (of == BIT(RUNNABLE) && row->seen[TOTAL_THROTTLED])
			fprintf(stream, ", %s throttled",
				text_duration(row->seen[TOTAL_THROTTLED]).text);
	} else if (row->type->has_states) {
		bool spins = of == BIT(IDLE) && row->type == &proxy_rows;

		print_share(stream, figure->value, row_sum(row, THREAD_TIME, false),
			    of == BIT(ACTIVE) ? " of thread time"
			    : spins	      ? " spinning without progress"
					      : "");
		if (of == BIT(SLEEP) && has_no_network_work(row))
			fputs(", with no network work", stream);
	}
}

static void remark_on_count(FILE *stream, const struct figure *figure, uint64_t elapsed_ns)
{
	const struct row *row = figure->row;
	uint64_t of = figure->counter->of;

	if (row->type == &call_rows && row->seen[TOTAL_SIZED])
		fprintf(stream, "%s each",
			text_bytes((double)row->seen[TOTAL_BYTES] / row->seen[TOTAL_SIZED]).text);
	else if (row->type != &peer_rows && of == BIT(COUNT) && row->seen[TOTAL_TIMED])
		fprintf(stream, "%s each",
			text_duration((double)row->seen[TOTAL_DURATION] / row->seen[TOTAL_TIMED])
				.text);
	else if (row->type == &peer_rows && row->seen[TOTAL_TIMED])
		fprintf(stream, "median %s, p99 %s, max %s",
			text_duration(row_duration_quantile(row, 0.5)).text,
			text_duration(row_duration_quantile(row, 0.99)).text,
			text_duration(row->max_ns).text);
	else if (of == BIT(PHASES) || (of == BIT(COUNT) && row->type == &proxy_rows))
		fprintf(stream, "%s%s each",
			text_duration((double)row_value(row, TOTAL_ACTIVE) / figure->value).text,
			of == BIT(COUNT) ? " active" : "");
	else if (row->type != &library_rows && !row->type->has_values)
		fprintf(stream, "%s /sec", text_grouped(1e9 * figure->value / elapsed_ns, 1).text);
}

static void print_remark(FILE *stream, const struct figure *figure, uint64_t elapsed_ns)
{
	const struct counter *counter = figure->counter;

	if (figure->reason && figure->remark)
		fprintf(stream, "%s: %s", figure->remark, figure->reason);
	else if (figure->reason || figure->remark)
		fputs(figure->reason ?: figure->remark, stream);
	else if (figure->up_to)
		fprintf(stream, "up to %s", text_bytes(figure->up_to).text);
	else if (counter->formula == FORMULA_VALUE_SUM)
		fprintf(stream, "%s values, from %s to %s",
			text_grouped(row_value(figure->row, TOTAL_COUNT), 0).text,
			real_text(figure->row->values.min).text,
			real_text(figure->row->values.max).text);
	else if (counter->formula != FORMULA_SUM)
		return;
	else if (counter->unit == UNIT_NS)
		remark_on_time(stream, figure);
	else if (figure->value && counter->unit == UNIT_BYTES)
		fputs(text_bandwidth(1e9 * figure->value / elapsed_ns).text, stream);
	else if (figure->value)
		remark_on_count(stream, figure, elapsed_ns);
}

/* The row's tags and the figure's remark, as a new string. */
static char *make_comment(const struct figure *figure, uint64_t elapsed_ns)
{
	struct tag tags[MAX_TAGS];
	size_t count = row_tags(figure->row, 0, tags), size;
	char *comment;
	FILE *stream = open_memstream(&comment, &size);

	if (!stream)
		return xstrdup("");
	for (size_t i = 0; i < count; i++) {
		if (tags[i].is_number)
			fprintf(stream, "%s ", tags[i].name);
		fprintf(stream, "%s%s", tags[i].value, i + 1 < count ? " " : ", ");
	}
	print_remark(stream, figure, MAX(elapsed_ns, 1));
	fclose(stream);
	if (size > 2 && !strcmp(comment + size - 2, ", "))
		comment[size - 2] = '\0';
	return comment;
}

static void print_owner(FILE *stream, const struct row *row, int comm_width)
{
	struct label owner = row->tid ? text_label("%d/%d", row->who.pid, row->tid)
				      : text_label("%d", row->who.pid);
	int number = leading_rank(&row->who);
	struct label rank = number < 0 ? (struct label){ 0 } : text_label("rank %d ", number);

	/* After a communicator, a number would read as that communicator's. */
	if (row->who.global_rank != NOT_KNOWN)
		fprintf(stream, " %-9s%-*s %-16s", rank.text, comm_width,
			comm_name_of(&row->who).text, owner.text);
	else
		fprintf(stream, " %-*s %-9s%-16s", comm_width, comm_name_of(&row->who).text,
			rank.text, owner.text);
}

/* Of the columns that depend on what is in them. */
struct column_widths {
	int name, comm;
};

static void print_figure(const struct summary *summary, const struct figure *figure,
			 struct column_widths widths)
{
	char *comment = make_comment(figure, summary->reading->elapsed_ns);
	bool marked = !figure->reason && (figure->coverage < 1 || figure->perturbed);
	FILE *stream = summary->stream;

	if (summary->interval)
		fprintf(stream, "%12.6f", summary->end_ns / 1e9);
	if (figure->row->who.pid)
		print_owner(stream, figure->row, widths.comm);
	print_value(stream, figure);
	fprintf(stream, "%-*s", *comment || marked ? widths.name : 0, figure->counter->name);
	if (*comment || marked)
		fprintf(stream, " %c %-*s", *comment ? '#' : ' ', marked ? 36 : 0, comment);
	if (marked && figure->coverage < 1)
		fprintf(stream, " (%.2f%%%s)", MIN(99.99, 100 * figure->coverage),
			figure->perturbed ? ", perturbed" : "");
	else if (marked)
		fputs(" (perturbed)", stream);
	fputc('\n', stream);
	free(comment);
}

static bool same_family(const struct counter *a, const struct counter *b)
{
	return !strncmp(a->name, b->name, strcspn(a->name, ".") + 1);
}

void print_figure_lines(const struct summary *summary, bool with_gaps)
{
	const struct figure *previous = NULL;
	FILE *stream = summary->stream;
	struct column_widths widths = { 18, 8 };

	vec_for_each (figure, &summary->figures->list) {
		widths.name = MAX(widths.name, (int)strlen(figure->counter->name));
		widths.comm = MAX(widths.comm, (int)strlen(figure->row->who.group ?: ""));
	}
	vec_for_each (figure, &summary->figures->list) {
		if (previous && with_gaps &&
		    (!same_family(previous->counter, figure->counter) ||
		     !previous->row->who.pid != !figure->row->who.pid))
			fputc('\n', stream);
		print_figure(summary, figure, widths);
		previous = figure;
	}
}

static void print_figures(const struct summary *summary)
{
	if (!summary->interval) {
		print_heading(summary->stream, summary->reading);
		if (summary->findings)
			print_findings(summary->stream, summary->findings);
	} else if (summary->interval == 1) {
		fprintf(summary->stream, "#%11s%18s %-4s %s\n", "time", "value", "unit", "counter");
	}
	omit_empty_figures(summary->figures);
	print_figure_lines(summary, !summary->interval);
}

void print_elapsed(FILE *stream, const struct reading *reading)
{
	struct row overhead = reading_overhead(reading);
	const uint64_t *totals = overhead.seen;

	fprintf(stream,
		"\n%18.6f seconds time elapsed, %" PRIu64 " event%s lost, probes cost %.2f %%\n\n",
		reading->elapsed_ns / 1e9, totals[TOTAL_LOST], plural(totals[TOTAL_LOST]),
		MIN(100, 100.0 * totals[TOTAL_COST] / MAX(totals[TOTAL_LIFETIME], 1)));
}

static void print_conclusion(const struct summary *summary, const finding_list *findings)
{
	print_elapsed(summary->stream, summary->reading);
	/* Intervals have no heading for the findings to stand under. */
	if (summary->interval)
		print_findings(summary->stream, findings);
	print_notes(summary->stream, &summary->reading->notes, summary->reading);
}

const struct format text_format = { print_figures, print_conclusion };
