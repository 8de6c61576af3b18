#include "recorder/last_stack.h"
#include "backends/python/interpreter.h"
#include "base/task.h"
#include "model/whereabouts.h"

/* Each process gets one part in this of a core. Its mappings are read for one sample in a few. */
enum { SAMPLE_SHARE = 12000, SAMPLES_PER_MAPPING = 16 };

static const uint64_t PERIOD_NS = 5 * NS_PER_SEC;
/* A rank that has just stopped may be about to die, so its sample may run ahead of that share. */
static const uint64_t STOPPED_NS = 700 * NS_PER_MS, BURST_NS = 90 * NS_PER_SEC;

struct python_sample {
	pid_t pid;
	struct address_space space;
	unsigned count;
	bool lacks_python, is_abandoned;
	struct call_stack *stack; /* or NULL */
	uint64_t time_ns, cost_ns;
};

static void take_sample(void *data)
{
	struct python_sample *sample = data;
	thread_stack_list threads = { 0 };
	uint64_t start_ns = cpu_ns();
	struct note problem;

	if (sample->count++ % SAMPLES_PER_MAPPING == 0) {
		struct address_space space;

		/* Those of a process that is dying are empty, and the old ones say where it
		 * crashed. */
		if (!address_space_read(&space, sample->pid) && space.code.len) {
			address_space_free(&sample->space);
			sample->space = space;
			sample->lacks_python = false;
		} else {
			address_space_free(&space);
		}
	}
	if (!sample->lacks_python && sample->space.code.len) {
		struct interpreter *interpreter = interpreter_open(&sample->space, &problem);

		sample->lacks_python = !interpreter;
		if (interpreter)
			problem = interpreter_threads(interpreter, &threads);
		note_free(&problem);
		interpreter_close(interpreter);
	}

	const struct thread_stack *thread = thread_stacks_find(&threads, sample->pid);
	sample->stack = thread ? call_stack_share(thread->python) : NULL;
	thread_stacks_free(&threads);
	sample->time_ns = now_ns();
	sample->cost_ns = cpu_ns() - start_ns;
}

static void free_sample(void *data)
{
	struct python_sample *sample = data;

	if (!sample)
		return;
	call_stack_release(sample->stack);
	address_space_free(&sample->space);
	free(sample);
}

/* A finished task leaves its sample to the sampler, and one that was given up frees it. */
static void dispose(void *data)
{
	struct python_sample *sample = data;

	if (sample->is_abandoned)
		free_sample(sample);
}

static bool is_due(const struct stack_sampler *sampler, const struct rank_progress *progress,
		   uint64_t now)
{
	if (progress->moved_ns && now >= progress->moved_ns + STOPPED_NS &&
	    sampler->taken_ns < progress->moved_ns + STOPPED_NS)
		return sampler->paid_ns <= now + BURST_NS;
	return sampler->paid_ns <= now && now >= sampler->taken_ns + PERIOD_NS;
}

void stack_sampler_step(struct stack_sampler *sampler, struct rank_history *history, uint64_t now)
{
	struct python_sample *sample = sampler->sample;

	if (sampler->task && task_wait(sampler->task, 0)) {
		task_release(sampler->task);
		sampler->task = NULL;
		/* The first also finds the interpreter, which says nothing of the next one's cost.
		 */
		sampler->paid_ns = MAX(sampler->paid_ns, now) +
				   MIN(SAMPLE_SHARE * sample->cost_ns, BURST_NS / 3);
		if (sample->stack) {
			call_stack_release(history->thread.python);
			history->thread =
				(struct thread_stack){ sample->pid, .python = sample->stack };
			history->stack_ns = sample->time_ns;
			sample->stack = NULL;
		}
	}
	if (sampler->task || history->end.time_ns || !history->progress.is_traced ||
	    !history->progress.comm.size || !is_due(sampler, &history->progress, now))
		return;
	sampler->sample = sample ?: xcalloc(1, sizeof(*sample));
	sampler->sample->pid = history->progress.pid;
	sampler->taken_ns = now;
	sampler->task = task_start(take_sample, dispose, sampler->sample);
}

const char *stack_sampler_module(const struct stack_sampler *sampler, uint64_t address)
{
	const struct code_range *code = sampler->sample && !sampler->task
						? code_range_at(&sampler->sample->space, address)
						: NULL;

	return code ? code->name : "";
}

void stack_sampler_free(struct stack_sampler *sampler)
{
	if (sampler->task) {
		sampler->sample->is_abandoned = true;
		task_release(sampler->task);
	} else {
		free_sample(sampler->sample);
	}
}
