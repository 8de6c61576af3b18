#include "cuda/library.h"
#include "common/fail.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <gelf.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>

static struct library libraries[MAX_LIBRARIES];
static size_t library_count;

static void read_symbols(struct library *library, const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		die("%s: %m", path);
	elf_version(EV_CURRENT);
	Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		const Elf64_Shdr *header = elf64_getshdr(section);
		if (header->sh_type != SHT_SYMTAB)
			continue;
		const Elf64_Sym *all = elf_getdata(section, NULL)->d_buf;
		for (const Elf64_Sym *s = all; s < all + header->sh_size / sizeof(*s); s++) {
			const char *name = elf_strptr(elf, header->sh_link, s->st_name);
			if (!strcmp(name, "ncclDevKernelForFuncIsSpecialized"))
				library->specialised = s->st_value;
			if (!strcmp(name, "_Z11getHostHashv"))
				library->host_hash = s->st_value;
			if (ELF64_ST_TYPE(s->st_info) == STT_FUNC && s->st_shndx != SHN_UNDEF &&
			    (!strncmp(name, "cuda", 4) || strstr(name, "ncclDevKernel_")))
				*vec_push(&library->symbols) =
					(struct symbol){ xstrdup(name), s->st_value, s->st_size };
		}
	}
	if (!library->symbols.len)
		die("%s has no symbols of NCCL: name its unstripped twin with --debug-file", path);
	elf_end(elf);
	close(fd);
}

struct library *library_read(const struct library_files *files)
{
	struct library *library = &libraries[library_count++];
	const char *unstripped = files->debug_file ?: files->path;

	library->path = files->path;
	read_symbols(library, unstripped);
	layout_read(&library->layout, files->layouts_from ?: unstripped);
	if (files->layouts_from) { /* these differ even between 2.32.3 and 2.32.7 */
		library->layout.comm_hash.bits = library->layout.comm_progress.bits = 0;
		library->layout.channel.size = 0;
	}
	return library;
}

void library_load(struct library *library)
{
	struct link_map *map;
	library->handle = dlopen(library->path, RTLD_NOW);
	if (!library->handle || dlinfo(library->handle, RTLD_DI_LINKMAP, &map))
		die("%s", dlerror());
	library->base = map->l_addr;
}

const struct library *library_at(const void *code)
{
	const struct library *nearest = NULL;
	for (const struct library *each = libraries; each < libraries + library_count; each++)
		if (each->base <= (uintptr_t)code && (!nearest || each->base > nearest->base))
			nearest = each;
	if (!nearest)
		die("no NCCL at %p", code);
	return nearest;
}

void *library_function(const struct library *library, const char *name)
{
	void *function = dlsym(library->handle, name);
	if (!function)
		die("%s", dlerror());
	return function;
}

const char *library_kernel_name(const struct library *library, const void *stub)
{
	vec_for_each (symbol, &library->symbols)
		if (library->base + symbol->offset == (uintptr_t)stub)
			return symbol->name;
	die("no kernel at %p", stub);
}

uint64_t library_host_hash(const struct library *library)
{
	if (!library->host_hash)
		die("%s has no getHostHash()", library->path);
	return ((uint64_t(*)(void))(library->base + library->host_hash))();
}

void library_redirect(const struct library *library, const char *name, void *to)
{
#ifndef __x86_64__
	die("the rig runs only on x86-64");
#endif
	uint8_t jump[12] = { 0x48, 0xb8, [10] = 0xff, 0xe0 }; /* movabs $to,%rax; jmp *%rax */
	memcpy(jump + 2, &to, sizeof(to));

	vec_for_each (symbol, &library->symbols) {
		/* A tiny one is NCCL's own stub for a function that its cudart lacks. */
		if (strcmp(symbol->name, name) != 0 || symbol->size < sizeof(jump))
			continue;
		uintptr_t at = library->base + symbol->offset,
			  page = at & -(uintptr_t)getpagesize();
		size_t span = at + sizeof(jump) - page;
		if (mprotect((void *)page, span, PROT_READ | PROT_WRITE))
			die("mprotect: %m");
		memcpy((void *)at, jump, sizeof(jump));
		if (mprotect((void *)page, span, PROT_READ | PROT_EXEC))
			die("mprotect: %m");
	}
}
