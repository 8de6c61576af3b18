/* What the report could not see: ranks and hosts that are not in the input, and the nodes' notes.
 */
#include "analysis/report/report.h"
#include <string.h>

static void add_range(struct gap *gap, int first, int end)
{
	if (first >= end)
		return;
	*vec_push(&gap->ranges) = (struct rank_range){ first, end - 1 };
	gap->missing += end - first;
}

static int compare_gaps(const void *a, const void *b)
{
	const struct gap *left = a, *right = b;

	return COMPARE(right->size, left->size) ?: COMPARE(left->comm, right->comm);
}

static void add_gaps(struct report *report)
{
	report->comms = report->performance.comms.len;
	vec_for_each (comm, &report->performance.comms) {
		struct gap gap = { .comm = comm->ranks[0]->who.comm, .is_global = true };
		int next = 0;

		for (size_t i = 0; i < comm->count; i++) {
			const struct rank_timing *timing = comm->ranks[i];

			add_range(&gap, next, timing->who.rank);
			next = timing->who.rank + 1;
			gap.group = gap.group ?: timing->who.group;
			gap.is_global &= timing->who.global_rank == timing->who.rank;
			gap.size = MAX(gap.size, timing->comm_size);
		}
		add_range(&gap, next, gap.size);
		if (gap.missing)
			*vec_push(&report->gaps) = gap;
	}
	vec_sort(&report->gaps, compare_gaps);
}

void report_add_missing(struct report *report, const struct fleet *fleet)
{
	struct hashmap with_runs = { 0 };

	add_gaps(report);
	vec_for_each (run, &fleet->runs) {
		hashmap_add(&with_runs, TEXT_KEY((*run)->host));
		if (!(*run)->complete && !(*run)->superseded)
			*vec_push(&report->incomplete) = (*run)->host;
	}
	vec_for_each (host, &fleet->counting_hosts) {
		if (!hashmap_get(&with_runs, TEXT_KEY(*host)))
			*vec_push(&report->incomplete) = *host;
	}
	names_sort(&report->incomplete);
	hashmap_free(&with_runs, NULL);
}

static int compare_by_hosts(const void *left, const void *right)
{
	const struct shared_note *a = left, *b = right;

	return COMPARE(b->hosts, a->hosts) ?: strcmp(a->first->text, b->first->text);
}

void report_add_notes(struct report *report, const struct fleet *fleet)
{
	struct hashmap index_of_code = { 0 }; /* from 1 */

	vec_for_each (run, &fleet->runs) {
		const char *host = (*run)->host;
		struct hashmap seen = { 0 };

		vec_for_each (note, &(*run)->reading.notes) {
			/* These say to make a report, which tells anew what is still not seen. */
			if (!strcmp(note->code, "peers-unseen") || starts_with(note->code, "link-"))
				continue;

			struct label key = note_key(note, &seen);
			uintptr_t *index =
				(uintptr_t *)hashmap_slot(&index_of_code, TEXT_KEY(key.text));

			if (!*index) {
				*vec_push(&report->notes) =
					(struct shared_note){ note, host, host, 1,
							      &(*run)->reading };
				*index = report->notes.len;
			}

			struct shared_note *shared = &report->notes.items[*index - 1];
			shared->hosts += strcmp(host, shared->last_host) != 0;
			shared->last_host = host;
		}
		hashmap_free(&seen, NULL);
	}
	vec_sort(&report->notes, compare_by_hosts);
	hashmap_free(&index_of_code, NULL);
}
