/* The Perfetto timeline of `attach --trace`. Every function accepts NULL for none. */
#pragma once
#include "trace/tracer.h"

struct timeline;

/* Opens the file and asks, in the options, for the events. NULL after saying what failed. */
struct timeline *timeline_open(const char *path, struct tracer_options *options);

/* Starts streaming, on a thread of its own. */
void timeline_start(struct timeline *timeline, struct tracer *tracer);

/* Writes what is left and frees it. Says so and returns -errno if the file is not whole. */
int timeline_close(struct timeline *timeline);
