#include "backends/nccl/process_reader.h"
#include "backends/nccl/layout_gaps.h"
#include "backends/nccl/plan.h"

/* A search through memory may take this long, and the wait again. */
#define SEARCH_NS (10 * NS_PER_SEC)

void set_problem(struct process_state *state, struct note problem)
{
	if (state->problem.text)
		note_free(&problem);
	else
		state->problem = problem;
}

struct process_reader *process_reader_new(const struct process *process, uint64_t wait_ns,
					  struct process_state *state)
{
	struct process_reader *reader = xcalloc(1, sizeof(*reader));

	reader->search_until_ns = now_ns() + SEARCH_NS + wait_ns;
	vec_for_each (module, &process->modules) {
		struct collector *collector = collector_new(process->pid, module);

		if (is_nccl_or_rccl(module->image)) {
			state->version = state->version ?: xstrdup(module->image->version);
			state->setup.is_rccl |= is_rccl(module->image);
		}
		if (collector) {
			*vec_push(&reader->libraries) =
				(struct motion_log){ process->pid, .collector = collector };
		} else if (is_nccl_or_rccl(module->image)) {
			set_problem(state, note_new(process->pid, "no-layout", "%s",
						    module->image->no_layout));
		}
	}
	/* Trouble with some other file matters only where it may hide NCCL. */
	if (!reader->libraries.len)
		set_problem(state, note_copy(&process->problem));
	return reader;
}

static int search(const struct process_reader *reader, struct collector *collector)
{
	uint64_t until_ns = reader->first_ns ? 0 : now_ns() + SEARCH_TURN_NS;
	int error = reader->has_searched ? collector_search(collector)
					 : collector_search_all(collector, until_ns);

	while (!error && collector_state(collector)->searching && now_ns() < until_ns)
		error = collector_search(collector);
	return error;
}

void process_reader_run(void *data)
{
	struct process_reader *reader = data;
	uint64_t began_ns = now_ns();
	bool is_early = false;
	int error = 0;

	vec_for_each (log, &reader->libraries) {
		error = error ?: search(reader, log->collector);
		is_early |= !reader->first_ns && collector_state(log->collector)->searching &&
			    now_ns() < reader->search_until_ns;
	}
	reader->has_searched |= !error;
	vec_for_each (log, &reader->libraries) {
		error = error || is_early ? error : motion_read(log);
		collector_pause(log->collector); /* there can be more processes than descriptors */
	}
	reader->error = error;
	if (error || is_early)
		return;
	observations_read(reader->observations);
	reader->last_ns = reader->first_ns ? began_ns : now_ns();
	reader->first_ns = reader->first_ns ?: reader->last_ns;
}

void process_reader_free(struct process_reader *reader)
{
	if (!reader)
		return;
	vec_for_each (log, &reader->libraries)
		motion_free(log);
	vec_free(&reader->libraries);
	observations_free(reader->observations);
	free(reader);
}

uint64_t process_reader_end_ns(const struct process_reader *reader, uint64_t wait_ns)
{
	uint64_t end_ns = reader->first_ns + wait_ns;

	vec_for_each (log, &reader->libraries)
		end_ns = MAX(end_ns, log->moved ? 0 : log->next_copy_ns);
	return end_ns;
}

struct nccl_summary process_reader_summary(const struct process_reader *reader)
{
	struct nccl_summary summary = { 0 };

	vec_for_each (log, &reader->libraries) {
		summary.has_had_comms |= log->has_had_comms;
		summary.moved |= log->moved;
		summary.remakes_comms |= log->remakes_comms;
		summary.has_standstill |= motion_has_standstill(log);
		vec_for_each (comm, &collector_state(log->collector)->comms) {
			const struct comm_state *state = &(*comm)->state;

			summary.has_ready_comm |= !(*comm)->initializing;
			/* One that keeps remaking them may never be seen to be done with that. */
			summary.in_transition |=
				!log->remakes_comms && (state->phase == PHASE_INITIALIZING ||
							state->phase == PHASE_CLOSING);
			summary.local_ranks = MAX(summary.local_ranks, state->local_ranks);
		}
	}
	return summary;
}

static bool is_level(const struct motion_log *log, struct hashmap *counts)
{
	vec_for_each (each, &collector_state(log->collector)->comms) {
		const struct comm_state *comm = &(*each)->state;
		uint64_t launches = comm_launched(comm) +
				    (comm->has_launched || comm->nodes > 1 ? 0 : comm->proxied);

		if (comm_has_moved(*each))
			continue;

		uintptr_t *count = (uintptr_t *)hashmap_slot(counts, KEY(comm->key.hash));
		if (*count && *count != launches + 1)
			return false;
		*count = launches + 1;
	}
	return true;
}

bool process_reader_is_level(const struct process_reader *reader, struct hashmap *counts)
{
	vec_for_each (log, &reader->libraries) {
		if (!is_level(log, counts))
			return false;
	}
	return true;
}

void process_reader_describe(const struct process_reader *reader, bool waited,
			     struct process_state *state)
{
	vec_for_each (log, &reader->libraries) {
		const struct layout *layout = collector_layout(log->collector);

		if (layout->source == LAYOUT_DERIVED && !state->layout_gaps)
			state->layout_gaps = xstrdup(layout_gaps(layout).text);
		set_problem(state, collector_limitation(log->collector));
		if (!motion_describe(log, waited, state))
			set_problem(
				state,
				note_new(
					state->pid, "creator-gone",
					"a proxy's operations are left out, as the communicator that created it is gone"));
	}
}
