/*
 * Turns what the tracer tells (windows, events and readings) into tracks. It only computes and
 * writes packets, so it is tested without a kernel.
 */
#pragma once
#include "timeline/packets.h"
#include "trace/tracer.h"

struct scene;

struct scene *scene_new(struct packets *packets);

void scene_window(struct scene *scene, const struct window_event *event);
/* Windows opened or closed from this time on without the scene being told. */
void scene_miss_windows(struct scene *scene, uint64_t time_ns);

/* A struct timeline_work, if its type says so. */
void scene_event(struct scene *scene, const struct timeline_event *event);

/*
 * A reading made at `time_ns` is taken in two steps, once the windows up to then have been given.
 * Before the events up to then, it tells who the processes are. After them, it tells of losses and
 * of threads that had no edge, and the windows that have closed are wound up.
 */
void scene_survey(struct scene *scene, const struct reading *reading);
void scene_settle(struct scene *scene, const struct reading *reading, uint64_t time_ns);

/* Ends every slice and frees the scene. */
void scene_finish(struct scene *scene);
