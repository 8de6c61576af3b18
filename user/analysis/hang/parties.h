/*
 * The processes of a job, with or without a communicator. One that has none is an outsider: it has
 * yet to join, has left, or is a fork of a rank.
 */
#pragma once
#include "analysis/hang/rules.h"

struct party {
	const struct seen_process *process;
	struct gpu *gpu; /* NULL for an outsider */
};

typedef VEC(struct party) party_list;

void add_party(party_list *parties, struct gpu *gpu);
party_list comm_parties(const struct communicator *comm);

enum outsider_kind { OUTSIDER_LATE, OUTSIDER_LEFT };

/* Appends the outsiders of this kind that seem to belong to the job. Forks are left out. */
void add_outsiders(party_list *parties, const struct cluster *cluster, const struct job_view *job,
		   enum outsider_kind kind);
/* Those that have had a communicator, if they are as many as the ranks that this one lacks. */
party_list find_leavers(const struct cluster *cluster, const struct job_view *job,
			const struct communicator *comm);

struct rank_id party_id(const struct verdict *verdict, struct party party);
void name_parties(const struct verdict *verdict, struct rank_list *list, const party_list *parties);
/* Takes the label over. It lists the first `most`. */
struct rank_group party_group(const struct verdict *verdict, char *label,
			      const struct party *parties, size_t count, size_t most);
/* Adds them to the verdict's sides, and gives "rank 2 (n1, GPU 0, pid 811)" or "ranks 1-3". */
struct phrase add_side(struct verdict *verdict, const char *label, const party_list *parties);

/* Whether it stood still while it made the communicator, or connected for a call on it. */
static inline bool member_is_setting_up(const struct member *member)
{
	return !member->state->moved &&
	       (member->state->phase == PHASE_INITIALIZING || member->state->connecting.len);
}
