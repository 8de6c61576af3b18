#include "proc/system_call.h"
#include "base/file.h"
#include "proc/sockets.h"
#include "proc/status.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <poll.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_POLLED = 1024, OBJECTS_SHOWN = 4, MAX_THREADS_ASKED = 4096 };

/* What a call's first arguments say that it waits on. */
enum call_operand {
	ON_NOTHING,
	ON_DESCRIPTOR,
	ON_PATH,
	ON_PATH_AT, /* a folder's descriptor, and a path */
	ON_POLL_LIST,
	ON_SELECT_SETS,
	ON_EPOLL,
	ON_FUTEX,
};

#define CALL(name, operand)                \
	{                                  \
#name, SYS_##name, operand \
	}
#define FD_CALL(name) CALL(name, ON_DESCRIPTOR)

/* clang-format off */
static const struct known_call {
	const char *name;
	int number;
	enum call_operand operand;
} known_calls[] = {
	FD_CALL(read), FD_CALL(write), FD_CALL(readv), FD_CALL(writev), FD_CALL(pread64),
	FD_CALL(pwrite64), FD_CALL(preadv), FD_CALL(pwritev), FD_CALL(preadv2), FD_CALL(pwritev2),
	FD_CALL(recvfrom), FD_CALL(recvmsg), FD_CALL(recvmmsg), FD_CALL(sendto), FD_CALL(sendmsg),
	FD_CALL(sendmmsg), FD_CALL(accept), FD_CALL(accept4), FD_CALL(connect), FD_CALL(ioctl),
	FD_CALL(fsync), FD_CALL(fdatasync), FD_CALL(syncfs), FD_CALL(flock), FD_CALL(fcntl),
	FD_CALL(fstat), FD_CALL(fstatfs), FD_CALL(getdents64), FD_CALL(lseek), FD_CALL(ftruncate),
	FD_CALL(fallocate), FD_CALL(sendfile), FD_CALL(splice), FD_CALL(copy_file_range),
	CALL(openat, ON_PATH_AT), CALL(newfstatat, ON_PATH_AT), CALL(statx, ON_PATH_AT),
	CALL(faccessat, ON_PATH_AT), CALL(readlinkat, ON_PATH_AT), CALL(mkdirat, ON_PATH_AT),
	CALL(unlinkat, ON_PATH_AT), CALL(renameat, ON_PATH_AT), CALL(renameat2, ON_PATH_AT),
	CALL(statfs, ON_PATH), CALL(chdir, ON_PATH), CALL(truncate, ON_PATH), CALL(execve, ON_PATH),
	CALL(ppoll, ON_POLL_LIST), CALL(pselect6, ON_SELECT_SETS), CALL(epoll_pwait, ON_EPOLL),
	CALL(epoll_pwait2, ON_EPOLL), CALL(futex, ON_FUTEX),
	CALL(nanosleep, ON_NOTHING), CALL(clock_nanosleep, ON_NOTHING), CALL(wait4, ON_NOTHING),
	CALL(waitid, ON_NOTHING), CALL(rt_sigtimedwait, ON_NOTHING), CALL(rt_sigsuspend, ON_NOTHING),
	CALL(sched_yield, ON_NOTHING), CALL(restart_syscall, ON_NOTHING), CALL(close, ON_NOTHING),
	CALL(mmap, ON_NOTHING), CALL(munmap, ON_NOTHING), CALL(madvise, ON_NOTHING),
	CALL(msync, ON_NOTHING), CALL(mlock, ON_NOTHING), CALL(sync, ON_NOTHING),
	CALL(clone, ON_NOTHING), CALL(clone3, ON_NOTHING), CALL(semop, ON_NOTHING),
	CALL(semtimedop, ON_NOTHING), CALL(io_getevents, ON_NOTHING), CALL(io_uring_enter, ON_NOTHING),
#ifdef SYS_open /* aarch64 has only their successors */
	CALL(open, ON_PATH), CALL(stat, ON_PATH), CALL(lstat, ON_PATH), CALL(access, ON_PATH),
	CALL(readlink, ON_PATH), CALL(mkdir, ON_PATH), CALL(unlink, ON_PATH), CALL(rename, ON_PATH),
	CALL(poll, ON_POLL_LIST), CALL(select, ON_SELECT_SETS), CALL(epoll_wait, ON_EPOLL),
	CALL(pause, ON_NOTHING), CALL(vfork, ON_NOTHING),
#endif
};
/* clang-format on */

typedef VEC(int) descriptor_list;

/* The file holds "running", or the call's number, any arguments, and the two registers. */
int system_call_read(pid_t pid, pid_t tid, struct system_call *call)
{
	char text[256], *next, *end;
	ssize_t length = file_read(text, sizeof(text), "/proc/%d/task/%d/syscall", pid, tid);
	uint64_t words[ARRAY_LEN(call->arguments) + 2];
	size_t count = 0;

	if (length < 0)
		return length == -ENOENT ? -ESRCH : (int)length;
	*call = (struct system_call){ .number = strtoll(text, &next, 10) };
	for (; count < ARRAY_LEN(words) && *next == ' '; next = end)
		words[count++] = strtoull(next + 1, &end, 16);
	if (count < 2)
		return -EAGAIN;
	memcpy(call->arguments, words, (count - 2) * sizeof(*words));
	call->sp = words[count - 2];
	call->pc = words[count - 1];
	return call->sp ? 0 : -ESRCH; /* one that is exiting has neither */
}

/* ---- Files and sockets ---- */

/* The kernel spells the link's text from what it has in memory. NULL if there is no such link. */
static char *link_text(pid_t pid, const char *name)
{
	char target[PATH_MAX];
	ssize_t length =
		readlink(text_label("/proc/%d/%s", pid, name).text, target, sizeof(target) - 1);

	if (length <= 0)
		return NULL;
	target[length] = '\0';
	return text_clean(target);
}

/* A pipe's or socket's number is left out, so that ranks which wait alike read alike. */
static char *descriptor_text(pid_t pid, int fd)
{
	char *target = link_text(pid, text_label("fd/%d", fd).text), *text;

	if (target && starts_with(target, "socket:["))
		text = socket_describe(pid, strtoull(strchr(target, '[') + 1, NULL, 10))
			       ?: xstrdup("a socket");
	else if (target && starts_with(target, "pipe:["))
		text = xstrdup("a pipe");
	else
		return target;
	free(target);
	return text;
}

/* Memory that is a file's could block, so what an argument points to there is left unread. */
static bool read_argument(struct memory *memory, uint64_t address, void *into, size_t size)
{
	uint64_t page = getpagesize();

	for (uint64_t at = address & -page; at < address + size; at += page) {
		if (!memory_is_resident(memory, at))
			return false;
	}
	return address + size > address && memory_read(memory, address, into, size);
}

static char *path_text(struct memory *memory, int folder, uint64_t address)
{
	size_t first = MIN(getpagesize() - address % getpagesize(), PATH_MAX - 1);
	char path[PATH_MAX] = "";
	bool is_read = read_argument(memory, address, path, first) &&
		       (strlen(path) < first || read_argument(memory, address + first, path + first,
							      sizeof(path) - 1 - first));
	char *name = is_read ? text_clean(path) : NULL;

	explicit_bzero(path, sizeof(path)); /* the job's other data follows the path */
	if (!name || *name == '/')
		return name;

	char *base = link_text(memory->pid,
			       folder == AT_FDCWD ? "cwd" : text_label("fd/%d", folder).text);
	char *whole = base ? xasprintf("%s%s%s", base, *name && base[1] ? "/" : "", name) : NULL;
	free(base);
	free(name);
	return whole;
}

static void list_polled(struct memory *memory, const uint64_t *arguments, descriptor_list *fds)
{
	struct pollfd polled[MAX_POLLED];
	size_t count = (uint32_t)arguments[1];

	if (count > MAX_POLLED ||
	    !read_argument(memory, arguments[0], polled, count * sizeof(*polled)))
		return;
	for (size_t i = 0; i < count; i++) {
		if (polled[i].fd >= 0)
			*vec_push(fds) = polled[i].fd;
	}
}

static void list_selected(struct memory *memory, const uint64_t *arguments, descriptor_list *fds)
{
	size_t count = (uint32_t)arguments[0];
	uint8_t bits[MAX_POLLED / CHAR_BIT];

	for (size_t set = 1; set <= 3 && count <= MAX_POLLED; set++) {
		if (!arguments[set] ||
		    !read_argument(memory, arguments[set], bits, howmany(count, CHAR_BIT)))
			continue;
		for (size_t fd = 0; fd < count; fd++) {
			if (bits[fd / CHAR_BIT] >> fd % CHAR_BIT & 1)
				*vec_push(fds) = fd;
		}
	}
}

static void list_epolled(pid_t pid, int epoll, descriptor_list *fds)
{
	static const char key[] = "\ntfd:";
	char text[4096];
	ssize_t length = file_read(text, sizeof(text), "/proc/%d/fdinfo/%d", pid, epoll);

	/* A list that fills the buffer is longer than any that is shown, and of unknown length. */
	if (length <= 0 || length == sizeof(text) - 1)
		return;
	for (const char *line = text; (line = strstr(line, key)); line += strlen(key))
		*vec_push(fds) = strtol(line + strlen(key), NULL, 10);
}

static char *descriptors_text(pid_t pid, descriptor_list *fds)
{
	char *text = NULL;

	vec_sort(fds, compare_ints);
	if (vec_unique(fds, compare_ints) > OBJECTS_SHOWN)
		return xasprintf("%zu descriptors", fds->len);
	vec_for_each (fd, fds) {
		char *one = descriptor_text(pid, *fd), *before = text;

		text = xasprintf("%s%s%s", before ?: "", before ? ", " : "",
				 one ?: "a closed descriptor");
		free(before);
		free(one);
	}
	return text;
}

static char *object_text(struct memory *memory, enum call_operand operand,
			 const uint64_t *arguments)
{
	descriptor_list fds = { 0 };

	if (operand == ON_DESCRIPTOR)
		return descriptor_text(memory->pid, (int)arguments[0]);
	if (operand == ON_PATH)
		return path_text(memory, AT_FDCWD, arguments[0]);
	if (operand == ON_PATH_AT)
		return path_text(memory, (int)arguments[0], arguments[1]);
	if (operand == ON_POLL_LIST)
		list_polled(memory, arguments, &fds);
	else if (operand == ON_SELECT_SETS)
		list_selected(memory, arguments, &fds);
	else if (operand == ON_EPOLL)
		list_epolled(memory->pid, (int)arguments[0], &fds);

	char *text = descriptors_text(memory->pid, &fds);
	vec_free(&fds);
	return text;
}

/* ---- Other threads ---- */

/*
 * pthread_join() sleeps on a word of the other thread's descriptor. glibc keeps that thread's list
 * of robust mutexes right after the word, and the kernel knows where the list is.
 */
static bool is_joined_at(pid_t tid, uint64_t address)
{
	enum { DISTANCE = 64 };
	uint64_t list;
	size_t size;

	return !syscall(SYS_get_robust_list, tid, &list, &size) && list - address <= DISTANCE;
}

static pid_t awaited_thread(struct memory *memory, const uint64_t *arguments,
			    const struct thread_stack *thread)
{
	int operation = arguments[1] & FUTEX_CMD_MASK;
	bool may_join = !(arguments[1] & FUTEX_PRIVATE_FLAG) && (uint32_t)arguments[2];
	struct {
		int32_t lock, count,
			owner; /* glibc's; the owner is in the process's own namespace */
	} mutex = { 0 };
	pid_list tids = { 0 };
	pid_t found = 0;

	if (operation != FUTEX_WAIT && operation != FUTEX_WAIT_BITSET)
		return 0;
	if (call_stack_find(thread->native, "pthread_mutex_"))
		read_argument(memory, arguments[0], &mutex, sizeof(mutex));
	if (mutex.owner || may_join)
		threads_list(memory->pid, &tids);
	for (size_t i = 0; !found && i < MIN(tids.len, MAX_THREADS_ASKED); i++) {
		pid_t tid = tids.items[i];

		if (mutex.owner ? mutex.owner == (thread_inner_id(memory->pid, tid) ?: tid)
				: is_joined_at(tid, arguments[0]))
			found = tid;
	}
	vec_free(&tids);
	return found;
}

void system_call_describe(struct memory *memory, const struct system_call *call,
			  struct thread_stack *thread)
{
	const struct known_call *known = known_calls, *end = known + ARRAY_LEN(known_calls);
	struct system_call after;

	if (call->number < 0)
		return;
	while (known < end && known->number != call->number)
		known++;
	thread->system_call =
		known < end ? xstrdup(known->name) : xasprintf("syscall_%d", (int)call->number);
	if (known == end || known->operand == ON_NOTHING)
		return;

	pid_t awaited =
		known->operand == ON_FUTEX ? awaited_thread(memory, call->arguments, thread) : 0;
	char *object = object_text(memory, known->operand, call->arguments);

	/* Once a thread has left its call, a descriptor or an address may mean something else. */
	if ((!object && !awaited) || system_call_read(memory->pid, thread->tid, &after) ||
	    memcmp(&after, call, sizeof(after)) != 0) {
		free(object);
		return;
	}
	thread->object = object;
	thread->waits_for = awaited;
}
