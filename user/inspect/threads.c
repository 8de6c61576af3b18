/*
 * Threads have no names, and the ids that a process stores belong to its own PID namespace. But a
 * pthread_t is the address of glibc's descriptor, and the kernel knows an address inside that for
 * every thread: the head of its robust futex list. The start function and its argument follow.
 */
#include "inspect/threads.h"
#include "base/file.h"
#include "base/text.h"
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
	MAX_THREADS = 16384,
	ANCHOR_LIMIT = 1024, /* from a descriptor's start: 736 on x86-64, 224 on aarch64 */
	DESCRIPTOR_WORDS =
		128, /* from the anchor: past the argument, short of the descriptor's end */
	PF_FORKNOEXEC = 0x40,
};

static int compare_threads(const void *a, const void *b)
{
	return COMPARE(((const struct thread *)a)->tid, ((const struct thread *)b)->tid);
}

int threads_list(pid_t pid, thread_list *threads)
{
	DIR *folder = opendir(text_label("/proc/%d/task", pid).text);
	thread_list now = { 0 };
	bool changed = false;

	if (!folder)
		return errno == ENOENT ? -ESRCH : -errno;
	for (struct dirent *entry; now.len < MAX_THREADS && (entry = readdir(folder));) {
		struct thread thread = { .tid = strtol(entry->d_name, NULL, 10) };
		const struct thread *known = NULL;

		if (!thread.tid)
			continue;
		if (threads->len)
			known = bsearch(&thread, threads->items, threads->len, sizeof(thread),
					compare_threads);
		*vec_push(&now) = known ? *known : thread;
		changed |= !known;
	}
	closedir(folder);
	vec_sort(&now, compare_threads);
	changed |= now.len != threads->len;
	free(threads->items);
	*threads = now;
	return changed;
}

static bool is_code_of(const region_list *regions, uint64_t address, uint64_t inode)
{
	struct region region = regions_find(regions, address);

	return region.kind == REGION_CODE && region.inode == inode;
}

static uint64_t start_argument(struct memory *memory, const region_list *regions, uint64_t inode,
			       uint64_t anchor)
{
	uint64_t words[DESCRIPTOR_WORDS];

	if (!region_is_data(regions_find(regions, anchor)) ||
	    !memory_read(memory, anchor, words, sizeof(words)))
		return 0;
	for (size_t i = 0; i + 1 < DESCRIPTOR_WORDS; i++) {
		/* What std::thread passes to its own start function. */
		struct {
			uint64_t vtable, argument, function;
		} state;

		if (regions_find(regions, words[i]).kind != REGION_CODE ||
		    !region_is_data(regions_find(regions, words[i + 1])))
			continue;
		if (memory_read(memory, words[i + 1], &state, sizeof(state)) &&
		    is_code_of(regions, state.function, inode) &&
		    region_is_data(regions_find(regions, state.argument)))
			return state.argument;
		if (is_code_of(regions, words[i], inode))
			return words[i + 1];
	}
	return 0;
}

void threads_examine(struct memory *memory, const region_list *regions, uint64_t code,
		     thread_list *threads)
{
	uint64_t inode = regions_find(regions, code).inode;

	vec_for_each (thread, threads) {
		size_t size;

		/* A thread that has yet to run has no list. */
		if (!thread->anchor &&
		    !syscall(SYS_get_robust_list, thread->tid, &thread->anchor, &size))
			thread->argument = start_argument(memory, regions, inode, thread->anchor);
	}
}

const struct thread *threads_find(const thread_list *threads, uint64_t handle, uint64_t argument)
{
	vec_for_each (thread, threads) {
		if (thread->argument == argument && thread->anchor - handle < ANCHOR_LIMIT)
			return thread;
	}
	return NULL;
}

bool thread_status(pid_t pid, pid_t tid, struct thread_status *status)
{
	char text[1024];
	uint64_t user, system;
	unsigned flags;

	file_read(text, sizeof(text), "/proc/%d/task/%d/stat", pid, tid);
	const char *name_end = strrchr(text, ')');
	if (!name_end ||
	    sscanf(name_end, ") %c %d %*d %*d %*d %*d %u %*u %*u %*u %*u %" SCNu64 " %" SCNu64,
		   &status->state, &status->parent, &flags, &user, &system) != 5)
		return false;
	status->forked = flags & PF_FORKNOEXEC;
	status->cpu_ticks = user + system;
	return true;
}
