/* Reads the records that end a trace. They come from other machines, so every field is checked. */
#include "model/row_type.h"
#include "records/parts.h"
#include <limits.h>
#include <math.h>

enum { MAX_LIBRARIES = 256 };

static struct run *run_of(struct shard *shard, struct fields *fields)
{
	uint64_t id = field_hash(fields, "run");

	field_require(fields, *field_text(fields, "host"));
	if (fields->problem)
		return NULL;

	struct run *run = shard_run(shard, id);
	run->host = run->host ?: field_copy(fields, "host");
	return run;
}

struct run *summary_claim(struct shard *shard, struct fields *fields)
{
	int number = field_number(fields, "n", 0, INT_MAX);
	struct run *run = run_of(shard, fields);

	if (!run || (number >= 1 && number <= run->in_order))
		return NULL;
	if (number == run->in_order + 1 && !run->others.len)
		run->in_order++;
	else if (!hashmap_add(&run->others, KEY(number)))
		return NULL;
	/* Its last record is mostly a note, so this leaves little room unused. */
	if (run->in_order + (int64_t)run->others.len + 1 == run->promised) {
		const struct reading *reading = &run->reading;

		reading_trim(&run->reading);
		shard->usual.libraries = MIN(reading->rows.len, MOST_USUAL / 4);
		shard->usual.timings = MIN(reading->timings.len, MOST_USUAL);
	}
	return run;
}

void read_run(struct shard *shard, struct fields *fields)
{
	int64_t promised = field_number(fields, "records", 0, INT_MAX);
	uint64_t elapsed_ns = field_number(fields, "elapsed", 0, MAX_TOTAL);
	uint64_t wall_ns = field_number(fields, "end", 0, INT64_MAX);
	struct run *run = run_of(shard, fields);

	if (!run)
		return;
	run->has_header = true;
	run->promised = promised;
	run->elapsed_ns = elapsed_ns;
	run->wall_ns = wall_ns;
}

size_t summary_get_numbers(struct fields *fields, const char *key, uint64_t *numbers, size_t most)
{
	const struct json_value *list = field_get(fields, key);
	size_t count = 0;

	field_require(fields, !list || list->kind == VALUE_ARRAY);
	value_for_each (item, list) {
		if (count < most)
			numbers[count++] = field_check(fields, item, 0, MAX_TOTAL);
	}
	return count;
}

/* Unpacks whole groups of numbers, and gives how many groups there are. */
static size_t get_packed(struct fields *fields, const char *key, uint64_t *numbers, size_t most,
			 size_t group)
{
	ssize_t count = unpack_numbers(field_text(fields, key), numbers, most);

	field_require(fields, count >= 0 && count % group == 0);
	return fields->problem ? 0 : count / group;
}

/* ---- Totals ---- */

static void get_totals(struct fields *fields, const char *key, uint64_t *totals, enum total count)
{
	uint64_t stored[ARRAY_LEN(stored_totals)];

	for (size_t i = summary_get_numbers(fields, key, stored, ARRAY_LEN(stored)); i--;) {
		if (stored_totals[i] < count)
			totals[stored_totals[i]] = stored[i];
	}
}

/* Words are stored, since their numbers may differ between releases. */
static void get_tags(struct fields *fields, struct row *row)
{
	for (size_t i = 0; i < MAX_TAGS && row->type->tags[i].name; i++) {
		const struct tag_type *tag = &row->type->tags[i];
		const char *text = field_text(fields, tag->name);

		if (tag->detail)
			continue;
		if (tag->form == TAG_NUMBER)
			row->tags[i] = field_optional(fields, tag->name, INT64_MAX, NO_TAG);
		else if (tag->form == TAG_HARDWARE)
			text_clean_into(row->hardware, sizeof(row->hardware), text);
		else if (!*text)
			field_refuse(fields, FIELD_MALFORMED);
		else if (tag->form == TAG_NAME)
			text_clean_into(row->name, sizeof(row->name), text);
		else if ((row->tags[i] = number_named(text, tag->word, UINT8_MAX + 1)) == NOT_KNOWN)
			field_refuse(fields, FIELD_TOO_NEW);
	}
}

static void get_histogram(struct fields *fields, struct histogram *histogram)
{
	uint64_t numbers[BUCKETS + 1]; /* the first is the bucket of the second */
	size_t count = get_packed(fields, "buckets", numbers, ARRAY_LEN(numbers), 1);

	field_require(fields, !count || numbers[0] <= BUCKETS + 1 - count);
	if (count < 2 || fields->problem)
		return;
	*histogram =
		(struct histogram){ xcalloc(count - 1, sizeof(*numbers)), numbers[0], count - 1 };
	memcpy(histogram->counts, numbers + 1, histogram->len * sizeof(*numbers));
}

static const struct library *get_library(struct shard *shard, struct fields *fields)
{
	const struct json_value *lacks = field_get(fields, "lacks");
	const struct library_type *const *type = library_types;
	unsigned features = (1 << ARRAY_LEN(stored_features)) - 1;

	while (*type && strcmp((*type)->name, field_text(fields, "library")) != 0)
		type++;
	if (!*type)
		field_refuse(fields, FIELD_TOO_NEW);
	if (fields->problem)
		return NULL;
	value_for_each (item, lacks) {
		for (size_t bit = 0; bit < ARRAY_LEN(stored_features); bit++)
			features &= ~(!strcmp(value_text(item), stored_features[bit]) << bit);
	}

	const struct library *library = NULL;
	pthread_mutex_lock(&shard->fleet->lock);
	if (shard->fleet->libraries.len > MAX_LIBRARIES) {
		field_refuse(fields, "the input has over 256 different libraries");
	} else {
		library = library_get(*type, field_text(fields, "version"), features);
		hashmap_add(&shard->fleet->libraries, KEY(library));
	}
	pthread_mutex_unlock(&shard->fleet->lock);
	return library;
}

static const struct row_type *stored_type(const char *name)
{
	for_each_row_type (type) {
		if (type->stored_name && !strcmp(type->stored_name, name))
			return type;
	}
	return NULL;
}

void read_totals(struct shard *shard, struct fields *fields)
{
	const char *kind = field_text(fields, "kind");
	struct row row = row_new(stored_type(kind));

	if (!row.type) {
		field_refuse(fields, *kind ? FIELD_TOO_NEW : FIELD_MALFORMED);
		return;
	}
	row.parent = field_number(fields, "of", 0, INT64_MAX);
	row.who.gpu = field_optional(fields, "gpu", INT_MAX, NOT_KNOWN);
	row.allowed_cpus = field_optional(fields, "cpus", INT_MAX, 0);
	row.max_ns = field_optional(fields, "max", MAX_TOTAL, 0);
	get_tags(fields, &row);
	if (row.type->has_values)
		row.values = (struct value_range){ field_real(fields, "sum", INFINITY),
						   field_real(fields, "least", INFINITY),
						   field_real(fields, "most", INFINITY), true };
	get_totals(fields, "seen", row.seen, TOTALS);
	get_totals(fields, "filled", row.filled, PROBED_TOTALS);
	get_histogram(fields, &row.histogram);
	if (row.type == &library_rows) {
		row.who.pid = field_number(fields, "pid", 0, INT_MAX);
		job_from_fields(fields, &row.job);
		row.trainer = trainer_from_fields(fields);
		row.library = get_library(shard, fields);
	}

	struct run *run = summary_claim(shard, fields);
	if (!run) {
		row_free(&row);
		return;
	}
	row.who.host = run->host;
	vec_reserve(&run->reading.rows, shard->usual.libraries);
	if (row.type == &library_rows)
		*vec_push(&run->reading.rows) = row;
	else
		rows_pack(&run->reading.packed, &row);
}

/* ---- Evidence ---- */

void read_timing(struct shard *shard, struct fields *fields)
{
	struct rank_timing timing = { .who = rank_id_of(NULL, 0) };
	uint64_t *totals[] = { TIMING_TOTALS(&timing.) }, doubts[3 * MAX_SLOW_COLLECTIVES];
	uint64_t numbers[4 * MAX_SLOW_COLLECTIVES], seen[ARRAY_LEN(totals)] = { 0 };
	size_t count = get_packed(fields, "episodes", numbers, ARRAY_LEN(numbers), 4);
	size_t doubted = get_packed(fields, "doubts", doubts, ARRAY_LEN(doubts), 3);

	field_require(fields, !doubted || doubted == count);
	timing.node = field_optional(fields, "node", MAX_RANKS, NOT_KNOWN);
	timing.parent = field_number(fields, "of", 0, INT64_MAX);
	timing.comm_size = field_number(fields, "size", 0, MAX_RANKS);
	timing.comm_nodes = field_number(fields, "nodes", 0, MAX_RANKS);
	timing.who.comm = field_hash(fields, "comm");
	timing.who.rank = field_number(fields, "rank", 0, timing.comm_size - 1);
	timing.who.gpu = field_optional(fields, "gpu", INT_MAX, NOT_KNOWN);
	timing.observable = field_flag(fields, "sends");
	/* Release 0.1.0 stored no order. As in its snapshots, use of the network stands in for it.
	 */
	timing.comm_order = field_optional(fields, "order", UINT32_MAX, !timing.observable);
	field_require(fields, summary_get_numbers(fields, "seen", seen, ARRAY_LEN(seen)) >=
				      FIRST_TIMING_TOTALS);
	for (size_t i = 0; i < ARRAY_LEN(totals); i++)
		*totals[i] = seen[i];
	field_require(fields, timing.inside_ns + timing.elsewhere_ns <= timing.sampled_ns &&
				      timing.suspect_ns <= timing.untold_ns &&
				      timing.untold_ns <= timing.elsewhere_ns);
	timing.slow_ns = field_optional(fields, "episodes_time", MAX_TOTAL, timing.sampled_ns);

	struct run *run = summary_claim(shard, fields);
	if (!run)
		return;
	timing.who.host = run->host;

	char *group = field_copy(fields, "group");
	if (group && *group)
		reading_name_group(&run->reading, timing.who.comm, group);
	free(group);
	timing.slow = slow_from_stored(numbers, doubted ? doubts : NULL, count);
	vec_reserve(&run->reading.timings, shard->usual.timings);
	*vec_push(&run->reading.timings) = timing;
}

void read_call_sample(struct shard *shard, struct fields *fields)
{
	uint64_t numbers[4 * MAX_CALL_STRETCHES], first = 0, end = 0;
	size_t count = get_packed(fields, "calls", numbers, ARRAY_LEN(numbers), 4);
	int function =
		number_named(field_text(fields, "op"), nccl_function_name, FUNC_COLLECTIVE_COUNT);
	struct call_sample sample = { rank_id_of(NULL, field_number(fields, "pid", 0, INT_MAX)),
				      .function = function };

	sample.who.comm = field_hash(fields, "comm");
	sample.who.rank = field_number(fields, "rank", 0, MAX_RANKS);
	if (function == NOT_KNOWN)
		field_refuse(fields, FIELD_TOO_NEW);
	vec_reserve(&sample.stretches, count);
	for (const uint64_t *packed = numbers; packed < numbers + 4 * count; packed += 4) {
		first += packed[0];
		field_require(fields, first >= end && first <= MAX_TOTAL && packed[1] <= MAX_TOTAL);
		end = first + packed[1];
		sample.stretches.items[sample.stretches.len++] =
			(struct call_stretch){ first, packed[1], packed[2], .type = packed[3] };
	}

	struct run *run = summary_claim(shard, fields);
	if (!run) {
		vec_free(&sample.stretches);
		return;
	}
	sample.who.host = run->host;
	*vec_push(&run->reading.call_samples) = sample;
}

void read_finding(struct shard *shard, struct fields *fields)
{
	struct finding finding;

	finding_from_fields(fields, &finding);

	struct run *run = summary_claim(shard, fields);
	if (!run) {
		finding_free(&finding);
		return;
	}
	vec_for_each (culprit, &finding.culprits.listed)
		culprit->host = run->host;
	*vec_push(&run->findings) = finding;
}

/* Release 0.1.0 gave a note no code. One is made from its words, less those with figures. */
static struct label code_from_words(const char *text)
{
	uint64_t hash = 0;

	for (size_t length; *text; text += length + !!text[length]) {
		length = strcspn(text, " ");
		for (size_t i = 0; strcspn(text, "0123456789 ") == length && i < length; i++)
			hash = scramble(hash + text[i]);
	}
	return text_label("uncoded-%08x", (unsigned)hash);
}

void read_note(struct shard *shard, struct fields *fields)
{
	const char *text = field_text(fields, "text"), *code = field_text(fields, "code");
	struct note note = { .pid = field_optional(fields, "pid", INT_MAX, 0) };

	field_require(fields, *text);

	struct run *run = summary_claim(shard, fields);
	if (!run)
		return;
	note.text = field_copy(fields, "text");
	text_clean_into(note.code, sizeof(note.code),
			*code ? code : code_from_words(note.text).text);
	notes_append(&run->reading.notes, note);
}
