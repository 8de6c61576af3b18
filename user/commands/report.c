/* `ncclbpf report`: one summary from the `attach -j` output of many nodes. */
#include "views/report.h"
#include "base/log.h"
#include "base/progress.h"
#include "commands/commands.h"
#include "records/records.h"

struct report_options {
	struct selection selection;
	const char *job;
	bool json;
	VEC(const char *) files;
};

enum { OPTION_JOB = 0x100 };

static const struct argp_option option_list[] = {
	{ "event", 'e', "NAME,...", 0, "Show these totals in full; globs work", 0 },
	{ "job", OPTION_JOB, "ID", 0,
	  "Only this Slurm job or job.step, or the whole job of this pod or container", 0 },
	{ "json", 'j', NULL, 0, "Print JSON, one object a line", 0 },
	{ 0 },
};

static const char help[] =
	"Merge the output of `ncclbpf attach -j` from many nodes (- is standard input): totals, the ranks that stand out, stragglers and mismatches across hosts, and who is missing. Exits 3 when it finds a fault."
	"\vExamples:\n"
	"  " ON_EVERY_NODE "ncclbpf attach -d 10 -j 2>&1 | ncclbpf report -\n"
	"  pdsh -f 64 -w 'n[1-64]' sudo ncclbpf attach -d 10 -j 2>&1 | ncclbpf report -\n"
	"  ncclbpf report --job 8812 -e 'net.*' nodes/*.json";

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct report_options *options = state->input;

	switch (key) {
	case 'e':
		parse_counters(&options->selection, value);
		return 0;
	case OPTION_JOB:
		options->job = value;
		return 0;
	case 'j':
		options->json = true;
		return 0;
	case ARGP_KEY_ARG:
		*vec_push(&options->files) = value;
		return 0;
	case ARGP_KEY_NO_ARGS:
		usage_error(
			"no file is named; give the output of `ncclbpf attach -j`, or - for standard input");
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static void explain_nothing(const struct fleet *fleet, const struct report *report, const char *job)
{
	if (fleet->runs.len && job)
		log_error(
			"no process in the input belongs to job '%s'; without --job, the heading names the jobs",
			job);
	else if (report->incomplete.len)
		log_error(
			"the output of %s ends before its totals, which attach prints last; end attach with -d, Ctrl-C or SIGTERM, not SIGKILL",
			report->incomplete.items[0]);
	else if (fleet->has_other_runs)
		log_error("the input holds snapshots; give those to `ncclbpf diagnose`");
	else if (fleet->has_reports)
		log_error(
			"the input is itself a report; give the nodes' output of `ncclbpf attach -j`");
	else
		log_error(
			"no run in the input; give it the output of `ncclbpf attach -j`, one record a line (jq needs -c)");
}

static int merge(const struct report_options *options, struct fleet *fleet, struct input *input)
{
	struct report report;
	int status = EXIT_ERROR;

	progress_wait("merging", 0);
	fleet_input_finish(input);
	fleet_finish(fleet, options->job);
	int error = report_make(&report, fleet);
	progress_end();
	input_report(input);
	if (error) {
		log_error(
			"cannot add up the input: a total is past 2^62, which is 146 years of thread time; merge fewer nodes or shorter runs");
	} else if (!report.hosts) {
		explain_nothing(fleet, &report, options->job);
	} else {
		(options->json ? report_print_json : report_print_text)(stdout, &report, input,
									&options->selection);
		status = report.findings.len && report.findings.items[0].fault ? EXIT_FAULT
									       : EXIT_OK;
	}
	report_free(&report);
	return status;
}

int command_report(int argc, char **argv)
{
	static const struct argp argp = { .options = option_list,
					  .parser = parse_option,
					  .args_doc = "FILE|DIR...",
					  .doc = help };
	struct report_options options = { 0 };
	struct fleet fleet = { .kind = RUN_OF_TRACE };
	struct input input = fleet_input(&fleet);
	bool all_read = true;

	parse_arguments(&argp, argc, argv, &options);
	progress_read();
	/* A file that cannot be read costs only its own hosts, and the exit status. */
	vec_for_each (path, &options.files)
		all_read &= !input_read(&input, *path);
	int status = all_read || input.records ? merge(&options, &fleet, &input) : EXIT_ERROR;

	fleet_free(&fleet);
	input_free(&input);
	vec_free(&options.files);
	vec_free(&options.selection.named);
	return finish_output(stdout, "standard output",
			     status == EXIT_OK && !all_read ? EXIT_ERROR : status);
}
