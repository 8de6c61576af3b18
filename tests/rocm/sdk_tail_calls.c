/*
 * The stand-in's public functions that end in a tail call, with the checks that the real ones make
 * first. The other public functions return by themselves, as the real ones do.
 */
#include "sdk_internal.h"
#include <string.h>

enum status rocprofiler_start_context(uint64_t context)
{
	if (!context_exists(context))
		return STATUS_CONTEXT_NOT_FOUND;
	return TAIL(start_context)(context);
}

enum status rocprofiler_stop_context(uint64_t context)
{
	if (!context_exists(context))
		return STATUS_CONTEXT_NOT_FOUND;
	return TAIL(stop_context)(context);
}

enum status rocprofiler_flush_buffer(uint64_t buffer)
{
	return TAIL(flush_buffer)(buffer);
}

enum status rocprofiler_configure_callback_dispatch_counting_service(uint64_t context,
								     dispatch_callback *on_dispatch,
								     void *dispatch_data,
								     record_callback *on_records,
								     void *records_data)
{
	return TAIL(configure_callback)(context, on_dispatch, dispatch_data, on_records,
					records_data);
}

enum status rocprofiler_configure_buffer_dispatch_counting_service(uint64_t context,
								   uint64_t buffer,
								   dispatch_callback *on_dispatch,
								   void *data)
{
	return TAIL(configure_buffered)(context, buffer, on_dispatch, data);
}

enum status rocprofiler_configure_device_counting_service(uint64_t context, uint64_t buffer,
							  uint64_t agent, device_callback *callback,
							  void *data)
{
	return TAIL(configure_device)(context, buffer, agent, callback, data);
}

#if !SAMPLE_HAS_ARRAY
enum status rocprofiler_sample_device_counting_service(uint64_t context, uint64_t user_data,
						       int flags)
{
	(void)flags;
	return TAIL(read_device)(context, user_data, NULL, NULL);
}
#else
__attribute__((noinline)) static enum status read_into(uint64_t context, uint64_t user_data,
						       struct record *output, size_t *capacity)
{
	struct record records[MAX_RECORDS];
	size_t count = 0, room = *capacity;
	enum status status = read_device(context, user_data, records, &count);

	if (status)
		return status;
	*capacity = count;
	if (count > room)
		return STATUS_OUT_OF_RESOURCES;
	memcpy(output, records, count * sizeof(*records));
	return STATUS_SUCCESS;
}

/* With an array, the inner function is called and returns here. Without one, it is jumped to. */
enum status rocprofiler_sample_device_counting_service(uint64_t context, uint64_t user_data,
						       int flags, struct record *records,
						       size_t *count)
{
	if (!context_is_started(context))
		return STATUS_CONTEXT_NOT_STARTED;
	if (!records)
		return TAIL(read_device)(context, user_data, NULL, NULL);
	if (!count || flags & FLAG_ASYNC)
		return STATUS_INVALID_ARGUMENT;
	if (!*count)
		return STATUS_OUT_OF_RESOURCES;

	volatile enum status status = read_into(context, user_data, records, count);
	return status;
}
#endif
