/* A verdict of the hang rules, for people. */
#include "base/text.h"
#include "views/hardware.h"
#include "views/summary.h"
#include <inttypes.h>

enum { LINES_SHOWN = 8 };

/* The heading goes on the first line of a list only. */
static void print_line(FILE *stream, const char *heading, size_t index, const char *text)
{
	fprintf(stream, "  %-12s%s\n", index ? "" : heading, text);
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

		if (who->comm && who->comm != verdict->comm)
			text = phrase("%s of communicator %08" PRIx64, text.text, who->comm >> 32);
		print_line(stream, heading, i, text.text);
		print_hardware(stream, who);
	}
	print_rest(stream, ranks->count);
}

static void print_victims(FILE *stream, const struct finding *verdict)
{
	for (size_t i = 0; i < MIN(verdict->hang.victims.len, LINES_SHOWN); i++) {
		const struct victims *victims = &verdict->hang.victims.items[i];
		char *text = xasprintf("rank%s %s of communicator %08" PRIx64,
				       plural(victims->count), victims->ranks, victims->comm >> 32);

		print_line(stream, "Waiting", i, text);
		free(text);
	}
	print_rest(stream, verdict->hang.victims.len);
}

void print_verdict(FILE *stream, const struct finding *verdict)
{
	fprintf(stream, "%s: %s\n\n", finding_name(verdict->kind), verdict->summary);
	if (verdict->hang.ranks_seen) {
		const char *job = verdict->hang.job_name;
		size_t ranks = verdict->hang.ranks_seen, comms = verdict->hang.comms_seen;

		print_line(
			stream, "Job", 0,
			phrase("%s%s%zu rank%s seen in %zu communicator%s; ranks are numbered as in communicator %08" PRIx64,
			       job, *job ? ": " : "", ranks, plural(ranks), comms, plural(comms),
			       verdict->comm >> 32)
				.text);
	}
	print_ranks(stream, "Culprit", verdict, &verdict->culprits);
	print_ranks(stream, "Candidates", verdict, &verdict->candidates);
	for (size_t i = 0; i < verdict->hang.lines.len; i++)
		print_line(stream, verdict->fault ? "Evidence" : "Note", i,
			   verdict->hang.lines.items[i]);
	print_victims(stream, verdict);
	if (verdict->hang.still_ns)
		print_line(
			stream, "Watched", 0,
			phrase("no progress for %s%s", text_duration(verdict->hang.still_ns).text,
			       verdict->fault
				       ? "; a checkpoint or a compilation that takes longer can look the same"
				       : "")
				.text);
	if (verdict->advice)
		print_line(stream, "Next", 0, verdict->advice);
}
