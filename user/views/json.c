/* The summary as JSON lines. docs/formats.md has the records. */
#include "records/records.h"
#include "views/summary.h"

static struct json *new_record(const struct summary *summary, const char *type)
{
	struct json *record = json_record(type);

	json_put_text(record, "host", host_name());
	if (summary->interval)
		json_put_int(record, "interval", summary->interval);
	return record;
}

static void put_labels(struct json *record, const struct row *row)
{
	job_put_json(record, &row->job);
	if (row->who.pid) {
		json_put_int(record, "pid", row->who.pid);
		json_put_int(record, "tid", row->tid);
		json_put_known(record, "rank", row->who.rank);
		json_put_known(record, "gpu", row->who.gpu);
	}
	if (row->who.comm)
		json_put_hash(record, "comm", row->who.comm);
	rank_names_put_json(record, &row->who);
	tags_put_json(record, row);
}

static void put_value(struct json *record, const struct figure *figure)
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

void figure_put_json(struct json *record, const struct figure *figure)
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
		struct json *record = new_record(summary, "counter");

		figure_put_json(record, figure);
		json_print_record(summary->stream, record);
	}

	struct json *record = new_record(summary, "summary");
	json_put_int(record, "elapsed", reading->elapsed_ns);
	json_put_int(record, "end", reading->wall_ns);
	json_put_text(record, "uprobes", reading->uprobes);
	json_put_int(record, "edge_cost", reading->edge_cost_ns);
	if (reading->budget)
		json_put_real(record, "budget", 100 * reading->budget);
	else
		json_put_null(record, "budget");
	json_print_record(summary->stream, record);
}

static void print_conclusion(const struct summary *summary, const finding_list *findings)
{
	summary_write(summary->stream, summary->reading, findings, summary->interval);
}

const struct format json_format = { print_figures, print_conclusion };
