#include "model/note_owners.h"

static int global_rank_of(const struct reading *reading, pid_t pid)
{
	vec_for_each (row, &reading->rows) {
		if (row->who.pid == pid && row->who.global_rank != NOT_KNOWN)
			return row->who.global_rank;
	}
	return NOT_KNOWN;
}

struct phrase note_owners_phrase(const struct reading *reading, int *pids, size_t count,
				 size_t max_ranges)
{
	int *ranks = xcalloc(count, sizeof(*ranks));
	size_t known = 0;

	while (reading && known < count &&
	       (ranks[known] = global_rank_of(reading, pids[known])) != NOT_KNOWN)
		known++;

	char *pid_ranges = text_ranges(pids, count, max_ranges);
	char *rank_ranges = text_ranges(ranks, known, max_ranges);
	struct phrase owners = known == count ? phrase("rank%s %s (pid %s)", plural(count),
						       rank_ranges, pid_ranges)
					      : phrase("pid %s", pid_ranges);
	free(pid_ranges);
	free(rank_ranges);
	free(ranks);
	return owners;
}
