#include "backends/torch/symbols.h"
#include "elf/binary.h"
#include "elf/sandbox.h"
#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

enum {
	SYMBOLS_PER_READ = 4096,
	NAME_SIZE = 128,
	MIN_REGISTRY_SIZE = 48, /* of a std::map or an unordered one */
	MAX_REGISTRY_SIZE = 128,
};

/* The variables' names are patterns, since their templates' arguments differ among releases. */
static const char *const names[SYMBOL_COUNT] = {
	[CLASS_GROUP] = "_ZTVN4c10d12ProcessGroupE",
	[CLASS_STORE] = "_ZTVN4c10d11PrefixStoreE",
	[CLASS_GLOO] = "_ZTVN4c10d16ProcessGroupGlooE",
	[CLASS_WRAPPER] = "_ZTVN4c10d19ProcessGroupWrapperE",
	[CLASS_OLD] = "_ZTVN4c10d16ProcessGroupNCCLE",
	[CLASS_OLD_WORK] = "_ZTVN4c10d16ProcessGroupNCCL8WorkNCCLE",
	[CLASS_NEW] = "_ZTVN4c10d5nccl216ProcessGroupNCCLE",
	[CLASS_LAZY] = "_ZTVN4c10d5nccl220ProcessGroupNCCLLazyE",
	[SYMBOL_REGISTRY] = "_ZN4c10dL16process_registryE",
	[SYMBOL_OLD_RECORDER] = "_ZZN4c10d14FlightRecorder?(I*@(CUDA|HIP)EventEE)3getEvE8instance",
	[SYMBOL_RECORDERS] = "_ZZN4c10d17getFlightRecorderE*E8registry",
};

static bool find_section(Elf *elf, const char *name, GElf_Shdr *header)
{
	size_t names_index;

	if (elf_getshdrstrndx(elf, &names_index))
		return false;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		if (gelf_getshdr(section, header) &&
		    !strcmp(elf_strptr(elf, names_index, header->sh_name) ?: "", name))
			return true;
	}
	return false;
}

/* libtorch_cpu has the two registries, and the old backend's library the pointer to its recorder.
 */
static bool may_be_wanted(const Elf64_Sym *symbol, const struct torch_file *file)
{
	if (ELF64_ST_TYPE(symbol->st_info) != STT_OBJECT ||
	    symbol->st_value - file->variables >= file->variables_size)
		return false;
	if (symbol->st_size == sizeof(uint64_t))
		return file->symbols[CLASS_OLD];
	return file->symbols[CLASS_GROUP] && symbol->st_size >= MIN_REGISTRY_SIZE &&
	       symbol->st_size <= MAX_REGISTRY_SIZE;
}

static void take_variable(int fd, uint64_t name_offset, uint64_t address, struct torch_file *file)
{
	char name[NAME_SIZE] = { 0 };

	if (pread(fd, name, sizeof(name) - 1, name_offset) <= 0 || !strstr(name, "N4c10d"))
		return;
	for (int id = CLASS_COUNT; id < SYMBOL_COUNT; id++) {
		if (!fnmatch(names[id], name, FNM_EXTMATCH))
			file->symbols[id] = address;
	}
}

/*
 * libtorch_cpu has half a million symbols, and 80 MB of names. Only the names of variables of the
 * right sizes are read, and not through a mapping, which would make most of them resident.
 */
static void find_variables(const struct binary *binary, int fd, struct torch_file *file)
{
	static Elf64_Sym symbols[SYMBOLS_PER_READ];
	GElf_Shdr table, texts;

	file->is_stripped = !find_section(binary->elf, ".symtab", &table) ||
			    !find_section(binary->elf, ".strtab", &texts);
	for (uint64_t done = 0; !file->is_stripped && done < table.sh_size;
	     done += sizeof(symbols)) {
		ssize_t got = pread(fd, symbols, MIN(sizeof(symbols), table.sh_size - done),
				    table.sh_offset + done);

		if (got <= 0)
			return;
		for (Elf64_Sym *symbol = symbols; symbol < symbols + got / sizeof(*symbol);
		     symbol++) {
			if (may_be_wanted(symbol, file))
				take_variable(fd, texts.sh_offset + symbol->st_name,
					      symbol->st_value, file);
		}
	}
}

static void examine(const void *input, void *result)
{
	/* An object points past the table's first two words, which are for dynamic_cast. */
	const uint64_t first_method = 2 * sizeof(uint64_t);
	struct torch_file *file = result;
	int fd = *(const int *)input;
	struct binary binary;
	GElf_Shdr bss;

	if (!binary_open(&binary, fd) && find_section(binary.elf, ".bss", &bss)) {
		file->code_offset = binary.segment.p_offset;
		file->code_address = binary.segment.p_vaddr;
		file->variables = bss.sh_addr;
		file->variables_size = bss.sh_size;
		file->old_strings =
			binary_export(&binary, "_ZN4c10d21resolve_process_groupERKSs") != 0;
		for (int id = 0; id < CLASS_COUNT; id++) {
			uint64_t table = binary_export(&binary, names[id]);

			file->symbols[id] = table ? table + first_method : 0;
		}
		if (file->symbols[CLASS_GROUP] || file->symbols[CLASS_OLD])
			find_variables(&binary, fd, file);
	}
	binary_close(&binary);
}

int torch_file_examine(int fd, uint64_t deadline_ns, struct torch_file *file)
{
	*file = (struct torch_file){ 0 };

	int error = sandbox_run(&(struct sandbox_job){
		.run = examine,
		.input = &fd,
		.result = file,
		.result_size = sizeof(*file),
		.fds = &fd,
		.fd_count = 1,
		.deadline_ns = deadline_ns,
	});
	return error ?: file->variables_size ? 0 : -ENOEXEC;
}
