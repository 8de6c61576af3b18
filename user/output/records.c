/* A whole run in few bytes, for `report` to merge with thousands of others. */
#include "output/records.h"
#include "inspect/inspect.h"
#include <string.h>

enum { MAX_EPISODE_TEXT = 640 }; /* what a line has room for */

const char *const stored_kinds[ROW_KIND_COUNT] = {
	[ROW_LIBRARY] = "library",
	[ROW_PROXY] = "proxy",
	[ROW_CALLS] = "calls",
	[ROW_PEER] = "net",
	[ROW_HPX_WORKER] = "hpx",
	[ROW_ROCM_THREAD] = "rocm-threads",
	[ROW_ROCM_CALLS] = "rocm-calls",
	[ROW_ROCM_FAILURES] = "rocm-failures",
	[ROW_ROCM_VALUES] = "rocm-values",
};

const char *const stored_roles[SITE_ROLE_COUNT] = {
	[SITE_EDGE] = "edges",
	[SITE_OP_DONE] = "operations",
	[SITE_COLLECTIVE] = "collectives",
	[SITE_API] = "counter-api",
};

const enum total stored_totals[] = {
	TOTAL_LIFETIME,	 TOTAL_COVERED,	     TOTAL_BLIND,     TOTAL_PERTURBED, TOTAL_COST,
	TOTAL_LOST,	 TOTAL_COUNT,	     TOTAL_BYTES,     TOTAL_SIZED,     TOTAL_TIMED,
	TOTAL_DURATION,	 TOTAL_ACTIVE,	     TOTAL_IDLE,      TOTAL_SLEEP,     TOTAL_APPEND,
	TOTAL_UNKNOWN,	 TOTAL_ACTIVATIONS,  TOTAL_SLEEPS,    TOTAL_PHASES,    TOTAL_SAMPLED,
	TOTAL_WAIT_GPU,	 TOTAL_WAIT_NETWORK, TOTAL_ACCOUNTED, TOTAL_ON_CPU,    TOTAL_RUNNABLE,
	TOTAL_THROTTLED, TOTAL_TAIL_CALLS,   TOTAL_EMPTY,
};
const size_t stored_total_count = ARRAY_LEN(stored_totals);

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

char *pack_number(char *end, uint64_t number)
{
	for (; number >= 32; number /= 32)
		*end++ = digits[32 + number % 32];
	*end++ = digits[number];
	*end = '\0';
	return end;
}

/* Without a branch on where numbers end, which cannot be predicted and would double the time. */
ssize_t unpack_numbers(const char *text, uint64_t *numbers, size_t most)
{
	static uint8_t places[256]; /* in `digits`, from 1 */
	uint64_t number = 0, shift = 0;
	size_t count = 0;

	for (int i = 0; !places['/'] && digits[i]; i++)
		places[(unsigned char)digits[i]] = i + 1;
	for (; *text; text++) {
		uint64_t digit = places[(unsigned char)*text] - 1, goes_on = digit / 32;

		if (digit >= 64 || count == most || shift >= 64)
			return -1;
		numbers[count] = number |= digit % 32 << shift;
		count += 1 - goes_on;
		number *= goes_on;
		shift = (shift + 5) * goes_on;
	}
	return shift ? -1 : (ssize_t)count;
}

/* Totals from `count` on are not in `totals`. Zeros at the end are left out, as is an empty list.
 */
static void put_totals(json_t *record, const char *key, const uint64_t *totals, enum total count)
{
	json_t *list = json_array();
	size_t length = 0;

	for (size_t i = 0; i < stored_total_count; i++) {
		if (stored_totals[i] < count && totals[stored_totals[i]])
			length = i + 1;
	}
	for (size_t i = 0; i < length; i++) {
		uint64_t value = stored_totals[i] < count ? totals[stored_totals[i]] : 0;

		json_array_append_new(list, json_integer(MIN(value, INT64_MAX)));
	}
	if (length)
		json_object_set(record, key, list);
	json_decref(list);
}

/* The index of the first that is not empty, then each up to the last that is not. */
static void put_buckets(json_t *record, const uint64_t *buckets)
{
	char text[(BUCKETS + 1) * MAX_PACKED_NUMBER + 1];
	int first = 0, last = BUCKETS - 1;

	while (last >= 0 && !buckets[last])
		last--;
	if (last < 0)
		return;
	while (!buckets[first])
		first++;
	for (char *end = pack_number(text, first); first <= last; first++)
		end = pack_number(end, buckets[first]);
	json_put_text(record, "buckets", text);
}

static void put_library(json_t *record, const struct row *row)
{
	json_t *lacks = json_array();

	json_put_int(record, "pid", row->pid);
	job_put_json(record, &row->job);
	json_put_text(record, "library", library_name(row->image->library));
	json_put_text(record, "version", row->image->version);
	for (enum site_role role = 0; role < SITE_ROLE_COUNT; role++) {
		if (stored_roles[role] && !image_has_role(row->image, role))
			json_array_append_new(lacks, json_string(stored_roles[role]));
	}
	json_object_set_new(record, "lacks", lacks);
}

static json_t *totals_record(const struct row *row)
{
	json_t *record = json_record("totals");

	json_put_int(record, "of", row->parent);
	json_put_text(record, "kind", stored_kinds[row->kind]);
	if (row->kind == ROW_LIBRARY)
		put_library(record, row);
	if (row->kind == ROW_PROXY) {
		json_put_known(record, "gpu", row->gpu);
		json_put_int(record, "cpus", row->allowed_cpus);
	}
	tags_put_json(record, row);
	if (row->kind == ROW_ROCM_VALUES) {
		json_put_real(record, "sum", row->measure.sum);
		json_put_real(record, "least", row->measure.min);
		json_put_real(record, "most", row->measure.max);
	}
	put_totals(record, "seen", row->seen, TOTALS);
	put_totals(record, "filled", row->filled, PROBED_TOTALS);
	if (row->buckets)
		put_buckets(record, row->buckets);
	if (row->max_ns)
		json_put_int(record, "max", row->max_ns);
	return record;
}

int row_compare_tags(const struct row *left, const struct row *right)
{
	int order = memcmp(&left->key, &right->key, sizeof(left->key));

	return order ?: measure_compare(&left->measure, &right->measure);
}

/* Libraries stand alone, proxies add up by GPU, and the rest by job and tags. */
static int compare_for_storing(const void *a, const void *b)
{
	const struct row *left = a, *right = b;
	int order = COMPARE(left->kind, right->kind) ?: COMPARE(left->image, right->image);

	if (left->kind == ROW_LIBRARY || left->kind == ROW_PROXY)
		return order ?: COMPARE(left->parent, right->parent) ?: COMPARE(left->gpu, right->gpu);
	order = order ?: strcmp(job_name(&left->job), job_name(&right->job));
	order = order ?: strcmp(left->job.slurm_step, right->job.slurm_step);
	order = order ?: strcmp(left->job.container, right->job.container);
	return order ?: row_compare_tags(left, right);
}

static void add_totals(json_t *records, const struct reading *reading)
{
	VEC(struct row) rows = { 0 };

	vec_for_each (row, &reading->rows) {
		if (!stored_kinds[row->kind])
			continue;
		struct row *copy = vec_push(&rows);
		*copy = *row;
		copy->key.comm = copy->key.tid = copy->key.tracee = copy->key.source = 0;
		copy->key.rank = copy->key.peer = -1;
	}
	vec_sort(&rows, compare_for_storing);
	for (size_t first = 0, end = 1; first < rows.len; first = end++) {
		struct row sum = rows.items[first];

		sum.buckets = NULL;
		row_add(&sum, &(struct row){ .buckets = rows.items[first].buckets });
		for (; end < rows.len && !compare_for_storing(&sum, &rows.items[end]); end++)
			row_add(&sum, &rows.items[end]);
		json_array_append_new(records, totals_record(&sum));
		free(sum.buckets);
	}
	vec_free(&rows);
}

/* In milliseconds, which is finer than samples can tell. What is proven is never rounded up. */
static char *pack_episode(char *end, const struct episode *episode, uint64_t previous_index)
{
	end = pack_number(end, episode->index - previous_index);
	end = pack_number(end, (episode->outside_us + 500) / 1000);
	end = pack_number(end, (episode->inside_us + 500) / 1000);
	return pack_number(end, episode->proven_us / 1000);
}

/* The latest episodes that fit the line, and the stretch of time that they stand for. */
static void put_episodes(json_t *record, const struct pace *pace, const struct history *history)
{
	char text[MAX_EPISODE_TEXT + 8 * MAX_PACKED_NUMBER], *end = text;
	const struct episode *episodes = pace->episodes;
	size_t first = pace->episode_count - 1;

	for (; first && end - text < MAX_EPISODE_TEXT - 4 * MAX_PACKED_NUMBER; first--)
		end = pack_episode(end, &episodes[first], episodes[first - 1].index);
	end = text;
	for (size_t i = first; i < pace->episode_count; i++)
		end = pack_episode(end, &episodes[i], i > first ? episodes[i - 1].index : 0);
	json_put_text(record, "episodes", text);
	json_put_int(record, "episodes_time",
		     first ? history->sampled_ns - episodes[first].began_ns : pace->episodes_ns);
}

static json_t *pace_record(const struct reading *reading, const struct row *row,
			   const struct pace *pace)
{
	const uint64_t totals[] = { pace->launched,	      pace->samples,
				    pace->sampled_ns,	      pace->inside_ns,
				    pace->inside_not_ring_ns, pace->elsewhere_ns };
	json_t *record = json_record("pace"), *seen = json_array();

	json_put_int(record, "of", row->parent);
	json_put_hash(record, "comm", pace->comm);
	json_put_int(record, "rank", pace->rank);
	json_put_known(record, "gpu", pace->gpu);
	json_put_int(record, "size", pace->comm_size);
	json_put_int(record, "nodes", pace->comm_nodes);
	json_put_bool(record, "sends", pace->sends);
	for (size_t i = 0; i < ARRAY_LEN(totals); i++)
		json_array_append_new(seen, json_integer(MIN(totals[i], INT64_MAX)));
	json_object_set_new(record, "seen", seen);
	vec_for_each (history, &reading->histories) {
		if (history->row == row->id && pace->episode_count)
			put_episodes(record, pace, history);
	}
	return record;
}

static void add_paces(json_t *records, const struct reading *reading)
{
	pace_list paces = { 0 };
	size_t next = 0;

	paces_of_reading(reading, &paces); /* one for each of these rows, in their order */
	vec_for_each (row, &reading->rows) {
		if (row->kind == ROW_RANK && next < paces.len)
			json_array_append_new(records,
					      pace_record(reading, row, &paces.items[next++]));
	}
	vec_free(&paces);
}

static json_t *witness_record(const struct witness *witness)
{
	char text[ARRAY_LEN(witness->runs) * 4 * MAX_PACKED_NUMBER + 1] = "", *end = text;
	json_t *record = json_record("witness");
	uint64_t previous = 0;

	for (const struct run *run = witness->runs; run < witness->runs + witness->run_count;
	     previous = run++->first) {
		end = pack_number(end, run->first - previous);
		end = pack_number(end, run->length);
		end = pack_number(end, run->count);
		end = pack_number(end, run->type);
	}
	json_put_int(record, "pid", witness->pid);
	json_put_hash(record, "comm", witness->comm);
	json_put_int(record, "rank", witness->rank);
	json_put_text(record, "op", nccl_function_name(witness->function));
	json_put_text(record, "calls", text);
	return record;
}

void add_run_records(json_t *records, const struct reading *reading)
{
	add_totals(records, reading);
	add_paces(records, reading);
	vec_for_each (witness, &reading->witnesses)
		json_array_append_new(records, witness_record(witness));
}
