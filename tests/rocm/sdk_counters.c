/*
 * The stand-in's agents, their counters, and configurations of those.
 *
 * SQ_WAVES has 2 XCCs of 2 shader engines, GRBM_COUNT 2 XCCs, and TCC_HIT 2 XCCs of 2 instances.
 * Counter c (from 0) on agent a reads 1000 (c + 1) + 100 a + 10 i + (u % 4) / 4 in its i-th record,
 * where u is the user data. CU_NUM is one record, of 304 or 104.
 */
#include "sdk_internal.h"
#include <stdatomic.h>
#include <string.h>

struct config {
	bool live;
	unsigned agent, counters; /* an index; a bit for each index */
};

static const struct agent agents[AGENTS] = {
	{ sizeof(struct agent), AGENT_ID(0), AGENT_TYPE_GPU, .simd_count = 1216,
	  .wave_front_size = 64, .num_xcc = 2, .cu_count = 304, .simd_per_cu = 4,
	  .gfx_target_version = 90402, .name = "gfx942", .node_id = 1 },
	{ sizeof(struct agent), AGENT_ID(1), AGENT_TYPE_GPU, .simd_count = 416,
	  .wave_front_size = 64, .num_xcc = 2, .cu_count = 104, .simd_per_cu = 4,
	  .gfx_target_version = 90010, .name = "gfx90a", .node_id = 2 },
};

static const char *const names[COUNTERS] = COUNTER_NAMES;
static const struct {
	const char *block, *expression;
	size_t count;
	uint64_t dimensions[4];
} counters[COUNTERS] = {
	{ "SQ", "", 4, { 0, 1, 1 << 12, 1 << 12 | 1 } },
	{ "GRBM", "", 2, { 0, 1 } },
	{ "TCC", "", 4, { 0, 1, UINT64_C(1) << 36, UINT64_C(1) << 36 | 1 } },
	{ "", "simd_count/simd_per_cu", 1, { 0 } },
};

static struct config configs[MAX_OBJECTS];
static uint64_t last_config;
static atomic_bool table_used;

static bool is_agent(uint64_t id)
{
	return id - AGENT_ID(0) < AGENTS;
}

struct config *find_config(uint64_t id)
{
	return id < MAX_OBJECTS && configs[id].live ? &configs[id] : NULL;
}

static bool find_counter(uint64_t id, unsigned *agent, unsigned *index)
{
	table_used = true;
	*agent = id >= COUNTER_ID(1, 0);
	*index = id - COUNTER_ID(*agent, 0);
	return id - COUNTER_ID(*agent, 0) < COUNTERS;
}

size_t read_counters(const struct config *config, uint64_t dispatch, uint64_t user_data,
		     struct record *records)
{
	size_t count = 0;

	for (unsigned c = 0; config && c < COUNTERS; c++) {
		for (size_t i = 0; config->counters >> c & 1 && i < counters[c].count; i++) {
			double value = 1000 * (c + 1) + 100 * config->agent + 10 * i +
				       (double)(user_data % 4) / 4;

			records[count++] = (struct record)
			{
				.id = COUNTER_ID(config->agent, c) << 48 |
				      counters[c].dimensions[i],
				.counter_value =
					*counters[c].block ? value : agents[config->agent].cu_count,
				.dispatch_id = dispatch, .user_data = user_data,
#if ABI > 62
				.agent_id = AGENT_ID(config->agent),
#endif
			};
		}
	}
	return count;
}

enum status rocprofiler_query_available_agents(int version, agents_callback *callback,
					       size_t agent_size, void *data)
{
	const void *list[AGENTS] = { &agents[0], &agents[1] };

	if (version != AGENT_VERSION_0)
		return STATUS_INVALID_ARGUMENT;
	if (agent_size > sizeof(struct agent))
		return STATUS_INCOMPATIBLE_ABI;
	return callback(version, list, AGENTS, data);
}

enum status rocprofiler_iterate_agent_supported_counters(uint64_t agent,
							 counters_callback *callback, void *data)
{
	uint64_t ids[COUNTERS];

	if (!is_agent(agent))
		return STATUS_AGENT_NOT_FOUND;
	table_used = true;
	for (unsigned i = 0; i < COUNTERS; i++)
		ids[i] = COUNTER_ID(agent - AGENT_ID(0), i);
	return callback(agent, ids, COUNTERS, data);
}

enum status rocprofiler_query_counter_info(uint64_t counter, int version, void *info)
{
	unsigned agent, i;

	if (version != INFO_VERSION_0 && (ABI < 70 || version != INFO_VERSION_1))
		return STATUS_INCOMPATIBLE_ABI;
	if (!find_counter(counter, &agent, &i))
		return STATUS_COUNTER_NOT_FOUND;
	if (version == INFO_VERSION_1)
		memset(info, 0, sizeof(struct counter_info_v1));
	if (planted.sized_info) {
		*(uint64_t *)info = sizeof(struct counter_info_v1);
		info = (uint64_t *)info + 1;
	}
	*(struct counter_info *)info = (struct counter_info){
		counter,
		names[i],
		"A counter of the stand-in.",
		counters[i].block,
		counters[i].expression,
		.is_derived = !*counters[i].block,
	};
	return STATUS_SUCCESS;
}

enum status rocprofiler_query_record_counter_id(uint64_t instance, uint64_t *counter)
{
	*counter = instance >> 48;
	return STATUS_SUCCESS;
}

enum status rocprofiler_query_record_dimension_position(uint64_t instance, uint64_t dimension,
							size_t *position)
{
	*position = dimension ? instance >> 6 * (dimension - 1) & 63 : instance << 16 >> 16;
	return STATUS_SUCCESS;
}

enum status rocprofiler_create_counter_config(uint64_t agent, uint64_t *ids, size_t count,
					      uint64_t *config)
{
	if (!is_agent(agent))
		return STATUS_AGENT_NOT_FOUND;
	if (*config && !find_config(*config))
		return STATUS_PROFILE_NOT_FOUND;

	struct config made = { true, agent - AGENT_ID(0), configs[*config].counters };
	for (size_t i = 0; i < count; i++) {
		unsigned owner, index;

		if (!find_counter(ids[i], &owner, &index))
			return STATUS_COUNTER_NOT_FOUND;
		if (owner != made.agent)
			return STATUS_METRIC_NOT_VALID_FOR_AGENT;
		made.counters |= 1U << index;
	}
	if (last_config + 1 == MAX_OBJECTS)
		return STATUS_OUT_OF_RESOURCES;
	configs[ *config = ++last_config] = made;
	return STATUS_SUCCESS;
}

enum status rocprofiler_destroy_counter_config(uint64_t config)
{
	if (find_config(config))
		configs[config].live = false;
	return STATUS_SUCCESS;
}

#if HAS_LOAD
enum status rocprofiler_load_counter_definition(const char *yaml, size_t size, int flags)
{
	(void)flags;
	if (!yaml && size)
		return STATUS_INVALID_ARGUMENT;
	return table_used ? STATUS_ERROR : STATUS_SUCCESS;
}
#endif

#if ABI >= 70
/* The counter gets an id, but cannot be collected. */
enum status rocprofiler_create_counter(const char *name, size_t name_length, const char *expression,
				       size_t expression_length, const char *description,
				       size_t description_length, uint64_t agent, uint64_t *counter)
{
	static uint64_t next_id = 4000;

	if (!is_agent(agent))
		return STATUS_AGENT_NOT_FOUND;
	if (!name || !name_length || !expression || !expression_length ||
	    (description_length && !description))
		return STATUS_INVALID_ARGUMENT;
	table_used = true;
	*counter = next_id++;
	return STATUS_SUCCESS;
}
#endif
