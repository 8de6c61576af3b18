/* Adds to a snapshot how each process with NCCL is set up. */
#include "backends/observer.h"
#include "backends/setup/survey.h"

struct setup_log {
	pid_t pid;
	bool is_read;
	struct setup_survey survey;
};

static void *start(const struct process *process)
{
	vec_for_each (module, &process->modules) {
		if (module->image->library->type->has_ranks) {
			struct setup_log *log = xcalloc(1, sizeof(*log));

			log->pid = process->pid;
			return log;
		}
	}
	return NULL;
}

static void finish(void *data, bool moved)
{
	struct setup_log *log = data;

	survey_settings(log->pid, &log->survey);
	survey_network(log->pid, &log->survey);
	if (!moved)
		survey_descriptors(log->pid, &log->survey);
	log->is_read = true;
}

static void glance(void *log)
{
	finish(log, true);
}

static void describe(void *data, struct process_state *state)
{
	struct setup_log *log = data;
	bool is_connecting = false;

	vec_for_each (comm, &state->comms)
		is_connecting |= comm->phase == PHASE_INITIALIZING || comm->connecting.len;
	if (log->is_read)
		survey_describe(&log->survey, is_connecting, &state->setup);
}

static void free_log(void *data)
{
	struct setup_log *log = data;

	survey_free(&log->survey);
	free(log);
}

const struct observer setup_observer = {
	.start = start, .finish = finish, .glance = glance, .describe = describe, .free = free_log
};
