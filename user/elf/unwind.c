/* The privileged side of unwinding: it opens the files, and parses none. */
#include "base/text.h"
#include "elf/sandbox.h"
#include "elf/unwinder.h"
#include <string.h>
#include <unistd.h>

#define UNWIND_LIMIT_NS (10 * NS_PER_SEC)

struct file_choice {
	const struct address_space *space;
	bool *tried; /* for each range of code */
	struct unwinder_input *input;
};

/* A file that cannot be opened, or is one too many, ends the stacks that lead through it. */
static void choose_file_at(struct file_choice *choice, uint64_t address)
{
	const struct code_range *code = code_range_at(choice->space, address);
	struct unwinder_input *input = choice->input;

	if (!code || choice->tried[code - choice->space->code.items] ||
	    input->file_count == MAX_UNWOUND_FILES)
		return;
	choice->tried[code - choice->space->code.items] = true;

	int fd = code->inode ? code_range_open(choice->space, code) : -1;
	if (fd >= 0 || !code->inode)
		input->files[input->file_count++] = (struct unwinder_file){ code, fd };
}

/*
 * The sandbox cannot open files, and a process has hundreds. Every return address is in a register
 * or on the stack, so only the files that some such word points into can be needed.
 */
static void choose_files(const struct address_space *space, struct unwinder_input *input)
{
	struct file_choice choice = { space, xcalloc(space->code.len, sizeof(bool)), input };

	for (size_t i = 0; i < input->thread_count; i++) {
		const struct thread_copy *copy = &input->threads[i].copy;
		uint64_t word;

		for (size_t number = 0; number < DWARF_REGISTER_COUNT; number++)
			choose_file_at(&choice, copy->registers[number]);
		for (size_t at = 0; at + sizeof(word) <= copy->stack_size; at += sizeof(word)) {
			memcpy(&word, copy->stack + at, sizeof(word));
			choose_file_at(&choice, word);
		}
	}
	free(choice.tried);
}

static void keep_stack(const struct unwinder_input *input, const struct unwinder_output *output,
		       size_t index)
{
	const struct unwound_thread *thread = &output->threads[index];
	struct stack *stack = input->threads[index].stack;

	for (size_t i = 0; i < MIN(thread->frame_count, MAX_STACK_FRAMES); i++) {
		const struct unwound_frame *frame = &thread->frames[i];
		char name[256];

		if (frame->file >= input->file_count || frame->name >= FRAME_NAMES_BYTES)
			return;
		text_clean_into(name, sizeof(name), output->names + frame->name);
		*vec_push(&stack->frames) = (struct stack_frame){
			.function = name[0] ? xstrdup(name) : NULL,
			.module = xstrdup(input->files[frame->file].code->name),
		};
	}
	stack->complete = thread->complete && stack->frames.len;
}

static void run(const void *input, void *output)
{
	unwinder_run(input, output);
}

int unwind_threads(const struct address_space *space, const struct unwind_request *threads,
		   size_t count)
{
	struct unwinder_input input = { .threads = threads, .thread_count = count };
	struct unwinder_output *output = xcalloc(1, sizeof(*output));
	int fds[MAX_UNWOUND_FILES];
	size_t fd_count = 0;

	choose_files(space, &input);
	for (size_t i = 0; i < input.file_count; i++) {
		if (input.files[i].fd >= 0)
			fds[fd_count++] = input.files[i].fd;
	}

	int error = sandbox_run(&(struct sandbox_job){
		.run = run,
		.input = &input,
		.result = output,
		.result_size = sizeof(*output),
		.fds = fds,
		.fd_count = fd_count,
		.deadline_ns = now_ns() + UNWIND_LIMIT_NS,
	});
	output->names[FRAME_NAMES_BYTES - 1] = '\0';
	for (size_t i = 0; !error && i < count; i++)
		keep_stack(&input, output, i);
	for (size_t i = 0; i < fd_count; i++)
		close(fds[i]);
	free(output);
	return error;
}
