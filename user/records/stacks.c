/*
 * Stacks in a snapshot. A `frames` record holds a part of one distinct stack, and a `stack` record
 * says which threads of a process are in which.
 */
#include "records/snapshot_write.h"
#include <limits.h>

/* The most bytes that a text takes in a line. With these, any one frame or thread fits a record. */
enum {
	FUNCTION_BYTES = 300,
	FILE_BYTES = 380,
	MODULE_BYTES = 100,
	NAME_BYTES = 80,
	CALL_BYTES = 32,
	OBJECT_BYTES = 400,
	NOTE_BYTES = 600,
	FRAME_PUNCTUATION = 32,			     /* and its line */
	FRAMES_RECORD_BYTES = MAX_RECORD_BYTES - 32, /* leaves room for the label of `srun -l` */
};

enum { TIDS_PER_RECORD = 12, MAX_STORED_THREADS = 1 << 16, MAX_STACK_NOTES = 8 };
enum { USUAL_THREADS = 128 }; /* room for more is made only as they come */

/* The places in a row of "frames". A Python frame's ends before the module. */
enum { FRAME_FUNCTION, FRAME_FILE, FRAME_LINE, FRAME_MODULE, FRAME_COLUMNS };

/* ---- For views ---- */

void frame_put_json(struct json *record, const struct stack_frame *frame)
{
	json_put_text(record, "function", frame->function);
	json_put_text(record, "file", frame->file);
	json_put_known(record, "line", frame->line ?: NOT_KNOWN);
	put_given(record, "module", frame->module);
}

void call_stack_put_json(struct json *record, const char *key, const struct call_stack *stack)
{
	if (!stack) {
		json_put_null(record, key);
		return;
	}
	json_begin_array(record, key);
	vec_for_each (frame, &stack->frames) {
		json_begin_object(record, NULL);
		frame_put_json(record, frame);
		json_end(record);
	}
	json_end(record);
}

/* ---- Writing ---- */

/* Of cleaned text, JSON escapes only these two. */
static size_t stored_width(char letter)
{
	return letter == '"' || letter == '\\' ? 2 : 1;
}

static size_t stored_length(const char *text)
{
	size_t length = 0;

	while (text && *text)
		length += stored_width(*text++);
	return length;
}

static bool continues_character(char byte)
{
	return (byte & 0xc0) == 0x80;
}

/* Both ends of a path or of a C++ name say much. */
void put_fitted(struct json *record, const char *key, const char *raw, size_t most)
{
	char *text = raw ? text_clean(raw) : NULL;

	if (stored_length(text) > most) {
		size_t half = (most - strlen("...")) / 2;
		char *head = text, *tail = text + strlen(text);

		for (size_t used = 0; (used += stored_width(*head)) <= half;)
			head++;
		for (size_t used = 0; (used += stored_width(tail[-1])) <= half;)
			tail--;
		while (continues_character(*head))
			head--;
		while (continues_character(*tail))
			tail++;

		char *fitted = xasprintf("%.*s...%s", (int)(head - text), text, tail);
		free(text);
		text = fitted;
	}
	json_put_text(record, key, text);
	free(text);
}

size_t stored_frame_bytes(const struct stack_frame *frame, size_t most)
{
	return MIN(stored_length(frame->function), MIN(most, FUNCTION_BYTES)) +
	       MIN(stored_length(frame->file), MIN(most, FILE_BYTES)) +
	       MIN(stored_length(frame->module), MIN(most, MODULE_BYTES)) + FRAME_PUNCTUATION;
}

void put_stored_frame(struct json *record, const struct stack_frame *frame, size_t most)
{
	json_begin_array(record, NULL);
	put_fitted(record, NULL, frame->function, MIN(most, FUNCTION_BYTES));
	put_fitted(record, NULL, frame->file, MIN(most, FILE_BYTES));
	json_put_int(record, NULL, MAX(frame->line, 0));
	if (frame->module)
		put_fitted(record, NULL, frame->module, MIN(most, MODULE_BYTES));
	json_end(record);
}

static void write_frames(const struct snapshot_writer *of_process, uint64_t id,
			 const struct call_stack *stack)
{
	const struct stack_frame *frames = stack->frames.items;
	size_t total = MIN(stack->frames.len, MAX_STORED_FRAMES);
	struct snapshot_writer writer = *of_process;

	writer.process = NULL;
	for (size_t next = 0; next < total;) {
		struct json *record = start_record(&writer, "frames");

		json_put_hash(record, "stack", id);
		json_put_int(record, "first", next);
		json_put_int(record, "total", total);
		json_put_flag(record, "complete", stack->complete && total == stack->frames.len);
		json_begin_array(record, "frames");
		do
			put_stored_frame(record, &frames[next++], SIZE_MAX);
		while (next < total &&
		       json_length(record) + stored_frame_bytes(&frames[next], SIZE_MAX) <
			       FRAMES_RECORD_BYTES);
		json_end(record);
		writer.sink(writer.context, record);
	}
}

void write_call_stack(const struct snapshot_writer *writer, struct json *record, const char *key,
		      const struct call_stack *stack)
{
	if (!stack || !stack->frames.len)
		return;

	/* A process could choose its names so that its stack has the id of another's. */
	uint64_t id = stack->id;
	void **written;
	while (*(written = hashmap_slot(writer->stacks, KEY(id))) &&
	       !call_stack_equal(*written, stack))
		id = scramble(id + writer->stacks->len);
	if (!*written) {
		*written = (void *)stack;
		write_frames(writer, id, stack);
	}
	json_put_hash(record, key, id);
}

static bool share_a_record(const struct thread_stack *a, const struct thread_stack *b)
{
	return threads_are_alike(a, b) && !strcmp(a->name ?: "", b->name ?: "") &&
	       !strcmp(a->object ?: "", b->object ?: "");
}

/* Writes the thread, and marks those after it that go into the same record. */
static void write_threads(const struct snapshot_writer *writer, size_t first, bool *is_written)
{
	const thread_stack_list *all = &writer->process->stacks;
	const struct thread_stack *thread = &all->items[first];
	struct json *record = start_record(writer, "stack");

	json_begin_array(record, "tids");
	for (size_t i = first, count = 0; i < all->len && count < TIDS_PER_RECORD; i++) {
		if (is_written[i] || !share_a_record(thread, &all->items[i]))
			continue;
		json_put_int(record, NULL, all->items[i].tid);
		is_written[i] = true;
		count++;
	}
	json_end(record);
	json_put_int(record, "threads", MIN(writer->process->stacks.len, MAX_STORED_THREADS));
	if (thread->name)
		put_fitted(record, "name", thread->name, NAME_BYTES);
	write_call_stack(writer, record, "python", thread->python);
	write_call_stack(writer, record, "native", thread->native);
	json_put_flag(record, "running", thread->running);
	json_put_flag(record, "slept", thread->stillness == THREAD_SLEPT);
	json_put_flag(record, "dozed", thread->stillness == THREAD_DOZED);
	json_put_flag(record, "gil", thread->holds_gil);
	json_put_flag(record, "torn", thread->torn);
	put_nonzero(record, "waits_for", thread->waits_for);
	if (thread->system_call)
		put_fitted(record, "call", thread->system_call, CALL_BYTES);
	if (thread->object)
		put_fitted(record, "object", thread->object, OBJECT_BYTES);
	writer->sink(writer->context, record);
}

void write_stacks(const struct snapshot_writer *writer)
{
	const struct process_state *process = writer->process;
	bool *is_written = xcalloc(process->stacks.len, sizeof(*is_written));

	/* Each communicator has threads of its own, which wait where those of the others do. */
	for (size_t i = 0; i < process->stacks.len; i++) {
		if (!is_written[i])
			write_threads(writer, i, is_written);
	}
	free(is_written);
	vec_for_each (note, &process->stack_notes) {
		struct json *record = start_record(writer, "stack_note");

		json_put_text(record, "code", note->code);
		put_fitted(record, "text", note->text, NOTE_BYTES);
		writer->sink(writer->context, record);
	}
}

/* ---- Reading ---- */

struct call_stack *field_call_stack(struct shard *shard, struct fields *fields, const char *key)
{
	if (!field_get(fields, key))
		return NULL;

	uint64_t run = field_hash(fields, "id"), id = field_hash(fields, key);
	return fields->problem ? NULL : stack_table_get(&shard->stacks, run, id);
}

void get_stored_frames(struct fields *fields, const struct json_value *rows, frame_list *frames)
{
	size_t count = value_items(rows, NULL, 0);

	if (!count)
		return;
	vec_reserve(frames, count);
	value_for_each (row, rows) {
		const struct json_value *cells[FRAME_COLUMNS] = { 0 };

		value_items(row, cells, FRAME_COLUMNS);
		*vec_push(frames) = (struct stack_frame){
			.function = value_copy(cells[FRAME_FUNCTION]),
			.file = value_copy(cells[FRAME_FILE]),
			.line = field_check(fields, cells[FRAME_LINE], 0, INT_MAX),
			.module = value_copy(cells[FRAME_MODULE]),
		};
	}
}

void read_frames(struct shard *shard, struct fields *fields)
{
	const struct json_value *rows = field_get(fields, "frames");
	struct stack_part part = {
		.run = field_hash(fields, "id"),
		.id = field_hash(fields, "stack"),
		.first = field_number(fields, "first", 0, MAX_STORED_FRAMES - 1),
		.total = field_number(fields, "total", 1, MAX_STORED_FRAMES),
		.complete = field_flag(fields, "complete"),
	};
	size_t count = value_items(rows, NULL, 0);

	field_require(fields, count && part.first + count <= part.total);
	if (fields->problem)
		return;
	get_stored_frames(fields, rows, &part.frames);
	if (fields->problem)
		frames_free(&part.frames);
	else
		field_require(fields, stack_table_add(&shard->stacks, &part));
	shard->row_count++;
}

void read_stack(struct shard *shard, struct fields *fields)
{
	const struct json_value *cells[TIDS_PER_RECORD];
	pid_t tids[TIDS_PER_RECORD] = { 0 };
	size_t count = value_items(field_get(fields, "tids"), cells, TIDS_PER_RECORD);
	size_t promised = field_number(fields, "threads", 1, MAX_STORED_THREADS);
	struct thread_stack shared = {
		.python = field_call_stack(shard, fields, "python"),
		.native = field_call_stack(shard, fields, "native"),
		.waits_for = field_optional(fields, "waits_for", INT_MAX, 0),
		.running = field_flag(fields, "running"),
		.stillness = field_flag(fields, "slept")   ? THREAD_SLEPT
			     : field_flag(fields, "dozed") ? THREAD_DOZED
							   : THREAD_MAY_HAVE_WORKED,
		.holds_gil = field_flag(fields, "gil"),
		.torn = field_flag(fields, "torn"),
		.name = field_pooled(&shard->pool, fields, "name"),
		.system_call = field_pooled(&shard->pool, fields, "call"),
		.object = field_pooled(&shard->pool, fields, "object"),
	};

	field_require(fields, count && count <= TIDS_PER_RECORD);
	for (size_t i = 0; !fields->problem && i < count; i++)
		tids[i] = field_check(fields, cells[i], 1, INT_MAX);

	struct seen_process *process = process_of(shard, fields);
	if (process)
		vec_reserve(&process->state.stacks, MIN(promised, USUAL_THREADS));
	for (size_t i = 0; process && i < count; i++) {
		struct thread_stack *thread = vec_push(&process->state.stacks);

		*thread = shared;
		thread->tid = tids[i];
		call_stack_share(shared.python);
		call_stack_share(shared.native);
		process->stacks_promised = promised;
		shard->row_count++;
	}
	thread_stack_free(&shared);
}

void read_stack_note(struct shard *shard, struct fields *fields)
{
	struct seen_process *seen = process_of(shard, fields);

	if (!seen || seen->state.stack_notes.len >= MAX_STACK_NOTES)
		return;
	vec_reserve(&seen->state.stack_notes, 1);
	notes_add(&seen->state.stack_notes, note_new(seen->state.pid, field_text(fields, "code"),
						     "%s", field_text(fields, "text")));
}
