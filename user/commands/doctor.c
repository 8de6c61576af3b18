/* `ncclbpf doctor`: can this host trace, and what is the remedy if not. */
#include "commands/doctor/doctor.h"
#include "base/log.h"
#include "base/text.h"
#include "commands/commands.h"
#include "views/summary.h"

static const char *const outcome_names[] = { [OUTCOME_OK] = "ok",
					     [OUTCOME_WARNING] = "warning",
					     [OUTCOME_FAILED] = "failed",
					     [OUTCOME_SKIPPED] = "skipped" };

static void print_text(const char *name, const struct result *result)
{
	char *detail = text_clean(result->detail);

	print_wrapped(stdout, text_label(" %-8s %-11s ", outcome_names[result->outcome], name).text,
		      detail);
	if (result->remedy)
		print_wrapped(stdout, text_label("%22s", "").text, result->remedy);
	free(detail);
}

static void print_json(const char *name, const struct result *result)
{
	struct json *record = json_record("check");

	json_put_text(record, "host", host_name());
	json_put_text(record, "check", name);
	json_put_text(record, "status", outcome_names[result->outcome]);
	json_put_text(record, "detail", result->detail);
	json_put_text(record, "remedy", result->remedy);
	json_print_record(stdout, record);
}

static error_t parse_option(int key, UNUSED char *value, struct argp_state *state)
{
	bool *json = state->input;

	if (key == 'j')
		*json = true;
	else if (key == 'v')
		log_verbose = true;
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}

int command_doctor(int argc, char **argv)
{
	static const struct argp_option option_list[] = {
		{ "json", 'j', NULL, 0, "Print JSON, one object a check", 0 },
		{ "verbose", 'v', NULL, 0, "Show what libbpf and the verifier say", 0 },
		{ 0 },
	};
	static const struct argp argp = {
		.options = option_list,
		.parser = parse_option,
		.doc = "Check that this host can trace, by tracing ncclbpf itself, and give the remedy for each failure. No other process is touched. The exit status is 1 if a check fails."
		       "\vExamples:\n  sudo ncclbpf doctor\n  srun ncclbpf doctor -j",
	};
	struct result results[CHECK_COUNT];
	bool json = false, failed = false, warned = false;

	parse_arguments(&argp, argc, argv, &json);
	for (enum check_id id = 0; id < CHECK_COUNT; id++) {
		doctor_run(id, results);
		(json ? print_json : print_text)(checks[id].name, &results[id]);
		failed |= results[id].outcome == OUTCOME_FAILED;
		warned |= results[id].outcome == OUTCOME_WARNING;
	}
	if (!json)
		printf("\n %s\n", failed   ? "This host cannot trace until the failures are mended."
				  : warned ? "This host can trace, within the limits above."
					   : "This host can trace.");
	return finish_output(stdout, "standard output", failed ? EXIT_ERROR : EXIT_OK);
}
