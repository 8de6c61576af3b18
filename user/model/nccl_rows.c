#include "model/nccl_rows.h"
#include "model/nccl.h"

#define STATE(unit_) &proxy_rows, UNIT_##unit_, .needs = FEATURE_STATES
#define PROXY_OPS(unit_) &proxy_rows, UNIT_##unit_, .needs = FEATURE_OPERATIONS
#define WAIT &proxy_rows, UNIT_NS, SOURCE_SAMPLES
#define SCHED(unit_) &proxy_rows, UNIT_##unit_, SOURCE_SCHEDULER
#define CALLS(unit_) &call_rows, UNIT_##unit_, .needs = FEATURE_COLLECTIVES
#define NET(unit_) &peer_rows, UNIT_##unit_, .needs = FEATURE_OPERATIONS
#define QUANTILE(share) .formula = FORMULA_QUANTILE, .quantile = (share), .detail = true

#define SAMPLED .once = BIT(SAMPLED)
#define WAITS .once = (BIT(SAMPLED) | BIT(WAIT_GPU) | BIT(WAIT_NETWORK))
#define ACCOUNTED .once = BIT(ACCOUNTED)

/* ---- Proxies ---- */

static const char no_ops[] = "no operation finished";

static const struct counter proxy_counters[] = {
	{ "proxy.active", STATE(NS), .of = BIT(ACTIVE), .usual = true,
	  .meaning = "time making progress, E" },
	{ "proxy.idle", STATE(NS), .of = BIT(IDLE), .usual = true,
	  .meaning = "time spinning without progress" },
	{ "proxy.sleep", STATE(NS), .of = BIT(SLEEP), .usual = true,
	  .meaning = "time asleep, with no operation" },
	{ "proxy.append", STATE(NS), .of = BIT(APPEND), .meaning = "time taking new operations" },
	{ "proxy.unknown", &proxy_rows, UNIT_NS, .of = BIT(UNKNOWN), .usual = true,
	  .meaning = "time in no known state; the five add up to the traced time" },
	{ "proxy.overhead", STATE(NS), .of = NOT_ACTIVE, .detail = true,
	  .meaning = "known time that is not active, T - E" },
	{ "proxy.idle-rate", STATE(PERCENT), IDLE_RATE, .meaning = "not active, sleep included" },
	{ "proxy.activations", STATE(COUNT), .of = BIT(ACTIVATIONS),
	  .meaning = "changes from idle to active" },
	{ "proxy.sleeps", STATE(COUNT), .of = BIT(SLEEPS), .meaning = "times it fell asleep" },
	{ "proxy.phases", STATE(COUNT), .of = BIT(PHASES),
	  .meaning = "stretches of work, P: activations, and wake-ups that resume work" },
	{ "proxy.ops", PROXY_OPS(COUNT), .of = BIT(COUNT),
	  .meaning = "network operations finished, N: one for each channel, peer and direction" },
	{ "proxy.average", PROXY_OPS(NS), RATIO(BIT(ACTIVE), BIT(COUNT), no_ops), .detail = true,
	  .meaning = "E / N" },
	{ "proxy.average-overhead", PROXY_OPS(NS), RATIO(NOT_ACTIVE, BIT(COUNT), no_ops),
	  .detail = true, .meaning = "(T - E) / N" },
	{ "proxy.average-phase", STATE(NS), PER_PHASE(BIT(ACTIVE)), .detail = true,
	  .meaning = "E / P" },
	{ "proxy.average-phase-overhead", STATE(NS), PER_PHASE(NOT_ACTIVE), .detail = true,
	  .meaning = "(T - E) / P" },
	{ "wait.gpu", WAIT, .of = BIT(WAIT_GPU), .usual = true,
	  .meaning = "idle time spent waiting for a GPU of the rank's own node, sampled" },
	{ "wait.network", WAIT, .of = BIT(WAIT_NETWORK), .usual = true,
	  .meaning = "idle time spent waiting for a peer or the network, sampled" },
	{ "sched.on-cpu", SCHED(NS), .of = BIT(ON_CPU), .meaning = "time a proxy ran on a CPU" },
	{ "sched.runnable", SCHED(NS), .of = BIT(RUNNABLE), .usual = true,
	  .meaning = "time it could have run but had no CPU" },
	{ "sched.throttled", SCHED(NS), .of = BIT(THROTTLED), .detail = true,
	  .meaning = "the part of that which a cgroup's CPU quota accounts for" },
	{ "sched.allowed-cpus", SCHED(COUNT), .formula = FORMULA_CPUS, .detail = true,
	  .meaning = "CPUs it may run on; in a total, the fewest of any proxy" },
	{ 0 },
};

/* While a read of its memory hangs, the last figure says nothing of the present. */
static int64_t stuck_time(const struct row *row)
{
	return row->seen[TOTAL_SAMPLED] && !row->blocked_ns ? (int64_t)row->stuck_ns : NOT_KNOWN;
}

static int64_t allowed_cpus(const struct row *row)
{
	return row->allowed_cpus ?: NOT_KNOWN;
}

static const struct metric proxy_metrics[] = {
	{ STATE_METRIC("proxy_seconds_total", ACTIVE, "active"), PROBED(STATES),
	  .help = "Time of the proxy thread in each state, while covered." },
	{ STATE_METRIC("proxy_seconds_total", IDLE, "idle"), PROBED(STATES) },
	{ STATE_METRIC("proxy_seconds_total", SLEEP, "sleep"), PROBED(STATES) },
	{ STATE_METRIC("proxy_seconds_total", APPEND, "append"), PROBED(STATES) },
	{ STATE_METRIC("proxy_seconds_total", UNKNOWN, "unknown"), PROBED(STATES) },
	{ "proxy_activations_total", TOTAL_ACTIVATIONS, PROBED(STATES),
	  .help = "Changes from idle to active, while covered." },
	{ "proxy_sleeps_total", TOTAL_SLEEPS, PROBED(STATES),
	  .help = "Times that the proxy fell asleep, while covered." },
	{ "proxy_phases_total", TOTAL_PHASES, PROBED(STATES),
	  .help = "Stretches of work, while covered." },
	{ "proxy_ops_total", TOTAL_COUNT, PROBED(OPERATIONS),
	  .help = "Network operations finished, while covered." },
	{ "wait_seconds_total", TOTAL_WAIT_GPU, .label = "reason=\"gpu\"", WAITS,
	  .help = "Idle time by what the proxy waited for: an estimate for the whole time." },
	{ "wait_seconds_total", TOTAL_WAIT_NETWORK, .label = "reason=\"network\"", WAITS },
	{ "sched_accounted_seconds_total", TOTAL_ACCOUNTED, ACCOUNTED, .is_lean = true,
	  .help = "Time that the scheduler's accounts of the proxy cover." },
	{ "sched_running_seconds_total", TOTAL_ON_CPU, ACCOUNTED,
	  .help = "Time that the proxy ran on a CPU." },
	{ "sched_runnable_seconds_total", TOTAL_RUNNABLE, ACCOUNTED, .is_lean = true,
	  .help = "Time that it could have run but had no CPU." },
	{ "sched_throttled_seconds_total", TOTAL_THROTTLED, ACCOUNTED, .unless = BIT(QUOTA_UNSEEN),
	  .is_lean = true, .help = "The part of that which a cgroup's CPU quota accounts for." },
	{ "sched_timeslices_total", TOTAL_TIMESLICES, ACCOUNTED, .is_lean = true,
	  .help = "Times that it was given a CPU." },
	{ "proxy_stuck_seconds", .kind = METRIC_GAUGE, .gauge = stuck_time, .is_lean = true,
	  .help = "For how long the proxy has had operations and none of them has moved." },
	{ "sched_allowed_cpus", .kind = METRIC_GAUGE, .gauge = allowed_cpus,
	  .help = "CPUs that the proxy may run on." },
	{ 0 },
};

static const char *why_no_proxy_figure(const struct counter *counter, const struct row *row)
{
	bool has_waits = row->seen[TOTAL_WAIT_GPU] || row->seen[TOTAL_WAIT_NETWORK];

	if (counter->of == BIT(THROTTLED) && row->seen[TOTAL_QUOTA_UNSEEN])
		return "the CPU quota cannot be seen from the tracer's cgroup namespace";
	if (counter->source != SOURCE_SAMPLES || has_waits)
		return NULL;
	if (!row->seen[TOTAL_SAMPLED])
		return "NCCL's memory was not sampled in this time";
	return row_value(row, TOTAL_IDLE) ? "no sample showed what its idle time waited for" : NULL;
}

const struct row_type proxy_rows = {
	.stored_name = "proxy",
	.subject = SUBJECT_THREAD,
	.counters = proxy_counters,
	.metrics = (const struct metric_group[]){ { "proxy", .metrics = proxy_metrics }, { 0 } },
	.if_absent = "no proxy thread was seen: no communicator has used the network",
	.why_missing = why_no_proxy_figure,
	.has_states = true,
	.by_gpu = true,
};

/* ---- Calls ---- */

static const struct counter call_counters[] = {
	{ "coll.calls", CALLS(COUNT), .of = BIT(COUNT), .usual = true,
	  .meaning = "calls of a collective, or of send or receive" },
	{ "coll.bytes", CALLS(BYTES), .of = BIT(BYTES),
	  .meaning = "their payload, as nccl-tests counts it" },
	{ "coll.size", CALLS(COUNT), .formula = FORMULA_SIZES, .detail = true,
	  .meaning = "calls by payload, in powers of two" },
	{ 0 },
};

static const struct metric call_metrics[] = {
	{ "coll_calls_total", TOTAL_COUNT,
	  .help = "Calls of a collective, or of send or receive, while covered." },
	{ "coll_bytes_total", TOTAL_BYTES, .once = BIT(SIZED),
	  .help = "Their payload, as nccl-tests counts it." },
	{ 0 },
};

static const struct metric size_metrics[] = {

	{ "coll_size_bytes", TOTAL_BYTES, METRIC_HISTOGRAM,
	  "Payload of the calls that were covered.", .least = 10, .step = 4, .most = 30 },
	{ 0 },
};

static const struct metric_group call_groups[] = {
	{ "calls", .metrics = call_metrics },
	{ "sizes", size_metrics, .no_comm = true, .dropped = 1 << CALL_DATATYPE },
	{ 0 },
};

const struct row_type call_rows = {
	.stored_name = "calls",
	.subject = SUBJECT_THREAD,
	.tags = { [CALL_OP] = { "op", .word = collective_name },
		  [CALL_DATATYPE] = { "datatype", .word = nccl_type_name } },
	.counters = call_counters,
	.metrics = call_groups,
	.if_absent = "no call was seen",
	.keyed = true,
	.by_comm = true,
};

/* ---- Network operations ---- */

static const struct counter peer_counters[] = {
	{ "net.ops", NET(COUNT), .of = BIT(COUNT), .meaning = "network operations finished" },
	{ "net.bytes", NET(BYTES), .of = BIT(BYTES), .usual = true, .meaning = "their payload" },
	{ "net.bandwidth", NET(BYTES_PER_SECOND), .formula = FORMULA_RATE, .of = BIT(BYTES),
	  .detail = true,
	  .meaning =
		  "that payload over the elapsed time: the job's use of the link, not its speed" },
	{ "net.duration-median", NET(NS), QUANTILE(0.5),
	  .meaning = "from posted to finished, which includes waiting for the GPU and the peer" },
	{ "net.duration-p99", NET(NS), QUANTILE(0.99), .meaning = "the 99th percentile of that" },
	{ "net.duration-max", NET(NS), QUANTILE(1), .meaning = "the longest" },
	{ 0 },
};

static const struct metric net_metrics[] = {
	{ "net_ops_total", TOTAL_COUNT, .help = "Network operations finished, while covered." },
	{ "net_sized_ops_total", TOTAL_SIZED, .once = BIT(SIZED),
	  .help = "Those of them whose payload is known." },
	{ "net_bytes_total", TOTAL_BYTES, .once = BIT(SIZED), .help = "That payload." },
	{ 0 },
};

static const struct metric duration_metrics[] = {

	{ "net_op_duration_seconds", TOTAL_DURATION, METRIC_HISTOGRAM,
	  "Time from posted to finished, of the network operations that were covered throughout.",
	  .least = 14, .step = 2, .most = 32 },
	{ 0 },
};

static const struct metric peer_metrics[] = {
	{ "peer_ops_total", TOTAL_COUNT,
	  .help = "Network operations finished with one peer, while covered." },
	{ "peer_bytes_total", TOTAL_BYTES, .once = BIT(SIZED),
	  .help = "Their payload, where it is known." },
	{ 0 },
};

static const struct metric_group peer_groups[] = {
	{ "net", net_metrics, .dropped = 1 << PEER_RANK },
	{ "durations", duration_metrics,
	  .dropped = 1 << PEER_RANK | 1 << PEER_ALGORITHM | 1 << PEER_PROTOCOL },
	{ "peers", peer_metrics, .dropped = 1 << PEER_ALGORITHM | 1 << PEER_PROTOCOL },
	{ 0 },
};

static const char *direction_name(unsigned sends)
{
	return sends ? "send" : "recv";
}

const struct row_type peer_rows = {
	.stored_name = "net",
	.subject = SUBJECT_THREAD,
	.tags = { [PEER_DIRECTION] = { "direction", .word = direction_name },
		  [PEER_RANK] = { "peer", TAG_NUMBER, .detail = true },
		  [PEER_ALGORITHM] = { "algorithm", .word = nccl_algorithm_name },
		  [PEER_PROTOCOL] = { "protocol", .word = nccl_protocol_name } },
	.counters = peer_counters,
	.metrics = peer_groups,
	.if_absent = "no network operation was seen to finish",
	.keyed = true,
};

/* ---- Ranks ---- */

static const struct counter rank_counters[] = {
	{ "coll.launched", &rank_rows, .source = SOURCE_SAMPLES, .of = BIT(LAUNCHED),
	  .detail = true,
	  .meaning = "collectives launched, by NCCL's own count at the last sample; never scaled" },
	{ 0 },
};

static int64_t is_observable(const struct row *row)
{
	return row->observable;
}

static int64_t comm_size(const struct row *row)
{
	return row->comm_size ?: NOT_KNOWN;
}

static int64_t comm_nodes(const struct row *row)
{
	return row->comm_nodes ?: NOT_KNOWN;
}

static const struct metric rank_metrics[] = {
	{ "rank_launched_total", TOTAL_LAUNCHED, .is_lean = true,
	  .help = "Collectives launched, by NCCL's own count." },
	{ "rank_samples_total", TOTAL_SAMPLES, SAMPLED, .is_lean = true,
	  .help = "Samples of the rank's pending operations." },
	{ "rank_sampled_seconds_total", TOTAL_SAMPLED, SAMPLED, .is_lean = true,
	  .help = "Time that those samples stand for." },
	{ "rank_inside_seconds_total", TOTAL_INSIDE, SAMPLED, .is_lean = true,
	  .help = "Sampled time inside a collective that all ranks must join." },
	{ "rank_inside_not_ring_seconds_total", TOTAL_INSIDE_NOT_RING, SAMPLED, .is_lean = true,
	  .help = "The part of that time with an algorithm other than a ring." },
	{ "rank_elsewhere_seconds_total", TOTAL_ELSEWHERE, SAMPLED, .is_lean = true,
	  .help = "Sampled time waiting in another communicator, or in a send or a receive, or untold." },
	{ "rank_untold_seconds_total", TOTAL_UNTOLD, SAMPLED,
	  .help = "The part of that time in which it could not be told where the rank's GPU was." },
	{ "rank_suspect_seconds_total", TOTAL_SUSPECT, SAMPLED,
	  .help = "The part of the untold time in which this GPU or an NVLink neighbour was absent." },
	{ "rank_uncounted_total", TOTAL_UNCOUNTED, SAMPLED,
	  .help = "Collectives that NCCL's own count leaves out, such as all-to-alls." },
	{ "rank_called_late_seconds_total", TOTAL_CALLED_LATE, SAMPLED,
	  .help = "Time in which the host's other ranks waited for this rank's CPU to make a call." },
	{ "rank_observable", .kind = METRIC_GAUGE, .gauge = is_observable, .is_lean = true,
	  .help = "1 if the arrival of the rank's GPU at a collective can be told." },
	{ "comm_ranks", .kind = METRIC_GAUGE, .gauge = comm_size,
	  .help = "Ranks in the communicator." },
	{ "comm_nodes", .kind = METRIC_GAUGE, .gauge = comm_nodes, .is_lean = true,
	  .help = "Nodes that the communicator spans." },
	{ 0 },
};

/* These are stored as a struct rank_timing, which is far smaller than a row. */
const struct row_type rank_rows = {
	.subject = SUBJECT_RANK,
	.counters = rank_counters,
	.metrics = (const struct metric_group[]){ { "rank", .metrics = rank_metrics }, { 0 } },
	.if_absent = "no communicator was found",
};

/* ---- Links ---- */

static const struct metric link_metrics[] = {
	{ "link_busy_seconds_total", TOTAL_BUSY, .once = BIT(FIFO_STEPS), .is_lean = true,
	  .help = "Sampled time in which the link had data under way." },
	{ "link_busy_alone_seconds_total", TOTAL_BUSY_ALONE, .once = BIT(FIFO_STEPS),
	  .is_lean = true,
	  .help = "That time, with each instant divided among the busy links of its adapter." },
	{ "link_fifo_steps_total", TOTAL_FIFO_STEPS, .once = BIT(FIFO_STEPS), .is_lean = true,
	  .help = "Pieces of data that it has carried, as NCCL counts them." },
	{ "link_acked_bytes_total", TOTAL_ACKED, .once = BIT(ACKED),
	  .help = "Bytes that it has carried, where it is made of TCP connections." },
	{ "link_retransmits_total", TOTAL_RETRANSMITS, .once = BIT(ACKED),
	  .help = "Segments that those connections have had to send again." },
	{ "link_unready_seconds_total", TOTAL_UNREADY, .once = BIT(UNREADY), .is_lean = true,
	  .help = "Sampled time in which this receiving end may have held the sender up." },
	{ 0 },
};

static const char *traffic_name(unsigned p2p)
{
	return p2p ? "send-recv" : "collective";
}

/* These are stored as a struct link_end. Their figures take both ends: see link_figures. */
const struct row_type link_rows = {
	.subject = SUBJECT_RANK,
	.tags = { [LINK_DIRECTION] = { "direction", .word = direction_name },
		  [LINK_PEER] = { "peer", .form = TAG_NUMBER },
		  [LINK_TRAFFIC] = { "traffic", .word = traffic_name },
		  [LINK_ADAPTER] = { "adapter", .form = TAG_NAME } },
	.counters = (const struct counter[]){ { 0 } },
	.metrics = (const struct metric_group[]){ { "link", .metrics = link_metrics }, { 0 } },
};
