#include "proc/thread_copy.h"
#include "base/file.h"
#include <errno.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
	BLOCKED_STACK_BYTES = 256 << 10,
	SAMPLED_STACK_BYTES = 65000, /* a sample, with its registers, has at most 64 KiB */
	RING_BYTES = 64 << 10,
	SAMPLE_AFTER_NS = 20000, /* of the thread's own CPU time */
	POLL_MS = 2,
	MAX_POLLS = 100, /* for a thread that waits its turn on a crowded CPU */
};

/* perf gives the registers of this mask in the order of its bits. These are their DWARF numbers. */
#if defined(__x86_64__)
#define SAMPLED_REGISTERS UINT64_C(0xff01ff)
static const uint8_t sampled_order[DWARF_REGISTER_COUNT] = { 0,	 3,  2,		  1,  4, 5,
							     6,	 7,  REGISTER_PC, 8,  9, 10,
							     11, 12, 13,	  14, 15 };
#define SAMPLED_REGISTER(index) sampled_order[index]
#elif defined(__aarch64__)
#define SAMPLED_REGISTERS ((UINT64_C(1) << DWARF_REGISTER_COUNT) - 1)
#define SAMPLED_REGISTER(index) (index)
#endif

void thread_copy_free(struct thread_copy *copy)
{
	if (copy->stack) /* a later child in the sandbox gets a copy of our heap */
		explicit_bzero(copy->stack, copy->stack_size);
	free(copy->stack);
	memset(copy, 0, sizeof(*copy));
}

/* ---- Blocked threads ---- */

static int error_of(ssize_t length)
{
	return length == -ENOENT ? -ESRCH : (int)MIN(length, 0);
}

/* How often the thread has left a CPU; or -errno. */
static int64_t count_switches(pid_t pid, pid_t tid)
{
	char text[8192];
	int error = error_of(file_read(text, sizeof(text), "/proc/%d/task/%d/status", pid, tid));
	const char *willing = file_value(text, "voluntary_ctxt_switches:");
	const char *forced = file_value(text, "nonvoluntary_ctxt_switches:");

	if (error || !willing || !forced)
		return error ?: -ENODATA;
	return (strtoull(willing, NULL, 10) + strtoull(forced, NULL, 10)) & INT64_MAX;
}

static void keep_words(void *context, uint64_t address, const uint64_t *words, size_t count)
{
	struct thread_copy *copy = context;
	uint64_t sp = copy->registers[REGISTER_SP], from = MAX(address, sp);
	uint64_t to = MIN(address + count * sizeof(*words), sp + copy->stack_size);

	if (from < to)
		memcpy(copy->stack + (from - sp), (const uint8_t *)words + (from - address),
		       to - from);
}

/* Pages that are not resident are left alone, and read as zeros. */
static int read_stack(struct memory *memory, const struct address_space *space,
		      struct thread_copy *copy)
{
	uint64_t sp = copy->registers[REGISTER_SP];
	const struct data_range *range = data_range_at(space, sp);
	int64_t budget = INT64_MAX;

	if (!range)
		return 0;
	copy->stack_size = MIN(range->end - sp, BLOCKED_STACK_BYTES);
	copy->stack = xcalloc(1, copy->stack_size);
	memory_visit(memory, sp, sp + copy->stack_size, &budget, keep_words, copy);
	return memory->error;
}

/*
 * A thread that is off its CPU at the end, and has not left one since the first count, has not run
 * in between. So its registers and its stack belong together.
 */
static int copy_blocked(struct memory *memory, const struct address_space *space, pid_t tid,
			const struct saved_registers *saved, struct thread_copy *copy)
{
	int64_t before = saved ? (int64_t)saved->switches : count_switches(space->pid, tid);
	int error = before < 0 ? before : system_call_read(space->pid, tid, &copy->call);

	copy->registers[REGISTER_SP] = copy->call.sp;
	copy->registers[REGISTER_PC] = copy->call.pc;
	error = error ?: read_stack(memory, space, copy);
	error = error ?: system_call_read(space->pid, tid, &copy->call);
	if (!error) {
		int64_t after = count_switches(space->pid, tid);

		error = after < 0 ? after : after != before ? -EAGAIN : 0;
	}
	if (error) {
		thread_copy_free(copy);
	} else if (saved) {
		memcpy(copy->registers, saved->values, sizeof(copy->registers));
		copy->has_all_registers = true;
	}
	return error;
}

/* ---- Running threads ---- */

struct stack_sample {
	struct perf_event_header header;
	uint64_t abi, registers[DWARF_REGISTER_COUNT];
	uint64_t room;
	uint8_t stack[SAMPLED_STACK_BYTES];
	uint64_t used;
};

_Static_assert(sizeof(struct stack_sample) < RING_BYTES, "the kernel would shorten the stack");

static int keep_sample(const struct stack_sample *sample, struct thread_copy *copy)
{
	if (sample->header.type != PERF_RECORD_SAMPLE || sample->header.size != sizeof(*sample) ||
	    sample->abi != PERF_SAMPLE_REGS_ABI_64)
		return -EAGAIN;
	for (size_t i = 0; i < DWARF_REGISTER_COUNT; i++)
		copy->registers[SAMPLED_REGISTER(i)] = sample->registers[i];
	copy->has_all_registers = copy->was_running = true;
	copy->stack_size = MIN(sample->used, sizeof(sample->stack));
	copy->stack = memcpy(xcalloc(1, copy->stack_size + 1), sample->stack, copy->stack_size);
	return 0;
}

/* It gives up on a thread that has gone to sleep. */
static bool await_sample(int event, const struct perf_event_mmap_page *ring, pid_t pid, pid_t tid)
{
	int64_t before = -1;

	for (int polls = 0; polls < MAX_POLLS; polls++) {
		struct system_call call;

		poll(&(struct pollfd){ event, POLLIN, 0 }, 1, POLL_MS);
		if (__atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE))
			return true;

		int64_t switches = count_switches(pid, tid);
		if (switches < 0 ||
		    (switches == before && system_call_read(pid, tid, &call) != -EAGAIN))
			break;
		before = switches;
	}
	return false;
}

static int copy_running(pid_t pid, pid_t tid, struct thread_copy *copy)
{
	/* Time in the kernel counts too, or a loop around sched_yield() would seldom be caught. */
	struct perf_event_attr wanted = {
		.size = sizeof(wanted),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_CPU_CLOCK,
		.sample_period = SAMPLE_AFTER_NS,
		.sample_type = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
		.sample_regs_user = SAMPLED_REGISTERS,
		.sample_stack_user = SAMPLED_STACK_BYTES,
		.wakeup_events = 1,
		.disabled = 1,
	};
	size_t page = getpagesize();
	int event = syscall(SYS_perf_event_open, &wanted, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);

	if (event < 0)
		return -errno;

	/* Mapped writable, the ring keeps its first record. Refreshed, the event fires once. */
	char *ring = mmap(NULL, page + RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, event, 0);
	int error = ring == MAP_FAILED || ioctl(event, PERF_EVENT_IOC_REFRESH, 1) ? -errno : 0;
	if (!error)
		error = await_sample(event, (void *)ring, pid, tid)
				? keep_sample((void *)(ring + page), copy)
				: -EAGAIN;
	if (ring != MAP_FAILED)
		munmap(ring, page + RING_BYTES);
	close(event);
	return error;
}

int thread_copy_take(struct memory *memory, const struct address_space *space, pid_t tid,
		     const struct saved_registers *saved, uint64_t deadline_ns,
		     struct thread_copy *copy)
{
	*copy = (struct thread_copy){ 0 };

	int error = copy_blocked(memory, space, tid, saved, copy);
	if (error != -EAGAIN)
		return error;

	int sample_error = now_ns() < deadline_ns ? copy_running(space->pid, tid, copy) : -EAGAIN;
	if (!sample_error)
		return 0;
	error = copy_blocked(memory, space, tid, NULL, copy);
	return error == -EAGAIN ? sample_error : error;
}
