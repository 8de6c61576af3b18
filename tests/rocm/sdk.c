/*
 * A stand-in for librocprofiler-sdk, built once for each ABI and stripped. profiler.c drives it.
 * This file has its contexts and counting services.
 *
 * Like the real library:
 * - functions return from several places, and some end in a tail call;
 * - record and buffer callbacks run on a thread of the library's, here named "sdk-callbacks";
 * - a sample's records go to the caller's array and also to the context's buffer, if it has one;
 * - load_counter_definition takes any text, and fails only once the counter table has been used.
 * Unlike it, services may be configured at any time, and a context serves one agent.
 */
#include "sdk_internal.h"
#include "spin.h"
#include <stdatomic.h>
#include <string.h>

struct context {
	bool live;
	atomic_bool started;
	uint64_t buffer, agent, config;
	dispatch_callback *on_dispatch;
	record_callback *on_records;
	device_callback *on_start;
	void *data, *records_data;
};

static struct context contexts[MAX_OBJECTS];
static uint64_t last_context;
_Thread_local struct plant planted;

static struct context *find_context(uint64_t id)
{
	return id < MAX_OBJECTS && contexts[id].live ? &contexts[id] : NULL;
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
		buffer_records(find_buffer(contexts[id].buffer), NULL, records, count);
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
		deliver(deliver_dispatch, &dispatch);
	} else if (dispatch.count && find_buffer(context->buffer)) {
		struct dispatch_header header = {
			sizeof(header), dispatch.count, { info.dispatch_id }, .dispatch_info = info
		};

		buffer_records(find_buffer(context->buffer), &header, dispatch.records,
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
