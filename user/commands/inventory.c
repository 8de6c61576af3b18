#include "commands/inventory.h"
#include "backends/nccl/collector.h"
#include "backends/torch/reader.h"
#include "base/task.h"
#include "proc/discovery/ranks.h"
#include <errno.h>
#include <stdatomic.h>

/* What the task that reads one library works on. One that never returns keeps it for good. */
struct library_reader {
	pid_t pid;
	struct collector *collector;
	int error;
	atomic_bool has_read_nccl; /* from then on the task leaves the two above alone */
	struct process_setup setup;
	bool has_groups;
	struct torch_identity identity;
	struct task *task; /* NULL if it was not started */
};

/* The first look at a PyTorch goes through the symbols of a library of hundreds of megabytes. */
static const uint64_t TORCH_ALLOWANCE_NS = 2 * NS_PER_SEC;

static void read_memory(void *data)
{
	struct library_reader *reader = data;

	reader->error =
		collector_search_all(reader->collector, now_ns() + INVENTORY_TIMEOUT_NS / 3);
	if (!reader->error && !collector_state(reader->collector)->layout_refuted)
		reader->error = collector_read_all(reader->collector, READ_SAMPLE);
	collector_prune(reader->collector);
	if (!reader->error && !collector_state(reader->collector)->layout_refuted)
		collector_read_network(reader->collector, &reader->setup);
	collector_pause(reader->collector);
	reader->has_read_nccl = true;
	reader->has_groups = torch_identify(reader->pid, &reader->identity);
}

static void free_reader(void *data)
{
	struct library_reader *reader = data;

	if (reader->has_groups)
		torch_identity_free(&reader->identity);
	collector_free(reader->collector);
	process_setup_free(&reader->setup);
	free(reader);
}

/* NULL if the library has no layout. */
static struct library_reader *start_reader(const struct listed_library *library)
{
	pid_t pid = library->process->pid;
	struct collector *collector = library->module ? collector_new(pid, library->module) : NULL;

	if (!collector)
		return NULL;

	struct library_reader *reader = xcalloc(1, sizeof(*reader));
	*reader = (struct library_reader){ pid, .collector = collector };
	if (!library->is_loader && !(reader->task = task_start(read_memory, free_reader, reader)))
		reader->error = -EAGAIN;
	return reader;
}

static void explain_image(const struct image *image, pid_t pid, note_list *notes)
{
	if (image->no_edges[0])
		NOTE(notes, pid, "no-state-sites", "no thread states: %s", image->no_edges);
	if (image->no_calls[0])
		NOTE(notes, pid, "no-call-sites", "no calls: %s", image->no_calls);
	if (image->no_layout[0])
		NOTE(notes, pid, "no-layout", "no snapshots: %s", image->no_layout);
}

static char *group_at(const struct torch_identity *identity, uint64_t address)
{
	for (size_t i = 0; identity && i < identity->groups.len; i++) {
		if (identity->groups.items[i].address == address)
			return xstrdup(identity->groups.items[i].name);
	}
	return NULL;
}

static int compare_comms(const void *a, const void *b)
{
	return comm_key_compare(((const struct listed_comm *)a)->key,
				((const struct listed_comm *)b)->key);
}

static void take_comms(struct listed_library *library, const struct collector *collector,
		       const struct torch_identity *identity, struct rank_claim *claim)
{
	vec_for_each (each, &collector_state(collector)->comms) {
		const struct nccl_comm *comm = *each;
		const struct comm_state *state = &comm->state;

		claim_add_comm(claim, state->key.size, comm->initializing ? NOT_KNOWN : state->gpu);
		if (comm->initializing)
			library->initializing++;
		else
			*vec_push(&library->comms) =
				(struct listed_comm){ state->key, state->rank, state->gpu,
						      comm->proxy ? comm->proxy->state.tid : 0,
						      group_at(identity, comm->address) };
	}
	vec_sort(&library->comms, compare_comms);
}

static void finish_reader(struct library_reader *reader, uint64_t deadline_ns,
			  struct listed_library *library, struct rank_claim *claim,
			  note_list *notes)
{
	bool finished = !reader->task || task_wait(reader->task, deadline_ns);
	int error = finished || reader->has_read_nccl ? reader->error : -ETIMEDOUT;
	const struct torch_identity *identity =
		finished && reader->has_groups ? &reader->identity : NULL;

	notes_append(notes, error ? unreadable_note(claim->pid, error)
				  : collector_limitation(reader->collector));
	notes_append(notes, collector_derivation(reader->collector));
	library->was_read = !error && !collector_state(reader->collector)->layout_refuted;
	if (library->was_read) {
		take_comms(library, reader->collector, identity, claim);
		if (!finished && !error)
			NOTE(notes, claim->pid, "groups-unread",
			     "its PyTorch could not be read in time, so its rank is from its environment or NCCL, and its groups have no names");
		library->network = reader->setup.network ? xstrdup(reader->setup.network) : NULL;
		library->interface = reader->setup.interface;
		collector_warn(reader->collector, &reader->setup, notes);
	}
	if (identity)
		claim->grouped = (struct trainer){ RANK_FROM_GROUP, identity->rank,
						   identity->world_size, 0 };
	if (reader->task)
		task_release(reader->task);
	else
		free_reader(reader);
}

/* CUDA does not survive a fork, so the fork of a rank needs no reading. There can be hundreds. */
static bool is_fork_of_rank(const struct rank_claim *claims, size_t count, pid_t pid)
{
	const struct rank_claim *claim = claim_find(claims, count, pid);

	for (size_t depth = 0; claim && claim->is_fork && depth < count; depth++) {
		claim = claim_find(claims, count, claim->parent);
		if (claim && claim->largest_comm)
			return true;
	}
	return false;
}

/* Reads side by side the processes that may be data loaders, or all the others. */
static void read_libraries(struct inventory *inventory, const process_list *processes,
			   struct rank_claim *claims, bool forks)
{
	struct library_reader **readers = xcalloc(inventory->libraries.len, sizeof(*readers));
	uint64_t deadline_ns = now_ns() + INVENTORY_TIMEOUT_NS + TORCH_ALLOWANCE_NS;

	vec_for_each (library, &inventory->libraries) {
		if (library->process->is_loader != forks)
			continue;
		library->is_loader =
			forks && is_fork_of_rank(claims, processes->len, library->process->pid);
		readers[library - inventory->libraries.items] = start_reader(library);
	}
	vec_for_each (library, &inventory->libraries) {
		struct library_reader *reader = readers[library - inventory->libraries.items];

		if (reader)
			finish_reader(reader, deadline_ns, library,
				      &claims[library->process - processes->items],
				      &inventory->notes);
	}
	free(readers);
}

static void explain_refutation(const struct rank_claim *claim, note_list *notes)
{
	const struct trainer *told = &claim->told.trainer;

	if (claim->refutation && !claim->trainer.source)
		NOTE(notes, claim->pid, "rank-refuted",
		     "%s says rank %d of %d, but %s; its communicator's number is shown instead",
		     rank_source_text(told->source), told->rank, told->world_size,
		     refutation_text(claim->refutation));
}

void inventory_take(struct inventory *inventory, const process_list *processes)
{
	struct rank_claim *claims = claims_describe(processes);

	*inventory = (struct inventory){ 0 };
	vec_for_each (process, processes) {
		notes_append(&inventory->notes, note_copy(&process->problem));
		vec_for_each (module, &process->modules) {
			*vec_push(&inventory->libraries) =
				(struct listed_library){ process, .module = module };
			explain_image(module->image, process->pid, &inventory->notes);
		}
		if (!process->modules.len && !process->problem.text)
			vec_push(&inventory->libraries)->process = process;
	}
	read_libraries(inventory, processes, claims, false);
	read_libraries(inventory, processes, claims, true);
	claims_settle_array(claims, processes->len);
	for (size_t i = 0; i < processes->len; i++)
		explain_refutation(&claims[i], &inventory->notes);
	vec_for_each (library, &inventory->libraries) {
		const struct rank_claim *claim = &claims[library->process - processes->items];

		library->trainer = claim->trainer;
		library->is_worker = claim->is_worker;
	}
	free(claims);
}

void inventory_free(struct inventory *inventory)
{
	vec_for_each (library, &inventory->libraries) {
		vec_for_each (comm, &library->comms)
			free(comm->group);
		vec_free(&library->comms);
		free(library->network);
	}
	vec_free(&inventory->libraries);
	notes_free(&inventory->notes);
}
