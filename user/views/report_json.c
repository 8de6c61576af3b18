/* A report as JSON lines. docs/fleet.md has the records. */
#include "records/records.h"
#include "views/report.h"
#include "views/summary.h"

static void put_names(struct json *record, const char *key, const name_list *names)
{
	json_begin_array(record, key);
	vec_for_each (name, names)
		json_put_text(record, NULL, *name);
	json_end(record);
}

static void print_counters(FILE *stream, const struct report *report,
			   const struct selection *selection)
{
	struct figures figures;

	figures_make(&figures, &report->reading,
		     &(struct figure_options){ .selection = *selection });
	vec_for_each (figure, &figures.list) {
		struct json *record = json_record("counter");

		figure_put_json(record, figure);
		json_print_record(stream, record);
	}
	figures_free(&figures);
}

static void print_spread(FILE *stream, const struct report *report)
{
	vec_for_each (outlier, &report->outliers) {
		struct json *record = json_record("outlier");

		json_put_text(record, "host", outlier->who.host);
		job_put_json(record, outlier->job);
		json_put_int(record, "pid", outlier->who.pid);
		json_put_known(record, "rank", outlier->who.rank);
		json_put_known(record, "gpu", outlier->who.gpu);
		if (outlier->who.comm)
			json_put_hash(record, "comm", outlier->who.comm);
		rank_names_put_json(record, &outlier->who);
		json_put_text(record, "name", outlier->spread->name);
		json_put_real(record, "value", outlier->value);
		json_put_real(record, "median", outlier->median);
		json_put_text(record, "unit", outlier->spread->unit);
		json_print_record(stream, record);
	}
	for (const struct spread *spread = report->spreads; spread < report->spreads + SPREAD_COUNT;
	     spread++) {
		if (!spread->ranks)
			continue;
		struct json *record = json_record("spread");

		json_put_text(record, "name", spread->name);
		json_put_int(record, "ranks", spread->ranks);
		json_put_real(record, "min", spread->min);
		json_put_real(record, "median", spread->median);
		json_put_real(record, "max", spread->max);
		json_put_text(record, "unit", spread->unit);
		json_print_record(stream, record);
	}
}

static void put_end(struct json *record, const char *key, int rank,
		    const struct rank_timing *timing, const struct link_end *end)
{
	json_begin_object(record, key);
	json_put_known(record, "rank", rank);
	json_put_text(record, "host", timing ? timing->who.host : NULL);
	if (timing && timing->who.global_rank != NOT_KNOWN)
		json_put_int(record, "global_rank", timing->who.global_rank);
	json_put_text(record, "adapter", end ? end->adapter : NULL);
	json_end(record);
}

static void print_links(FILE *stream, const struct performance *performance,
			const struct selection *selection)
{
	if (!selection_has(selection, &link_figures.counters[LINK_RATE]))
		return;
	vec_for_each (link, &performance->links) {
		struct json *record = json_record("link_rate");

		json_put_hash(record, "comm", link->sender->comm);
		put_end(record, "from", link->sender->rank, link->from, link->sender);
		put_end(record, "to", link->sender->peer, link->to, link->receiver);
		json_put_known(record, "rate",
			       link->rate ? (int64_t)MIN(link->rate, 0x1p62) : NOT_KNOWN);
		json_put_real(record, "busy", MIN(1, link->busy_ns / link->sender->sampled_ns));
		json_put_int(record, "peers", link->peers);
		json_put_bool(record, "slow", link->is_slow);
		json_print_record(stream, record);
	}
}

static void print_gap(FILE *stream, const struct gap *gap)
{
	struct json *record = json_record("missing");

	json_put_hash(record, "comm", gap->comm);
	if (gap->group)
		json_put_text(record, "group", gap->group);
	json_put_int(record, "size", gap->size);
	json_put_int(record, "count", gap->missing);
	json_begin_array(record, "ranks");
	vec_for_each (range, &gap->ranges) {
		json_begin_array(record, NULL);
		json_put_int(record, NULL, range->first);
		json_put_int(record, NULL, range->last);
		json_end(record);
	}
	json_end(record);
	json_print_record(stream, record);
}

static void print_all_notes(FILE *stream, const struct report *report)
{
	vec_for_each (note, &report->reading.notes) {
		struct json *record = json_record("note");

		note_put_json(record, note);
		json_print_record(stream, record);
	}
	vec_for_each (note, &report->notes) {
		struct json *record = json_record("note");

		json_put_text(record, "host", note->first_host);
		note_put_json(record, note->first);
		json_put_int(record, "hosts", note->hosts);
		json_print_record(stream, record);
	}
}

void report_print_json(FILE *stream, const struct report *report,
		       const struct comparison *comparison, const struct input *input,
		       const struct selection *selection)
{
	struct json *record = json_record("fleet");

	json_put_int(record, "hosts", report->hosts);
	json_put_int(record, "processes", report->processes);
	json_put_int(record, "ranks", report->ranks);
	json_put_int(record, "comms", report->comms);
	put_names(record, "jobs", &report->jobs);
	json_put_int(record, "elapsed", report->reading.elapsed_ns);
	json_put_int(record, "end", report->reading.wall_ns);
	json_print_record(stream, record);

	if (comparison)
		comparison_print_json(stream, comparison);
	print_counters(stream, report, selection);
	print_links(stream, &report->performance, selection);
	print_spread(stream, report);
	vec_for_each (finding, &report->findings) {
		record = json_record("verdict");
		finding_put_json(record, finding, report->reading.wall_ns);
		json_print_record(stream, record);
	}
	vec_for_each (gap, &report->gaps)
		print_gap(stream, gap);
	print_all_notes(stream, report);

	record = json_record("input");
	put_names(record, "incomplete_hosts", &report->incomplete);
	input_put_json(record, input);
	json_print_record(stream, record);
}
