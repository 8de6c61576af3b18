/*
 * Whether the CPUs of one host wait for one of them. Within an NVLink node nothing shows where the
 * GPUs are, so this goes by the calls. A pause is a time in which no rank makes one.
 *
 * To call last is not to be late. A CPU that waits for its GPU each step also calls long after
 * those that run ahead, and the times of the calls are just the same. So a rank is late for a pause
 * only if
 *
 *  - it was behind: it had launched less than every other rank, or was the first to call again;
 *  - its threads slept, and not as the others' did, which shows how a wait for the GPU looks here;
 *  - every other rank went on as soon as it had called, so their GPUs had nothing else to do.
 */
#pragma once
#include "base/base.h"

/*
 * A posture says what a process's calling threads are doing. It has a bit for each kernel function
 * in which one sleeps, and this one if any runs, as CUDA mostly does while it waits.
 */
enum { POSTURE_RUNNING = 1 };

struct calling_rank {
	uint64_t launched;     /* collectives */
	uint64_t exchanged_ns; /* when it last called a send or a receive; 0 if it never has */
	uint64_t resumed_ns;   /* when it last did so after a while without one */
	uint64_t posture;      /* 0 unless it was read for this sample */

	/* Within the current pause. */
	uint64_t paused_launched, paused_exchanged_ns;
	uint32_t odd_looks; /* in which it slept, and not as all the others did */
	bool is_odd;	    /* in the latest look */

	/* The results, for the caller to take and clear. */
	uint64_t late_ns;   /* the others waited for it */
	uint64_t behind_ns; /* it was behind, and they may have */
};

typedef VEC(struct calling_rank *) calling_ranks;

/* All zeros is one that has seen nothing. */
struct pause {
	uint64_t began_ns, last_ns; /* its first and latest sample */
	uint32_t samples, looks;
	uint64_t ended_ns;	/* the first sample with a call, while the rest are awaited; or 0 */
	uint32_t samples_since; /* that one */
	bool wants_postures;	/* in the next sample */
};

/* Takes a sample of two or more ranks. Without `is_whole`, calls may have been missed before it. */
void pause_sample(struct pause *pause, const calling_ranks *ranks, uint64_t time_ns, bool is_whole);
