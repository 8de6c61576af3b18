/* Adds up the counter values that a profiler is given. */
#include "backends/rocm/profiler.h"
#include <math.h>
#include <string.h>

/* A process's. Eight GPUs with 50 counters each have 400 series, and about 50,000 instances. */
enum { MAX_SERIES = 8192, MAX_INSTANCES = 1 << 20, MAX_SERIES_INSTANCES = 4096 };
enum { COUNTER_SHIFT = 48 };

/* NULL if there is no room for it. */
static struct value_series *series_of(struct tracee *tracee, uint64_t agent, uint64_t counter,
				      enum rocm_event_type source)
{
	struct rocm_part *part = tracee->part;
	uint64_t key[] = { agent, counter };
	struct value_series *series = hashmap_get(&part->series_index, KEY(key));

	if (series || part->profiler->series_count == MAX_SERIES)
		return series;
	part->profiler->series_count++;
	series = *hashmap_slot(&part->series_index, KEY(key)) = *vec_push(&part->series) =
		xcalloc(1, sizeof(*series));
	series->account = account_new(tracee, &rocm_value_rows);

	struct row *row = &series->account->row;
	row->tid = row->who.pid;
	row->tags[ROCM_TAG_COUNTER] = counter; /* until values_label() gives the row its name */
	row->tags[ROCM_TAG_AGENT] = agent ? (int64_t)agent : NO_TAG;
	row->tags[ROCM_TAG_SOURCE] = source;
	return series;
}

/* False if there is no room for it. */
static bool add_instance(struct profiler *profiler, struct value_series *series, uint64_t id,
			 double value)
{
	uintptr_t place = (uintptr_t)hashmap_get(&series->place_of_instance, KEY(id));

	if (!place) {
		if (profiler->instance_count == MAX_INSTANCES ||
		    series->instances.len == MAX_SERIES_INSTANCES)
			return false;
		profiler->instance_count++;
		*vec_push(&series->instances) =
			(struct instance_total){ .row = series->account->row.id, .id = id };
		*hashmap_slot(&series->place_of_instance, KEY(id)) =
			(void *)(place = series->instances.len);
	}
	series->instances.items[place - 1].count++;
	series->instances.items[place - 1].sum += value;
	return true;
}

static void add_value(struct tracee *tracee, enum rocm_event_type source,
		      const struct rocm_record *record)
{
	struct rocm_part *part = part_of(tracee);
	struct profiler *profiler = part->profiler;

	double value;

	memcpy(&value, &record->value, sizeof(value));
	if (!isfinite(value)) {
		profiler_note(profiler, "values-not-numbers",
			      "counter values that are not numbers were left out");
		return;
	}

	struct value_series *series =
		series_of(tracee, record->agent, record->instance >> COUNTER_SHIFT, source);
	if (!series) {
		profiler_note(profiler, "values-limit",
			      "only its first %d counters on agents are shown", MAX_SERIES);
		return;
	}

	struct row *row = &series->account->row;

	part->records++;
	row->seen[TOTAL_COUNT]++;
	row->values =
		(struct value_range){ row->values.sum + value,
				      row->values.any ? MIN(row->values.min, value) : value,
				      row->values.any ? MAX(row->values.max, value) : value, true };
	if (rocm_settings.definitions && !series->overflowed &&
	    !add_instance(profiler, series, record->instance, value)) {
		series->overflowed = true;
		profiler_note(profiler, "instances-limit",
			      "a counter has too many instances to derive others from");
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
	struct profiler *profiler = part_of(tracee)->profiler;
	size_t size = rocm_record_size(profiler->abi);

	for (size_t i = 0; i < chunk->count; i++) {
		struct rocm_record record = record_at(chunk, i, size, size);

		if (chunk->event.type == ROCM_EVENT_DISPATCH) {
			record.agent = record.agent ? record.agent : chunk->subject;
		} else if (record.user_data != chunk->extra) {
			/* Guards against a release with another signature or layout. */
			profiler_note(
				profiler, "records-foreign",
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
	struct profiler *profiler = part_of(tracee)->profiler;
	/* One that was made before we came may share its callback with one that was not. */
	struct buffer unknown = { 0 }, *buffer = buffer_find(profiler, chunk->subject) ?: &unknown;
	uint64_t device;
	bool takes_samples =
		count_devices(profiler, chunk->subject, &device) || profiler->abi < ABI_6_4;

	if (chunk->extra)
		profiler_warn(profiler, "buffer-dropped",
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
	unsigned id = row->tags[ROCM_TAG_COUNTER];
	const char *name = profiler->names ? profiler->names[id] : NULL;

	if (name)
		snprintf(row->name, sizeof(row->name), "%s", name);
	else
		snprintf(row->name, sizeof(row->name), "id:%u", id);
	vec_for_each (agent, &profiler->agents) {
		unsigned version = agent->gfx_target_version; /* 90010 is gfx90a */

		if (agent->id == (uint64_t)row->tags[ROCM_TAG_AGENT])
			snprintf(row->hardware, sizeof(row->hardware), "gfx%u%x%x", version / 10000,
				 version / 100 % 100, version % 100);
	}
	return name;
}

static void read_properties(const struct profiler *profiler, struct derivation *inputs)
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
		struct device_property property = { profiler->library_row, agent->id,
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

void values_read_inputs(const struct tracee *tracee, struct derivation *inputs)
{
	if (!rocm_settings.definitions)
		return;
	inputs->derive = rocm_derive;
	if (!tracee->auxiliary)
		read_properties(part_of(tracee)->profiler, inputs);
	vec_for_each (series, &part_of(tracee)->series) {
		for (size_t i = 0; !(*series)->overflowed && i < (*series)->instances.len; i++)
			*vec_push(&inputs->instances) = (*series)->instances.items[i];
	}
}
