#include "serve/series.h"
#include "base/text.h"
#include "model/figures.h"
#include <inttypes.h>
#include <string.h>

static const struct view_rule {
	const char *name;
	enum row_kind kind;
	bool histogram;
	bool no_comm;		/* nor rank, which has a meaning only within one */
	const char *dropped[3]; /* tags */
} rules[VIEW_COUNT] = {
	[VIEW_LIBRARY] = { .name = "library", .kind = ROW_LIBRARY },
	[VIEW_PROXY] = { .name = "proxy", .kind = ROW_PROXY },
	[VIEW_RANK] = { .name = "rank", .kind = ROW_RANK },
	[VIEW_CALLS] = { .name = "calls", .kind = ROW_CALLS },
	[VIEW_SIZES] = { "sizes", ROW_CALLS, .histogram = true, .no_comm = true,
			 .dropped = { "datatype" } },
	[VIEW_NET] = { "net", ROW_PEER, .dropped = { "peer" } },
	[VIEW_DURATIONS] = { "durations", ROW_PEER, .histogram = true,
			     .dropped = { "peer", "algorithm", "protocol" } },
	[VIEW_PEERS] = { "peers", ROW_PEER, .dropped = { "algorithm", "protocol" } },
	[VIEW_HPX] = { .name = "hpx", .kind = ROW_HPX_WORKER },
	[VIEW_ROCM_THREADS] = { .name = "rocm-threads", .kind = ROW_ROCM_THREAD },
	[VIEW_ROCM_CALLS] = { .name = "rocm-calls", .kind = ROW_ROCM_CALLS },
	[VIEW_ROCM_FAILURES] = { .name = "rocm-failures", .kind = ROW_ROCM_FAILURES },
	[VIEW_ROCM_VALUES] = { .name = "rocm-values", .kind = ROW_ROCM_VALUES },
};

const char *view_name(enum view view)
{
	return rules[view].name;
}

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

static void add_if_known(struct labels *labels, const char *name, int number)
{
	if (number >= 0)
		labels_add(labels, name, text_label("%d", number).text);
}

static bool is_dropped(const struct view_rule *rule, const char *tag)
{
	for (size_t i = 0; i < ARRAY_LEN(rule->dropped) && rule->dropped[i]; i++) {
		if (!strcmp(rule->dropped[i], tag))
			return true;
	}
	return false;
}

static void make_labels(struct labels *labels, const struct view_rule *rule, const struct row *row)
{
	struct tag tags[MAX_TAGS];
	size_t count = row_tags(row, tags);

	labels->length = 0;
	labels_add(labels, "job_id", job_name(&row->job));
	add_if_known(labels, "pid", row->pid);
	labels_add(labels, "library", library_name(row->image->library));
	add_if_known(labels, "gpu", row->gpu);
	if (row->comm && !rule->no_comm)
		labels_add(labels, "comm", text_label("%016" PRIx64, row->comm).text);
	if (!rule->no_comm)
		add_if_known(labels, "rank", row->rank);
	for (size_t i = 0; i < count; i++) {
		if (!is_dropped(rule, tags[i].name))
			labels_add(labels, tags[i].name, tags[i].value);
	}
}

/* NULL if it is new and the view is full. */
static struct series *find_or_add(struct series_table *table, enum view view, const char *labels)
{
	typeof(table->views[view]) *list = &table->views[view];
	size_t low = 0, high = list->len;

	while (low < high) {
		size_t middle = (low + high) / 2;
		int order = strcmp(labels, list->items[middle].labels);

		if (!order)
			return &list->items[middle];
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	if (list->len == MAX_LABEL_SETS)
		return NULL;
	vec_push(list);
	memmove(&list->items[low + 1], &list->items[low],
		(list->len - 1 - low) * sizeof(*list->items));
	list->items[low] = (struct series){ .labels = xstrdup(labels) };
	return &list->items[low];
}

static void add_growth(struct series_table *table, enum view view, struct row growth)
{
	const struct view_rule *rule = &rules[view];
	struct labels labels;

	make_labels(&labels, rule, &growth);
	struct series *series = find_or_add(table, view, labels.text);
	if (!series) {
		table->left_out[view]++;
		return;
	}
	struct row *sum = &series->sum;

	if (!rule->histogram)
		growth.buckets = NULL;
	row_add(sum, &growth);
	sum->kind = growth.kind;
	sum->ended &= growth.ended;
	sum->parent = growth.parent;
	sum->comm = rule->no_comm ? 0 : growth.comm;
	sum->job = growth.job;
	sum->image = growth.image;
	sum->comm_size = growth.comm_size;
	sum->comm_nodes = growth.comm_nodes;
	sum->sends |= growth.sends;
	series->live_ns = table->reading.elapsed_ns;
}

/* A library in a process, or with `comm` one of its communicators. */
struct subject {
	uint64_t parent, comm;
};

typedef VEC(struct subject) subject_list;

static int compare_subjects(const void *a, const void *b)
{
	const struct subject *left = a, *right = b;

	return COMPARE(left->parent, right->parent) ?: COMPARE(left->comm, right->comm);
}

static void free_series(struct series *series)
{
	free(series->labels);
	free(series->sum.buckets);
}

static void retire(struct series_table *table, enum view view, const subject_list *live)
{
	uint64_t now = table->reading.elapsed_ns;
	size_t kept = 0;

	vec_for_each (series, &table->views[view]) {
		struct subject subject = { series->sum.parent, series->sum.comm };

		if (live->len &&
		    bsearch(&subject, live->items, live->len, sizeof(subject), compare_subjects))
			series->live_ns = now;
		if (now - series->live_ns > table->keep_ns)
			free_series(series);
		else
			table->views[view].items[kept++] = *series;
	}
	table->views[view].len = kept;
}

static void clear_gauges(struct series_table *table, enum view view)
{
	vec_for_each (series, &table->views[view]) {
		series->sum.ended = true;
		series->sum.stuck_ns = 0;
		series->sum.allowed_cpus = 0;
	}
}

void series_update(struct series_table *table, struct reading *reading)
{
	struct reading growth;
	subject_list live = { 0 };

	reading_subtract(&growth, reading, &table->reading);
	reading_free(&table->reading);
	table->reading = *reading;
	*reading = (struct reading){ 0 };

	vec_for_each (row, &growth.rows) {
		if (!row->key.kind)
			*vec_push(&live) = (struct subject){ row->parent, row->comm };
	}
	vec_sort(&live, compare_subjects);
	for (enum view view = 0; view < VIEW_COUNT; view++) {
		clear_gauges(table, view);
		vec_for_each (row, &growth.rows) {
			/* A cell outlives its communicator: only a count shows that it is in use.
			 */
			if (row->kind == rules[view].kind &&
			    (!row->key.kind || row->seen[TOTAL_COUNT]))
				add_growth(table, view, *row);
		}
		retire(table, view, &live);
	}
	vec_free(&live);
	reading_free(&growth);
}

void series_table_free(struct series_table *table)
{
	for (enum view view = 0; view < VIEW_COUNT; view++) {
		vec_for_each (series, &table->views[view])
			free_series(series);
		vec_free(&table->views[view]);
	}
	reading_free(&table->reading);
}
