/* An ELF file, mapped and untrusted: its sections, symbols, strings and function bounds. */
#pragma once
#include "base/base.h"
#include <gelf.h>

/* A range of the file's own address space. */
struct span {
	uint64_t address, size;
};

struct symbol {
	const char *name; /* as stored: mangled, and with any clone suffix such as ".isra.0" */
	struct span span;
	bool is_function;
};

/* A section's contents; all zeros if the file lacks it. */
struct section {
	const uint8_t *bytes;
	uint64_t address, size;
};

struct symbol_table {
	struct section entries, names;
};

struct binary {
	Elf *elf;
	Elf *debug; /* a separate debug file that belongs to it, or NULL */
	bool is_arm64;
	GElf_Phdr segment; /* the executable one, which holds .text */
	struct section text, rodata, hash, frames, frame_index;
	struct symbol_table dynamic, symbols; /* the latter from the debug file, if there is one */
};

/*
 * Reads only the headers. Returns -ENOEXEC for what is not an x86-64 or aarch64 program or
 * library, and -EBADMSG for one that is cut short. binary_close() is needed either way.
 */
int binary_open(struct binary *binary, int fd);
void binary_close(struct binary *binary);
/* Takes over a debug file, and from then on looks symbols up there. */
void binary_adopt_debug(struct binary *binary, Elf *debug);

struct section elf_section(Elf *elf, const char *name);
/* The bytes at an address, or NULL unless all `size` of them lie in the section. */
const uint8_t *section_at(const struct section *section, uint64_t address, uint64_t size);

/* These two touch only a few pages of any file, so they suit telling libraries apart. */
bool binary_imports(const struct binary *binary, const char *name);
bool binary_exports(const struct binary *binary, const char *name);
/* The address of an exported symbol, by .gnu.hash alone; 0 if there is none. */
uint64_t binary_export(const struct binary *binary, const char *name);

/*
 * Steps through the defined functions and variables whose names start with `prefix`, in .symtab
 * and then .dynsym, so that one may come twice. *cursor starts at 0. A pass reads both tables.
 */
bool binary_next_symbol(const struct binary *binary, const char *prefix, size_t *cursor,
			struct symbol *symbol);
/* The symbol of exactly that name; size 0 if there is none. */
struct span binary_symbol(const struct binary *binary, const char *name);

/* The function around an address, from .eh_frame; size 0 if there is none. */
struct span binary_function_at(const struct binary *binary, uint64_t address);
/* What the loader puts in a GOT slot, if this file defines it; else 0. */
uint64_t binary_slot_value(const struct binary *binary, uint64_t slot);

/* The address of the first copy of these bytes in .rodata above `after`, or 0. */
uint64_t binary_find_text(const struct binary *binary, const void *text, size_t size,
			  uint64_t after);
/* The string at an address in .rodata, or "". */
const char *binary_string(const struct binary *binary, uint64_t address);

static inline struct span binary_text(const struct binary *binary)
{
	return (struct span){ binary->text.address, binary->text.size };
}

static inline bool span_holds(struct span span, uint64_t address)
{
	return address - span.address < span.size;
}
