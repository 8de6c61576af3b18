/* What a profiler's calls reveal: names, buffers, callbacks, and that it collects nothing. */

#include "backends/rocm/profiler.h"
#include <string.h>

enum {
	/* A process's, where real ones have a few for each GPU. */
	MAX_AGENTS = 256,
	MAX_BUFFERS = 1024,
	MAX_SERVICES = 1024,
	MAX_CALLBACKS = 8,
	/* Samples without a value that are surely not still under way. */
	MIN_FRUITLESS = 3,
	AGENT_TYPE_GPU = 2,
	FLAG_APPEND_DEFINITION = 2,
};

struct buffer *buffer_find(const struct profiler *profiler, uint64_t id)
{
	vec_for_each (buffer, &profiler->buffers) {
		if (buffer->id == id)
			return buffer;
	}
	return NULL;
}

struct callback *callback_find(const struct profiler *profiler, uint64_t address)
{
	vec_for_each (callback, &profiler->callbacks) {
		if (callback->address == address)
			return callback;
	}
	return NULL;
}

bool service_is_buffered(const struct profiler *profiler, const struct device_service *service)
{
	const struct buffer *buffer = buffer_find(profiler, service->buffer);
	const struct callback *callback = buffer ? callback_find(profiler, buffer->callback) : NULL;

	return callback && callback->state != CALLBACK_REFUSED;
}

static void want_callback(struct profiler *profiler, uint64_t address, enum rocm_event_type kind)
{
	if (!address || callback_find(profiler, address))
		return;
	if (profiler->callbacks.len >= MAX_CALLBACKS) {
		profiler_note(profiler, "callbacks-limit",
			      "only the values of its first %d callbacks are seen", MAX_CALLBACKS);
		return;
	}
	*vec_push(&profiler->callbacks) =
		(struct callback){ .address = address, .learned_ns = now_ns(), .kind = kind };
	profiler_wake_worker(profiler);
}

static void note_unknown_buffer(struct profiler *profiler)
{
	profiler_note(
		profiler, "buffer-unknown",
		"counter values go to a buffer that was not seen being set up, so they cannot be read; attach before the profiler starts");
}

/* Most buffers are for tracing: only one that a counting service uses gets a probe. */
static void want_buffer(struct profiler *profiler, uint64_t id)
{
	const struct buffer *buffer = buffer_find(profiler, id);

	if (buffer)
		want_callback(profiler, buffer->callback, ROCM_EVENT_BUFFER);
}

static void forget_buffer(struct profiler *profiler, uint64_t id)
{
	const struct buffer *buffer = buffer_find(profiler, id);

	if (buffer)
		vec_swap_remove(&profiler->buffers, buffer - profiler->buffers.items);
	for (size_t i = profiler->services.len; buffer && i--;) {
		if (profiler->services.items[i].buffer == id)
			vec_swap_remove(&profiler->services, i);
	}
}

static void take_name(struct profiler *profiler, const struct rocm_return *call)
{
	static const char allowed[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.";

	if (!call->name[0] || call->name[strspn(call->name, allowed)])
		return;
	if (!profiler->names)
		profiler->names = xcalloc(UINT16_MAX + 1, sizeof(*profiler->names));

	/* Some releases keep the agent in a handle's upper bits. */
	char **name = &profiler->names[call->output & UINT16_MAX];
	free(*name);
	*name = xstrdup(call->name);
}

static void warn_of_empty_samples(struct profiler *profiler)
{
	profiler_warn(
		profiler, "samples-empty",
		"its device samples give no records, so they collect nothing; check that the service has been given a configuration with counters");
}

/* The window in which every delivery of the buffer is seen; 0 if there is none. */
static uint32_t delivery_window(const struct profiler *profiler, const struct buffer *buffer)
{
	const struct callback *callback = callback_find(profiler, buffer->callback);

	return callback && callback->tracee && !callback->tracee->control->rocm.lost_records
		       ? callback->tracee->window
		       : 0;
}

/* For a sample that gives its caller nothing, only the buffer tells whether there was a value. */
static void take_buffered_sample(struct profiler *profiler, uint64_t context)
{
	bool known = false;

	vec_for_each (service, &profiler->services) {
		struct buffer *buffer = buffer_find(profiler, service->buffer);

		if (service->context != context || !buffer)
			continue;
		known = true;
		uint32_t window = delivery_window(profiler, buffer);
		buffer->fruitless =
			window && window == buffer->window ? buffer->fruitless + 1 : !!window;
		buffer->window = window;
		/* With one record each, they would have filled it, and its spare half too. */
		if (buffer->fruitless >
		    MIN_FRUITLESS + 2 * (buffer->size / rocm_record_size(ABI_6_2)))
			warn_of_empty_samples(profiler);
	}
	if (!known)
		note_unknown_buffer(profiler);
}

static void take_flush(struct profiler *profiler, const struct buffer *buffer)
{
	if (buffer && buffer->fruitless >= MIN_FRUITLESS &&
	    buffer->window == delivery_window(profiler, buffer))
		warn_of_empty_samples(profiler);
}

static void take_failure(struct profiler *profiler, const struct rocm_return *call)
{
	static const bool loses_counters[ROCM_FUNCTION_COUNT] = {
#define X(id, name, group, loses) loses,
		ROCM_FUNCTIONS(X)
#undef X
	};

	if (loses_counters[call->function])
		profiler_warn(profiler, "profiler-failed",
			      "%s failed with %s, so its profiler may collect nothing; %s",
			      rocm_function_name(call->function), rocm_status_name(call->status),
			      rocm_status_remedy(call->status));
}

/* A service whose result is not known may well have been configured. */
static void take_service(struct profiler *profiler, const struct rocm_return *call)
{
	const __u64 *arguments = call->arguments;

	if (call->function == ROCM_CALLBACK_SERVICE) {
		want_callback(profiler, arguments[3], ROCM_EVENT_DISPATCH);
		return;
	}
	want_buffer(profiler, arguments[1]);
	if (call->function == ROCM_BUFFER_SERVICE && !buffer_find(profiler, arguments[1]))
		note_unknown_buffer(profiler);
	if (call->function == ROCM_DEVICE_SERVICE && buffer_find(profiler, arguments[1]) &&
	    profiler->services.len < MAX_SERVICES)
		*vec_push(&profiler->services) =
			(struct device_service){ arguments[0], arguments[2], arguments[1] };
}

static void take_success(struct profiler *profiler, const struct rocm_return *call)
{
	const __u64 *arguments = call->arguments;

	switch (call->function) {
	case ROCM_SAMPLE:
		if (!call->has_array)
			take_buffered_sample(profiler, arguments[0]);
		else if (!call->output)
			warn_of_empty_samples(profiler);
		break;
	case ROCM_FLUSH_BUFFER:
		take_flush(profiler, buffer_find(profiler, arguments[0]));
		break;
	case ROCM_LOAD_DEFINITION:
		if (arguments[1] > (uint64_t)MAX_CHUNKS * CHUNK_BYTES)
			profiler_note(
				profiler, "definitions-unchecked",
				"its counter definitions are over %d KiB, and were not checked; run `ncclbpf counters check` on them",
				MAX_CHUNKS * CHUNK_BYTES / 1024);
		break;
	case ROCM_CREATE_BUFFER:
		forget_buffer(profiler, call->output);
		if (profiler->buffers.len < MAX_BUFFERS)
			*vec_push(&profiler->buffers) = (struct buffer){ .id = call->output,
									 .size = arguments[1],
									 .callback = arguments[4] };
		break;
	case ROCM_DESTROY_BUFFER:
		forget_buffer(profiler, arguments[0]);
		break;
	default:
		take_name(profiler, call);
	}
}

void calls_take_return(struct profiler *profiler, const struct rocm_return *call)
{
	if (call->status != ROCM_SUCCESS && call->status != ROCM_NO_STATUS)
		take_failure(profiler, call);
	else if (call->has_arguments && rocm_is_service(call->function))
		take_service(profiler, call);
	else if (call->has_arguments && call->status == ROCM_SUCCESS)
		take_success(profiler, call);
	else if (call->has_arguments && call->function == ROCM_SAMPLE)
		take_buffered_sample(profiler, call->arguments[0]);
}

void calls_take_text(struct profiler *profiler, const struct rocm_chunk *chunk)
{
	struct definitions_text *text = &profiler->arriving;

	if (chunk->total > (uint64_t)MAX_CHUNKS * CHUNK_BYTES)
		return;
	if (!chunk->first) {
		free(text->bytes);
		*text = (struct definitions_text){ xcalloc(chunk->total, 1), .total = chunk->total,
						   .replaces =
							   chunk->extra != FLAG_APPEND_DEFINITION };
	}
	if (!text->bytes || chunk->first != text->length || chunk->total != text->total)
		return;
	memcpy(text->bytes + text->length, chunk->bytes, chunk->count);
	text->length += chunk->count;
	if (text->length < text->total)
		return;
	free(profiler->unchecked.bytes); /* a second load replaces the first in the SDK too */
	profiler->unchecked = *text;
	*text = (struct definitions_text){ 0 };
	profiler_wake_worker(profiler);
}

void calls_take_agent(struct profiler *profiler, const struct rocm_agent *agent)
{
	if (agent->type != AGENT_TYPE_GPU || agent->size < sizeof(*agent) || agent->size > 4096 ||
	    agent->gfx_target_version < 10000 || agent->gfx_target_version > 999999)
		return;
	vec_for_each (known, &profiler->agents) {
		if (known->id == agent->id)
			return;
	}
	if (profiler->agents.len < MAX_AGENTS)
		*vec_push(&profiler->agents) = *agent;
}
