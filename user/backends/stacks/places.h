/* Where one thread of a running process is, again and again, cheaply enough to do so all the time.
 */
#pragma once
#include "backends/python/interpreter.h"
#include "model/profile.h"
#include "proc/memory.h"

/* One process that is sampled. Set `memory.pid`, and leave the rest zero. */
struct place_reader {
	struct memory memory;
	bool is_open;
	uint64_t stack_start;		 /* of its main thread */
	struct interpreter *interpreter; /* or NULL */
};

/*
 * Fills in all of a place but its times and its native stack; the caller frees its `thread`. False
 * if the thread moved meanwhile, or is gone. This and the next can block on a wedged process.
 */
bool place_read(struct place_reader *reader, pid_t tid, struct profile_place *place);
/* Whether the place is one where PyTorch waits for a batch from its loader processes. */
bool place_awaits_loader(const struct profile_place *place);
/* Whether it is one where such a process makes a batch, and does not just wait for an order. */
bool place_loads(const struct profile_place *place);
/* Cuts its stack to the frames that say most. The two above then no longer tell. */
void place_shorten(struct profile_place *place);

/*
 * Unwinds the thread, which takes a thousand times as long as reading its place, and names take
 * longer still. NULL if that failed, or if the thread was not at the place with this key.
 */
struct call_stack *place_unwind(struct place_reader *reader, pid_t tid, uint64_t key,
				bool with_names);
/* What such a stack says. Its frames need no names. */
enum gpu_wait gpu_wait_in(const struct call_stack *native);
void place_reader_close(struct place_reader *reader);
