#include "elf/binary.h"
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_STRING = 1024, SYMBOLS_BETWEEN_RELEASES = 1 << 15 };

/* Sections may lie at any offset of a damaged file, so nothing is read in place. */
static uint32_t word_at(const uint8_t *bytes)
{
	uint32_t word;

	memcpy(&word, bytes, sizeof(word));
	return word;
}

static struct section contents(Elf *elf, const GElf_Shdr *header)
{
	size_t size;
	const uint8_t *file = (const uint8_t *)elf_rawfile(elf, &size);

	if (!file || header->sh_type == SHT_NOBITS || header->sh_offset > size ||
	    header->sh_size > size - header->sh_offset ||
	    header->sh_addr > UINT64_MAX - header->sh_size)
		return (struct section){};
	return (struct section){ file + header->sh_offset, header->sh_addr, header->sh_size };
}

struct section elf_section(Elf *elf, const char *name)
{
	GElf_Shdr header;
	size_t names;

	if (elf_getshdrstrndx(elf, &names))
		return (struct section){};
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		if (!gelf_getshdr(section, &header))
			break;
		const char *found = elf_strptr(elf, names, header.sh_name);
		if (found && !strcmp(found, name))
			return contents(elf, &header);
	}
	return (struct section){};
}

const uint8_t *section_at(const struct section *section, uint64_t address, uint64_t size)
{
	uint64_t offset = address - section->address;

	if (offset >= section->size || size > section->size - offset)
		return NULL;
	return section->bytes + offset;
}

static struct symbol_table symbol_table(Elf *elf, const char *entries, const char *names)
{
	struct symbol_table table = { elf_section(elf, entries), elf_section(elf, names) };

	/* With the last name ended, every name is. */
	if (!table.names.size || table.names.bytes[table.names.size - 1])
		return (struct symbol_table){};
	return table;
}

static size_t symbol_count(const struct symbol_table *table)
{
	return table->entries.size / sizeof(Elf64_Sym);
}

/* Returns the name, or NULL past the end of the table. */
static const char *symbol_at(const struct symbol_table *table, size_t index, Elf64_Sym *entry)
{
	if (index >= symbol_count(table))
		return NULL;
	memcpy(entry, table->entries.bytes + index * sizeof(*entry), sizeof(*entry));
	if (entry->st_name >= table->names.size)
		return "";
	return (const char *)table->names.bytes + entry->st_name;
}

/* Sites are planned from .text but placed through its segment, so the two must agree. */
static bool find_segment(struct binary *binary)
{
	const uint8_t *file = (const uint8_t *)elf_rawfile(binary->elf, NULL);
	GElf_Phdr *segment = &binary->segment;

	for (int i = 0; binary->text.size && gelf_getphdr(binary->elf, i, segment); i++) {
		uint64_t inside = binary->text.address - segment->p_vaddr;

		if (segment->p_type == PT_LOAD && segment->p_flags & PF_X &&
		    inside < segment->p_filesz && binary->text.size <= segment->p_filesz - inside &&
		    segment->p_offset + inside == (uint64_t)(binary->text.bytes - file))
			return true;
	}
	return false;
}

int binary_open(struct binary *binary, int fd)
{
	size_t size = 0;

	elf_version(EV_CURRENT);
	Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
	*binary = (struct binary){ .elf = elf };

	GElf_Ehdr header;
	if (!gelf_getehdr(elf, &header) || header.e_ident[EI_CLASS] != ELFCLASS64 ||
	    header.e_ident[EI_DATA] != ELFDATA2LSB ||
	    (header.e_machine != EM_X86_64 && header.e_machine != EM_AARCH64))
		return -ENOEXEC;
	if (!elf_rawfile(elf, &size) || header.e_shoff > size ||
	    header.e_shnum * sizeof(Elf64_Shdr) > size - header.e_shoff)
		return -EBADMSG;

	binary->is_arm64 = header.e_machine == EM_AARCH64;
	binary->text = elf_section(elf, ".text");
	binary->rodata = elf_section(elf, ".rodata");
	binary->hash = elf_section(elf, ".gnu.hash");
	binary->frames = elf_section(elf, ".eh_frame");
	binary->frame_index = elf_section(elf, ".eh_frame_hdr");
	binary->dynamic = symbol_table(elf, ".dynsym", ".dynstr");
	binary->symbols = symbol_table(elf, ".symtab", ".strtab");
	return find_segment(binary) ? 0 : -ENOEXEC;
}

void binary_close(struct binary *binary)
{
	elf_end(binary->debug);
	elf_end(binary->elf);
}

void binary_adopt_debug(struct binary *binary, Elf *debug)
{
	struct symbol_table symbols = symbol_table(debug, ".symtab", ".strtab");

	binary->debug = debug;
	if (symbol_count(&symbols))
		binary->symbols = symbols;
}

/* .gnu.hash: this header, a Bloom filter of 64-bit words, the buckets, and a word a symbol. */
struct hash_header {
	uint32_t buckets, first_hashed, filter_words, shift;
};

/* Without a usable table, no symbol counts as hashed. */
static struct hash_header hash_header(const struct binary *binary)
{
	struct hash_header header = {};

	if (binary->hash.size >= sizeof(header))
		memcpy(&header, binary->hash.bytes, sizeof(header));
	if (!header.buckets)
		header.first_hashed = UINT32_MAX;
	return header;
}

static bool find_hashed(const struct binary *binary, const char *name, Elf64_Sym *entry)
{
	struct hash_header header = hash_header(binary);
	uint64_t buckets = binary->hash.address + sizeof(header) + header.filter_words * 8ULL;
	uint64_t chain = buckets + header.buckets * 4ULL;

	if (!header.buckets)
		return false;
	const uint8_t *word =
		section_at(&binary->hash, buckets + elf_gnu_hash(name) % header.buckets * 4, 4);
	for (size_t index = word ? word_at(word) : 0; index && index >= header.first_hashed;
	     index++) {
		const char *found = symbol_at(&binary->dynamic, index, entry);

		if (found && !strcmp(found, name))
			return true;
		word = section_at(&binary->hash, chain + (index - header.first_hashed) * 4, 4);
		if (!word || word_at(word) & 1)
			break;
	}
	return false;
}

static bool has_dynamic(const struct binary *binary, const char *name, bool defined)
{
	size_t unhashed = hash_header(binary).first_hashed;
	const char *found;
	Elf64_Sym entry;

	if (find_hashed(binary, name, &entry))
		return (entry.st_shndx != SHN_UNDEF) == defined;
	/* With nothing to hash, GNU ld writes a table that claims every symbol and holds none. */
	if (unhashed <= 1 && binary->hash.size <= 32)
		unhashed = SIZE_MAX;
	for (size_t i = 0; i < unhashed && (found = symbol_at(&binary->dynamic, i, &entry)); i++)
		if ((entry.st_shndx != SHN_UNDEF) == defined && !strcmp(found, name))
			return true;
	return false;
}

bool binary_imports(const struct binary *binary, const char *name)
{
	return has_dynamic(binary, name, false);
}

bool binary_exports(const struct binary *binary, const char *name)
{
	return has_dynamic(binary, name, true);
}

uint64_t binary_export(const struct binary *binary, const char *name)
{
	Elf64_Sym entry;

	return find_hashed(binary, name, &entry) && entry.st_shndx != SHN_UNDEF ? entry.st_value
										: 0;
}

/*
 * libtorch has 70 MB of names, and a pass over them would keep all of those pages mapped. Pages
 * that are let go come back from the page cache when they are next read.
 */
static void release_pages(const struct binary *binary)
{
	size_t size;
	char *file = elf_rawfile(binary->elf, &size);

	/* Where libelf could not map the file it has a copy on the heap, which starts no page. */
	if (file && (uintptr_t)file % getpagesize() == 0)
		madvise(file, size, MADV_DONTNEED);
}

bool binary_next_symbol(const struct binary *binary, const char *prefix, size_t *cursor,
			struct symbol *symbol)
{
	size_t length = strlen(prefix), first = symbol_count(&binary->symbols);
	Elf64_Sym entry;

	for (;;) {
		size_t index = (*cursor)++;

		if (index && index % SYMBOLS_BETWEEN_RELEASES == 0)
			release_pages(binary);

		const char *name = index < first
					   ? symbol_at(&binary->symbols, index, &entry)
					   : symbol_at(&binary->dynamic, index - first, &entry);
		if (!name)
			return false;
		int type = ELF64_ST_TYPE(entry.st_info);
		if (entry.st_shndx == SHN_UNDEF || (type != STT_FUNC && type != STT_OBJECT) ||
		    strncmp(name, prefix, length) != 0)
			continue;
		*symbol = (struct symbol){ name,
					   { entry.st_value, entry.st_size },
					   type == STT_FUNC };
		return true;
	}
}

struct span binary_symbol(const struct binary *binary, const char *name)
{
	struct symbol symbol;

	for (size_t cursor = 0; binary_next_symbol(binary, name, &cursor, &symbol);)
		if (!strcmp(symbol.name, name))
			return symbol.span;
	return (struct span){};
}

struct span binary_function_at(const struct binary *binary, uint64_t address)
{
	/* What every linker writes: version 1, and a sorted table of 32-bit relative pairs. */
	static const uint8_t usual[] = { 1, 0x1b, 0x03, 0x3b };
	enum { HEADER = 12, PAIR = 8 };
	const struct section *index = &binary->frame_index;

	if (index->size < HEADER + PAIR || memcmp(index->bytes, usual, sizeof(usual)) != 0)
		return (struct span){};
	const uint8_t *pairs = index->bytes + HEADER;
	size_t low = 0, high = MIN(word_at(index->bytes + 8), (index->size - HEADER) / PAIR);
	while (high - low > 1) {
		size_t middle = (low + high) / 2;

		if (index->address + (int32_t)word_at(pairs + middle * PAIR) <= address)
			low = middle;
		else
			high = middle;
	}

	/* An entry is four words: its length, its parent, the function's start and its size. */
	uint64_t start = index->address + (int32_t)word_at(pairs + low * PAIR);
	uint64_t at = index->address + (int32_t)word_at(pairs + low * PAIR + 4);
	const uint8_t *entry = section_at(&binary->frames, at, 16);
	if (!entry || at + 8 + (int32_t)word_at(entry + 8) != start)
		return (struct span){};
	struct span function = { start, word_at(entry + 12) };
	return span_holds(function, address) ? function : (struct span){};
}

uint64_t binary_slot_value(const struct binary *binary, uint64_t slot)
{
	static const char *const tables[] = { ".rela.plt", ".rela.dyn" };
	Elf64_Rela relocation;
	Elf64_Sym entry;

	for (size_t i = 0; i < ARRAY_LEN(tables); i++) {
		struct section table = elf_section(binary->elf, tables[i]);

		for (size_t at = 0; at + sizeof(relocation) <= table.size;
		     at += sizeof(relocation)) {
			memcpy(&relocation, table.bytes + at, sizeof(relocation));
			if (relocation.r_offset == slot &&
			    symbol_at(&binary->dynamic, ELF64_R_SYM(relocation.r_info), &entry))
				return entry.st_value + relocation.r_addend;
		}
	}
	return 0;
}

uint64_t binary_find_text(const struct binary *binary, const void *text, size_t size,
			  uint64_t after)
{
	const struct section *rodata = &binary->rodata;
	uint64_t skip = after < rodata->address ? 0 : after - rodata->address + 1;

	if (skip >= rodata->size)
		return 0;
	const uint8_t *found = memmem(rodata->bytes + skip, rodata->size - skip, text, size);
	return found ? rodata->address + (found - rodata->bytes) : 0;
}

const char *binary_string(const struct binary *binary, uint64_t address)
{
	const struct section *rodata = &binary->rodata;
	const uint8_t *text = section_at(rodata, address, 1);

	if (!text || !memchr(text, 0, MIN(MAX_STRING, rodata->size - (address - rodata->address))))
		return "";
	return (const char *)text;
}
