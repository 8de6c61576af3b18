/* What a verdict says of how its job is set up: its network, its differences and any warnings. */
#pragma once
#include "model/rank.h"
#include "model/settings.h"

enum { MAX_SHOWN_VALUES = 8 };

/* Ranks that have something in common. */
struct rank_group {
	char *label; /* what that is; of a setting its value, which is "" where it is not set */
	char *ranks; /* as ranges, by the trainer's numbers or else by the job's */
	size_t count;
	VEC(struct rank_id) listed; /* the first of them */
};

typedef VEC(struct rank_group) rank_group_list;

struct difference {
	enum setting setting;
	bool is_cause; /* of the hang */
	size_t value_count;
	rank_group_list values; /* the rarest first; the commonest is always kept, as the last */
};

/* Something that may harm the job, and is no fault. */
struct advisory {
	const char *code;	 /* stable; not owned */
	const char *source;	 /* of a known issue, an address to read; else NULL. Not owned */
	struct rank_group ranks; /* with the warning's text as the label */
};

/* The names are not owned, and are NULL if they are not known. */
struct network_use {
	const char *transport, *interface;
	size_t count; /* of ranks */
};

struct job_setup {
	VEC(struct network_use) networks; /* the commonest first */
	VEC(struct difference) differences;
	VEC(struct advisory) warnings;
	/* Where the ranks fall into two sides, such as those that made a call and the rest. */
	rank_group_list sides;
};

void rank_groups_free(rank_group_list *groups);
void job_setup_free(struct job_setup *setup);
/* The value, or what its absence means. */
const char *setting_value_text(enum setting setting, const char *value);
