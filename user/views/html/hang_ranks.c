/* The ranks of a job that `diagnose` has judged: the state and the detail of each. */
#include "model/history_text.h"
#include "model/whereabouts.h"
#include "model/work_text.h"
#include "views/hardware.h"
#include "views/html/sections.h"
#include <ctype.h>

enum { MAX_CALLS = 3, MAX_PEERS = 4, MAX_FRAMES = 16 };

struct hang_lookup {
	struct hashmap numbers; /* in the job, plus 1, by communicator and rank */
	struct hashmap victims; /* by the same; communicator 0 stands for the trainer's numbers */
	bool victims_are_cut;
};

static const struct comm_state *comm_of(const struct stack_job *job,
					const struct job_process *process)
{
	const struct process_state *state = &process->seen->state;

	vec_for_each (comm, &state->comms) {
		if (comm->key.hash == job->comm.hash && comm->rank == process->rank)
			return comm;
	}
	return state->comms.items;
}

/* ---- States ---- */

/* A verdict has its victims as ranges, such as "0-2,7", which end in "..." if there are many. */
static void add_victims(struct hang_lookup *lookup, const struct victims *victims)
{
	char *at = victims->ranks;

	while (at && isdigit((unsigned char)*at)) {
		uint64_t first = strtoul(at, &at, 10);
		uint64_t last = *at == '-' ? strtoul(at + 1, &at, 10) : first;

		for (uint64_t key[] = { victims->comm, first }; key[1] <= last; key[1]++)
			hashmap_add(&lookup->victims, KEY(key));
		at += *at == ',';
	}
	lookup->victims_are_cut |= at && *at;
}

static bool has_stuck_work(const struct process_state *state)
{
	bool is_stuck = false;

	vec_for_each (link, &state->links)
		is_stuck |= link->motion == MOTION_STUCK;
	vec_for_each (group, &state->torch.groups)
		is_stuck |= group->pending.len && group->pending.items->overdue;
	return is_stuck;
}

static bool is_victim(const struct hang_lookup *lookup, const struct map_rank *rank)
{
	const struct process_state *state = &rank->seen->state;
	const uint64_t by_trainer[] = { 0, rank->number };
	bool is_listed = hashmap_get(&lookup->victims, KEY(by_trainer));

	vec_for_each (comm, &state->comms) {
		const uint64_t key[] = { comm->key.hash, comm->rank };

		is_listed |= comm->gpu == rank->gpu && hashmap_get(&lookup->victims, KEY(key));
	}
	return is_listed;
}

static bool has_moved(const struct process_state *state)
{
	bool moved = state->cpu.activity == CPU_LAUNCHING;

	vec_for_each (comm, &state->comms)
		moved |= comm->moved;
	vec_for_each (link, &state->links)
		moved |= link->motion == MOTION_MOVED;
	vec_for_each (group, &state->torch.groups)
		moved |= group->moved;
	return moved;
}

static enum map_state state_of(const struct hang_lookup *lookup, const struct map_rank *rank)
{
	const struct seen_process *seen = rank->seen;
	const struct process_state *state = &seen->state;

	if (run_state_is_halted(state->state))
		return MAP_STOPPED;
	if (state->state == RUN_EXITED)
		return MAP_ENDED;
	if (is_victim(lookup, rank))
		return MAP_WAITING;
	if (!seen->run->elapsed_ns)
		return MAP_UNTOLD;
	if (has_moved(state))
		return MAP_MOVING;
	if (has_stuck_work(state))
		return MAP_WAITING;
	/* Past the end of a list that was cut, a rank may wait where nothing of its own shows it.
	 */
	return seen->incomplete || state->problem.text || lookup->victims_are_cut ? MAP_UNTOLD
										  : MAP_STILL;
}

static void add_processes(struct roster *roster, struct hang_lookup *lookup,
			  const struct stack_job *job)
{
	roster->size = job->size;
	vec_for_each (process, &job->processes) {
		const struct process_state *state = &process->seen->state;
		const struct comm_state *own = comm_of(job, process);

		if (process->is_loader || (job->has_ranks && process->rank == NOT_KNOWN && !own))
			continue;

		struct map_rank *rank = roster_add(
			roster, (struct map_rank){ process->seen->run->host, process->rank,
						   own ? own->gpu : NOT_KNOWN, state->pid,
						   .lateness = NOT_KNOWN, .seen = process->seen });
		rank->state = state_of(lookup, rank);
		vec_for_each (comm, &state->comms) {
			const uint64_t key[] = { comm->key.hash, comm->rank };

			if (comm->gpu == rank->gpu)
				*(uintptr_t *)hashmap_slot(&lookup->numbers, KEY(key)) =
					rank->number + 1U;
		}
	}
}

static void add_histories(struct roster *roster, const struct finding *verdict,
			  const struct death_toll *toll)
{
	vec_for_each (death, &toll->ranks) {
		const struct rank_progress *progress = &death->history->progress;
		struct rank_id who = history_id(death->history, death->part->host);
		struct map_rank *rank = roster_find(roster, &who);

		roster->size = MAX(roster->size, progress_job_size(progress));
		if (!rank)
			rank = roster_add(
				roster,
				(struct map_rank){ who.host, leading_rank(&who), who.gpu, who.pid,
						   progress->is_waiting ? MAP_WAITING : MAP_UNTOLD,
						   .lateness = NOT_KNOWN });
		rank->history = death->history;
		/* Of a hang, the map shows the standstill and not the ends that followed it. */
		if (death->history->end.time_ns &&
		    (!rank->seen || !verdict->fault || verdict->kind == FINDING_DIED))
			rank->state = MAP_ENDED;
	}
}

/* ---- Details ---- */

static void describe_calls(struct rank_detail *detail, const struct process_state *state)
{
	size_t shown = 0;

	vec_for_each (group, &state->torch.groups) {
		if (group->pending.len && shown++ < MAX_CALLS)
			detail_add(detail, "Unfinished",
				   work_phrase(group, group->pending.items).text, DETAIL_PLAIN, 0);
	}
}

/* Its connections that stand still lead to its peers, so a reader can walk along the waits. */
static void describe_peers(struct rank_detail *detail, const struct hang_lookup *lookup,
			   const struct map_rank *rank)
{
	uintptr_t shown[MAX_PEERS];
	size_t count = 0;

	for (int sends = 0; sends < 2; sends++) {
		vec_for_each (link, &rank->seen->state.links) {
			const struct nccl_op *op = &link->op;
			const uint64_t own[] = { link->comm, op->rank },
				       far[] = { link->comm, op->peer };

			/* With PXN, a proxy also has its neighbours' sends. */
			if (link->motion != MOTION_STUCK || op->send != sends ||
			    (uintptr_t)hashmap_get(&lookup->numbers, KEY(own)) != rank->number + 1U)
				continue;

			uintptr_t peer = (uintptr_t)hashmap_get(&lookup->numbers, KEY(far));
			bool is_new = true;
			for (size_t i = 0; i < count; i++)
				is_new &= shown[i] != 2 * peer + sends;
			if (!is_new)
				continue;
			if (count == MAX_PEERS) {
				detail_add(detail, "Stands still", "and more", DETAIL_PLAIN, 0);
				return;
			}
			shown[count++] = 2 * peer + sends;
			detail_add(detail, "Stands still",
				   phrase("its %s%s", sends ? "send to" : "receive from",
					  peer ? "" : " a rank that is not in the input")
					   .text,
				   peer ? DETAIL_RANK : DETAIL_PLAIN, (int64_t)peer - 1);
		}
	}
}

static void describe_history(struct rank_detail *detail, const struct rank_history *history)
{
	const struct rank_progress *progress = &history->progress;

	if (history->end.time_ns) {
		detail_add(detail, "End", ending_phrase(&history->end).text, DETAIL_PLAIN, 0);
		detail_add(detail, "End", text_time(history->end.time_ns).text, DETAIL_PLAIN, 0);
	}
	if (progress->last_call_count)
		detail_add(detail, "Last call", last_call_phrase(progress->last_calls).text,
			   DETAIL_PLAIN, 0);
	if (progress->warned_ns)
		detail_add(detail, "NCCL warned", progress->warning, DETAIL_PLAIN, 0);
}

static void describe_stack(struct rank_detail *detail, const struct call_stack *stack)
{
	for (size_t i = 0; stack && i < stack->frames.len; i++) {
		if (i == MAX_FRAMES) {
			detail_add(detail, "Stack", "and more, in the merged stacks", DETAIL_PLAIN,
				   0);
			return;
		}
		if (!detail_take(detail, "Stack", frame_text(&stack->frames.items[i])))
			return;
	}
}

static void describe(struct rank_detail *detail, const struct map_rank *rank, const void *context)
{
	const struct process_state *state = rank->seen ? &rank->seen->state : NULL;
	const struct thread_stack *thread = rank->named ? rank->named->thread : NULL;
	phrase_list hardware = { 0 };

	thread = thread ?: state ? telling_thread(state) : NULL;
	thread = thread ?: rank->history ? &rank->history->thread : NULL;
	if (!state && !rank->history)
		detail_add(detail, "Note", "no record of it is in the input", DETAIL_PLAIN, 0);
	if (state && state->state != RUN_RUNNING)
		detail_add(detail, "Process", run_state_names[state->state], DETAIL_PLAIN, 0);
	if (rank->history)
		describe_history(detail, rank->history);
	if (thread_call_stack(thread)) {
		detail_take(detail, "In", call_stack_text(thread_call_stack(thread)));
		detail_take(detail, "In", thread_activity_text(thread));
	}
	if (state) {
		describe_calls(detail, state);
		describe_peers(detail, context, rank);
		detail_add(detail, "Note", state->problem.text, DETAIL_PLAIN, 0);
		detail_add(detail, "NCCL warned", state->warning, DETAIL_PLAIN, 0);
	}
	if (rank->named)
		describe_hardware(rank->named, &hardware);
	vec_for_each (line, &hardware)
		detail_add(detail, "Hardware", line->text, DETAIL_PLAIN, 0);
	vec_free(&hardware);
	describe_stack(detail, thread_call_stack(thread));
}

void write_hang_map(struct html_document *document, const struct judged_job *job,
		    const struct input *input)
{
	const struct finding *verdict = job->verdict;
	struct hang_lookup lookup = { 0 };
	struct roster roster = { .describe = describe, .context = &lookup };

	if (verdict->hang.waiting_ranks.count)
		add_victims(&lookup, &verdict->hang.waiting_ranks);
	for (size_t i = 0; !verdict->hang.waiting_ranks.count && i < verdict->hang.victims.len; i++)
		add_victims(&lookup, &verdict->hang.victims.items[i]);
	if (job->processes)
		add_processes(&roster, &lookup, job->processes);
	if (job->toll)
		add_histories(&roster, verdict, job->toll);
	roster_mark(&roster, verdict);
	if (verdict->culprits.count > verdict->culprits.listed.len ||
	    verdict->candidates.count > verdict->candidates.listed.len)
		roster.caption = "Only the first 1,024 culprits or candidates are marked as such.";
	roster_finish(&roster, document, input);
	hashmap_free(&lookup.numbers, NULL);
	hashmap_free(&lookup.victims, NULL);
}
