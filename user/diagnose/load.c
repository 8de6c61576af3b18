/* Reads a snapshot's records. Every value is checked: a file may be damaged, or anyone's. */
#include "base/text.h"
#include "diagnose/cluster.h"
#include "input/fields.h"
#include <limits.h>
#include <search.h>
#include <string.h>

enum { MAX_PROCESSES = 1 << 22, MAX_ROWS = 1 << 25, MAX_IPS = 64, TEXT_SIZE = 512 };

#define MAX_COUNT (INT64_MAX / 8) /* so that sums of a few cannot overflow */

static const char too_many[] = "the input has more than 4 million processes or 33 million links";

/* 0 if it is not there. */
static int64_t optional(struct fields *fields, const char *key, int64_t min, int64_t max)
{
	const struct value *value = field_get(fields, key);

	return value ? field_check(fields, value, min, max) : 0;
}

static const char *string(const struct fields *fields, const char *key)
{
	const struct value *value = field_get(fields, key);

	return value_is(value, VALUE_TEXT) ? value->text : NULL;
}

static char *copy_text(const char *raw)
{
	char clean[TEXT_SIZE];

	if (!raw)
		return NULL;
	text_clean_into(clean, sizeof(clean), raw);
	return xstrdup(clean);
}

static unsigned word(struct fields *fields, const char *text, const char *const *names,
		     unsigned count)
{
	for (unsigned i = 0; text && i < count; i++) {
		if (!strcasecmp(text, names[i]))
			return i;
	}
	field_refuse(fields, FIELD_MALFORMED);
	return 0;
}

/* NCCL's number for a name. A later NCCL may have names that we lack. */
static uint8_t number_of(const char *text, const char *(*name_of)(unsigned))
{
	for (unsigned i = 0; text && strcmp(name_of(i), "unknown") != 0; i++) {
		if (!strcasecmp(text, name_of(i)))
			return i;
	}
	return UINT8_MAX;
}

static int compare_snapshots(const void *a, const void *b)
{
	return COMPARE(((const struct snapshot *)a)->id, ((const struct snapshot *)b)->id);
}

static struct snapshot *find_snapshot(struct cluster *cluster, uint64_t id)
{
	struct snapshot key = { .id = id };
	struct snapshot **found = tfind(&key, &cluster->snapshot_tree, compare_snapshots);

	if (found)
		return *found;
	struct snapshot *snapshot = xcalloc(1, sizeof(*snapshot));
	snapshot->id = id;
	*vec_push(&cluster->snapshots) = snapshot;
	tsearch(snapshot, &cluster->snapshot_tree, compare_snapshots);
	return snapshot;
}

static int compare_processes(const void *left, const void *right)
{
	const struct seen_process *a = left, *b = right;

	return COMPARE(a->snapshot->id, b->snapshot->id) ?: COMPARE(a->pid, b->pid);
}

/* The process that a record is about; NULL if it, or anything read from it so far, is bad. */
static struct seen_process *find_process(struct cluster *cluster, struct fields *fields)
{
	uint64_t id = field_hash(fields, "id");
	int pid = field_number(fields, "pid", 1, INT_MAX);

	if (fields->problem)
		return NULL;
	if (cluster->latest && cluster->latest->pid == pid && cluster->latest->snapshot->id == id)
		return cluster->latest;
	struct seen_process key = { .snapshot = find_snapshot(cluster, id), .pid = pid };
	struct seen_process **found = tfind(&key, &cluster->process_tree, compare_processes);
	if (found)
		return cluster->latest = *found;
	cluster->latest = xcalloc(1, sizeof(key));
	*cluster->latest = key;
	key.snapshot->processes++;
	*vec_push(&cluster->processes) = cluster->latest;
	tsearch(cluster->latest, &cluster->process_tree, compare_processes);
	return cluster->latest;
}

static bool add_snapshot(struct cluster *cluster, struct fields *fields)
{
	uint64_t id = field_hash(fields, "id"), time = field_number(fields, "time", 0, INT64_MAX);
	uint64_t wait_ns = field_number(fields, "wait", 0, INT64_MAX);
	int64_t processes = field_number(fields, "processes", 0, INT_MAX);
	const struct value *ips[MAX_IPS];
	size_t ip_count = value_items(field_get(fields, "ips"), ips, MAX_IPS);

	if (fields->problem || !string(fields, "host"))
		return false;
	struct snapshot *snapshot = find_snapshot(cluster, id);
	if (snapshot->has_header)
		return true;
	snapshot->has_header = true;
	snapshot->host = snapshot->host ?: copy_text(string(fields, "host"));
	snapshot->whole_node = field_flag(fields, "whole_node");
	snapshot->time = time;
	snapshot->wait_ns = wait_ns;
	snapshot->processes_promised = processes;
	for (size_t i = 0; i < MIN(ip_count, MAX_IPS); i++)
		*vec_push(&snapshot->ips) = copy_text(value_text(ips[i]));
	return true;
}

static bool add_process(struct cluster *cluster, struct fields *fields)
{
	enum run_state state =
		word(fields, string(fields, "state"), run_state_names, RUN_STATE_COUNT);
	int64_t records = field_number(fields, "records", 0, INT_MAX);
	struct seen_process *process = find_process(cluster, fields);

	if (!process || process->described)
		return process;
	process->described = true;
	process->state = state;
	process->records_promised = records;
	process->name = copy_text(string(fields, "name"));
	process->job = copy_text(string(fields, "job"));
	process->disk_wait = copy_text(string(fields, "disk_wait"));
	process->problem = copy_text(string(fields, "problem"));
	process->snapshot->host = process->snapshot->host ?: copy_text(string(fields, "host"));
	return true;
}

static void read_counts(struct fields *fields, struct member *member)
{
	const struct value *launched = field_get(fields, "launched"),
			   *counts[FUNC_COLLECTIVE_COUNT] = { 0 };

	member->proxied = optional(fields, "proxied", 0, MAX_COUNT);
	member->has_launched = launched;
	value_items(launched, counts, ARRAY_LEN(counts));
	for (size_t i = 0; launched && i < FUNC_COLLECTIVE_COUNT; i++) {
		member->launched[i] = field_check(fields, counts[i], 0, MAX_COUNT);
		member->launches += member->launched[i];
	}
	/* Versions without those counts hand every launch to the proxy, with or without work. */
	if (!launched)
		member->launches = member->proxied;
}

static bool add_comm(struct cluster *cluster, struct fields *fields)
{
	const struct value *connecting[MAX_CONNECTING];
	size_t connecting_count =
		value_items(field_get(fields, "connecting"), connecting, MAX_CONNECTING);
	struct fields proxy = { .record = field_get(fields, "proxy") };
	struct member member = {
		.hash = field_hash(fields, "comm"),
		.size = field_number(fields, "size", 0, MAX_RANKS),
		.gpu_index = field_number(fields, "gpu", INT_MIN, INT_MAX),
		.phase = word(fields, string(fields, "phase") ?: "ready", phase_names, PHASE_COUNT),
		.node = optional(fields, "node", 0, MAX_RANKS),
		.local_ranks = optional(fields, "local_ranks", 1, MAX_RANKS),
		.error = optional(fields, "error", INT_MIN, INT_MAX),
		.moved = field_flag(fields, "moved"),
		.shares_proxy = field_flag(fields, "shares_proxy"),
		.proxy.error = optional(&proxy, "error", INT_MIN, INT_MAX),
		.proxy.dropped_op = field_flag(&proxy, "dropped_op"),
		.proxy.gone = field_flag(&proxy, "gone"),
		.proxy.others_stuck = field_flag(&proxy, "others_stuck"),
	};

	member.rank = field_number(fields, "rank", 0, MAX(member.size - 1, 0));
	read_counts(fields, &member);
	for (size_t i = 0; i < MIN(connecting_count, MAX_CONNECTING); i++)
		*vec_push(&member.connecting) =
			field_check(fields, connecting[i], 0, member.size - 1);
	field_require(fields, !proxy.problem);
	member.process = find_process(cluster, fields);
	if (!member.process) {
		vec_free(&member.connecting);
		return false;
	}
	member.same_host = copy_text(string(fields, "same_host"));
	member.proxy.blocked_in = copy_text(string(&proxy, "blocked_in"));
	member.process->incomplete |= field_flag(&proxy, "partial");
	member.process->has_comms = true;
	member.process->records++;
	*vec_push(&cluster->members) = member;
	return true;
}

static void read_row(struct fields *fields, const struct value *row, struct end *end)
{
	const struct value *cells[COLUMN_COUNT] = { 0 };
	size_t count = value_items(row, cells, ARRAY_LEN(cells));
	struct nccl_op *op = &end->op;

	op->channel = field_check(fields, cells[COLUMN_CHANNEL], 0, MAX_CHANNELS - 1);
	end->motion = word(fields, value_text(cells[COLUMN_MOTION]), motion_names, MOTION_COUNT);
	op->base = field_check(fields, cells[COLUMN_BASE], 0, MAX_COUNT);
	op->steps = field_check(fields, cells[COLUMN_STEPS], 0, INT_MAX);
	op->finished = count == COLUMN_POSTED;
	if (op->finished) {
		op->posted = op->received = op->transmitted = op->done = op->steps;
		field_require(fields, end->motion == MOTION_IDLE || end->motion == MOTION_MOVED);
		return;
	}
	op->posted = field_check(fields, cells[COLUMN_POSTED], 0, op->steps + FIFO_STEPS);
	op->received = field_check(fields, cells[COLUMN_RECEIVED], 0, op->posted);
	op->transmitted = field_check(fields, cells[COLUMN_TRANSMITTED], 0, op->posted);
	op->done = field_check(fields, cells[COLUMN_DONE], 0, op->transmitted);
	op->data_ready = value_is(cells[COLUMN_READY], VALUE_TRUE);
	op->fifo_unreadable = value_is(cells[COLUMN_READY], VALUE_NULL);
	op->queued = field_check(fields, cells[COLUMN_QUEUED], 0, INT_MAX);
}

static bool add_link(struct cluster *cluster, struct fields *fields)
{
	const struct value *rows[MAX_CHANNELS];
	size_t row_count = value_items(field_get(fields, "channels"), rows, MAX_CHANNELS);
	bool send = field_get(fields, "to");
	size_t first = cluster->ends.len;
	struct end end = {
		.hash = field_hash(fields, "comm"),
		.op.rank = field_number(fields, "rank", 0, MAX_RANKS),
		.op.peer = field_number(fields, send ? "to" : "from", 0, MAX_RANKS),
		.op.send = send,
		.op.p2p = field_flag(fields, "p2p"),
		.op.op_count = field_number(fields, "op", 0, MAX_COUNT),
		.op.function = number_of(string(fields, "call"), nccl_function_name),
		.op.algorithm = number_of(string(fields, "algo"), nccl_algorithm_name),
		.op.protocol = number_of(string(fields, "proto"), nccl_protocol_name),
		.op.chunk_steps = optional(fields, "chunk", 1, FIFO_STEPS) ?: 1,
		.op.device = optional(fields, "nic", INT_MIN, INT_MAX),
		.op.from_parent = field_flag(fields, "parent"),
	};

	field_require(fields, row_count && row_count <= MAX_CHANNELS);
	end.process = find_process(cluster, fields);
	for (size_t i = 0; !fields->problem && i < row_count; i++) {
		struct end *added = vec_push(&cluster->ends);

		*added = end;
		read_row(fields, rows[i], added);
	}
	if (!end.process || fields->problem) {
		cluster->ends.len = first;
		return false;
	}
	cluster->ends.items[first].peer_ip = copy_text(string(fields, "peer_ip"));
	end.process->records++;
	return true;
}

const char *cluster_add(void *context, const struct record *record)
{
	static const struct {
		const char *type;
		bool (*add)(struct cluster *cluster, struct fields *fields);
	} readers[] = {
		{ "link", add_link },
		{ "comm", add_comm },
		{ "process", add_process },
		{ "snapshot", add_snapshot },
	};
	struct cluster *cluster = context;
	struct fields fields = { .record = record->object };

	if (cluster->processes.len + cluster->snapshots.len >= MAX_PROCESSES ||
	    cluster->ends.len + cluster->members.len >= MAX_ROWS)
		return too_many;
	for (size_t i = 0; i < ARRAY_LEN(readers); i++) {
		if (!strcmp(record->type, readers[i].type))
			return readers[i].add(cluster, &fields) ? NULL : FIELD_MALFORMED;
	}
	return NULL;
}
