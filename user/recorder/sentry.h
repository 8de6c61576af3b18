/*
 * The sentry watches the progress of the tracer's jobs, on a thread of its own. When one stands
 * still it takes a snapshot, logs the verdict and runs the hook. With a folder it is the recorder,
 * which keeps those snapshots, and how each rank ends. docs/recorder.md describes it.
 */
#pragma once
#include "model/standing.h"
#include "recorder/store.h"
#include "trace/tracer.h"

struct sentry_options {
	uint64_t after_ns;  /* for how long a job must stand still; 0 for never */
	const char *folder; /* or NULL */
	struct store_limits limits;
	const char *command; /* of --on-stuck, or NULL */
	uint64_t command_limit_ns;
	bool is_asked_for; /* by any of those; `attach` has no sentry otherwise */
};

struct sentry;

/* Before the tracer starts, whose options it sets. NULL after saying what failed. */
struct sentry *sentry_open(const struct sentry_options *options, struct tracer_options *tracing);
/* All that follow accept NULL. */
void sentry_start(struct sentry *sentry, struct tracer *tracer);
/* Appends one for each living rank. */
void sentry_read(struct sentry *sentry, standing_list *standings);
/* As store_backlog(); NOT_KNOWN without a folder. */
int64_t sentry_backlog(struct sentry *sentry);
/* Records what has happened up to now. False, after saying so, if some of that was lost. */
bool sentry_stop(struct sentry *sentry);
