/* Adds up the counter values that a profiler is given. */
#include "rocm/profiler.h"
#include <math.h>
#include <string.h>

/* A process's. Eight GPUs with 50 counters each have 400 series, and about 50,000 instances. */
enum { MAX_SERIES = 8192, MAX_INSTANCES = 1 << 20, MAX_SERIES_INSTANCES = 4096 };
enum { COUNTER_SHIFT = 48 };

/* Gives the item that equals `key` in a sorted array, or else where it belongs and false. */
static bool locate(const void *items, size_t count, size_t size, const void *key,
		   int (*compare)(const void *, const void *), size_t *place)
{
	size_t low = 0, high = count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (compare((const char *)items + middle * size, key) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	*place = low;
	return low < count && !compare((const char *)items + low * size, key);
}

#define LOCATE(vec, key, compare, place) \
	locate((vec)->items, (vec)->len, sizeof(*(vec)->items), key, compare, place)
#define INSERT(vec, place, item)                                      \
	(vec_push(vec),                                               \
	 memmove((vec)->items + (place) + 1, (vec)->items + (place),  \
		 ((vec)->len - 1 - (place)) * sizeof(*(vec)->items)), \
	 (vec)->items[place] = (item))

static int compare_series(const void *a, const void *b)
{
	const struct series *left = a, *right = b;
	int order = COMPARE(left->agent, right->agent);

	return order ? order : COMPARE(left->counter, right->counter);
}

static int compare_instances(const void *a, const void *b)
{
	return COMPARE(((const struct instance_total *)a)->id,
		       ((const struct instance_total *)b)->id);
}

static struct account *open_account(struct tracee *tracee, const struct series *series,
				    enum rocm_event_type source)
{
	struct account *account = account_new(tracee, ROW_ROCM_VALUES);
	struct row *row = &account->row;

	account->mark_covered_ns = tracee->library->mark_covered_ns;
	row->tid = row->pid;
	row->key = (struct cell_key){ .kind = CELL_VALUES, .source = source };
	row->measure = (struct measure){
		.id = series->counter, .agent = series->agent, .min = INFINITY, .max = -INFINITY
	};
	return account;
}

/* False if there is no room for it. */
static bool add_instance(struct profiler *profiler, struct series *series, uint64_t id,
			 double value)
{
	struct instance_total first = { .row = series->account->row.id, .id = id };
	size_t place;

	if (!LOCATE(&series->instances, &first, compare_instances, &place)) {
		if (profiler->instance_count == MAX_INSTANCES ||
		    series->instances.len == MAX_SERIES_INSTANCES)
			return false;
		profiler->instance_count++;
		INSERT(&series->instances, place, first);
	}
	series->instances.items[place].count++;
	series->instances.items[place].sum += value;
	return true;
}

static void add_value(struct tracee *tracee, enum rocm_event_type source,
		      const struct rocm_record *record)
{
	struct rocm_part *part = tracee->rocm;
	struct profiler *profiler = part->profiler;
	struct series wanted = { record->agent, .counter = record->instance >> COUNTER_SHIFT };
	size_t place;
	double value;

	memcpy(&value, &record->value, sizeof(value));
	if (!isfinite(value)) {
		profiler_note(profiler, "counter values that are not numbers were left out");
		return;
	}
	if (!LOCATE(&part->series, &wanted, compare_series, &place)) {
		if (profiler->series_count == MAX_SERIES) {
			profiler_note(profiler, "only its first %d counters on agents are shown",
				      MAX_SERIES);
			return;
		}
		profiler->series_count++;
		wanted.account = open_account(tracee, &wanted, source);
		INSERT(&part->series, place, wanted);
	}
	struct series *series = &part->series.items[place];
	struct row *row = &series->account->row;

	part->records++;
	row->seen[TOTAL_COUNT]++;
	row->measure.sum += value;
	row->measure.min = MIN(row->measure.min, value);
	row->measure.max = MAX(row->measure.max, value);
	if (profiler->tracer->options.definitions && !series->overflowed &&
	    !add_instance(profiler, series, record->instance, value)) {
		series->overflowed = true;
		profiler_note(profiler, "a counter has too many instances to derive others from");
	}
}

static struct rocm_record record_at(const struct rocm_chunk *chunk, size_t index, size_t size,
				    size_t stride)
{
	struct rocm_record record = { 0 };

	memcpy(&record, chunk->bytes + index * stride, size);
	return record;
}

/* The SDK puts a sample's records both in the caller's array and in the service's buffer. */
static bool comes_by_buffer(const struct profiler *profiler, uint64_t context, uint64_t agent)
{
	vec_for_each (service, &profiler->services) {
		if (service->context == context && service->agent == agent)
			return service_is_buffered(profiler, service);
	}
	return false;
}

static void take_array(struct tracee *tracee, const struct rocm_chunk *chunk)
{
	struct profiler *profiler = tracee->rocm->profiler;
	size_t size = rocm_record_size(profiler->abi);

	for (size_t i = 0; i < chunk->count; i++) {
		struct rocm_record record = record_at(chunk, i, size, size);

		if (chunk->event.type == ROCM_EVENT_DISPATCH) {
			record.agent = record.agent ? record.agent : chunk->subject;
		} else if (record.user_data != chunk->extra) {
			/* Guards against a release with another signature or layout. */
			profiler_note(
				profiler,
				"a sample's records were not that sample's, and were left out");
			continue;
		} else if (comes_by_buffer(profiler, chunk->subject, record.agent)) {
			continue;
		}
		add_value(tracee, chunk->event.type, &record);
	}
}

/* How many agents' device services are taken from the buffer; with one, which it is. */
static size_t count_devices(const struct profiler *profiler, uint64_t buffer, uint64_t *agent)
{
	size_t count = 0;

	*agent = 0;
	vec_for_each (service, &profiler->services) {
		if (service->buffer == buffer && service->agent != *agent &&
		    service_is_buffered(profiler, service)) {
			*agent = service->agent;
			count++;
		}
	}
	*agent = count == 1 ? *agent : 0;
	return count;
}

static void take_buffer(struct tracee *tracee, const struct rocm_chunk *chunk)
{
	struct profiler *profiler = tracee->rocm->profiler;
	/* One that was made before we came may share its callback with one that was not. */
	struct buffer unknown = { 0 }, *buffer = buffer_find(profiler, chunk->subject) ?: &unknown;
	uint64_t device;
	bool takes_samples =
		count_devices(profiler, chunk->subject, &device) || profiler->abi < ABI_6_4;

	if (chunk->extra)
		profiler_warn(profiler,
			      "its buffer has dropped records; make it larger, or lossless");
	for (size_t i = 0; i < chunk->count; i++) {
		if (chunk->kinds[i] == BUFFERED_DISPATCH)
			buffer->dispatch = chunk->items[i].dispatch;
		if (chunk->kinds[i] != BUFFERED_VALUE)
			continue;
		struct rocm_record record =
			record_at(chunk, i, rocm_record_size(profiler->abi), sizeof(*chunk->items));

		buffer->fruitless = 0;
		if (!record.agent && !record.dispatch)
			record.agent = device;
		else if (!record.agent && record.dispatch == buffer->dispatch.id)
			record.agent = buffer->dispatch.agent;
		if (record.dispatch || takes_samples)
			add_value(tracee, ROCM_EVENT_BUFFER, &record);
	}
}

void values_take(struct tracee *tracee, const struct rocm_chunk *chunk)
{
	if (chunk->event.type == ROCM_EVENT_BUFFER)
		take_buffer(tracee, chunk);
	else
		take_array(tracee, chunk);
}

bool values_label(const struct profiler *profiler, struct row *row)
{
	struct measure *measure = &row->measure;
	const char *name = profiler->names ? profiler->names[measure->id] : NULL;

	if (name)
		snprintf(measure->counter, sizeof(measure->counter), "%s", name);
	else
		snprintf(measure->counter, sizeof(measure->counter), "id:%u", measure->id);
	vec_for_each (agent, &profiler->agents) {
		unsigned version = agent->gfx_target_version; /* 90010 is gfx90a */

		if (agent->id == measure->agent)
			snprintf(measure->architecture, sizeof(measure->architecture), "gfx%u%x%x",
				 version / 10000, version / 100 % 100, version % 100);
	}
	return name;
}

static void read_properties(const struct profiler *profiler, struct measure_inputs *inputs)
{
	/* In the agent's order. ROCm's own expressions do not get those that have no name here. */
	static const char *const names[ARRAY_LEN(profiler->agents.items->properties)] = {
		"cpu_cores_count",
		"simd_count",
		"mem_banks_count",
		"caches_count",
		"io_links_count",
		"cpu_core_id_base",
		"simd_id_base",
		"max_waves_per_simd",
		"lds_size_in_kb",
		"gds_size_in_kb",
		"num_gws",
		"wave_front_size",
		NULL,
		NULL,
		"array_count",
		NULL,
		"simd_arrays_per_engine",
		"cu_per_simd_array",
		"simd_per_cu",
		"max_slots_scratch_cu",
	};

	vec_for_each (agent, &profiler->agents) {
		struct agent_property property = { profiler->library_row, agent->id,
						   "gfx_target_version",
						   agent->gfx_target_version };

		*vec_push(&inputs->properties) = property;
		for (size_t i = 0; i < ARRAY_LEN(names); i++) {
			property.name = names[i];
			property.value = agent->properties[i];
			if (property.name)
				*vec_push(&inputs->properties) = property;
		}
	}
}

void values_read_inputs(const struct tracee *tracee, struct measure_inputs *inputs)
{
	inputs->definitions = tracee->tracer->options.definitions;
	if (inputs->definitions && !rocm_is_satellite(tracee))
		read_properties(tracee->rocm->profiler, inputs);
	vec_for_each (series, &tracee->rocm->series) {
		for (size_t i = 0; !series->overflowed && i < series->instances.len; i++)
			*vec_push(&inputs->instances) = series->instances.items[i];
	}
}
