/* The ranks of a traced job: the lateness and the detail of each. */
#include "views/html/sections.h"
#include <math.h>

enum { MAX_PLACES = 6, MAX_LINKS = 8 };

struct sent_links {
	const struct judged_link *links[MAX_LINKS]; /* the slow ones first */
	size_t count;				    /* of all */
};

static int percent(double share)
{
	return (int)lround(100 * MAX(0, MIN(share, 1)));
}

static enum map_state state_of(const struct traced_gpu *gpu)
{
	int lateness = percent(gpu->lateness);

	return !gpu->is_told	? MAP_UNTOLD
	       : lateness >= 30 ? MAP_VERY_LATE
	       : lateness >= 15 ? MAP_LATE
	       : lateness >= 5	? MAP_SLIGHTLY_LATE
				: MAP_ON_TIME;
}

static int compare_times(const void *left, const void *right)
{
	return COMPARE((*(const struct profile_place *const *)right)->ns,
		       (*(const struct profile_place *const *)left)->ns);
}

static void describe_places(struct rank_detail *detail, const struct profile *profile)
{
	VEC(const struct profile_place *) places = { 0 };

	vec_for_each (place, &profile->places)
		*vec_push(&places) = place;
	vec_sort(&places, compare_times);

	bool fits = true;
	for (size_t i = 0; fits && i < MIN(places.len, MAX_PLACES); i++) {
		char *text = profile_place_text(places.items[i]);

		fits = detail_add(
			detail, "Main thread", text, DETAIL_PERCENT,
			percent((double)places.items[i]->ns / MAX(profile->sampled_ns, 1)));
		free(text);
	}
	vec_free(&places);
}

static void describe_links(struct rank_detail *detail, const struct sent_links *sent)
{
	for (size_t i = 0; i < MIN(sent->count, MAX_LINKS); i++) {
		const struct judged_link *link = sent->links[i];
		int peer = link->to ? number_in_job(&link->to->who) : NOT_KNOWN;

		bool fits = detail_add(detail, "Sends",
				       phrase("%s%s to%s", link->is_slow ? "slowly, on " : "on ",
					      link->sender->adapter,
					      peer == NOT_KNOWN ? " a rank that is not traced" : "")
					       .text,
				       peer == NOT_KNOWN ? DETAIL_PLAIN : DETAIL_RANK, peer);
		if (fits && link->rate)
			detail_add(detail, "Sends", "while busy", DETAIL_KB_PER_SECOND,
				   llround(MIN(link->rate, 1e15) / 1000));
	}
	if (sent->count > MAX_LINKS)
		detail_add(detail, "Sends", "and on more links", DETAIL_PLAIN, 0);
}

static void describe(struct rank_detail *detail, const struct map_rank *rank, const void *context)
{
	const struct traced_gpu *gpu = rank->traced;
	const struct sent_links *sent = hashmap_get(context, KEY(gpu));

	if (!gpu) {
		detail_add(detail, "Note", "no trace of it is in the input", DETAIL_PLAIN, 0);
		return;
	}
	if (gpu->is_told)
		detail_add(detail, "GPU", "inside collectives", DETAIL_PERCENT,
			   percent(gpu->inside));
	else
		detail_add(detail, "GPU", "nothing showed when it joined its collectives",
			   DETAIL_PLAIN, 0);
	if (gpu->profile)
		describe_places(detail, gpu->profile);
	if (percent(gpu->runnable))
		detail_add(detail, "Proxy", "waiting for a CPU", DETAIL_PERCENT,
			   percent(gpu->runnable));
	if (sent)
		describe_links(detail, sent);
}

void write_trace_map(struct html_document *document, const struct measured_job *job,
		     const struct input *input)
{
	const struct performance *performance = job->performance;
	struct hashmap links_of_gpu = { 0 };
	struct roster roster = {
		.size = job->job ? job->job->size : 0,
		.caption =
			"A rank's lateness is the share of the time by which it is inside collectives less than the usual rank of its communicator. A rank can be late because it waits for another, so only a finding names a culprit.",
		.describe = describe,
		.context = &links_of_gpu,
	};

	vec_for_each (gpu, &performance->gpus) {
		const struct rank_id *who = &gpu->timing->who;

		if (gpu->job == job->job)
			roster_add(&roster, (struct map_rank){ who->host, number_in_job(who),
							       who->gpu, who->pid, state_of(gpu),
							       gpu->is_told ? percent(gpu->lateness)
									    : NOT_KNOWN,
							       .traced = gpu });
	}
	vec_for_each (link, &performance->links) {
		if (link->proxy->job != job->job)
			continue;

		const struct traced_gpu *gpu = performance_gpu(performance, &link->from->who);
		struct sent_links **sent = (void *)hashmap_slot(&links_of_gpu, KEY(gpu));

		*sent = *sent ?: xcalloc(1, sizeof(**sent));
		if ((*sent)->count < MAX_LINKS)
			(*sent)->links[(*sent)->count] = link;
		(*sent)->count++;
	}
	vec_for_each (finding, &job->findings)
		roster_mark(&roster, *finding);
	roster_finish(&roster, document, input);
	hashmap_free(&links_of_gpu, free);
}
