/* Where a rank's main thread spends its time, on and off the CPU, from samples of its stack. */
#pragma once
#include "model/call_stack.h"

enum thread_activity {
	ACTIVITY_RUNNING,    /* on a CPU, or ready for one */
	ACTIVITY_COLLECTING, /* Python's garbage */
	ACTIVITY_SLEEPING,   /* for a time that it chose */
	ACTIVITY_LOCKED,     /* it waits for a lock or for another thread */
	ACTIVITY_FILE,	     /* it is blocked on a file, or on a page of one */
	ACTIVITY_BLOCKED,    /* on anything else, such as a socket */
	ACTIVITY_COUNT
};

/* What the native frames of a place show. CUDA may spin or sleep while it waits for the GPU. */
enum gpu_wait { GPU_WAIT_UNKNOWN, GPU_WAIT_YES, GPU_WAIT_NO };

extern const char *const activity_names[ACTIVITY_COUNT];

/* One line of the program, with what the thread does there. */
struct profile_place {
	uint64_t key; /* the same in every process that runs the program */
	enum thread_activity activity;
	enum gpu_wait gpu_wait;
	bool in_loader; /* the main thread waits for a loader, and this is where that is */
	/* As last seen there. It has one stack at most, cut to the frames that say most. */
	struct thread_stack thread;
	uint64_t ns;
	uint64_t longest_ns; /* of one stay, since tracing began */
};

struct profile {
	uint64_t parent; /* the id of its library's row */
	pid_t pid;
	int allowed_cpus; /* of the thread; 0 if not known */
	uint64_t samples, sampled_ns;
	uint64_t runnable_ns; /* it could have run but had no CPU */
	uint64_t activity_ns[ACTIVITY_COUNT];
	VEC(struct profile_place) places; /* they need not add up to the whole */
};

typedef VEC(struct profile) profile_list;

/* NULL if it has none with that key. */
struct profile_place *profile_find(const struct profile *profile, uint64_t key);
/* A copy of what has been added since `earlier`, which may be NULL. */
struct profile profile_since(const struct profile *profile, const struct profile *earlier);
void profile_free(struct profile *profile);

/* "load (data.py:84) < train (train.py:105), asleep", as a new string. */
char *profile_place_text(const struct profile_place *place);
