/* `ncclbpf diagnose`: why a job is stuck, on this node or over snapshots from many. */
#include "analysis/incidents/incidents.h"
#include "backends/nccl/watch.h"
#include "base/log.h"
#include "base/progress.h"
#include "commands/commands.h"
#include "commands/html_file.h"
#include "commands/snapshot_input.h"
#include "views/html/html.h"
#include "views/summary.h"
#include <string.h>

enum { PROBLEMS_SHOWN = 10 };
enum { OPTION_HTML = 0x100 };

struct diagnose_options {
	struct target target;
	uint64_t wait_ns;
	bool wait_given, json;
	struct html_file html;
	path_list files;
};

static const struct argp_option options[] = {
	{ "wait", 'w', "SECONDS", 0, "Watch for this long, or until everything has moved (10)", 0 },
	OPTION_SYNONYM("duration", 'd'),
	{ "json", 'j', NULL, 0, "Print JSON lines", 0 },
	HTML_OPTION(OPTION_HTML),
	{ 0 },
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct diagnose_options *chosen = state->input;

	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = &chosen->target;
		return 0;
	case 'w':
	case 'd':
		chosen->wait_ns = parse_duration("--wait", value, NS_PER_SEC, 0,
						 MAX_WAIT_SECONDS * NS_PER_SEC);
		chosen->wait_given = true;
		return 0;
	case 'j':
		chosen->json = true;
		return 0;
	case OPTION_HTML:
		chosen->html.path = value;
		return 0;
	case ARGP_KEY_ARG:
		*vec_push(&chosen->files) = value;
		return 0;
	case ARGP_KEY_END:
		refuse_target_with_files("diagnose", &chosen->target, &chosen->files);
		if (chosen->files.len && chosen->wait_given)
			log_warning(
				"--wait has no effect on snapshots that were already taken; give it to `ncclbpf snapshot`");
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static const struct argp argp = {
	.options = options,
	.parser = parse_option,
	.args_doc = "[FILE|DIR...]",
	.doc = "Say why a job is stuck and name the rank at fault: on this node, or over the output of `ncclbpf snapshot` from many (- is standard input). Given the folder of `serve --record`, it says why each job hung or died, the latest first. Exits 3 when it finds a fault."
	       "\vExamples:\n"
	       "  sudo ncclbpf diagnose\n"
	       "  sudo ncclbpf diagnose --html hang.html\n"
	       "  sudo ncclbpf diagnose --job 8812 /var/lib/ncclbpf\n"
	       "  " ON_EVERY_NODE "ncclbpf snapshot 2>&1 | ncclbpf diagnose -\n"
	       "  pdsh -w 'n[1-64]' sudo ncclbpf snapshot 2>&1 | ncclbpf diagnose -",
	.children = (const struct argp_child[]){ { .argp = &target_argp }, { 0 } },
};

static size_t report_gaps(const struct fleet *fleet)
{
	size_t shown = 0, gaps = 0;

	vec_for_each (run, &fleet->runs) {
		vec_for_each (process, &(*run)->processes) {
			const struct process_state *state = &(*process)->state;

			if (state->problem.text && shown++ < PROBLEMS_SHOWN)
				log_warning("pid %d on %s: %s", state->pid, run_host(*run),
					    state->problem.text);
		}
	}
	if (shown > PROBLEMS_SHOWN)
		log_warning("%zu more processes were not seen in full", shown - PROBLEMS_SHOWN);
	vec_for_each (snapshot, &fleet->runs) {
		if (!(*snapshot)->complete && gaps++ < PROBLEMS_SHOWN)
			log_warning(
				"the snapshot of %s is incomplete: some of its records are not in the input",
				(*snapshot)->host ?: "a host");
	}
	vec_for_each (file, &fleet->recorded) {
		const struct recording *recording = (*file)->recording;

		if ((!recording_is_whole(recording) ||
		     (recording->has_snapshot && !(*file)->complete)) &&
		    gaps++ < PROBLEMS_SHOWN)
			log_warning(
				"a recorded file of %s is cut short: some of its records are not in the input",
				(*file)->host ?: "a host");
	}
	if (gaps > PROBLEMS_SHOWN)
		log_warning("%zu more snapshots are incomplete", gaps - PROBLEMS_SHOWN);
	return gaps;
}

static int judge_and_print(const struct fleet *fleet, const struct input *input,
			   struct diagnose_options *chosen)
{
	finding_list verdicts = { 0 };
	size_t incomplete = report_gaps(fleet);
	bool any_fault = false, json = chosen->json;

	find_verdicts(fleet, &verdicts);
	progress_end();
	vec_for_each (verdict, &verdicts) {
		any_fault |= verdict->fault;
		if (json) {
			struct json *record = json_record("verdict");

			finding_put_json(record, verdict, verdict->hang.wall_ns);
			json_print_record(stdout, record);
			continue;
		}
		if (verdict != verdicts.items)
			putchar('\n');
		print_verdict(stdout, verdict);
	}
	if (json && !fleet->local) {
		struct json *record = json_record("input");

		json_put_int(record, "snapshots", fleet->runs.len);
		if (fleet->recorded.len)
			json_put_int(record, "recorded_files", fleet->recorded.len);
		json_put_int(record, "incomplete_snapshots", incomplete);
		input_put_json(record, input);
		json_print_record(stdout, record);
	}
	int status = any_fault				 ? EXIT_FAULT
		     : verdicts.items[0].hang.ranks_seen ? EXIT_OK
							 : EXIT_ERROR;
	if (chosen->html.path &&
	    !html_file_write(&chosen->html, html_of_verdicts(fleet, input, &verdicts)))
		status = EXIT_ERROR;
	findings_free(&verdicts);
	return status;
}

static bool read_node(const struct diagnose_options *chosen, struct fleet *fleet)
{
	return require_privileges("diagnose") && !target_check(&chosen->target) &&
	       load_this_node(&chosen->target,
			      watch_with_progress(&chosen->target, chosen->wait_ns), fleet);
}

int command_diagnose(int argc, char **argv)
{
	struct diagnose_options chosen = { .wait_ns = DEFAULT_WAIT_SECONDS * NS_PER_SEC };
	/* It is left to the exit: freeing a large one would take a tenth of the time. */
	static struct fleet fleet = { .kind = RUN_OF_SNAPSHOT };
	struct input input = fleet_input(&fleet);
	int status = EXIT_ERROR;
	bool all_read = true;

	parse_arguments(&argp, argc, argv, &chosen);
	if (html_file_check(&chosen.html) &&
	    (chosen.files.len
		     ? load_files(&chosen.files, chosen.target.job, &input, &fleet, &all_read)
		     : read_node(&chosen, &fleet)))
		status = judge_and_print(&fleet, &input, &chosen);
	input_free(&input);
	vec_free(&chosen.files);
	vec_free(&chosen.target.pids);
	return finish_output(stdout, "standard output",
			     status == EXIT_OK && !all_read ? EXIT_ERROR : status);
}
