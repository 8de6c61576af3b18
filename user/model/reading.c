#include "model/reading.h"
#include "model/nccl_rows.h"

enum { GROUP_NAME_SIZE = 64 }; /* so that the records which have one fit a line */

static int compare_rows(const void *a, const void *b)
{
	return COMPARE(((const struct row *)a)->id, ((const struct row *)b)->id);
}

const struct row *reading_find(const struct reading *reading, uint64_t id)
{
	_Static_assert(offsetof(struct row, id) == 0, "an id serves as a row to compare with");
	return vec_search(&reading->rows, &id, compare_u64);
}

static int compare_parent(const void *parent, const void *row)
{
	return COMPARE(*(const uint64_t *)parent, ((const struct row *)row)->parent);
}

/* A stored row names only its library's row, which is gone if it was lost or is of another job. */
static bool tie_to_library(const struct reading *reading, struct row *row)
{
	const struct row *library = vec_search(&reading->rows, &row->parent, compare_parent);

	if (!row_has_process(row))
		return reading->rows.len;
	if (!library)
		return false;
	row->library = library->library;
	row->who.pid = library->who.pid;
	rank_id_set_trainer(&row->who, &library->trainer);
	return true;
}

const struct row *reading_next_row(struct row_cursor *cursor)
{
	const struct reading *reading = cursor->reading;

	if (cursor->index < reading->rows.len)
		return &reading->rows.items[cursor->index++];
	while (rows_unpack(&reading->packed, &cursor->packed_place, &cursor->unpacked)) {
		if (tie_to_library(reading, &cursor->unpacked))
			return &cursor->unpacked;
	}
	return NULL;
}

void reading_trim(struct reading *reading)
{
	vec_trim(&reading->rows);
	vec_trim(&reading->packed);
	vec_trim(&reading->timings);
	vec_trim(&reading->links);
	vec_trim(&reading->call_samples);
	vec_for_each (series, &reading->steps)
		vec_trim(&series->spans);
}

struct row *reading_add_row(struct reading *reading, const struct row *row)
{
	struct row *copy = vec_push(&reading->rows);

	*copy = row_copy(row);
	return copy;
}

void reading_add_history(struct reading *reading, const struct slow_history *history)
{
	struct slow_history *copy = vec_push(&reading->histories);

	*copy = (struct slow_history){ history->row, .sampled_ns = history->sampled_ns };
	vec_for_each (collective, &history->collectives)
		*vec_push(&copy->collectives) = *collective;
}

void reading_name_group(struct reading *reading, uint64_t comm, const char *name)
{
	void **slot = hashmap_slot(&reading->group_of_comm, KEY(comm));
	char cut[GROUP_NAME_SIZE];

	if (*slot)
		return;
	text_clean_into(cut, sizeof(cut), name);
	*slot = xstrdup(cut);
}

/* ---- The numbers of ranks ---- */

static bool numbers_before(const struct rank_timing *a, const struct rank_timing *b)
{
	return !b || comm_key_compare(timing_comm_key(a), timing_comm_key(b)) < 0;
}

static void name_as_trainer(const struct reading *reading, const struct hashmap *trainers,
			    uint64_t library, struct rank_id *who)
{
	rank_id_set_trainer(who, hashmap_get(trainers, KEY(library)) ?: &(struct trainer){ 0 });
	who->group = hashmap_get(&reading->group_of_comm, KEY(who->comm));
}

static void name_all_as_trainer(struct reading *reading)
{
	struct hashmap trainers = { 0 }; /* by the id of a library's row */

	vec_for_each (row, &reading->rows) {
		if (row->trainer.source)
			*hashmap_slot(&trainers, KEY(row->parent)) = &row->trainer;
	}
	vec_for_each (row, &reading->rows)
		name_as_trainer(reading, &trainers, row->parent, &row->who);
	vec_for_each (timing, &reading->timings)
		name_as_trainer(reading, &trainers, timing->parent, &timing->who);
	hashmap_free(&trainers, NULL);
}

void reading_number_ranks(struct reading *reading)
{
	struct hashmap first_of_gpu = { 0 };

	name_all_as_trainer(reading);
	vec_for_each (timing, &reading->timings) {
		int gpu[] = { timing->who.pid, timing->who.gpu };
		void **first = hashmap_slot(&first_of_gpu, KEY(gpu));

		if (numbers_before(timing, *first))
			*first = timing;
	}
	vec_for_each (timing, &reading->timings) {
		int gpu[] = { timing->who.pid, timing->who.gpu };
		const struct rank_timing *first = hashmap_get(&first_of_gpu, KEY(gpu));

		timing->who.job_rank = first->who.rank;
		timing->numbers_rank = timing == first;
	}
	hashmap_free(&first_of_gpu, NULL);
}

const struct rank_timing *reading_job_rank(const struct reading *reading, pid_t pid, int gpu)
{
	const struct rank_timing *first = NULL;

	vec_for_each (timing, &reading->timings) {
		if (timing->numbers_rank && timing->who.pid == pid &&
		    (gpu == NOT_KNOWN || timing->who.gpu == gpu) && numbers_before(timing, first))
			first = timing;
	}
	return first;
}

void reading_identify(const struct reading *reading, struct rank_id *who)
{
	vec_for_each (timing, &reading->timings) {
		const struct rank_id *known = &timing->who;

		if (known->pid != who->pid)
			continue;
		who->global_rank = known->global_rank;
		who->rank_source = known->rank_source;
		if (known->comm == who->comm && known->rank == who->rank) {
			who->job_rank = known->job_rank;
			who->group = known->group;
			return;
		}
	}
}

/* ---- Whole readings ---- */

static int compare_instances(const void *left, const void *right)
{
	const struct instance_total *a = left, *b = right;

	return COMPARE(a->row, b->row) ?: COMPARE(a->id, b->id);
}

void reading_finish(struct reading *reading)
{
	vec_sort(&reading->rows, compare_rows);
	vec_for_each (row, &reading->rows) {
		const struct row *library = reading_find(reading, row->parent);
		int first = row->type->keyed ? TOTAL_LIFETIME : TOTAL_PERTURBED;

		for (int total = first; library && !row->has_own_time && total <= TOTAL_PERTURBED;
		     total++)
			row->seen[total] = library->seen[total];
		row->blocked_ns = library ? library->blocked_ns : 0;
	}
	if (reading->derivation.instances.len) {
		vec_sort(&reading->derivation.instances, compare_instances);
		reading->derivation.derive(reading);
		vec_sort(&reading->rows, compare_rows);
	}
	reading_make_timings(reading);
	reading_number_ranks(reading);
}

static void subtract_derivation(struct derivation *difference, const struct derivation *later,
				const struct derivation *earlier)
{
	difference->derive = later->derive;
	vec_for_each (property, &later->properties)
		*vec_push(&difference->properties) = *property;
	vec_for_each (instance, &later->instances) {
		const struct instance_total *before =
			vec_search(&earlier->instances, instance, compare_instances);
		struct instance_total rest = *instance;

		rest.count -= before ? before->count : 0;
		rest.sum -= before ? before->sum : 0;
		if (rest.count)
			*vec_push(&difference->instances) = rest;
	}
}

static void subtract_samples(struct reading *difference, const struct reading *later,
			     const struct reading *earlier)
{
	vec_for_each (series, &later->steps)
		*vec_push(&difference->steps) = step_series_since(series, earlier->elapsed_ns);
	vec_for_each (profile, &later->profiles) {
		const struct profile *before = NULL;

		vec_for_each (each, &earlier->profiles)
			before = each->parent == profile->parent ? each : before;
		*vec_push(&difference->profiles) = profile_since(profile, before);
	}
}

void reading_subtract(struct reading *difference, const struct reading *later,
		      const struct reading *earlier)
{
	*difference = (struct reading){ .elapsed_ns = later->elapsed_ns - earlier->elapsed_ns,
					.wall_ns = later->wall_ns,
					.uprobes = later->uprobes,
					.budget = later->budget,
					.edge_cost_ns = later->edge_cost_ns };
	vec_for_each (row, &later->rows) {
		const struct row *before = reading_find(earlier, row->id);

		if ((before && before->ended) || row->type->derived)
			continue;

		struct row *rest = reading_add_row(difference, row);
		if (row->who.group)
			reading_name_group(difference, row->who.comm, row->who.group);
		if (before)
			row_subtract(rest, before);
	}
	notes_append_copies(&difference->notes, &later->notes);
	vec_for_each (history, &later->histories)
		reading_add_history(difference, history);
	vec_for_each (mismatch, &later->mismatches)
		*vec_push(&difference->mismatches) = *mismatch;
	subtract_samples(difference, later, earlier);
	subtract_derivation(&difference->derivation, &later->derivation, &earlier->derivation);
	reading_finish(difference);
}

void reading_free(struct reading *reading)
{
	vec_for_each (row, &reading->rows)
		row_free(row);
	vec_for_each (timing, &reading->timings)
		free(timing->slow.wide);
	vec_for_each (history, &reading->histories)
		vec_free(&history->collectives);
	vec_for_each (sample, &reading->call_samples)
		vec_free(&sample->stretches);
	vec_for_each (reason, &reading->derivation.reasons)
		free(*reason);
	vec_for_each (series, &reading->steps)
		vec_free(&series->spans);
	vec_for_each (profile, &reading->profiles)
		profile_free(profile);
	vec_for_each (each, &reading->settings)
		settings_release(each->settings);
	vec_for_each (figure, &reading->given)
		free(figure->remark);
	packed_rows_free(&reading->packed);
	notes_free(&reading->notes);
	hashmap_free(&reading->group_of_comm, free);
	free(reading->rows.items);
	free(reading->timings.items);
	free(reading->links.items);
	free(reading->steps.items);
	free(reading->profiles.items);
	free(reading->settings.items);
	free(reading->given.items);
	free(reading->histories.items);
	free(reading->mismatches.items);
	free(reading->call_samples.items);
	free(reading->derivation.reasons.items);
	free(reading->derivation.instances.items);
	free(reading->derivation.properties.items);
	*reading = (struct reading){ 0 };
}
