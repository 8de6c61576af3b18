#include "analysis/incidents/death_verdict.h"
#include "analysis/silent_hosts.h"
#include "model/history_text.h"
#include "model/whereabouts.h"
#include <signal.h>
#include <stdio.h>

enum { LINE_SIZE = 1600 };

void add_line(struct finding *finding, const char *format, ...)
{
	char text[LINE_SIZE];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	*vec_push(&finding->hang.lines) = text_clean(text);
}

struct rank_id death_id(const struct death *death)
{
	struct rank_id who = history_id(death->history, death->part->host);
	const struct run *snapshot = death->part->snapshot;

	for (size_t i = 0; snapshot && i < snapshot->processes.len; i++) {
		const struct process_state *state = &snapshot->processes.items[i]->state;

		if (state->pid != who.pid)
			continue;
		who.hardware = process_gpu(state, who.gpu);
		if (!who.thread && death->history->progress.moved_ns < snapshot->recording->time_ns)
			who.thread = telling_thread(state);
	}
	return who;
}

static void list_death(struct rank_list *list, const struct death *death)
{
	if (list->count++ < MAX_LISTED)
		*vec_push(&list->listed) = death_id(death);
}

static struct phrase death_phrase(const struct death *death)
{
	struct rank_id who = history_id(death->history, death->part->host);

	return phrase("%s %s", rank_phrase(&who).text, ending_phrase(&death->history->end).text);
}

/* One line for each kind of end, other than that of the ranks which the verdict is about. */
static void describe_others(struct finding *finding, const struct death_toll *toll,
			    const struct death *named)
{
	static const char *const manners[] = {
		[DEATH_NORMAL] = "ended normally",
		[DEATH_ASKED] = "had to end on request",
		[DEATH_GAVE_UP] = "gave up waiting",
		[DEATH_LOST_PEER] = "failed after losing a connection",
		[DEATH_UNSEEN] = "ended unseen",
		[DEATH_FAILED] = "failed",
		[DEATH_SUDDEN] = "died suddenly",
	};

	for (enum death_kind kind = DEATH_SUDDEN; kind > DEATH_NONE; kind--) {
		const struct death *first = NULL;
		size_t count = 0;

		vec_for_each (death, &toll->ranks) {
			if (death->kind != kind || death == named)
				continue;
			first = first ?: death;
			count++;
		}
		if (!first)
			continue;

		double gap = ((double)first->onset_ns - (double)named->onset_ns) / NS_PER_SEC;
		add_line(finding, "%s other rank%s %s; %.2f s %s, %s", text_grouped(count, 0).text,
			 plural(count), manners[kind], gap < 0 ? -gap : gap,
			 gap < 0 ? "earlier" : "later", death_phrase(first).text);
	}
}

static struct phrase advice_for(const struct death *death)
{
	const struct ending *end = &death->history->end;
	const char *host = death->part->host;

	if (end->oom_killed || end->oom_child)
		return phrase(
			"Give the job more of the host's memory, or fewer loader workers. dmesg on %s says which limit was met.",
			host);
	if (end->fatal.origin == SIGNAL_FROM_PROCESS && end->fatal.time_ns)
		return phrase("Find out why %s on %s sent that signal, and restart the job.",
			      end->fatal.sender_name, host);
	if (end->fatal.number == SIGBUS)
		return phrase(
			"Read the end of that rank's log. On %s, look for a full /dev/shm, a mapped file that shrank, and memory errors in dmesg.",
			host);
	return phrase(
		"Read the end of that rank's log, which has %s. If it tells of a CUDA error, look for an Xid in dmesg on %s.",
		end->fatal.number ? "its last words" : "the exception", host);
}

/* A GPU's fault also ends in an exception or an abort, so the program is not blamed outright. */
static enum action action_for(const struct ending *end)
{
	if (end->oom_killed || end->oom_child)
		return ACTION_FIX_CONFIGURATION;
	return end->fatal.origin == SIGNAL_FROM_PROCESS && end->fatal.time_ns ? ACTION_RESTART
									      : ACTION_INVESTIGATE;
}

/* A request that may have come first makes an error elsewhere its possible effect. */
static bool follows_request(const struct death_toll *toll)
{
	for (const struct death *death = toll->ranks.items; death < toll->first; death++) {
		if (death->may_be_first && death->kind == DEATH_ASKED)
			return true;
	}
	return false;
}

static bool is_sole_cause(const struct death_toll *toll)
{
	if (toll->alike != 1)
		return false;
	return toll->first->kind == DEATH_SUDDEN ||
	       (toll->first->kind == DEATH_FAILED && !toll->unrecorded && !follows_request(toll));
}

/* A host with a single rank cannot tell a kill from a cancel, but many such hosts can. */
static bool is_cancelled(const struct death_toll *toll)
{
	const struct ending *end = &toll->first->history->end;

	return toll->first->kind == DEATH_ASKED ||
	       (end->fatal.number == SIGKILL && !end->oom_killed && toll->alike > 1 &&
		2 * toll->alike > toll->ranks.len);
}

static void conclude_cancelled(struct finding *finding, const struct death_toll *toll)
{
	const struct ending *end = &toll->first->history->end;

	finding->kind = FINDING_CANCELLED;
	finding->fault = false;
	finding->summary = xasprintf(
		"the job was ended from outside, by %s on %s; no rank is seen to have failed first",
		signal_phrase(end->request.number ? &end->request : &end->fatal).text,
		toll->first->part->host);
	finding->advice = xstrdup(
		toll->unrecorded
			? "A launcher also does this when a rank on another host fails. Gather the records of all the job's hosts."
			: "A cancel, a preemption and a time limit all look so. The scheduler's accounts say which it was.");
}

static void conclude_tied(struct finding *finding, const struct death_toll *toll)
{
	const char *host = toll->first->part->host;
	bool one_host = true;

	vec_for_each (death, &toll->ranks) {
		if (!death->may_be_first || death->kind != toll->first->kind)
			continue;
		list_death(&finding->candidates, death);
		one_host &= !strcmp(host, death->part->host);
	}
	finding->advice = xstrdup(
		2 * toll->alike > toll->ranks.len
			? "Read the end of any of their logs: ranks that fail together have a cause in common, such as the program or its input."
			: "Read the ends of those ranks' logs: all but one will tell of a lost connection.");
	if (toll->alike == 1) {
		finding->summary = xasprintf("%s, but that may be the effect of %s",
					     death_phrase(toll->first).text,
					     toll->unrecorded ? "a rank that has no record"
							      : "a request to end the job");
		free(finding->advice);
		finding->advice = xstrdup(advice_for(toll->first).text);
		return;
	}
	finding->summary =
		xasprintf("%s died too close together to say which was first; %s",
			  ranks_phrase(&finding->candidates).text, death_phrase(toll->first).text);
	if (!one_host && toll->has_free_clocks)
		add_line(
			finding,
			"some hosts' clocks were not known to be synchronised, so it takes seconds to order their deaths");
}

/* The job's ranks that have no record, where each process has one number. */
static void list_unrecorded(struct rank_list *list, const struct death_toll *toll)
{
	struct rank_id like = history_id(toll->first->history, NULL);
	int size = progress_job_size(&toll->first->history->progress);
	struct hashmap recorded = { 0 };

	vec_for_each (death, &toll->ranks) {
		struct rank_id who = history_id(death->history, NULL);

		for (int gpu = 0; gpu < MIN(MAX(death->history->progress.gpus, 1), MAX_GPUS); gpu++)
			hashmap_add(&recorded, KEY((int){ leading_rank(&who) + gpu }));
	}
	for (int rank = 0; rank < size && list->listed.len < MAX_LISTED; rank++) {
		struct rank_id who = rank_id_of(NULL, 0);

		if (hashmap_get(&recorded, KEY(rank)))
			continue;
		who.rank = who.job_rank = rank;
		who.global_rank = like.global_rank == NOT_KNOWN ? NOT_KNOWN : rank;
		who.rank_source = like.rank_source;
		*vec_push(&list->listed) = who;
	}
	list->count = MAX(toll->unrecorded, list->listed.len);
	hashmap_free(&recorded, NULL);
}

/* The first to end only followed, so the cause is a rank that lived on, no rank, or not recorded.
 */
static void conclude_followed(struct finding *finding, const struct death_toll *toll,
			      const struct fleet *snapshots)
{
	const struct rank_progress *progress = &toll->first->history->progress;

	if (toll->unrecorded) {
		list_unrecorded(&finding->culprits, toll);
		if (blame_silent_hosts(snapshots, finding, toll->most_on_a_host))
			return;
		finding->candidates = finding->culprits;
		finding->culprits = (struct rank_list){ 0 };
	}
	vec_for_each (death, &toll->ranks) {
		if (death->kind >= DEATH_FAILED || death->kind == DEATH_NORMAL)
			list_death(&finding->candidates, death);
	}
	finding->summary = xasprintf(
		"%s, but only %s; the cause was not recorded", death_phrase(toll->first).text,
		toll->first->kind == DEATH_GAVE_UP     ? "after waiting for other ranks"
		: toll->first->kind == DEATH_LOST_PEER ? "after losing a connection"
						       : "its absence was noticed");
	finding->advice = xstrdup(
		toll->unrecorded
			? "Gather the records of all the job's hosts. One that has none may have gone down."
		: toll->first->kind == DEATH_GAVE_UP
			? "The job hung, and ended before a snapshot was due. Set --stuck-after below its timeout."
			: "Look at the link between the hosts that NCCL's warning names.");
	if (progress->warned_ns)
		add_line(finding, "NCCL's last warning there: %s", progress->warning);
}

struct finding judge_deaths(const struct death_toll *toll, const struct fleet *snapshots)
{
	struct finding finding = { FINDING_DIED, .fault = true };
	const struct death *first = toll->first;

	if (is_cancelled(toll)) {
		conclude_cancelled(&finding, toll);
	} else if (is_sole_cause(toll)) {
		list_death(&finding.culprits, first);
		finding.action = action_for(&first->history->end);
		finding.summary =
			xasprintf("%s%s", death_phrase(first).text,
				  toll->ranks.len > 1 ? ", before any other rank failed" : "");
		finding.advice = xstrdup(advice_for(first).text);
	} else if (first->kind >= DEATH_FAILED) {
		conclude_tied(&finding, toll);
	} else {
		conclude_followed(&finding, toll, snapshots);
	}
	describe_others(&finding, toll, first);
	return finding;
}

struct finding judge_leavers(const struct death_toll *toll)
{
	struct finding finding = { FINDING_DIED, .fault = true, .action = ACTION_FIX_PROGRAM };
	uint64_t until_ns = toll->first ? toll->first->onset_ns : UINT64_MAX;

	vec_for_each (death, &toll->ranks) {
		if (death->kind == DEATH_NORMAL && death->onset_ns < until_ns)
			list_death(&finding.culprits, death);
	}
	finding.summary = xasprintf("%s exited with status 0, while other ranks still needed %s",
				    ranks_phrase(&finding.culprits).text,
				    finding.culprits.count == 1 ? "it" : "them");
	finding.advice = xstrdup(
		"Make every rank take the same number of steps. Data that runs out on one rank is usual.");
	if (toll->first)
		add_line(&finding, "later, %s", death_phrase(toll->first).text);
	return finding;
}
