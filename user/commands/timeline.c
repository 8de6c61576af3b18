/* The thread that drains the timeline's ring into the file. While it blocks, the ring overflows. */
#include "commands/timeline.h"
#include "base/log.h"
#include "base/task.h"
#include "views/perfetto/trace_builder.h"
#include <bpf/libbpf.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

/* The ring holds a fifth of a second of one core's edges. It is mapped, and so counted, twice. */
enum { RING_BYTES = 8 << 20, MAX_QUEUED_WINDOWS = 16384 };
static const uint64_t DRAIN_PERIOD_NS = 20 * NS_PER_MS, READING_PERIOD_NS = 500 * NS_PER_MS;
/* At the end, a file that takes nothing for this long is given up. */
static const uint64_t BLOCKED_NS = 5 * NS_PER_SEC;

struct window_queue {
	VEC(struct window_event) events;
	uint64_t missed_ns; /* when the first that found no room happened; 0 if all did */
};

struct timeline {
	struct tracer *tracer;
	struct ring_buffer *ring;
	struct task *task;
	struct trace_builder *builder;
	pid_t own_pid; /* whose events come from calibration */
	atomic_bool closing;
	uint64_t drain_until_ns, read_ns;
	pthread_mutex_t lock; /* of the queue */
	struct window_queue queue;
	struct packets packets;
};

static void on_window(void *context, const struct window_event *event)
{
	struct timeline *timeline = context;
	struct window_queue *queue = &timeline->queue;

	pthread_mutex_lock(&timeline->lock);
	if (queue->events.len < MAX_QUEUED_WINDOWS)
		*vec_push(&queue->events) = *event;
	else if (!queue->missed_ns)
		queue->missed_ns = event->time_ns;
	pthread_mutex_unlock(&timeline->lock);
}

/* Whether there were any. */
static bool take_windows(struct timeline *timeline)
{
	pthread_mutex_lock(&timeline->lock);
	struct window_queue queue = timeline->queue;
	timeline->queue = (struct window_queue){ 0 };
	pthread_mutex_unlock(&timeline->lock);

	bool any = queue.events.len;
	vec_for_each (event, &queue.events)
		builder_window(timeline->builder, event);
	if (queue.missed_ns)
		builder_miss_windows(timeline->builder, queue.missed_ns);
	vec_free(&queue.events);
	return any;
}

/* Stops the draining at the first event past the round's time, or a busy ring would never end. */
static int on_event(void *context, void *data, UNUSED size_t size)
{
	struct timeline *timeline = context;
	const struct timeline_event *event = data;
	bool is_past = event->time_ns > timeline->drain_until_ns;

	if (is_past)
		take_windows(timeline);
	if ((pid_t)event->pid != timeline->own_pid && !timeline->packets.sink.error)
		builder_event(timeline->builder, event);
	return is_past ? -EAGAIN : 0;
}

static void run_round(struct timeline *timeline, bool last)
{
	struct reading reading = { 0 };
	uint64_t now = now_ns();
	bool reads = take_windows(timeline) || last || now >= timeline->read_ns + READING_PERIOD_NS;

	if (reads) {
		tracer_read(timeline->tracer, &reading);
		now = timeline->read_ns = now_ns();
		take_windows(timeline);
		builder_survey(timeline->builder, &reading);
	}
	timeline->drain_until_ns = now;
	ring_buffer__consume(timeline->ring);
	if (reads)
		builder_settle(timeline->builder, &reading, now);
	reading_free(&reading);
	sink_flush(&timeline->packets.sink);
}

static void run(void *data)
{
	struct timeline *timeline = data;

	timeline->builder = builder_new(&timeline->packets);
	while (!timeline->closing) {
		uint64_t next = now_ns() + DRAIN_PERIOD_NS;

		run_round(timeline, false);
		uint64_t now = now_ns();
		if (now < next)
			sleep_ns(next - now);
	}
	run_round(timeline, true);
	builder_finish(timeline->builder);
	sink_close(&timeline->packets.sink);
}

/* Perfetto goes by a file's content, but a person or another viewer goes by its name. */
static void warn_of_misleading_name(const char *path)
{
	static const char *const endings[] = { ".json", ".jsonl", ".txt", ".csv", ".html", ".gz" };
	const char *ending = strrchr(path, '.') ?: "";

	for (size_t i = 0; i < ARRAY_LEN(endings); i++) {
		if (!strcasecmp(ending, endings[i]))
			log_warning(
				"%s will be Perfetto's binary protobuf, whatever its name; open it in ui.perfetto.dev, and prefer the ending .pftrace",
				path);
	}
}

struct timeline *timeline_open(const char *path, struct tracer_options *options)
{
	struct timeline *timeline = xcalloc(1, sizeof(*timeline));
	struct packets *packets = &timeline->packets;

	if (sink_open(&packets->sink, path)) {
		free(timeline);
		return NULL;
	}
	warn_of_misleading_name(path);
	/* Time keeping slews both clocks alike, so only a step of the wall clock changes this. */
	packets->to_wall_ns = wall_ns() - now_ns();
	timeline->own_pid = getpid();
	packets->run = scramble(wall_ns()) + timeline->own_pid;
	for (const char *letter = host_name(); *letter; letter++)
		packets->run = scramble(packets->run + *letter);

	pthread_mutex_init(&timeline->lock, NULL);
	options->timeline_bytes = RING_BYTES;
	options->on_window = on_window;
	options->context = timeline;
	return timeline;
}

void timeline_start(struct timeline *timeline, struct tracer *tracer)
{
	if (!timeline)
		return;
	timeline->tracer = tracer;
	timeline->ring = ring_buffer__new(tracer_timeline_fd(tracer), on_event, timeline, NULL);
	if (!timeline->ring)
		log_error(
			"cannot open the timeline's ring buffer: %s; check the limits on open files and memory",
			strerror(errno));
	else if (!(timeline->task = task_start(run, NULL, timeline)))
		log_error("cannot start a thread for the timeline; raise the limit on processes");
}

int timeline_close(struct timeline *timeline)
{
	if (!timeline || !timeline->task)
		return timeline ? -ENOMEM : 0;
	const struct sink *sink = &timeline->packets.sink;

	timeline->closing = true;
	for (uint64_t written = sink->written; !task_wait(timeline->task, now_ns() + BLOCKED_NS);
	     written = sink->written) {
		if (sink->written == written) { /* its thread is left with the memory */
			log_error(
				"the timeline %s ends early: it has taken nothing for %d seconds; use a local disk, or a reader that keeps reading",
				sink->path, (int)(BLOCKED_NS / NS_PER_SEC));
			return -ETIMEDOUT;
		}
	}
	int error = sink->error;
	task_release(timeline->task);
	ring_buffer__free(timeline->ring);
	vec_free(&timeline->queue.events);
	free(timeline);
	return error;
}
