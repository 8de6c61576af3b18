/*
 * The kernel's own records of mappings and forks, as `perf record` gets them: from an event on
 * each CPU that counts nothing. They cost nothing on any other path, unlike a system call probe.
 */
#include "proc/discovery/changes.h"
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <unistd.h>

/*
 * In bytes, since a page may have 64 KiB. A user may lock 512 KiB a CPU for all its perf buffers;
 * past that, RLIMIT_MEMLOCK applies.
 */
enum { BYTES_PER_CPU = 16 << 10, UNHURRIED_BYTES_PER_CPU = 64 << 10, UNHURRIED_WAKE_SHARE = 8 };

struct change_feed {
	struct perf_buffer *buffers;
	change_handler *handler;
	void *context;
};

/* The start of a mapping's record (pid, tid) and of a fork's or an exit's (pid, parent, tid). */
struct task_record {
	struct perf_event_header header;
	uint32_t pid, other;
	uint32_t tid; /* of a fork or an exit */
};

static enum bpf_perf_event_ret on_record(void *context, UNUSED int cpu,
					 struct perf_event_header *header)
{
	const struct task_record *record = (const struct task_record *)header;
	struct change_feed *feed = context;

	/* A pid of 0 is a process outside our PID namespace. */
	if (header->type == PERF_RECORD_LOST)
		feed->handler(feed->context, CHANGE_LOST, 0, 0);
	else if (header->type == PERF_RECORD_MMAP && record->pid)
		feed->handler(feed->context, CHANGE_CODE, record->pid, 0);
	else if (header->type == PERF_RECORD_FORK && record->pid)
		feed->handler(feed->context,
			      record->pid == record->other ? CHANGE_THREAD : CHANGE_FORK,
			      record->pid, record->other);
	else if (header->type == PERF_RECORD_EXIT && record->pid)
		feed->handler(feed->context,
			      record->pid == record->tid ? CHANGE_EXIT : CHANGE_THREAD_EXIT,
			      record->pid, 0);
	return LIBBPF_PERF_EVENT_CONT;
}

struct change_feed *changes_open(change_handler *handler, void *context, bool unhurried)
{
	struct perf_event_attr event = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(event),
		.config = PERF_COUNT_SW_DUMMY,
		.mmap = 1,
		.task = 1,
		.watermark = 1,
	};
	/* libbpf keeps the events in such a map, which stays open with them. */
	int map = bpf_map_create(BPF_MAP_TYPE_PERF_EVENT_ARRAY, "ncclbpf_watch", sizeof(int),
				 sizeof(int), libbpf_num_possible_cpus(), NULL);
	if (map < 0)
		return NULL;

	struct change_feed *feed = xcalloc(1, sizeof(*feed));
	*feed = (struct change_feed){ .handler = handler, .context = context };

	/* A smaller buffer only loses more records, after which every process is looked at. */
	size_t page = getpagesize();
	for (size_t pages = howmany(unhurried ? UNHURRIED_BYTES_PER_CPU : BYTES_PER_CPU, page);
	     pages && !feed->buffers; pages /= 2) {
		event.wakeup_watermark = unhurried ? pages * page / UNHURRIED_WAKE_SHARE : 1;
		feed->buffers = perf_buffer__new_raw(map, pages, &event, on_record, feed, NULL);
	}
	if (feed->buffers)
		return feed;
	int error = errno;
	close(map);
	free(feed);
	errno = error;
	return NULL;
}

int changes_fd(const struct change_feed *feed)
{
	return perf_buffer__epoll_fd(feed->buffers);
}

void changes_drain(struct change_feed *feed)
{
	perf_buffer__poll(feed->buffers, 0);
	perf_buffer__consume(feed->buffers);
}
