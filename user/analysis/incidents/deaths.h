/* Which rank's end is the cause of the others'. */
#pragma once
#include "analysis/incidents/joining.h"

/* What an end says of its cause. A later kind is likelier to be the job's. */
enum death_kind {
	DEATH_NONE, /* it lived when the record ended */
	DEATH_NORMAL,
	DEATH_ASKED,	 /* a launcher, a scheduler or a person ended it with its fellows */
	DEATH_GAVE_UP,	 /* it failed after waiting for others, as at a timeout */
	DEATH_LOST_PEER, /* it failed after NCCL had lost a connection */
	DEATH_UNSEEN,
	DEATH_FAILED, /* an error status or an abort, with no sign of a cause outside */
	DEATH_SUDDEN, /* a crash, the OOM killer, or a kill that singled it out */
};

struct death {
	const struct rank_history *history;
	const struct host_incident *part;
	enum death_kind kind;
	uint64_t onset_ns;	/* of the first signal, or else of the exit */
	uint64_t host_moved_ns; /* when any rank of its host last moved */
	bool may_be_first;	/* no other abnormal end is sure to have come before its cause */
};

struct death_toll {
	VEC(struct death) ranks; /* each recorded one, by onset; those that live are last */
	size_t ended, normal;
	size_t unrecorded, most_on_a_host; /* ranks of the job */
	/* The likeliest cause of those that may be first, and how many of them have its kind. */
	const struct death *first; /* NULL if no end was abnormal */
	size_t alike;
	bool has_free_clocks; /* the hosts' clocks were not all synchronised */
};

void deaths_count(struct death_toll *toll, const struct incident *incident);
/* Whether one host's instant is sure to have come before another's. */
bool surely_before(const struct host_incident *one, uint64_t one_ns,
		   const struct host_incident *other, uint64_t other_ns);
