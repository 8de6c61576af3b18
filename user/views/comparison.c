/* Two runs compared, as text and as JSON lines. docs/steps.md has the records. */
#include "records/records.h"
#include "views/report.h"
#include "views/summary.h"
#include <math.h>

enum { MAX_LINES = 12 };

struct label change_lead(const struct run_change *change)
{
	if (!change->explains_ns)
		return text_label("also");
	return text_label("%c%s", change->explains_ns > 0 ? '+' : '-',
			  text_duration(fabs(change->explains_ns)).text);
}

void comparison_print_text(FILE *stream, const struct comparison *comparison)
{
	size_t count = comparison->changes.len - comparison->has_changed;

	print_wrapped(stream, " ", comparison->summary);
	if (count)
		fputc('\n', stream);
	for (size_t i = 0; i < MIN(count, MAX_LINES); i++) {
		const struct run_change *change =
			&comparison->changes.items[comparison->has_changed + i];

		print_wrapped(stream, text_label("%14s  ", change_lead(change).text).text,
			      change->summary);
	}
	if (count > MAX_LINES)
		fprintf(stream, "%16sand %zu more, which -j lists\n", "", count - MAX_LINES);
	fputc('\n', stream);
}

static void put_quantities(struct json *record, double before, double after)
{
	json_put_real(record, "before", before);
	json_put_real(record, "after", after);
	json_put_real(record, "ratio", after / before);
}

static void print_change(FILE *stream, const struct run_change *change)
{
	struct json *record = json_record("change");

	json_put_text(record, "name", change->name);
	if (change->subject)
		json_put_text(record, "subject", change->subject);
	if (change->before_text) {
		json_put_text(record, "before", change->before_text);
		json_put_text(record, "after", change->after_text);
		json_put_null(record, "ratio");
	} else {
		put_quantities(record, change->before, change->after);
		json_put_text(record, "unit", change->unit);
	}
	if (change->explains_ns)
		json_put_int(record, "explains", llround(change->explains_ns));
	json_put_text(record, "summary", change->summary);
	if (change->finding)
		finding_put_culprits(record, change->finding);
	json_print_record(stream, record);
}

void comparison_print_json(FILE *stream, const struct comparison *comparison)
{
	struct json *record = json_record("comparison");

	json_put_bool(record, "changed", comparison->has_changed);
	put_quantities(record, comparison->before.median_ns, comparison->after.median_ns);
	json_put_real(record, "noise", comparison->noise_ns / comparison->before.median_ns);
	json_put_text(record, "summary", comparison->summary);
	json_print_record(stream, record);
	vec_for_each (change, &comparison->changes)
		print_change(stream, change);
}
