/*
 * The counters of -E FILE, worked out from the values in a reading. An input is the mean of each of
 * its instances, so that neither a constant nor a ratio grows with the stretch of time.
 */
#include "backends/rocm/definitions/definitions.h"
#include "backends/rocm/rocm.h"
#include "backends/rocm/rows.h"
#include "model/reading.h"
#include <string.h>

/* Sets the ids of derived rows apart from those that the tracer counts up. */
static const uint64_t DERIVED_ID = UINT64_C(1) << 63;

/* An instance with its row. A name can have several rows, one for each way its values came by. */
struct derived_input {
	const struct row *row;
	struct instance_total total;
};

static int compare_agents(const struct derived_input *a, const struct derived_input *b)
{
	int order = COMPARE(a->row->parent, b->row->parent);

	return order ? order : COMPARE(a->row->tags[ROCM_TAG_AGENT], b->row->tags[ROCM_TAG_AGENT]);
}

static int compare_inputs(const void *a, const void *b)
{
	const struct derived_input *left = a, *right = b;
	int order = compare_agents(left, right);

	order = order ? order : strcmp(left->row->name, right->row->name);
	return order ? order : COMPARE(left->total.id, right->total.id);
}

/* What was collected on one agent of one process. */
struct collection {
	struct row whole; /* the sum of its rows */
	VEC(struct collected_counter) counters;
	struct instance_value *means; /* of all counters, in their order */
	size_t mean_count;
};

static void collect(struct collection *collection, const char *name, uint64_t id, double mean)
{
	size_t known = collection->counters.len;
	struct instance_value *place = &collection->means[collection->mean_count++];

	*place = (struct instance_value){ id, mean };
	if (known && !strcmp(collection->counters.items[known - 1].name, name))
		collection->counters.items[known - 1].count++;
	else
		*vec_push(&collection->counters) = (struct collected_counter){ name, place, 1 };
}

static void gather(struct collection *collection, const struct derivation *all,
		   const struct derived_input *inputs, size_t count)
{
	const struct row *first = inputs->row;
	struct instance_total total = { 0 };

	collection->means = xcalloc(count + all->properties.len, sizeof(*collection->means));
	collection->whole = row_new(&rocm_derived_rows);
	collection->whole.parent = first->parent;
	collection->whole.library = first->library;
	collection->whole.ended = true;
	collection->whole.who = first->who;
	collection->whole.tid = first->tid;
	collection->whole.job = first->job;
	collection->whole.tags[ROCM_TAG_AGENT] = first->tags[ROCM_TAG_AGENT];
	for (const struct derived_input *input = inputs; input < inputs + count; input++) {
		row_add(&collection->whole, input->row);
		collection->whole.ended &= input->row->ended;
		total.sum += input->total.sum;
		total.count += input->total.count;
		if (input + 1 < inputs + count && !compare_inputs(input, input + 1))
			continue;
		collect(collection, input->row->name, input->total.id, total.sum / total.count);
		total = (struct instance_total){ 0 };
	}
	vec_for_each (property, &all->properties) {
		if (property->library == first->parent &&
		    (int64_t)property->device == first->tags[ROCM_TAG_AGENT])
			collect(collection, property->name, 0, property->value);
	}
}

static struct row derive(struct derivation *inputs, const struct collection *collection,
			 size_t index)
{
	const char *name = rocm_settings.definitions->counters.items[index]->name;
	struct row row = collection->whole;

	struct evaluation result = definitions_evaluate(
		rocm_settings.definitions, name, *row.hardware ? row.hardware : NULL,
		collection->counters.items, collection->counters.len);

	row.id = DERIVED_ID |
		 scramble(scramble(scramble(row.parent) + row.tags[ROCM_TAG_AGENT]) + index);

	row.has_own_time = true;

	row.seen[TOTAL_COUNT] = !result.reason;
	row.filled[TOTAL_COUNT] = 0;
	snprintf(row.name, sizeof(row.name), "%s", name);
	row.values.sum = 0;
	vec_for_each (instance, &result.instances)
		row.values.sum += instance->value;
	if (result.reason)
		row.reason = *vec_push(&inputs->reasons) = xstrdup(result.reason);
	evaluation_free(&result);
	return row;
}

void rocm_derive(struct reading *reading)
{
	struct derivation *all = &reading->derivation;
	VEC(struct derived_input) inputs = { 0 };
	VEC(struct row) derived = { 0 };

	vec_for_each (instance, &all->instances) {
		const struct row *row = reading_find(reading, instance->row);

		if (row)
			*vec_push(&inputs) = (struct derived_input){ row, *instance };
	}
	vec_sort(&inputs, compare_inputs);
	for (size_t first = 0, end = 0; first < inputs.len; first = end) {
		struct collection collection = { 0 };

		while (end < inputs.len &&
		       !compare_agents(&inputs.items[first], &inputs.items[end]))
			end++;
		gather(&collection, all, &inputs.items[first], end - first);
		for (size_t i = 0; i < rocm_settings.definitions->counters.len; i++) {
			const struct defined_counter *counter =
				rocm_settings.definitions->counters.items[i];

			if (counter->derived && !counter->skipped)
				*vec_push(&derived) = derive(all, &collection, i);
		}
		vec_free(&collection.counters);
		free(collection.means);
	}
	vec_for_each (row, &derived)
		reading_add_row(reading, row);
	vec_free(&derived);
	vec_free(&inputs);
}
