#include "views/prometheus/series.h"
#include "base/text.h"
#include <inttypes.h>

void labels_add(struct labels *labels, const char *name, const char *value)
{
	char *end = labels->text + labels->length;

	if (!*value ||
	    labels->length + strlen(name) + 2 * strlen(value) + sizeof(",=\"\"") > MAX_LABELS_SIZE)
		return;
	if (labels->length)
		*end++ = ',';
	end = stpcpy(stpcpy(end, name), "=\"");
	for (; *value; value++) { /* cleaned text has no line break */
		if (*value == '"' || *value == '\\')
			*end++ = '\\';
		*end++ = *value;
	}
	labels->length = stpcpy(end, "\"") - labels->text;
}

void labels_add_number(struct labels *labels, const char *name, int number)
{
	if (number >= 0)
		labels_add(labels, name, text_label("%d", number).text);
}

static void make_labels(struct labels *labels, const struct metric_group *rule,
			const struct row *row)
{
	struct tag tags[MAX_TAGS];
	size_t count = row_tags(row, rule->dropped, tags);

	labels->text[labels->length = 0] = '\0';
	labels_add(labels, "job_id", job_name(&row->job));
	if (row_has_process(row)) {
		labels_add_number(labels, "pid", row->who.pid);
		labels_add(labels, "library", row->library->type->name);
	}
	labels_add_number(labels, "gpu", row->who.gpu);
	if (row->who.comm && !rule->no_comm)
		labels_add(labels, "comm", text_label("%016" PRIx64, row->who.comm).text);
	if (!rule->no_comm)
		labels_add_number(labels, "rank", row->who.rank);
	for (size_t i = 0; i < count; i++)
		labels_add(labels, tags[i].name, tags[i].value);
}

static uintptr_t *count_of(struct series_group *group, pid_t pid)
{
	return (uintptr_t *)hashmap_slot(&group->count_of_pid, KEY(pid));
}

/* NULL if it is new and its process has no room left. */
static struct series *series_of(struct series_group *group, const struct row *row)
{
	struct labels labels;

	make_labels(&labels, group->rule, row);

	struct series *series = hashmap_get(&group->by_labels, labels.text, labels.length);
	if (series || *count_of(group, row->who.pid) == MAX_LABEL_SETS)
		return series;
	++*count_of(group, row->who.pid);
	series = *vec_push(&group->series) = xcalloc(1, sizeof(*series));
	series->labels = xstrdup(labels.text);
	series->sum.ended = true;
	return *hashmap_slot(&group->by_labels, labels.text, labels.length) = series;
}

static void add_growth(struct series_table *table, struct series_group *group, struct row growth)
{
	struct series *series = series_of(group, &growth);

	if (!series) {
		group->left_out++;
		return;
	}

	struct row *sum = &series->sum;
	if (group->rule->metrics->kind != METRIC_HISTOGRAM)
		growth.histogram.len = 0;
	row_add(sum, &growth);
	sum->type = growth.type;
	sum->ended &= growth.ended;
	sum->parent = growth.parent;
	sum->who = growth.who;
	sum->who.comm = group->rule->no_comm ? 0 : growth.who.comm;
	sum->who.group = NULL; /* it is the reading's, which a series outlives */
	memcpy(sum->tags, growth.tags, sizeof(sum->tags)); /* right for those that are its labels */
	sum->job = growth.job;
	sum->library = growth.library;
	sum->comm_size = growth.comm_size;
	sum->comm_nodes = growth.comm_nodes;
	sum->comm_order = growth.comm_order;
	sum->observable |= growth.observable;
	series->live_ns = table->reading.elapsed_ns;
}

static void free_series(struct series *series)
{
	free(series->labels);
	row_free(&series->sum);
	free(series);
}

/* `live` has each library in a process, alone and with each of its communicators. */
static void retire(struct series_table *table, struct series_group *group,
		   const struct hashmap *live)
{
	uint64_t now = table->reading.elapsed_ns;
	size_t kept = 0;

	vec_for_each (each, &group->series) {
		struct series *series = *each;
		const uint64_t subject[] = { series->sum.parent, series->sum.who.comm };
		pid_t pid = series->sum.who.pid;

		if (series->sum.parent && hashmap_get(live, KEY(subject)))
			series->live_ns = now;
		if (now - series->live_ns <= table->keep_ns) {
			group->series.items[kept++] = series;
			continue;
		}
		if (!--*count_of(group, pid))
			hashmap_remove(&group->count_of_pid, KEY(pid));
		hashmap_remove(&group->by_labels, TEXT_KEY(series->labels));
		free_series(series);
	}
	group->series.len = kept;
}

static void note_limits(struct series_table *table, struct series_group *group)
{
	vec_for_each (row, &table->reading.rows) {
		if (group->left_out && row->type == &library_rows &&
		    (uintptr_t)hashmap_get(&group->count_of_pid, KEY(row->who.pid)) ==
			    MAX_LABEL_SETS)
			NOTE(&table->reading.notes, row->who.pid, "series-limit",
			     "it has %d label sets in the group \"%s\", and further ones are not exported",
			     MAX_LABEL_SETS, group->rule->name);
	}
}

static void update_group(struct series_table *table, struct series_group *group,
			 const struct reading *growth, const struct hashmap *live)
{
	vec_for_each (series, &group->series) { /* gauges are of the rows that live now */
		(*series)->sum.ended = true;
		(*series)->sum.stuck_ns = (*series)->sum.blocked_ns = 0;
		(*series)->sum.allowed_cpus = 0;
	}
	vec_for_each (row, &growth->rows) {
		/* A keyed row can outlive its communicator: only a count shows that it is in use.
		 */
		if (row->type == group->type && (!row->type->keyed || row->seen[TOTAL_COUNT]))
			add_growth(table, group, *row);
	}
	retire(table, group, live);
	note_limits(table, group);
}

static void add_groups(struct series_table *table)
{
	for_each_row_type (type) {
		for (const struct metric_group *rule = type->metrics; rule && rule->name; rule++)
			*vec_push(&table->groups) =
				(struct series_group){ .type = type, .rule = rule };
	}
}

void series_update(struct series_table *table, struct reading *reading)
{
	struct hashmap live = { 0 };
	struct reading growth;

	if (!table->groups.len)
		add_groups(table);
	reading_subtract(&growth, reading, &table->reading);
	reading_free(&table->reading);
	table->reading = *reading;
	*reading = (struct reading){ 0 };

	vec_for_each (row, &growth.rows) {
		const uint64_t subject[] = { row->parent, row->who.comm };

		if (!row->type->keyed)
			hashmap_add(&live, KEY(subject));
	}
	vec_for_each (group, &table->groups)
		update_group(table, group, &growth, &live);
	hashmap_free(&live, NULL);
	reading_free(&growth);
}

void series_table_free(struct series_table *table)
{
	vec_for_each (group, &table->groups) {
		vec_for_each (series, &group->series)
			free_series(*series);
		vec_free(&group->series);
		hashmap_free(&group->by_labels, NULL);
		hashmap_free(&group->count_of_pid, NULL);
	}
	vec_free(&table->groups);
	reading_free(&table->reading);
}
