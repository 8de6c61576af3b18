#include "commands/extra_counters.h"
#include "backends/rocm/rocm.h"
#include "base/log.h"
#include "base/text.h"
#include <string.h>

enum { OPTION_BASE = 0x400, OPTION_NO_BASE, OPTION_STRICT, OPTION_KEEP_GOING };

static const struct argp_option options[] = {
	{ "extra-counters", 'E', "FILE", 0,
	  "Check these definitions, and show their derived counters; may be repeated", 0 },
	{ "base", OPTION_BASE, "FILE", 0,
	  "ROCm's built-in definitions (default: those of the installed ROCm)", 0 },
	{ "no-base", OPTION_NO_BASE, NULL, 0, "Do without any built-in definitions", 0 },
	{ "strict", OPTION_STRICT, NULL, 0, "Make warnings about -E files errors", 0 },
	{ "keep-going", OPTION_KEEP_GOING, NULL, 0, "Skip the counters that have errors", 0 },
	{ 0 },
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct extra_counters *extra = state->input;

	switch (key) {
	case 'E':
		vec_push(&extra->files)->name = value;
		break;
	case OPTION_BASE:
		extra->base_path = value;
		break;
	case OPTION_NO_BASE:
		extra->no_base = true;
		break;
	case OPTION_STRICT:
		extra->strict = true;
		break;
	case OPTION_KEEP_GOING:
		extra->keep_going = true;
		break;
	case ARGP_KEY_END:
		if (extra->no_base && extra->base_path)
			usage_error("--base and --no-base conflict; give one");
		if ((extra->strict || extra->keep_going) && !extra->files.len)
			usage_error("--strict and --keep-going are about -E FILE; name a file");
		break;
	default:
		return ARGP_ERR_UNKNOWN;
	}
	return 0;
}

const struct argp extra_counters_argp = { .options = options, .parser = parse_option };

/* False if there is a file that cannot serve. */
static bool load_base(struct extra_counters *extra)
{
	bool by_default = !extra->base_path && !extra->no_base && extra->files.len;
	char *installed = by_default ? definitions_installed_path() : NULL;
	const char *path = installed ? installed : extra->base_path;
	bool usable = !path || (extra->base = definitions_load_base(path));

	free(installed);
	return usable;
}

bool extra_counters_load(struct extra_counters *extra)
{
	if (!load_base(extra))
		return false;
	/* The installed ROCm need not be that of a job in a container. */
	rocm_settings.base = extra->base_path ? extra->base : NULL;
	if (!extra->files.len)
		return true;
	const struct definitions *set = rocm_settings.definitions = extra->definitions =
		definitions_load(extra->files.items, extra->files.len,
				 (struct definitions_options){ .base = extra->base,
							       .strict = extra->strict });

	bool unreadable = false;
	vec_for_each (diagnostic, &set->diagnostics) {
		char *text = diagnostic_text(*diagnostic);

		log_error("%s", text);
		free(text);
		unreadable |= !strcmp((*diagnostic)->code, "unreadable");
	}
	if (unreadable) /* a wrong path is no counter to skip */
		return false;
	if (set->errors && !extra->keep_going) {
		log_error(
			"attach: not started, for %zu error%s in the extra counters; mend the file, or go on with the valid ones with --keep-going",
			set->errors, plural(set->errors));
		return false;
	}
	note_list skipped = { 0 };
	extra_counters_explain(extra, &skipped);
	vec_for_each (note, &skipped)
		log_warning("%s", note->text);
	notes_free(&skipped);
	return true;
}

void extra_counters_explain(const struct extra_counters *extra, note_list *notes)
{
	const struct definitions *set = extra->definitions;

	if (!set)
		return;
	vec_for_each (diagnostic, &set->diagnostics) {
		if ((*diagnostic)->is_error && !(*diagnostic)->counter)
			NOTE(notes, 0, "counter-skipped",
			     "counters of %s may have been skipped: %s", (*diagnostic)->file,
			     (*diagnostic)->cause);
	}
	vec_for_each (counter, &set->counters) {
		if ((*counter)->skipped)
			NOTE(notes, 0, "counter-skipped", "the extra counter %s is skipped: %s",
			     (*counter)->name, (*counter)->skipped);
	}
}
