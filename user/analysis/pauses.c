#include "analysis/pauses.h"

enum {
	MIN_SAMPLES_IN_PAUSE = 3,
	/* The others must go on within the next sample, or within this part of the pause. */
	PROMPT_PART = 8,
};

static const uint64_t MIN_PAUSE_NS = 10 * NS_PER_MS;

static bool has_called(const struct calling_rank *rank)
{
	return rank->launched != rank->paused_launched ||
	       rank->exchanged_ns != rank->paused_exchanged_ns;
}

/* The one that had launched less than every other when the pause began, or NULL. */
static struct calling_rank *find_laggard(const calling_ranks *ranks)
{
	struct calling_rank *least = ranks->items[0];
	size_t equals = 0;

	vec_for_each (rank, ranks)
		least = (*rank)->paused_launched < least->paused_launched ? *rank : least;
	vec_for_each (rank, ranks)
		equals += (*rank)->paused_launched == least->paused_launched;
	return equals == 1 ? least : NULL;
}

/* NCCL does not count sends and receives. So this is the one that ended the pause, or NULL. */
static struct calling_rank *find_first_to_resume(const calling_ranks *ranks)
{
	struct calling_rank *first = ranks->items[0];

	vec_for_each (rank, ranks) {
		if ((*rank)->resumed_ns <= (*rank)->paused_exchanged_ns)
			return NULL;
		first = (*rank)->resumed_ns < first->resumed_ns ? *rank : first;
	}
	return first;
}

static void look(struct pause *pause, const calling_ranks *ranks)
{
	vec_for_each (rank, ranks) {
		if (!(*rank)->posture)
			return;
	}
	pause->looks++;
	vec_for_each (each, ranks) {
		struct calling_rank *rank = *each;
		uint64_t common = UINT64_MAX;

		vec_for_each (other, ranks)
			common &= *other == rank ? UINT64_MAX : (*other)->posture;
		rank->is_odd = !(rank->posture & POSTURE_RUNNING) && common & ~rank->posture;
		rank->odd_looks += rank->is_odd;
	}
}

static void judge(const struct pause *pause, const calling_ranks *ranks, bool all_went_on)
{
	struct calling_rank *laggard = find_laggard(ranks);
	struct calling_rank *rank = laggard ?: all_went_on ? find_first_to_resume(ranks) : NULL;
	uint64_t length = pause->ended_ns - pause->began_ns;

	if (rank && all_went_on && rank->is_odd && 2 * rank->odd_looks >= pause->looks)
		rank->late_ns += length;
	else if (laggard)
		laggard->behind_ns += length;
}

/* Returns whether more samples are needed to tell. */
static bool await_the_rest(struct pause *pause, const calling_ranks *ranks, size_t called,
			   uint64_t time_ns)
{
	pause->ended_ns = pause->ended_ns ?: time_ns;

	bool is_prompt =
		pause->samples_since++ <= 1 ||
		time_ns - pause->ended_ns <= (pause->ended_ns - pause->began_ns) / PROMPT_PART;
	if (is_prompt && called < ranks->len)
		return true;
	judge(pause, ranks, is_prompt);
	return false;
}

static void begin(struct pause *pause, const calling_ranks *ranks, uint64_t time_ns)
{
	*pause = (struct pause){ .began_ns = time_ns };
	vec_for_each (each, ranks) {
		struct calling_rank *rank = *each;

		rank->paused_launched = rank->launched;
		rank->paused_exchanged_ns = rank->exchanged_ns;
		rank->odd_looks = 0;
		rank->is_odd = false;
	}
}

void pause_sample(struct pause *pause, const calling_ranks *ranks, uint64_t time_ns, bool is_whole)
{
	size_t called = 0, exchanging = 0;

	vec_for_each (rank, ranks) {
		called += has_called(*rank);
		exchanging += (*rank)->exchanged_ns > 0;
	}
	pause->wants_postures = false;
	if (is_whole && called && pause->samples >= MIN_SAMPLES_IN_PAUSE &&
	    pause->last_ns - pause->began_ns >= MIN_PAUSE_NS &&
	    await_the_rest(pause, ranks, called, time_ns))
		return;
	if (!is_whole || called || !pause->samples)
		begin(pause, ranks, time_ns);
	else
		look(pause, ranks);
	pause->last_ns = time_ns;
	pause->samples++;
	/* Ever more rarely, but always in the pause's second half. */
	pause->wants_postures = pause->samples > 1 && powerof2(pause->samples) &&
				(exchanging == ranks->len || find_laggard(ranks));
}
