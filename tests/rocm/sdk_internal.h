/* What the files of the stand-in rocprofiler-sdk share. None of it is exported. */
#pragma once
#include "sdk.h"

/* An id is an index from 1. Only one thread at a time may create objects. */
enum { MAX_OBJECTS = 64 };

/*
 * The real public functions check their arguments, and then jump to an inner function in another
 * source file. Two more builds make other jumps of that. In CHAINED, inner functions are reached
 * through the PLT, and all end by jumping to one more. In OPAQUE they are reached through a
 * pointer.
 */
#if CHAINED
#define INNER __attribute__((visibility("default")))
INNER enum status stand_in_result(enum status status);
#define RESULT(status) stand_in_result(status)
#else
#define INNER
#define RESULT(status) (status)
#endif

#if OPAQUE
#define TAIL(function) (*(typeof(function) *volatile[]){ function })
#else
#define TAIL(function) function
#endif

/* sdk.c */
bool context_exists(uint64_t id);
bool context_is_started(uint64_t id);
INNER enum status start_context(uint64_t id);
INNER enum status stop_context(uint64_t id);
INNER enum status configure_callback(uint64_t id, dispatch_callback *on_dispatch, void *data,
				     record_callback *on_records, void *records_data);
INNER enum status configure_buffered(uint64_t id, uint64_t buffer, dispatch_callback *on_dispatch,
				     void *data);
INNER enum status configure_device(uint64_t id, uint64_t buffer, uint64_t agent,
				   device_callback *callback, void *data);
/* `records` may be NULL; if not, it has room for MAX_RECORDS. */
INNER enum status read_device(uint64_t id, uint64_t user_data, struct record *records,
			      size_t *count);

extern _Thread_local struct plant planted;

/* sdk_counters.c */
struct config *find_config(uint64_t id);
size_t read_counters(const struct config *config, uint64_t dispatch, uint64_t user_data,
		     struct record *records);

/* sdk_buffers.c */
struct buffer *find_buffer(uint64_t id);
void buffer_records(struct buffer *buffer, const struct dispatch_header *header,
		    const struct record *records, size_t count);
INNER enum status flush_buffer(uint64_t id);
/* Runs it on the callback thread, and waits for it. */
void deliver(void (*run)(void *argument), void *argument);
