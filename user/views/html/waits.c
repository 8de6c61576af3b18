/* Who waits for whom: boxes of those that wait, and an arrow to what they wait for. */
#include "model/whereabouts.h"
#include "model/work_text.h"
#include "views/html/sections.h"
#include <inttypes.h>

enum { MAX_BOXES = 6, MAX_GRAPHS = 4 };

static const char title[] = "Who waits for whom";

/* Without other waiters, the arrow is a loop. */
static void begin_graph(FILE *stream, bool has_waiters)
{
	markup(stream, "<div class=\"graph%s\"><ul class=\"waiters\">\n",
	       has_waiters ? "" : " cycle");
}

static void cross_graph(FILE *stream, const char *label)
{
	markup(stream, "</ul><p class=\"arrow\">%s</p><ul class=\"awaited\">\n", label);
}

static void end_graph(FILE *stream)
{
	markup(stream, "</ul></div>\n");
}

static void write_rest(FILE *stream, size_t count, const char *noun)
{
	if (count > MAX_BOXES)
		markup(stream, "<li class=\"rest\">and %s</li>\n",
		       count_phrase(count - MAX_BOXES, noun).text);
}

/* It leaves the box open, for what they wait in. */
static void begin_waiters(FILE *stream, size_t count, const char *ranges)
{
	markup(stream, "<li><i class=\"sign waiting\"></i>");
	if (count == 1)
		markup(stream, "<b>rank %.100s</b>", ranges);
	else
		markup(stream, "<b>%s</b> <small>%.100s</small>", count_phrase(count, "rank").text,
		       ranges);
}

static void write_named(FILE *stream, const struct rank_list *ranks, const char *state,
			const char *place)
{
	for (size_t i = 0; i < MIN(ranks->listed.len, MAX_BOXES); i++) {
		const struct rank_id *who = &ranks->listed.items[i];
		char *thread = thread_text(who->thread);

		markup(stream, "<li class=\"%s-box\"><i class=\"sign %s\"></i><b>", state, state);
		markup_rank(stream, who, rank_phrase(who).text);
		markup(stream, "</b><code>%.400s</code></li>\n", thread ?: place ?: "");
		free(thread);
	}
	write_rest(stream, ranks->count, phrase("more %s", state).text);
}

static void write_place(FILE *stream, const struct waiting_place *place)
{
	char *thread = place->work ? NULL : thread_text(place->thread);

	begin_waiters(stream, place->count, place->ranks);
	markup(stream, "<code>%.400s</code></li>\n",
	       place->work ? work_phrase(place->group, place->work).text : thread ?: "");
	free(thread);
}

static void write_victims(FILE *stream, const struct hang_evidence *hang)
{
	size_t placed = 0, waiting = 0;

	vec_for_each (place, &hang->places)
		placed += place->count;
	vec_for_each (victims, &hang->victims)
		waiting += victims->count;
	waiting = hang->waiting_ranks.count ?: waiting;
	/* The places say more, but only of the ranks whose stack or call was seen. */
	if (placed >= waiting) {
		for (size_t i = 0; i < MIN(hang->places.len, MAX_BOXES); i++)
			write_place(stream, &hang->places.items[i]);
		write_rest(stream, hang->places.len, "more place");
	} else if (hang->waiting_ranks.count) {
		begin_waiters(stream, waiting, hang->waiting_ranks.ranks);
		markup(stream, "</li>\n");
	} else {
		for (size_t i = 0; i < MIN(hang->victims.len, MAX_BOXES); i++) {
			const struct victims *victims = &hang->victims.items[i];

			begin_waiters(stream, victims->count, victims->ranks);
			markup(stream, "<code>of communicator %s</code></li>\n",
			       text_label("%08" PRIx64, victims->comm >> 32).text);
		}
		write_rest(stream, hang->victims.len, "more communicator");
	}
}

static const char *why_no_graph(const struct finding *verdict)
{
	if (!verdict->fault)
		return "The verdict finds no fault, so no rank is seen to hold up another.";
	if (!verdict->culprits.count && !verdict->candidates.count)
		return "The waits lead to no rank that could be named; the verdict says where the ranks are.";
	return verdict->kind == FINDING_DIED
		       ? "No snapshot shows the others waiting for the rank that ended."
		       : "No rank is seen to wait but those that the verdict names.";
}

void write_hang_waits(FILE *stream, const struct finding *verdict)
{
	const struct hang_evidence *hang = &verdict->hang;
	size_t named = verdict->culprits.count + verdict->candidates.count;
	bool is_cycle = verdict->kind == FINDING_DEADLOCK && named > 1;
	/* Without victims or culprits, the places are those of the candidates themselves. */
	bool has_waiters = hang->victims.len || hang->waiting_ranks.count ||
			   (hang->places.len && verdict->culprits.count);

	if (!verdict->fault || !named || (!is_cycle && !has_waiters)) {
		section_empty(stream, "waits", title, why_no_graph(verdict));
		return;
	}
	section_begin(stream, "waits", title);
	begin_graph(stream, has_waiters);
	if (has_waiters)
		write_victims(stream, hang);
	cross_graph(stream, !has_waiters	      ? "wait for each other"
			    : hang->links.len	      ? "wait for a link of"
			    : verdict->culprits.count ? "wait for"
						      : "wait for some of");
	write_named(stream, &verdict->culprits, "culprit", NULL);
	if (!verdict->culprits.count)
		write_named(stream, &verdict->candidates, "candidate", NULL);
	end_graph(stream);
	if (has_waiters)
		markup(stream,
		       "<p class=\"caption\">A rank may wait directly, or through others.%s</p>",
		       is_cycle ? " Those that are named wait for each other." : "");
	section_end(stream);
}

static void write_lateness(FILE *stream, const struct measured_job *job,
			   const struct finding *finding)
{
	const struct straggler_evidence *late = &finding->straggler;
	const struct traced_comm *comm = performance_comm(job->performance, finding->comm);
	char *place = late->place ? profile_place_text(late->place) : NULL;
	bool is_open = finding->candidates.count || late->rotating;

	begin_graph(stream, true);
	markup(stream, "<li><i class=\"sign waiting\"></i><b>the other ranks</b>");
	if (comm)
		markup(stream, " <small>of %s, which has %s</small>",
		       comm_name_of(&comm->ranks[0]->who).text,
		       count_phrase(comm->ranks[0]->comm_size, "rank").text);
	if (finding->kind == FINDING_PAUSE)
		markup(stream, "<code>for up to %s</code></li>\n",
		       text_duration(late->longest_ns).text);
	else
		markup(stream, "<code>for %.0f %% of the time</code></li>\n", 100 * late->share);
	cross_graph(stream, is_open ? "wait for some of" : "wait for");
	write_named(stream, finding->candidates.count ? &finding->candidates : &finding->culprits,
		    is_open ? "candidate" : "culprit", is_open ? NULL : place);
	end_graph(stream);
	free(place);
}

void write_trace_waits(FILE *stream, const struct measured_job *job)
{
	size_t count = 0;

	vec_for_each (each, &job->findings) {
		if ((*each)->kind != FINDING_STRAGGLER && (*each)->kind != FINDING_PAUSE)
			continue;
		if (!count)
			section_begin(stream, "waits", title);
		if (count++ < MAX_GRAPHS)
			write_lateness(stream, job, *each);
	}
	if (!count) {
		section_empty(
			stream, "waits", title,
			"A trace shows this only for a straggler or a pause, and none was found.");
		return;
	}
	markup_left_out(stream, count - MIN(count, MAX_GRAPHS), "late rank");
	section_end(stream);
}
