/*
 * A stand-in for librocprofiler-sdk, built once for each ABI and stripped. profiler.c drives it.
 *
 * Like the real library:
 * - functions return from several places, and some end in a tail call;
 * - record and buffer callbacks run on a thread of the library's, here named "sdk-callbacks";
 * - a sample's records go to the caller's array and also to the context's buffer, if it has one;
 * - load_counter_definition takes any text, and fails only once the counter table has been used.
 * Unlike it, services may be configured at any time, and a context serves one agent.
 *
 * SQ_WAVES has 2 XCCs of 2 shader engines, GRBM_COUNT 2 XCCs, and TCC_HIT 2 XCCs of 2 instances.
 * Counter c (from 0) on agent a reads 1000 (c + 1) + 100 a + 10 i + (u % 4) / 4 in its i-th record,
 * where u is the user data. CU_NUM is one record, of 304 or 104.
 */
#include "sdk.h"
#include "spin.h"
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>

enum { MAX_OBJECTS = 64, BUFFER_SLOTS = 512 };

struct config {
	bool live;
	unsigned agent, counters; /* an index; a bit for each index */
};

struct buffer {
	uint64_t context;
	size_t watermark, bytes, count, dropped;
	buffer_callback *callback; /* NULL unless it is live */
	void *data;
	struct record_header headers[BUFFER_SLOTS];
	union {
		struct record record;
		struct dispatch_header header;
	} payloads[BUFFER_SLOTS];
};

struct context {
	bool live;
	atomic_bool started;
	uint64_t buffer, agent, config;
	dispatch_callback *on_dispatch;
	record_callback *on_records;
	device_callback *on_start;
	void *data, *records_data;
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

/* An id is an index from 1. Only one thread at a time may create objects. */
static struct config configs[MAX_OBJECTS];
static struct context contexts[MAX_OBJECTS];
static struct buffer buffers[MAX_OBJECTS];
static uint64_t last_config, last_context, last_buffer;
static atomic_bool table_used;
static _Thread_local struct plant planted;

/* Held while buffers change or a callback runs. */
static pthread_mutex_t delivery = PTHREAD_MUTEX_INITIALIZER;
static struct {
	sem_t posted, done;
	void (*run)(void *argument);
	void *argument;
} job;

static void *serve_callbacks(void *unused)
{
	pthread_setname_np(pthread_self(), "sdk-callbacks");
	while (!sem_wait(&job.posted)) {
		job.run(job.argument);
		sem_post(&job.done);
	}
	return unused;
}

static void start_callback_thread(void)
{
	pthread_t thread;

	sem_init(&job.posted, 0, 0);
	sem_init(&job.done, 0, 0);
	pthread_create(&thread, NULL, serve_callbacks, NULL);
}

static void run_callback(void (*run)(void *argument), void *argument)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start_callback_thread);
	job.run = run;
	job.argument = argument;
	sem_post(&job.posted);
	sem_wait(&job.done);
	job.argument = NULL;
}

static bool is_agent(uint64_t id)
{
	return id - AGENT_ID(0) < AGENTS;
}

static struct context *find_context(uint64_t id)
{
	return id < MAX_OBJECTS && contexts[id].live ? &contexts[id] : NULL;
}

static struct buffer *find_buffer(uint64_t id)
{
	return id < MAX_OBJECTS && buffers[id].callback ? &buffers[id] : NULL;
}

static struct config *find_config(uint64_t id)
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

static size_t read_counters(const struct config *config, uint64_t dispatch, uint64_t user_data,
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

static void deliver_buffer(void *argument)
{
	struct buffer *buffer = argument;
	struct record_header *headers[BUFFER_SLOTS];

	for (size_t i = 0; i < buffer->count; i++)
		headers[i] = &buffer->headers[i];
	if (buffer->count)
		buffer->callback(buffer->context, buffer - buffers, headers, buffer->count,
				 buffer->data, buffer->dropped);
	buffer->count = buffer->bytes = 0;
}

/* A watermark may fall between a dispatch's header and its values. */
static void append(struct buffer *buffer, uint32_t kind, const void *payload, size_t size)
{
	buffer->headers[buffer->count] =
		(struct record_header){ CATEGORY_COUNTERS, kind,
					memcpy(&buffer->payloads[buffer->count], payload, size) };
	buffer->bytes += size;
	buffer->dropped |= planted.drops;
	if (++buffer->count == BUFFER_SLOTS || buffer->bytes >= buffer->watermark)
		run_callback(deliver_buffer, buffer);
}

static void buffer_records(struct buffer *buffer, const struct dispatch_header *header,
			   const struct record *records, size_t count)
{
	pthread_mutex_lock(&delivery);
	if (header)
		append(buffer, KIND_DISPATCH_HEADER, header, sizeof(*header));
	for (size_t i = 0; i < count; i++)
		append(buffer, KIND_VALUE, &records[i], sizeof(*records));
	pthread_mutex_unlock(&delivery);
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

enum status rocprofiler_create_context(uint64_t *context)
{
	if (last_context + 1 == MAX_OBJECTS)
		return STATUS_OUT_OF_RESOURCES;
	contexts[ *context = ++last_context].live = true;
	return STATUS_SUCCESS;
}

static enum status set_config(uint64_t context, uint64_t config)
{
	if (!find_config(config))
		return STATUS_PROFILE_NOT_FOUND;
	contexts[context].config = config;
	return STATUS_SUCCESS;
}

enum status rocprofiler_start_context(uint64_t id)
{
	struct context *context = find_context(id);

	if (!context)
		return STATUS_CONTEXT_NOT_FOUND;
	if (context->on_start)
		context->on_start(id, context->agent, set_config, context->data);
	context->started = true;
	return STATUS_SUCCESS;
}

enum status rocprofiler_stop_context(uint64_t id)
{
	if (!find_context(id) || !contexts[id].started)
		return STATUS_CONTEXT_NOT_FOUND;
	contexts[id].started = false;
	return STATUS_SUCCESS;
}

enum status rocprofiler_create_buffer(uint64_t context, size_t size, size_t watermark, int policy,
				      buffer_callback *callback, void *data, uint64_t *id)
{
	if (!size || policy != POLICY_LOSSLESS)
		return STATUS_INVALID_ARGUMENT;
	if (last_buffer + 1 == MAX_OBJECTS)
		return STATUS_OUT_OF_RESOURCES;

	struct buffer *buffer = &buffers[ *id = ++last_buffer];
	buffer->context = context;
	buffer->watermark = watermark;
	buffer->callback = callback;
	buffer->data = data;
	return STATUS_SUCCESS;
}

enum status rocprofiler_flush_buffer(uint64_t id)
{
	if (!find_buffer(id))
		return STATUS_BUFFER_NOT_FOUND;
	pthread_mutex_lock(&delivery);
	run_callback(deliver_buffer, &buffers[id]);
	pthread_mutex_unlock(&delivery);
	return STATUS_SUCCESS;
}

enum status rocprofiler_destroy_buffer(uint64_t id)
{
	if (!find_buffer(id))
		return STATUS_BUFFER_NOT_FOUND;
	buffers[id].callback = NULL;
	return STATUS_SUCCESS;
}

static inline enum status configure_dispatch(uint64_t id, struct context wanted)
{
	if (!find_context(id))
		return STATUS_CONTEXT_INVALID;
	if (contexts[id].on_start)
		return STATUS_AGENT_DISPATCH_CONFLICT;
	contexts[id] = wanted;
	return STATUS_SUCCESS;
}

enum status rocprofiler_configure_callback_dispatch_counting_service(uint64_t context,
								     dispatch_callback *on_dispatch,
								     void *dispatch_data,
								     record_callback *on_records,
								     void *records_data)
{
	return configure_dispatch(context,
				  (struct context){ true, .on_dispatch = on_dispatch,
						    .on_records = on_records, .data = dispatch_data,
						    .records_data = records_data });
}

enum status rocprofiler_configure_buffer_dispatch_counting_service(uint64_t context,
								   uint64_t buffer,
								   dispatch_callback *on_dispatch,
								   void *data)
{
	if (!find_buffer(buffer))
		return STATUS_BUFFER_NOT_FOUND;
	return configure_dispatch(context,
				  (struct context){ true, .buffer = buffer,
						    .on_dispatch = on_dispatch, .data = data });
}

__attribute__((noinline)) static enum status configure_device(uint64_t id, uint64_t buffer,
							      uint64_t agent,
							      device_callback *callback, void *data)
{
	if (!find_context(id))
		return STATUS_CONTEXT_INVALID;
	if (contexts[id].on_dispatch)
		return STATUS_AGENT_DISPATCH_CONFLICT;
	if (!find_buffer(buffer) && (buffer || !SAMPLE_HAS_ARRAY))
		return STATUS_BUFFER_NOT_FOUND;
	contexts[id] = (struct context){ true, .buffer = buffer, .agent = agent,
					 .on_start = callback, .data = data };
	return STATUS_SUCCESS;
}

enum status rocprofiler_configure_device_counting_service(uint64_t context, uint64_t buffer,
							  uint64_t agent, device_callback *callback,
							  void *data)
{
	return configure_device(context, buffer, agent, callback, data);
}

__attribute__((noinline)) static size_t read_device(uint64_t id, uint64_t user_data,
						    struct record *output, size_t capacity)
{
	struct record records[MAX_RECORDS];

	spin(planted.spin_ns);
	if (planted.status || planted.no_records)
		return 0;

	size_t count = read_counters(find_config(contexts[id].config), 0, user_data, records);
	if (find_buffer(contexts[id].buffer))
		buffer_records(&buffers[contexts[id].buffer], NULL, records, count);
	if (output && count <= capacity)
		memcpy(output, records, count * sizeof(*records));
	return count;
}

__attribute__((always_inline)) static inline enum status
sample(uint64_t id, uint64_t user_data, int flags, struct record *output, size_t *capacity)
{
	if (!find_context(id))
		return STATUS_CONTEXT_NOT_FOUND;
	if (!contexts[id].started)
		return STATUS_CONTEXT_NOT_STARTED;
	if (output && (!capacity || flags & FLAG_ASYNC))
		return STATUS_INVALID_ARGUMENT;

	size_t count = read_device(id, user_data, output, output ? *capacity : 0);
	if (planted.status || !output)
		return planted.status;

	bool fits = count <= *capacity;
	*capacity = count;
	return fits ? STATUS_SUCCESS : STATUS_OUT_OF_RESOURCES;
}

#if EARLY
__attribute__((noinline)) static enum status sample_to_buffer(uint64_t id, uint64_t user_data,
							      int flags)
{
	return sample(id, user_data, flags, NULL, NULL);
}

/* A tail call, as the real one is. */
enum status rocprofiler_sample_device_counting_service(uint64_t context, uint64_t user_data,
						       int flags)
{
	return sample_to_buffer(context, user_data, flags);
}
#elif ABI == 62
enum status rocprofiler_sample_device_counting_service(uint64_t context, uint64_t user_data,
						       int flags)
{
	return sample(context, user_data, flags, NULL, NULL);
}
#else
enum status rocprofiler_sample_device_counting_service(uint64_t context, uint64_t user_data,
						       int flags, struct record *records,
						       size_t *count)
{
	return sample(context, user_data, flags, records, count);
}
#endif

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

void stand_in_plant(struct plant plant)
{
	planted = plant;
}

struct dispatch {
	const struct context *context;
	struct dispatch_data data;
	uint64_t user_data;
	struct record records[MAX_RECORDS];
	size_t count;
};

static void deliver_dispatch(void *argument)
{
	struct dispatch *dispatch = argument;

	dispatch->context->on_records(dispatch->data, dispatch->records, dispatch->count,
				      dispatch->user_data, dispatch->context->records_data);
}

static void count_dispatch(const struct context *context, struct dispatch_info info)
{
	struct dispatch dispatch = { context, .data = { sizeof(dispatch.data),
							{ info.dispatch_id },
							.dispatch_info = info } };
	uint64_t config = 0;

	context->on_dispatch(dispatch.data, &config, &dispatch.user_data, context->data);
	dispatch.count = read_counters(find_config(config), info.dispatch_id, dispatch.user_data,
				       dispatch.records);
	if (dispatch.count && context->on_records) {
		pthread_mutex_lock(&delivery);
		run_callback(deliver_dispatch, &dispatch);
		pthread_mutex_unlock(&delivery);
	} else if (dispatch.count && find_buffer(context->buffer)) {
		struct dispatch_header header = {
			sizeof(header), dispatch.count, { info.dispatch_id }, .dispatch_info = info
		};

		buffer_records(&buffers[context->buffer], &header, dispatch.records,
			       dispatch.count);
	}
}

void stand_in_dispatch(uint64_t agent)
{
	static _Atomic uint64_t kernels[AGENTS];
	uint64_t index = agent - AGENT_ID(0);
	struct dispatch_info info = { sizeof(info), agent, .queue_id = 1, .kernel_id = 1,
				      .dispatch_id = AGENTS * ++kernels[index] + index };

	for (uint64_t id = 1; id <= last_context; id++)
		if (contexts[id].started && contexts[id].on_dispatch)
			count_dispatch(&contexts[id], info);
}
