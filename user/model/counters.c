#include "model/counters.h"
#include "base/log.h"
#include "inspect/inspect.h"
#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

_Static_assert(TOTALS <= 64, "a set of totals is 64 bits");

#define STATE(kind_, unit_) .kind = ROW_##kind_, .unit = UNIT_##unit_, .needs = SITE_EDGE
#define PROXY_OPS(unit_) .kind = ROW_PROXY, .unit = UNIT_##unit_, .needs = SITE_OP_DONE
#define WAIT .kind = ROW_PROXY, .unit = UNIT_NS, .source = SOURCE_SAMPLES
#define SCHED(unit_) .kind = ROW_PROXY, .unit = UNIT_##unit_, .source = SOURCE_SCHEDULER
#define CALLS(unit_) .kind = ROW_CALLS, .unit = UNIT_##unit_, .needs = SITE_COLLECTIVE
#define NET(unit_) .kind = ROW_PEER, .unit = UNIT_##unit_, .needs = SITE_OP_DONE
#define API(kind_, unit_) .kind = ROW_ROCM_##kind_, .unit = UNIT_##unit_, .needs = SITE_API
#define RATIO(of_, per_, reason) \
	.formula = FORMULA_RATIO, .of = (of_), .per = (per_), .if_none = (reason)
#define QUANTILE(share) .formula = FORMULA_QUANTILE, .quantile = (share), .detail = true

static const char no_time[] = "no time was spent in a known state";
static const char no_ops[] = "no operation finished";
static const char no_phases[] = "no stretch of work began";

const struct counter counters[] = {
	{ "proxy.active", STATE(PROXY, NS), .of = BIT(ACTIVE),
	  .meaning = "time making progress, E" },
	{ "proxy.idle", STATE(PROXY, NS), .of = BIT(IDLE),
	  .meaning = "time spinning without progress" },
	{ "proxy.sleep", STATE(PROXY, NS), .of = BIT(SLEEP),
	  .meaning = "time asleep, with no operation" },
	{ "proxy.append", STATE(PROXY, NS), .of = BIT(APPEND),
	  .meaning = "time taking new operations" },
	{ "proxy.unknown", .kind = ROW_PROXY, .unit = UNIT_NS, .of = BIT(UNKNOWN),
	  .meaning = "time in no known state; the five add up to the traced time" },
	{ "proxy.overhead", STATE(PROXY, NS), .of = NOT_ACTIVE, .detail = true,
	  .meaning = "known time that is not active, T - E" },
	{ "proxy.idle-rate", STATE(PROXY, PERCENT), RATIO(NOT_ACTIVE, KNOWN_TIME, no_time),
	  .meaning = "100 (T - E) / T" },
	{ "proxy.activations", STATE(PROXY, COUNT), .of = BIT(ACTIVATIONS),
	  .meaning = "changes from idle to active" },
	{ "proxy.sleeps", STATE(PROXY, COUNT), .of = BIT(SLEEPS),
	  .meaning = "times it fell asleep" },
	{ "proxy.phases", STATE(PROXY, COUNT), .of = BIT(PHASES),
	  .meaning = "stretches of work, P: activations, and wake-ups that resume work" },
	{ "proxy.ops", PROXY_OPS(COUNT), .of = BIT(COUNT),
	  .meaning = "network operations finished, N: one for each channel, peer and direction" },
	{ "proxy.average", PROXY_OPS(NS), RATIO(BIT(ACTIVE), BIT(COUNT), no_ops), .detail = true,
	  .meaning = "E / N" },
	{ "proxy.average-overhead", PROXY_OPS(NS), RATIO(NOT_ACTIVE, BIT(COUNT), no_ops),
	  .detail = true, .meaning = "(T - E) / N" },
	{ "proxy.average-phase", STATE(PROXY, NS), RATIO(BIT(ACTIVE), BIT(PHASES), no_phases),
	  .detail = true, .meaning = "E / P" },
	{ "proxy.average-phase-overhead", STATE(PROXY, NS),
	  RATIO(NOT_ACTIVE, BIT(PHASES), no_phases), .detail = true, .meaning = "(T - E) / P" },

	{ "wait.gpu", WAIT, .of = BIT(WAIT_GPU),
	  .meaning = "idle time spent waiting for the rank's own GPU, sampled" },
	{ "wait.network", WAIT, .of = BIT(WAIT_NETWORK),
	  .meaning = "idle time spent waiting for a peer or the network, sampled" },

	{ "sched.on-cpu", SCHED(NS), .of = BIT(ON_CPU), .meaning = "time a proxy ran on a CPU" },
	{ "sched.runnable", SCHED(NS), .of = BIT(RUNNABLE),
	  .meaning = "time it could have run but had no CPU" },
	{ "sched.throttled", SCHED(NS), .of = BIT(THROTTLED), .detail = true,
	  .meaning = "the part of that which a cgroup's CPU quota accounts for" },
	{ "sched.allowed-cpus", SCHED(COUNT), .formula = FORMULA_CPUS, .detail = true,
	  .meaning = "CPUs it may run on; in a total, the fewest of any proxy" },

	{ "coll.calls", CALLS(COUNT), .of = BIT(COUNT),
	  .meaning = "calls of a collective, or of send or receive" },
	{ "coll.bytes", CALLS(BYTES), .of = BIT(BYTES),
	  .meaning = "their payload, as nccl-tests counts it" },
	{ "coll.size", CALLS(COUNT), .formula = FORMULA_SIZES, .detail = true,
	  .meaning = "calls by payload, in powers of two" },
	{ "coll.launched", .kind = ROW_RANK, .source = SOURCE_SAMPLES, .of = BIT(LAUNCHED),
	  .detail = true,
	  .meaning = "collectives launched, by NCCL's own count at the last sample; never scaled" },

	{ "net.ops", NET(COUNT), .of = BIT(COUNT), .meaning = "network operations finished" },
	{ "net.bytes", NET(BYTES), .of = BIT(BYTES), .meaning = "their payload" },
	{ "net.bandwidth", NET(BYTES_PER_SECOND), .formula = FORMULA_RATE, .of = BIT(BYTES),
	  .detail = true,
	  .meaning =
		  "that payload over the elapsed time: the job's use of the link, not its speed" },
	{ "net.duration-median", NET(NS), QUANTILE(0.5),
	  .meaning = "from posted to finished, which includes waiting for the GPU and the peer" },
	{ "net.duration-p99", NET(NS), QUANTILE(0.99), .meaning = "the 99th percentile of that" },
	{ "net.duration-max", NET(NS), QUANTILE(1), .meaning = "the longest" },

	{ "hpx.active", STATE(HPX_WORKER, NS), .of = BIT(ACTIVE),
	  .meaning = "time a worker spent in tasks, E: HPX's time/cumulative" },
	{ "hpx.overhead", STATE(HPX_WORKER, NS), .of = BIT(IDLE),
	  .meaning = "time outside tasks, idling included, T - E: time/cumulative-overhead" },
	{ "hpx.unknown", STATE(HPX_WORKER, NS), .of = BIT(UNKNOWN),
	  .meaning = "time in no known state; the three add up to the traced time" },
	{ "hpx.idle-rate", STATE(HPX_WORKER, PERCENT), RATIO(NOT_ACTIVE, KNOWN_TIME, no_time),
	  .meaning = "100 (T - E) / T" },
	{ "hpx.phases", STATE(HPX_WORKER, COUNT), .of = BIT(PHASES),
	  .meaning = "uninterrupted runs of a task, P: count/cumulative-phases" },
	{ "hpx.average-phase", STATE(HPX_WORKER, NS), RATIO(BIT(ACTIVE), BIT(PHASES), no_phases),
	  .meaning = "E / P" },
	{ "hpx.average-phase-overhead", STATE(HPX_WORKER, NS),
	  RATIO(NOT_ACTIVE, BIT(PHASES), no_phases), .meaning = "(T - E) / P" },

	{ "rocm.active", API(THREAD, NS), .of = BIT(ACTIVE),
	  .meaning = "time a thread spent inside rocprofiler-sdk's counter API" },
	{ "rocm.idle", API(THREAD, NS), .of = BIT(IDLE), .meaning = "time outside it" },
	{ "rocm.unknown", API(THREAD, NS), .of = BIT(UNKNOWN),
	  .meaning = "time in no known state; the three add up to the traced time" },
	{ "rocm.idle-rate", API(THREAD, PERCENT), RATIO(NOT_ACTIVE, KNOWN_TIME, no_time),
	  .meaning = "the share of the known time that was outside" },
	{ "rocm.calls", API(CALLS, COUNT), .of = BIT(COUNT),
	  .meaning = "calls of a function of that API that have ended" },
	{ "rocm.time", API(CALLS, NS), .of = BIT(ACTIVE), .detail = true,
	  .meaning = "time in them, with the callbacks that they make" },
	{ "rocm.unknown-results", API(CALLS, COUNT), .of = BIT(TAIL_CALLS), .rare = true,
	  .meaning =
		  "calls that ended in a tail call, so that their result and time are not known" },
	{ "rocm.empty-samples", API(CALLS, COUNT), .of = BIT(EMPTY), .rare = true,
	  .meaning = "device samples that succeeded and gave their caller no record" },
	{ "rocm.failures", API(FAILURES, COUNT), .of = BIT(COUNT),
	  .meaning = "calls that failed, by function and status" },
	{ "rocm.value-sum", API(VALUES, COUNT), .formula = FORMULA_VALUE_SUM,
	  .meaning = "the sum of the values that the process collected, by counter and agent" },
	{ "rocm.value-count", API(VALUES, COUNT), .of = BIT(COUNT), .detail = true,
	  .meaning = "their number: one for each instance in each sample or dispatch" },
	{ "rocm.value-min", API(VALUES, COUNT), .formula = FORMULA_VALUE_MIN, .detail = true,
	  .meaning = "the least that was seen since tracing began" },
	{ "rocm.value-max", API(VALUES, COUNT), .formula = FORMULA_VALUE_MAX, .detail = true,
	  .meaning = "the greatest" },
	{ "rocm.derived", API(DERIVED, COUNT), .formula = FORMULA_DERIVED,
	  .meaning = "a derived counter of -E FILE, over the mean sample or dispatch" },

	{ "ncclbpf.lost", .kind = ROW_LIBRARY, .source = SOURCE_TRACER, .of = BIT(LOST),
	  .detail = true, .meaning = "events lost" },
	{ "ncclbpf.cost", .kind = ROW_LIBRARY, .unit = UNIT_PERCENT, .source = SOURCE_TRACER,
	  .formula = FORMULA_WORST, .of = BIT(COST), .per = BIT(LIFETIME), .detail = true,
	  .meaning = "the probes' share of the most affected thread's time" },
};

const size_t counter_count = ARRAY_LEN(counters);
_Static_assert(ARRAY_LEN(counters) <= MAX_COUNTERS, "raise MAX_COUNTERS");

uint64_t row_sum(const struct row *row, uint64_t set, bool seen_only)
{
	uint64_t sum = 0;

	for (; set; set &= set - 1) {
		enum total total = __builtin_ctzll(set);

		sum += seen_only ? row->seen[total] : row_value(row, total);
	}
	return sum;
}

/* Levenshtein's, ignoring case. `name` is one of ours, and so short. */
static size_t edit_distance(const char *typed, const char *name)
{
	size_t length = strlen(name), row[64];

	for (size_t j = 0; j <= length; j++)
		row[j] = j;
	for (; *typed; typed++) {
		size_t diagonal = row[0]++;

		for (size_t j = 1; j <= length; j++) {
			size_t replaced =
				diagonal + (tolower((unsigned char)*typed) != name[j - 1]);

			diagonal = row[j];
			row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
		}
	}
	return row[length];
}

static const char *nearest_name(const char *typed)
{
	const char *nearest = NULL;
	size_t least = SIZE_MAX;

	for (size_t i = 0; i < counter_count; i++) {
		const char *name = counters[i].name;
		/* People also leave out the family: "idle-rate". */
		size_t distance = MIN(edit_distance(typed, name),
				      edit_distance(typed, strchr(name, '.') + 1));

		if (distance < least) {
			least = distance;
			nearest = name;
		}
	}
	return nearest;
}

void selection_add(struct selection *selection, const char *patterns)
{
	char *copy = xstrdup(patterns), *rest = NULL;
	bool any = false;

	for (char *pattern = strtok_r(copy, ", \t\r\n", &rest); pattern;
	     pattern = strtok_r(NULL, ", \t\r\n", &rest)) {
		bool matched = false;

		for (size_t i = 0; i < counter_count; i++) {
			if (!fnmatch(pattern, counters[i].name, FNM_CASEFOLD))
				any = matched = selection->chosen[i] = true;
		}
		if (!matched)
			usage_error(
				"no counter '%s'; did you mean %s? `ncclbpf counters list` has them all",
				pattern, nearest_name(pattern));
	}
	if (!any)
		usage_error("no counter is named; `ncclbpf counters list` has them all");
	selection->named = true;
	free(copy);
}

const char *unit_name(enum unit unit)
{
	static const char *const names[] = { "", "ns", "bytes", "%", "bytes/s" };

	return names[unit];
}

const char *collective_name(unsigned collective)
{
	static const char *const names[] = {
#define X(id, name, ...) name,
		COLLECTIVES(X)
#undef X
	};

	return collective < ARRAY_LEN(names) ? names[collective] : "unknown";
}

const char *algorithm_name(unsigned algorithm)
{
	return algorithm == ALGORITHM_SEND_RECV ? "SendRecv" : nccl_algorithm_name(algorithm);
}
