#include "definitions/definitions.h"
#include "model/reading.h"
#include <string.h>

/* Sets the ids of derived rows apart from those that the tracer counts up. */
static const uint64_t DERIVED_ID = UINT64_C(1) << 63;

void measure_add(struct measure *to, const struct measure *from)
{
	bool is_first = !to->counter[0];

	to->sum += from->sum;
	to->min = is_first ? from->min : MIN(to->min, from->min);
	to->max = is_first ? from->max : MAX(to->max, from->max);
	to->agent = from->agent;
	to->reason = from->reason ? from->reason : to->reason;
	memcpy(to->counter, from->counter, sizeof(to->counter));
	if (from->architecture[0])
		memcpy(to->architecture, from->architecture, sizeof(to->architecture));
}

int measure_compare(const struct measure *a, const struct measure *b)
{
	int order = COMPARE(a->agent, b->agent);

	return order ? order : strcmp(a->counter, b->counter);
}

static int compare_instances(const void *a, const void *b)
{
	const struct instance_total *left = a, *right = b;
	int order = COMPARE(left->row, right->row);

	return order ? order : COMPARE(left->id, right->id);
}

void measure_inputs_subtract(struct measure_inputs *difference, const struct measure_inputs *later,
			     const struct measure_inputs *earlier)
{
	difference->definitions = later->definitions;
	vec_for_each (property, &later->properties)
		*vec_push(&difference->properties) = *property;
	vec_for_each (instance, &later->instances) {
		struct instance_total rest = *instance;
		const struct instance_total *before =
			earlier->instances.len
				? bsearch(instance, earlier->instances.items,
					  earlier->instances.len, sizeof(rest), compare_instances)
				: NULL;

		rest.count -= before ? before->count : 0;
		rest.sum -= before ? before->sum : 0;
		if (rest.count)
			*vec_push(&difference->instances) = rest;
	}
}

void measure_inputs_free(struct measure_inputs *inputs)
{
	vec_for_each (reason, &inputs->reasons)
		free(*reason);
	vec_free(&inputs->reasons);
	vec_free(&inputs->instances);
	vec_free(&inputs->properties);
}

/* An instance with its row. A name can have several rows, one for each way its values came by. */
struct input {
	const struct row *row;
	struct instance_total total;
};

static int compare_agents(const struct input *a, const struct input *b)
{
	int order = COMPARE(a->row->parent, b->row->parent);

	return order ? order : COMPARE(a->row->measure.agent, b->row->measure.agent);
}

static int compare_inputs(const void *a, const void *b)
{
	const struct input *left = a, *right = b;
	int order = compare_agents(left, right);

	order = order ? order : measure_compare(&left->row->measure, &right->row->measure);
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

static void gather(struct collection *collection, const struct measure_inputs *all,
		   const struct input *inputs, size_t count)
{
	const struct row *first = inputs->row;
	struct instance_total total = { 0 };

	collection->means = xcalloc(count + all->properties.len, sizeof(*collection->means));
	collection->whole = (struct row){ .parent = first->parent,
					  .ended = true,
					  .pid = first->pid,
					  .tid = first->tid,
					  .job = first->job,
					  .image = first->image };
	for (const struct input *input = inputs; input < inputs + count; input++) {
		row_add(&collection->whole, input->row);
		collection->whole.ended &= input->row->ended;
		total.sum += input->total.sum;
		total.count += input->total.count;
		if (input + 1 < inputs + count && !compare_inputs(input, input + 1))
			continue;
		collect(collection, input->row->measure.counter, input->total.id,
			total.sum / total.count);
		total = (struct instance_total){ 0 };
	}
	vec_for_each (property, &all->properties) {
		if (property->library == first->parent && property->agent == first->measure.agent)
			collect(collection, property->name, 0, property->value);
	}
}

static struct row derive(struct measure_inputs *inputs, const struct collection *collection,
			 size_t index)
{
	const char *name = inputs->definitions->counters.items[index]->name;
	struct row row = collection->whole;
	struct measure *measure = &row.measure;
	struct evaluation result = definitions_evaluate(
		inputs->definitions, name, *measure->architecture ? measure->architecture : NULL,
		collection->counters.items, collection->counters.len);

	row.id = DERIVED_ID | scramble(scramble(scramble(row.parent) + measure->agent) + index);
	row.kind = ROW_ROCM_DERIVED;
	row.has_own_time = true;
	row.rank = row.gpu = -1;
	row.seen[TOTAL_COUNT] = !result.reason;
	row.filled[TOTAL_COUNT] = 0;
	snprintf(measure->counter, sizeof(measure->counter), "%s", name);
	measure->sum = 0;
	vec_for_each (instance, &result.instances)
		measure->sum += instance->value;
	if (result.reason)
		measure->reason = *vec_push(&inputs->reasons) = xstrdup(result.reason);
	evaluation_free(&result);
	return row;
}

void measures_derive(struct reading *reading)
{
	struct measure_inputs *all = &reading->inputs;
	VEC(struct input) inputs = { 0 };
	VEC(struct row) derived = { 0 };

	vec_sort(&all->instances, compare_instances);
	vec_for_each (instance, &all->instances) {
		const struct row *row = reading_find(reading, instance->row);

		if (row)
			*vec_push(&inputs) = (struct input){ row, *instance };
	}
	vec_sort(&inputs, compare_inputs);
	for (size_t first = 0, end = 0; first < inputs.len; first = end) {
		struct collection collection = { 0 };

		while (end < inputs.len &&
		       !compare_agents(&inputs.items[first], &inputs.items[end]))
			end++;
		gather(&collection, all, &inputs.items[first], end - first);
		for (size_t i = 0; i < all->definitions->counters.len; i++) {
			const struct defined_counter *counter = all->definitions->counters.items[i];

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
