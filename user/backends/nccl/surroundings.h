/*
 * What surrounds a traced rank: its settings, read once, and the health of its adapters, read every
 * few seconds. A wedged device blocks such a read, so they run on a task of their own. `serve` has
 * no use for either. The tracer's lock guards this.
 */
#pragma once
#include "model/reading.h"

struct sampler;

struct surroundings {
	struct task *task;
	struct surroundings_query *query; /* the task's */
	char *network;			  /* NCCL's name for it, once that is known */
	struct settings *settings;	  /* NULL until they have been read */
	bool has_new_links;
	uint64_t due_ns;
};

/* Takes in a reading that has finished, and starts one if it is due. */
void surroundings_step(struct sampler *sampler);
/* Whether the settings are being read. */
bool surroundings_are_awaited(const struct surroundings *surroundings);
void surroundings_free(struct surroundings *surroundings);
