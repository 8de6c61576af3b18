/* What the report could not see: ranks and hosts that are not in the input, and the nodes' notes.
 */
#include "report/report.h"
#include <string.h>

static int compare_paces(const void *a, const void *b)
{
	const struct pace *left = a, *right = b;

	return COMPARE(left->comm, right->comm) ?: COMPARE(left->rank, right->rank);
}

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

static void add_gaps(struct report *report, pace_list *paces)
{
	vec_sort(paces, compare_paces);
	for (size_t end = 0; end < paces->len; report->comms++) {
		struct gap gap = { .comm = paces->items[end].comm };
		int next = 0;

		for (; end < paces->len && paces->items[end].comm == gap.comm; end++) {
			add_range(&gap, next, paces->items[end].rank);
			next = paces->items[end].rank + 1;
			gap.size = MAX(gap.size, paces->items[end].comm_size);
		}
		add_range(&gap, next, gap.size);
		if (gap.missing)
			*vec_push(&report->gaps) = gap;
	}
	vec_sort(&report->gaps, compare_gaps);
}

/* That a host had no NCCL at first is no failure if it then gave a run. */
static void drop_late_starters(struct input *input, const name_list *with_runs)
{
	size_t kept = 0;

	vec_for_each (failure, &input->failed) {
		if (strstr(failure->message, "waiting for") &&
		    names_have(with_runs, failure->host)) {
			free(failure->host);
			free(failure->message);
		} else {
			input->failed.items[kept++] = *failure;
		}
	}
	input->failed.len = kept;
}

void report_add_missing(struct report *report, const struct fleet *fleet, pace_list *paces,
			struct input *input)
{
	name_list with_runs = { 0 };

	add_gaps(report, paces);
	vec_for_each (node, &fleet->nodes) {
		*vec_push(&with_runs) = (*node)->host;
		if (!(*node)->complete && !(*node)->superseded)
			*vec_push(&report->incomplete) = (*node)->host;
	}
	names_sort(&with_runs);
	vec_for_each (host, &fleet->counting_hosts) {
		if (!names_have(&with_runs, *host))
			*vec_push(&report->incomplete) = *host;
	}
	names_sort(&report->incomplete);

	drop_late_starters(input, &with_runs);
	vec_free(&with_runs);
}

/* Skips the words that have a digit: figures, hashes and versions. */
static const char *next_word(const char *text, size_t *length)
{
	for (;; text += *length) {
		text += strspn(text, " ");
		*length = strcspn(text, " ");
		if (!*length || strcspn(text, "0123456789 ") == *length)
			return text;
	}
}

static int compare_wording(const void *a, const void *b)
{
	const char *left = ((const struct shared_note *)a)->first->text;
	const char *right = ((const struct shared_note *)b)->first->text;
	size_t left_length = 0, right_length = 0;
	int order;

	do {
		left = next_word(left + left_length, &left_length);
		right = next_word(right + right_length, &right_length);
		order = COMPARE(left_length, right_length) ?: memcmp(left, right, left_length);
	} while (!order && left_length);
	return order;
}

static const char *host_of(const struct shared_note *note)
{
	return note->first->part.node->host;
}

static int compare_by_wording(const void *a, const void *b)
{
	return compare_wording(a, b) ?: strverscmp(host_of(a), host_of(b));
}

static int compare_by_hosts(const void *a, const void *b)
{
	const struct shared_note *left = a, *right = b;

	return COMPARE(right->hosts, left->hosts) ?: compare_wording(a, b);
}

void report_add_notes(struct report *report, const struct fleet *fleet)
{
	VEC(struct shared_note) all = { 0 };
	struct shared_note *shared = NULL;

	vec_for_each (note, &fleet->notes)
		*vec_push(&all) = (struct shared_note){ *note, 1 };
	vec_sort(&all, compare_by_wording);
	vec_for_each (note, &all) {
		if (!shared || compare_wording(shared, note))
			*(shared = vec_push(&report->notes)) = *note;
		else
			shared->hosts += strcmp(host_of(note), host_of(note - 1)) != 0;
	}
	vec_sort(&report->notes, compare_by_hosts);
	vec_free(&all);
}
