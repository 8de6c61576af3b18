#include "views/prometheus/lean.h"
#include "model/nccl_rows.h"

/* A communicator with less than one part in this of the busiest one's calls is passed over. */
enum { BUSY_SHARE = 4 };

struct gpu_series {
	const struct series *rank, *proxy;
	uint64_t most_calls;
};

static struct gpu_series *gpu_of(struct hashmap *gpus, const struct row *sum)
{
	const int key[] = { sum->who.pid, sum->who.gpu };
	void **slot = hashmap_slot(gpus, KEY(key));

	return *slot = *slot ?: xcalloc(1, sizeof(struct gpu_series));
}

/* A late GPU shows only in a communicator that crosses the network. */
static uint64_t telling_calls(const struct row *sum)
{
	return sum->comm_nodes > 1 ? sum->seen[TOTAL_LAUNCHED] + sum->seen[TOTAL_UNCOUNTED] : 0;
}

static struct comm_key key_of(const struct row *sum)
{
	return (struct comm_key){ sum->comm_size, sum->comm_order, sum->who.comm };
}

/* Stragglers are found among a communicator's ranks, so all of them must make the same choice. */
static void choose_ranks(struct hashmap *gpus, const struct series_group *group)
{
	vec_for_each (series, &group->series) {
		const struct row *sum = &(*series)->sum;
		struct gpu_series *gpu = gpu_of(gpus, sum);

		gpu->most_calls = MAX(gpu->most_calls, sum->ended ? 0 : telling_calls(sum));
	}
	vec_for_each (series, &group->series) {
		const struct row *sum = &(*series)->sum;
		struct gpu_series *gpu = gpu_of(gpus, sum);

		if (!sum->ended && telling_calls(sum) >= howmany(gpu->most_calls, BUSY_SHARE) &&
		    (!gpu->rank || comm_key_compare(key_of(sum), key_of(&gpu->rank->sum)) < 0))
			gpu->rank = *series;
	}
}

/* A proxy that has wanted the CPU most is the one whose starving hurts. */
static void choose_proxies(struct hashmap *gpus, const struct series_group *group)
{
	static const uint64_t wanted = BIT(ON_CPU) | BIT(RUNNABLE);

	vec_for_each (series, &group->series) {
		const struct row *sum = &(*series)->sum;
		struct gpu_series *gpu = gpu_of(gpus, sum);
		const struct row *best = gpu->proxy ? &gpu->proxy->sum : NULL;
		uint64_t comm = gpu->rank ? gpu->rank->sum.who.comm : 0;

		/* That of the chosen communicator stays, unless another is far busier. */
		if (!sum->ended &&
		    (!best ||
		     row_sum(sum, wanted, true) * (sum->who.comm == comm ? BUSY_SHARE : 1) >
			     row_sum(best, wanted, true) *
				     (best->who.comm == comm ? BUSY_SHARE : 1)))
			gpu->proxy = *series;
	}
}

/*
 * Of each GPU's proxy in the chosen communicator: the link on which it has sent most, and the one
 * on which it has most held a sender up.
 */
static void choose_links(struct lean_choice *choice, const struct hashmap *comms,
			 const struct series_group *group)
{
	struct hashmap ends = { 0 };

	for (int takes = 0; takes <= 1; takes++) {
		vec_for_each (series, &group->series) {
			const struct row *sum = &(*series)->sum;
			const int64_t key[] = { sum->who.pid, sum->who.gpu,
						sum->tags[LINK_DIRECTION] };
			enum total most =
				sum->tags[LINK_DIRECTION] ? TOTAL_FIFO_STEPS : TOTAL_UNREADY;

			if (sum->ended || sum->tags[LINK_TRAFFIC] ||
			    !hashmap_get(comms, KEY(sum->who.comm)))
				continue;

			struct series **best = (struct series **)hashmap_slot(&ends, KEY(key));
			if (takes && *best == *series)
				hashmap_add(&choice->series, KEY(*series));
			else if (!takes && (!*best || sum->seen[most] > (*best)->sum.seen[most]))
				*best = *series;
		}
	}
	hashmap_free(&ends, NULL);
}

void lean_choose(struct lean_choice *choice, const struct series_table *table,
		 const standing_list *standings)
{
	struct hashmap gpus = { 0 }, comms = { 0 };

	choice->standings = standings;
	vec_for_each (group, &table->groups) {
		if (group->type == &rank_rows)
			choose_ranks(&gpus, group);
	}
	vec_for_each (group, &table->groups) {
		if (group->type == &proxy_rows)
			choose_proxies(&gpus, group);
	}
	vec_for_each (group, &table->groups) {
		vec_for_each (series, &group->series) {
			const struct gpu_series *gpu =
				group->type == &rank_rows || group->type == &proxy_rows
					? gpu_of(&gpus, &(*series)->sum)
					: NULL;

			if (gpu && (*series)->sum.who.gpu != NOT_KNOWN &&
			    (gpu->rank == *series || gpu->proxy == *series))
				hashmap_add(&choice->series, KEY(*series));
			if (gpu && gpu->rank == *series)
				hashmap_add(&comms, KEY((*series)->sum.who.comm));
		}
	}
	vec_for_each (group, &table->groups) {
		if (group->type == &link_rows)
			choose_links(choice, &comms, group);
	}
	hashmap_free(&gpus, free);
	hashmap_free(&comms, NULL);
}

void lean_choice_free(struct lean_choice *choice)
{
	hashmap_free(&choice->series, NULL);
}

static const struct standing *standing_of(const standing_list *standings, pid_t pid)
{
	vec_for_each (standing, standings) {
		if (standing->who.pid == pid)
			return standing;
	}
	return NULL;
}

const char *job_key_of(const standing_list *standings, const struct row *row)
{
	const struct standing *standing = standing_of(standings, row->who.pid);

	return standing ? standing->job_key : job_name(&row->job);
}

static bool is_chosen(const struct lean_choice *choice, const struct series_group *group,
		      const struct series *series)
{
	const struct row *sum = &series->sum;
	bool has_any = false;

	if (group->type == &rank_rows || group->type == &proxy_rows || group->type == &link_rows)
		return hashmap_get(&choice->series, KEY(series));
	/* A rank's workers have its libraries too, and a node can have hundreds of them. */
	if (group->type == &library_rows)
		return !sum->ended && (!sum->library->type->has_ranks || sum->blocked_ns ||
				       standing_of(choice->standings, sum->who.pid));
	for (const struct metric *metric = group->rule->metrics; metric->name; metric++)
		has_any |= metric->is_lean && sum->seen[metric->total];
	return has_any;
}

struct series_group lean_group(const struct lean_choice *choice, const struct series_group *whole)
{
	struct series_group group = { .type = whole->type, .rule = whole->rule };

	vec_for_each (each, &whole->series) {
		struct labels labels = { 0 };

		if (!is_chosen(choice, whole, *each))
			continue;

		struct series *copy = *vec_push(&group.series) = xcalloc(1, sizeof(*copy));
		*copy = **each;
		labels.length = stpcpy(labels.text, copy->labels) - labels.text;
		labels_add(&labels, "job_key", job_key_of(choice->standings, &copy->sum));
		copy->labels = xstrdup(labels.text);
	}
	return group;
}

void lean_group_free(struct series_group *group)
{
	vec_for_each (series, &group->series) {
		free((*series)->labels);
		free(*series);
	}
	vec_free(&group->series);
}
