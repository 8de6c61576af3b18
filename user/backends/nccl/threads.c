/*
 * Threads have no names, and the ids that a process stores belong to its own PID namespace. But a
 * pthread_t is the address of glibc's descriptor, and the kernel knows an address inside that for
 * every thread: the head of its robust futex list. The start function and its argument follow.
 */
#include "backends/nccl/threads.h"
#include "base/hashmap.h"
#include "proc/status.h"
#include <sys/syscall.h>
#include <unistd.h>

enum {
	MAX_LISTED_THREADS = 16384,
	ANCHOR_LIMIT = 1024, /* from a descriptor's start: 736 on x86-64, 224 on aarch64 */
	/* From the anchor: past the argument, short of the descriptor's end. */
	DESCRIPTOR_WORDS = 128,
	LOWEST_ADDRESS = 1 << 16,
};

/* A library's data follows its code within this. */
#define LIBRARY_SPAN (UINT64_C(1) << 32)

static bool is_nccl_code(const struct thread_table *table, uint64_t address)
{
	return address - table->code_start < table->code_size;
}

/* `start` is a start function and its argument, if the guess is right. */
static uint64_t nccl_argument(const struct thread_table *table, struct memory *memory,
			      const uint64_t *start)
{
	/* What std::thread passes to its own start function. */
	struct {
		uint64_t vtable, argument, function;
	} state;

	if (MIN(start[0], start[1]) < LOWEST_ADDRESS || start[1] % sizeof(uint64_t) ||
	    !memory_is_resident(memory, start[1]))
		return 0;
	if (memory_read(memory, start[1], &state, sizeof(state)) &&
	    is_nccl_code(table, state.function) && state.vtable - table->code_start < LIBRARY_SPAN)
		return memory_is_resident(memory, state.argument) ? state.argument : 0;
	return is_nccl_code(table, start[0]) ? start[1] : 0;
}

static void examine(struct thread_table *table, struct memory *memory, struct nccl_thread *thread)
{
	uint64_t words[DESCRIPTOR_WORDS];
	size_t size;

	/* A thread that has yet to run has no list. */
	if (syscall(SYS_get_robust_list, thread->tid, &thread->anchor, &size) || !thread->anchor)
		return;
	table->has_anchors = true;
	if (!memory_is_resident(memory, thread->anchor) ||
	    !memory_read(memory, thread->anchor, words, sizeof(words)))
		return;
	if (table->start_word)
		thread->argument = nccl_argument(table, memory, &words[table->start_word]);
	for (size_t i = 1; !table->start_word && i + 1 < DESCRIPTOR_WORDS; i++) {
		thread->argument = nccl_argument(table, memory, &words[i]);
		table->start_word = thread->argument ? i : 0;
	}
}

int thread_table_update(struct thread_table *table, struct memory *memory)
{
	typeof(table->threads) before = table->threads;
	struct hashmap known = { 0 };
	pid_list tids = { 0 };
	int error = memory_open(memory) ?: threads_list(memory->pid, &tids);
	bool changed = false;

	if (error) {
		vec_free(&tids);
		return error;
	}
	tids.len = MIN(tids.len, MAX_LISTED_THREADS);
	changed = tids.len != before.len;
	for (size_t i = 0; !changed && i < tids.len; i++)
		changed = tids.items[i] != before.items[i].tid;
	if (changed) {
		memset(&table->threads, 0, sizeof(table->threads));
		vec_for_each (thread, &before)
			*hashmap_slot(&known, KEY(thread->tid)) = thread;
		vec_for_each (tid, &tids) {
			const struct nccl_thread *old = hashmap_get(&known, KEY(*tid));

			*vec_push(&table->threads) =
				old ? *old
				    : (struct nccl_thread){ *tid, .order = ++table->last_order };
		}
		hashmap_free(&known, NULL);
		vec_free(&before);
	}
	vec_free(&tids);
	/* From the latest, which are the likeliest to be NCCL's and to show start_word. */
	for (size_t i = table->threads.len; i--;) {
		if (!table->threads.items[i].anchor)
			examine(table, memory, &table->threads.items[i]);
	}
	return memory->error ?: changed;
}

const struct nccl_thread *thread_table_find(const struct thread_table *table, uint64_t handle,
					    uint64_t argument)
{
	vec_for_each (thread, &table->threads) {
		if (thread->argument == argument && thread->anchor - handle < ANCHOR_LIMIT)
			return thread;
	}
	return NULL;
}

bool runs_nccl_threads(pid_t pid, uint64_t code_start, uint64_t code_size)
{
	struct thread_table table = { .code_start = code_start, .code_size = code_size };
	struct memory memory = { .pid = pid };
	bool failed = thread_table_update(&table, &memory) < 0;
	bool runs = failed || table.start_word || (table.threads.len > 1 && !table.has_anchors);

	vec_free(&table.threads);
	memory_close(&memory);
	return runs;
}
