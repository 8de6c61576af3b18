/* Decides which of the parts that were read count: each process once, and only the chosen job's. */
#include "report/fleet.h"
#include <search.h>
#include <string.h>

void part_free(struct part *part)
{
	if (part->type == PART_VERDICT) {
		struct finding *finding = &((struct verdict_part *)part)->finding;

		vec_free(&finding->culprits);
		free(finding->text);
		free(finding->advice);
		json_decref(finding->evidence);
	}
	free(part);
}

static int compare_parts(const void *a, const void *b)
{
	return COMPARE((*(struct part *const *)a)->number, (*(struct part *const *)b)->number);
}

static void drop_repeated_parts(struct node *node)
{
	size_t kept = 0;

	vec_sort(&node->parts, compare_parts);
	vec_for_each (part, &node->parts) {
		if (kept && !compare_parts(part, &node->parts.items[kept - 1]))
			part_free(*part);
		else
			node->parts.items[kept++] = *part;
	}
	node->parts.len = kept;
	node->complete = kept + 1 == node->promised;
}

static const struct row *library_row(const struct part *part)
{
	const struct row *row =
		part->type == PART_TOTALS ? &((const struct totals_part *)part)->row : NULL;

	return row && row->kind == ROW_LIBRARY ? row : NULL;
}

static int compare_libraries(const void *a, const void *b)
{
	return COMPARE((*(struct part *const *)a)->library, (*(struct part *const *)b)->library);
}

static void tie(struct part *part, const struct part *library)
{
	part->pid = library->pid;
	part->chosen = library->chosen;
	part->job = &library_row(library)->job;
	if (part->type == PART_TOTALS) {
		((struct totals_part *)part)->row.image = library_row(library)->image;
	} else {
		((struct pace_part *)part)->pace.host = part->node->host;
		((struct pace_part *)part)->pace.pid = library->pid;
	}
}

static int compare_numbers(const void *a, const void *b)
{
	return COMPARE(*(const pid_t *)a, *(const pid_t *)b);
}

/* Totals and paces whose library's record was lost are of no use: the node is incomplete. */
static void choose_parts(struct node *node, const char *job)
{
	VEC(struct part *) libraries = { 0 };
	VEC(pid_t) pids = { 0 };

	vec_for_each (part, &node->parts) {
		if (!library_row(*part))
			continue;
		*vec_push(&libraries) = *part;
		(*part)->chosen = !job || job_matches(&library_row(*part)->job, job);
		if ((*part)->chosen)
			*vec_push(&pids) = (*part)->pid;
	}
	vec_sort(&libraries, compare_libraries);
	vec_sort(&pids, compare_numbers);
	for (size_t i = 0; i < pids.len; i++)
		node->process_count += !i || pids.items[i] != pids.items[i - 1];
	vec_for_each (each, &node->parts) {
		struct part *part = *each;

		if (!pids.len || library_row(part))
			continue;
		if (part->type == PART_TOTALS || part->type == PART_PACE) {
			struct part **library = bsearch(each, libraries.items, libraries.len,
							sizeof(*each), compare_libraries);
			if (library)
				tie(part, *library);
		} else {
			part->chosen = !job || !part->pid ||
				       bsearch(&part->pid, pids.items, pids.len, sizeof(pid_t),
					       compare_numbers);
		}
	}
	vec_free(&libraries);
	vec_free(&pids);
}

/* By host, and on each the run to trust first: whole, of more processes, later. */
static int compare_nodes(const void *a, const void *b)
{
	const struct node *left = *(struct node *const *)a, *right = *(struct node *const *)b;
	int order = strverscmp(left->host, right->host);

	order = order ?: COMPARE(right->complete, left->complete);
	order = order ?: COMPARE(right->process_count, left->process_count);
	order = order ?: COMPARE(right->end_ns, left->end_ns);
	return order ?: COMPARE(left->run, right->run);
}

static void keep(UNUSED void *item)
{
}

/* `taken` is a tree of the pids that earlier runs on the host have traced. */
static void claim_processes(struct node *node, void **taken)
{
	vec_for_each (part, &node->parts) {
		if ((*part)->chosen && library_row(*part))
			node->superseded |= tfind(&(*part)->pid, taken, compare_numbers) != NULL;
	}
	node->used = node->process_count && !node->superseded;
	vec_for_each (part, &node->parts) {
		(*part)->chosen &= node->used;
		if ((*part)->chosen && library_row(*part))
			tsearch(&(*part)->pid, taken, compare_numbers);
	}
}

static void list_part(struct fleet *fleet, struct part *part)
{
	switch (part->type) {
	case PART_TOTALS:
		*vec_push(&fleet->totals) = (struct totals_part *)part;
		break;
	case PART_PACE:
		*vec_push(&fleet->paces) = (struct pace_part *)part;
		break;
	case PART_WITNESS:
		*vec_push(&fleet->witnesses) = (struct witness_part *)part;
		break;
	case PART_VERDICT:
		*vec_push(&fleet->verdicts) = (struct verdict_part *)part;
		break;
	case PART_NOTE:
		*vec_push(&fleet->notes) = (struct note_part *)part;
	}
}

void fleet_choose(struct fleet *fleet, const char *job)
{
	void *taken = NULL;

	vec_for_each (node, &fleet->nodes) {
		drop_repeated_parts(*node);
		choose_parts(*node, job);
	}
	vec_sort(&fleet->nodes, compare_nodes);
	vec_for_each (node, &fleet->nodes) {
		if (node > fleet->nodes.items && strcmp(node[0]->host, node[-1]->host) != 0) {
			tdestroy(taken, keep);
			taken = NULL;
		}
		claim_processes(*node, &taken);
		vec_for_each (part, &(*node)->parts) {
			if ((*part)->chosen)
				list_part(fleet, *part);
		}
	}
	tdestroy(taken, keep);
}

void fleet_free(struct fleet *fleet)
{
	tdestroy(fleet->nodes_by_run, keep);
	vec_for_each (node, &fleet->nodes) {
		vec_for_each (part, &(*node)->parts)
			part_free(*part);
		vec_free(&(*node)->parts);
		free((*node)->host);
		free(*node);
	}
	vec_for_each (host, &fleet->counting_hosts)
		free(*host);
	vec_for_each (image, &fleet->images)
		free(*image);
	vec_free(&fleet->nodes);
	vec_free(&fleet->counting_hosts);
	vec_free(&fleet->images);
	vec_free(&fleet->totals);
	vec_free(&fleet->paces);
	vec_free(&fleet->witnesses);
	vec_free(&fleet->verdicts);
	vec_free(&fleet->notes);
}
