#include "model/row_type.h"
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static int64_t blocked_time(const struct row *row)
{
	return row->library->type->has_ranks ? (int64_t)row->blocked_ns : NOT_KNOWN;
}

static const struct counter library_counters[] = {
	{ "ncclbpf.lost", &library_rows, .source = SOURCE_TRACER, .of = BIT(LOST), .detail = true,
	  .meaning = "events lost" },
	{ "ncclbpf.cost", &library_rows, UNIT_PERCENT, SOURCE_TRACER, .formula = FORMULA_WORST,
	  .of = BIT(COST), .per = BIT(LIFETIME), .detail = true,
	  .meaning = "the probes' share of the most affected thread's time" },
	{ 0 },
};

static const struct metric library_metrics[] = {
	{ "traced_seconds_total", TOTAL_LIFETIME, .is_lean = true,
	  .help = "Time for which the library has been followed." },
	{ "covered_seconds_total", TOTAL_COVERED, .is_lean = true,
	  .help = "The part of that time in which its probes were in." },
	{ "perturbed_seconds_total", TOTAL_PERTURBED,
	  .help = "The part of the covered time in which probes took over 5 % of a thread." },
	{ "probe_cost_seconds_total", TOTAL_COST, .is_lean = true,
	  .help = "Time that probes took from the most affected thread of the process." },
	{ "lost_events_total", TOTAL_LOST, .is_lean = true,
	  .help = "Events for which a ring buffer or a map had no room." },
	{ "sampler_blocked_seconds", .kind = METRIC_GAUGE, .gauge = blocked_time, .is_lean = true,
	  .help = "For how long a read of the process's memory has not returned; 0 below 3 seconds." },
	{ 0 },
};

const struct row_type library_rows = {
	.stored_name = "library",
	.subject = SUBJECT_PROCESS,
	.counters = library_counters,
	.metrics =
		(const struct metric_group[]){ { "library", .metrics = library_metrics }, { 0 } },
};

static VEC(const struct row_type *) all_types;

static void list_types(void)
{
	for (const struct library_type *const *library = library_types; *library; library++) {
		for (const struct row_type *const *type = (*library)->rows; *type; type++) {
			bool listed = false;

			vec_for_each (known, &all_types)
				listed |= *known == *type;
			if (!listed)
				*vec_push(&all_types) = *type;
		}
	}
	*vec_push(&all_types) = &library_rows;
	*vec_push(&all_types) = NULL;
}

const struct row_type *const *row_types(void)
{
	static pthread_once_t listed = PTHREAD_ONCE_INIT;

	pthread_once(&listed, list_types);
	return all_types.items;
}

const struct counter *counter_named(const char *name)
{
	for_each_row_type (type) {
		for_each_counter (counter, type) {
			if (!strcmp(counter->name, name))
				return counter;
		}
	}
	return NULL;
}

const char *unit_name(enum unit unit)
{
	static const char *const names[] = { "", "ns", "bytes", "%", "bytes/s" };

	return names[unit];
}

size_t row_tags(const struct row *row, unsigned dropped, struct tag tags[MAX_TAGS])
{
	size_t count = 0;

	for (size_t i = 0; i < MAX_TAGS && row->type->tags[i].name; i++) {
		const struct tag_type *type = &row->type->tags[i];
		struct tag *tag = &tags[count];
		const char *text = type->form == TAG_NAME	? row->name
				   : type->form == TAG_HARDWARE ? row->hardware
								: "";

		if (type->form == TAG_WORD && row->tags[i] != NO_TAG)
			text = type->word(row->tags[i]);
		tag->name = type->name;
		tag->is_number = type->form == TAG_NUMBER && row->tags[i] != NO_TAG;
		if (tag->is_number)
			snprintf(tag->value, sizeof(tag->value), "%" PRId64, row->tags[i]);
		else
			*(char *)mempcpy(tag->value, text, strnlen(text, sizeof(tag->value) - 1)) =
				'\0';
		count += tag->value[0] && !(dropped >> i & 1);
	}
	return count;
}

int row_compare_tags(const struct row *a, const struct row *b)
{
	for (size_t i = 0; i < MAX_TAGS; i++) {
		if (a->tags[i] != b->tags[i] && !a->type->tags[i].detail)
			return COMPARE(a->tags[i], b->tags[i]);
	}
	return strcmp(a->name, b->name);
}

struct row row_new_sum(const struct row *like)
{
	struct row sum = row_new(like->type);

	for (size_t i = 0; i < MAX_TAGS; i++)
		sum.tags[i] = like->type->tags[i].detail ? NO_TAG : like->tags[i];
	memcpy(sum.name, like->name, sizeof(sum.name));
	return sum;
}
