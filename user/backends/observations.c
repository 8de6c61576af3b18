#include "backends/observations.h"
#include "base/task.h"

struct observation {
	const struct observer *observer;
	void *log;
};

struct observations {
	VEC(struct observation) all;
	enum last_look_kind kind;
	struct task *last_look;
	pthread_mutex_t lock;		/* guards the next two */
	const struct observation *busy; /* that the last look is in */
	bool is_given_up;
};

struct observations *observations_start(const struct process *process, bool is_loader)
{
	struct observations *observations = xcalloc(1, sizeof(*observations));

	pthread_mutex_init(&observations->lock, NULL);
	for (const struct observer *const *each = observers; *each; each++) {
		void *(*start)(const struct process *) =
			is_loader ? (*each)->start_loader : (*each)->start;
		void *log = start ? start(process) : NULL;

		if (log)
			*vec_push(&observations->all) = (struct observation){ *each, log };
	}
	if (observations->all.len)
		return observations;
	observations_free(observations);
	return NULL;
}

void observations_read(struct observations *observations)
{
	if (!observations)
		return;
	vec_for_each (each, &observations->all) {
		if (each->observer->read)
			each->observer->read(each->log);
	}
}

bool observations_have_moved(const struct observations *observations)
{
	bool moved = false;

	if (!observations)
		return false;
	vec_for_each (each, &observations->all)
		moved |= each->observer->has_moved && each->observer->has_moved(each->log);
	return moved;
}

bool observations_have_standstill(const struct observations *observations)
{
	bool found = false;

	if (!observations)
		return false;
	vec_for_each (each, &observations->all)
		found |=
			each->observer->has_standstill && each->observer->has_standstill(each->log);
	return found;
}

/* False once the snapshot has gone on without the last look. */
static bool turn_to(struct observations *observations, const struct observation *next)
{
	pthread_mutex_lock(&observations->lock);
	bool goes_on = !observations->is_given_up;
	observations->busy = next;
	pthread_mutex_unlock(&observations->lock);
	return goes_on;
}

static void take_last_look(void *data)
{
	struct observations *observations = data;

	vec_for_each (each, &observations->all) {
		if (!turn_to(observations, each))
			break;
		if (observations->kind == LOOK_AT_A_GLANCE && each->observer->glance)
			each->observer->glance(each->log);
		else
			each->observer->finish(each->log, observations->kind == LOOK_BRIEFLY);
	}
	turn_to(observations, NULL);
}

static void dispose(void *observations)
{
	observations_free(observations);
}

void observations_finish(struct observations *observations, enum last_look_kind kind)
{
	if (!observations)
		return;
	observations->kind = kind;
	observations->last_look = task_start(take_last_look, dispose, observations);
}

void observations_end(struct observations *observations, uint64_t deadline_ns,
		      struct process_state *state)
{
	if (!observations)
		return;

	struct task *last_look = observations->last_look;
	bool is_done = last_look && task_wait(last_look, deadline_ns);

	pthread_mutex_lock(&observations->lock);
	const struct observation *busy = observations->busy;
	observations->is_given_up = true;
	pthread_mutex_unlock(&observations->lock);

	vec_for_each (each, &observations->all) {
		if (each != busy)
			each->observer->describe(each->log, state);
	}
	if (!is_done)
		NOTE(&state->stack_notes, state->pid, "look-unfinished", "the last look at it %s",
		     last_look ? "did not end in time; a file server or its memory may be blocked"
			       : "was left out, as no thread could be started");
	if (last_look)
		task_release(last_look);
	else
		observations_free(observations);
}

void observations_free(struct observations *observations)
{
	if (!observations)
		return;
	vec_for_each (each, &observations->all)
		each->observer->free(each->log);
	vec_free(&observations->all);
	pthread_mutex_destroy(&observations->lock);
	free(observations);
}
