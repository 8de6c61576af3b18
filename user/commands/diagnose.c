/* `ncclbpf diagnose`: why a job is stuck, on this node or over snapshots from many. */
#include "base/log.h"
#include "base/text.h"
#include "commands/commands.h"
#include "diagnose/verdict.h"
#include "diagnose/watch.h"
#include "input/input.h"
#include <string.h>

enum { PROBLEMS_SHOWN = 10 };

struct diagnose_options {
	struct target target;
	double wait_seconds;
	bool wait_given, json;
	VEC(const char *) files;
};

static const struct argp_option options[] = {
	{ "wait", 'w', "SECONDS", 0, "Watch for this long, or until everything has moved (10)", 0 },
	{ "json", 'j', NULL, 0, "Print JSON lines", 0 },
	{ 0 },
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct diagnose_options *chosen = state->input;
	const struct target *target = &chosen->target;

	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = &chosen->target;
		return 0;
	case 'w':
		chosen->wait_seconds = parse_number("--wait", value, 0, MAX_WAIT_SECONDS);
		chosen->wait_given = true;
		return 0;
	case 'j':
		chosen->json = true;
		return 0;
	case ARGP_KEY_ARG:
		*vec_push(&chosen->files) = value;
		return 0;
	case ARGP_KEY_END:
		if (chosen->files.len &&
		    (target->pids.len || target->cgroup || target->job || target->debug_file))
			usage_error(
				"diagnose: -p, --cgroup, --job and --debug-file choose processes, not snapshots; give them to `ncclbpf snapshot`");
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
	.args_doc = "[FILE...]",
	.doc = "Say why a job is stuck and name the rank at fault: on this node, or over the output of `ncclbpf snapshot` from many (- is standard input). Exits 3 when it finds a fault."
	       "\vExamples:\n"
	       "  sudo ncclbpf diagnose\n"
	       "  srun ncclbpf snapshot | ncclbpf diagnose -\n"
	       "  pdsh -w 'n[1-64]' sudo ncclbpf snapshot 2>&1 | ncclbpf diagnose -",
	.children = (const struct argp_child[]){ { .argp = &target_argp }, { 0 } },
};

static void load_record(void *input, json_t *record)
{
	char *text = json_dumps(record, JSON_COMPACT);
	const char *problem = text ? input_take(input, text, strlen(text)) : "out of memory";

	free(text);
	if (problem)
		log_warning("left out a record of this node: %s", problem);
	json_decref(record);
}

static bool load_this_node(const struct diagnose_options *chosen, struct input *input,
			   struct cluster *cluster)
{
	struct watch watch;

	if (!require_privileges("diagnose") || target_check(&chosen->target))
		return false;
	watch_run(&watch, &chosen->target, chosen->wait_seconds * NS_PER_SEC);
	watch_emit(&watch, load_record, input);
	watch_free(&watch);
	cluster->local = true;
	if (!cluster->processes.len)
		target_report_nothing(&chosen->target);
	return cluster->processes.len;
}

/* A file that cannot be read costs only its own hosts, and the exit status. */
static bool load_files(const struct diagnose_options *chosen, struct input *input,
		       struct cluster *cluster, bool *all_read)
{
	vec_for_each (path, &chosen->files)
		*all_read &= !input_read(input, *path);
	input_report(input);
	cluster->hosts_failed = input->failed.len;
	if (!cluster->snapshots.len && *all_read)
		log_error(
			"no snapshot in the input; give it the output of `ncclbpf snapshot`, one record a line");
	return cluster->snapshots.len;
}

static size_t report_gaps(const struct cluster *cluster)
{
	size_t shown = 0, gaps = 0;

	vec_for_each (each, &cluster->processes) {
		const struct seen_process *process = *each;

		if (process->problem && shown++ < PROBLEMS_SHOWN)
			log_warning("pid %d on %s: %s", process->pid, process_host(process),
				    process->problem);
	}
	if (shown > PROBLEMS_SHOWN)
		log_warning("%zu more processes were not seen in full", shown - PROBLEMS_SHOWN);
	vec_for_each (snapshot, &cluster->snapshots) {
		if ((*snapshot)->lost_records && gaps++ < PROBLEMS_SHOWN)
			log_warning(
				"the snapshot of %s is incomplete: some of its records are not in the input",
				(*snapshot)->host ?: "a host");
	}
	if (gaps > PROBLEMS_SHOWN)
		log_warning("%zu more snapshots are incomplete", gaps - PROBLEMS_SHOWN);
	return gaps;
}

static int judge_and_print(struct cluster *cluster, const struct input *input, bool json)
{
	verdict_list verdicts = { 0 };

	cluster_link(cluster);
	size_t incomplete = report_gaps(cluster);
	verdicts_find(cluster, &verdicts);
	vec_for_each (verdict, &verdicts) {
		if (json) {
			json_print_record(stdout, verdict_json(verdict));
			continue;
		}
		if (verdict != verdicts.items)
			putchar('\n');
		verdict_print(stdout, verdict);
	}
	if (json && !cluster->local) {
		json_t *record = json_record("input");

		json_put_int(record, "snapshots", cluster->snapshots.len);
		json_put_int(record, "incomplete_snapshots", incomplete);
		input_put_json(record, input);
		json_print_record(stdout, record);
	}
	int status = verdicts.items[0].fault ? EXIT_FAULT
		     : verdicts.items[0].job ? EXIT_OK
					     : EXIT_ERROR;
	verdicts_free(&verdicts);
	return status;
}

int command_diagnose(int argc, char **argv)
{
	struct diagnose_options chosen = { .wait_seconds = DEFAULT_WAIT_SECONDS };
	struct cluster cluster = { 0 };
	struct input input = { .on_record = cluster_add, .context = &cluster };
	int status = EXIT_ERROR;
	bool all_read = true;

	parse_arguments(&argp, argc, argv, &chosen);
	if (chosen.files.len ? load_files(&chosen, &input, &cluster, &all_read)
			     : load_this_node(&chosen, &input, &cluster))
		status = judge_and_print(&cluster, &input, chosen.json);
	cluster_free(&cluster);
	input_free(&input);
	vec_free(&chosen.files);
	vec_free(&chosen.target.pids);
	return finish_output(stdout, "standard output",
			     status == EXIT_OK && !all_read ? EXIT_ERROR : status);
}
