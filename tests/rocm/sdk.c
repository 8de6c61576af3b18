/*
 * A stand-in for librocprofiler-sdk, built once for each ABI and stripped. profiler.c drives it.
 * This file has its contexts and counting services.
 *
 * Like the real library:
 * - the functions of sdk_tail_calls.c end in jumps to those here, which have other callers too;
 * - record and buffer callbacks run on a thread of the library's, here named "sdk-callbacks";
 * - a sample's records go to the caller's array and also to the context's buffer, if it has one;
 * - load_counter_definition takes any text, and fails only once the counter table has been used.
 * Unlike it, services may be configured at any time, and a context serves one agent.
 */
#include "sdk_internal.h"
#include "spin.h"
#include <stdatomic.h>
#include <stdlib.h>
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

bool context_exists(uint64_t id)
{
	return find_context(id);
}

bool context_is_started(uint64_t id)
{
	return find_context(id) && contexts[id].started;
}

enum status start_context(uint64_t id)
{
	struct context *context = &contexts[id];

	if (planted.status)
		return RESULT(planted.status);
	if (context->on_start)
		context->on_start(id, context->agent, set_config, context->data);
	context->started = true;
	return RESULT(STATUS_SUCCESS);
}

enum status stop_context(uint64_t id)
{
	if (!contexts[id].started)
		return RESULT(STATUS_CONTEXT_NOT_FOUND);
	contexts[id].started = false;
	return RESULT(STATUS_SUCCESS);
}

/* Both dispatch services end here, after two jumps. */
__attribute__((noinline)) static enum status
configure_dispatch(uint64_t id, uint64_t buffer, dispatch_callback *on_dispatch, void *data,
		   record_callback *on_records, void *records_data)
{
	if (!find_context(id))
		return RESULT(STATUS_CONTEXT_INVALID);
	if (contexts[id].on_start)
		return RESULT(STATUS_AGENT_DISPATCH_CONFLICT);
	contexts[id] = (struct context){ true,
					 .buffer = buffer,
					 .on_dispatch = on_dispatch,
					 .on_records = on_records,
					 .data = data,
					 .records_data = records_data };
	return RESULT(STATUS_SUCCESS);
}

enum status configure_callback(uint64_t id, dispatch_callback *on_dispatch, void *data,
			       record_callback *on_records, void *records_data)
{
	return configure_dispatch(id, 0, on_dispatch, data, on_records, records_data);
}

enum status configure_buffered(uint64_t id, uint64_t buffer, dispatch_callback *on_dispatch,
			       void *data)
{
	if (!buffer)
		abort();
	return configure_dispatch(id, buffer, on_dispatch, data, NULL, NULL);
}

enum status configure_device(uint64_t id, uint64_t buffer, uint64_t agent,
			     device_callback *callback, void *data)
{
	if (!find_context(id))
		return RESULT(STATUS_CONTEXT_INVALID);
	if (contexts[id].on_dispatch)
		return RESULT(STATUS_AGENT_DISPATCH_CONFLICT);
	if (!find_buffer(buffer) && (buffer || !SAMPLE_HAS_ARRAY))
		return RESULT(STATUS_BUFFER_NOT_FOUND);
	contexts[id] = (struct context){ true, .buffer = buffer, .agent = agent,
					 .on_start = callback, .data = data };
	return RESULT(STATUS_SUCCESS);
}

__attribute__((noinline)) static void take_sample(uint64_t id, uint64_t user_data,
						  struct record *output, size_t *output_count)
{
	struct record records[MAX_RECORDS];
	size_t count = read_counters(find_config(contexts[id].config), 0, user_data, records);

	if (find_buffer(contexts[id].buffer))
		buffer_records(find_buffer(contexts[id].buffer), NULL, records, count);
	if (output) {
		memcpy(output, records, count * sizeof(*records));
		*output_count = count;
	}
}

enum status read_device(uint64_t id, uint64_t user_data, struct record *records, size_t *count)
{
	if (!context_is_started(id))
		return RESULT(STATUS_CONTEXT_NOT_STARTED);
	spin(planted.spin_ns);
	if (!planted.status && !planted.no_records)
		take_sample(id, user_data, records, count);
	return RESULT(planted.status);
}

#if CHAINED
enum status stand_in_result(enum status status)
{
	return status;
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
