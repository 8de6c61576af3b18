/* `ncclbpf list`: the ranks on this node, and what can be traced in each. It sets no probe. */
#include "base/log.h"
#include "base/task.h"
#include "base/text.h"
#include "commands/commands.h"
#include "inspect/inspect.h"
#include "output/summary.h"
#include <inttypes.h>
#include <string.h>

static const uint64_t TIMEOUT_NS = 3 * NS_PER_SEC;

struct options {
	struct target target;
	bool json;
};

/* One library in one process. */
struct entry {
	const struct process *process;
	const struct module *module;
	struct task *task; /* reading its memory, if it has a layout */
	struct inspector *inspector;
	struct nccl_state state;
	int error;
};

static void read_memory(void *data)
{
	struct entry *entry = data;

	inspector_search(entry->inspector);
	entry->error = inspector_read(entry->inspector, &entry->state);
}

static void free_entry(void *data)
{
	struct entry *entry = data;

	nccl_state_free(&entry->state);
	inspector_free(entry->inspector);
	free(entry);
}

static struct entry *start_entry(const struct process *process, const struct module *module)
{
	struct entry *entry = xcalloc(1, sizeof(*entry));

	entry->process = process;
	entry->module = module;
	if (image_is_nccl(module->image) && module->image->layout.source != LAYOUT_NONE) {
		entry->inspector = inspector_new(process->pid, module);
		entry->task = task_start(read_memory, free_entry, entry);
	}
	return entry;
}

/* The state if it could be read; otherwise NULL, and notes say why. */
static const struct nccl_state *finish_entry(const struct entry *entry, uint64_t deadline_ns,
					     struct reading *notes)
{
	const struct image *image = entry->module->image;
	pid_t pid = entry->process->pid;

	if (image->no_edges[0])
		reading_add_note(notes, pid, "no thread states: %s", image->no_edges);
	if (image->no_calls[0])
		reading_add_note(notes, pid, "no calls: %s", image->no_calls);
	if (image->no_layout[0])
		reading_add_note(notes, pid, "no snapshots: %s", image->no_layout);
	if (!entry->task)
		return NULL;
	if (!task_wait(entry->task, deadline_ns))
		reading_add_note(
			notes, pid,
			"its memory could not be read in time; it may be stuck in the kernel");
	else if (entry->error)
		reading_add_note(notes, pid, "its memory cannot be read: %s",
				 strerror(-entry->error));
	else if (entry->state.layout_refuted)
		reading_add_note(
			notes, pid,
			"no snapshots: its memory does not have the layout of NVIDIA's %s; give its debug information with --debug-file",
			image->version);
	else if (entry->state.limitation)
		reading_add_note(notes, pid, "%s", entry->state.limitation);
	return task_wait(entry->task, 0) && !entry->error && !entry->state.layout_refuted
		       ? &entry->state
		       : NULL;
}

static json_t *list_features(const struct image *image, const struct nccl_state *state)
{
	json_t *features = json_array();

	if (image_has_role(image, SITE_EDGE))
		json_array_append_new(features, json_string("states"));
	if (image_has_role(image, SITE_OP_DONE))
		json_array_append_new(features, json_string("operations"));
	if (image_has_role(image, SITE_COLLECTIVE) || image_has_role(image, SITE_API))
		json_array_append_new(features, json_string("calls"));
	if (state)
		json_array_append_new(features, json_string("snapshots"));
	return features;
}

static pid_t proxy_tid(const struct nccl_state *state, const struct nccl_comm *comm)
{
	vec_for_each (proxy, &state->proxies) {
		if (proxy->address == comm->proxy)
			return proxy->tid;
	}
	return 0;
}

static void print_json(const struct entry *entry, const struct nccl_state *state)
{
	const struct image *image = entry->module->image;
	json_t *record = json_record("process"), *comms = state ? json_array() : json_null();

	json_put_text(record, "host", host_name());
	json_put_int(record, "pid", entry->process->pid);
	json_put_text(record, "name", entry->process->name);
	job_put_json(record, &entry->process->job);
	json_put_text(record, "library", library_name(image->library));
	json_put_text(record, "version", image->version[0] ? image->version : NULL);
	json_put_text(record, "path", entry->module->path);
	json_object_set_new(record, "traceable", list_features(image, state));
	for (size_t i = 0; state && i < state->comms.len; i++) {
		const struct nccl_comm *comm = &state->comms.items[i];
		pid_t tid = proxy_tid(state, comm);
		json_t *item =
			json_pack("{si,si,si,so}", "rank", comm->rank, "size", comm->size, "gpu",
				  comm->gpu, "proxy_tid", tid ? json_integer(tid) : json_null());

		json_put_hash(item, "comm", comm->hash);
		json_array_append_new(comms, item);
	}
	json_object_set_new(record, "comms", comms);
	json_print_record(stdout, record);
}

#define TEXT_COLUMNS "%7s  %-15s  %-12s  %-22s  %-11s  %-3s  %-10s  "

static void print_text(const struct entry *entry, const struct nccl_state *state)
{
	const struct image *image = entry->module->image;
	const struct nccl_comm *largest = NULL;
	json_t *features = list_features(image, state), *feature;
	const char *job = job_name(&entry->process->job);
	size_t index;

	for (size_t i = 0; state && i < state->comms.len; i++) {
		if (!largest || state->comms.items[i].size > largest->size)
			largest = &state->comms.items[i];
	}
	struct label rank = text_label(state		      ? "unused"
				       : image_is_nccl(image) ? "?"
							      : "-"),
		     gpu = text_label("-"), comm = gpu;
	if (largest) {
		rank = text_label("%d of %d", largest->rank, largest->size);
		gpu = text_label("%d", largest->gpu);
		comm = text_label(state->comms.len > 1 ? "%08" PRIx64 "+%zu" : "%08" PRIx64,
				  largest->hash >> 32, state->comms.len - 1);
	}
	printf(TEXT_COLUMNS, text_label("%d", entry->process->pid).text, entry->process->name,
	       *job ? text_label("%.12s", job).text : "-",
	       text_label("%s %s", library_name(image->library), image->version).text, rank.text,
	       gpu.text, comm.text);
	json_array_foreach (features, index, feature)
		printf("%s%s", index ? "," : "", json_string_value(feature));
	puts(json_array_size(features) ? "" : "nothing");
	json_decref(features);
}

static void print_list_notes(const struct reading *notes, bool json)
{
	if (!json && notes->notes.len)
		putchar('\n');
	if (!json)
		print_notes(stdout, notes);
	for (size_t i = 0; json && i < notes->notes.len; i++)
		json_print_record(stdout, note_record(&notes->notes.items[i]));
}

static void print_list(const process_list *processes, bool json)
{
	VEC(struct entry *) entries = { 0 };
	uint64_t deadline = now_ns() + TIMEOUT_NS;
	struct reading notes = { 0 };

	vec_for_each (process, processes) {
		if (process->problem)
			reading_add_note(&notes, process->pid, "%s", process->problem);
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
			free(*entry);
	}
	print_list_notes(&notes, json);
	reading_free(&notes);
	vec_free(&entries);
}

static error_t parse_option(int key, UNUSED char *value, struct argp_state *state)
{
	struct options *options = state->input;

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
	struct options options = { 0 };
	process_list processes = { 0 };

	parse_arguments(&argp, argc, argv, &options);
	if (target_check(&options.target) || !require_privileges("list"))
		return EXIT_ERROR;
	target_discover(&options.target, TIMEOUT_NS, &processes);
	if (!processes.len) {
		target_report_nothing(&options.target);
		/* An empty node is an answer; a named process without NCCL is a mistake. */
		return options.target.pids.len ? EXIT_ERROR : EXIT_OK;
	}
	print_list(&processes, options.json);
	process_list_free(&processes);
	return finish_output(stdout, "standard output", EXIT_OK);
}
