#include "elf/symbolizer.h"
#include "base/text.h"
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <libiberty/demangle.h>
#include <stdio.h>
#include <sys/auxv.h>

enum { MAX_SYMBOL = 4096, LONG_NAME = 80, MAX_SCOPE_DEPTH = 16 };

Elf *vdso_open(void)
{
	const Elf64_Ehdr *header = (const void *)getauxval(AT_SYSINFO_EHDR);

	if (!header)
		return NULL;

	size_t size = header->e_shoff + (size_t)header->e_shnum * header->e_shentsize;
	elf_version(EV_CURRENT);
	return elf_memory(memcpy(xcalloc(1, size), header, size), size);
}

/* ---- Functions ---- */

/* The part of an operator's name that may look like a bracket, or a namespace without a name. */
static size_t literal_length(const char *text)
{
	static const char anonymous[] = "(anonymous namespace)", keyword[] = "operator";

	if (starts_with(text, anonymous))
		return strlen(anonymous);
	return starts_with(text, keyword) ? strlen(keyword) + strspn(text + strlen(keyword), "<>=-")
					  : 0;
}

/* Empties the outermost brackets of this kind, in place. Unpaired ones leave the name as it was. */
static void empty_brackets(char *name, char open, char close)
{
	char *copy = xstrdup(name), *end = copy;
	int depth = 0;

	for (const char *next = name; *next && depth >= 0;) {
		size_t length = literal_length(next) ?: 1;

		depth -= length == 1 && *next == close;
		if (!depth)
			end = mempcpy(end, next, length);
		depth += length == 1 && *next == open;
		next += length;
	}
	*end = '\0';
	if (!depth)
		memcpy(name, copy, end - copy + 1);
	free(copy);
}

void symbol_for_people(const char *symbol, char *name, size_t size)
{
	static const char *const suffixes[] = { "@",	  ".cold",	".isra.", ".constprop.",
						".part.", ".lto_priv.", ".llvm.", ".localalias" };
	char *plain = xasprintf("%.*s", MAX_SYMBOL, symbol);

	for (size_t i = 0; i < ARRAY_LEN(suffixes); i++)
		*(strstr(plain, suffixes[i]) ?: strchr(plain, '\0')) = '\0';

	/* Without DMGL_PARAMS, only a function that encloses a lambda still has its arguments. */
	char *demangled = cplus_demangle_v3(plain, DMGL_ANSI);
	if (demangled)
		empty_brackets(demangled, '(', ')');
	if (demangled && strlen(demangled) > LONG_NAME)
		empty_brackets(demangled, '<', '>');
	snprintf(name, size, "%s", demangled ?: plain);
	free(demangled);
	free(plain);
}

static size_t first_at_or_after(const uint64_t *addresses, size_t count, uint64_t address)
{
	size_t low = 0;

	while (low < count) {
		size_t middle = (low + count) / 2;

		if (addresses[middle] < address)
			low = middle + 1;
		else
			count = middle;
	}
	return low;
}

/*
 * One pass over a file's symbols names all of its frames; libdw would make one for each frame. Of
 * a function's aliases the shortest is the one that callers use: ncclSend, and not pncclSend.
 */
static void name_functions(const struct binary *binary, const struct symbolizer_input *input,
			   struct symbolized *output)
{
	const char *names[MAX_SYMBOLIZED] = { 0 };
	struct symbol symbol;

	for (size_t cursor = 0; binary_next_symbol(binary, "", &cursor, &symbol);) {
		for (size_t i =
			     first_at_or_after(input->addresses, input->count, symbol.span.address);
		     symbol.is_function && i < input->count &&
		     span_holds(symbol.span, input->addresses[i]);
		     i++) {
			if (!names[i] || strcspn(symbol.name, "@") < strcspn(names[i], "@"))
				names[i] = symbol.name;
		}
	}
	for (size_t i = 0; i < input->count; i++) {
		if (names[i])
			symbol_for_people(names[i], output[i].function, sizeof(output[i].function));
	}
}

/* ---- Lines ---- */

/* Only where a few pages give the answer: with an index of addresses, and nothing to decompress. */
static bool has_cheap_lines(Elf *elf)
{
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		if (!gelf_getshdr(section, &header) || header.sh_flags & SHF_COMPRESSED)
			return false;
	}
	return elf_section(elf, ".debug_aranges").size && elf_section(elf, ".debug_line").size;
}

/* The outermost inlined call around the address. False if its function's own code is there. */
static bool find_inlined_call(Dwarf_Die *scope, uint64_t address, int depth, Dwarf_Die *call)
{
	Dwarf_Die child;

	for (int end = dwarf_child(scope, &child); !end && depth < MAX_SCOPE_DEPTH;
	     end = dwarf_siblingof(&child, &child)) {
		int tag = dwarf_tag(&child);

		if (tag == DW_TAG_namespace && find_inlined_call(&child, address, depth + 1, call))
			return true;
		if ((tag != DW_TAG_subprogram && tag != DW_TAG_lexical_block &&
		     tag != DW_TAG_inlined_subroutine) ||
		    dwarf_haspc(&child, address) != 1)
			continue;
		*call = child;
		return tag == DW_TAG_inlined_subroutine ||
		       find_inlined_call(&child, address, depth + 1, call);
	}
	return false;
}

static Dwarf_Word number_of(Dwarf_Die *entry, unsigned name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word number;

	return dwarf_formudata(dwarf_attr(entry, name, &attribute), &number) ? 0 : number;
}

/* A frame is named after its symbol, so within inlined code its line is that of the call. */
static void find_line(Dwarf *dwarf, uint64_t address, struct symbolized *found)
{
	const char *file = NULL;
	Dwarf_Files *files;
	Dwarf_Die unit, call;
	int line = 0;

	if (!dwarf_addrdie(dwarf, address, &unit))
		return;
	if (!find_inlined_call(&unit, address, 0, &call)) {
		Dwarf_Line *row = dwarf_getsrc_die(&unit, address);

		file = dwarf_lineno(row, &line) ? NULL : dwarf_linesrc(row, NULL, NULL);
	} else if (!dwarf_getsrcfiles(&unit, &files, NULL)) {
		file = dwarf_filesrc(files, number_of(&call, DW_AT_call_file), NULL, NULL);
		line = number_of(&call, DW_AT_call_line) & INT32_MAX;
	}
	if (!file || !line)
		return;
	/* Of a long path, the end says most. */
	file += MAX(strlen(file), sizeof(found->file) - 1) - (sizeof(found->file) - 1);
	snprintf(found->file, sizeof(found->file), "%s", file);
	found->line = line;
}

void symbolize(const struct symbolizer_input *input, struct symbolized *output)
{
	struct binary binary = { 0 };

	if (input->fd < 0) {
		Elf *vdso = vdso_open();

		binary.dynamic = (struct symbol_table){ elf_section(vdso, ".dynsym"),
							elf_section(vdso, ".dynstr") };
	} else if (binary_open(&binary, input->fd)) {
		return;
	}
	name_functions(&binary, input, output);

	Dwarf *dwarf = binary.elf && has_cheap_lines(binary.elf)
			       ? dwarf_begin_elf(binary.elf, DWARF_C_READ, NULL)
			       : NULL;
	for (size_t i = 0; dwarf && i < input->count; i++)
		find_line(dwarf, input->addresses[i], &output[i]);
}
