#include "imports.h"
#include "common/fail.h"
#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>

/* The loader has already added the library's base to the entries that are addresses. */
static uintptr_t dynamic_entry(const struct link_map *map, Elf64_Sxword tag)
{
	for (const Elf64_Dyn *entry = map->l_ld; entry->d_tag != DT_NULL; entry++)
		if (entry->d_tag == tag)
			return entry->d_un.d_val;
	die("%s has no dynamic entry %ld", map->l_name, tag);
}

void import_redirect(void *handle, const char *name, void *to)
{
	struct link_map *map;

	if (dlinfo(handle, RTLD_DI_LINKMAP, &map))
		die("%s", dlerror());
	const Elf64_Rela *slots = (const void *)dynamic_entry(map, DT_JMPREL);
	const Elf64_Sym *symbols = (const void *)dynamic_entry(map, DT_SYMTAB);
	const char *names = (const char *)dynamic_entry(map, DT_STRTAB);

	for (size_t i = 0; i < dynamic_entry(map, DT_PLTRELSZ) / sizeof(*slots); i++) {
		if (strcmp(names + symbols[ELF64_R_SYM(slots[i].r_info)].st_name, name) != 0)
			continue;
		uintptr_t at = map->l_addr + slots[i].r_offset;
		if (mprotect((void *)(at & -(uintptr_t)getpagesize()), 1, PROT_READ | PROT_WRITE))
			die("mprotect: %m");
		*(void **)at = to;
	}
}
