/* The words of the snapshot format, shared by its writer and its reader. docs/snapshots.md has it.
 */
#pragma once
#include "inspect/inspect.h"

/* What a connection did while it was watched. */
enum motion {
	MOTION_IDLE,  /* had no work */
	MOTION_STUCK, /* had work from the first reading to the last, and advanced no step */
	MOTION_NEW,   /* was given work meanwhile, and has advanced no step of it */
	MOTION_MOVED,
	MOTION_COUNT
};

/* A process's state at every reading; if that varied, it is running. */
enum run_state {
	RUN_RUNNING,
	RUN_STOPPED,
	RUN_TRACED,
	RUN_FROZEN,
	RUN_DISK_WAIT,
	RUN_EXITED,
	RUN_STATE_COUNT
};

/* The places in a row of a link's "channels". */
enum {
	COLUMN_CHANNEL,
	COLUMN_MOTION,
	COLUMN_BASE,
	COLUMN_STEPS,
	/* The row of a connection with no work ends here. */
	COLUMN_POSTED,
	COLUMN_RECEIVED,
	COLUMN_TRANSMITTED,
	COLUMN_DONE,
	COLUMN_READY,
	COLUMN_QUEUED,
	COLUMN_COUNT
};

extern const char *const motion_names[MOTION_COUNT];
extern const char *const run_state_names[RUN_STATE_COUNT];
extern const char *const phase_names[PHASE_COUNT];

static inline bool run_state_is_halted(enum run_state state)
{
	return state == RUN_STOPPED || state == RUN_TRACED || state == RUN_FROZEN;
}
