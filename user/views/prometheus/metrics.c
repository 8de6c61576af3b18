#include "views/prometheus/metrics.h"
#include "base/text.h"
#include "model/nccl.h"
#include "model/nccl_rows.h"
#include "views/prometheus/lean.h"
#include <inttypes.h>
#include <math.h>

static void print_family(FILE *stream, const char *prefix, const char *name, const char *type,
			 const char *help)
{
	fprintf(stream, "# HELP %s%s %s\n# TYPE %s%s %s\n", prefix, name, help, prefix, name, type);
}

/*
 * In whole numbers, since a double would round a large count, or a long time's nanoseconds. With
 * printf(), these take a third of a large node's scrape.
 */
static struct label number(uint64_t value, bool nanoseconds)
{
	struct label label;
	char digits[sizeof(label.text)], *end = digits + sizeof(digits), *first = end;

	*--first = '\0';
	for (int place = nanoseconds ? -9 : 0; value || place <= 0; place++, value /= 10) {
		if (!place && nanoseconds)
			*--first = '.';
		*--first = '0' + value % 10;
	}
	memcpy(label.text, first, end - first);
	return label;
}

/* Prometheus spells what is not finite in its own way. */
static struct label real_number(double value)
{
	return isfinite(value) ? text_label("%.17g", value) : text_label("NaN");
}

/* The stream is the caller's alone, and a large node has tens of thousands of these lines. */
static void print_sample(FILE *stream, const char *name, const char *labels, const char *extra,
			 struct label value)
{
	const char *parts[] = { "ncclbpf_",  name, "{",	       labels, extra && *labels ? "," : "",
				extra ?: "", "} ", value.text, "\n" };
	char line[2 * MAX_LABELS_SIZE], *end = line;

	for (size_t i = 0; i < ARRAY_LEN(parts); i++)
		end = stpcpy(end, parts[i]);
	fwrite_unlocked(line, 1, end - line, stream);
}

/* Bounds are powers of two, which the kernel's buckets have exactly. */
static void print_histogram(FILE *stream, const struct metric *metric, const struct series *series)
{
	const struct histogram *histogram = &series->sum.histogram;
	bool is_time = metric->total == TOTAL_DURATION;
	struct label name = text_label("%s_bucket", metric->name);
	uint64_t count = 0;
	unsigned bucket = 0;

	for (unsigned power = metric->least; power <= MIN(metric->most, 63);
	     power += metric->step) {
		unsigned end = is_time ? (power - DURATION_SHIFT) * DURATION_STEPS : power + 1;
		struct label bound = number(UINT64_C(1) << power, is_time);

		while (bucket < end)
			count += histogram_count(histogram, bucket++);
		print_sample(stream, name.text, series->labels,
			     text_label("le=\"%s\"", bound.text).text, number(count, false));
	}
	while (bucket < BUCKETS)
		count += histogram_count(histogram, bucket++);
	print_sample(stream, name.text, series->labels, "le=\"+Inf\"", number(count, false));
	print_sample(stream, text_label("%s_sum", metric->name).text, series->labels, NULL,
		     number(series->sum.seen[metric->total], is_time));
	print_sample(stream, text_label("%s_count", metric->name).text, series->labels, NULL,
		     number(count, false));
}

static void print_series(FILE *stream, const struct metric *metric, const struct series *series)
{
	const struct row *sum = &series->sum;
	bool is_time = strstr(metric->name, "_seconds");
	int64_t gauge;

	switch (metric->kind) {
	case METRIC_COUNTER:
		if (row_has(sum, metric->needs) &&
		    (!metric->once || row_sum(sum, metric->once, true)) &&
		    !row_sum(sum, metric->unless, true))
			print_sample(stream, metric->name, series->labels, metric->label,
				     number(sum->seen[metric->total], is_time));
		break;
	case METRIC_GAUGE:
		if (!sum->ended && (gauge = metric->gauge(sum)) != NOT_KNOWN)
			print_sample(stream, metric->name, series->labels, NULL,
				     number(gauge, is_time));
		break;
	case METRIC_HISTOGRAM:
		if (sum->seen[metric->total])
			print_histogram(stream, metric, series);
		break;
	case METRIC_SUMMARY:
		print_sample(stream, text_label("%s_sum", metric->name).text, series->labels, NULL,
			     real_number(sum->values.sum));
		print_sample(stream, text_label("%s_count", metric->name).text, series->labels,
			     NULL, number(sum->seen[TOTAL_COUNT], false));
	}
}

static void print_extreme(FILE *stream, const struct metric *summary,
			  const struct series_group *group, bool greatest)
{
	struct label name = text_label("%s_%s", summary->name, greatest ? "max" : "min");

	print_family(stream, "ncclbpf_", name.text, "gauge",
		     greatest ? "The greatest of those values." : "The least of those values.");
	vec_for_each (series, &group->series) {
		const struct value_range *values = &(*series)->sum.values;

		print_sample(stream, name.text, (*series)->labels, NULL,
			     real_number(greatest ? values->max : values->min));
	}
}

static void print_libraries(FILE *stream, const struct series_group *group)
{
	print_family(stream, "ncclbpf_", "library_info", "gauge",
		     "A traced library, with its version and its process's job.");
	vec_for_each (series, &group->series) {
		const struct row *library = &(*series)->sum;
		const struct job *job = &library->job;
		struct labels labels = { 0 };

		labels_add(&labels, "version", library->library->version);
		labels_add(&labels, "step", job->slurm_step);
		labels_add(&labels, "pod_uid", job->pod);
		labels_add(&labels, "pod_namespace", job->pod_namespace);
		labels_add(&labels, "pod_name", job->pod_name);
		labels_add(&labels, "container_id", job->container);
		if (*job_name(job))
			labels_add(&labels, "job_source",
				   job->from_environment ? "environment" : "cgroup");
		if (!library->ended)
			print_sample(stream, "library_info", (*series)->labels,
				     labels.length ? labels.text : NULL, number(1, false));
	}
}

/* Labels of their own would change the identity of released series, so these are for joining. */
static void print_ranks(FILE *stream, const struct series_group *group,
			const struct reading *reading)
{
	print_family(
		stream, "ncclbpf_", "rank_info", "gauge",
		"A rank of a communicator, with the trainer's number for it and its process group.");
	vec_for_each (series, &group->series) {
		const struct rank_id *who = &(*series)->sum.who;
		struct labels labels = { 0 };

		labels_add_number(&labels, "global_rank", who->global_rank);
		labels_add(&labels, "rank_source", rank_source_names[who->rank_source]);
		labels_add(&labels, "group",
			   hashmap_get(&reading->group_of_comm, KEY(who->comm)) ?: "");
		if (!(*series)->sum.ended && labels.length)
			print_sample(stream, "rank_info", (*series)->labels, labels.text,
				     number(1, false));
	}
}

static void print_group(FILE *stream, const struct series_group *group, bool is_lean)
{
	static const char *const kinds[] = { "counter", "gauge", "histogram", "summary" };

	if (group->type == &library_rows && !is_lean)
		print_libraries(stream, group);
	for (const struct metric *metric = group->rule->metrics; metric->name; metric++) {
		if (is_lean && !metric->is_lean)
			continue;
		if (metric->help) /* which a repeat of a name lacks */
			print_family(stream, "ncclbpf_", metric->name, kinds[metric->kind],
				     metric->help);
		vec_for_each (series, &group->series)
			print_series(stream, metric, *series);
		if (metric->kind == METRIC_SUMMARY) {
			print_extreme(stream, metric, group, false);
			print_extreme(stream, metric, group, true);
		}
	}
}

static void print_standings(FILE *stream, const standing_list *standings)
{
	enum { INFO, STILL, WAITING, FAMILIES };
	static const char *const families[FAMILIES][2] = {
		{ "process_info", "A rank's process, with its host, its numbers and its pod." },
		{ "process_still_seconds", "For how long it has made no call and moved no data." },
		{ "process_waiting", "1 if it is seen to wait for other ranks." },
	};

	for (int family = 0; family < FAMILIES; family++) {
		print_family(stream, "ncclbpf_", families[family][0], "gauge", families[family][1]);
		vec_for_each (standing, standings) {
			const struct rank_id *who = &standing->who;
			struct labels labels = { 0 };

			labels_add(&labels, "job_id", job_name(&standing->job));
			labels_add(&labels, "job_key", standing->job_key);
			labels_add_number(&labels, "pid", who->pid);
			if (family == INFO) {
				labels_add(&labels, "host", who->host);
				labels_add_number(&labels, "gpu", who->gpu);
				labels_add_number(&labels, "rank", who->rank);
				labels_add_number(&labels, "global_rank", who->global_rank);
				labels_add(&labels, "pod_namespace", standing->job.pod_namespace);
				labels_add(&labels, "pod_name", standing->job.pod_name);
			}
			print_sample(
				stream, families[family][0], labels.text, NULL,
				family == STILL
					? number(standing->still_ns, true)
					: number(family == INFO || standing->is_waiting, false));
		}
	}
}

static void print_mismatches(FILE *stream, const struct exposition *exposition)
{
	const struct reading *reading = &exposition->table->reading;
	struct hashmap printed = { 0 };

	print_family(stream, "ncclbpf_", "coll_mismatches_total", "counter",
		     "Calls to which this node's ranks passed different counts or types.");
	vec_for_each (mismatch, &reading->mismatches) {
		struct labels labels = { 0 };

		vec_for_each (row, &reading->rows) {
			if (row->who.comm != mismatch->comm)
				continue;
			labels_add(&labels, "job_id", job_name(&row->job));
			if (exposition->is_lean)
				labels_add(&labels, "job_key",
					   job_key_of(&exposition->standings, row));
			break;
		}

		size_t job_length = labels.length; /* the lean set has one for each job */
		labels_add(&labels, "comm", text_label("%016" PRIx64, mismatch->comm).text);
		labels_add(&labels, "op", nccl_function_name(mismatch->function));
		/* Old versions of NCCL can give a new communicator the hash of a destroyed one. */
		if (hashmap_add(&printed, labels.text,
				exposition->is_lean ? job_length : labels.length))
			print_sample(stream, "coll_mismatches_total", labels.text, NULL,
				     number(mismatch->calls, false));
	}
	hashmap_free(&printed, NULL);
}

static void print_single(FILE *stream, const char *name, const char *type, const char *help,
			 struct label value)
{
	print_family(stream, "", name, type, help);
	fprintf(stream, "%s %s\n", name, value.text);
}

/* The note on a rank's network is always there, and tells of nothing amiss. */
static size_t count_notes(const note_list *notes)
{
	size_t count = 0;

	vec_for_each (note, notes)
		count += strcmp(note->code, "network") != 0;
	return count;
}

static void print_exporter(FILE *stream, const struct exposition *exposition)
{
	const struct series_table *table = exposition->table;
	const struct reading *reading = &table->reading;
	struct labels labels = { 0 };

	labels_add(&labels, "version", VERSION);
	labels_add(&labels, "host", host_name());
	labels_add(&labels, "uprobes", reading->uprobes);
	print_family(stream, "ncclbpf_", "build_info", "gauge",
		     "The exporter's version, host and kind of uprobes.");
	print_sample(stream, "build_info", labels.text, NULL, number(1, false));
	print_single(stream, "ncclbpf_budget_ratio", "gauge",
		     "The most that probes may take of a thread's time; 1 with --exact.",
		     text_label("%g", reading->budget ?: 1));
	print_single(stream, "ncclbpf_notes", "gauge",
		     "Things that cannot be seen now; the exporter's log has each.",
		     number(count_notes(&reading->notes), false));
	print_family(
		stream, "ncclbpf_", "left_out_total", "counter",
		"Updates that were not exported, since their process had its most label sets in the group.");
	vec_for_each (group, &table->groups) {
		if (group->left_out || !exposition->is_lean)
			print_sample(stream, "left_out_total",
				     text_label("group=\"%s\"", group->rule->name).text, NULL,
				     number(group->left_out, false));
	}
	print_single(
		stream, "ncclbpf_following", "gauge",
		"1 if new jobs are traced at once, 0.5 if seconds late, and 0 if some are not.",
		text_label("%g", (double)exposition->following / FOLLOWS_AT_ONCE));
	if (exposition->unwritten != NOT_KNOWN)
		print_single(stream, "ncclbpf_unwritten_files", "gauge",
			     "Files of the recorder's that its storage has refused or held up.",
			     number(exposition->unwritten, false));
}

void metrics_print(FILE *stream, const struct exposition *exposition)
{
	const struct series_table *table = exposition->table;
	struct lean_choice choice = { 0 };

	print_exporter(stream, exposition);
	print_standings(stream, &exposition->standings);
	if (exposition->is_lean)
		lean_choose(&choice, table, &exposition->standings);
	vec_for_each (whole, &table->groups) {
		struct series_group group =
			exposition->is_lean ? lean_group(&choice, whole) : *whole;

		if (group.type == &rank_rows)
			print_ranks(stream, &group, &table->reading);
		print_group(stream, &group, exposition->is_lean);
		if (exposition->is_lean)
			lean_group_free(&group);
	}
	lean_choice_free(&choice);
	print_mismatches(stream, exposition);
}

void metrics_print_process(FILE *stream, const struct own_usage *usage)
{
	print_single(stream, "process_cpu_seconds_total", "counter", "The exporter's CPU time.",
		     number(usage->cpu_ns, true));
	print_single(stream, "process_start_time_seconds", "gauge",
		     "When it started, since the Unix epoch.",
		     number(usage->started_wall_ns, true));
	if (usage->resident_bytes != NOT_KNOWN)
		print_single(stream, "process_resident_memory_bytes", "gauge",
			     "Its resident memory.", number(usage->resident_bytes, false));
	if (usage->descriptors != NOT_KNOWN)
		print_single(stream, "process_open_fds", "gauge", "Its open file descriptors.",
			     number(usage->descriptors, false));
}
