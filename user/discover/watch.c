/*
 * The kernel's own records of mappings and forks, as `perf record` gets them: from an event on
 * each CPU that counts nothing. They cost nothing on any other path, unlike a system call probe.
 */
#include "discover/watch.h"
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <unistd.h>

enum { PAGES_PER_CPU = 4, UNHURRIED_PAGES_PER_CPU = 16, UNHURRIED_BYTES = 8192 };

struct watch {
	struct perf_buffer *buffers;
	change_handler *handler;
	void *context;
};

/* The start of a mapping's record (pid, tid) and of a fork's (pid, parent). */
struct record {
	struct perf_event_header header;
	uint32_t pid, other;
};

static enum bpf_perf_event_ret on_record(void *context, UNUSED int cpu,
					 struct perf_event_header *header)
{
	const struct record *record = (const struct record *)header;
	struct watch *watch = context;

	/* A pid of 0 is a process outside our PID namespace. */
	if (header->type == PERF_RECORD_LOST)
		watch->handler(watch->context, CHANGE_LOST, 0, 0);
	else if (header->type == PERF_RECORD_MMAP && record->pid)
		watch->handler(watch->context, CHANGE_CODE, record->pid, 0);
	else if (header->type == PERF_RECORD_FORK && record->pid)
		watch->handler(watch->context,
			       record->pid == record->other ? CHANGE_THREAD : CHANGE_FORK,
			       record->pid, record->other);
	return LIBBPF_PERF_EVENT_CONT;
}

struct watch *watch_open(change_handler *handler, void *context, bool unhurried)
{
	struct perf_event_attr event = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(event),
		.config = PERF_COUNT_SW_DUMMY,
		.mmap = 1,
		.task = 1,
		.watermark = 1,
		.wakeup_watermark = unhurried ? UNHURRIED_BYTES : 1,
	};
	/* libbpf keeps the events in such a map, which stays open with them. */
	int map = bpf_map_create(BPF_MAP_TYPE_PERF_EVENT_ARRAY, "ncclbpf_watch", sizeof(int),
				 sizeof(int), libbpf_num_possible_cpus(), NULL);
	if (map < 0)
		return NULL;

	struct watch *watch = xcalloc(1, sizeof(*watch));
	*watch = (struct watch){ .handler = handler, .context = context };
	watch->buffers =
		perf_buffer__new_raw(map, unhurried ? UNHURRIED_PAGES_PER_CPU : PAGES_PER_CPU,
				     &event, on_record, watch, NULL);
	if (watch->buffers)
		return watch;
	int error = errno;
	close(map);
	free(watch);
	errno = error;
	return NULL;
}

int watch_fd(const struct watch *watch)
{
	return perf_buffer__epoll_fd(watch->buffers);
}

void watch_drain(struct watch *watch)
{
	perf_buffer__poll(watch->buffers, 0);
	perf_buffer__consume(watch->buffers);
}
