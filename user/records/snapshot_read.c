/* Reads a snapshot's records. Every value is checked: a file may be damaged, or anyone's. */
#include "records/parts.h"
#include <limits.h>

enum { MAX_IPS = 64, IP_SIZE = 64, NCCL_NAMES = 16 };

#define MAX_COUNT (INT64_MAX / 8) /* so that sums of a few cannot overflow */

/* 0 if it is not there. */
static ALWAYS_INLINE int64_t optional(struct fields *fields, const char *key, int64_t min,
				      int64_t max)
{
	const struct json_value *value = field_get(fields, key);

	return value ? field_check(fields, value, min, max) : 0;
}

static unsigned word(struct fields *fields, const char *text, const char *const *names,
		     unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		if (same_word_any_case(text, names[i]))
			return i;
	}
	field_refuse(fields, FIELD_MALFORMED);
	return 0;
}

uint8_t field_nccl_number(const struct fields *fields, const char *key,
			  const char *(*name_of)(unsigned))
{
	const char *text = field_text(fields, key);
	int number = *text && strcmp(text, "unknown") != 0 ? number_named(text, name_of, NCCL_NAMES)
							   : NOT_KNOWN;

	return number == NOT_KNOWN ? UNKNOWN_NUMBER : number;
}

struct seen_process *process_of(struct shard *shard, struct fields *fields)
{
	uint64_t id = field_hash(fields, "id");
	pid_t pid = field_number(fields, "pid", 1, INT_MAX);

	return fields->problem ? NULL : shard_process(shard, id, pid);
}

/* Counts a record by what it is about, which no other record of its process is. */
static void count_record(struct seen_process *process, uint64_t comm, int rank, uint64_t detail)
{
	if (!process->has_all_records)
		*vec_push(&process->records) = scramble(scramble(comm + rank) + detail);
}

void read_snapshot(struct shard *shard, struct fields *fields)
{
	uint64_t id = field_hash(fields, "id"), time = field_number(fields, "time", 0, INT64_MAX);
	uint64_t wait_ns = field_number(fields, "wait", 0, INT64_MAX);
	int64_t processes = field_number(fields, "processes", 0, INT_MAX);
	const struct json_value *ips[MAX_IPS];
	size_t ip_count = value_items(field_get(fields, "ips"), ips, MAX_IPS);

	field_require(fields, json_is(field_get(fields, "host"), VALUE_TEXT));
	struct run *run = fields->problem ? NULL : shard_run(shard, id);
	if (!run || run->has_header)
		return;
	run->has_header = true;
	run->host = run->host ?: field_copy(fields, "host");
	run->whole_node = field_flag(fields, "whole_node");
	run->wall_ns = time;
	run->elapsed_ns = wait_ns;
	run->promised = processes;
	for (size_t i = 0; i < MIN(ip_count, MAX_IPS); i++) {
		char ip[IP_SIZE];

		text_clean_into(ip, sizeof(ip), value_text(ips[i]));
		*vec_push(&run->ips) = xstrdup(ip);
	}
}

/* A place that a later ncclbpf has added is unknown. */
static struct cpu_state get_cpu(const struct fields *fields)
{
	const struct json_value *launching = field_get(fields, "launching");
	const struct json_value *awaits = field_get(fields, "awaits_gpu");
	struct cpu_state cpu = { .function = field_copy(fields, "cpu_function") };

	for (enum cpu_place place = 0; place < CPU_PLACE_COUNT; place++) {
		if (!strcmp(field_text(fields, "cpu"), cpu_place_names[place]))
			cpu.place = place;
	}
	if (json_is(launching, VALUE_TRUE))
		cpu.activity = CPU_LAUNCHING;
	else if (json_is(launching, VALUE_FALSE))
		cpu.activity = CPU_QUIET;
	if (json_is(awaits, VALUE_TRUE))
		cpu.work = GPU_WORK_UNFINISHED;
	else if (json_is(awaits, VALUE_FALSE))
		cpu.work = GPU_WORK_UNAWAITED;
	cpu.main_thread_polls = json_is(field_get(fields, "polling"), VALUE_TRUE);
	return cpu;
}

void read_process(struct shard *shard, struct fields *fields)
{
	enum run_state state =
		word(fields, field_text(fields, "state"), run_state_names, RUN_STATE_COUNT);
	int64_t records = field_number(fields, "records", 0, INT_MAX);
	pid_t loader_of = optional(fields, "loader_of", 0, INT_MAX);
	struct trainer trainer = trainer_from_fields(fields);
	struct seen_process *seen = process_of(shard, fields);

	if (!seen || seen->described)
		return;

	struct process_state *process = &seen->state;
	seen->described = true;
	seen->records_promised = records;
	seen->run->host = seen->run->host ?: field_copy(fields, "host");
	process->state = state;
	process->loader_of = loader_of;
	process->trainer = trainer;
	process->name = field_pooled(&shard->pool, fields, "name");
	process->version = field_pooled(&shard->pool, fields, "nccl");
	if (!strcmp(field_text(fields, "layout"), "derived"))
		process->layout_gaps = field_copy(fields, "layout_gaps") ?: xstrdup("");
	process->disk_wait = field_copy(fields, "disk_wait");
	process->cpu = get_cpu(fields);
	process->problem =
		(struct note){ .pid = process->pid, .text = field_copy(fields, "problem") };
	text_clean_into(process->problem.code, NOTE_CODE_SIZE, field_text(fields, "problem_code"));
	job_from_fields(fields, &process->job);
	/* This record is written after the others of its process. */
	vec_trim(&process->comms);
	vec_trim(&process->links);
	process_count_records(seen);
	if (!process->comms.len)
		return;
	shard->usual.comms = process->comms.len;
	shard->usual.links = process->links.len;
	shard->usual.records = records;
}

void read_cpu_note(struct shard *shard, struct fields *fields)
{
	enum { MAX_CPU_NOTES = 4 };
	struct seen_process *seen = process_of(shard, fields);

	if (seen && seen->state.cpu_notes.len < MAX_CPU_NOTES)
		notes_add(&seen->state.cpu_notes,
			  note_new(seen->state.pid, field_text(fields, "code"), "%s",
				   field_text(fields, "text")));
}

static void get_counts(struct fields *fields, struct comm_state *comm)
{
	const struct json_value *launched = field_get(fields, "launched"),
				*counts[FUNC_COLLECTIVE_COUNT] = { 0 };

	comm->proxied = optional(fields, "proxied", 0, MAX_COUNT);
	comm->has_launched = launched;
	value_items(launched, counts, ARRAY_LEN(counts));
	for (size_t i = 0; launched && i < FUNC_COLLECTIVE_COUNT; i++)
		comm->launched[i] = field_check(fields, counts[i], 0, MAX_COUNT);
}

static struct proxy_state get_proxy(struct fields *of_comm)
{
	struct fields fields = { .record = field_get(of_comm, "proxy") };

	if (!fields.record)
		return (struct proxy_state){ 0 };

	struct proxy_state proxy = {
		.tid = optional(&fields, "tid", 0, INT_MAX),
		.error = optional(&fields, "error", INT_MIN, INT_MAX),
		.other_ops = optional(&fields, "other_ops", 0, UINT32_MAX),
		.others_stuck = field_flag(&fields, "others_stuck"),
		.gone = field_flag(&fields, "gone"),
		.service_gone = field_flag(&fields, "service_gone"),
		.dropped_op = field_flag(&fields, "dropped_op"),
		.partial = field_flag(&fields, "partial"),
		.blocked_in = field_copy(&fields, "blocked_in"),
	};
	field_require(of_comm, !fields.problem);
	return proxy;
}

static struct gpu_progress get_progress(struct fields *of_comm)
{
	struct fields fields = { .record = field_get(of_comm, "progress") };

	if (!fields.record)
		return (struct gpu_progress){ 0 };

	struct gpu_progress progress = {
		.known = true,
		.in_collective = field_flag(&fields, "in_collective"),
		.in_other = field_flag(&fields, "in_other"),
		.collectives = field_number(&fields, "collectives", 0, INT64_MAX),
		.others = optional(&fields, "others", 0, INT64_MAX),
	};
	field_require(of_comm, !fields.problem);
	return progress;
}

void read_comm(struct shard *shard, struct fields *fields)
{
	const char *phase = field_text(fields, "phase");
	struct comm_state comm = {
		.key.hash = field_hash(fields, "comm"),
		.key.size = field_number(fields, "size", 0, MAX_RANKS),
		.key.order = optional(fields, "order", 0, UINT32_MAX),
		.gpu = field_number(fields, "gpu", INT_MIN, INT_MAX),
		.phase = *phase ? word(fields, phase, phase_names, PHASE_COUNT) : PHASE_READY,
		.node = optional(fields, "node", 0, MAX_RANKS),
		.local_ranks = optional(fields, "local_ranks", 1, MAX_RANKS),
		.error = optional(fields, "error", INT_MIN, INT_MAX),
		.moved = field_flag(fields, "moved"),
		.shares_proxy = field_flag(fields, "shares_proxy"),
		.has_graphs = field_flag(fields, "graphs"),
		.in_call = field_flag(fields, "in_call"),
		.only_finalized = field_flag(fields, "only_finalized"),
		.released = field_flag(fields, "released"),
		.connects = field_flag(fields, "only_sends")	  ? CONNECTS_SENDS
			    : field_flag(fields, "only_receives") ? CONNECTS_RECEIVES
								  : 0,
		.init_error = optional(fields, "init_error", INT_MIN, INT_MAX),
		.parent = field_get(fields, "parent") ? field_hash(fields, "parent") : 0,
		.same_host = field_pooled(&shard->pool, fields, "same_host"),
		.progress = get_progress(fields),
		.proxy = get_proxy(fields),
	};

	comm.rank = field_number(fields, "rank", 0, MAX(comm.key.size - 1, 0));
	get_counts(fields, &comm);
	value_for_each (peer, field_get(fields, "connecting")) {
		if (comm.connecting.len < MAX_CONNECTING)
			*vec_push(&comm.connecting) =
				field_check(fields, peer, 0, comm.key.size - 1);
	}
	vec_reserve(&comm.ring_next,
		    MIN(value_items(field_get(fields, "ring_next"), NULL, 0), MAX_CHANNELS));
	value_for_each (next, field_get(fields, "ring_next")) {
		if (comm.ring_next.len < MAX_CHANNELS)
			*vec_push(&comm.ring_next) =
				field_check(fields, next, 0, comm.key.size - 1);
	}

	struct seen_process *process = process_of(shard, fields);
	if (!process) {
		comm_state_free(&comm);
		return;
	}
	*vec_push(&process->state.comms) = comm;
	count_record(process, comm.key.hash, comm.rank,
		     (uint64_t)comm.key.order << 32 | comm.proxy.tid);
	shard->row_count++;
}

static enum slot_state get_slot(const struct nccl_op *op, const struct json_value *ready,
				const struct json_value *claimed)
{
	if (json_is(claimed, VALUE_FALSE))
		return SLOT_EMPTY;

	unsigned possible =
		json_is(claimed, VALUE_TRUE) ? SLOT_CLAIMED | SLOT_FILLED : SLOT_UNREADABLE;
	if (json_is(ready, VALUE_NULL))
		return possible;
	/* Release 0.1.0 did not read LL's flags: what it called ready was only claimed. */
	if (!claimed && op->send && op->protocol == PROTOCOL_LL &&
	    op->transmitted < MIN(op->posted, op->done + FIFO_STEPS))
		return json_is(ready, VALUE_TRUE) ? SLOT_CLAIMED | SLOT_FILLED : SLOT_EMPTY;
	return json_is(ready, VALUE_TRUE) ? SLOT_FILLED : possible & SLOT_NOT_FILLED;
}

static void get_channel(struct fields *fields, const struct json_value *row,
			struct link_state *link)
{
	const struct json_value *cells[COLUMN_COUNT] = { 0 };
	size_t count = value_items(row, cells, ARRAY_LEN(cells));
	struct nccl_op *op = &link->op;

	op->channel = field_check(fields, cells[COLUMN_CHANNEL], 0, MAX_CHANNELS - 1);
	link->motion = word(fields, value_text(cells[COLUMN_MOTION]), motion_names, MOTION_COUNT);
	op->base = field_check(fields, cells[COLUMN_BASE], 0, MAX_COUNT);
	op->steps = field_check(fields, cells[COLUMN_STEPS], 0, INT_MAX);
	op->finished = count == COLUMN_POSTED;
	if (op->finished) {
		op->posted = op->received = op->transmitted = op->done = op->steps;
		field_require(fields, link->motion == MOTION_IDLE || link->motion == MOTION_MOVED);
		return;
	}
	op->posted = field_check(fields, cells[COLUMN_POSTED], 0, op->steps + FIFO_STEPS);
	op->received = field_check(fields, cells[COLUMN_RECEIVED], 0, op->posted);
	op->transmitted = field_check(fields, cells[COLUMN_TRANSMITTED], 0, op->posted);
	op->done = field_check(fields, cells[COLUMN_DONE], 0, op->transmitted);
	op->slot = get_slot(op, cells[COLUMN_READY], cells[COLUMN_CLAIMED]);
	op->queued = field_check(fields, cells[COLUMN_QUEUED], 0, INT_MAX);
}

static void add_channels(struct shard *shard, struct process_state *process,
			 const struct link_state *channels, size_t count)
{
	union {
		struct idle_channels list;
		char room[sizeof(struct idle_channels) +
			  MAX_CHANNELS * sizeof(struct idle_channel)];
	} idle;
	size_t first_idle = SIZE_MAX;

	idle.list.count = 0;
	for (const struct link_state *link = channels; link < channels + count; link++) {
		bool is_idle = link->op.finished && link->motion == MOTION_IDLE;

		if (is_idle && first_idle != SIZE_MAX) {
			idle.list.items[idle.list.count++] =
				(struct idle_channel){ link->op.base, link->op.steps,
						       link->op.channel };
			continue;
		}
		first_idle = is_idle ? process->links.len : first_idle;
		*vec_push(&process->links) = *link;
		shard->row_count++;
	}
	/* The ranks of a ring have made the same steps, so they share one list. */
	if (idle.list.count)
		process->links.items[first_idle].also_idle =
			pool_bytes(&shard->pool, &idle,
				   sizeof(idle.list) + idle.list.count * sizeof(*idle.list.items));
}

void read_link(struct shard *shard, struct fields *fields)
{
	const struct json_value *rows[MAX_CHANNELS];
	size_t count = value_items(field_get(fields, "channels"), rows, MAX_CHANNELS);
	bool send = field_get(fields, "to");
	struct link_state link = {
		.comm = field_hash(fields, "comm"),
		.op.rank = field_number(fields, "rank", 0, MAX_RANKS),
		.op.peer = field_number(fields, send ? "to" : "from", 0, MAX_RANKS),
		.op.send = send,
		.op.p2p = field_flag(fields, "p2p"),
		.op.op_count = field_number(fields, "op", 0, MAX_COUNT),
		.op.function = field_nccl_number(fields, "call", nccl_function_name),
		.op.algorithm = field_nccl_number(fields, "algo", nccl_algorithm_name),
		.op.protocol = field_nccl_number(fields, "proto", nccl_protocol_name),
		.op.type = field_nccl_number(fields, "dtype", nccl_type_name),
		.op.chunk_steps = optional(fields, "chunk", 1, FIFO_STEPS) ?: 1,
		.op.device = field_get(fields, "nic") ? optional(fields, "nic", INT_MIN, INT_MAX)
						      : NOT_KNOWN,
		.op.ports = optional(fields, "ports", 0, UINT32_MAX),
		.op.failed = field_flag(fields, "failed"),
		.via = field_optional(fields, "via", MAX_RANKS, NOT_KNOWN),
		.op.from_parent = field_flag(fields, "parent"),
	};

	field_require(fields, count && count <= MAX_CHANNELS);
	struct seen_process *process = process_of(shard, fields);
	if (!process)
		return;

	struct link_state channels[MAX_CHANNELS];
	size_t got = 0;
	do {
		channels[got] = link;
		get_channel(fields, rows[got], &channels[got]);
	} while (++got < count);
	if (fields->problem)
		return;
	channels->peer_ip = field_pooled(&shard->pool, fields, "peer_ip");
	add_channels(shard, &process->state, channels, count);

	uint64_t way = (uint64_t)link.op.peer << 2 | link.op.send << 1 | link.op.p2p;
	count_record(process, ~link.comm, link.op.rank,
		     (way * MAX_CHANNELS + channels->op.channel) ^ link.op.op_count << 32);
}
