/* `ncclbpf report`: one summary from the `attach -j` output of many nodes. */
#include "views/report.h"
#include "base/log.h"
#include "base/progress.h"
#include "commands/commands.h"
#include "commands/html_file.h"
#include "records/records.h"
#include "views/html/html.h"

typedef VEC(const char *) path_list;

struct report_options {
	struct selection selection;
	const char *job, *baseline_job;
	bool json;
	struct html_file html;
	path_list files, baselines;
};

enum { OPTION_JOB = 0x100, OPTION_BASELINE, OPTION_BASELINE_JOB, OPTION_HTML };

static const struct argp_option option_list[] = {
	{ "event", 'e', "NAME,...", 0, "Show these totals in full; globs work", 0 },
	{ "job", OPTION_JOB, "ID", 0,
	  "Only this Slurm job or job.step, or the whole job of this pod or container", 0 },
	{ "baseline", OPTION_BASELINE, "PATH", 0,
	  "Compare with the earlier run in this file or folder; give it again for more files", 0 },
	{ "baseline-job", OPTION_BASELINE_JOB, "ID", 0, "As --job, for the baseline", 0 },
	{ "json", 'j', NULL, 0, "Print JSON, one object a line", 0 },
	HTML_OPTION(OPTION_HTML),
	{ 0 },
};

static const char help[] =
	"Merge the output of `ncclbpf attach -j` from many nodes (- is standard input): totals, the ranks that stand out, the step, stragglers, slow links and mismatches across hosts, and who is missing. Exits 3 when it finds a fault."
	"\vExamples:\n"
	"  " ON_EVERY_NODE "ncclbpf attach -d 10 -j 2>&1 | ncclbpf report -\n"
	"  pdsh -f 64 -w 'n[1-64]' sudo ncclbpf attach -d 10 -j 2>&1 | ncclbpf report -\n"
	"  ncclbpf report --baseline tuesday/ today/\n"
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
	case OPTION_BASELINE:
		*vec_push(&options->baselines) = value;
		return 0;
	case OPTION_BASELINE_JOB:
		options->baseline_job = value;
		return 0;
	case ARGP_KEY_END:
		if (options->baseline_job && !options->baselines.len)
			usage_error(
				"--baseline-job chooses within a baseline; give that with --baseline");
		return 0;
	case 'j':
		options->json = true;
		return 0;
	case OPTION_HTML:
		options->html.path = value;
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

/* The traces in some files, merged. */
struct merged_run {
	struct fleet fleet;
	struct input input;
	struct report report;
	bool all_read; /* a file that cannot be read costs only its own hosts, and the exit status
			*/
};

/* False, after saying why, if there is nothing to show. */
static bool merge(struct merged_run *run, const path_list *paths, const char *job)
{
	run->fleet.kind = RUN_OF_TRACE;
	run->input = fleet_input(&run->fleet);
	run->all_read = true;
	progress_read();
	vec_for_each (path, paths)
		run->all_read &= !input_read(&run->input, *path);
	fleet_input_finish(&run->input);
	if (!run->all_read && !run->input.records)
		return false;
	progress_wait("merging", 0);
	fleet_finish(&run->fleet, job);

	int error = report_make(&run->report, &run->fleet);
	progress_end();
	input_report(&run->input);
	if (error)
		log_error(
			"cannot add up the input: a total is past 2^62, which is 146 years of thread time; merge fewer nodes or shorter runs");
	else if (!run->report.hosts)
		explain_nothing(&run->fleet, &run->report, job);
	return !error && run->report.hosts;
}

static bool compare(struct comparison *comparison, struct merged_run *baseline,
		    const struct merged_run *run, const struct report_options *options)
{
	if (!merge(baseline, &options->baselines, options->baseline_job)) {
		log_error("cannot compare with %s: the baseline gives no run",
			  options->baselines.items[0]);
		return false;
	}

	char *refusal = comparison_make(
		comparison, (struct compared_run){ &baseline->report, .fleet = &baseline->fleet },
		(struct compared_run){ &run->report, .fleet = &run->fleet });
	bool are_alike = !refusal;
	if (refusal)
		log_error("cannot compare with %s: %s", options->baselines.items[0], refusal);
	free(refusal);
	return are_alike;
}

static int print(const struct merged_run *run, const struct comparison *comparison,
		 struct report_options *options)
{
	const struct report *report = &run->report;

	(options->json ? report_print_json : report_print_text)(stdout, report, comparison,
								&run->input, &options->selection);
	if (options->html.path &&
	    !html_file_write(&options->html, html_of_report(report, comparison, &run->input)))
		return EXIT_ERROR;
	return report->findings.len && report->findings.items[0].fault ? EXIT_FAULT : EXIT_OK;
}

int command_report(int argc, char **argv)
{
	static const struct argp argp = { .options = option_list,
					  .parser = parse_option,
					  .args_doc = "FILE|DIR...",
					  .doc = help };
	struct report_options options = { 0 };
	/* These are left to the exit: freeing large ones would take a tenth of the time. */
	static struct merged_run run, baseline = { .all_read = true };
	struct comparison comparison = { 0 };
	int status = EXIT_ERROR;

	parse_arguments(&argp, argc, argv, &options);
	if (html_file_check(&options.html) && merge(&run, &options.files, options.job) &&
	    (!options.baselines.len || compare(&comparison, &baseline, &run, &options)))
		status = print(&run, options.baselines.len ? &comparison : NULL, &options);
	if (status == EXIT_OK && !(run.all_read && baseline.all_read))
		status = EXIT_ERROR;
	comparison_free(&comparison);
	vec_free(&options.files);
	vec_free(&options.baselines);
	vec_free(&options.selection.named);
	return finish_output(stdout, "standard output", status);
}
