/*
 * Turns what the tracer tells (windows, events and readings) into tracks. It only computes and
 * writes packets.
 */
#pragma once
#include "bpf/shared.h"
#include "model/reading.h"
#include "views/perfetto/packets.h"

struct trace_builder;

struct trace_builder *builder_new(struct packets *packets);

void builder_window(struct trace_builder *builder, const struct window_event *event);
/* Windows opened or closed from this time on without the builder being told. */
void builder_miss_windows(struct trace_builder *builder, uint64_t time_ns);

/* A struct timeline_work, if its type says so. */
void builder_event(struct trace_builder *builder, const struct timeline_event *event);

/*
 * A reading made at `time_ns` is taken in two steps, once the windows up to then have been given.
 * Before the events up to then, it tells who the processes are. After them, it tells of losses and
 * of threads that had no edge, and the windows that have closed are wound up.
 */
void builder_survey(struct trace_builder *builder, const struct reading *reading);
void builder_settle(struct trace_builder *builder, const struct reading *reading, uint64_t time_ns);

/* Ends every slice and frees the builder. */
void builder_finish(struct trace_builder *builder);
