/* Adds to a concluded verdict where its ranks are, and for how long they have been there. */
#include "analysis/hang/torch_rules.h"
#include "base/text.h"
#include "model/whereabouts.h"
#include <string.h>

enum { VICTIM_RANGES = 64 };

/*
 * Lists the GPUs that wait and are not named, each under its largest communicator. The job's GPUs
 * are sorted by that communicator, so one pass groups them.
 */
static void list_victims(struct verdict *verdict)
{
	const struct job_view *job = verdict->job;
	int *ranks = xcalloc(job->gpus.len, sizeof(*ranks));
	size_t count = 0;

	for (size_t i = 0; i < job->gpus.len; i++) {
		const struct gpu *gpu = job->gpus.items[i];
		const struct communicator *comm = gpu->members[0]->comm;

		if (gpu->waiting && !gpu->named)
			ranks[count++] = gpu->members[0]->rank;
		if (count &&
		    (i + 1 == job->gpus.len || job->gpus.items[i + 1]->members[0]->comm != comm)) {
			*vec_push(&verdict->finding.hang.victims) =
				(struct victims){ comm->hash,
						  text_ranges(ranks, count, VICTIM_RANGES), count };
			count = 0;
		}
	}
	free(ranks);
}

static bool is_victim(const struct trainer_process *trainer)
{
	return trainer->gpu ? trainer->gpu->waiting && !trainer->gpu->named
			    : trainer->waiting && !trainer->named;
}

/* The same by the trainer's numbers, if every victim has one. */
static void list_waiting_ranks(struct verdict *verdict)
{
	const struct job_view *job = verdict->job;
	VEC(int) ranks = { 0 };

	vec_for_each (gpu, &job->gpus) {
		if ((*gpu)->waiting && !(*gpu)->trainer)
			return;
	}
	vec_for_each (trainer, &job->trainers) {
		if (is_victim(*trainer))
			*vec_push(&ranks) = (*trainer)->rank;
	}
	if (ranks.len)
		verdict->finding.hang.waiting_ranks =
			(struct victims){ .ranks = text_ranges(ranks.items, ranks.len,
							       VICTIM_RANGES),
					  .count = ranks.len };
	vec_free(&ranks);
}

/* One rank that waits. Ranks with equal keys are in the same place. */
struct sighting {
	uint64_t group, number, stack;
	const struct group_member *member;
	const struct thread_stack *thread;
	int rank;
};

typedef VEC(struct sighting) sighting_list;

static int compare_places(const struct sighting *a, const struct sighting *b)
{
	return COMPARE(a->group, b->group) ?: COMPARE(a->number, b->number) ?: COMPARE(a->stack, b->stack);
}

static int compare_sightings(const void *left, const void *right)
{
	const struct sighting *a = left, *b = right;

	return compare_places(a, b) ?: COMPARE(a->rank, b->rank);
}

static void add_sighting(sighting_list *all, const struct seen_process *process,
			 const struct trainer_process *trainer, int rank)
{
	const struct group_member *member = trainer ? trainer->running ?: trainer->queued : NULL;
	const struct thread_stack *thread = telling_thread(&process->state);
	const struct call_stack *stack =
		member && member->work->site ? member->work->site : thread_call_stack(thread);
	uint64_t name = 0;

	/* A mesh has many groups of one name, and their ranks are all in one place. */
	for (const char *letter = member ? member->state->name : ""; *letter; letter++)
		name = scramble(name + *letter);
	if (member || stack)
		*vec_push(all) = (struct sighting){ name,
						    member ? member->work->number : 0,
						    stack ? stack->id : 0,
						    member,
						    thread,
						    rank };
}

static int compare_crowds(const void *left, const void *right)
{
	const struct waiting_place *a = left, *b = right;

	return COMPARE(b->is_evidence, a->is_evidence) ?: COMPARE(b->count, a->count) ?: strcmp(a->ranks, b->ranks);
}

static void add_place(struct verdict *verdict, const struct sighting *first, size_t count)
{
	const struct group_member *member = first->member;
	int *ranks = xcalloc(count, sizeof(*ranks));
	bool is_evidence = false;

	for (size_t i = 0; i < count; i++) {
		ranks[i] = first[i].rank;
		is_evidence |= member && first[i].member->work == verdict->work;
	}
	*vec_push(&verdict->finding.hang.places) = (struct waiting_place){
		.ranks = text_ranges(ranks, count, VICTIM_RANGES),
		.count = count,
		.is_evidence = is_evidence,
		.group = member ? member->state : NULL,
		.work = member ? member->work : NULL,
		.thread = first->thread,
	};
	free(ranks);
}

/* Where the victims wait; or, in a verdict that has only candidates, where those do. */
static void list_places(struct verdict *verdict)
{
	const struct job_view *job = verdict->job;
	struct hang_evidence *hang = &verdict->finding.hang;
	bool of_all = !hang->victims.len && !hang->waiting_ranks.count &&
		      !verdict->finding.culprits.count;
	sighting_list all = { 0 };

	vec_for_each (trainer, &job->trainers) {
		if (of_all || is_victim(*trainer))
			add_sighting(&all, (*trainer)->process, *trainer, (*trainer)->rank);
	}
	for (size_t i = 0; !job->trainers.len && i < job->gpus.len; i++) {
		const struct gpu *gpu = job->gpus.items[i];

		if ((of_all || (gpu->waiting && !gpu->named)) &&
		    gpu->members[0]->comm == job->comms.items[0])
			add_sighting(&all, gpu->process, NULL, gpu->members[0]->rank);
	}
	vec_sort(&all, compare_sightings);
	for (size_t first = 0, end = 0; first < all.len; first = end) {
		while (end < all.len && !compare_places(&all.items[first], &all.items[end]))
			end++;
		add_place(verdict, &all.items[first], end - first);
	}
	vec_sort(&hang->places, compare_crowds);
	vec_free(&all);
}

/*
 * Each host measures the age of its own calls, so their clocks need not agree. The first timeout
 * ends the job, since the launcher then ends the other ranks.
 */
static void add_times(struct verdict *verdict)
{
	struct hang_evidence *hang = &verdict->finding.hang;

	vec_for_each (member, &verdict->groups->members) {
		const struct torch_work *work = member->work;

		if (!work)
			continue;
		hang->stuck_ns = MAX(hang->stuck_ns, work->age_ns);
		if (!work->timeout_ns)
			continue;

		int64_t left_ns = (int64_t)work->timeout_ns - (int64_t)work->age_ns;
		hang->time_left_ns = hang->has_timeout ? MIN(hang->time_left_ns, left_ns) : left_ns;
		hang->has_timeout = true;
	}
}

/* Of the culprit's loader workers, one that is fetching a batch; or NULL. */
static const struct thread_stack *describe_loader(const struct cluster *cluster,
						  struct verdict *verdict,
						  const struct rank_id *culprit)
{
	vec_for_each (each, &cluster->processes) {
		const struct process_state *process = &(*each)->state;
		const struct thread_stack *thread =
			process->loader_of == culprit->pid && process_host(*each) == culprit->host
				? telling_thread(process)
				: NULL;

		if (thread && call_stack_find_named(thread->python, "fetch")) {
			char *place = thread_text(thread);

			add_evidence(verdict, "its loader worker, pid %d, is in %s", process->pid,
				     place);
			free(place);
			return thread;
		}
	}
	return NULL;
}

/* Where the culprit's stack was seen, the advice can say more than to look at it. */
static void sharpen_advice(const struct cluster *cluster, struct verdict *verdict)
{
	struct finding *finding = &verdict->finding;
	const struct rank_id *culprit = finding->culprits.listed.items;

	if (!verdict->blames_cpu || !culprit || !thread_call_stack(culprit->thread))
		return;

	/* One look is too little to say that it waits there, but enough to doubt the opposite. */
	if (gpu_library_place(culprit->thread->native) != CPU_ELSEWHERE) {
		finding->action = finding->action ?: ACTION_INVESTIGATE;
		free(finding->advice);
		finding->advice = xstrdup(
			"It was last seen in a call of CUDA's or NCCL's. If {stacks} shows it there again, a GPU of {host} is the cause.");
		return;
	}

	bool in_loader = call_stack_find_named(culprit->thread->python, "_try_get_data");
	const struct thread_stack *worker =
		in_loader ? describe_loader(cluster, verdict, culprit) : NULL;
	const char *object = (worker ?: culprit->thread)->object ?: "", *advice;

	if (*object == '/')
		advice =
			worker ? "Look at the file that its loader worker is blocked on, and at its storage, on {host}."
			       : "Look at that file and its storage, on {host}.";
	else if (in_loader)
		advice = "It waits for its data loader: {all stacks} shows the workers.";
	else
		advice = "Find out why that code does not return: {all stacks} shows every thread.";
	if (!finding->action && *object == '/')
		finding->action = ACTION_INVESTIGATE;
	free(finding->advice);
	finding->advice = xasprintf("%s Nothing points at a GPU or the network.", advice);
}

void describe_scene(const struct cluster *cluster, struct verdict *verdict)
{
	mark_work_waiters(verdict->job);
	list_victims(verdict);
	list_waiting_ranks(verdict);
	list_places(verdict);
	add_times(verdict);
	sharpen_advice(cluster, verdict);
}
