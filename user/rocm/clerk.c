/* The clerk: a profiler's thread for whatever can block or take long, with the lock released. */
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "definitions/definitions.h"
#include "rocm/profiler.h"
#include <string.h>

enum { MAX_ENVIRONMENT = 8 << 20, MAX_ERRORS_SHOWN = 3 };

struct clerk {
	struct profiler *profiler;
	struct text checked; /* the latest, since rocprofv3 loads what its environment has */
};

/* `rocprofv3 -E FILE` leaves the file's text there, which is all that a late tracer can find. */
static struct text read_environment(pid_t pid)
{
	static const char variable[] = "ROCPROF_EXTRA_COUNTERS_CONTENTS=";
	char *all = xcalloc(MAX_ENVIRONMENT, 1);
	ssize_t length = file_read(all, MAX_ENVIRONMENT, "/proc/%d/environ", pid);
	struct text text = { 0 };

	for (char *entry = all; !text.bytes && entry < all + MAX(length, 0);
	     entry += strlen(entry) + 1) {
		if (strncmp(entry, variable, strlen(variable)) != 0 || !entry[strlen(variable)])
			continue;
		text.bytes = xstrdup(entry + strlen(variable));
		text.length = strlen(text.bytes);
	}
	free(all);
	return text;
}

static void report_errors(struct profiler *profiler, const struct definitions *set)
{
	size_t shown = 0;

	vec_for_each (diagnostic, &set->diagnostics) {
		if (!(*diagnostic)->is_error || shown == MAX_ERRORS_SHOWN)
			continue;
		char *text = diagnostic_text(*diagnostic);
		profiler_warn(
			profiler,
			"its extra counters are not valid, so its profiler may collect nothing: %s",
			text);
		free(text);
		shown++;
	}
	if (set->errors > shown)
		profiler_warn(
			profiler,
			"its extra counters have %zu more error%s; `ncclbpf counters check FILE` lists all",
			set->errors - shown, plural(set->errors - shown));
}

/* Takes the text over. The SDK accepts any, and reads it only when counters are first used. */
static void check(struct clerk *clerk, struct text text, const char *origin)
{
	struct profiler *profiler = clerk->profiler;
	struct text last = clerk->checked;

	clerk->checked = text;
	if (!last.bytes || last.length != text.length ||
	    memcmp(last.bytes, text.bytes, text.length) != 0) {
		struct definitions_source source = { origin, text.bytes, text.length };
		struct definitions_options options = {
			.base = text.replaces ? NULL : profiler->tracer->options.base,
			.complete = text.replaces
		};

		pthread_mutex_unlock(&profiler->tracer->lock);
		struct definitions *set = definitions_load(&source, 1, options);
		pthread_mutex_lock(&profiler->tracer->lock);
		report_errors(profiler, set);
		definitions_free(set);
	}
	free(last.bytes);
}

static void check_environment(struct clerk *clerk)
{
	struct profiler *profiler = clerk->profiler;

	pthread_mutex_unlock(&profiler->tracer->lock);
	struct text text = read_environment(profiler->pid);
	pthread_mutex_lock(&profiler->tracer->lock);
	if (text.bytes)
		check(clerk, text, "ROCPROF_EXTRA_COUNTERS_CONTENTS");
}

/* Does the most urgent thing. False if there was nothing to do. */
static bool work(struct clerk *clerk)
{
	struct profiler *profiler = clerk->profiler;
	struct text text = profiler->unchecked;

	for (size_t i = 0; i < profiler->callbacks.len; i++) {
		if (profiler->callbacks.items[i].state == CALLBACK_WANTED) {
			callback_probe(profiler, i);
			return true;
		}
	}
	vec_for_each (remark, &profiler->remarks) {
		const char *words = remark->text;

		if (!remark->to_warn)
			continue;
		remark->to_warn = false;
		pthread_mutex_unlock(&profiler->tracer->lock);
		log_warning("pid %d: %s", profiler->pid, words);
		pthread_mutex_lock(&profiler->tracer->lock);
		return true;
	}
	if (!text.bytes)
		return false;
	profiler->unchecked = (struct text){ 0 };
	check(clerk, text, "load_counter_definition");
	return true;
}

void clerk_run(void *data)
{
	struct clerk clerk = { .profiler = data };
	struct profiler *profiler = data;
	struct tracer *tracer = profiler->tracer;

	pthread_mutex_lock(&tracer->lock);
	callback_probe_rocprofv3(profiler);
	check_environment(&clerk);
	for (;;) {
		while (work(&clerk))
			;
		profiler->clerk_idle = true;
		if (!profiler->lead)
			break;
		pthread_cond_wait(&profiler->wake_clerk, &tracer->lock);
	}
	profiler_release(profiler);
	pthread_mutex_unlock(&tracer->lock);
	free(clerk.checked.bytes);
}
