/* Writes a snapshot. */
#include "records/snapshot_write.h"

enum {
	CHANNELS_PER_RECORD = 6,
	THREAD_GROUPS_PER_RECORD = 4,
	THREADS_PER_GROUP = 12,
	PROBLEM_SIZE = 320,
	MIN_PROBLEM_SIZE = 32,
	CPU_FUNCTION_SIZE = 64,
	MAX_RINGS_STORED = 32, /* NCCL makes at most so many, and runs each on two channels */
};

struct json *start_record(const struct snapshot_writer *writer, const char *type)
{
	struct json *record = json_record(type);

	json_put_hash(record, "id", writer->run->id);
	if (writer->process)
		json_put_int(record, "pid", writer->process->pid);
	return record;
}

void put_nonzero(struct json *record, const char *key, int64_t value)
{
	if (value)
		json_put_int(record, key, value);
}

void put_given(struct json *record, const char *key, const char *text)
{
	if (text)
		json_put_text(record, key, text);
}

static void put_ranks(struct json *record, const char *key, const int *ranks, size_t count)
{
	if (!count)
		return;
	json_begin_array(record, key);
	for (size_t i = 0; i < count; i++)
		json_put_int(record, NULL, ranks[i]);
	json_end(record);
}

static void put_proxy(struct json *record, const struct proxy_state *proxy)
{
	if (!proxy->tid && !proxy->error && !proxy->gone && !proxy->partial && !proxy->service_gone)
		return;
	json_begin_object(record, "proxy");
	put_nonzero(record, "tid", proxy->tid);
	put_nonzero(record, "error", proxy->error);
	json_put_flag(record, "gone", proxy->gone);
	json_put_flag(record, "service_gone", proxy->service_gone);
	json_put_flag(record, "dropped_op", proxy->dropped_op);
	json_put_flag(record, "partial", proxy->partial);
	put_given(record, "blocked_in", proxy->blocked_in);
	put_nonzero(record, "other_ops", proxy->other_ops);
	json_put_flag(record, "others_stuck", proxy->others_stuck);
	json_end(record);
}

static void put_progress(struct json *record, const struct gpu_progress *progress)
{
	if (!progress->known)
		return;
	json_begin_object(record, "progress");
	json_put_int(record, "collectives", progress->collectives & INT64_MAX);
	put_nonzero(record, "others", progress->others & INT64_MAX);
	json_put_flag(record, "in_collective", progress->in_collective);
	json_put_flag(record, "in_other", progress->in_other);
	json_end(record);
}

static void write_comm(const struct snapshot_writer *writer, const struct comm_state *comm)
{
	struct json *record = start_record(writer, "comm");

	json_put_hash(record, "comm", comm->key.hash);
	json_put_int(record, "rank", comm->rank);
	json_put_int(record, "size", comm->key.size);
	json_put_int(record, "gpu", comm->gpu);
	put_nonzero(record, "order", comm->key.order);
	if (comm->phase != PHASE_READY)
		json_put_text(record, "phase", phase_names[comm->phase]);
	if (comm->local_ranks) {
		json_put_int(record, "node", comm->node);
		json_put_int(record, "local_ranks", comm->local_ranks);
		json_put_int(record, "proxied", comm->proxied & INT64_MAX);
	}
	if (comm->has_launched) {
		json_begin_array(record, "launched");
		for (size_t i = 0; i < FUNC_COLLECTIVE_COUNT; i++)
			json_put_int(record, NULL, comm->launched[i] & INT64_MAX);
		json_end(record);
	}
	json_put_flag(record, "moved", comm->moved);
	json_put_flag(record, "shares_proxy", comm->shares_proxy);
	put_nonzero(record, "error", comm->error);
	json_put_flag(record, "graphs", comm->has_graphs);
	json_put_flag(record, "in_call", comm->in_call);
	put_ranks(record, "connecting", comm->connecting.items, comm->connecting.len);
	json_put_flag(record, "only_sends", comm->connects == CONNECTS_SENDS);
	json_put_flag(record, "only_receives", comm->connects == CONNECTS_RECEIVES);
	json_put_flag(record, "only_finalized", comm->only_finalized);
	json_put_flag(record, "released", comm->released);
	put_nonzero(record, "init_error", comm->init_error);
	if (comm->parent)
		json_put_hash(record, "parent", comm->parent);
	if (comm->ring_next.len <= MAX_RINGS_STORED)
		put_ranks(record, "ring_next", comm->ring_next.items, comm->ring_next.len);
	put_given(record, "same_host", comm->same_host);
	put_progress(record, &comm->progress);
	put_proxy(record, &comm->proxy);
	writer->sink(writer->context, record);
}

static bool share_a_record(const struct link_state *left, const struct link_state *right)
{
	const struct nccl_op *a = &left->op, *b = &right->op;

	return left->comm == right->comm && a->rank == b->rank && a->peer == b->peer &&
	       a->send == b->send && a->p2p == b->p2p && a->op_count == b->op_count &&
	       a->function == b->function && a->algorithm == b->algorithm &&
	       a->protocol == b->protocol && a->type == b->type &&
	       a->chunk_steps == b->chunk_steps && a->device == b->device && a->ports == b->ports &&
	       a->failed == b->failed && left->via == right->via &&
	       a->from_parent == b->from_parent && a->finished == b->finished;
}

/* Whether its slot is in one of these states; null if that is not known. */
static void put_whether(struct json *record, const struct nccl_op *op, unsigned states)
{
	if (op->slot & states && op->slot & ~states)
		json_put_null(record, NULL);
	else
		json_put_bool(record, NULL, op->slot & states);
}

static void put_channel(struct json *record, const struct link_state *link)
{
	const struct nccl_op *op = &link->op;

	json_begin_array(record, NULL);
	json_put_int(record, NULL, op->channel);
	json_put_text(record, NULL, motion_names[link->motion]);
	json_put_int(record, NULL, op->base);
	json_put_int(record, NULL, op->steps);
	if (!op->finished) {
		json_put_int(record, NULL, op->posted);
		json_put_int(record, NULL, op->received);
		json_put_int(record, NULL, op->transmitted);
		json_put_int(record, NULL, op->done);
		put_whether(record, op, SLOT_FILLED);
		json_put_int(record, NULL, op->queued);
		if (op->send)
			put_whether(record, op, SLOT_CLAIMED | SLOT_FILLED);
	}
	json_end(record);
}

static void write_links(const struct snapshot_writer *writer, const struct link_state *links,
			size_t count)
{
	const struct nccl_op *op = &links->op;
	struct json *record = start_record(writer, "link");

	json_put_hash(record, "comm", links->comm);
	json_put_int(record, "rank", op->rank);
	json_put_int(record, op->send ? "to" : "from", op->peer);
	json_put_int(record, "op", op->op_count);
	json_put_text(record, "call", nccl_function_name(op->function));
	if (!op->p2p)
		json_put_text(record, "algo", nccl_algorithm_name(op->algorithm));
	json_put_text(record, "proto", nccl_protocol_name(op->protocol));
	json_put_flag(record, "p2p", op->p2p);
	json_put_flag(record, "failed", op->failed);
	put_nonzero(record, "ports", op->ports);
	if (links->via != NOT_KNOWN)
		json_put_int(record, "via", links->via);
	if (!op->finished) {
		json_put_text(record, "dtype", nccl_type_name(op->type));
		json_put_int(record, "chunk", op->chunk_steps);
		json_put_int(record, "nic", op->device);
		json_put_flag(record, "parent", op->from_parent);
		put_given(record, "peer_ip", links->peer_ip);
	}
	json_begin_array(record, "channels");
	for (size_t i = 0; i < count; i++)
		put_channel(record, &links[i]);
	json_end(record);
	writer->sink(writer->context, record);
}

static int compare_statuses(const void *left, const void *right)
{
	const struct thread_status *a = left, *b = right;

	return COMPARE(a->state, b->state) ?: strcmp(a->function, b->function);
}

/* Puts the first threads that are in the same place. Returns how many those are. */
static size_t put_thread_group(struct json *record, const struct thread_status *threads,
			       size_t left)
{
	int tids[THREADS_PER_GROUP];
	size_t count = 0;

	for (; count < MIN(left, THREADS_PER_GROUP) && !compare_statuses(threads, &threads[count]);
	     count++)
		tids[count] = threads[count].tid;

	char *ranges = text_ranges(tids, count, count);
	json_begin_array(record, NULL);
	json_put_text(record, NULL, (char[]){ threads->state, '\0' });
	json_put_text(record, NULL, threads->function);
	json_put_text(record, NULL, ranges);
	json_end(record);
	free(ranges);
	return count;
}

static void write_threads(const struct snapshot_writer *writer)
{
	thread_status_list sorted = { 0 };

	vec_for_each (thread, &writer->process->threads)
		*vec_push(&sorted) = *thread;
	vec_sort(&sorted, compare_statuses);
	for (size_t next = 0; next < sorted.len;) {
		struct json *record = start_record(writer, "threads");

		json_begin_array(record, "threads");
		for (int groups = 0; groups < THREAD_GROUPS_PER_RECORD && next < sorted.len;
		     groups++)
			next += put_thread_group(record, &sorted.items[next], sorted.len - next);
		json_end(record);
		writer->sink(writer->context, record);
	}
	vec_free(&sorted);
}

static void put_cpu(struct json *record, const struct cpu_state *cpu)
{
	if (cpu->place != CPU_PLACE_UNKNOWN)
		json_put_text(record, "cpu", cpu_place_names[cpu->place]);
	if (cpu->function) {
		char text[CPU_FUNCTION_SIZE];

		text_clean_into(text, sizeof(text), cpu->function);
		json_put_text(record, "cpu_function", text);
	}
	if (cpu->activity != CPU_ACTIVITY_UNKNOWN)
		json_put_bool(record, "launching", cpu->activity == CPU_LAUNCHING);
	if (cpu->work != GPU_WORK_UNKNOWN)
		json_put_bool(record, "awaits_gpu", cpu->work == GPU_WORK_UNFINISHED);
	if (cpu->main_thread_polls)
		json_put_bool(record, "polling", true);
}

/* These records are not counted: one that is lost costs only what it holds. */
static void write_hardware(const struct snapshot_writer *writer)
{
	const struct process_state *process = writer->process;
	struct json *record;

	vec_for_each (gpu, &process->gpus) {
		record = start_record(writer, "gpu");
		json_put_int(record, "gpu", gpu->gpu);
		gpu_put_json(record, gpu);
		writer->sink(writer->context, record);
	}
	vec_for_each (port, &process->ports) {
		record = start_record(writer, "port");
		json_put_int(record, "index", port - process->ports.items);
		port_put_json(record, port);
		writer->sink(writer->context, record);
	}
	if (process->warning) {
		record = start_record(writer, "warning");
		json_put_text(record, "text", process->warning);
		writer->sink(writer->context, record);
	}
}

static void write_cpu_notes(const struct snapshot_writer *writer)
{
	vec_for_each (note, &writer->process->cpu_notes) {
		struct json *record = start_record(writer, "cpu_note");

		json_put_text(record, "code", note->code);
		json_put_text(record, "text", note->text);
		writer->sink(writer->context, record);
	}
}

static void write_process(const struct snapshot_writer *writer)
{
	const struct process_state *process = writer->process;
	const struct link_state *links = process->links.items;
	size_t records = process->comms.len;

	vec_for_each (comm, &process->comms)
		write_comm(writer, comm);
	for (size_t first = 0, count; first < process->links.len; first += count, records++) {
		count = 1;
		while (first + count < process->links.len && count < CHANNELS_PER_RECORD &&
		       share_a_record(&links[first], &links[first + count]))
			count++;
		write_links(writer, &links[first], count);
	}

	struct json *record = start_record(writer, "process");
	json_put_text(record, "host", writer->run->host);
	json_put_text(record, "name", process->name);
	json_put_text(record, "state", run_state_names[process->state]);
	job_put_json(record, &process->job);
	trainer_put_json(record, &process->trainer);
	put_given(record, "nccl", process->version);
	put_given(record, "layout", process->layout_gaps ? "derived" : NULL);
	put_given(record, "layout_gaps", process->layout_gaps);
	put_nonzero(record, "loader_of", process->loader_of);
	put_given(record, "disk_wait", process->disk_wait);
	put_cpu(record, &process->cpu);
	if (process->problem.text) {
		char text[PROBLEM_SIZE];
		size_t used = json_length(record) + NOTE_CODE_SIZE +
			      sizeof(",'problem':'','problem_code':'','records':4294967295}\n");
		size_t room = MAX_RECORD_BYTES - MIN(used, MAX_RECORD_BYTES - MIN_PROBLEM_SIZE);

		/* The problem gets what is left of the line. JSON doubles quotes and backslashes.
		 */
		text_clean_into(
			text,
			MIN(sizeof(text), strpbrk(process->problem.text, "\"\\") ? room / 2 : room),
			process->problem.text);
		json_put_text(record, "problem", text);
		json_put_text(record, "problem_code", process->problem.code);
	}
	json_put_int(record, "records", records); /* so that a reader can tell when one is lost */
	writer->sink(writer->context, record);
	write_cpu_notes(writer);
	write_threads(writer);
	write_stacks(writer);
	write_hardware(writer);
	write_setup(writer);
	write_torch(writer);
}

void snapshot_write_more(const struct snapshot_writer *of_run)
{
	struct snapshot_writer writer = *of_run;
	const struct run *snapshot = writer.run;
	struct json *record = start_record(&writer, "snapshot");

	json_put_text(record, "host", snapshot->host);
	json_put_int(record, "time", snapshot->wall_ns);
	json_put_int(record, "wait", snapshot->elapsed_ns);
	json_put_int(record, "watched", snapshot->watched_ns);
	json_put_bool(record, "whole_node", snapshot->whole_node);
	json_put_int(record, "processes", snapshot->processes.len);
	json_begin_array(record, "ips");
	vec_for_each (ip, &snapshot->ips)
		json_put_text(record, NULL, *ip);
	json_end(record);
	writer.sink(writer.context, record);
	write_settings(&writer);
	vec_for_each (process, &snapshot->processes) {
		writer.process = &(*process)->state;
		write_process(&writer);
	}
}

void snapshot_write(const struct run *snapshot, record_sink *sink, void *context)
{
	struct hashmap stacks = { 0 };

	snapshot_write_more(&(struct snapshot_writer){ sink, context, snapshot, NULL, &stacks });
	hashmap_free(&stacks, NULL);
}
