/*
 * Why a rank is late. A GPU that is absent from a collective either has yet to be given it, or has
 * it and is at earlier work. The first is a late CPU, unless that CPU only waits for its GPU. So
 * its stacks have the last word: they show where it spends the time that its peers do not.
 */
#include "analysis/performance/performance.h"
#include "base/quantile.h"
#include "model/whereabouts.h"
#include <math.h>

enum { MIN_PROFILE_SAMPLES = 20, MAX_PEERS = 256 };

/* Parts of the lateness: what explains this much is its cause, and what explains less is none. */
static const double EXPLAINS = 0.5, IS_NO_CAUSE = 0.25;

/* The ranks of the finding's communicator that are not accused, or a sample of them. */
struct peer_ranks {
	const struct rank_timing *timings[MAX_PEERS];
	const struct profile *profiles[MAX_PEERS];
	size_t count, profiled;
};

static bool is_listed(const struct rank_list *ranks, const struct rank_id *who)
{
	vec_for_each (each, &ranks->listed) {
		if (each->pid == who->pid && !strcmp(each->host, who->host))
			return true;
	}
	return false;
}

static const struct profile *profile_of(const struct performance *performance,
					const struct rank_id *who)
{
	const struct traced_gpu *gpu = performance_gpu(performance, who);

	return gpu && gpu->profile && gpu->profile->samples >= MIN_PROFILE_SAMPLES &&
			       gpu->profile->sampled_ns
		       ? gpu->profile
		       : NULL;
}

static void find_peers(const struct performance *performance, const struct traced_comm *comm,
		       const struct finding *finding, struct peer_ranks *peers)
{
	peers->count = peers->profiled = 0;
	for (size_t i = 0; i < comm->count; i += howmany(comm->count, MAX_PEERS)) {
		const struct rank_timing *timing = comm->ranks[i];

		if (!timing->sampled_ns || (!finding->straggler.rotating &&
					    (is_listed(&finding->culprits, &timing->who) ||
					     is_listed(&finding->candidates, &timing->who))))
			continue;
		peers->timings[peers->count++] = timing;
		peers->profiles[peers->profiled] = profile_of(performance, &timing->who);
		peers->profiled += peers->profiles[peers->profiled] != NULL;
	}
}

static double median_of(double *values, size_t count)
{
	return count ? select_value(values, count, (count - 1) / 2) : 0;
}

/* ---- Launched or not ---- */

static double absent_share(const struct rank_timing *timing, bool launched)
{
	return (double)(launched ? timing->queued_ns : timing->unlaunched_ns) / timing->sampled_ns;
}

static double more_absent(const struct rank_timing *own, const struct peer_ranks *peers,
			  bool launched)
{
	double shares[MAX_PEERS];

	for (size_t i = 0; i < peers->count; i++)
		shares[i] = absent_share(peers->timings[i], launched);
	return absent_share(own, launched) - median_of(shares, peers->count);
}

/* ---- Places ---- */

/* A place, and the share of the time by which the rank is there more than its peers. */
struct excess {
	const struct profile_place *place;
	double share;
};

static bool in_same_function(const struct profile_place *a, const struct profile_place *b)
{
	const struct stack_frame *x = program_frame(thread_call_stack(&a->thread)),
				 *y = program_frame(thread_call_stack(&b->thread));

	return a == b || a->key == b->key ||
	       (x && y && a->activity == b->activity &&
		!strcmp(x->function ?: "", y->function ?: "") &&
		!strcmp(x->file ?: "", y->file ?: ""));
}

static double share_at(const struct profile *profile, const struct profile_place *place,
		       bool whole_function)
{
	double ns = 0;

	vec_for_each (each, &profile->places) {
		if (whole_function ? in_same_function(each, place) : each->key == place->key)
			ns += each->ns;
	}
	return ns / profile->sampled_ns;
}

static double excess_at(const struct profile *own, const struct peer_ranks *peers,
			const struct profile_place *place, bool whole_function)
{
	double shares[MAX_PEERS];

	for (size_t i = 0; i < peers->profiled; i++)
		shares[i] = share_at(peers->profiles[i], place, whole_function);
	return share_at(own, place, whole_function) - median_of(shares, peers->profiled);
}

/* Work that is spread over the lines of one function is given at the line that has most of it. */
static struct excess find_excess(const struct profile *own, const struct peer_ranks *peers,
				 double loss)
{
	struct excess best = { 0 };

	for (size_t i = 0; own && peers->profiled && i < own->places.len; i++) {
		double share = excess_at(own, peers, &own->places.items[i], false);

		if (share > best.share)
			best = (struct excess){ &own->places.items[i], share };
	}
	if (best.place && best.share < EXPLAINS * loss)
		best.share = excess_at(own, peers, best.place, true);
	/* A few samples can fall anywhere. */
	if (best.place && best.share * own->samples <
				  MAX(3, sqrt(4 * share_at(own, best.place, false) * own->samples)))
		return (struct excess){ 0 };
	return best;
}

/* The place at which it stayed for about as long as the pause, and its peers did not. */
static struct excess find_stay(const struct profile *own, const struct peer_ranks *peers,
			       const struct straggler_evidence *pause)
{
	struct excess best = { 0 };

	for (size_t i = 0; own && i < own->places.len; i++) {
		const struct profile_place *place = &own->places.items[i];
		double stays[MAX_PEERS];

		for (size_t j = 0; j < peers->profiled; j++) {
			const struct profile_place *theirs =
				profile_find(peers->profiles[j], place->key);

			stays[j] = theirs ? theirs->longest_ns : 0;
		}

		double part =
			(place->longest_ns - median_of(stays, peers->profiled)) / pause->longest_ns;
		if (part * pause->share > best.share)
			best = (struct excess){ place, MIN(part, 1) * pause->share };
	}
	return best;
}

/* CUDA spins, or sleeps on a lock or a device, while it waits. It neither naps nor reads a file. */
static bool is_no_gpu_wait(const struct profile_place *place)
{
	return place->gpu_wait == GPU_WAIT_NO ||
	       (place->gpu_wait == GPU_WAIT_UNKNOWN &&
		(place->in_loader || place->activity == ACTIVITY_COLLECTING ||
		 place->activity == ACTIVITY_FILE || place->activity == ACTIVITY_SLEEPING));
}

static struct excess excess_of(const struct profile *own, const struct peer_ranks *peers,
			       const struct finding *finding)
{
	return finding->kind == FINDING_PAUSE ? find_stay(own, peers, &finding->straggler)
					      : find_excess(own, peers, finding->straggler.share);
}

/* ---- Starved of a CPU ---- */

static int usual_cpus(const struct peer_ranks *peers)
{
	double cpus[MAX_PEERS];

	for (size_t i = 0; i < peers->profiled; i++)
		cpus[i] = peers->profiles[i]->allowed_cpus;
	return median_of(cpus, peers->profiled);
}

static bool is_pinned(const struct profile *own, const struct peer_ranks *peers)
{
	return own->allowed_cpus && own->allowed_cpus < usual_cpus(peers);
}

/* A sentence if the wait for a CPU explains the loss, or else "". */
static struct phrase starvation_phrase(const struct profile *own, const struct peer_ranks *peers,
				       double loss)
{
	double shares[MAX_PEERS];

	if (!own || !peers->profiled)
		return (struct phrase){ "" };
	for (size_t i = 0; i < peers->profiled; i++)
		shares[i] =
			(double)peers->profiles[i]->runnable_ns / peers->profiles[i]->sampled_ns;

	double share = (double)own->runnable_ns / own->sampled_ns;
	if (share - median_of(shares, peers->profiled) <
	    (is_pinned(own, peers) ? IS_NO_CAUSE : EXPLAINS) * loss)
		return (struct phrase){ "" };
	if (!is_pinned(own, peers))
		return phrase(" It waits for a core %.0f %% of the time.", MIN(100, 100 * share));
	return phrase(
		" Its thread is pinned to %d core%s, against its peers' %d, and waits for it %.0f %% of the time.",
		own->allowed_cpus, plural(own->allowed_cpus), usual_cpus(peers),
		MIN(100, 100 * share));
}

/* ---- The verdict ---- */

static const char *advice_on_place(const struct profile_place *place)
{
	if (place->activity == ACTIVITY_COLLECTING)
		return "Collect at the same steps on all ranks, or call gc.freeze() after the start.";
	if (place->activity == ACTIVITY_FILE)
		return "Look at that file and its storage. Nothing points at its GPU or the network.";
	if (place->activity == ACTIVITY_LOCKED && !place->in_loader)
		return "Look at the thread that it waits for; `ncclbpf stacks` shows them all.";
	return "Look at that line. Nothing points at its GPU or the network.";
}

static void reword(struct finding *finding, const char *more, const char *advice)
{
	char *summary = xasprintf("%s%s", finding->summary, more);

	free(finding->summary);
	finding->summary = summary;
	if (!advice)
		return;
	free(finding->advice);
	finding->advice = xstrdup(advice);
}

static struct phrase place_phrase(const struct finding *finding, struct excess excess)
{
	char *place = profile_place_text(excess.place);
	struct phrase text =
		finding->kind == FINDING_PAUSE
			? phrase("it was %s", place)
			: phrase("for %.0f %% more of the time than its peers, it is %s",
				 100 * excess.share, place);

	free(place);
	return text;
}

static enum late_cause find_cause(const struct finding *finding, const struct rank_timing *own,
				  const struct peer_ranks *peers, bool has_profile,
				  struct excess excess)
{
	double loss = finding->straggler.share;
	/* A graph's replay reaches NCCL only when the GPU does, whoever was late. */
	bool tells_launches = own && own->launched && peers->count &&
			      own->uncounted <= own->launched / 8 &&
			      own->unlaunched_ns + own->queued_ns;
	double unlaunched = tells_launches ? more_absent(own, peers, false) : 0;
	double queued = tells_launches ? more_absent(own, peers, true) : 0;
	bool has_place = excess.place && excess.share >= EXPLAINS * loss;

	if (finding->straggler.by_calls)
		return LATE_CPU;
	if (queued >= EXPLAINS * loss && unlaunched < IS_NO_CAUSE * loss)
		return LATE_GPU;
	if (has_place && is_no_gpu_wait(excess.place))
		return LATE_CPU;
	if (has_place && excess.place->gpu_wait == GPU_WAIT_YES)
		return LATE_GPU;
	if (has_place || !has_profile)
		return LATE_CAUSE_UNKNOWN;
	/* Its CPU does what its peers' do, and no wait for its GPU stands out. */
	if (unlaunched >= EXPLAINS * loss)
		return LATE_CPU;
	return !tells_launches && excess.share < IS_NO_CAUSE * loss && own &&
			       own->uncounted > own->launched
		       ? LATE_GPU
		       : LATE_CAUSE_UNKNOWN;
}

static const struct rank_timing *timing_in(const struct traced_comm *comm,
					   const struct rank_id *who)
{
	for (size_t i = 0; i < comm->count; i++) {
		if (comm->ranks[i]->who.pid == who->pid && comm->ranks[i]->who.gpu == who->gpu &&
		    comm->ranks[i]->sampled_ns && !strcmp(comm->ranks[i]->who.host, who->host))
			return comm->ranks[i];
	}
	return NULL;
}

static void explain_rank(const struct performance *performance, const struct traced_comm *comm,
			 const struct peer_ranks *peers, struct finding *finding)
{
	struct straggler_evidence *evidence = &finding->straggler;
	struct rank_id *who = finding->culprits.listed.items;
	const struct profile *profile = profile_of(performance, who);
	struct excess excess = excess_of(profile, peers, finding);
	struct phrase starved = finding->kind == FINDING_PAUSE
					? (struct phrase){ "" }
					: starvation_phrase(profile, peers, evidence->share);

	evidence->cause = find_cause(finding, timing_in(comm, who), peers,
				     profile && peers->profiled, excess);
	if (evidence->cause == LATE_GPU) {
		reword(finding,
		       finding->kind == FINDING_PAUSE
			       ? " Its GPU was late, not its CPU."
			       : " Its GPU is slow: its CPU calls in time, or waits for it.",
		       "Compare its GPU's clocks, temperature and power with its peers', and the work that each is given.");
		return;
	}
	if (excess.place && excess.share >= IS_NO_CAUSE * evidence->share &&
	    excess.place->gpu_wait != GPU_WAIT_YES) {
		evidence->place = excess.place;
		evidence->place_share = excess.share;
		who->thread = &excess.place->thread;
	}
	if (*starved.text)
		evidence->cause = LATE_CPU;
	if (evidence->cause == LATE_CPU && evidence->place) {
		reword(finding,
		       phrase(" Its CPU %s late: %s.",
			      finding->kind == FINDING_PAUSE ? "was" : "is",
			      place_phrase(finding, excess).text)
			       .text,
		       advice_on_place(evidence->place));
	} else if (evidence->place) {
		reword(finding,
		       phrase(" Its CPU is late or waits for its GPU: %s.",
			      place_phrase(finding, excess).text)
			       .text,
		       NULL);
	} else if (evidence->cause == LATE_CPU && !evidence->by_calls && !*starved.text) {
		reword(finding, " Its CPU calls late, and no one line stands out.",
		       "Look at what runs on its CPU between collectives: its data loading, its CPU binding.");
	}
	if (*starved.text)
		reword(finding, starved.text,
		       evidence->place && !is_pinned(profile, peers)
			       ? NULL
			       : "Widen its CPU binding, or move the other work off its cores.");
}

/* NVLink neighbours look alike from the network, but only one of their CPUs is somewhere else. */
static void single_out(const struct performance *performance, const struct peer_ranks *peers,
		       const char *group, struct finding *finding)
{
	const struct rank_id *found = NULL;

	vec_for_each (who, &finding->candidates.listed) {
		const struct profile *profile = profile_of(performance, who);
		struct excess excess = excess_of(profile, peers, finding);
		bool stands_out = excess.place &&
				  excess.share >= IS_NO_CAUSE * finding->straggler.share &&
				  excess.place->gpu_wait != GPU_WAIT_YES;

		if (!profile ||
		    (stands_out && (found || !is_no_gpu_wait(excess.place) ||
				    excess.share < EXPLAINS * finding->straggler.share)))
			return;
		found = stands_out ? who : found;
	}
	if (!found)
		return;
	finding->culprits.listed.len = finding->culprits.count = 0;
	rank_list_add(&finding->culprits, *found);
	vec_free(&finding->candidates.listed);
	finding->candidates.count = 0;
	finding->straggler.by_calls = true;
	word_lateness(finding, group);
}

/* No rank stands out, but collections that strike them in turn show in all their profiles. */
static void explain_rotation(const struct peer_ranks *peers, struct finding *finding)
{
	double collecting = 0;

	for (size_t i = 0; i < peers->profiled; i++)
		collecting += (double)peers->profiles[i]->activity_ns[ACTIVITY_COLLECTING] /
			      peers->profiles[i]->sampled_ns;
	if (peers->profiled &&
	    collecting * peers->count / peers->profiled >= EXPLAINS * finding->straggler.share) {
		finding->straggler.cause = LATE_CPU;
		reword(finding, " Python's garbage collection takes as long.",
		       advice_on_place(&(struct profile_place){ .activity = ACTIVITY_COLLECTING }));
	}
}

void explain_lateness(const struct performance *performance, struct finding *finding)
{
	const struct traced_comm *comm = performance_comm(performance, finding->comm);
	struct peer_ranks peers;

	if (!comm || !finding->straggler.share)
		return;
	find_peers(performance, comm, finding, &peers);
	if (finding->straggler.rotating) {
		explain_rotation(&peers, finding);
		return;
	}
	if (finding->candidates.count)
		single_out(performance, &peers, comm->ranks[0]->who.group, finding);
	if (finding->culprits.count == 1 && finding->culprits.listed.items->pid)
		explain_rank(performance, comm, &peers, finding);
}
