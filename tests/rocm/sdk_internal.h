/* What the files of the stand-in rocprofiler-sdk share. None of it is exported. */
#pragma once
#include "sdk.h"

/* An id is an index from 1. Only one thread at a time may create objects. */
enum { MAX_OBJECTS = 64 };

extern _Thread_local struct plant planted;

/* sdk_counters.c */
struct config *find_config(uint64_t id);
size_t read_counters(const struct config *config, uint64_t dispatch, uint64_t user_data,
		     struct record *records);

/* sdk_buffers.c */
struct buffer *find_buffer(uint64_t id);
void buffer_records(struct buffer *buffer, const struct dispatch_header *header,
		    const struct record *records, size_t count);
/* Runs it on the callback thread, and waits for it. */
void deliver(void (*run)(void *argument), void *argument);
