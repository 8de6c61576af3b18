/*
 * What the tracer's files call to trace rocprofiler-sdk. All need the tracer's lock, and all but
 * rocm_read() accept another library's tracee.
 */
#pragma once
#include "trace/engine.h"

/* Opens the ring, which wakes the tracer's loop. 0 or -errno. */
int rocm_open(struct tracer *tracer);
/* Takes in what the ring holds. */
void rocm_drain(struct tracer *tracer);

/* For a new tracee that has all of its image's sites and no prober yet. */
void rocm_adopt(struct tracee *lead);
/* Once its last counts are in, and before it is freed. */
void rocm_end(struct tracee *tracee);
void rocm_free(struct tracee *tracee);

/* Whether its windows are not those of the library's threads. */
bool rocm_is_satellite(const struct tracee *tracee);
/* Whether something that its process did has yet to be checked or said. */
bool rocm_is_busy(const struct tracee *tracee);

/* Adds its rows, in place of the usual ones, and what they need explained. */
void rocm_read(const struct tracee *tracee, struct reading *reading);
