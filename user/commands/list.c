/* `ncclbpf list`: the ranks on this node, and what can be traced in each. It sets no probe. */
#include "base/log.h"
#include "commands/commands.h"
#include "commands/inventory.h"
#include "records/records.h"
#include "views/summary.h"
#include <inttypes.h>
#include <string.h>

struct list_options {
	struct target target;
	bool json;
};

enum { MAX_FEATURES = 4, MAX_NAMED_GROUPS = 3 };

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

/* ---- JSON ---- */

static void put_comms(struct json *record, const struct listed_library *library)
{
	json_begin_array(record, "comms");
	vec_for_each (comm, &library->comms) {
		json_begin_object(record, NULL);
		json_put_int(record, "rank", comm->rank);
		json_put_int(record, "size", comm->key.size);
		json_put_int(record, "gpu", comm->gpu);
		json_put_known(record, "proxy_tid", comm->proxy_tid ?: NOT_KNOWN);
		json_put_hash(record, "comm", comm->key.hash);
		if (comm->group)
			json_put_text(record, "group", comm->group);
		json_end(record);
	}
	json_end(record);
	json_put_known(record, "job_rank",
		       library->comms.len ? library->comms.items->rank : NOT_KNOWN);
	if (library->initializing)
		json_put_int(record, "initializing", library->initializing);
}

static void put_library(struct json *record, const struct listed_library *library)
{
	const struct image *image = library->module->image;
	const char *features[MAX_FEATURES];
	size_t count = list_features(image, library->was_read, features);

	json_put_text(record, "library", image->library->type->name);
	json_put_text(record, "version", image->version[0] ? image->version : NULL);
	json_put_text(record, "layout", layout_source_name(image->layout.source));
	json_put_text(record, "path", library->module->path);
	json_begin_array(record, "traceable");
	for (size_t i = 0; i < count; i++)
		json_put_text(record, NULL, features[i]);
	json_end(record);
	if (library->was_read)
		put_comms(record, library);
	else
		json_put_null(record, "comms");
	json_put_text(record, "network", library->network);
	json_put_text(record, "interface",
		      *library->interface.name ? library->interface.name : NULL);
}

static void print_json(const struct listed_library *library)
{
	struct json *record = json_record(library->module ? "process" : "early-rank");

	trainer_put_json(record, &library->trainer);
	json_put_text(record, "host", host_name());
	json_put_int(record, "pid", library->process->pid);
	json_put_text(record, "name", library->process->name);
	job_put_json(record, &library->process->job);
	json_put_flag(record, "launcher", library->process->told.is_launcher);
	if (library->module)
		put_library(record, library);
	json_print_record(stdout, record);
}

/* ---- Text ---- */

enum list_column {
	RANK,
	FROM,
	PID,
	NAME,
	JOB,
	LIBRARY,
	GPU,
	COMM,
	NETWORK,
	TRACEABLE,
	COLUMN_COUNT
};

struct list_line {
	struct phrase cells[COLUMN_COUNT];
};

static struct phrase rank_cell(const struct listed_library *library)
{
	const struct listed_comm *first = library->comms.items;

	if (library->trainer.source)
		return phrase("%d of %d", library->trainer.rank, library->trainer.world_size);
	if (first)
		return phrase("%d of %d", first->rank, first->key.size);
	if (library->process->told.is_launcher || library->is_loader)
		return phrase("%s", library->is_loader ? "loader" : "launcher");
	if (library->is_worker)
		return phrase("worker");
	if (!library->module || !library->module->image->library->type->has_ranks)
		return phrase("-");
	return phrase("%s", library->was_read && !library->initializing ? "unused" : "?");
}

static struct phrase source_cell(const struct listed_library *library)
{
	enum rank_source source = library->trainer.source;

	if (source && source != RANK_FROM_GROUP)
		return phrase("%s env", rank_source_names[source]);
	return phrase("%s", source ? "PyTorch" : library->comms.len ? "NCCL" : "-");
}

/* "default_pg,mesh_tp+2": the first few groups, or else the first hash, and how many are left. */
static struct phrase comm_cell(const struct listed_library *library)
{
	struct phrase cell = { "" };
	size_t shown = 0;

	vec_for_each (comm, &library->comms) {
		if (comm->group && shown < MAX_NAMED_GROUPS)
			cell = phrase("%s%s%.24s", cell.text, shown++ ? "," : "", comm->group);
	}
	if (!shown && library->comms.len) {
		cell = phrase("%08" PRIx64, library->comms.items->key.hash >> 32);
		shown++;
	}
	if (shown < library->comms.len)
		cell = phrase("%s+%zu", cell.text, library->comms.len - shown);
	if (library->initializing)
		cell = phrase("%s%sinitializing", cell.text, shown ? "," : "");
	return *cell.text ? cell : phrase("-");
}

static struct list_line line_of(const struct listed_library *library)
{
	const struct module *module = library->module;
	const char *job = job_name(&library->process->job), *features[MAX_FEATURES];
	size_t count = module ? list_features(module->image, library->was_read, features) : 0;
	struct list_line line = { {
		[RANK] = rank_cell(library),
		[FROM] = source_cell(library),
		[PID] = phrase("%d", library->process->pid),
		[NAME] = phrase("%s", library->process->name),
		[JOB] = phrase("%.12s", *job ? job : "-"),
		[LIBRARY] = module ? phrase("%s %s%s", module->image->library->type->name,
					    module->image->version,
					    module->image->layout.source == LAYOUT_DERIVED
						    ? " (derived)"
						    : "")
				   : phrase("not loaded"),
		[GPU] = library->comms.len ? phrase("%d", library->comms.items->gpu) : phrase("-"),
		[COMM] = comm_cell(library),
		[NETWORK] = phrase("%s%s%s", library->network ?: "-",
				   *library->interface.name ? "/" : "", library->interface.name),
		[TRACEABLE] = phrase("%s", count ? features[0] : "nothing"),
	} };

	for (size_t i = 1; i < count; i++)
		line.cells[TRACEABLE] = phrase("%s,%s", line.cells[TRACEABLE].text, features[i]);
	return line;
}

/* Each launch's ranks in order, and then the other processes. */
static int compare_libraries(const void *left, const void *right)
{
	const struct listed_library *a = left, *b = right;

	return COMPARE(!a->trainer.source, !b->trainer.source) ?: COMPARE(a->trainer.launch, b->trainer.launch) ?: COMPARE(a->trainer.rank, b->trainer.rank) ?: COMPARE(a->process->pid, b->process->pid) ?: COMPARE(a->module, b->module);
}

static void print_table(struct inventory *inventory)
{
	static const char *const titles[COLUMN_COUNT] = { "RANK",    "FROM",	 "PID", "NAME",
							  "JOB",     "LIBRARY",	 "GPU", "COMM",
							  "NETWORK", "TRACEABLE" };
	static const enum list_column with_trainer[] = { RANK,	  FROM, PID,  NAME,	JOB,
							 LIBRARY, GPU,	COMM, TRACEABLE };
	static const enum list_column without_trainer[] = { PID,  NAME, JOB,  LIBRARY,
							    RANK, GPU,	COMM, TRACEABLE };
	VEC(struct list_line) lines = { 0 };
	int widths[COLUMN_COUNT] = { 0 };

	vec_push(&lines);
	for (enum list_column column = 0; column < COLUMN_COUNT; column++)
		lines.items->cells[column] = phrase("%s", titles[column]);
	vec_sort(&inventory->libraries, compare_libraries);
	vec_for_each (library, &inventory->libraries)
		*vec_push(&lines) = line_of(library);
	vec_for_each (line, &lines) {
		for (enum list_column column = 0; column < TRACEABLE; column++)
			widths[column] = MAX(widths[column], (int)strlen(line->cells[column].text));
	}
	vec_for_each (line, &lines) {
		/* Ranks are sorted first, so the first line tells whether there is a trainer. */
		const enum list_column *column =
			inventory->libraries.items->trainer.source ? with_trainer : without_trainer;

		for (; *column != TRACEABLE; column++)
			printf(*column == PID ? "%*s  " : "%-*s  ", widths[*column],
			       line->cells[*column].text);
		puts(line->cells[TRACEABLE].text);
	}
	vec_free(&lines);
}

/* ---- The command ---- */

static void print_list_notes(const note_list *notes, bool json)
{
	if (!json && notes->len)
		putchar('\n');
	if (!json)
		print_notes(stdout, notes, NULL);
	for (size_t i = 0; json && i < notes->len; i++) {
		struct json *record = json_record("note");

		json_put_text(record, "host", host_name());
		note_put_json(record, &notes->items[i]);
		json_print_record(stdout, record);
	}
}

static void print_list(const process_list *processes, bool json)
{
	struct inventory inventory;

	inventory_take(&inventory, processes);
	for (size_t i = 0; json && i < inventory.libraries.len; i++)
		print_json(&inventory.libraries.items[i]);
	if (!json && inventory.libraries.len)
		print_table(&inventory);
	print_list_notes(&inventory.notes, json);
	inventory_free(&inventory);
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
		.doc = "Show the processes that have a traceable library, their ranks and process groups, and what can be traced in each. No probe is set."
		       "\vExamples:\n  ncclbpf list\n  ncclbpf list --job 8812 -j",
	};
	struct list_options options = { 0 };
	process_list processes = { 0 };

	parse_arguments(&argp, argc, argv, &options);
	if (target_check(&options.target) || !require_privileges("list"))
		return EXIT_ERROR;

	int error = target_discover(&options.target, INVENTORY_TIMEOUT_NS, &processes);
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
