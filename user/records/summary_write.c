/* The records that end a trace: a whole run in few bytes, for `report` to merge with others. */
#include "records/summary_write.h"
#include "model/nccl_rows.h"
#include <unistd.h>

enum { MAX_SLOW_TEXT = 560 }; /* what a line has room for */

/* Records are numbered, so that `report` can tell when one is missing or comes twice. */
static struct json *new_record(const struct summary_writer *writer, const char *type, size_t number)
{
	struct json *record = json_record(type);

	json_put_text(record, "host", host_name());
	if (writer->interval)
		json_put_int(record, "interval", writer->interval);
	json_put_hash(record, "run", writer->run);
	json_put_int(record, "n", number);
	return record;
}

struct json *summary_add_record(struct summary_writer *writer, const char *type)
{
	struct json *record = new_record(writer, type, writer->records.len + 1);

	return *vec_push(&writer->records) = record;
}

/* Totals from `count` on are not in `totals`. Zeros at the end are left out. */
static void put_totals(struct json *record, const char *key, const uint64_t *totals,
		       enum total count)
{
	size_t length = 0;

	for (size_t i = 0; i < ARRAY_LEN(stored_totals); i++) {
		if (stored_totals[i] < count && totals[stored_totals[i]])
			length = i + 1;
	}
	if (!length)
		return;
	json_begin_array(record, key);
	for (size_t i = 0; i < length; i++)
		json_put_int(record, NULL,
			     stored_totals[i] < count ? MIN(totals[stored_totals[i]], INT64_MAX)
						      : 0);
	json_end(record);
}

/* The index of the first bucket, then the count in each. */
static void put_histogram(struct json *record, const struct histogram *histogram)
{
	char text[(BUCKETS + 1) * MAX_PACKED_NUMBER + 1],
		*end = pack_number(text, histogram->first);

	for (unsigned i = 0; i < histogram->len; i++)
		end = pack_number(end, histogram->counts[i]);
	if (histogram->len)
		json_put_text(record, "buckets", text);
}

static void put_library(struct json *record, const struct row *row)
{
	json_put_int(record, "pid", row->who.pid);
	job_put_json(record, &row->job);
	trainer_put_json(record, &row->trainer);
	json_put_text(record, "library", row->library->type->name);
	json_put_text(record, "version", row->library->version);
	json_begin_array(record, "lacks");
	for (size_t bit = 0; bit < ARRAY_LEN(stored_features); bit++) {
		if (!row_has(row, 1 << bit))
			json_put_text(record, NULL, stored_features[bit]);
	}
	json_end(record);
}

/* `first` is one of the rows in the sum, and says whose it is. */
static void add_sum(struct summary_writer *writer, const struct row *first, const struct row *sum)
{
	struct json *record = summary_add_record(writer, "totals");

	json_put_int(record, "of", first->parent);
	json_put_text(record, "kind", sum->type->stored_name);
	if (sum->type == &library_rows)
		put_library(record, first);
	if (sum->type->by_gpu) {
		json_put_known(record, "gpu", first->who.gpu);
		json_put_int(record, "cpus", sum->allowed_cpus);
	}
	tags_put_json(record, sum);
	if (sum->type->has_values) {
		json_put_real(record, "sum", sum->values.sum);
		json_put_real(record, "least", sum->values.min);
		json_put_real(record, "most", sum->values.max);
	}
	put_totals(record, "seen", sum->seen, TOTALS);
	put_totals(record, "filled", sum->filled, PROBED_TOTALS);
	put_histogram(record, &sum->histogram);
	if (sum->max_ns)
		json_put_int(record, "max", sum->max_ns);
}

/* Of rows of one type. Libraries stand alone, proxies add up by GPU, and the rest by job and tags.
 */
static int compare_for_storing(const void *left, const void *right)
{
	const struct row *a = *(const struct row **)left, *b = *(const struct row **)right;

	if (a->type == &library_rows || a->type->by_gpu)
		return COMPARE(a->parent, b->parent) ?: COMPARE(a->who.gpu, b->who.gpu);
	return COMPARE(a->library, b->library) ?: strcmp(job_name(&a->job), job_name(&b->job)) ?: strcmp(a->job.slurm_step, b->job.slurm_step) ?: strcmp(a->job.container, b->job.container) ?: strcmp(a->job.run_id, b->job.run_id) ?: row_compare_tags(a, b);
}

static void add_totals(struct summary_writer *writer, const struct row_type *type)
{
	VEC(const struct row *) rows = { 0 };

	vec_for_each (row, &writer->reading->rows) {
		if (row->type == type)
			*vec_push(&rows) = row;
	}
	vec_sort(&rows, compare_for_storing);
	for (size_t first = 0, end = 0; first < rows.len; first = end) {
		struct row sum = row_new_sum(rows.items[first]);

		while (end < rows.len && !compare_for_storing(&rows.items[first], &rows.items[end]))
			row_add(&sum, rows.items[end++]);
		add_sum(writer, rows.items[first], &sum);
		row_free(&sum);
	}
	vec_free(&rows);
}

/* In milliseconds, which is finer than samples can tell. What is proven is never rounded up. */
static char *pack_slow(char *end, const struct slow_collective *slow, uint64_t previous_index)
{
	end = pack_number(end, slow->index - previous_index);
	end = pack_number(end, (slow->outside_us + 500) / 1000);
	end = pack_number(end, (slow->inside_us + 500) / 1000);
	return pack_number(end, slow->proven_us / 1000);
}

static bool has_doubts(const struct rank_timing *timing)
{
	for (size_t i = 0; i < timing->slow.len; i++) {
		struct slow_collective slow = slow_at(&timing->slow, i);

		if (slow.untold_us || slow.suspect_us || slow.elsewhere_us)
			return true;
	}
	return false;
}

static char *pack_doubts(char *end, const struct slow_collective *slow)
{
	end = pack_number(end, (slow->untold_us + 500) / 1000);
	end = pack_number(end, (slow->suspect_us + 500) / 1000);
	return pack_number(end, (slow->elsewhere_us + 500) / 1000);
}

/* The latest slow collectives that fit the line, and the stretch of time that they stand for. */
static void put_slow(struct json *record, const struct rank_timing *timing)
{
	char text[MAX_SLOW_TEXT + 14 * MAX_PACKED_NUMBER], *end = text;
	const struct slow_collective *slow = timing->slow.wide; /* as a live one's are */
	size_t first = timing->slow.len - 1;
	bool doubts = has_doubts(timing);
	/* A group's name takes its place in the line, at worst with every byte escaped. */
	ptrdiff_t room =
		MAX_SLOW_TEXT - 4 * MAX_PACKED_NUMBER -
		(timing->who.group ? sizeof(",'group':''") + 2 * strlen(timing->who.group) : 0);

	for (; first && end - text < room; first--) {
		end = pack_slow(end, &slow[first], slow[first - 1].index);
		end = doubts ? pack_doubts(end, &slow[first]) : end;
	}
	end = text;
	for (size_t i = first; i < timing->slow.len; i++)
		end = pack_slow(end, &slow[i], i > first ? slow[i - 1].index : 0);
	json_put_text(record, "episodes", text);
	json_put_int(record, "episodes_time",
		     first ? timing->slow_until_ns - slow[first].began_ns : timing->slow_ns);
	end = text;
	for (size_t i = first; doubts && i < timing->slow.len; i++)
		end = pack_doubts(end, &slow[i]);
	if (doubts)
		json_put_text(record, "doubts", text);
}

static void add_timing(struct summary_writer *writer, const struct rank_timing *timing)
{
	const uint64_t totals[] = { TIMING_TOTALS(timing->) };
	size_t count = ARRAY_LEN(totals);
	struct json *record = summary_add_record(writer, "pace");

	json_put_int(record, "of", timing->parent);
	json_put_hash(record, "comm", timing->who.comm);
	json_put_int(record, "rank", timing->who.rank);
	json_put_known(record, "gpu", timing->who.gpu);
	if (timing->who.group)
		json_put_text(record, "group", timing->who.group);
	json_put_int(record, "size", timing->comm_size);
	json_put_int(record, "nodes", timing->comm_nodes);
	json_put_int(record, "order", timing->comm_order);
	json_put_int(record, "node", timing->node);
	json_put_bool(record, "sends", timing->observable);
	while (count > FIRST_TIMING_TOTALS && !totals[count - 1])
		count--;
	json_begin_array(record, "seen");
	for (size_t i = 0; i < count; i++)
		json_put_int(record, NULL, MIN(totals[i], INT64_MAX));
	json_end(record);
	if (timing->slow.len)
		put_slow(record, timing);
}

static void add_call_sample(struct summary_writer *writer, const struct call_sample *sample)
{
	char text[MAX_CALL_STRETCHES * 4 * MAX_PACKED_NUMBER + 1] = "", *end = text;
	struct json *record = summary_add_record(writer, "witness");
	uint64_t previous = 0;

	vec_for_each (stretch, &sample->stretches) {
		end = pack_number(end, stretch->first - previous);
		end = pack_number(end, stretch->length);
		end = pack_number(end, stretch->count);
		end = pack_number(end, stretch->type);
		previous = stretch->first;
	}
	json_put_int(record, "pid", sample->who.pid);
	json_put_hash(record, "comm", sample->who.comm);
	json_put_int(record, "rank", sample->who.rank);
	json_put_text(record, "op", nccl_function_name(sample->function));
	json_put_text(record, "calls", text);
}

/* One that is too long for a line is shortened, by ever more. */
static void add_finding(struct summary_writer *writer, const struct finding *finding)
{
	struct brevity brevity = { .culprits = MAX(finding->culprits.count, 1), .frames = 4 };

	for (;;) {
		struct json *record = summary_add_record(writer, "verdict");

		finding_put_briefly(record, finding, writer->reading->wall_ns, brevity);
		if (json_length(record) < MAX_RECORD_BYTES - 1 || !brevity_increase(&brevity))
			return;
		json_free(record);
		writer->records.len--;
	}
}

void summary_write(FILE *stream, const struct reading *reading, const finding_list *findings,
		   uint64_t interval)
{
	struct summary_writer writer = { reading,
					 scramble(reading->wall_ns ^ scramble(now_ns() + getpid())),
					 .interval = interval };
	struct json *first = new_record(&writer, "run", 0);

	add_totals(&writer, &library_rows);
	for_each_row_type (type) {
		if (type->stored_name && type != &library_rows)
			add_totals(&writer, type);
	}
	vec_for_each (timing, &reading->timings)
		add_timing(&writer, timing);
	vec_for_each (sample, &reading->call_samples)
		add_call_sample(&writer, sample);
	write_performance(&writer);
	vec_for_each (finding, findings)
		add_finding(&writer, finding);
	vec_for_each (note, &reading->notes)
		note_put_json(summary_add_record(&writer, "note"), note);

	json_put_int(first, "elapsed", reading->elapsed_ns);
	json_put_int(first, "end", reading->wall_ns);
	json_put_int(first, "records", writer.records.len + 1);
	json_print_record(stream, first);
	vec_for_each (record, &writer.records)
		json_print_record(stream, *record);
	vec_free(&writer.records);
}
