/* A verdict of the hang rules, for people. */
#include "base/text.h"
#include "model/whereabouts.h"
#include "model/work_text.h"
#include "views/hardware.h"
#include "views/job_setup.h"
#include "views/summary.h"
#include <inttypes.h>

enum { LINES_SHOWN = 8, PLACES_SHOWN = 4 };

/* The heading goes on the first line of a list only. */
static void print_line(FILE *stream, const char *heading, size_t index, const char *text)
{
	fprintf(stream, "  %-13s%s\n", index ? "" : heading, text);
}

static void print_rest(FILE *stream, size_t count)
{
	if (count > LINES_SHOWN)
		print_line(stream, "", 0,
			   phrase("and %zu more; -j lists them", count - LINES_SHOWN).text);
}

static void print_hardware(FILE *stream, const struct rank_id *who)
{
	phrase_list lines = { 0 };

	describe_hardware(who, &lines);
	vec_for_each (line, &lines)
		print_line(stream, "", 0, phrase("  %s", line->text).text);
	vec_free(&lines);
}

static void print_ranks(FILE *stream, const char *heading, const struct finding *verdict,
			const struct rank_list *ranks)
{
	for (size_t i = 0; i < MIN(ranks->listed.len, LINES_SHOWN); i++) {
		const struct rank_id *who = &ranks->listed.items[i];
		struct phrase text = rank_phrase(who);

		if (who->comm && who->comm != verdict->comm && who->global_rank == NOT_KNOWN &&
		    !who->group)
			text = phrase("%s of communicator %08" PRIx64, text.text, who->comm >> 32);
		print_line(stream, heading, i, text.text);
		print_hardware(stream, who);
	}
	print_rest(stream, ranks->count);
}

static void print_victims(FILE *stream, const struct finding *verdict)
{
	const struct victims *all = &verdict->hang.waiting_ranks;

	if (all->count) {
		print_line(stream, "Waiting", 0,
			   phrase("rank%s %s", plural(all->count), all->ranks).text);
		return;
	}
	for (size_t i = 0; i < MIN(verdict->hang.victims.len, LINES_SHOWN); i++) {
		const struct victims *victims = &verdict->hang.victims.items[i];
		char *text = xasprintf("rank%s %s of communicator %08" PRIx64,
				       plural(victims->count), victims->ranks, victims->comm >> 32);

		print_line(stream, "Waiting", i, text);
		free(text);
	}
	print_rest(stream, verdict->hang.victims.len);
}

/* The hosts and GPUs of ranks are known from the summary, so only their numbers are given here. */
static void print_culprit_places(FILE *stream, const struct finding *verdict)
{
	const struct rank_list *culprits = &verdict->culprits;
	size_t shown = 0;

	vec_for_each (who, &culprits->listed) {
		char *place = shown < PLACES_SHOWN ? thread_text(who->thread) : NULL;
		int number = who->global_rank != NOT_KNOWN ? who->global_rank : who->rank;

		if (!place)
			continue;
		print_line(stream,
			   culprits->count == 1 ? "It is in"
						: text_label("Rank %d in", number).text,
			   0, place);
		free(place);
		shown++;
	}
}

static void print_waiting_places(FILE *stream, const struct finding *verdict)
{
	const struct hang_evidence *hang = &verdict->hang;

	for (size_t i = 0; i < MIN(hang->places.len, PLACES_SHOWN); i++) {
		const struct waiting_place *place = &hang->places.items[i];
		const struct torch_work *work = place->work;
		char *thread = work && work->site ? NULL : thread_text(place->thread);
		struct phrase who = phrase(" [rank%s %s]", plural(place->count), place->ranks);
		char *text =
			xasprintf("%s%s%s%s%s", work ? work_phrase(place->group, work).text : "",
				  work ? work_site_phrase(work).text : "",
				  work && thread ? "; the CPU is in " : "", thread ?: "",
				  hang->places.len > 1 ? who.text : "");

		print_line(stream, "They are in", i, text);
		free(text);
		free(thread);
	}
	if (hang->places.len > PLACES_SHOWN)
		print_line(stream, "", 0,
			   phrase("and %zu more places; -j lists them",
				  hang->places.len - PLACES_SHOWN)
				   .text);
}

/* "6 min 12 s" */
static struct label clock_label(uint64_t ns)
{
	unsigned long seconds = (ns + NS_PER_SEC / 2) / NS_PER_SEC;

	if (seconds >= 3600)
		return text_label("%lu h %lu min", seconds / 3600, seconds / 60 % 60);
	return seconds >= 60 ? text_label("%lu min %lu s", seconds / 60, seconds % 60)
			     : text_label("%lu s", seconds);
}

static void print_duration(FILE *stream, const struct finding *verdict)
{
	const struct hang_evidence *hang = &verdict->hang;
	struct phrase end = phrase("no watchdog will end the job");

	if (hang->has_timeout && hang->time_left_ns > 0)
		end = phrase("PyTorch kills the job in %s", clock_label(hang->time_left_ns).text);
	else if (hang->has_timeout)
		end = phrase("PyTorch's timeout passed %s ago",
			     clock_label(-hang->time_left_ns).text);
	if (hang->stuck_ns)
		print_line(stream, "For", 0,
			   phrase("%s; %s", clock_label(hang->stuck_ns).text, end.text).text);
	else if (hang->still_ns && verdict->fault)
		print_line(stream, "For", 0,
			   phrase("at least the %s that it was watched",
				  text_duration(hang->still_ns).text)
				   .text);
}

static void print_job(FILE *stream, const struct finding *verdict)
{
	static const char *const sources[RANK_SOURCE_COUNT] = {
		[RANK_FROM_SLURM] = "by Slurm's environment",
		[RANK_FROM_MPI] = "by MPI's environment",
		[RANK_FROM_TORCHRUN] = "by the launcher's environment",
		[RANK_FROM_GROUP] = "as in PyTorch",
	};
	const struct hang_evidence *hang = &verdict->hang;
	const char *job = hang->job_name;
	struct label numbering = hang->rank_source ? text_label("%s", sources[hang->rank_source])
						   : text_label("as in communicator %08" PRIx64,
								verdict->comm >> 32);

	print_line(stream, "Job", 0,
		   phrase("%s%s%zu rank%s seen in %zu communicator%s; ranks are numbered %s", job,
			  *job ? ": " : "", hang->ranks_seen, plural(hang->ranks_seen),
			  hang->comms_seen, plural(hang->comms_seen), numbering.text)
			   .text);
}

static void print_action(FILE *stream, const struct finding *verdict)
{
	host_list hosts = finding_hosts(verdict);
	enum action action = finding_action(verdict);
	struct phrase text = phrase("%s", action_name(action));

	for (size_t i = 0; action == ACTION_DRAIN && i < hosts.len; i++)
		text = phrase("%s%s%s", text.text, i ? " and " : " ", hosts.items[i]);
	print_line(stream, "Action", 0, text.text);
	vec_free(&hosts);
}

/* The answer comes first, and the evidence below it. */
void print_verdict(FILE *stream, const struct finding *verdict)
{
	const struct hang_evidence *hang = &verdict->hang;

	fprintf(stream, "%s: %s\n\n", finding_name(verdict->kind), verdict->summary);
	print_culprit_places(stream, verdict);
	print_waiting_places(stream, verdict);
	print_duration(stream, verdict);
	if (verdict->advice)
		print_line(stream, "Do", 0, verdict->advice);
	if (verdict->fault) {
		print_action(stream, verdict);
		fputc('\n', stream);
	}
	if (hang->ranks_seen)
		print_job(stream, verdict);
	print_ranks(stream, "Culprit", verdict, &verdict->culprits);
	print_ranks(stream, "Candidates", verdict, &verdict->candidates);
	for (size_t i = 0; i < hang->lines.len; i++)
		print_line(stream, verdict->fault ? "Evidence" : "Note", i, hang->lines.items[i]);
	print_victims(stream, verdict);
	print_job_setup(stream, &hang->setup, print_line);
	if (hang->still_ns)
		print_line(
			stream, "Watched", 0,
			phrase("no progress for %s%s", text_duration(hang->still_ns).text,
			       verdict->fault
				       ? "; a checkpoint or a compilation that takes longer can look the same"
				       : "")
				.text);
}
