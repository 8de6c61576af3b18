/* What the recorder stores beside a snapshot, or without one. docs/recorder.md has the format. */
#include "model/nccl.h"
#include "records/snapshot_write.h"
#include <limits.h>
#include <signal.h>

enum { MAX_RECORDED_RANKS = 4096 };

/* ---- For views too ---- */

static void put_time(struct json *record, const char *key, uint64_t time_ns, uint64_t epoch_ns)
{
	if (time_ns)
		json_put_int(record, key, time_ns + epoch_ns);
}

static void put_signal(struct json *record, const char *key, const struct sent_signal *signal,
		       uint64_t epoch_ns)
{
	if (!signal->number)
		return;
	json_begin_object(record, key);
	json_put_int(record, "number", signal->number);
	if (signal->time_ns) {
		put_time(record, "time", signal->time_ns, epoch_ns);
		json_put_text(record, "from", signal_origin_names[signal->origin]);
		put_nonzero(record, "sender", signal->sender);
		put_given(record, "sender_name", *signal->sender_name ? signal->sender_name : NULL);
	}
	json_end(record);
}

static void put_ending(struct json *record, const struct ending *end, uint64_t epoch_ns)
{
	put_time(record, "time", end->time_ns, epoch_ns);
	if (end->is_known && !end->fatal.number)
		json_put_int(record, "status", end->status);
	put_signal(record, "signal", &end->fatal, epoch_ns);
	put_signal(record, "request", &end->request, epoch_ns);
	json_put_flag(record, "oom", end->oom_killed);
	put_nonzero(record, "oom_child", end->oom_child);
	put_given(record, "module", *end->module ? end->module : NULL);
}

static void put_call(struct json *record, const struct last_call *call, uint64_t epoch_ns)
{
	put_time(record, "time", call->time_ns, epoch_ns);
	json_put_hash(record, "comm", call->comm);
	put_given(record, "group", *call->group ? call->group : NULL);
	if (call->function == UNKNOWN_NUMBER)
		return;
	json_put_text(record, "call", nccl_function_name(call->function));
	json_put_int(record, "number", call->number & INT64_MAX);
	if (call->count) {
		json_put_int(record, "count", call->count & INT64_MAX);
		json_put_text(record, "dtype", nccl_type_name(call->type));
	}
}

static void put_calls_by_slot(struct json *record, const struct rank_progress *progress)
{
	size_t first = 0;

	while (first < PROGRESS_SLOTS && !progress->calls[first])
		first++;
	json_begin_array(record, "calls");
	while (first < PROGRESS_SLOTS)
		json_put_int(record, NULL, progress->calls[first++]);
	json_end(record);
}

void history_put_json(struct json *record, const struct rank_history *history)
{
	const struct rank_progress *progress = &history->progress;

	json_begin_object(record, "history");
	put_time(record, "moved", progress->moved_ns, 0);
	put_time(record, "called", progress->called_ns, 0);
	put_calls_by_slot(record, progress);
	json_begin_array(record, "last_calls");
	for (size_t i = 0; i < progress->last_call_count; i++) {
		json_begin_object(record, NULL);
		put_call(record, &progress->last_calls[i], 0);
		json_end(record);
	}
	json_end(record);
	put_given(record, "warning", *progress->warning ? progress->warning : NULL);
	put_time(record, "stack_time", history->stack_ns, 0);
	json_end(record);
	if (!history->end.time_ns)
		return;
	json_begin_object(record, "end");
	put_ending(record, &history->end, 0);
	json_end(record);
}

/* ---- Writing ---- */

static struct json *start_rank_record(const struct snapshot_writer *writer, const char *type,
				      const struct rank_history *history)
{
	struct json *record = start_record(writer, type);

	json_put_int(record, "pid", history->progress.pid);
	return record;
}

static void write_identity(const struct snapshot_writer *writer, const struct rank_history *history)
{
	const struct rank_progress *progress = &history->progress;
	struct json *record = start_rank_record(writer, "history", history);

	json_put_int(record, "parent", progress->parent);
	job_put_json(record, &progress->job);
	trainer_put_json(record, &progress->trainer);
	if (progress->comm.size) {
		json_put_hash(record, "comm", progress->comm.hash);
		json_put_int(record, "size", progress->comm.size);
		json_put_int(record, "rank", progress->rank);
		json_put_known(record, "gpu", progress->gpu);
		json_put_int(record, "gpus", progress->gpus);
	}
	writer->sink(writer->context, record);

	record = start_rank_record(writer, "joins", history);
	json_begin_array(record, "comms");
	for (size_t i = 0; i < progress->comm_count; i++)
		json_put_hash(record, NULL, progress->comms[i]);
	json_end(record);
	writer->sink(writer->context, record);
}

static void write_history(const struct snapshot_writer *writer, const struct rank_history *history,
			  uint64_t epoch_ns)
{
	const struct rank_progress *progress = &history->progress;
	struct json *record = start_rank_record(writer, "progress", history);

	put_time(record, "moved", progress->moved_ns, epoch_ns);
	put_time(record, "called", progress->called_ns, epoch_ns);
	put_time(record, "waited", progress->waited_ns, epoch_ns);
	put_nonzero(record, "error", progress->error);
	put_calls_by_slot(record, progress);
	write_call_stack(writer, record, "python", history->thread.python);
	put_time(record, "stack_time", history->stack_ns, epoch_ns);
	writer->sink(writer->context, record);
	for (size_t i = 0; i < progress->last_call_count; i++) {
		record = start_rank_record(writer, "last_call", history);
		json_put_int(record, "index", i);
		put_call(record, &progress->last_calls[i], epoch_ns);
		writer->sink(writer->context, record);
	}
	if (*progress->warning) {
		record = start_rank_record(writer, "last_warning", history);
		put_time(record, "time", progress->warned_ns, epoch_ns);
		json_put_text(record, "text", progress->warning);
		writer->sink(writer->context, record);
	}
	if (history->end.time_ns) {
		record = start_rank_record(writer, "end", history);
		put_ending(record, &history->end, epoch_ns);
		writer->sink(writer->context, record);
	}
}

void recording_write(const struct run *run, uint64_t epoch_ns, record_sink *sink, void *context)
{
	const struct recording *recording = run->recording;
	struct hashmap stacks = { 0 };
	struct snapshot_writer writer = { sink, context, run, NULL, &stacks };
	struct json *record = start_record(&writer, "incident");

	json_put_text(record, "host", run->host);
	json_put_hash(record, "incident", recording->incident);
	json_put_int(record, "sequence", recording->sequence);
	put_time(record, "time", recording->time_ns, epoch_ns);
	put_time(record, "began", recording->began_ns, epoch_ns);
	put_time(record, "still_since", recording->still_ns, epoch_ns);
	put_time(record, "resumed", recording->resumed_ns, epoch_ns);
	json_put_known(record, "clock_error", recording->clock_error_ns);
	json_put_flag(record, "has_snapshot", run->has_header);
	json_put_int(record, "ranks", recording->ranks.len);
	sink(context, record);
	/* The ends come first, since they are the most to lose if the file is cut. */
	vec_for_each (history, &recording->ranks) {
		write_identity(&writer, history);
		write_history(&writer, history, epoch_ns);
	}
	if (run->has_header)
		snapshot_write_more(&writer);
	sink(context, start_record(&writer, "incident_end"));
	hashmap_free(&stacks, NULL);
}

/* ---- Reading ---- */

static uint64_t get_time(struct fields *fields, const char *key)
{
	return field_optional(fields, key, MAX_TOTAL, 0);
}

static struct run *recorded_run(struct shard *shard, struct fields *fields)
{
	uint64_t id = field_hash(fields, "id");
	struct run *run = fields->problem ? NULL : shard_run(shard, id);

	if (run && !run->recording)
		run->recording = xcalloc(1, sizeof(*run->recording));
	return run;
}

/* Like process_of(). The address lasts until the next record. */
static struct rank_history *history_of(struct shard *shard, struct fields *fields)
{
	pid_t pid = field_number(fields, "pid", 1, INT_MAX);
	struct run *run = recorded_run(shard, fields);

	if (!run)
		return NULL;

	typeof(run->recording->ranks) *ranks = &run->recording->ranks;
	for (size_t i = ranks->len; i--;) {
		if (ranks->items[i].progress.pid == pid)
			return &ranks->items[i];
	}
	if (ranks->len == MAX_RECORDED_RANKS) {
		field_refuse(fields, "its host has over 4,096 ranks in one incident");
		return NULL;
	}
	shard->process_count++;

	struct rank_history *history = vec_push(ranks);
	history->progress.pid = pid;
	return history;
}

void read_incident(struct shard *shard, struct fields *fields)
{
	struct recording header = {
		.incident = field_hash(fields, "incident"),
		.sequence = field_number(fields, "sequence", 0, UINT32_MAX),
		.time_ns = field_number(fields, "time", 1, MAX_TOTAL),
		.began_ns = get_time(fields, "began"),
		.still_ns = get_time(fields, "still_since"),
		.resumed_ns = get_time(fields, "resumed"),
		.clock_error_ns = field_optional(fields, "clock_error", MAX_TOTAL / 4, NOT_KNOWN),
		.ranks_promised = field_number(fields, "ranks", 0, MAX_RECORDED_RANKS),
		.has_header = true,
		.has_snapshot = field_flag(fields, "has_snapshot"),
	};

	field_require(fields, json_is(field_get(fields, "host"), VALUE_TEXT));

	struct run *run = recorded_run(shard, fields);
	if (!run || run->recording->has_header)
		return;
	header.ranks = run->recording->ranks;
	header.has_trailer = run->recording->has_trailer;
	*run->recording = header;
	run->host = run->host ?: field_copy(fields, "host");
}

void read_incident_end(struct shard *shard, struct fields *fields)
{
	struct run *run = recorded_run(shard, fields);

	if (run)
		run->recording->has_trailer = true;
}

void read_history(struct shard *shard, struct fields *fields)
{
	struct trainer trainer = trainer_from_fields(fields);
	pid_t parent = field_optional(fields, "parent", INT_MAX, 0);
	struct comm_key comm = { .size = field_optional(fields, "size", MAX_RANKS, 0) };
	int rank = field_optional(fields, "rank", MAX(comm.size - 1, 0), 0);
	int gpu = field_optional(fields, "gpu", INT_MAX, NOT_KNOWN);
	int gpus = field_optional(fields, "gpus", comm.size, 0);

	comm.hash = comm.size ? field_hash(fields, "comm") : 0;

	struct rank_history *history = history_of(shard, fields);
	if (!history)
		return;

	struct rank_progress *progress = &history->progress;
	job_from_fields(fields, &progress->job);
	progress->trainer = trainer;
	progress->parent = parent;
	progress->comm = comm;
	progress->rank = rank;
	progress->gpu = gpu;
	progress->gpus = gpus;
}

void read_joins(struct shard *shard, struct fields *fields)
{
	const struct json_value *comms[MAX_JOINING_COMMS];
	size_t count = value_items(field_get(fields, "comms"), comms, MAX_JOINING_COMMS);
	struct rank_history *history = history_of(shard, fields);

	if (!history)
		return;
	history->progress.comm_count = MIN(count, MAX_JOINING_COMMS);
	for (size_t i = 0; i < history->progress.comm_count; i++)
		history->progress.comms[i] = strtoull(value_text(comms[i]), NULL, 16);
}

void read_progress(struct shard *shard, struct fields *fields)
{
	const struct json_value *slots[PROGRESS_SLOTS];
	size_t count = value_items(field_get(fields, "calls"), slots, PROGRESS_SLOTS);
	uint64_t moved_ns = get_time(fields, "moved"), called_ns = get_time(fields, "called");
	uint64_t waited_ns = get_time(fields, "waited"), stack_ns = get_time(fields, "stack_time");
	const struct json_value *error = field_get(fields, "error");
	int result = error ? field_check(fields, error, INT_MIN, INT_MAX) : 0;
	uint32_t calls[PROGRESS_SLOTS] = { 0 };

	field_require(fields, count <= PROGRESS_SLOTS);
	for (size_t i = 0; count <= PROGRESS_SLOTS && i < count; i++)
		calls[PROGRESS_SLOTS - count + i] = field_check(fields, slots[i], 0, UINT32_MAX);

	struct call_stack *stack = field_call_stack(shard, fields, "python");
	struct rank_history *history = history_of(shard, fields);
	if (!history) {
		call_stack_release(stack);
		return;
	}

	struct rank_progress *progress = &history->progress;
	memcpy(progress->calls, calls, sizeof(calls));
	progress->moved_ns = moved_ns;
	progress->called_ns = called_ns;
	progress->waited_ns = waited_ns;
	progress->error = result;
	call_stack_release(history->thread.python);
	history->thread = (struct thread_stack){ .tid = progress->pid, .python = stack };
	history->stack_ns = stack_ns;
}

void read_last_call(struct shard *shard, struct fields *fields)
{
	size_t index = field_number(fields, "index", 0, MAX_LAST_CALLS - 1);
	struct last_call call = {
		.comm = field_hash(fields, "comm"),
		.number = field_optional(fields, "number", INT64_MAX, 0),
		.count = field_optional(fields, "count", INT64_MAX, 0),
		.time_ns = get_time(fields, "time"),
		.function = field_nccl_number(fields, "call", nccl_function_name),
		.type = field_nccl_number(fields, "dtype", nccl_type_name),
	};
	struct rank_history *history = history_of(shard, fields);

	if (!history)
		return;

	struct rank_progress *progress = &history->progress;
	text_clean_into(call.group, sizeof(call.group), field_text(fields, "group"));
	progress->last_calls[index] = call;
	progress->last_call_count = MAX(progress->last_call_count, index + 1);
}

void read_last_warning(struct shard *shard, struct fields *fields)
{
	uint64_t time_ns = get_time(fields, "time");
	struct rank_history *history = history_of(shard, fields);

	if (history)
		progress_set_warning(&history->progress, field_text(fields, "text"), time_ns);
}

static const char *origin_name(unsigned origin)
{
	return signal_origin_names[origin];
}

static struct sent_signal get_signal(struct fields *of_end, const char *key)
{
	struct fields fields = { .record = field_get(of_end, key) };
	struct sent_signal signal = { 0 };

	if (!fields.record)
		return signal;

	int origin = number_named(field_text(&fields, "from"), origin_name, SIGNAL_ORIGIN_COUNT);
	signal.number = field_number(&fields, "number", 1, NSIG);
	if (origin != NOT_KNOWN) {
		signal.origin = origin;
		signal.time_ns = get_time(&fields, "time");
		signal.sender = field_optional(&fields, "sender", INT_MAX, 0);
		text_clean_into(signal.sender_name, sizeof(signal.sender_name),
				field_text(&fields, "sender_name"));
	}
	field_require(of_end, !fields.problem);
	return signal;
}

void read_end(struct shard *shard, struct fields *fields)
{
	struct ending end = {
		.time_ns = field_number(fields, "time", 1, MAX_TOTAL),
		.is_known = field_get(fields, "status") || field_get(fields, "signal"),
		.status = field_optional(fields, "status", UINT8_MAX, 0),
		.fatal = get_signal(fields, "signal"),
		.request = get_signal(fields, "request"),
		.oom_killed = field_flag(fields, "oom"),
		.oom_child = field_optional(fields, "oom_child", INT_MAX, 0),
	};
	struct rank_history *history = history_of(shard, fields);

	text_clean_into(end.module, sizeof(end.module), field_text(fields, "module"));
	if (history)
		history->end = end;
}
