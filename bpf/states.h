/* The state machine of one thread. Plain C, so that the tests run the very code that BPF does. */
#pragma once
#include "bpf/sites.h"

enum thread_state {
	STATE_ACTIVE,
	STATE_IDLE,
	STATE_SLEEP,
	STATE_APPEND,
	STATE_UNKNOWN,
	/* Idle or active: the next Idle or Active edge will tell which it was. */
	STATE_UNRESOLVED,
	STATE_COUNT
};

/* Not an edge of the library's own: a thread has just begun, and is setting itself up. */
enum { EDGE_START = EDGE_IN_ARGUMENT + 1 };

/* Totals since the first edge of one window. */
struct state_clock {
	__u64 first_ns, since_ns; /* of the first and the latest edge */
	__u64 time[STATE_COUNT];  /* ns, up to the latest edge */
	__u64 activations, sleeps;
	__u64 resumptions[2]; /* wake-ups: [0] into the active state, [1] into the unresolved one */
	__u32 window;
	__u8 state;
	__u8 base;     /* which of idle and active the thread returns to */
	__u8 before;   /* the state that the first edge ended */
	__u8 resolved; /* what STATE_UNRESOLVED turned out to be */
};

static inline __u8 state_before(__u32 edge)
{
	switch (edge) {
	case EDGE_WAKEUP:
		return STATE_SLEEP;
	case EDGE_APPEND_END:
		return STATE_APPEND;
	case EDGE_START:
		return STATE_UNKNOWN;
	default:
		return STATE_UNRESOLVED;
	}
}

static inline void state_step(struct state_clock *clock, __u32 window, __u32 edge, __u64 now)
{
	if (clock->window != window) { /* edges were missed since the last one */
		__builtin_memset(clock, 0, sizeof(*clock));
		clock->window = window;
		clock->first_ns = clock->since_ns = now;
		clock->base = clock->resolved = STATE_UNRESOLVED;
		clock->before = state_before(edge);
	}
	__u32 state = clock->state;
	if (state < STATE_COUNT)
		clock->time[state] += now - clock->since_ns;
	clock->since_ns = now;

	switch (edge) {
	case EDGE_IDLE:
	case EDGE_ACTIVE:
		if (clock->base == STATE_UNRESOLVED)
			clock->resolved = edge == EDGE_IDLE ? STATE_ACTIVE : STATE_IDLE;
		clock->activations += edge == EDGE_ACTIVE;
		clock->state = clock->base = edge == EDGE_IDLE ? STATE_IDLE : STATE_ACTIVE;
		break;
	case EDGE_SLEEP:
		clock->sleeps++;
		clock->state = STATE_SLEEP;
		break;
	case EDGE_WAKEUP:
		clock->resumptions[0] += clock->base == STATE_ACTIVE;
		clock->resumptions[1] += clock->base == STATE_UNRESOLVED;
		clock->state = clock->base;
		break;
	case EDGE_APPEND:
		clock->state = STATE_APPEND;
		break;
	case EDGE_APPEND_END:
		clock->state = clock->base;
		break;
	default:
		clock->state = STATE_UNKNOWN;
	}
}
