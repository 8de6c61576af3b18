/* `ncclbpf snapshot`: this node's ranks, and whether they move, as JSON lines. */
#include "backends/nccl/watch.h"
#include "base/progress.h"
#include "commands/commands.h"
#include "commands/snapshot_input.h"
#include "records/records.h"

struct snapshot_options {
	struct target target;
	uint64_t wait_ns;
	bool is_brief;
};

enum { OPTION_BRIEF = 0x100 };

static const struct argp_option options[] = {
	{ "wait", 'w', "SECONDS", 0, "Watch for this long, or until everything has moved (10)", 0 },
	OPTION_SYNONYM("duration", 'd'),
	{ "brief", OPTION_BRIEF, NULL, 0,
	  "For very large jobs: of threads that sleep in the same place, list only one", 0 },
	{ "json", 'j', NULL, 0, "Accepted for uniformity: a snapshot is always JSON", 0 },
	{ 0 },
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct snapshot_options *chosen = state->input;

	if (key == ARGP_KEY_INIT)
		state->child_inputs[0] = &chosen->target;
	else if (key == 'w' || key == 'd')
		chosen->wait_ns = parse_duration("--wait", value, NS_PER_SEC, 0,
						 MAX_WAIT_SECONDS * NS_PER_SEC);
	else if (key == OPTION_BRIEF)
		chosen->is_brief = true;
	else if (key != 'j')
		return ARGP_ERR_UNKNOWN;
	return 0;
}

static const struct argp argp = {
	.options = options,
	.parser = parse_option,
	.doc = "Print the state of this node's NCCL ranks, and whether they move, for `ncclbpf diagnose` to merge. The job is not stopped or contacted. Ranks that stand still get probes on their CUDA and NCCL calls, until the first call."
	       "\vExample:\n  " ON_EVERY_NODE "ncclbpf snapshot 2>&1 | ncclbpf diagnose -",
	.children = (const struct argp_child[]){ { .argp = &target_argp }, { 0 } },
};

static void print_record(void *stream, struct json *record)
{
	json_print_record(stream, record);
}

static void abridge(struct run *snapshot)
{
	vec_for_each (each, &snapshot->processes) {
		struct process_state *process = &(*each)->state;
		size_t dropped = thread_stacks_abridge(&process->stacks);

		vec_free(&process->threads);
		if (dropped)
			NOTE(&process->stack_notes, process->pid, "stacks-brief",
			     "--brief left out threads that sleep where a listed one does");
	}
}

int command_snapshot(int argc, char **argv)
{
	struct snapshot_options chosen = { .wait_ns = DEFAULT_WAIT_SECONDS * NS_PER_SEC };

	parse_arguments(&argp, argc, argv, &chosen);
	if (!require_privileges("snapshot") || target_check(&chosen.target))
		return EXIT_ERROR;
	/* A line at a time, so that snapshots that share a pipe do not cut into each other. */
	setvbuf(stdout, NULL, _IOLBF, 0);
	/* A node with no ranks is news too: they may have died. */
	struct run *snapshot = watch_with_progress(&chosen.target, chosen.wait_ns);
	progress_end();
	vec_free(&chosen.target.pids);
	if (!snapshot)
		return EXIT_ERROR;
	if (chosen.is_brief)
		abridge(snapshot);
	snapshot_write(snapshot, print_record, stdout);
	run_free(snapshot);
	return finish_output(stdout, "standard output", EXIT_OK);
}
