#include "backends/rocm/rows.h"
#include "bpf/rocm_api.h"
#include <math.h>

#define API(kind, unit_) &rocm_##kind##_rows, UNIT_##unit_, .needs = FEATURE_API
#define FUNCTION_TAG                                   \
	{                                              \
		"function", .word = rocm_function_name \
	}
#define VALUE_TAGS                                                        \
	{ "counter", .form = TAG_NAME }, { "agent", .form = TAG_NUMBER }, \
	{                                                                 \
		"architecture", .form = TAG_HARDWARE                      \
	}

static const char *source_name(unsigned source)
{
	return source == ROCM_EVENT_SAMPLE     ? "sample"
	       : source == ROCM_EVENT_DISPATCH ? "callback"
					       : "buffer";
}

static const char *why_no_call_figure(const struct counter *counter, const struct row *row)
{
	const uint64_t *totals = row->seen;

	if (counter->of == BIT(EMPTY) && !totals[TOTAL_SIZED])
		return "no call was a sample that gives its caller records";
	if (counter->of == BIT(ACTIVE) && totals[TOTAL_COUNT] && !totals[TOTAL_TIMED] &&
	    !row_value(row, TOTAL_ACTIVE))
		return "no call was seen from its entry to its return";
	return NULL;
}

static const char *why_no_value(const struct counter *counter, const struct row *row)
{
	if (counter->formula == FORMULA_DERIVED && !row->seen[TOTAL_COUNT])
		return row->reason;
	if (counter->formula == FORMULA_VALUE_SUM && !row->seen[TOTAL_COUNT] &&
	    row->filled[TOTAL_COUNT])
		return "no value was seen in this time";
	return isfinite(row->values.sum) ? NULL : "it is too large for a number";
}

static const struct counter thread_counters[] = {
	{ "rocm.active", API(thread, NS), .of = BIT(ACTIVE),
	  .meaning = "time a thread spent inside rocprofiler-sdk's counter API" },
	{ "rocm.idle", API(thread, NS), .of = BIT(IDLE), .meaning = "time outside it" },
	{ "rocm.unknown", API(thread, NS), .of = BIT(UNKNOWN),
	  .meaning = "time in no known state; the three add up to the traced time" },
	{ "rocm.idle-rate", API(thread, PERCENT), IDLE_RATE,
	  .meaning = "the share of the known time that was outside" },
	{ 0 },
};

static const struct metric thread_metrics[] = {
	{ STATE_METRIC("rocm_seconds_total", ACTIVE, "active"), PROBED(API),
	  .help = "Time of its callers inside rocprofiler-sdk's counter API and outside, while covered." },
	{ STATE_METRIC("rocm_seconds_total", IDLE, "idle"), PROBED(API) },
	{ STATE_METRIC("rocm_seconds_total", UNKNOWN, "unknown"), PROBED(API) },
	{ 0 },
};

const struct row_type rocm_thread_rows = {
	.stored_name = "rocm-threads",
	.subject = SUBJECT_THREAD,
	.counters = thread_counters,
	.metrics = (const struct metric_group[]){ { "rocm-threads", .metrics = thread_metrics },
						  { 0 } },
	.if_absent = "no thread was seen to call the counter API",
	.has_states = true,
};

static const struct counter call_counters[] = {
	{ "rocm.calls", API(call, COUNT), .of = BIT(COUNT), .usual = true,
	  .meaning = "calls of a function of that API that have ended" },
	{ "rocm.time", API(call, NS), .of = BIT(ACTIVE), .detail = true,
	  .meaning = "time in them, with the callbacks that they make" },
	{ "rocm.unknown-results", API(call, COUNT), .of = BIT(TAIL_CALLS), .rare = true,
	  .meaning =
		  "calls that ended in a jump that cannot be followed, so that their result and time are not known" },
	{ "rocm.empty-samples", API(call, COUNT), .of = BIT(EMPTY), .rare = true,
	  .meaning = "device samples that succeeded and gave their caller no record" },
	{ 0 },
};

static const struct metric call_metrics[] = {
	{ "rocm_calls_total", TOTAL_COUNT,
	  .help = "Calls of a function of that API, while covered." },
	{ "rocm_call_seconds_total", TOTAL_ACTIVE, .once = BIT(TIMED),
	  .help = "Time in those calls." },
	{ "rocm_unknown_results_total", TOTAL_TAIL_CALLS,
	  .help = "Those that ended in a jump that cannot be followed, so that their result is not known." },
	{ "rocm_empty_samples_total", TOTAL_EMPTY, .once = BIT(SIZED), .is_lean = true,
	  .help = "Device samples that succeeded and gave their caller no record." },
	{ 0 },
};

const struct row_type rocm_call_rows = {
	.stored_name = "rocm-calls",
	.subject = SUBJECT_THREAD,
	.tags = { FUNCTION_TAG },
	.counters = call_counters,
	.metrics =
		(const struct metric_group[]){ { "rocm-calls", .metrics = call_metrics }, { 0 } },
	.if_absent = "no call was seen",
	.why_missing = why_no_call_figure,
	.keyed = true,
};

static const struct counter failure_counters[] = {
	{ "rocm.failures", API(failure, COUNT), .of = BIT(COUNT), .usual = true,
	  .meaning = "calls that failed, by function and status" },
	{ 0 },
};

static const struct metric failure_metrics[] = {
	{ "rocm_failures_total", TOTAL_COUNT, .is_lean = true,
	  .help = "Calls that failed, by status, while covered." },
	{ 0 },
};

const struct row_type rocm_failure_rows = {
	.stored_name = "rocm-failures",
	.subject = SUBJECT_THREAD,
	.tags = { FUNCTION_TAG, { "status", .word = rocm_status_name } },
	.counters = failure_counters,
	.metrics = (const struct metric_group[]){ { "rocm-failures", .metrics = failure_metrics },
						  { 0 } },
	.if_absent = "no call was seen to fail",
	.keyed = true,
};

static const struct counter value_counters[] = {
	{ "rocm.value-sum", API(value, COUNT), .formula = FORMULA_VALUE_SUM, .usual = true,
	  .meaning = "the sum of the values that the process collected, by counter and agent" },
	{ "rocm.value-count", API(value, COUNT), .of = BIT(COUNT), .detail = true,
	  .meaning = "their number: one for each instance in each sample or dispatch" },
	{ "rocm.value-min", API(value, COUNT), .formula = FORMULA_VALUE_MIN, .detail = true,
	  .meaning = "the least that was seen since tracing began" },
	{ "rocm.value-max", API(value, COUNT), .formula = FORMULA_VALUE_MAX, .detail = true,
	  .meaning = "the greatest" },
	{ 0 },
};

static const struct metric value_metrics[] = {

	{ "rocm_value", .kind = METRIC_SUMMARY,
	  .help = "The values of a hardware counter that were seen as the process collected them." },
	{ 0 },
};

const struct row_type rocm_value_rows = {
	.stored_name = "rocm-values",
	.subject = SUBJECT_PROCESS,
	.tags = { VALUE_TAGS, { "source", .word = source_name, .detail = true } },
	.counters = value_counters,
	.metrics =
		(const struct metric_group[]){ { "rocm-values", .metrics = value_metrics }, { 0 } },
	.if_absent = "no value was seen; callbacks are found only as they are configured",
	.why_missing = why_no_value,
	.has_values = true,
	.keyed = true,
};

static const struct counter derived_counters[] = {
	{ "rocm.derived", API(derived, COUNT), .formula = FORMULA_DERIVED,
	  .meaning = "a derived counter of -E FILE, over the mean sample or dispatch" },
	{ 0 },
};

const struct row_type rocm_derived_rows = {
	.subject = SUBJECT_PROCESS,
	.tags = { VALUE_TAGS },
	.counters = derived_counters,
	.if_absent = "it takes collected values, and expressions from -E FILE",
	.why_missing = why_no_value,
	.has_values = true,
	.derived = true,
};

const struct library_type rocm_library = { "rocprofiler-sdk",
					   .rows = (const struct row_type *const[]){
						   &rocm_thread_rows, &rocm_call_rows,
						   &rocm_failure_rows, &rocm_value_rows,
						   &rocm_derived_rows, NULL } };
