#include "serve/metrics.h"
#include "base/file.h"
#include "base/text.h"
#include "inspect/inspect.h"
#include "model/counters.h"
#include <dirent.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <time.h>

/* A counter: one total of each series of a view. Names that end in _seconds_total are times. */
struct metric {
	const char *name; /* NULL to go on with the last, under another label */
	enum view view;
	enum total total;
	const char *help;
	const char *label;
	/* What was not seen is absent, not 0: without such a site, or while these totals are 0. */
	enum site_role needs;
	uint64_t once;
};

#define STATE(view_, total_, name) \
	.view = VIEW_##view_, .total = TOTAL_##total_, .label = "state=\"" name "\""
#define PROBED(role) .needs = SITE_##role, .once = (BIT(COVERED) | BIT(COUNT))
#define EDGE PROBED(EDGE)
#define SAMPLED .once = BIT(SAMPLED)
#define WAITS .once = (BIT(SAMPLED) | BIT(WAIT_GPU) | BIT(WAIT_NETWORK))
#define SCHED .once = BIT(ACCOUNTED)

static const struct metric metrics[] = {
	{ "traced_seconds_total", VIEW_LIBRARY, TOTAL_LIFETIME,
	  .help = "Time for which the library has been followed." },
	{ "covered_seconds_total", VIEW_LIBRARY, TOTAL_COVERED,
	  .help = "The part of that time in which its probes were in." },
	{ "perturbed_seconds_total", VIEW_LIBRARY, TOTAL_PERTURBED,
	  .help = "The part of the covered time in which probes took over 5 % of a thread." },
	{ "probe_cost_seconds_total", VIEW_LIBRARY, TOTAL_COST,
	  .help = "Time that probes took from the most affected thread of the process." },
	{ "lost_events_total", VIEW_LIBRARY, TOTAL_LOST,
	  .help = "Events for which a ring buffer or a map had no room." },

	{ "proxy_seconds_total", STATE(PROXY, ACTIVE, "active"), EDGE,
	  .help = "Time of the proxy thread in each state, while covered." },
	{ NULL, STATE(PROXY, IDLE, "idle"), EDGE },
	{ NULL, STATE(PROXY, SLEEP, "sleep"), EDGE },
	{ NULL, STATE(PROXY, APPEND, "append"), EDGE },
	{ NULL, STATE(PROXY, UNKNOWN, "unknown"), EDGE },
	{ "proxy_activations_total", VIEW_PROXY, TOTAL_ACTIVATIONS, EDGE,
	  .help = "Changes from idle to active, while covered." },
	{ "proxy_sleeps_total", VIEW_PROXY, TOTAL_SLEEPS, EDGE,
	  .help = "Times that the proxy fell asleep, while covered." },
	{ "proxy_phases_total", VIEW_PROXY, TOTAL_PHASES, EDGE,
	  .help = "Stretches of work, while covered." },
	{ "proxy_ops_total", VIEW_PROXY, TOTAL_COUNT, PROBED(OP_DONE),
	  .help = "Network operations finished, while covered." },
	{ "wait_seconds_total", VIEW_PROXY, TOTAL_WAIT_GPU, .label = "reason=\"gpu\"", WAITS,
	  .help = "Idle time by what the proxy waited for: an estimate for the whole time." },
	{ NULL, VIEW_PROXY, TOTAL_WAIT_NETWORK, .label = "reason=\"network\"", WAITS },

	{ "sched_accounted_seconds_total", VIEW_PROXY, TOTAL_ACCOUNTED, SCHED,
	  .help = "Time that the scheduler's accounts of the proxy cover." },
	{ "sched_running_seconds_total", VIEW_PROXY, TOTAL_ON_CPU, SCHED,
	  .help = "Time that the proxy ran on a CPU." },
	{ "sched_runnable_seconds_total", VIEW_PROXY, TOTAL_RUNNABLE, SCHED,
	  .help = "Time that it could have run but had no CPU." },
	{ "sched_throttled_seconds_total", VIEW_PROXY, TOTAL_THROTTLED, SCHED,
	  .help = "The part of that which a cgroup's CPU quota accounts for." },
	{ "sched_timeslices_total", VIEW_PROXY, TOTAL_TIMESLICES, SCHED,
	  .help = "Times that it was given a CPU." },

	{ "rank_launched_total", VIEW_RANK, TOTAL_LAUNCHED,
	  .help = "Collectives launched, by NCCL's own count." },
	{ "rank_samples_total", VIEW_RANK, TOTAL_SAMPLES, SAMPLED,
	  .help = "Samples of the rank's pending operations." },
	{ "rank_sampled_seconds_total", VIEW_RANK, TOTAL_SAMPLED, SAMPLED,
	  .help = "Time that those samples stand for." },
	{ "rank_inside_seconds_total", VIEW_RANK, TOTAL_INSIDE, SAMPLED,
	  .help = "Sampled time inside a collective that all ranks must join." },
	{ "rank_inside_not_ring_seconds_total", VIEW_RANK, TOTAL_INSIDE_NOT_RING, SAMPLED,
	  .help = "The part of that time with an algorithm other than a ring." },
	{ "rank_elsewhere_seconds_total", VIEW_RANK, TOTAL_ELSEWHERE, SAMPLED,
	  .help = "Sampled time waiting in another communicator, or in a send or a receive." },

	{ "coll_calls_total", VIEW_CALLS, TOTAL_COUNT,
	  .help = "Calls of a collective, or of send or receive, while covered." },
	{ "coll_bytes_total", VIEW_CALLS, TOTAL_BYTES, .once = BIT(SIZED),
	  .help = "Their payload, as nccl-tests counts it." },

	{ "net_ops_total", VIEW_NET, TOTAL_COUNT,
	  .help = "Network operations finished, while covered." },
	{ "net_sized_ops_total", VIEW_NET, TOTAL_SIZED, .once = BIT(SIZED),
	  .help = "Those of them whose payload is known." },
	{ "net_bytes_total", VIEW_NET, TOTAL_BYTES, .once = BIT(SIZED), .help = "That payload." },
	{ "peer_ops_total", VIEW_PEERS, TOTAL_COUNT,
	  .help = "Network operations finished with one peer, while covered." },
	{ "peer_bytes_total", VIEW_PEERS, TOTAL_BYTES, .once = BIT(SIZED),
	  .help = "Their payload, where it is known." },

	{ "hpx_seconds_total", STATE(HPX, ACTIVE, "active"), EDGE,
	  .help = "Time of a process's HPX workers in tasks and outside them, while covered." },
	{ NULL, STATE(HPX, IDLE, "idle"), EDGE },
	{ NULL, STATE(HPX, UNKNOWN, "unknown"), EDGE },
	{ "hpx_phases_total", VIEW_HPX, TOTAL_PHASES, EDGE,
	  .help = "Uninterrupted runs of a task, while covered." },

	{ "rocm_seconds_total", STATE(ROCM_THREADS, ACTIVE, "active"), PROBED(API),
	  .help = "Time of its callers inside rocprofiler-sdk's counter API and outside, while covered." },
	{ NULL, STATE(ROCM_THREADS, IDLE, "idle"), PROBED(API) },
	{ NULL, STATE(ROCM_THREADS, UNKNOWN, "unknown"), PROBED(API) },
	{ "rocm_calls_total", VIEW_ROCM_CALLS, TOTAL_COUNT,
	  .help = "Calls of a function of that API, while covered." },
	{ "rocm_call_seconds_total", VIEW_ROCM_CALLS, TOTAL_ACTIVE, .once = BIT(TIMED),
	  .help = "Time in those calls." },
	{ "rocm_unknown_results_total", VIEW_ROCM_CALLS, TOTAL_TAIL_CALLS,
	  .help = "Those that ended in a tail call, so that their result is not known." },
	{ "rocm_empty_samples_total", VIEW_ROCM_CALLS, TOTAL_EMPTY, .once = BIT(SIZED),
	  .help = "Device samples that succeeded and gave their caller no record." },
	{ "rocm_failures_total", VIEW_ROCM_FAILURES, TOTAL_COUNT,
	  .help = "Calls that failed, by status, while covered." },
};

static void print_family(FILE *stream, const char *prefix, const char *name, const char *type,
			 const char *help)
{
	fprintf(stream, "# HELP %s%s %s\n# TYPE %s%s %s\n", prefix, name, help, prefix, name, type);
}

/* In whole numbers, since a double would round a large count, or a long time's nanoseconds. */
static struct label number(uint64_t value, bool nanoseconds)
{
	return nanoseconds ? text_label("%" PRIu64 ".%09" PRIu64, value / NS_PER_SEC,
					value % NS_PER_SEC)
			   : text_label("%" PRIu64, value);
}

static void print_sample(FILE *stream, const char *name, const char *labels, const char *extra,
			 struct label value)
{
	fprintf(stream, "ncclbpf_%s{%s%s%s} %s\n", name, labels, extra ? "," : "", extra ?: "",
		value.text);
}

static void print_counters(FILE *stream, const struct series_table *table)
{
	const char *name = "";

	for (const struct metric *metric = metrics; metric < metrics + ARRAY_LEN(metrics);
	     metric++) {
		if (metric->name) {
			name = metric->name;
			print_family(stream, "ncclbpf_", name, "counter", metric->help);
		}
		bool is_time = strstr(name, "_seconds_total");

		vec_for_each (series, &table->views[metric->view]) {
			const struct row *sum = &series->sum;

			if ((!metric->needs || image_has_role(sum->image, metric->needs)) &&
			    (!metric->once || row_sum(sum, metric->once, true)))
				print_sample(stream, name, series->labels, metric->label,
					     number(sum->seen[metric->total], is_time));
		}
	}
}

/* Each gives a gauge of a series that lives, or -1 if it is not known. */
static int64_t stuck_time(const struct row *row)
{
	return row->seen[TOTAL_SAMPLED] ? (int64_t)row->stuck_ns : -1;
}

static int64_t allowed_cpus(const struct row *row)
{
	return row->allowed_cpus ?: -1;
}

static int64_t is_observable(const struct row *row)
{
	return row->sends;
}

static int64_t comm_size(const struct row *row)
{
	return row->comm_size ?: -1;
}

static int64_t comm_nodes(const struct row *row)
{
	return row->comm_nodes ?: -1;
}

static const struct gauge {
	const char *name;
	enum view view;
	int64_t (*value)(const struct row *row);
	const char *help;
} gauges[] = {
	{ "proxy_stuck_seconds", VIEW_PROXY, stuck_time,
	  "For how long the proxy has had operations and none of them has moved." },
	{ "sched_allowed_cpus", VIEW_PROXY, allowed_cpus, "CPUs that the proxy may run on." },
	{ "rank_observable", VIEW_RANK, is_observable,
	  "1 if the rank sends over the network, so that its arrival at a collective can be told." },
	{ "comm_ranks", VIEW_RANK, comm_size, "Ranks in the communicator." },
	{ "comm_nodes", VIEW_RANK, comm_nodes, "Nodes that the communicator spans." },
};

static void print_gauges(FILE *stream, const struct series_table *table)
{
	for (const struct gauge *gauge = gauges; gauge < gauges + ARRAY_LEN(gauges); gauge++) {
		print_family(stream, "ncclbpf_", gauge->name, "gauge", gauge->help);
		vec_for_each (series, &table->views[gauge->view]) {
			int64_t value = series->sum.ended ? -1 : gauge->value(&series->sum);

			if (value >= 0)
				print_sample(stream, gauge->name, series->labels, NULL,
					     number(value, strstr(gauge->name, "_seconds")));
		}
	}
}

/* Bounds are powers of two, which the kernel's buckets have exactly. */
static const struct histogram {
	const char *name;
	enum view view;
	enum total sum;
	unsigned least, step, most; /* exponents of the bounds */
	const char *help;
} histograms[] = {
	{ "net_op_duration_seconds", VIEW_DURATIONS, TOTAL_DURATION, 14, 2, 32,
	  "Time from posted to finished, of the network operations that were covered throughout." },
	{ "coll_size_bytes", VIEW_SIZES, TOTAL_BYTES, 10, 4, 30,
	  "Payload of the calls that were covered." },
};

static void print_histogram(FILE *stream, const struct histogram *histogram,
			    const struct series *series)
{
	bool is_time = histogram->sum == TOTAL_DURATION;
	struct label name = text_label("%s_bucket", histogram->name);
	const uint64_t *buckets = series->sum.buckets;
	uint64_t count = 0;
	unsigned bucket = 0;

	for (unsigned power = histogram->least; power <= histogram->most;
	     power += histogram->step) {
		unsigned end = is_time ? (power - DURATION_SHIFT) * DURATION_STEPS : power + 1;
		struct label bound = number(UINT64_C(1) << power, is_time);

		while (bucket < end)
			count += buckets[bucket++];
		print_sample(stream, name.text, series->labels,
			     text_label("le=\"%s\"", bound.text).text, number(count, false));
	}
	while (bucket < BUCKETS)
		count += buckets[bucket++];
	print_sample(stream, name.text, series->labels, "le=\"+Inf\"", number(count, false));
	print_sample(stream, text_label("%s_sum", histogram->name).text, series->labels, NULL,
		     number(series->sum.seen[histogram->sum], is_time));
	print_sample(stream, text_label("%s_count", histogram->name).text, series->labels, NULL,
		     number(count, false));
}

static void print_histograms(FILE *stream, const struct series_table *table)
{
	for (size_t i = 0; i < ARRAY_LEN(histograms); i++) {
		print_family(stream, "ncclbpf_", histograms[i].name, "histogram",
			     histograms[i].help);
		vec_for_each (series, &table->views[histograms[i].view]) {
			if (series->sum.buckets && series->sum.seen[histograms[i].sum])
				print_histogram(stream, &histograms[i], series);
		}
	}
}

/* Prometheus spells what is not finite in its own way. */
static struct label real_number(double value)
{
	return isfinite(value) ? text_label("%.17g", value) : text_label("NaN");
}

static void print_values(FILE *stream, const struct series_table *table)
{
	const typeof(*table->views) *values = &table->views[VIEW_ROCM_VALUES];

	print_family(
		stream, "ncclbpf_", "rocm_value", "summary",
		"The values of a hardware counter that were seen as the process collected them.");
	vec_for_each (series, values) {
		print_sample(stream, "rocm_value_sum", series->labels, NULL,
			     real_number(series->sum.measure.sum));
		print_sample(stream, "rocm_value_count", series->labels, NULL,
			     number(series->sum.seen[TOTAL_COUNT], false));
	}
	print_family(stream, "ncclbpf_", "rocm_value_min", "gauge", "The least of them.");
	vec_for_each (series, values)
		print_sample(stream, "rocm_value_min", series->labels, NULL,
			     real_number(series->sum.measure.min));
	print_family(stream, "ncclbpf_", "rocm_value_max", "gauge", "The greatest.");
	vec_for_each (series, values)
		print_sample(stream, "rocm_value_max", series->labels, NULL,
			     real_number(series->sum.measure.max));
}

static void print_libraries(FILE *stream, const struct series_table *table)
{
	print_family(stream, "ncclbpf_", "library_info", "gauge",
		     "A traced library, with its version and its process's job.");
	vec_for_each (series, &table->views[VIEW_LIBRARY]) {
		const struct job *job = &series->sum.job;
		struct labels labels = { 0 };

		labels_add(&labels, "version", series->sum.image->version);
		labels_add(&labels, "step", job->slurm_step);
		labels_add(&labels, "pod_uid", job->pod);
		labels_add(&labels, "container_id", job->container);
		if (*job_name(job))
			labels_add(&labels, "job_source",
				   job->from_environment ? "environment" : "cgroup");
		if (!series->sum.ended)
			print_sample(stream, "library_info", series->labels,
				     labels.length ? labels.text : NULL, number(1, false));
	}
}

static void print_mismatches(FILE *stream, const struct reading *reading)
{
	print_family(stream, "ncclbpf_", "coll_mismatches_total", "counter",
		     "Calls to which this node's ranks passed different counts or types.");
	vec_for_each (mismatch, &reading->mismatches) {
		struct labels labels = { 0 };

		vec_for_each (row, &reading->rows) {
			if (row->comm == mismatch->comm && !labels.length)
				labels_add(&labels, "job_id", job_name(&row->job));
		}
		labels_add(&labels, "comm", text_label("%016" PRIx64, mismatch->comm).text);
		labels_add(&labels, "op", nccl_function_name(mismatch->function));
		print_sample(stream, "coll_mismatches_total", labels.text, NULL,
			     number(mismatch->calls, false));
	}
}

static void print_single(FILE *stream, const char *name, const char *type, const char *help,
			 struct label value)
{
	print_family(stream, "", name, type, help);
	fprintf(stream, "%s %s\n", name, value.text);
}

static void print_exporter(FILE *stream, const struct series_table *table)
{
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
		     number(reading->notes.len, false));
	print_family(stream, "ncclbpf_", "left_out_total", "counter",
		     "Updates that were not exported, since their group had its most label sets.");
	for (enum view view = 0; view < VIEW_COUNT; view++)
		print_sample(stream, "left_out_total",
			     text_label("group=\"%s\"", view_name(view)).text, NULL,
			     number(table->left_out[view], false));
}

void metrics_print(FILE *stream, const struct series_table *table)
{
	print_exporter(stream, table);
	print_libraries(stream, table);
	print_counters(stream, table);
	print_gauges(stream, table);
	print_histograms(stream, table);
	print_values(stream, table);
	print_mismatches(stream, &table->reading);
}

void metrics_print_process(FILE *stream, uint64_t started_wall_ns)
{
	struct timespec cpu;
	char status[4096];
	DIR *descriptors = opendir("/proc/self/fd");

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
	print_single(stream, "process_cpu_seconds_total", "counter", "The exporter's CPU time.",
		     number(cpu.tv_sec * NS_PER_SEC + cpu.tv_nsec, true));
	print_single(stream, "process_start_time_seconds", "gauge",
		     "When it started, since the Unix epoch.", number(started_wall_ns, true));

	file_read(status, sizeof(status), "/proc/self/status");
	const char *kibibytes = file_value(status, "VmRSS:");
	if (kibibytes)
		print_single(stream, "process_resident_memory_bytes", "gauge",
			     "Its resident memory.",
			     number(1024 * strtoull(kibibytes, NULL, 10), false));
	if (descriptors) {
		uint64_t count = 0;

		for (const struct dirent *entry; (entry = readdir(descriptors));)
			count += entry->d_name[0] != '.';
		closedir(descriptors);
		print_single(stream, "process_open_fds", "gauge", "Its open file descriptors.",
			     number(count - 1, false)); /* less the one that listed them */
	}
}
