/* Turns records into parts. They come from other machines, so every field is checked. */
#include "report/parts.h"
#include "base/text.h"
#include "inspect/inspect.h"
#include "output/records.h"
#include <limits.h>
#include <math.h>
#include <string.h>

enum { MAX_NOTE = 1024, MAX_VERDICT = 32, MAX_IMAGES = 256 };

static int64_t get_optional(struct fields *fields, const char *key, int64_t most, int64_t otherwise)
{
	const struct value *value = field_get(fields, key);

	return !value || value->kind == VALUE_NULL ? otherwise
						   : field_check(fields, value, 0, most);
}

/* Gives how many it has put in `numbers`. A later version's further ones are ignored. */
static size_t get_numbers(struct fields *fields, const char *key, uint64_t *numbers, size_t most)
{
	const struct value *list = field_get(fields, key);
	size_t count = 0;

	field_require(fields, !list || list->kind == VALUE_ARRAY);
	value_for_each (item, list) {
		if (count < most)
			numbers[count++] = field_check(fields, item, 0, MAX_TOTAL);
	}
	return count;
}

static void get_totals(struct fields *fields, const char *key, uint64_t *totals, enum total count)
{
	uint64_t stored[TOTALS];

	for (size_t i = get_numbers(fields, key, stored, stored_total_count); i--;) {
		if (stored_totals[i] < count)
			totals[stored_totals[i]] = stored[i];
	}
}

/* The members of a cell's key that tags stand for. */
static struct key_tag {
	enum row_kind row_kind;
	enum cell_kind cell_kind;
	const char *name;
	size_t offset;
	unsigned count;
	struct tag *values; /* what row_tags() calls each, once needed */
} key_tags[] = {
#define TAG(row, cell, name, member, count)                                                  \
	{                                                                                    \
		ROW_##row, CELL_##cell, name, offsetof(struct cell_key, member), count, NULL \
	}
	TAG(CALLS, CALLS, "op", collective, 256),
	TAG(CALLS, CALLS, "datatype", type, 256),
	TAG(PEER, PEER, "direction", send, 2),
	TAG(PEER, PEER, "algorithm", algorithm, 256),
	TAG(PEER, PEER, "protocol", protocol, 256),
	TAG(ROCM_CALLS, API, "function", function, 256),
	TAG(ROCM_FAILURES, FAILURES, "function", function, 256),
	TAG(ROCM_FAILURES, FAILURES, "status", status, 256),
#undef TAG
};

static void learn_values(struct key_tag *tag)
{
	struct row row = { .kind = tag->row_kind, .key = { .kind = tag->cell_kind } };
	struct tag tags[MAX_TAGS];

	tag->values = xcalloc(tag->count, sizeof(*tag->values));
	for (unsigned value = 0; value < tag->count; value++) {
		((uint8_t *)&row.key)[tag->offset] = value;
		for (size_t i = row_tags(&row, tags); i--;) {
			if (!strcmp(tags[i].name, tag->name))
				tag->values[value] = tags[i];
		}
	}
}

/* The inverse of row_tags(). Names are stored, since the numbers may differ between releases. */
static void get_key(struct fields *fields, struct row *row)
{
	row->key.rank = row->key.peer = -1;
	for (struct key_tag *tag = key_tags; tag < key_tags + ARRAY_LEN(key_tags); tag++) {
		unsigned value = 0;

		if (tag->row_kind != row->kind)
			continue;
		if (!tag->values)
			learn_values(tag);
		const char *text = field_text(fields, tag->name);
		while (value < tag->count && strcmp(tag->values[value].value, text) != 0)
			value++;
		if (value == tag->count)
			field_refuse(fields, *text ? TOO_NEW : FIELD_MALFORMED);
		row->key.kind = tag->cell_kind;
		((uint8_t *)&row->key)[tag->offset] = value;
	}
}

static double get_real(const struct fields *fields, const char *key)
{
	const struct value *value = field_get(fields, key);

	if (value_is(value, VALUE_INTEGER))
		return value->integer;
	return value_is(value, VALUE_REAL) ? value->real : INFINITY;
}

static void get_measure(struct fields *fields, struct row *row)
{
	struct measure *measure = &row->measure;

	row->key.kind = CELL_VALUES;
	text_clean_into(measure->counter, sizeof(measure->counter), field_text(fields, "counter"));
	text_clean_into(measure->architecture, sizeof(measure->architecture),
			field_text(fields, "architecture"));
	measure->agent = get_optional(fields, "agent", INT64_MAX, 0);
	measure->sum = get_real(fields, "sum");
	measure->min = get_real(fields, "least");
	measure->max = get_real(fields, "most");
	field_require(fields, measure->counter[0]);
}

static bool lacks(const struct fields *fields, enum site_role role)
{
	const struct value *list = field_get(fields, "lacks");

	value_for_each (item, list) {
		if (!strcmp(value_text(item), stored_roles[role]))
			return true;
	}
	return false;
}

static const struct image *get_image(struct fields *fields, struct fleet *fleet)
{
	char version[sizeof(((struct image *)NULL)->version)];
	struct probe_site sites[SITE_ROLE_COUNT] = { 0 };
	enum library library = LIBRARY_NONE + 1;

	while (library < LIBRARY_COUNT &&
	       strcmp(library_name(library), field_text(fields, "library")) != 0)
		library++;
	if (library == LIBRARY_COUNT)
		field_refuse(fields, TOO_NEW);
	text_clean_into(version, sizeof(version), field_text(fields, "version"));
	for (enum site_role role = 0; role < SITE_ROLE_COUNT; role++)
		sites[role].role = stored_roles[role] && !lacks(fields, role) ? role : SITE_NONE;

	vec_for_each (known, &fleet->images) {
		bool same = (*known)->library == library && !strcmp((*known)->version, version);

		for (int role = 0; role < SITE_ROLE_COUNT; role++)
			same &= (*known)->sites[role].role == sites[role].role;
		if (same)
			return *known;
	}
	if (fleet->images.len == MAX_IMAGES)
		field_refuse(fields, "the input has over 256 different libraries");
	if (fields->problem)
		return NULL;
	struct image *image = *vec_push(&fleet->images) = xcalloc(1, sizeof(*image));
	image->library = library;
	image->site_count = SITE_ROLE_COUNT;
	memcpy(image->version, version, sizeof(version));
	memcpy(image->sites, sites, sizeof(sites));
	return image;
}

/* The inverse of job_put_json(). */
static void get_job(const struct fields *fields, struct job *job)
{
	const char *name = field_text(fields, "job");

	text_clean_into(job->slurm_step, sizeof(job->slurm_step), field_text(fields, "step"));
	text_clean_into(job->pod, sizeof(job->pod), field_text(fields, "pod"));
	text_clean_into(job->container, sizeof(job->container), field_text(fields, "container"));
	if (strcmp(name, job_name(job)) != 0)
		text_clean_into(job->slurm_job, sizeof(job->slurm_job), name);
	job->from_environment = !strcmp(field_text(fields, "job_source"), "environment");
}

/* Unpacks whole groups of numbers, and gives how many groups there are. */
static size_t get_packed(struct fields *fields, const char *key, uint64_t *numbers, size_t most,
			 size_t group)
{
	ssize_t count = unpack_numbers(field_text(fields, key), numbers, most);

	field_require(fields, count >= 0 && count % group == 0);
	return fields->problem ? 0 : count / group;
}

static struct part *load_totals(struct fields *fields, struct fleet *fleet)
{
	const char *buckets = field_text(fields, "buckets"), *kind = field_text(fields, "kind");
	struct totals_part *totals = xcalloc(1, sizeof(*totals) + strlen(buckets) + 1);
	struct row *row = &totals->row;
	uint64_t numbers[BUCKETS + 1];

	while (row->kind < ROW_KIND_COUNT &&
	       (!stored_kinds[row->kind] || strcmp(stored_kinds[row->kind], kind) != 0))
		row->kind++;
	if (row->kind == ROW_KIND_COUNT)
		field_refuse(fields, *kind ? TOO_NEW : FIELD_MALFORMED);
	totals->part.library = field_number(fields, "of", 0, INT64_MAX);
	row->rank = -1;
	row->gpu = get_optional(fields, "gpu", INT_MAX, -1);
	row->allowed_cpus = get_optional(fields, "cpus", INT_MAX, 0);
	row->max_ns = get_optional(fields, "max", MAX_TOTAL, 0);
	get_key(fields, row);
	if (row->kind == ROW_ROCM_VALUES)
		get_measure(fields, row);
	get_totals(fields, "seen", row->seen, TOTALS);
	get_totals(fields, "filled", row->filled, PROBED_TOTALS);

	memcpy(totals->buckets, buckets, strlen(buckets) + 1);
	size_t count = get_packed(fields, "buckets", numbers, ARRAY_LEN(numbers), 1);
	field_require(fields, !count || numbers[0] <= BUCKETS + 1 - count);
	if (row->kind == ROW_LIBRARY) {
		totals->part.pid = field_number(fields, "pid", 0, INT_MAX);
		get_job(fields, &row->job);
		row->image = get_image(fields, fleet);
	}
	totals->part.type = PART_TOTALS;
	return &totals->part;
}

static uint32_t microseconds(uint64_t milliseconds)
{
	return MIN(milliseconds, INT32_MAX / 1000) * 1000;
}

static struct part *load_pace(struct fields *fields)
{
	uint64_t numbers[4 * MAX_EPISODES];
	size_t count = get_packed(fields, "episodes", numbers, ARRAY_LEN(numbers), 4);
	struct pace_part *part = xcalloc(1, sizeof(*part) + count * sizeof(*part->episodes));
	struct pace *pace = &part->pace;
	uint64_t *totals[] = { &pace->launched,		  &pace->samples,
			       &pace->sampled_ns,	  &pace->inside_ns,
			       &pace->inside_not_ring_ns, &pace->elsewhere_ns };
	uint64_t seen[ARRAY_LEN(totals)] = { 0 }, index = 0;

	part->part.library = field_number(fields, "of", 0, INT64_MAX);
	pace->comm = field_hash(fields, "comm");
	pace->comm_size = field_number(fields, "size", 0, MAX_RANKS);
	pace->comm_nodes = field_number(fields, "nodes", 0, MAX_RANKS);
	pace->rank = field_number(fields, "rank", 0, pace->comm_size - 1);
	pace->gpu = get_optional(fields, "gpu", INT_MAX, -1);
	pace->sends = field_flag(fields, "sends");
	field_require(fields,
		      get_numbers(fields, "seen", seen, ARRAY_LEN(seen)) == ARRAY_LEN(seen));
	for (size_t i = 0; i < ARRAY_LEN(totals); i++)
		*totals[i] = seen[i];
	field_require(fields, pace->inside_ns + pace->elsewhere_ns <= pace->sampled_ns);

	pace->episodes = part->episodes;
	pace->episode_count = count;
	pace->episodes_ns = get_optional(fields, "episodes_time", MAX_TOTAL, pace->sampled_ns);
	for (size_t i = 0; i < count; i++) {
		const uint64_t *packed = &numbers[4 * i];

		part->episodes[i] = (struct episode){ .index = index += packed[0],
						      .outside_us = microseconds(packed[1]),
						      .inside_us = microseconds(packed[2]),
						      .proven_us = microseconds(packed[3]) };
	}
	part->part.type = PART_PACE;
	return &part->part;
}

static struct part *load_witness(struct fields *fields)
{
	uint64_t numbers[4 * (MAX_RUNS + 1)];
	size_t count = get_packed(fields, "calls", numbers, ARRAY_LEN(numbers), 4);
	struct witness_part *witness = xcalloc(1, sizeof(*witness) + count * sizeof(struct run));
	uint64_t first = 0, end = 0;

	witness->part.pid = field_number(fields, "pid", 0, INT_MAX);
	witness->comm = field_hash(fields, "comm");
	witness->rank = field_number(fields, "rank", 0, MAX_RANKS);
	while (witness->function < FUNC_COLLECTIVE_COUNT &&
	       strcmp(nccl_function_name(witness->function), field_text(fields, "op")) != 0)
		witness->function++;
	if (witness->function == FUNC_COLLECTIVE_COUNT)
		field_refuse(fields, TOO_NEW);
	witness->run_count = count;
	for (size_t i = 0; i < count; i++) {
		const uint64_t *packed = &numbers[4 * i];
		struct run *run = &witness->runs[i];

		*run = (struct run){ .first = first += packed[0],
				     .length = packed[1],
				     .count = packed[2],
				     .type = packed[3] };
		field_require(fields,
			      first >= end && first <= MAX_TOTAL && run->length <= MAX_TOTAL);
		end = first + run->length;
	}
	witness->part.type = PART_WITNESS;
	return &witness->part;
}

/* The inverse of finding_record(). */
static struct part *load_verdict(struct fields *fields, const struct record *source)
{
	const struct value *culprits = field_get(fields, "culprits"),
			   *figures = field_get(fields, "figures");
	struct verdict_part *part = xcalloc(1, sizeof(*part) + MAX_VERDICT);
	struct finding *finding = &part->finding;
	/* Its figures are printed again, whatever they are. */
	json_t *record = json_loadb(source->text, source->length, JSON_DISABLE_EOF_CHECK, NULL);

	text_clean_into(part->verdict, MAX_VERDICT, field_text(fields, "verdict"));
	*finding = (struct finding){ .verdict = part->verdict,
				     .is_fault = field_flag(fields, "fault"),
				     .comm = field_get(fields, "comm") ? field_hash(fields, "comm")
								       : 0,
				     .text = text_clean(field_text(fields, "summary")),
				     .advice = text_clean(field_text(fields, "advice")),
				     .evidence = json_incref(json_object_get(record, "figures")) };
	json_decref(record);
	value_for_each (each, culprits) {
		struct fields culprit = { .record = each, .problem = fields->problem };

		*vec_push(&finding->culprits) =
			(struct culprit){ .pid = field_number(&culprit, "pid", 0, INT_MAX),
					  .rank = get_optional(&culprit, "rank", MAX_RANKS, -1),
					  .gpu = get_optional(&culprit, "gpu", INT_MAX, -1) };
		fields->problem = culprit.problem;
	}
	field_require(fields, *part->verdict && *finding->text && finding->evidence &&
				      value_is(culprits, VALUE_ARRAY) &&
				      value_is(figures, VALUE_OBJECT));
	part->part.pid = finding->culprits.len ? finding->culprits.items->pid : 0;
	part->part.type = PART_VERDICT;
	return &part->part;
}

static struct part *load_note(struct fields *fields)
{
	char text[MAX_NOTE];

	text_clean_into(text, sizeof(text), field_text(fields, "text"));
	struct note_part *note = xcalloc(1, sizeof(*note) + strlen(text) + 1);
	memcpy(note->text, text, strlen(text) + 1);
	note->part.pid = get_optional(fields, "pid", INT_MAX, 0);
	field_require(fields, *text);
	note->part.type = PART_NOTE;
	return &note->part;
}

struct part *part_load(struct fleet *fleet, struct fields *fields, const struct record *record)
{
	struct part *part;

	if (!strcmp(record->type, "totals"))
		part = load_totals(fields, fleet);
	else if (!strcmp(record->type, "pace"))
		part = load_pace(fields);
	else if (!strcmp(record->type, "witness"))
		part = load_witness(fields);
	else if (!strcmp(record->type, "verdict"))
		part = load_verdict(fields, record);
	else if (!strcmp(record->type, "note"))
		part = load_note(fields);
	else
		return NULL;
	part->number = field_number(fields, "n", 0, INT_MAX);
	return part;
}
