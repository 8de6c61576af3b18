/*
 * The lean set of metrics has, of each GPU, the series of one communicator, one proxy and one link.
 * They keep their labels, so the same rules serve both sets, and gain a `job_key` to shard by.
 */
#pragma once
#include "model/standing.h"
#include "views/prometheus/series.h"

struct lean_choice {
	const standing_list *standings;
	struct hashmap
		series; /* the addresses of those of ranks, proxies and links that are chosen */
};

void lean_choose(struct lean_choice *choice, const struct series_table *table,
		 const standing_list *standings);
void lean_choice_free(struct lean_choice *choice);

/* Copies of the group's chosen series, which borrow the totals. */
struct series_group lean_group(const struct lean_choice *choice, const struct series_group *whole);
void lean_group_free(struct series_group *group);

/* That of the row's process, or else its job's name. */
const char *job_key_of(const standing_list *standings, const struct row *row);
