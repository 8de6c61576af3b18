/*
 * print-python PID [COUNT]: reads a process's Python stacks that many times, with a JSON line for
 * each reading. With a COUNT of 0 it reads once for each line of input; a line "CODE OFFSET" asks
 * for that instruction's place instead.
 */
#include "backends/python/interpreter.h"
#include "base/json.h"
#include <inttypes.h>
#include <stdio.h>

static void put_frame(struct json *record, const struct stack_frame *frame)
{
	json_begin_array(record, NULL);
	json_put_text(record, NULL, frame->function);
	json_put_text(record, NULL, frame->file);
	json_put_int(record, NULL, frame->line);
	json_end(record);
}

static void put_thread(struct json *record, const struct thread_stack *thread)
{
	json_begin_object(record, NULL);
	json_put_int(record, "tid", thread->tid);
	json_put_bool(record, "gil", thread->holds_gil);
	json_put_bool(record, "torn", thread->torn);
	json_put_bool(record, "complete", thread->python && thread->python->complete);
	json_begin_array(record, "frames");
	for (size_t i = 0; thread->python && i < thread->python->frames.len; i++)
		put_frame(record, &thread->python->frames.items[i]);
	json_end(record);
	json_end(record);
}

static void print_threads(struct interpreter *interpreter, const struct note *problem)
{
	struct json *record = json_record("python");
	thread_stack_list threads = { 0 };
	struct note note =
		interpreter ? interpreter_threads(interpreter, &threads) : note_copy(problem);

	json_put_text(record, "note", note.text ? note.code : NULL);
	json_put_text(record, "text", note.text);
	json_begin_array(record, "threads");
	vec_for_each (thread, &threads)
		put_thread(record, thread);
	json_end(record);
	json_print_record(stdout, record);
	thread_stacks_free(&threads);
	note_free(&note);
}

static void print_place(struct interpreter *interpreter, uint64_t code, int offset)
{
	struct json *record = json_record("place");
	struct stack_frame frame = { 0 };

	json_begin_array(record, "frames");
	if (interpreter_frame(interpreter, code, offset, &frame))
		put_frame(record, &frame);
	json_end(record);
	json_print_record(stdout, record);
	free(frame.function);
	free(frame.file);
}

int main(int argc, char **argv)
{
	long count = argc > 2 ? strtol(argv[2], NULL, 10) : 1;
	struct address_space space = { 0 };
	struct note problem = { 0 };
	char line[64];

	if (argc < 2 || address_space_read(&space, strtol(argv[1], NULL, 10))) {
		fprintf(stderr, "usage: print-python PID [COUNT]\n");
		address_space_free(&space);
		return EXIT_USAGE;
	}

	struct interpreter *interpreter = interpreter_open(&space, &problem);
	address_space_free(&space);
	for (long i = 0; i < count; i++)
		print_threads(interpreter, &problem);
	while (!count && fgets(line, sizeof(line), stdin)) {
		char *rest;
		uint64_t code = strtoull(line, &rest, 10);

		if (code && interpreter)
			print_place(interpreter, code, strtol(rest, NULL, 10));
		else
			print_threads(interpreter, &problem);
		fflush(stdout);
	}
	interpreter_close(interpreter);
	note_free(&problem);
	return EXIT_OK;
}
