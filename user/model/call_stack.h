/* Where a thread is, or where a call was made. */
#pragma once
#include "base/base.h"
#include <sys/types.h>

/* All text is cleaned. A native frame has a `module`, and a `file` only where that has line tables.
 */
struct stack_frame {
	char *function; /* NULL if it has no name */
	char *module;	/* the name of its program or library, without the folder */
	char *file;
	int line; /* or 0 */
};

typedef VEC(struct stack_frame) frame_list; /* innermost first */

/* Ranks that are in the same place share one, so it is counted and never changed. */
struct call_stack {
	uint64_t id; /* a hash of the frames: equal stacks have the same on every host */
	frame_list frames;
	bool complete; /* it ends where the thread began; if not, the frames that it has are true */
	bool lost_part; /* it was stored with more frames than were read back */
	_Atomic unsigned owners;
	struct call_stack *lender; /* an equal stack that owns the frames; or NULL */
};

/* How little a thread ran during a snapshot's watch. */
enum stillness {
	THREAD_MAY_HAVE_WORKED,
	THREAD_DOZED, /* it woke only briefly, as one does that tries something again and again */
	THREAD_SLEPT, /* it never ran, so its stack is where it was throughout */
};

/* One thread at one instant. It owns what it points to, and any of that may be NULL. */
struct thread_stack {
	pid_t tid;
	char *name;
	struct call_stack *python, *native;
	pid_t waits_for; /* the thread that it joins, or whose mutex it wants; or 0 */
	enum stillness stillness;
	bool running; /* it was on a CPU, or ready for one */
	bool holds_gil;
	bool torn;	   /* it moved during every read, so a stack is left out */
	char *system_call; /* in which it is blocked: "read" */
	char *object;	   /* of that call: a file's path, or a socket's two addresses */
};

typedef VEC(struct thread_stack) thread_stack_list;

void frames_free(frame_list *frames);
/* Takes the frames over. */
struct call_stack *call_stack_new(frame_list *frames, bool complete);
/* These two accept NULL. */
struct call_stack *call_stack_share(struct call_stack *stack);
void call_stack_release(struct call_stack *stack);
/* Its innermost frame whose function's name contains this text, or NULL. Accepts NULL. */
const struct stack_frame *call_stack_find(const struct call_stack *stack, const char *function);
/* The same for a whole name, which a class or a namespace may precede. */
const struct stack_frame *call_stack_find_named(const struct call_stack *stack, const char *name);
/* Whether they have the same frames and end alike. Unlike their ids, this cannot be forged. */
bool call_stack_equal(const struct call_stack *a, const struct call_stack *b);
void thread_stack_free(struct thread_stack *thread);
/* Puts the main thread first and the others by tid. Of two with one tid, the first is kept. */
void thread_stacks_sort(thread_stack_list *threads, pid_t pid);
/* Whether they have the same stacks and state. Their names and objects are not compared. */
bool threads_are_alike(const struct thread_stack *a, const struct thread_stack *b);
/*
 * Of threads that sleep alike outside Python, keeps the first, and any that another waits for.
 * Returns how many it has dropped. The main thread must be first.
 */
size_t thread_stacks_abridge(thread_stack_list *threads);
void thread_stacks_free(thread_stack_list *threads);
