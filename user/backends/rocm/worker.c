/* The worker: a profiler's thread for whatever can block or take long, with the lock released. */
#include "backends/rocm/definitions/definitions.h"
#include "backends/rocm/profiler.h"
#include "base/text.h"
#include <string.h>

enum { MAX_ERRORS_SHOWN = 3 };

struct worker {
	struct profiler *profiler;
	struct definitions_text
		checked; /* the latest, since rocprofv3 loads what its environment has */
};

/* `rocprofv3 -E FILE` leaves the file's text there, which is all that a late tracer can find. */
static struct definitions_text read_environment(pid_t pid)
{
	char *value;

	environment_read(pid, (const char *[]){ "ROCPROF_EXTRA_COUNTERS_CONTENTS" }, &value, 1);
	if (value && *value)
		return (struct definitions_text){ value, .length = strlen(value) };
	free(value);
	return (struct definitions_text){ 0 };
}

static void report_errors(struct profiler *profiler, const struct definitions *set)
{
	size_t shown = 0;

	vec_for_each (diagnostic, &set->diagnostics) {
		if (!(*diagnostic)->is_error || shown == MAX_ERRORS_SHOWN)
			continue;
		char *text = diagnostic_text(*diagnostic);
		profiler_warn(
			profiler, "definitions-invalid",
			"its extra counters are not valid, so its profiler may collect nothing: %s",
			text);
		free(text);
		shown++;
	}
	if (set->errors > shown)
		profiler_warn(
			profiler, "definitions-invalid",
			"its extra counters have %zu more error%s; `ncclbpf counters check FILE` lists all",
			set->errors - shown, plural(set->errors - shown));
}

/* Takes the text over. The SDK accepts any, and reads it only when counters are first used. */
static void check(struct worker *worker, struct definitions_text text, const char *origin)
{
	struct profiler *profiler = worker->profiler;
	struct definitions_text last = worker->checked;

	worker->checked = text;
	if (!last.bytes || last.length != text.length ||
	    memcmp(last.bytes, text.bytes, text.length) != 0) {
		struct definitions_source source = { origin, text.bytes, text.length };
		struct definitions_options options = { .base = text.replaces ? NULL
									     : rocm_settings.base,
						       .complete = text.replaces };

		tracer_unlock(profiler->tracer);
		struct definitions *set = definitions_load(&source, 1, options);
		tracer_lock(profiler->tracer);
		report_errors(profiler, set);
		definitions_free(set);
	}
	free(last.bytes);
}

static void check_environment(struct worker *worker)
{
	struct profiler *profiler = worker->profiler;

	tracer_unlock(profiler->tracer);
	struct definitions_text text = read_environment(profiler->pid);
	tracer_lock(profiler->tracer);
	if (text.bytes)
		check(worker, text, "ROCPROF_EXTRA_COUNTERS_CONTENTS");
}

/* Does the most urgent thing. False if there was nothing to do. */
static bool work(struct worker *worker)
{
	struct profiler *profiler = worker->profiler;
	struct definitions_text text = profiler->unchecked;

	for (size_t i = 0; i < profiler->callbacks.len; i++) {
		if (profiler->callbacks.items[i].state == CALLBACK_WANTED) {
			callback_probe(profiler, i);
			return true;
		}
	}

	if (!text.bytes)
		return false;
	profiler->unchecked = (struct definitions_text){ 0 };
	check(worker, text, "load_counter_definition");
	return true;
}

void worker_run(void *data)
{
	struct tracee *lead = data;
	struct profiler *profiler = part_of(lead)->profiler;
	struct worker worker = { .profiler = profiler };
	struct tracer *tracer = profiler->tracer;

	tracer_lock(tracer);
	callback_probe_rocprofv3(profiler);
	check_environment(&worker);
	for (;;) {
		while (work(&worker))
			;
		profiler->worker_idle = true;
		if (!profiler->lead)
			break;
		tracer_wait(tracer, &lead->wake_worker, UINT64_MAX);
	}

	tracer_unlock(tracer);
	free(worker.checked.bytes);
}
