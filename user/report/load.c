/* Turns records into parts. They come from other machines, so every field is checked. */
#include "base/text.h"
#include "inspect/inspect.h"
#include "output/records.h"
#include "report/fleet.h"
#include <limits.h>
#include <math.h>
#include <search.h>
#include <string.h>

enum { MAX_HOST = 256, MAX_NOTE = 1024, MAX_VERDICT = 32, MAX_IMAGES = 256 };
#define MAX_TOTAL (INT64_C(1) << 62)

static const char malformed[] = "a field is missing or out of range";
static const char too_new[] = "it has a name that a later ncclbpf added; use that version here";

/* A record being read. The first problem sticks, and whatever is then read is harmless. */
struct fields {
	const struct value *record;
	const char *problem;
	const char *text; /* that it was parsed from */
	size_t length;
};

static void refuse(struct fields *fields, const char *problem)
{
	fields->problem = fields->problem ?: problem;
}

static const struct value *get(const struct fields *fields, const char *key)
{
	return value_member(fields->record, key);
}

static int64_t check_number(struct fields *fields, const struct value *value, int64_t most)
{
	if (value_is(value, VALUE_INTEGER) && value->integer >= 0 && value->integer <= most)
		return value->integer;
	refuse(fields, malformed);
	return 0;
}

static int64_t get_number(struct fields *fields, const char *key, int64_t most)
{
	return check_number(fields, get(fields, key), most);
}

static int64_t get_optional(struct fields *fields, const char *key, int64_t most, int64_t otherwise)
{
	const struct value *value = get(fields, key);

	return !value || value->kind == VALUE_NULL ? otherwise : check_number(fields, value, most);
}

/* "" if it is not there. */
static const char *get_text(const struct fields *fields, const char *key)
{
	return value_text(get(fields, key));
}

/* Gives how many it has put in `numbers`. A later version's further ones are ignored. */
static size_t get_numbers(struct fields *fields, const char *key, uint64_t *numbers, size_t most)
{
	const struct value *list = get(fields, key);
	size_t count = 0;

	if (list && list->kind != VALUE_ARRAY)
		refuse(fields, malformed);
	value_for_each (item, list) {
		if (count < most)
			numbers[count++] = check_number(fields, item, MAX_TOTAL);
	}
	return count;
}

static uint64_t get_hash(struct fields *fields, const char *key)
{
	const char *text = get_text(fields, key);

	if (strlen(text) != 16 || strspn(text, "0123456789abcdefABCDEF") != 16)
		refuse(fields, malformed);
	return strtoull(text, NULL, 16);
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
		const char *text = get_text(fields, tag->name);
		while (value < tag->count && strcmp(tag->values[value].value, text) != 0)
			value++;
		if (value == tag->count)
			refuse(fields, *text ? too_new : malformed);
		row->key.kind = tag->cell_kind;
		((uint8_t *)&row->key)[tag->offset] = value;
	}
}

static double get_real(const struct fields *fields, const char *key)
{
	const struct value *value = get(fields, key);

	if (value_is(value, VALUE_INTEGER))
		return value->integer;
	return value_is(value, VALUE_REAL) ? value->real : INFINITY;
}

static void get_measure(struct fields *fields, struct row *row)
{
	struct measure *measure = &row->measure;

	row->key.kind = CELL_VALUES;
	text_clean_into(measure->counter, sizeof(measure->counter), get_text(fields, "counter"));
	text_clean_into(measure->architecture, sizeof(measure->architecture),
			get_text(fields, "architecture"));
	measure->agent = get_optional(fields, "agent", INT64_MAX, 0);
	measure->sum = get_real(fields, "sum");
	measure->min = get_real(fields, "least");
	measure->max = get_real(fields, "most");
	if (!measure->counter[0])
		refuse(fields, malformed);
}

static bool lacks(const struct fields *fields, enum site_role role)
{
	const struct value *list = get(fields, "lacks");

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
	       strcmp(library_name(library), get_text(fields, "library")) != 0)
		library++;
	if (library == LIBRARY_COUNT)
		refuse(fields, too_new);
	text_clean_into(version, sizeof(version), get_text(fields, "version"));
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
		refuse(fields, "the input has over 256 different libraries");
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
	const char *name = get_text(fields, "job");

	text_clean_into(job->slurm_step, sizeof(job->slurm_step), get_text(fields, "step"));
	text_clean_into(job->pod, sizeof(job->pod), get_text(fields, "pod"));
	text_clean_into(job->container, sizeof(job->container), get_text(fields, "container"));
	if (strcmp(name, job_name(job)) != 0)
		text_clean_into(job->slurm_job, sizeof(job->slurm_job), name);
	job->from_environment = !strcmp(get_text(fields, "job_source"), "environment");
}

/* Unpacks whole groups of numbers, and gives how many groups there are. */
static size_t get_packed(struct fields *fields, const char *key, uint64_t *numbers, size_t most,
			 size_t group)
{
	ssize_t count = unpack_numbers(get_text(fields, key), numbers, most);

	if (count < 0 || count % group)
		refuse(fields, malformed);
	return fields->problem ? 0 : count / group;
}

static struct part *load_totals(struct fields *fields, struct fleet *fleet)
{
	const char *buckets = get_text(fields, "buckets"), *kind = get_text(fields, "kind");
	struct totals_part *totals = xcalloc(1, sizeof(*totals) + strlen(buckets) + 1);
	struct row *row = &totals->row;
	uint64_t numbers[BUCKETS + 1];

	while (row->kind < ROW_KIND_COUNT &&
	       (!stored_kinds[row->kind] || strcmp(stored_kinds[row->kind], kind) != 0))
		row->kind++;
	if (row->kind == ROW_KIND_COUNT)
		refuse(fields, *kind ? too_new : malformed);
	totals->part.library = get_number(fields, "of", INT64_MAX);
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
	if (count && numbers[0] > BUCKETS + 1 - count)
		refuse(fields, malformed);
	if (row->kind == ROW_LIBRARY) {
		totals->part.pid = get_number(fields, "pid", INT_MAX);
		get_job(fields, &row->job);
		row->image = get_image(fields, fleet);
	}
	return &totals->part;
}

static uint32_t microseconds(uint64_t milliseconds)
{
	return MIN(milliseconds, INT32_MAX / 1000) * 1000;
}

static struct part *load_pace(struct fields *fields, UNUSED struct fleet *fleet)
{
	uint64_t numbers[4 * MAX_EPISODES];
	size_t count = get_packed(fields, "episodes", numbers, ARRAY_LEN(numbers), 4);
	struct pace_part *part = xcalloc(1, sizeof(*part) + count * sizeof(*part->episodes));
	struct pace *pace = &part->pace;
	uint64_t *totals[] = { &pace->launched,		  &pace->samples,
			       &pace->sampled_ns,	  &pace->inside_ns,
			       &pace->inside_not_ring_ns, &pace->elsewhere_ns };
	uint64_t seen[ARRAY_LEN(totals)] = { 0 }, index = 0;

	part->part.library = get_number(fields, "of", INT64_MAX);
	pace->comm = get_hash(fields, "comm");
	pace->comm_size = get_number(fields, "size", MAX_RANKS);
	pace->comm_nodes = get_number(fields, "nodes", MAX_RANKS);
	pace->rank = get_number(fields, "rank", pace->comm_size - 1);
	pace->gpu = get_optional(fields, "gpu", INT_MAX, -1);
	pace->sends = value_is(get(fields, "sends"), VALUE_TRUE);
	if (get_numbers(fields, "seen", seen, ARRAY_LEN(seen)) < ARRAY_LEN(seen))
		refuse(fields, malformed);
	for (size_t i = 0; i < ARRAY_LEN(totals); i++)
		*totals[i] = seen[i];
	if (pace->inside_ns + pace->elsewhere_ns > pace->sampled_ns)
		refuse(fields, malformed);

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
	return &part->part;
}

static struct part *load_witness(struct fields *fields, UNUSED struct fleet *fleet)
{
	uint64_t numbers[4 * (MAX_RUNS + 1)];
	size_t count = get_packed(fields, "calls", numbers, ARRAY_LEN(numbers), 4);
	struct witness_part *witness = xcalloc(1, sizeof(*witness) + count * sizeof(struct run));
	uint64_t first = 0, end = 0;

	witness->part.pid = get_number(fields, "pid", INT_MAX);
	witness->comm = get_hash(fields, "comm");
	witness->rank = get_number(fields, "rank", MAX_RANKS);
	while (witness->function < FUNC_COLLECTIVE_COUNT &&
	       strcmp(nccl_function_name(witness->function), get_text(fields, "op")) != 0)
		witness->function++;
	if (witness->function == FUNC_COLLECTIVE_COUNT)
		refuse(fields, too_new);
	witness->run_count = count;
	for (size_t i = 0; i < count; i++) {
		const uint64_t *packed = &numbers[4 * i];
		struct run *run = &witness->runs[i];

		*run = (struct run){ .first = first += packed[0],
				     .length = packed[1],
				     .count = packed[2],
				     .type = packed[3] };
		if (first < end || first > MAX_TOTAL || run->length > MAX_TOTAL)
			refuse(fields, malformed);
		end = first + run->length;
	}
	return &witness->part;
}

/* The inverse of finding_record(). */
static struct part *load_verdict(struct fields *fields, UNUSED struct fleet *fleet)
{
	const struct value *culprits = get(fields, "culprits"), *figures = get(fields, "figures");
	struct verdict_part *part = xcalloc(1, sizeof(*part) + MAX_VERDICT);
	struct finding *finding = &part->finding;
	/* Its figures are printed again, whatever they are. */
	json_t *record = json_loadb(fields->text, fields->length, JSON_DISABLE_EOF_CHECK, NULL);

	text_clean_into(part->verdict, MAX_VERDICT, get_text(fields, "verdict"));
	*finding = (struct finding){ .verdict = part->verdict,
				     .is_fault = value_is(get(fields, "fault"), VALUE_TRUE),
				     .comm = get(fields, "comm") ? get_hash(fields, "comm") : 0,
				     .text = text_clean(get_text(fields, "summary")),
				     .advice = text_clean(get_text(fields, "advice")),
				     .evidence = json_incref(json_object_get(record, "figures")) };
	json_decref(record);
	value_for_each (each, culprits) {
		struct fields culprit = { .record = each, .problem = fields->problem };

		*vec_push(&finding->culprits) =
			(struct culprit){ .pid = get_number(&culprit, "pid", INT_MAX),
					  .rank = get_optional(&culprit, "rank", MAX_RANKS, -1),
					  .gpu = get_optional(&culprit, "gpu", INT_MAX, -1) };
		fields->problem = culprit.problem;
	}
	if (!*part->verdict || !*finding->text || !finding->evidence ||
	    !value_is(culprits, VALUE_ARRAY) || !value_is(figures, VALUE_OBJECT))
		refuse(fields, malformed);
	part->part.pid = finding->culprits.len ? finding->culprits.items->pid : 0;
	return &part->part;
}

static struct part *load_note(struct fields *fields, UNUSED struct fleet *fleet)
{
	char text[MAX_NOTE];

	text_clean_into(text, sizeof(text), get_text(fields, "text"));
	struct note_part *note = xcalloc(1, sizeof(*note) + strlen(text) + 1);
	memcpy(note->text, text, strlen(text) + 1);
	note->part.pid = get_optional(fields, "pid", INT_MAX, 0);
	if (!*text)
		refuse(fields, malformed);
	return &note->part;
}

static int compare_runs(const void *a, const void *b)
{
	return COMPARE(((const struct node *)a)->run, ((const struct node *)b)->run);
}

static struct node *node_of(struct fleet *fleet, uint64_t run, const char *host)
{
	struct node *const *found =
		tfind(&(struct node){ .run = run }, &fleet->nodes_by_run, compare_runs);
	char clean[MAX_HOST];

	if (found)
		return *found;
	struct node *node = *vec_push(&fleet->nodes) = xcalloc(1, sizeof(*node));
	text_clean_into(clean, sizeof(clean), host);
	*node = (struct node){ .run = run, .host = xstrdup(clean) };
	tsearch(node, &fleet->nodes_by_run, compare_runs);
	return node;
}

static const char *add_run(struct fleet *fleet, struct fields *fields)
{
	uint64_t run = get_hash(fields, "run"), promised = get_number(fields, "records", INT_MAX);
	uint64_t elapsed_ns = get_number(fields, "elapsed", MAX_TOTAL);
	uint64_t end_ns = get_number(fields, "end", INT64_MAX);

	if (fields->problem)
		return fields->problem;
	struct node *node = node_of(fleet, run, get_text(fields, "host"));
	node->promised = promised;
	node->elapsed_ns = elapsed_ns;
	node->end_ns = end_ns;
	return NULL;
}

/* To name a host whose output ends before its run's records. */
static void add_counting_host(struct fleet *fleet, const char *host)
{
	char clean[MAX_HOST];

	if (fleet->counting_hosts.len &&
	    !strcmp(fleet->counting_hosts.items[fleet->counting_hosts.len - 1], host))
		return;
	text_clean_into(clean, sizeof(clean), host);
	*vec_push(&fleet->counting_hosts) = xstrdup(clean);
}

static const struct loader {
	const char *type;
	struct part *(*load)(struct fields *fields, struct fleet *fleet);
} loaders[] = {
	[PART_TOTALS] = { "totals", load_totals },    [PART_PACE] = { "pace", load_pace },
	[PART_WITNESS] = { "witness", load_witness }, [PART_VERDICT] = { "verdict", load_verdict },
	[PART_NOTE] = { "note", load_note },
};

static const char *add_part(struct fleet *fleet, struct fields *fields, const struct loader *loader)
{
	uint64_t run = get_hash(fields, "run");
	struct part *part = loader->load(fields, fleet);

	part->type = loader - loaders;
	part->number = get_number(fields, "n", INT_MAX);
	if (fields->problem) {
		part_free(part);
		return fields->problem;
	}
	struct node *node = node_of(fleet, run, get_text(fields, "host"));
	part->node = node;
	*vec_push(&node->parts) = part;
	return NULL;
}

static const char *add_record(void *context, const struct record *record)
{
	struct fleet *fleet = context;
	struct fields *fields =
		&(struct fields){ record->object, NULL, record->text, record->length };
	const char *type = record->type, *host = get_text(fields, "host");

	fleet->snapshots += !strcmp(type, "snapshot");
	fleet->reports += !strcmp(type, "fleet");
	if (*host && !strcmp(type, "counter"))
		add_counting_host(fleet, host);
	if (!get(fields, "run")) /* counters, and the records of other commands */
		return NULL;
	if (!*host)
		return malformed;
	if (!strcmp(type, "run"))
		return add_run(fleet, fields);
	for (size_t i = 0; i < ARRAY_LEN(loaders); i++) {
		if (!strcmp(type, loaders[i].type))
			return add_part(fleet, fields, &loaders[i]);
	}
	return too_new;
}

/* Counters are most of the input, and only their host is of use. */
static bool has_enough(const struct value *record, const char *key)
{
	return !strcmp(key, "host") && value_member(record, "schema") &&
	       !strcmp(value_text(value_member(record, "type")), "counter");
}

struct input fleet_input(struct fleet *fleet)
{
	return (struct input){ .on_record = add_record,
			       .context = fleet,
			       .tree.has_enough = has_enough };
}
