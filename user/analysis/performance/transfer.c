/*
 * Divides the time inside collectives into waiting for the last rank, and the transfer after it has
 * come. All ranks leave a collective at about the same moment, so the transfer is what the rank
 * that came last spent inside. That needs no common clock.
 */
#include "analysis/lateness.h"
#include "analysis/performance/performance.h"
#include "base/parallel.h"
#include "base/quantile.h"
#include <math.h>
#include <string.h>

enum {
	MAX_COLLECTIVES = 1 << 16, /* of the latest, that are compared one by one */
	/* Two ranks' samples of one collective can differ by two periods, with no wait. */
	LEAST_WAIT_SAMPLES = 3,
	MIN_TRANSFER_SAMPLES = 20,
};

/* With more of its ranks unseen than this, the last to arrive may well be among them. */
static const double MAX_UNSEEN = 0.1;
static const double MIN_DEVIATIONS = 4;

static bool is_used(const struct rank_timing *timing)
{
	return timing_collectives(timing) || timing->payload;
}

static double share_inside(const struct rank_timing *timing)
{
	struct rank_timing room;
	const struct rank_timing *rest = timing_rest(timing, &room);

	return (double)rest->inside_ns / rest->sampled_ns;
}

static uint64_t time_without_stall(const struct rank_timing *timing)
{
	struct rank_timing room;

	return timing_rest(timing, &room)->sampled_ns;
}

/* ---- One communicator ---- */

/* For each of the latest slow collectives, the least that any rank was inside it. */
struct last_arrivals {
	uint64_t first_index;
	VEC(uint32_t) inside_us;
};

static bool is_clear(const struct slow_collective *slow)
{
	return 4 * ((uint64_t)slow->untold_us + slow->suspect_us) <= slow->inside_us;
}

static struct last_arrivals find_last_arrivals(const timing_refs *ranks)
{
	struct last_arrivals last = { UINT64_MAX, { 0 } };
	uint64_t end = 0;

	vec_for_each (rank, ranks) {
		const struct slow_collectives *all = &(*rank)->slow;

		if (!all->len)
			continue;
		last.first_index = MIN(last.first_index, slow_at(all, 0).index);
		end = MAX(end, slow_at(all, all->len - 1).index + 1);
	}
	/* The work stays in proportion to the input, however far apart the numbers lie. */
	last.first_index =
		MAX(last.first_index,
		    end - MIN(end, MIN(MAX_COLLECTIVES, ranks->len * 16 * MAX_SLOW_COLLECTIVES)));
	last.inside_us.len = end - MIN(end, last.first_index);
	last.inside_us.items = xreallocarray(NULL, last.inside_us.len, sizeof(uint32_t));
	memset(last.inside_us.items, UINT8_MAX, last.inside_us.len * sizeof(uint32_t));
	vec_for_each (rank, ranks) {
		for (size_t i = 0; i < (*rank)->slow.len; i++) {
			struct slow_collective slow = slow_at(&(*rank)->slow, i);
			uint64_t at = slow.index - last.first_index;

			if (at < last.inside_us.len && is_clear(&slow))
				last.inside_us.items[at] =
					MIN(last.inside_us.items[at], slow.inside_us);
		}
	}
	return last;
}

/* Its share of the time inside, less the waits that single collectives show. */
static double share_after_waits(const struct rank_timing *timing, const struct last_arrivals *last)
{
	double period_us = (double)timing->sampled_ns / timing->samples / NS_PER_US, waited_ns = 0;
	double time_ns = timing->slow_ns;
	bool has_stall = timing_has_stall(timing);

	for (size_t i = 0; i < timing->slow.len; i++) {
		struct slow_collective slow = slow_at(&timing->slow, i);
		uint64_t at = slow.index - last->first_index;
		double wait_us = at < last->inside_us.len
					 ? (double)slow.inside_us - last->inside_us.items[at]
					 : 0;
		double whole_ns = ((double)slow.inside_us + slow.outside_us) * NS_PER_US;

		if (has_stall && whole_ns >= 0.9 * timing->stall_ns)
			time_ns -= timing->stall_ns;
		else if (wait_us > (LEAST_WAIT_SAMPLES - 0.5) * period_us)
			waited_ns += wait_us * NS_PER_US;
	}
	return MAX(0, share_inside(timing) - (time_ns > 0 ? waited_ns / time_ns : 0));
}

/* By how much sampling can move a rank's share of the time inside. */
static double noise_of(const struct rank_timing *timing, double share)
{
	return MIN(sqrt(share * MAX(1 - share, 0) / timing->samples),
		   0.5 * sqrt(timing_collectives(timing) + 1) / timing->samples);
}

/* The ranks whose time inside was seen nearly whole or, if there are none, mostly. */
static timing_refs clearest_ranks(const struct traced_comm *comm)
{
	timing_refs ranks = { 0 };

	for (int lenient = 0; !ranks.len && lenient <= 1; lenient++) {
		for (size_t i = 0; i < comm->count; i++) {
			const struct rank_timing *timing = comm->ranks[i];

			if (timing_is_told(timing) &&
			    (lenient || timing->untold_ns <= timing->inside_ns / 10))
				*vec_push(&ranks) = timing;
		}
	}
	return ranks;
}

static void divide(struct traced_comm *comm, const timing_refs *ranks)
{
	struct last_arrivals last = find_last_arrivals(ranks);
	double *shares = xcalloc(ranks->len, sizeof(*shares)), least = 1;

	for (size_t i = 0; i < ranks->len; i++)
		shares[i] = share_inside(ranks->items[i]);
	comm->inside = select_value(shares, ranks->len, ranks->len / 2);
	for (size_t i = 0; i < ranks->len; i++) {
		shares[i] = share_after_waits(ranks->items[i], &last);
		least = MIN(least, shares[i]);
	}
	comm->transfer = select_value(shares, ranks->len, (ranks->len - 1) / 2);
	/* A rank that is steadily a little late shows only in its sum. */
	if (least < comm->transfer - MIN_DEVIATIONS * noise_of(ranks->items[0], comm->transfer))
		comm->transfer = least;
	comm->transfer = MIN(comm->transfer, comm->inside);
	vec_free(&last.inside_us);
	free(shares);
}

static const char *work_out_busbw(struct traced_comm *comm, const timing_refs *ranks)
{
	double bytes_per_ns = 0, samples = 0;

	if (comm->ranks[0]->comm_nodes <= 1)
		return "it lies within one node, where no completion can be seen";
	if (!comm->is_told)
		return "nothing showed when its collectives began and ended";
	if (!comm->is_whole)
		return "the last rank to arrive may be one that is not traced; use `ncclbpf report`";
	vec_for_each (rank, ranks) {
		bytes_per_ns += (double)(*rank)->bus_bytes / time_without_stall(*rank);
		samples += (*rank)->samples;
	}
	if (!bytes_per_ns)
		return "the size of its collectives was not seen, or not all ranks must join them";
	if (comm->transfer * samples / ranks->len < MIN_TRANSFER_SAMPLES)
		return "too few samples fell in its transfers; trace for longer";
	comm->busbw = bytes_per_ns / ranks->len * NS_PER_SEC / comm->transfer;
	return NULL;
}

static void add_lateness(const struct performance *performance, const struct traced_comm *comm)
{
	for (size_t i = 0; i < comm->count; i++) {
		const struct rank_timing *timing = comm->ranks[i];

		if (!timing_is_told(timing))
			continue;

		struct traced_gpu *gpu = performance_gpu(performance, &timing->who);
		double own = share_inside(timing);
		gpu->is_told = true;
		gpu->inside = MAX(gpu->inside, own);
		gpu->lateness =
			MAX(gpu->lateness,
			    comm->inside - own - (double)timing->elsewhere_ns / timing->sampled_ns);
	}
}

static bool is_worked_out(const struct traced_comm *comm)
{
	for (size_t i = 0; comm->ranks[0]->comm_size > 1 && i < comm->count; i++) {
		if (is_used(comm->ranks[i]))
			return true;
	}
	return false;
}

static void work_out_comm(void *comms, size_t index)
{
	struct traced_comm *comm = (struct traced_comm *)comms + index;

	if (!is_worked_out(comm))
		return;

	timing_refs ranks = clearest_ranks(comm);
	comm->is_told = ranks.len;
	comm->is_whole = comm->count >= (1 - MAX_UNSEEN) * comm->ranks[0]->comm_size;
	if (comm->is_told)
		divide(comm, &ranks);
	comm->why_no_busbw = work_out_busbw(comm, &ranks);
	vec_free(&ranks);
}

/* ---- Classes and jobs ---- */

struct phrase comm_class_phrase(const struct comm_class *class)
{
	const struct rank_timing *first = class->first;

	if (first->who.group)
		return phrase("%s", first->who.group);
	return phrase("%d ranks on %d node%s", first->comm_size, first->comm_nodes,
		      plural(first->comm_nodes));
}

static struct comm_class *class_of(struct performance *performance, struct hashmap *classes,
				   const struct rank_timing *first, const struct traced_job *job)
{
	const uint64_t key[] = { (uintptr_t)job, first->comm_size, first->comm_nodes,
				 scramble_text(0, first->who.group ?: "") };
	struct comm_class **class = (struct comm_class **)hashmap_slot(classes, KEY(key));

	if (!*class) {
		*class = *vec_push(&performance->classes) = xcalloc(1, sizeof(**class));
		**class = (struct comm_class){ job, .first = first };
	}
	return *class;
}

static void add_to_class(struct comm_class *class, const struct traced_comm *comm)
{
	double weight = (double)comm->count / class->job->gpus;

	class->comms++;
	class->ranks += comm->count;
	class->inside += weight * comm->inside;
	class->transfer += weight * comm->transfer;
	for (size_t i = 0; i < comm->count; i++) {
		const struct rank_timing *timing = comm->ranks[i];
		double seconds = (double)MAX(time_without_stall(timing), 1) / NS_PER_SEC;

		class->calls += timing_collectives(timing) / seconds / class->job->gpus;
		class->payload += timing->payload / seconds / class->job->gpus;
	}
}

static void add_to_job(struct traced_job *job, const struct traced_comm *comm)
{
	double weight = (double)comm->count / job->gpus;

	if (!comm->is_told)
		return;
	job->inside += weight * comm->inside;
	job->transfer += weight * comm->transfer;
	job->why_undivided = NULL;
	if (!comm->is_whole)
		job->why_no_transfer = comm->why_no_busbw;
}

static int compare_by_class(const void *left, const void *right)
{
	const struct traced_comm *a = *(struct traced_comm *const *)left,
				 *b = *(struct traced_comm *const *)right;

	return COMPARE(a->class, b->class) ?: COMPARE(b->busbw, a->busbw);
}

static void add_busbw(struct traced_comm *const *comms, size_t count)
{
	size_t known = 0;

	while (known < count && comms[known]->busbw)
		known++;
	comms[0]->class->busbw = comms[known / 2]->busbw;
	comms[0]->class->why_no_busbw = comms[known / 2]->why_no_busbw;
}

static int compare_classes(const void *left, const void *right)
{
	const struct comm_class *a = *(struct comm_class *const *)left,
				*b = *(struct comm_class *const *)right;

	return COMPARE(b->job->gpus, a->job->gpus) ?: COMPARE(a->job->who->comm, b->job->who->comm) ?: comm_key_compare(timing_comm_key(a->first), timing_comm_key(b->first));
}

void transfers_work_out(struct performance *performance)
{
	VEC(struct traced_comm *) used = { 0 };
	struct hashmap classes = { 0 };

	vec_for_each (job, &performance->jobs)
		(*job)->why_undivided =
			"no collective was seen to begin and end: that takes the network";
	parallel_for(performance->comms.len, COMMS_FOR_A_THREAD, work_out_comm,
		     performance->comms.items);
	vec_for_each (comm, &performance->comms) {
		if (!is_worked_out(comm))
			continue;

		struct traced_job *job = performance_gpu(performance, &comm->ranks[0]->who)->job;
		if (comm->is_told)
			add_lateness(performance, comm);
		comm->class = class_of(performance, &classes, comm->ranks[0], job);
		add_to_class(comm->class, comm);
		add_to_job(job, comm);
		*vec_push(&used) = comm;
	}
	vec_sort(&used, compare_by_class);
	for (size_t first = 0, end = 0; first < used.len; first = end) {
		while (end < used.len && used.items[end]->class == used.items[first]->class)
			end++;
		add_busbw(&used.items[first], end - first);
	}
	/* A GPU can be inside the collectives of several communicators at once. */
	vec_for_each (job, &performance->jobs) {
		(*job)->transfer /= MAX((*job)->inside, 1);
		(*job)->inside = MIN((*job)->inside, 1);
	}
	vec_sort(&performance->classes, compare_classes);
	hashmap_free(&classes, NULL);
	vec_free(&used);
}
