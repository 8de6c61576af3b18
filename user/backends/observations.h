/* All that the observers do with one process during a snapshot. */
#pragma once
#include "backends/observer.h"

struct observations;

/* NULL if no observer wants the process. All that follow accept NULL. */
struct observations *observations_start(const struct process *process, bool is_loader);
/* On the process's own thread. */
void observations_read(struct observations *observations);
bool observations_have_moved(const struct observations *observations);
bool observations_have_standstill(const struct observations *observations);

/* A brief one is for a process that has moved, or that only serves a rank. */
enum last_look_kind { LOOK_FULLY, LOOK_BRIEFLY, LOOK_AT_A_GLANCE };

/* Starts the last look, on a thread of its own. */
void observations_finish(struct observations *observations, enum last_look_kind kind);
/*
 * Waits for that until the deadline, adds to the state what each observer has found, and frees
 * them. One that has not returned costs only its own part, and leaves a note.
 */
void observations_end(struct observations *observations, uint64_t deadline_ns,
		      struct process_state *state);
void observations_free(struct observations *observations);
