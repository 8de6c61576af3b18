/* Unwinds with libdw, inside the sandbox. */
#include "elf/unwinder.h"
#include "elf/symbolizer.h"
#include <elfutils/libdwfl.h>
#include <string.h>

struct loaded_file {
	struct binary binary;
	uint64_t bias;
	Dwfl_Module *module; /* NULL if the file is of no use */
};

struct unwinder {
	const struct unwinder_input *input;
	struct loaded_file files[MAX_UNWOUND_FILES];
	/* Of the thread in hand. */
	const struct thread_copy *copy;
	struct unwound_thread *thread;
};

/* ---- Files ---- */

static bool open_file(struct loaded_file *file, const struct unwinder_file *given)
{
	const GElf_Phdr *segment = &file->binary.segment;

	if (given->fd < 0) {
		file->bias = given->code->start;
		file->binary.elf = vdso_open();
		return file->binary.elf;
	}
	if (binary_open(&file->binary, given->fd))
		return false;
	file->bias =
		given->code->start - given->code->offset + segment->p_offset - segment->p_vaddr;
	return true;
}

/* libdw takes a module to start at its first segment, rounded down to that one's alignment. */
static uint64_t lowest_address(Elf *elf)
{
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
		if (segment.p_type == PT_LOAD)
			return segment.p_vaddr & -segment.p_align;
	}
	return 0;
}

static int give_elf(UNUSED Dwfl_Module *module, void **file, UNUSED const char *name,
		    UNUSED Dwarf_Addr base, UNUSED char **path, Elf **elf)
{
	*elf = ((struct loaded_file *)*file)->binary.elf;
	return -1;
}

static int give_no_debug_file(UNUSED Dwfl_Module *module, UNUSED void **file,
			      UNUSED const char *name, UNUSED Dwarf_Addr base,
			      UNUSED const char *path, UNUSED const char *link,
			      UNUSED GElf_Word checksum, UNUSED char **debug_path)
{
	return -1;
}

/* Returns one of the files, from which libdw learns the architecture; or NULL. */
static Elf *report_files(struct unwinder *unwinder, Dwfl *dwfl)
{
	Elf *any = NULL;

	for (size_t i = 0; i < unwinder->input->file_count; i++) {
		const struct unwinder_file *given = &unwinder->input->files[i];
		struct loaded_file *file = &unwinder->files[i];
		void **context;

		if (!open_file(file, given))
			continue;
		file->module = dwfl_report_module(dwfl, given->code->name,
						  file->bias + lowest_address(file->binary.elf),
						  given->code->end);
		if (dwfl_module_info(file->module, &context, NULL, NULL, NULL, NULL, NULL, NULL))
			*context = file;
		any = any ?: file->binary.elf;
	}
	return dwfl_report_end(dwfl, NULL, NULL) ? NULL : any;
}

/* ---- Frames ---- */

static pid_t list_no_thread(UNUSED Dwfl *dwfl, UNUSED void *unwinder, UNUSED void **thread)
{
	return 0;
}

static bool give_thread(UNUSED Dwfl *dwfl, UNUSED pid_t tid, void *unwinder, void **thread)
{
	*thread = unwinder;
	return true;
}

static bool give_word(UNUSED Dwfl *dwfl, Dwarf_Addr address, Dwarf_Word *word, void *context)
{
	const struct thread_copy *copy = ((struct unwinder *)context)->copy;
	uint64_t at = address - copy->registers[REGISTER_SP];

	if (at >= copy->stack_size || copy->stack_size - at < sizeof(*word))
		return false;
	memcpy(word, copy->stack + at, sizeof(*word));
	return true;
}

static bool give_registers(Dwfl_Thread *thread, void *context)
{
	const struct thread_copy *copy = ((struct unwinder *)context)->copy;
	int first = copy->has_all_registers ? 0 : REGISTER_SP;

	dwfl_thread_state_register_pc(thread, copy->registers[REGISTER_PC]);
	return dwfl_thread_state_registers(thread, first, copy->has_all_registers ? REGISTER_PC : 1,
					   &copy->registers[first]);
}

enum frame_rule { RULE_MISSING, RULE_HAS_CALLER, RULE_OUTERMOST };

/*
 * libdw ends a stack in the same way at a thread's first function and at a return address that it
 * could not read. Only the former has a rule which says that there is no return address.
 */
static enum frame_rule rule_at(Dwfl_Module *module, uint64_t pc)
{
	Dwarf_Op room[3], *operations;
	Dwarf_Frame *rules;
	Dwarf_Addr bias;
	size_t count;
	Dwarf_CFI *table = dwfl_module_eh_cfi(module, &bias);

	if (!table || dwarf_cfi_addrframe(table, pc - bias, &rules))
		return RULE_MISSING;

	int error = dwarf_frame_register(rules, dwarf_frame_info(rules, NULL, NULL, NULL), room,
					 &operations, &count);
	free(rules);
	return error ? RULE_MISSING : !count && operations ? RULE_OUTERMOST : RULE_HAS_CALLER;
}

static int add_frame(Dwfl_Frame *state, void *context)
{
	struct unwinder *unwinder = context;
	struct unwound_thread *thread = unwinder->thread;
	Dwarf_Addr pc;

	if (!dwfl_frame_pc(state, &pc, NULL))
		return DWARF_CB_ABORT;

	/* A return address may be the first of the next function, so step back into the call. */
	bool is_exact = !thread->frame_count;
	if (!is_exact)
		dwfl_frame_pc(state, &pc, &is_exact);
	pc -= !is_exact;

	for (size_t i = 0; i < unwinder->input->file_count; i++) {
		const struct code_range *code = unwinder->input->files[i].code;
		const struct loaded_file *file = &unwinder->files[i];

		if (!file->module || pc < code->start || pc >= code->end)
			continue;

		thread->frames[thread->frame_count++] =
			(struct unwound_frame){ i, pc - file->bias };

		/* Without a rule libdw would guess at a frame pointer, and might skip a caller. */
		enum frame_rule rule = rule_at(file->module, pc);
		thread->complete = rule == RULE_OUTERMOST;
		if (rule == RULE_HAS_CALLER && thread->frame_count < MAX_STACK_FRAMES)
			return DWARF_CB_OK;
		break;
	}
	return DWARF_CB_ABORT;
}

void unwinder_run(const struct unwinder_input *input, struct unwound_thread *output)
{
	static const Dwfl_Callbacks for_files = { .find_elf = give_elf,
						  .find_debuginfo = give_no_debug_file };
	static const Dwfl_Thread_Callbacks for_threads = { .next_thread = list_no_thread,
							   .get_thread = give_thread,
							   .memory_read = give_word,
							   .set_initial_registers =
								   give_registers };
	static struct unwinder unwinder;
	Dwfl *dwfl = dwfl_begin(&for_files);

	unwinder.input = input;

	Elf *any = dwfl ? report_files(&unwinder, dwfl) : NULL;
	if (!any || !dwfl_attach_state(dwfl, any, 1, &for_threads, &unwinder))
		return;
	for (size_t i = 0; i < input->thread_count; i++) {
		unwinder.copy = &input->threads[i].copy;
		unwinder.thread = &output[i];
		dwfl_getthread_frames(dwfl, 1, add_frame, &unwinder);
	}
}
