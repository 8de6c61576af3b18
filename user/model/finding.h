/* A finding: what is wrong with a job, who is at fault, the evidence, and what to do. */
#pragma once
#include "model/calls.h"
#include "model/job_setup.h"
#include "model/nccl.h"
#include "model/profile.h"
#include "model/row.h"
#include "model/torch_state.h"

enum finding_kind {
	/* Of the hang rules, from snapshots. A cause comes before what it can cause. */
	FINDING_DIED, /* from the recorder's files, as are the three before FINDING_HEALTHY */
	FINDING_STOPPED,
	FINDING_MISCONFIGURED, /* ranks cannot connect because their settings differ */
	FINDING_MISSING,
	FINDING_PROXY_ERROR,
	FINDING_HUNG_MISMATCH, /* ranks hang because their operations differ */
	FINDING_NETWORK_STALLED,
	FINDING_CONNECT_STALLED,
	FINDING_NOT_LAUNCHED,
	FINDING_GPU_STALLED,
	FINDING_DEADLOCK,
	FINDING_SETUP_STALLED,
	FINDING_TEARDOWN_STALLED,
	FINDING_INCONCLUSIVE,
	FINDING_CANCELLED,
	FINDING_PAUSED,
	FINDING_FINISHED,
	FINDING_HEALTHY,
	/* From tracing. */
	FINDING_CALL_MISMATCH, /* ranks passed different counts or types, and may run on */
	FINDING_SLOW_LINK,
	FINDING_STRAGGLER,
	FINDING_PAUSE, /* a rank kept the others waiting once or twice, for long */
	FINDING_PROXY_STARVED,
	FINDING_KIND_COUNT
};

/* What to do about it. Scripts act on this, and drain the finding's hosts for ACTION_DRAIN. */
enum action {
	ACTION_BY_KIND, /* finding_action() decides */
	ACTION_DRAIN,
	ACTION_RESTART,
	ACTION_FIX_PROGRAM,
	ACTION_FIX_CONFIGURATION,
	ACTION_WAIT,
	ACTION_INVESTIGATE,
	ACTION_COUNT
};

enum { MAX_LISTED = 1024 };

struct rank_list {
	VEC(struct rank_id) listed; /* of a hang, the first MAX_LISTED */
	size_t count;
};

/* The channels on which one rank's data does not reach another. */
struct stalled_link {
	struct rank_id from, to;
	struct rank_id
		via; /* with PXN, the rank whose proxy and adapter send; else it has no pid */
	channel_set channels;
};

/* The ranks of one communicator that only wait. */
struct victims {
	uint64_t comm;
	char *ranks; /* as ranges */
	size_t count;
};

/* Ranks that wait in the same place. The pointers are those of one of them, and are not owned. */
struct waiting_place {
	char *ranks; /* as ranges, by the trainer's numbers or else by the job's */
	size_t count;
	bool is_evidence;		   /* the verdict is about this call */
	const struct process_group *group; /* this and the call are NULL without PyTorch's state */
	const struct torch_work *work;
	const struct thread_stack *thread; /* or NULL */
};

enum incident_outcome { INCIDENT_NONE, INCIDENT_OPEN, INCIDENT_RESUMED, INCIDENT_ENDED };

/* What the recorder's files add to a verdict. */
struct incident_evidence {
	enum incident_outcome outcome; /* INCIDENT_NONE for a verdict on plain snapshots */
	uint64_t until_ns;	       /* when the job ended or went on, or else its record ends */
	size_t hosts;		       /* that recorded it */
	struct rank_id first_end; /* the rank that ended first; it has no history if none has */
};

struct hang_evidence {
	/* The job that was judged. If there was none, ranks_seen is 0. */
	uint64_t job_comm;
	const struct job *job; /* of one of its ranks; not owned */
	size_t ranks_seen, comms_seen;
	uint64_t wall_ns;  /* when its latest snapshot was taken, or its incident began; or 0 */
	uint64_t still_ns; /* for how long nothing moved; 0 if that is not known */
	VEC(char *) lines; /* in words */
	VEC(struct stalled_link) links;
	VEC(struct victims) victims;
	enum rank_source rank_source; /* the least trusted source of its trainers' ranks, if any */
	struct victims waiting_ranks; /* the victims again, by those numbers; or all zeros */
	VEC(struct waiting_place) places; /* the one that matters most is first */
	/* By PyTorch's oldest call that stands still, or 0; and until its first timeout. */
	uint64_t stuck_ns;
	int64_t time_left_ns; /* negative once it has passed */
	bool has_timeout;
	struct job_setup setup;
	struct incident_evidence incident;
};

enum late_cause { LATE_CAUSE_UNKNOWN, LATE_CPU, LATE_GPU };

/* Of a straggler and of a pause. */
struct straggler_evidence {
	bool rotating;	      /* no one rank is at fault */
	uint64_t late;	      /* collectives; 0 if only the sum of the delays was seen */
	uint64_t collectives; /* that were judged */
	uint64_t delay_ns;    /* on average */
	double share;	      /* of the time, which the others lost */
	uint64_t longest_ns;
	uint64_t typical_ns; /* the delay in which a lost moment lies, on average */
	bool by_calls;	     /* it was seen from the calls, and not from the GPUs' arrivals */
	enum late_cause cause;
	const struct profile_place
		*place;	    /* where a late CPU spends the time; or NULL; not owned */
	double place_share; /* of the time, beyond what its peers spend there */
};

/* Of the slowest of the links that a finding is about. */
struct slow_link_evidence {
	struct rank_id from, to, via; /* as in struct stalled_link; `to` may have no rank */
	const struct link_end *sender, *receiver; /* not owned; the second may be NULL */
	double rate, peers_rate;		  /* bytes a second while busy; 0 if not known */
	double slowness; /* how many times as long as its peers it takes for the same data */
	double share;	 /* of the time, for which it is busy beyond them */
	size_t links, peers;
};

struct starvation_evidence {
	bool by_quota; /* or else by other threads */
	pid_t thread;
	uint64_t time_ns, runnable_ns, throttled_ns;
	int allowed_cpus;
	struct preemptor preemptor;
};

struct finding {
	enum finding_kind kind;
	bool fault;	    /* the job hangs or computes wrongly, which gives exit status 3 */
	uint64_t comm;	    /* in which the evidence lies, and ranks are numbered; 0 if not known */
	enum action action; /* where the rule knows better than the kind */
	struct rank_list culprits;
	struct rank_list candidates; /* where the evidence singles out none of them */
	char *summary;
	char *advice; /* or NULL */
	union {
		struct hang_evidence hang;
		struct mismatch mismatch;
		struct straggler_evidence straggler;
		struct slow_link_evidence slow_link;
		struct starvation_evidence starvation;
	};
};

typedef VEC(struct finding) finding_list;

static inline bool finding_is_of_hang(const struct finding *finding)
{
	return finding->kind <= FINDING_HEALTHY;
}

/* The share of the time that a finding of a trace costs the job; 0 if that is not known. */
double finding_loss(const struct finding *finding);
/* As in JSON: "straggler". The two kinds of mismatch have one name. */
const char *finding_name(enum finding_kind kind);
/* As in JSON: "fix-program". */
const char *action_name(enum action action);
/* Never ACTION_BY_KIND. It is ACTION_DRAIN only if the culprits have few hosts, all known. */
enum action finding_action(const struct finding *finding);

typedef VEC(const char *) host_list;

/* Those of its culprits, or else the one that all candidates share. Sorted; the caller frees it. */
host_list finding_hosts(const struct finding *finding);
void rank_list_add(struct rank_list *list, struct rank_id who);
/* As rank_phrase() for one; "ranks 2-3 on n1" or "40 ranks" for more. */
struct phrase ranks_phrase(const struct rank_list *ranks);
void finding_free(struct finding *finding);
void findings_free(finding_list *findings);
