/* The stand-in's buffers, and the thread that runs callbacks. */
#include "sdk_internal.h"
#include <pthread.h>
#include <semaphore.h>
#include <string.h>

enum { BUFFER_SLOTS = 512 };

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

static struct buffer buffers[MAX_OBJECTS];
static uint64_t last_buffer;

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

void deliver(void (*run)(void *argument), void *argument)
{
	pthread_mutex_lock(&delivery);
	run_callback(run, argument);
	pthread_mutex_unlock(&delivery);
}

struct buffer *find_buffer(uint64_t id)
{
	return id < MAX_OBJECTS && buffers[id].callback ? &buffers[id] : NULL;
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

void buffer_records(struct buffer *buffer, const struct dispatch_header *header,
		    const struct record *records, size_t count)
{
	pthread_mutex_lock(&delivery);
	if (header)
		append(buffer, KIND_DISPATCH_HEADER, header, sizeof(*header));
	for (size_t i = 0; i < count; i++)
		append(buffer, KIND_VALUE, &records[i], sizeof(*records));
	pthread_mutex_unlock(&delivery);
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

enum status flush_buffer(uint64_t id)
{
	if (!find_buffer(id))
		return RESULT(STATUS_BUFFER_NOT_FOUND);
	deliver(deliver_buffer, &buffers[id]);
	return RESULT(STATUS_SUCCESS);
}

/* The real library flushes its buffers itself too, as when it is finalised. */
void stand_in_flush_all(void)
{
	for (uint64_t id = 0; id <= last_buffer; id++)
		(*(typeof(flush_buffer) *volatile[]){ flush_buffer })(id);
}

enum status rocprofiler_destroy_buffer(uint64_t id)
{
	if (!find_buffer(id))
		return STATUS_BUFFER_NOT_FOUND;
	buffers[id].callback = NULL;
	return STATUS_SUCCESS;
}
