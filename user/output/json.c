/* The summary as JSON lines. docs/formats.md has the records. */
#include "output/records.h"
#include <unistd.h>

static json_t *new_record(const struct summary *summary, const char *type)
{
	json_t *record = json_record(type);

	json_put_text(record, "host", host_name());
	if (summary->interval)
		json_put_int(record, "interval", summary->interval);
	return record;
}

void json_put_known(json_t *record, const char *key, int value)
{
	json_object_set_new(record, key, value < 0 ? json_null() : json_integer(value));
}

void tags_put_json(json_t *record, const struct row *row)
{
	struct tag tags[MAX_TAGS];
	size_t count = row_tags(row, tags);

	for (size_t i = 0; i < count; i++) {
		if (tags[i].is_number)
			json_put_int(record, tags[i].name, strtoll(tags[i].value, NULL, 10));
		else
			json_put_text(record, tags[i].name, tags[i].value);
	}
}

static void put_labels(json_t *record, const struct row *row)
{
	job_put_json(record, &row->job);
	if (row->pid) {
		json_put_int(record, "pid", row->pid);
		json_put_int(record, "tid", row->tid);
		json_put_known(record, "rank", row->rank);
		json_put_known(record, "gpu", row->gpu);
	}
	if (row->comm)
		json_put_hash(record, "comm", row->comm);
	tags_put_json(record, row);
}

static void put_value(json_t *record, const struct figure *figure)
{
	const struct counter *counter = figure->counter;

	if (figure->reason)
		json_put_text(record, "value", NULL);
	else if (figure->is_real)
		json_put_real(record, "value", figure->real);
	else
		json_put_int(record, "value", MIN(figure->value, INT64_MAX));
	json_put_text(record, "unit", unit_name(counter->unit));
	json_put_real(record, "coverage", figure->coverage);
	if (figure->reason) {
		json_put_text(record, "reason", figure->reason);
		return;
	}
	if (counter->source == SOURCE_PROBES && (counter->formula == FORMULA_SUM || figure->up_to))
		json_put_int(record, "seen", MIN(figure->seen, INT64_MAX));
	if (figure->estimated)
		json_put_bool(record, "estimated", true);
	if (figure->perturbed)
		json_put_bool(record, "perturbed", true);
}

void figure_put_json(json_t *record, const struct figure *figure)
{
	put_labels(record, figure->row);
	json_put_text(record, "name", figure->counter->name);
	if (figure->up_to)
		json_put_int(record, "le", figure->up_to);
	put_value(record, figure);
}

static void print_figures(const struct summary *summary)
{
	const struct reading *reading = summary->reading;

	vec_for_each (figure, &summary->figures->list) {
		json_t *record = new_record(summary, "counter");

		figure_put_json(record, figure);
		json_print_record(summary->stream, record);
	}

	json_t *record = new_record(summary, "summary");
	json_put_int(record, "elapsed", reading->elapsed_ns);
	json_put_int(record, "end", reading->wall_ns);
	json_put_text(record, "uprobes", reading->uprobes);
	json_put_int(record, "edge_cost", reading->edge_cost_ns);
	json_object_set_new(record, "budget",
			    reading->budget ? json_real(100 * reading->budget) : json_null());
	json_print_record(summary->stream, record);
}

json_t *finding_record(const struct finding *finding)
{
	json_t *record = json_record("verdict"), *culprits = json_array();

	json_put_text(record, "verdict", finding->verdict);
	json_put_bool(record, "fault", finding->is_fault);
	if (finding->comm)
		json_put_hash(record, "comm", finding->comm);
	vec_for_each (culprit, &finding->culprits) {
		json_t *entry = json_object();

		json_put_known(entry, "rank", culprit->rank);
		json_put_text(entry, "host", culprit->host);
		json_put_int(entry, "pid", culprit->pid);
		json_put_known(entry, "gpu", culprit->gpu);
		json_array_append_new(culprits, entry);
	}
	json_object_set_new(record, "culprits", culprits);
	json_put_text(record, "summary", finding->text);
	json_put_text(record, "advice", finding->advice);
	json_object_set(record, "figures", finding->evidence);
	return record;
}

json_t *note_record(const struct note *note)
{
	json_t *record = json_record("note");

	json_put_text(record, "host", host_name());
	if (note->pid)
		json_put_int(record, "pid", note->pid);
	json_put_text(record, "text", note->text);
	return record;
}

/* Numbered, so that `report` can tell when one is missing or comes twice. */
static void print_numbered(const struct summary *summary, uint64_t run, json_t *records)
{
	for (size_t i = 0; i < json_array_size(records); i++) {
		json_t *record = new_record(summary, "");

		json_put_hash(record, "run", run);
		json_put_int(record, "n", i);
		json_object_update(record, json_array_get(records, i));
		json_print_record(summary->stream, record);
	}
}

static void print_conclusion(const struct summary *summary, const finding_list *findings)
{
	const struct reading *reading = summary->reading;
	json_t *records = json_array(), *run = json_record("run");

	json_array_append_new(records, run);
	add_run_records(records, reading);
	vec_for_each (finding, findings)
		json_array_append_new(records, finding_record(finding));
	vec_for_each (note, &reading->notes)
		json_array_append_new(records, note_record(note));
	json_put_int(run, "elapsed", reading->elapsed_ns);
	json_put_int(run, "end", reading->wall_ns);
	json_put_int(run, "records", json_array_size(records));
	print_numbered(summary, scramble(reading->wall_ns ^ scramble(now_ns() + getpid())),
		       records);
	json_decref(records);
}

const struct format json_format = { print_figures, print_conclusion };
