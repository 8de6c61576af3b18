/* `ncclbpf counters list`: every counter that -e can name. */
#include "commands/commands.h"
#include "model/counters.h"

struct options {
	struct selection selection;
	bool json;
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct options *options = state->input;

	if (key == 'j')
		options->json = true;
	else if (key == ARGP_KEY_ARG)
		selection_add(&options->selection, value);
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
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
	struct options options = { 0 };

	parse_arguments(&argp, argc, argv, &options);
	for (const struct counter *counter = counters; counter < counters + counter_count;
	     counter++) {
		if (!selection_has(&options.selection, counter))
			continue;
		if (!options.json) {
			printf("%-29s %-8s %s\n", counter->name, unit_name(counter->unit),
			       counter->meaning);
			continue;
		}
		json_t *record = json_record("counter-info");
		json_put_text(record, "name", counter->name);
		json_put_text(record, "unit", unit_name(counter->unit));
		json_put_text(record, "description", counter->meaning);
		json_print_record(stdout, record);
	}
	return finish_output(stdout, "standard output", EXIT_OK);
}
