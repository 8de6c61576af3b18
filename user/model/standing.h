/* Whether a rank's process moves, and which job of the whole cluster it belongs to. */
#pragma once
#include "model/job.h"
#include "model/rank.h"

enum { JOB_KEY_SIZE = 96 };

struct standing {
	struct rank_id who; /* by the communicator that stands for its job */
	struct job job;
	/* The same on every host of the job: its name, unless that is one pod's or it has none. */
	char job_key[JOB_KEY_SIZE];
	uint64_t still_ns; /* since it last moved, or was first seen */
	bool is_waiting;   /* for other ranks, as far as this host can tell */
};

typedef VEC(struct standing) standing_list;
