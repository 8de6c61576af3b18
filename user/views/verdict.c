/* A verdict of the hang rules, for people. */
#include "views/verdict.h"
#include "base/text.h"
#include "model/history_text.h"
#include "model/whereabouts.h"
#include "model/work_text.h"
#include "views/hardware.h"
#include "views/summary.h"
#include <inttypes.h>

enum { LINES_SHOWN = 8, PLACES_SHOWN = 4, HISTORIES_SHOWN = 2 };

/* The heading goes on the first line of a list only. */
static void print_text_line(FILE *stream, const char *heading, size_t index, const char *text)
{
	fprintf(stream, "  %-13s%s\n", index ? "" : heading, text);
}

struct line_sink {
	FILE *stream;
	line_printer *print;
};

static void print_line(const struct line_sink *sink, const char *heading, size_t index,
		       const char *text)
{
	sink->print(sink->stream, heading, index, text);
}

static void print_rest(const struct line_sink *sink, size_t count)
{
	if (count > LINES_SHOWN)
		print_line(sink, "", 0,
			   phrase("and %zu more; -j lists them", count - LINES_SHOWN).text);
}

static void print_hardware(const struct line_sink *sink, const struct rank_id *who)
{
	phrase_list lines = { 0 };

	describe_hardware(who, &lines);
	vec_for_each (line, &lines)
		print_line(sink, "", 0, phrase("  %s", line->text).text);
	vec_free(&lines);
}

static void print_history(const struct line_sink *sink, const struct rank_progress *progress)
{
	struct phrase pace = pace_phrase(progress);

	if (progress->last_call_count)
		print_line(sink, "", 0,
			   phrase("  its last call seen: %s, at %s%s%s",
				  last_call_phrase(progress->last_calls).text,
				  text_time(progress->last_calls->time_ns).text,
				  *pace.text ? "; " : "", pace.text)
				   .text);
	if (progress->warned_ns) {
		char *text = xasprintf("  NCCL's last warning: %s", progress->warning);

		print_line(sink, "", 0, text);
		free(text);
	}
}

static void print_ranks(const struct line_sink *sink, const char *heading,
			const struct finding *verdict, const struct rank_list *ranks)
{
	for (size_t i = 0; i < MIN(ranks->listed.len, LINES_SHOWN); i++) {
		const struct rank_id *who = &ranks->listed.items[i];
		struct phrase text = rank_phrase(who);

		if (who->comm && who->comm != verdict->comm && who->global_rank == NOT_KNOWN &&
		    !who->group)
			text = phrase("%s of communicator %08" PRIx64, text.text, who->comm >> 32);
		print_line(sink, heading, i, text.text);
		print_hardware(sink, who);
		if (who->history && i < HISTORIES_SHOWN)
			print_history(sink, &who->history->progress);
	}
	print_rest(sink, ranks->count);
}

static void print_victims(const struct line_sink *sink, const struct finding *verdict)
{
	const struct victims *all = &verdict->hang.waiting_ranks;

	if (all->count) {
		print_line(sink, "Waiting", 0,
			   phrase("rank%s %s", plural(all->count), all->ranks).text);
		return;
	}
	for (size_t i = 0; i < MIN(verdict->hang.victims.len, LINES_SHOWN); i++) {
		const struct victims *victims = &verdict->hang.victims.items[i];
		char *text = xasprintf("rank%s %s of communicator %08" PRIx64,
				       plural(victims->count), victims->ranks, victims->comm >> 32);

		print_line(sink, "Waiting", i, text);
		free(text);
	}
	print_rest(sink, verdict->hang.victims.len);
}

static bool is_past(const struct finding *verdict)
{
	return verdict->hang.incident.outcome >= INCIDENT_RESUMED;
}

/* A stack that was read now and then says where a rank died only if it is fresh. */
static struct label stack_age(const struct rank_id *who)
{
	const struct rank_history *history = who->history;

	if (!history || who->thread != &history->thread || history->end.time_ns < history->stack_ns)
		return (struct label){ "" };
	return text_label(", %.1f s before its end",
			  (double)(history->end.time_ns - history->stack_ns) / NS_PER_SEC);
}

/* The hosts and GPUs of ranks are known from the summary, so only their numbers are given here. */
static void print_culprit_places(const struct line_sink *sink, const struct finding *verdict)
{
	const struct rank_list *culprits = &verdict->culprits;
	size_t shown = 0;

	vec_for_each (who, &culprits->listed) {
		char *place = shown < PLACES_SHOWN ? thread_text(who->thread) : NULL;
		int number = who->global_rank != NOT_KNOWN ? who->global_rank : who->rank;

		if (!place)
			continue;

		char *text = xasprintf("%s%s", place, stack_age(who).text);
		print_line(sink,
			   culprits->count > 1		   ? text_label("Rank %d in", number).text
			   : verdict->kind == FINDING_DIED ? "Last seen in"
			   : is_past(verdict)		   ? "It was in"
							   : "It is in",
			   0, text);
		free(text);
		free(place);
		shown++;
	}
}

static void print_waiting_places(const struct line_sink *sink, const struct finding *verdict)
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

		print_line(sink, is_past(verdict) ? "They were in" : "They are in", i, text);
		free(text);
		free(thread);
	}
	if (hang->places.len > PLACES_SHOWN)
		print_line(sink, "", 0,
			   phrase("and %zu more places; -j lists them",
				  hang->places.len - PLACES_SHOWN)
				   .text);
}

static void print_duration(const struct line_sink *sink, const struct finding *verdict)
{
	const struct hang_evidence *hang = &verdict->hang;
	struct phrase end = phrase("no watchdog will end the job");

	if (hang->has_timeout && hang->time_left_ns > 0)
		end = phrase("PyTorch kills the job in %s", text_clock(hang->time_left_ns).text);
	else if (hang->has_timeout)
		end = phrase("PyTorch's timeout passed %s ago",
			     text_clock(-hang->time_left_ns).text);
	if (hang->incident.outcome == INCIDENT_ENDED)
		end = phrase("then it ended");
	else if (hang->incident.outcome == INCIDENT_OPEN)
		end = phrase("the record ends there%s%s", hang->has_timeout ? ", and " : "",
			     hang->has_timeout ? end.text : "");
	if (hang->stuck_ns && hang->incident.outcome != INCIDENT_RESUMED)
		print_line(sink, "For", 0,
			   phrase("%s; %s", text_clock(hang->stuck_ns).text, end.text).text);
	else if (hang->still_ns && verdict->fault && !hang->incident.outcome)
		print_line(sink, "For", 0,
			   phrase("at least the %s that it was watched",
				  text_duration(hang->still_ns).text)
				   .text);
}

static void print_job(const struct line_sink *sink, const struct finding *verdict)
{
	static const char *const sources[RANK_SOURCE_COUNT] = {
		[RANK_FROM_SLURM] = "by Slurm's environment",
		[RANK_FROM_MPI] = "by MPI's environment",
		[RANK_FROM_TORCHRUN] = "by the launcher's environment",
		[RANK_FROM_GROUP] = "as in PyTorch",
	};
	const struct hang_evidence *hang = &verdict->hang;
	struct phrase name =
		*hang->job->pod_name && job_is_pod(hang->job)
			? phrase("that of pod %s/%s", hang->job->pod_namespace, hang->job->pod_name)
			: phrase("%s%s%s", hang->job->slurm_number,
				 *hang->job->slurm_number ? ", " : "", job_name(hang->job));
	const char *job = name.text;
	struct label numbering = hang->rank_source   ? text_label("%s", sources[hang->rank_source])
				 : !hang->comms_seen ? text_label("by nobody yet")
						     : text_label("as in communicator %08" PRIx64,
								  verdict->comm >> 32);

	print_line(sink, "Job", 0,
		   phrase("%s%s%zu rank%s seen in %zu communicator%s; ranks are numbered %s", job,
			  *job ? ": " : "", hang->ranks_seen, plural(hang->ranks_seen),
			  hang->comms_seen, plural(hang->comms_seen), numbering.text)
			   .text);
}

static void print_action(const struct line_sink *sink, const struct finding *verdict)
{
	host_list hosts = finding_hosts(verdict);
	enum action action = finding_action(verdict);
	struct phrase text = phrase("%s", action_name(action));

	for (size_t i = 0; action == ACTION_DRAIN && i < hosts.len; i++)
		text = phrase("%s%s%s", text.text, i ? " and " : " ", hosts.items[i]);
	print_line(sink, "Action", 0, text.text);
	vec_free(&hosts);
}

void print_verdict_answer(FILE *stream, const struct finding *verdict, line_printer *print)
{
	const struct line_sink *sink = &(struct line_sink){ stream, print };
	const struct hang_evidence *hang = &verdict->hang;

	print_culprit_places(sink, verdict);
	print_waiting_places(sink, verdict);
	if (hang->wall_ns && (verdict->fault || hang->incident.outcome))
		print_line(sink, hang->incident.outcome ? "Began" : "Seen", 0,
			   text_time(hang->wall_ns).text);
	print_duration(sink, verdict);
	if (hang->incident.first_end.history && verdict->kind < FINDING_CANCELLED &&
	    verdict->kind != FINDING_DIED)
		print_line(sink, "First to end", 0,
			   phrase("%s %s", rank_phrase(&hang->incident.first_end).text,
				  ending_phrase(&hang->incident.first_end.history->end).text)
				   .text);
	if (verdict->advice)
		print_line(sink, "Do", 0, verdict->advice);
	if (verdict->fault)
		print_action(sink, verdict);
}

void print_verdict_evidence(FILE *stream, const struct finding *verdict, line_printer *print)
{
	const struct line_sink *sink = &(struct line_sink){ stream, print };
	const struct hang_evidence *hang = &verdict->hang;

	if (hang->ranks_seen)
		print_job(sink, verdict);
	print_ranks(sink, "Culprit", verdict, &verdict->culprits);
	print_ranks(sink, "Candidates", verdict, &verdict->candidates);
	for (size_t i = 0; i < hang->lines.len; i++)
		print_line(sink, verdict->fault ? "Evidence" : "Note", i, hang->lines.items[i]);
	print_victims(sink, verdict);
	print_job_setup(stream, &hang->setup, print);
	if (hang->still_ns && !hang->incident.outcome)
		print_line(
			sink, "Watched", 0,
			phrase("no progress for %s%s", text_duration(hang->still_ns).text,
			       verdict->fault
				       ? "; a checkpoint or a compilation that takes longer can look the same"
				       : "")
				.text);
}

/* The answer comes first, and the evidence below it. */
void print_verdict(FILE *stream, const struct finding *verdict)
{
	fprintf(stream, "%s: %s\n\n", finding_name(verdict->kind), verdict->summary);
	print_verdict_answer(stream, verdict, print_text_line);
	if (verdict->fault)
		fputc('\n', stream);
	print_verdict_evidence(stream, verdict, print_text_line);
}
