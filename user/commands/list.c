/* `ncclbpf list`: the ranks on this node, and what can be traced in each. It sets no probe. */
#include "backends/nccl/collector.h"
#include "base/log.h"
#include "base/task.h"
#include "commands/commands.h"
#include "proc/discovery/examination.h"
#include "records/records.h"
#include "views/summary.h"
#include <errno.h>
#include <inttypes.h>
#include <string.h>

static const uint64_t TIMEOUT_NS = 3 * NS_PER_SEC;

struct list_options {
	struct target target;
	bool json;
};

/* One library in one process. */
struct listed_library {
	const struct process *process;
	const struct module *module;
	struct collector *collector; /* if it has a layout */
	struct task *task;	     /* which reads its memory */
	int error;
};

static void read_memory(void *data)
{
	struct listed_library *entry = data;
	uint64_t deadline_ns = now_ns() + TIMEOUT_NS / 3;

	do
		entry->error = collector_search(entry->collector);
	while (!entry->error && collector_state(entry->collector)->searching &&
	       now_ns() < deadline_ns);
	if (!entry->error && !collector_state(entry->collector)->layout_refuted)
		entry->error = collector_read_all(entry->collector, READ_SAMPLE);
	collector_prune(entry->collector);
	collector_pause(entry->collector);
}

static void free_entry(void *data)
{
	struct listed_library *entry = data;

	collector_free(entry->collector);
	free(entry);
}

static struct listed_library *start_entry(const struct process *process,
					  const struct module *module)
{
	struct listed_library *entry = xcalloc(1, sizeof(*entry));

	*entry = (struct listed_library){ process, module,
					  .collector = collector_new(process->pid, module) };
	/* A data loader has no communicator of its own, and there can be hundreds. */
	if (entry->collector && !process->is_loader &&
	    !(entry->task = task_start(read_memory, free_entry, entry)))
		entry->error = -EAGAIN;
	return entry;
}

/* The state if it could be read; otherwise NULL, and notes say why. */
static const struct nccl_state *finish_entry(const struct listed_library *entry,
					     uint64_t deadline_ns, note_list *notes)
{
	const struct image *image = entry->module->image;
	pid_t pid = entry->process->pid;

	if (image->no_edges[0])
		NOTE(notes, pid, "no-state-sites", "no thread states: %s", image->no_edges);
	if (image->no_calls[0])
		NOTE(notes, pid, "no-call-sites", "no calls: %s", image->no_calls);
	if (image->no_layout[0])
		NOTE(notes, pid, "no-layout", "no snapshots: %s", image->no_layout);
	if (!entry->collector)
		return NULL;

	int error = entry->task && !task_wait(entry->task, deadline_ns) ? -ETIMEDOUT : entry->error;
	notes_append(notes,
		     error ? unreadable_note(pid, error) : collector_limitation(entry->collector));
	return error || collector_state(entry->collector)->layout_refuted
		       ? NULL
		       : collector_state(entry->collector);
}

enum { MAX_FEATURES = 4 };

/* Gives their number. */
static size_t list_features(const struct image *image, bool has_state,
			    const char *names[MAX_FEATURES])
{
	size_t count = 0;

	if (image_has_role(image, SITE_EDGE))
		names[count++] = "states";
	if (image_has_role(image, SITE_OP_DONE))
		names[count++] = "operations";
	if (image_has_role(image, SITE_COLLECTIVE) || image_has_role(image, SITE_API))
		names[count++] = "calls";
	if (has_state)
		names[count++] = "snapshots";
	return count;
}

static int compare_comms(const void *a, const void *b)
{
	return comm_key_compare((*(const struct nccl_comm *const *)a)->state.key,
				(*(const struct nccl_comm *const *)b)->state.key);
}

typedef VEC(const struct nccl_comm *) comm_refs;

/* Those that are initialised, with the one that numbers its rank in the job first. */
static comm_refs ready_comms(const struct nccl_state *state)
{
	comm_refs comms = { 0 };

	for (size_t i = 0; state && i < state->comms.len; i++) {
		if (!state->comms.items[i]->initializing)
			*vec_push(&comms) = state->comms.items[i];
	}
	vec_sort(&comms, compare_comms);
	return comms;
}

static void put_comms(struct json *record, const struct nccl_state *state)
{
	comm_refs comms = ready_comms(state);

	json_begin_array(record, "comms");
	vec_for_each (each, &comms) {
		const struct nccl_comm *comm = *each;

		json_begin_object(record, NULL);
		json_put_int(record, "rank", comm->state.rank);
		json_put_int(record, "size", comm->state.key.size);
		json_put_int(record, "gpu", comm->state.gpu);
		json_put_known(record, "proxy_tid",
			       comm->proxy && comm->proxy->state.tid ? comm->proxy->state.tid
								     : NOT_KNOWN);
		json_put_hash(record, "comm", comm->state.key.hash);
		json_end(record);
	}
	json_end(record);
	json_put_known(record, "job_rank", comms.len ? comms.items[0]->state.rank : NOT_KNOWN);
	vec_free(&comms);
}

static void print_json(const struct listed_library *entry, const struct nccl_state *state)
{
	const struct image *image = entry->module->image;
	struct json *record = json_record("process");
	const char *features[MAX_FEATURES];
	size_t count = list_features(image, state, features);

	json_put_text(record, "host", host_name());
	json_put_int(record, "pid", entry->process->pid);
	json_put_text(record, "name", entry->process->name);
	job_put_json(record, &entry->process->job);
	json_put_text(record, "library", image->library->type->name);
	json_put_text(record, "version", image->version[0] ? image->version : NULL);
	json_put_text(record, "path", entry->module->path);
	json_begin_array(record, "traceable");
	for (size_t i = 0; i < count; i++)
		json_put_text(record, NULL, features[i]);
	json_end(record);
	if (state)
		put_comms(record, state);
	else
		json_put_null(record, "comms");
	json_print_record(stdout, record);
}

#define TEXT_COLUMNS "%7s  %-15s  %-12s  %-22s  %-11s  %-3s  %-10s  "

static void print_text(const struct listed_library *entry, const struct nccl_state *state)
{
	const struct image *image = entry->module->image;
	comm_refs comms = ready_comms(state);
	const char *job = job_name(&entry->process->job), *features[MAX_FEATURES];
	size_t count = list_features(image, state, features);
	struct label rank = text_label(state				 ? "unused"
				       : image->library->type->has_ranks ? "?"
									 : "-"),
		     gpu = text_label("-"), comm = gpu;

	if (comms.len) {
		const struct comm_state *first = &comms.items[0]->state;

		rank = text_label("%d of %d", first->rank, first->key.size);
		gpu = text_label("%d", first->gpu);
		comm = text_label(comms.len > 1 ? "%08" PRIx64 "+%zu" : "%08" PRIx64,
				  first->key.hash >> 32, comms.len - 1);
	}
	printf(TEXT_COLUMNS, text_label("%d", entry->process->pid).text, entry->process->name,
	       *job ? text_label("%.12s", job).text : "-",
	       text_label("%s %s", image->library->type->name, image->version).text, rank.text,
	       gpu.text, comm.text);
	for (size_t i = 0; i < count; i++)
		printf("%s%s", i ? "," : "", features[i]);
	puts(count ? "" : "nothing");
	vec_free(&comms);
}

static void print_list_notes(const note_list *notes, bool json)
{
	if (!json && notes->len)
		putchar('\n');
	if (!json)
		print_notes(stdout, notes);
	for (size_t i = 0; json && i < notes->len; i++) {
		struct json *record = json_record("note");

		json_put_text(record, "host", host_name());
		note_put_json(record, &notes->items[i]);
		json_print_record(stdout, record);
	}
}

static void print_list(const process_list *processes, bool json)
{
	VEC(struct listed_library *) entries = { 0 };
	uint64_t deadline = now_ns() + TIMEOUT_NS;
	note_list notes = { 0 };

	vec_for_each (process, processes) {
		notes_append(&notes, note_copy(&process->problem));
		vec_for_each (module, &process->modules)
			*vec_push(&entries) = start_entry(process, module);
	}
	if (!json && entries.len)
		printf(TEXT_COLUMNS "%s\n", "PID", "NAME", "JOB", "LIBRARY", "RANK", "GPU", "COMM",
		       "TRACEABLE");
	vec_for_each (entry, &entries) {
		(json ? print_json : print_text)(*entry, finish_entry(*entry, deadline, &notes));
		if ((*entry)->task)
			task_release((*entry)->task);
		else
			free_entry(*entry);
	}
	print_list_notes(&notes, json);
	notes_free(&notes);
	vec_free(&entries);
}

static error_t parse_option(int key, UNUSED char *value, struct argp_state *state)
{
	struct list_options *options = state->input;

	if (key == ARGP_KEY_INIT)
		state->child_inputs[0] = &options->target;
	else if (key == 'j')
		options->json = true;
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}

int command_list(int argc, char **argv)
{
	static const struct argp_option option_list[] = {
		{ "json", 'j', NULL, 0, "Print JSON, one object a line, with every communicator",
		  0 },
		{ 0 },
	};
	static const struct argp_child children[] = { { &target_argp, 0, "What to list:", 1 },
						      { 0 } };
	static const struct argp argp = {
		.options = option_list,
		.parser = parse_option,
		.children = children,
		.doc = "Show the processes that have a traceable library, their rank in their largest communicator, and what can be traced in each. No probe is set."
		       "\vExamples:\n  ncclbpf list\n  ncclbpf list --job 8812 -j",
	};
	struct list_options options = { 0 };
	process_list processes = { 0 };

	parse_arguments(&argp, argc, argv, &options);
	if (target_check(&options.target) || !require_privileges("list"))
		return EXIT_ERROR;

	int error = target_discover(&options.target, TIMEOUT_NS, &processes);
	if (error) {
		log_error(
			"cannot list the processes: %s; raise the limits on open files and threads",
			strerror(-error));
		return EXIT_ERROR;
	}
	if (!processes.len) {
		target_report_nothing(&options.target);
		/* An empty node is an answer; a named process without NCCL is a mistake. */
		return options.target.pids.len ? EXIT_ERROR : EXIT_OK;
	}
	print_list(&processes, options.json);
	process_list_free(&processes);
	vec_free(&options.target.pids);
	return finish_output(stdout, "standard output", EXIT_OK);
}
