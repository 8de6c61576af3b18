/* print-stacks PID: a JSON line for each thread, with the stack that ncclbpf takes of it. */
#include "base/json.h"
#include "trace/stacks.h"
#include <stdio.h>
#include <string.h>

static void print_stack(const struct stack *stack)
{
	struct json *record = json_record("stack");

	json_put_int(record, "tid", stack->tid);
	json_put_int(record, "error", -stack->error);
	json_put_bool(record, "complete", stack->complete);
	json_begin_array(record, "frames");
	vec_for_each (frame, &stack->frames) {
		json_begin_array(record, NULL);
		json_put_text(record, NULL, frame->function);
		json_put_text(record, NULL, frame->module);
		json_end(record);
	}
	json_end(record);
	json_print_record(stdout, record);
}

int main(int argc, char **argv)
{
	pid_t pid = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
	stack_list stacks = { 0 };
	pid_list tids = { 0 };
	int error = threads_list(pid, &tids) ?: stacks_take(pid, &tids, &stacks);

	if (error)
		fprintf(stderr, "cannot take the stacks: %s\n", strerror(-error));
	vec_for_each (stack, &stacks)
		print_stack(stack);
	stacks_free(&stacks);
	vec_free(&tids);
	return error ? EXIT_ERROR : EXIT_OK;
}
