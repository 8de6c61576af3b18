/* Notes on the ranks whose lateness would not show. Each reason has one note for each process. */
#include "analysis/findings.h"
#include "analysis/lateness.h"
#include "model/nccl_rows.h"
#include <inttypes.h>

enum reason {
	REASON_COMPLETION,
	REASON_FEW_SAMPLES,
	REASON_ONE_NODE,
	REASON_UNTOLD,
	REASON_EXCUSED,
	REASON_ALONE,
	REASON_BEHIND,
	REASON_COUNT
};

/* Each text follows the communicator's name. */
static const struct {
	const char *code, *text;
} reasons[REASON_COUNT] = {
	[REASON_COMPLETION] = { "completion-unseen",
				"lies within one node and uses no proxy: its calls are counted, but their completion cannot be seen" },
	[REASON_FEW_SAMPLES] = { "rank-unjudged",
				 "has too few samples of this rank to tell whether it is late; trace for longer" },
	[REASON_ONE_NODE] = { "late-gpu-unseen",
			      "lies within one node, where only a CPU that sleeps while the others wait is seen to be late: a slow GPU, a CPU that computes and the replays of a CUDA graph are not" },
	[REASON_UNTOLD] = { "arrival-untold",
			    "mostly did not show whether this rank's GPU had joined, so a late one may be missed: the GPU has no network part, may wait in a send or a receive over NVLink, or has neighbours that are not traced" },
	[REASON_EXCUSED] = { "rank-excused",
			     "cannot hold lateness against this rank, which mostly may have been waiting in a receive, a Broadcast, a Reduce or another communicator" },
	[REASON_ALONE] = { "peers-unseen",
			   "has nodes that are not traced here, so a whole node that is late does not show; give `attach -j` of each node to `ncclbpf report`" },
	[REASON_BEHIND] = { "calls-behind",
			    "often had this rank's CPU behind the others'. That is harmless if it only waits for its GPU, and nothing showed whether the others waited for it" },
};

/* A rank is passed over, or is behind, for more than this share of the time. */
static const double MOSTLY = 0.75, OFTEN = 0.25;

/* The communicators of one process to which a reason applies. */
struct comm_count {
	pid_t pid;
	enum reason reason;
	const struct rank_id *first;
	size_t count;
};

struct doubt_search {
	struct hashmap called, networked; /* communicators with probed calls, and operations */
	struct hashmap nodes_seen;	  /* how many, by communicator */
	struct hashmap spanning,
		judged; /* GPUs in a communicator of several nodes; judged in one */
	VEC(struct comm_count) counts;
};

static void count_comm(struct doubt_search *survey, enum reason reason, const struct rank_id *who)
{
	vec_for_each (each, &survey->counts) {
		if (each->pid == who->pid && each->reason == reason) {
			each->count++;
			return;
		}
	}
	*vec_push(&survey->counts) = (struct comm_count){ who->pid, reason, who, 1 };
}

static bool is_excused(const struct rank_timing *timing)
{
	return timing->elsewhere_ns > MOSTLY * timing->sampled_ns;
}

static void take_stock(struct doubt_search *survey, const struct reading *reading)
{
	struct hashmap nodes = { 0 };

	vec_for_each (row, &reading->rows) {
		if (row->seen[TOTAL_COUNT] && (row->type == &call_rows || row->type == &peer_rows))
			hashmap_add(row->type == &call_rows ? &survey->called : &survey->networked,
				    KEY(row->who.comm));
	}
	vec_for_each (timing, &reading->timings) {
		uint64_t node[] = { timing->who.comm, timing->node };
		int gpu[] = { timing->who.pid, timing->who.gpu };

		if (hashmap_add(&nodes, KEY(node)))
			++*(uintptr_t *)hashmap_slot(&survey->nodes_seen, KEY(timing->who.comm));
		if (timing->comm_nodes > 1)
			hashmap_add(&survey->spanning, KEY(gpu));
		if (timing->comm_nodes > 1 && timing_is_told(timing) && !is_excused(timing))
			hashmap_add(&survey->judged, KEY(gpu));
	}
	hashmap_free(&nodes, NULL);
}

static void survey_rank(struct doubt_search *survey, const struct rank_timing *timing)
{
	const struct rank_id *who = &timing->who;
	int gpu[] = { who->pid, who->gpu };
	bool is_called = hashmap_get(&survey->called, KEY(who->comm));

	/* A group of one rank waits for nobody. */
	if (timing->comm_size == 1)
		return;
	if (timing->comm_nodes == 1) {
		if (is_called && !hashmap_get(&survey->networked, KEY(who->comm)))
			count_comm(survey, REASON_COMPLETION, who);
		/* A communicator that seems unused may be replaying a graph. */
		if (!hashmap_get(&survey->spanning, KEY(gpu)))
			count_comm(survey, REASON_ONE_NODE, who);
	}
	if (timing_collectives(timing) < MIN_LATE)
		return;
	if (timing->samples < MIN_SAMPLES)
		count_comm(survey, REASON_FEW_SAMPLES, who);
	else if (timing->comm_nodes > 1 && !hashmap_get(&survey->judged, KEY(gpu)))
		count_comm(survey,
			   timing->elsewhere_ns > 2 * timing->untold_ns && is_excused(timing)
				   ? REASON_EXCUSED
				   : REASON_UNTOLD,
			   who);
	if ((uintptr_t)hashmap_get(&survey->nodes_seen, KEY(who->comm)) <
	    (size_t)timing->comm_nodes)
		count_comm(survey, REASON_ALONE, who);
	if (timing->comm_nodes == 1 && timing->behind_ns > OFTEN * timing->sampled_ns &&
	    timing->late_calls < MIN_LATE)
		count_comm(survey, REASON_BEHIND, who);
}

void explain_unjudged(struct reading *reading)
{
	struct doubt_search survey = { 0 };

	take_stock(&survey, reading);
	vec_for_each (timing, &reading->timings)
		survey_rank(&survey, timing);
	vec_for_each (comms, &survey.counts)
		NOTE(&reading->notes, comms->pid, reasons[comms->reason].code, "%s%s %s",
		     (comms->first->group ? phrase("group %s", comms->first->group)
					  : phrase("communicator %016" PRIx64, comms->first->comm))
			     .text,
		     comms->count > 1 ? text_label(" (like %zu more)", comms->count - 1).text : "",
		     reasons[comms->reason].text);
	vec_free(&survey.counts);
	hashmap_free(&survey.called, NULL);
	hashmap_free(&survey.networked, NULL);
	hashmap_free(&survey.nodes_seen, NULL);
	hashmap_free(&survey.spanning, NULL);
	hashmap_free(&survey.judged, NULL);
}
