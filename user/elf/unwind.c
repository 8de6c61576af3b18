/* The privileged side of unwinding: it opens the files, and parses none. */
#include "elf/frame_names.h"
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

/* What came back may hold any bits, so a stack ends before a frame that is in no file. */
static void keep_frames(const struct unwinder_input *input, const struct unwound_thread *thread,
			struct unwind_request *request)
{
	size_t count = MIN(thread->frame_count, MAX_STACK_FRAMES);

	for (size_t i = 0; i < count && thread->frames[i].file < input->file_count; i++)
		vec_push(&request->frames)->module =
			xstrdup(input->files[thread->frames[i].file].code->name);
	request->complete = thread->complete && count && request->frames.len == count;
}

static int compare_queries(const void *left, const void *right)
{
	const struct frame_query *a = left, *b = right;

	return COMPARE(a->address, b->address);
}

static int name_frames_in(const struct unwinder_input *input, const struct unwound_thread *output,
			  size_t file)
{
	VEC(struct frame_query) queries = { 0 };

	for (size_t i = 0; i < input->thread_count; i++) {
		const struct unwound_frame *found = output[i].frames;

		vec_for_each (frame, &input->threads[i].frames) {
			if (found->file == file)
				*vec_push(&queries) = (struct frame_query){ found->address, frame };
			found++;
		}
	}
	vec_sort(&queries, compare_queries);

	int error =
		queries.len ? frames_name(input->files[file].fd, queries.items, queries.len) : 0;
	vec_free(&queries);
	return error;
}

static void run(const void *input, void *output)
{
	unwinder_run(input, output);
}

int unwind_threads(const struct address_space *space, struct unwind_request *threads, size_t count,
		   int *naming_error)
{
	struct unwinder_input input = { .threads = threads, .thread_count = count };
	struct unwound_thread *output = xcalloc(count, sizeof(*output));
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
		.result_size = count * sizeof(*output),
		.fds = fds,
		.fd_count = fd_count,
		.deadline_ns = now_ns() + UNWIND_LIMIT_NS,
	});
	for (size_t i = 0; !error && i < count; i++)
		keep_frames(&input, &output[i], &threads[i]);
	for (size_t i = 0; !error && naming_error && i < input.file_count; i++)
		*naming_error = name_frames_in(&input, output, i) ?: *naming_error;
	for (size_t i = 0; i < fd_count; i++)
		close(fds[i]);
	free(output);
	return error;
}
