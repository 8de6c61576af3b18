/* `ncclbpf counters list`: every counter that -e can name. */
#include "base/json.h"
#include "commands/commands.h"

struct counters_options {
	struct selection selection;
	bool json;
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct counters_options *options = state->input;

	if (key == 'j')
		options->json = true;
	else if (key == ARGP_KEY_ARG)
		parse_counters(&options->selection, value);
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}

static void print_counter(const struct counter *counter, bool json)
{
	if (!json) {
		printf("%-29s %-8s %s\n", counter->name, unit_name(counter->unit),
		       counter->meaning);
		return;
	}

	struct json *record = json_record("counter-info");
	json_put_text(record, "name", counter->name);
	json_put_text(record, "unit", unit_name(counter->unit));
	json_put_text(record, "description", counter->meaning);
	json_print_record(stdout, record);
}

int command_counters_list(int argc, char **argv)
{
	static const struct argp_option option_list[] = {
		{ "json", 'j', NULL, 0, "Print JSON, one object a line", 0 },
		{ 0 },
	};
	static const struct argp argp = {
		.options = option_list,
		.parser = parse_option,
		.args_doc = "[NAME...]",
		.doc = "List the counters, or those that match a name or glob."
		       "\vExample:\n  ncclbpf counters list 'proxy.*'",
	};
	struct counters_options options = { 0 };

	parse_arguments(&argp, argc, argv, &options);
	for_each_row_type (type) {
		for_each_counter (counter, type) {
			if (selection_has(&options.selection, counter))
				print_counter(counter, options.json);
		}
	}
	vec_free(&options.selection.named);
	return finish_output(stdout, "standard output", EXIT_OK);
}
