/* The merged stacks of a trace: the places where the ranks' main threads spent their time. */
#include "views/html/sections.h"

enum { MAX_PLACES = 12, RANGES_SHOWN = 6 };

struct merged_place {
	const struct profile_place *place; /* of the rank that is there most */
	const struct rank_id *who;
	double mean, most; /* of the ranks' shares */
	VEC(int) ranks;
	size_t count;
	bool is_blamed; /* a finding says that a late rank loses its time there */
};

typedef VEC(struct merged_place) merged_place_list;

static struct merged_place *merged(merged_place_list *places, struct hashmap *by_key, uint64_t key)
{
	uintptr_t *index = (uintptr_t *)hashmap_slot(by_key, KEY(key));

	if (!*index) {
		vec_push(places);
		*index = places->len;
	}
	return &places->items[*index - 1];
}

/* Gives the number of ranks that were sampled. */
static size_t merge_places(const struct measured_job *job, merged_place_list *places)
{
	struct hashmap by_key = { 0 };
	size_t sampled = 0;

	vec_for_each (gpu, &job->performance->gpus) {
		if (gpu->job != job->job || !gpu->profile || !gpu->profile->sampled_ns)
			continue;
		sampled++;
		vec_for_each (place, &gpu->profile->places) {
			struct merged_place *all = merged(places, &by_key, place->key);
			double share = MIN(1, (double)place->ns / gpu->profile->sampled_ns);

			if (!all->count++ || share > all->most) {
				all->place = place;
				all->who = &gpu->timing->who;
				all->most = share;
			}
			all->mean += share;
			if (number_in_job(&gpu->timing->who) != NOT_KNOWN)
				*vec_push(&all->ranks) = number_in_job(&gpu->timing->who);
		}
	}
	vec_for_each (place, places)
		place->mean /= sampled;
	vec_for_each (each, &job->findings) {
		const struct finding *finding = *each;
		bool is_late = finding->kind == FINDING_STRAGGLER || finding->kind == FINDING_PAUSE;
		const struct profile_place *place = is_late ? finding->straggler.place : NULL;

		if (place && hashmap_get(&by_key, KEY(place->key)))
			merged(places, &by_key, place->key)->is_blamed = true;
	}
	hashmap_free(&by_key, NULL);
	return sampled;
}

/* A place matters if all ranks are there for some of the time, or one for much of it. */
static int compare_places(const void *left, const void *right)
{
	const struct merged_place *a = left, *b = right;

	return COMPARE(b->is_blamed, a->is_blamed) ?: COMPARE(b->mean + b->most, a->mean + a->most) ?: COMPARE(a->place->key, b->place->key);
}

static void write_place(FILE *stream, struct merged_place *place)
{
	char *text = profile_place_text(place->place);
	char *ranges = text_ranges(place->ranks.items, place->ranks.len, RANGES_SHOWN);

	markup(stream, "<tr%s><td class=\"wide\">", place->is_blamed ? " class=blamed" : "");
	if (place->is_blamed)
		markup(stream, "<small><i class=\"sign culprit\"></i>late here</small> ");
	markup(stream, "<code>%.400s</code></td><td>%s <small>%s</small></td>", text,
	       count_phrase(place->count, "rank").text, place->count > 1 ? ranges : "");
	markup(stream, "<td class=\"number\">%.1f %%</td><td>", 100 * place->mean);
	markup_bar(stream, place->mean, place->most);
	markup(stream, "</td><td class=\"number\">%.1f %%</td><td class=\"whole\">",
	       100 * place->most);
	markup_rank(stream, place->who, text_label("rank %d", number_in_job(place->who)).text);
	markup(stream, "</td></tr>\n");
	free(text);
	free(ranges);
}

void write_trace_stacks(FILE *stream, const struct measured_job *job)
{
	static const char title[] = "Merged stacks";
	merged_place_list places = { 0 };
	size_t sampled = merge_places(job, &places);

	if (!places.len) {
		section_empty(
			stream, "stacks", title,
			"The trace has no sample of a main thread's stack: it was too short, the stacks could not be read, or release 0.1.0 wrote it.");
		return;
	}
	vec_sort(&places, compare_places);
	section_begin(stream, "stacks", title);
	markup(stream,
	       "<div class=\"scroll\"><table><tr><th>Where the main thread is<th>Seen in<th class=\"number\">Mean<th>Share of the time<th class=\"number\">Most<th>In</tr>\n");
	for (size_t i = 0; i < places.len; i++) {
		if (i < MAX_PLACES)
			write_place(stream, &places.items[i]);
		vec_free(&places.items[i].ranks);
	}
	markup(stream,
	       "</table></div><p class=\"caption\">The innermost frame is first. The bar is the mean of the %s sampled, and the tick the most of any.</p>",
	       count_phrase(sampled, "rank").text);
	markup_left_out(stream, places.len - MIN(places.len, MAX_PLACES), "place");
	section_end(stream);
	vec_free(&places);
}
