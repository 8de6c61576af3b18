/* Files each record under the run of `attach` that printed it. */
#include "base/text.h"
#include "report/parts.h"
#include <limits.h>
#include <search.h>
#include <string.h>

enum { MAX_HOST = 256 };

static int compare_runs(const void *a, const void *b)
{
	return COMPARE(((const struct node *)a)->run, ((const struct node *)b)->run);
}

static struct node *node_of(struct fleet *fleet, uint64_t run, const char *host)
{
	struct node *const *found =
		tfind(&(struct node){ .run = run }, &fleet->nodes_by_run, compare_runs);
	char clean[MAX_HOST];

	if (found)
		return *found;
	struct node *node = *vec_push(&fleet->nodes) = xcalloc(1, sizeof(*node));
	text_clean_into(clean, sizeof(clean), host);
	*node = (struct node){ .run = run, .host = xstrdup(clean) };
	tsearch(node, &fleet->nodes_by_run, compare_runs);
	return node;
}

static const char *add_run(struct fleet *fleet, struct fields *fields)
{
	uint64_t run = field_hash(fields, "run"),
		 promised = field_number(fields, "records", 0, INT_MAX);
	uint64_t elapsed_ns = field_number(fields, "elapsed", 0, MAX_TOTAL);
	uint64_t end_ns = field_number(fields, "end", 0, INT64_MAX);

	if (fields->problem)
		return fields->problem;
	struct node *node = node_of(fleet, run, field_text(fields, "host"));
	node->promised = promised;
	node->elapsed_ns = elapsed_ns;
	node->end_ns = end_ns;
	return NULL;
}

/* To name a host whose output ends before its run's records. */
static void add_counting_host(struct fleet *fleet, const char *host)
{
	char clean[MAX_HOST];

	if (fleet->counting_hosts.len &&
	    !strcmp(fleet->counting_hosts.items[fleet->counting_hosts.len - 1], host))
		return;
	text_clean_into(clean, sizeof(clean), host);
	*vec_push(&fleet->counting_hosts) = xstrdup(clean);
}

static const char *add_part(struct fleet *fleet, struct fields *fields, const struct record *record)
{
	uint64_t run = field_hash(fields, "run");
	struct part *part = part_load(fleet, fields, record);

	if (!part)
		return TOO_NEW;
	if (fields->problem) {
		part_free(part);
		return fields->problem;
	}
	struct node *node = node_of(fleet, run, field_text(fields, "host"));
	part->node = node;
	*vec_push(&node->parts) = part;
	return NULL;
}

static const char *add_record(void *context, const struct record *record)
{
	struct fleet *fleet = context;
	struct fields *fields = &(struct fields){ .record = record->object };
	const char *type = record->type, *host = field_text(fields, "host");

	fleet->snapshots += !strcmp(type, "snapshot");
	fleet->reports += !strcmp(type, "fleet");
	if (*host && !strcmp(type, "counter"))
		add_counting_host(fleet, host);
	if (!field_get(fields, "run")) /* counters, and the records of other commands */
		return NULL;
	if (!*host)
		return FIELD_MALFORMED;
	if (!strcmp(type, "run"))
		return add_run(fleet, fields);
	return add_part(fleet, fields, record);
}

/* Counters are most of the input, and only their host is of use. */
static bool has_enough(const struct value *record, const char *key)
{
	return !strcmp(key, "host") && value_member(record, "schema") &&
	       !strcmp(value_text(value_member(record, "type")), "counter");
}

struct input fleet_input(struct fleet *fleet)
{
	return (struct input){ .on_record = add_record,
			       .context = fleet,
			       .tree.has_enough = has_enough };
}
