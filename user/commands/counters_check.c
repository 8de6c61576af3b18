/* `ncclbpf counters check`: validates files of ROCm counter definitions, each by itself. */
#include "backends/rocm/definitions/definitions.h"
#include "base/log.h"
#include "base/text.h"
#include "commands/commands.h"
#include <sys/stat.h>

enum { OPTION_BASE = 0x100, OPTION_NO_BASE, OPTION_STRICT };

struct check_options {
	VEC(const char *) files;
	char *base_path;
	bool no_base, strict, json;
	struct definitions *base;
};

static const struct argp_option options[] = {
	{ "base", OPTION_BASE, "FILE", 0,
	  "ROCm's built-in definitions (default: those of the installed ROCm)", 0 },
	{ "no-base", OPTION_NO_BASE, NULL, 0, "Check without any built-in definitions", 0 },
	{ "strict", OPTION_STRICT, NULL, 0, "Make warnings errors", 0 },
	{ "json", 'j', NULL, 0, "Print JSON lines", 0 },
	{ 0 },
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct check_options *check = state->input;

	switch (key) {
	case OPTION_BASE:
		free(check->base_path);
		check->base_path = xstrdup(value);
		return 0;
	case OPTION_NO_BASE:
		check->no_base = true;
		return 0;
	case OPTION_STRICT:
		check->strict = true;
		return 0;
	case 'j':
		check->json = true;
		return 0;
	case ARGP_KEY_ARG:
		*vec_push(&check->files) = value;
		return 0;
	case ARGP_KEY_END:
		if (!check->files.len)
			usage_error(
				"counters check: no file is named; write `counters check FILE...`");
		if (check->no_base && check->base_path)
			usage_error("counters check: --base and --no-base conflict; give one");
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static const struct argp argp = {
	.options = options,
	.parser = parse_option,
	.args_doc = "FILE...",
	.doc = "Validate ROCm counter definitions, such as a file for `rocprofv3 -E`. "
	       "Needs no root, GPU or ROCm.\v"
	       "Each FILE is checked by itself; - is standard input. "
	       "The exit status is 1 if any has an error.",
};

static bool is_same_file(const char *a, const char *b)
{
	struct stat first, second;

	return !stat(a, &first) && !stat(b, &second) && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

static void print_text(const char *file, const struct definitions *set)
{
	char *name = text_clean(file);

	vec_for_each (diagnostic, &set->diagnostics) {
		char *text = diagnostic_text(*diagnostic);

		puts(text);
		free(text);
	}
	printf("%s: %zu valid counter%s", name, set->counters.len - set->skipped,
	       plural(set->counters.len - set->skipped));
	if (set->skipped)
		printf(", %zu not valid", set->skipped);
	printf(", %zu error%s, %zu warning%s\n", set->errors, plural(set->errors), set->warnings,
	       plural(set->warnings));
	free(name);
}

static void print_json(const char *file, const struct definitions *set, const char *base_path)
{
	struct json *record = json_record("definitions");

	vec_for_each (diagnostic, &set->diagnostics)
		json_print_record(stdout, diagnostic_record(*diagnostic));
	json_put_text(record, "file", file);
	json_put_text(record, "base", base_path);
	json_put_int(record, "valid", set->counters.len - set->skipped);
	json_begin_array(record, "skipped");
	vec_for_each (counter, &set->counters) {
		if (!(*counter)->skipped)
			continue;
		json_begin_object(record, NULL);
		json_put_text(record, "name", (*counter)->name);
		json_put_text(record, "reason", (*counter)->skipped);
		json_end(record);
	}
	json_end(record);
	json_put_int(record, "errors", set->errors);
	json_put_int(record, "warnings", set->warnings);
	json_print_record(stdout, record);
}

static bool check_file(const struct check_options *check, const char *file)
{
	/* Against itself, every built-in counter would be a duplicate. */
	bool is_base = check->base_path && is_same_file(file, check->base_path);
	struct definitions_options how = { is_base ? NULL : check->base, is_base, check->strict };
	struct definitions *set =
		definitions_load(&(struct definitions_source){ .name = file }, 1, how);
	bool passed = !set->errors;

	if (check->json)
		print_json(file, set, check->base_path);
	else
		print_text(file, set);
	definitions_free(set);
	return passed;
}

int command_counters_check(int argc, char **argv)
{
	struct check_options check = { 0 };
	int status = EXIT_OK;

	parse_arguments(&argp, argc, argv, &check);
	if (!check.base_path && !check.no_base)
		check.base_path = definitions_installed_path();
	if (check.base_path && !(check.base = definitions_load_base(check.base_path))) {
		status = EXIT_ERROR;
		goto out;
	}
	vec_for_each (file, &check.files)
		if (!check_file(&check, *file))
			status = EXIT_ERROR;
	if (!check.base && !check.no_base && !check.json)
		puts("note: names, blocks and dimensions were not checked against ROCm's built-in counters, as no "
		     "ROCm is installed; name its counter_defs.yaml with --base");
	status = finish_output(stdout, "standard output", status);
out:
	definitions_free(check.base);
	free(check.base_path);
	vec_free(&check.files);
	return status;
}
