#include "model/job_choice.h"
#include "model/row_type.h"

/* Each round reads the whole input. A real job is joined in two or three. */
enum { MAX_ROUNDS = 16 };

struct job_choice {
	const char *id;
	struct hashmap *chosen;
	struct hashmap keys; /* the communicators and the launches of what is chosen */
	VEC(uint64_t) comms; /* of what is being offered */
};

static void offer(struct job_choice *choice, const void *what, const struct job *job,
		  const struct trainer *trainer)
{
	bool is_chosen = job_matches(job, choice->id);

	/* Pods that have no communicator yet are joined by their launcher. */
	if (job_is_pod(job))
		*vec_push(&choice->comms) = job_launch(job, trainer);
	vec_for_each (key, &choice->comms)
		is_chosen |= hashmap_get(&choice->keys, KEY(*key)) != NULL;
	vec_for_each (key, &choice->comms) {
		if (is_chosen && *key)
			hashmap_add(&choice->keys, KEY(*key));
	}
	if (is_chosen)
		hashmap_add(choice->chosen, KEY(what));
	choice->comms.len = 0;
}

static void offer_run(struct job_choice *choice, const struct run *run)
{
	vec_for_each (process, &run->processes) {
		const struct process_state *state = &(*process)->state;

		vec_for_each (comm, &state->comms)
			*vec_push(&choice->comms) = comm->key.hash;
		offer(choice, *process, &state->job, &state->trainer);
	}
	for (size_t i = 0; run->recording && i < run->recording->ranks.len; i++) {
		const struct rank_progress *progress = &run->recording->ranks.items[i].progress;

		for (size_t comm = 0; comm < progress->comm_count; comm++)
			*vec_push(&choice->comms) = progress->comms[comm];
		offer(choice, run, &progress->job, &progress->trainer);
	}
	vec_for_each (row, &run->reading.rows) {
		if (row->type != &library_rows)
			continue;
		vec_for_each (timing, &run->reading.timings) {
			if (timing->parent == row->parent)
				*vec_push(&choice->comms) = timing->who.comm;
		}
		offer(choice, row, &row->job, &row->trainer);
	}
}

void choose_job(const struct fleet *fleet, const char *id, struct hashmap *chosen)
{
	struct job_choice choice = { id, .chosen = chosen };
	size_t known = SIZE_MAX;

	for (int round = 0; round < MAX_ROUNDS && choice.keys.len != known; round++) {
		known = choice.keys.len;
		vec_for_each (run, &fleet->runs)
			offer_run(&choice, *run);
	}
	hashmap_free(&choice.keys, NULL);
	vec_free(&choice.comms);
}
