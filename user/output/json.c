/* The summary as JSON lines. docs/formats.md has the records. */
#include "output/summary.h"

static json_t *new_record(const struct summary *summary, const char *type)
{
	json_t *record = json_record(type);

	json_put_text(record, "host", host_name());
	if (summary->interval)
		json_put_int(record, "interval", summary->interval);
	return record;
}

static void put_known(json_t *record, const char *key, int value)
{
	json_object_set_new(record, key, value < 0 ? json_null() : json_integer(value));
}

static void put_labels(json_t *record, const struct row *row)
{
	struct tag tags[MAX_TAGS];
	size_t count = row_tags(row, tags);

	job_put_json(record, &row->job);
	if (row->pid) {
		json_put_int(record, "pid", row->pid);
		json_put_int(record, "tid", row->tid);
		put_known(record, "rank", row->rank);
		put_known(record, "gpu", row->gpu);
	}
	if (row->comm)
		json_put_hash(record, "comm", row->comm);
	for (size_t i = 0; i < count; i++) {
		if (tags[i].is_number)
			json_put_int(record, tags[i].name, strtoll(tags[i].value, NULL, 10));
		else
			json_put_text(record, tags[i].name, tags[i].value);
	}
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

static void print_figures(const struct summary *summary)
{
	const struct reading *reading = summary->reading;

	vec_for_each (figure, &summary->figures->list) {
		json_t *record = new_record(summary, "counter");

		put_labels(record, figure->row);
		json_put_text(record, "name", figure->counter->name);
		if (figure->up_to)
			json_put_int(record, "le", figure->up_to);
		put_value(record, figure);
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
	if (finding->comm)
		json_put_hash(record, "comm", finding->comm);
	vec_for_each (culprit, &finding->culprits) {
		json_t *entry = json_object();

		put_known(entry, "rank", culprit->rank);
		json_put_text(entry, "host", culprit->host);
		json_put_int(entry, "pid", culprit->pid);
		put_known(entry, "gpu", culprit->gpu);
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

static void print_conclusion(const struct summary *summary, const finding_list *findings)
{
	vec_for_each (finding, findings) {
		json_t *record = new_record(summary, "verdict");

		json_object_update_new(record, finding_record(finding));
		json_print_record(summary->stream, record);
	}
	vec_for_each (note, &summary->reading->notes) {
		json_t *record = new_record(summary, "note");

		json_object_update_new(record, note_record(note));
		json_print_record(summary->stream, record);
	}
}

const struct format json_format = { print_figures, print_conclusion };
