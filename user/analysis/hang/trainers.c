#include "analysis/hang/trainers.h"

static uint64_t launch_of(const struct trainer_process *trainer)
{
	return job_launch(&trainer->process->state.job, &trainer->process->state.trainer);
}

/* A rank's children inherit its environment, so of two with one rank, the one at work is it. */
static int claim_of(const struct trainer_process *trainer)
{
	return 2 * (trainer->process->state.trainer.source == RANK_FROM_GROUP) +
	       (trainer->gpu != NULL);
}

static int compare_trainers(const void *left, const void *right)
{
	const struct trainer_process *a = left, *b = right;

	return COMPARE(launch_of(a), launch_of(b)) ?: COMPARE(a->rank, b->rank) ?:
	       COMPARE(claim_of(b), claim_of(a)) ?: COMPARE(a->process->run->id, b->process->run->id) ?:
	       COMPARE(a->process->state.pid, b->process->state.pid);
}

static void list_trainers(struct cluster *cluster)
{
	vec_for_each (gpu, &cluster->gpus) {
		const struct trainer *trainer = &gpu->process->state.trainer;

		if (trainer->source &&
		    (gpu == cluster->gpus.items || gpu[-1].process != gpu->process))
			*vec_push(&cluster->trainers) =
				(struct trainer_process){ gpu->process, gpu,
							  .rank = trainer->rank };
	}
	vec_for_each (process, &cluster->processes) {
		const struct process_state *state = &(*process)->state;

		if (!state->comms.len && state->trainer.source && state->trainer.launch &&
		    state->state != RUN_EXITED)
			*vec_push(&cluster->trainers) =
				(struct trainer_process){ *process, .rank = state->trainer.rank };
	}
	vec_sort(&cluster->trainers, compare_trainers);
}

static size_t launch_length(const struct cluster *cluster, size_t first)
{
	const struct trainer_process *all = cluster->trainers.items;
	size_t end = first + 1;

	while (end < cluster->trainers.len && launch_of(&all[first]) &&
	       launch_of(&all[end]) == launch_of(&all[first]))
		end++;
	return end - first;
}

/* False if two have an equal claim to a rank, as when the input holds two runs of a job. */
static bool is_one_launch(const struct trainer_process *trainers, size_t count)
{
	const struct trainer_process *holder = trainers;

	for (size_t i = 1; i < count; i++) {
		if (trainers[i].rank != holder->rank)
			holder = &trainers[i];
		else if (trainers[i].gpu || claim_of(&trainers[i]) == claim_of(holder))
			return false;
	}
	return true;
}

void trainers_find(struct cluster *cluster)
{
	size_t kept = 0;

	list_trainers(cluster);
	for (size_t first = 0, count; first < cluster->trainers.len; first += count) {
		struct trainer_process *launch = &cluster->trainers.items[first];
		struct gpu *joined = NULL;
		int last_rank = NOT_KNOWN;

		count = launch_length(cluster, first);

		bool is_one = is_one_launch(launch, count);
		for (size_t i = 0; i < count; i++) {
			struct trainer_process each = launch[i];

			if (each.gpu || (is_one && each.rank != last_rank))
				cluster->trainers.items[kept++] = each;
			last_rank = each.rank;
			joined = joined ?: each.gpu;
			if (is_one && each.gpu)
				gpu_job(each.gpu)->job = gpu_job(joined);
		}
	}
	cluster->trainers.len = kept;
}

static int compare_ranks(const void *left, const void *right)
{
	return COMPARE((*(struct trainer_process *const *)left)->rank,
		       (*(struct trainer_process *const *)right)->rank);
}

/* A communicator can join two launches, as a trainer's and a server's. Their ranks do not mix. */
static void settle_trainers(struct job_view *job)
{
	size_t count = job->trainers.len;

	vec_sort(&job->trainers, compare_ranks);
	vec_unique(&job->trainers, compare_ranks);
	if (job->trainers.len < count)
		vec_free(&job->trainers);
	vec_for_each (trainer, &job->trainers) {
		if ((*trainer)->gpu)
			(*trainer)->gpu->trainer = *trainer;
	}
}

void trainers_place(struct cluster *cluster, const size_t *job_of_root)
{
	for (size_t first = 0, count; first < cluster->trainers.len; first += count) {
		struct trainer_process *launch = &cluster->trainers.items[first];
		size_t job = 0;

		count = launch_length(cluster, first);
		for (size_t i = 0; i < count && !job; i++)
			job = launch[i].gpu
				      ? job_of_root[gpu_job(launch[i].gpu) - cluster->gpus.items]
				      : 0;
		if (!job) {
			vec_push(&cluster->jobs);
			job = cluster->jobs.len;
		}
		for (struct trainer_process *each = launch; each < launch + count; each++) {
			size_t own = each->gpu
					     ? job_of_root[gpu_job(each->gpu) - cluster->gpus.items]
					     : job;

			*vec_push(&cluster->jobs.items[own - 1].trainers) = each;
		}
	}
	vec_for_each (job, &cluster->jobs)
		settle_trainers(job);
	/* The GPUs of a process lie together, and all have its rank. */
	vec_for_each (gpu, &cluster->gpus) {
		if (gpu > cluster->gpus.items && gpu[-1].process == gpu->process &&
		    gpu_job(gpu - 1) == gpu_job(gpu))
			gpu->trainer = gpu[-1].trainer;
	}
}

struct trainer_process *job_trainer(const struct job_view *job, int rank)
{
	const struct trainer_process wanted = { .rank = rank }, *key = &wanted;
	struct trainer_process **found = vec_search(&job->trainers, &key, compare_ranks);

	return found ? *found : NULL;
}
