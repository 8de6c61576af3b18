/* `ncclbpf stacks`: where the ranks of a job are, with those in the same place merged. */
#include "views/stacks.h"
#include "analysis/incidents/incidents.h"
#include "backends/nccl/watch.h"
#include "base/log.h"
#include "base/progress.h"
#include "commands/commands.h"
#include "commands/snapshot_input.h"

struct stacks_options {
	struct target target;
	struct tree_options tree;
	bool json;
	path_list files;
};

static const struct argp_option options[] = {
	{ "all-threads", 'a', NULL, 0, "Show every thread, and not only each process's main one",
	  0 },
	{ "native", 'n', NULL, 0, "Also show the native frames that Python has called", 0 },
	{ "json", 'j', NULL, 0, "Print JSON lines", 0 },
	{ 0 },
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct stacks_options *chosen = state->input;

	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = &chosen->target;
		return 0;
	case 'a':
		chosen->tree.all_threads = true;
		return 0;
	case 'n':
		chosen->tree.native = true;
		return 0;
	case 'j':
		chosen->json = true;
		return 0;
	case ARGP_KEY_ARG:
		*vec_push(&chosen->files) = value;
		return 0;
	case ARGP_KEY_END:
		refuse_target_with_files("stacks", &chosen->target, &chosen->files);
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static const struct argp argp = {
	.options = options,
	.parser = parse_option,
	.args_doc = "[FILE...]",
	.doc = "Show the Python and native stacks of a job as a tree, with ranks that are in the same place merged: on this node, or from the output of `ncclbpf snapshot` (a folder is read with all that is below it; - is standard input). No thread is stopped. With -p, a process need not use NCCL."
	       "\vExamples:\n"
	       "  sudo ncclbpf stacks\n"
	       "  sudo ncclbpf stacks -p 8515 --all-threads --native\n"
	       "  " ON_EVERY_NODE "ncclbpf snapshot --wait 0 2>&1 | ncclbpf stacks -",
	.children = (const struct argp_child[]){ { .argp = &target_argp }, { 0 } },
};

static int merge_and_print(const struct fleet *fleet, const struct input *input,
			   const struct stacks_options *chosen)
{
	struct fleet recorded = { 0 };
	uint64_t time_ns = 0;
	size_t incidents = fleet->runs.len ? 0 : borrow_latest_incident(fleet, &recorded, &time_ns);

	progress_end();
	if (incidents > 1)
		log_status(
			"this is the latest of %zu incidents with snapshots, from %s; choose another with --job, or by its files",
			incidents, text_time(time_ns).text);

	size_t shown =
		print_stacks(stdout, incidents ? &recorded : fleet, &chosen->tree, chosen->json);
	vec_free(&recorded.runs);
	if (chosen->json && !fleet->local) {
		struct json *record = json_record("input");

		json_put_int(record, "snapshots", fleet->runs.len);
		input_put_json(record, input);
		json_print_record(stdout, record);
	}
	if (!fleet->runs.len && !incidents)
		log_error(
			"no job stood still in these records, so they have no snapshot; `ncclbpf diagnose` says how each ended");
	else if (!fleet->process_count)
		log_error("the snapshots have no process; take them on the nodes of the job");
	else if (!shown)
		log_error("no process has a stack; the output says why");
	return shown ? EXIT_OK : EXIT_ERROR;
}

static bool read_node(const struct stacks_options *chosen, struct fleet *fleet)
{
	progress_wait("taking stacks", 0);
	return require_privileges("stacks") && !target_check(&chosen->target) &&
	       load_this_node(&chosen->target,
			      watch_stacks(&chosen->target, chosen->tree.native ||
								    chosen->tree.all_threads ||
								    chosen->json),
			      fleet);
}

int command_stacks(int argc, char **argv)
{
	struct stacks_options chosen = { 0 };
	/* It is left to the exit: freeing a large one would take a tenth of the time. */
	static struct fleet fleet = { .kind = RUN_OF_SNAPSHOT };
	struct input input = fleet_input(&fleet);
	int status = EXIT_ERROR;
	bool all_read = true;

	parse_arguments(&argp, argc, argv, &chosen);
	chosen.target.any_program = chosen.target.pids.len;
	if (chosen.files.len
		    ? load_files(&chosen.files, chosen.target.job, &input, &fleet, &all_read)
		    : read_node(&chosen, &fleet))
		status = merge_and_print(&fleet, &input, &chosen);
	input_free(&input);
	vec_free(&chosen.files);
	vec_free(&chosen.target.pids);
	return finish_output(stdout, "standard output", all_read ? status : EXIT_ERROR);
}
