#include "backends/python/code.h"
#include "base/text.h"
#include <limits.h>
#include <string.h>
#include <unistr.h>

enum {
	MAX_CHARACTERS = 1024,
	/* A byte of text is kept, so the budget must bound their number far more tightly. */
	TEXT_COST = 64,
	LINE_BYTE_COST = 4,
};

/* Bits of tp_flags, which the stable ABI fixes. */
enum { TYPE_IS_BYTES = 1 << 27, TYPE_IS_STRING = 1 << 28 };
/* Bits of a string's state, from its kind on. The kind is the size of a character. */
enum { STRING_KIND = 7, STRING_COMPACT = 8, STRING_ASCII = 16 };

static bool has_type_flag(struct python_reader *reader, uint64_t object, uint64_t flag)
{
	return reader_field(reader, reader_field(reader, object, PY_OBJECT_TYPE), PY_TYPE_FLAGS) &
	       flag;
}

/* By name, since a program that embeds Python may have its own copy of PyCode_Type. */
static bool is_code(struct python_reader *reader, uint64_t object)
{
	uint64_t type = reader_field(reader, object, PY_OBJECT_TYPE);
	char name[sizeof("code")];

	reader_copy(reader, reader_field(reader, type, PY_TYPE_NAME), name, sizeof(name));
	return !memcmp(name, "code", sizeof(name));
}

/* Appends one character as UTF-8, and gives its length. There must be room for 4 bytes. */
static int encode(uint8_t *into, uint32_t character)
{
	/* Python keeps each byte of a path that is not UTF-8 as one of these surrogates. */
	if (character >= 0xdc80 && character <= 0xdcff) {
		*into = character & 0xff;
		return 1;
	}
	int length = character ? u8_uctomb(into, character, 4) : -1;
	return length > 0 ? length : u8_uctomb(into, 0xfffd, 4);
}

/* A new, cleaned string, which ends in "..." if it was cut; or NULL. */
static char *read_string(struct python_reader *reader, uint64_t string)
{
	uint64_t state = reader_field(reader, string, PY_STRING_STATE) >> reader->layout.kind_shift;
	uint64_t length = reader_field(reader, string, PY_STRING_LENGTH);
	uint64_t data = reader_member(reader, string, PY_STRING_DATA);
	size_t width = state & STRING_KIND, count = MIN(length, MAX_CHARACTERS), used = 0;
	uint8_t characters[4 * MAX_CHARACTERS], text[sizeof(characters) + sizeof("...")];

	if (!has_type_flag(reader, string, TYPE_IS_STRING) ||
	    (width != 1 && width != 2 && width != 4))
		return NULL;
	if (!(state & STRING_COMPACT)) /* an instance of a subclass points to its characters */
		reader_copy(reader, data, &data, sizeof(data));
	else if (state & STRING_ASCII)
		data = reader_member(reader, string, PY_STRING_ASCII_DATA);
	if (!reader_copy(reader, data, characters, count * width))
		return NULL;
	for (size_t i = 0; i < count; i++) {
		uint32_t character = 0;

		memcpy(&character, characters + i * width, width);
		used += encode(text + used, character);
	}
	memcpy(text + used, length > count ? "..." : "\0\0\0", sizeof("..."));

	char *clean = text_clean((char *)text);
	reader->budget -= TEXT_COST * (int64_t)strlen(clean);
	return clean;
}

/* A line table, read as far as it is needed. */
struct line_table {
	struct python_reader *reader;
	uint64_t address, left; /* of what has not been copied yet */
	uint8_t bytes[256];
	size_t next, count;
};

/* -1 at the end. */
static int next_byte(struct line_table *table)
{
	if (table->next == table->count) {
		size_t count = MIN(table->left, sizeof(table->bytes));

		if (!count || !reader_copy(table->reader, table->address, table->bytes, count))
			return -1;
		table->reader->budget -= LINE_BYTE_COST * (int64_t)count;
		table->address += count;
		table->left -= count;
		table->count = count;
		table->next = 0;
	}
	return table->bytes[table->next++];
}

/* 3.10 has pairs: a number of bytes, and the change of line before them. */
static int64_t line_from_pairs(struct line_table *table, int64_t line, int64_t offset)
{
	enum { NO_LINE = 0x80 };

	for (int size, change;
	     (size = next_byte(table)) >= 0 && (change = next_byte(table)) >= 0;) {
		line += change == NO_LINE ? 0 : (int8_t)change;
		offset -= size;
		if (offset < 0)
			return change == NO_LINE ? 0 : line;
	}
	return 0;
}

/* Six bits to a byte, the lowest first; the lowest bit of all is the sign. */
static int64_t next_signed(struct line_table *table)
{
	enum { MORE = 0x40 };
	int64_t value = 0;

	for (int shift = 0, byte = MORE; byte & MORE && shift < 36; shift += 6) {
		byte = next_byte(table);
		value |= (int64_t)(byte & (MORE - 1)) << shift;
	}
	return value & 1 ? -(value >> 1) : value >> 1;
}

/*
 * From 3.11, only the first byte of an entry has its top bit set. That byte gives the entry's form
 * and how many instructions it covers. The columns that follow are of no use here.
 */
static int64_t line_from_locations(struct line_table *table, int64_t line, int64_t offset)
{
	enum { FIRST = 0x80, SAME_LINE = 10, NO_COLUMNS = 13, LONG_FORM = 14, NO_LINE = 15 };

	for (int byte; (byte = next_byte(table)) >= 0;) {
		int form = byte >> 3 & 15;

		if (!(byte & FIRST))
			continue;
		if (form == NO_COLUMNS || form == LONG_FORM)
			line += next_signed(table);
		else if (form > SAME_LINE && form != NO_LINE)
			line += form - SAME_LINE;
		offset -= (int64_t)CODE_UNIT * ((byte & 7) + 1);
		if (offset < 0)
			return form == NO_LINE ? 0 : line;
	}
	return 0;
}

/* 0 for an instruction that belongs to no line, as some that the compiler adds do. */
static int read_line(struct python_reader *reader, uint64_t code, int64_t offset)
{
	uint64_t bytes = reader_field(reader, code, PY_CODE_LINES);
	int64_t line = (int32_t)reader_field(reader, code, PY_CODE_FIRST_LINE);
	struct line_table table = {
		.reader = reader,
		.address = reader_member(reader, bytes, PY_BYTES_DATA),
		.left = reader_field(reader, bytes, PY_OBJECT_SIZE),
	};

	if (!has_type_flag(reader, bytes, TYPE_IS_BYTES))
		reader->failed = true;
	else if (offset >= 0 && reader->layout.minor == 10)
		line = line_from_pairs(&table, line, offset);
	else if (offset >= 0)
		line = line_from_locations(&table, line, offset);
	return line > 0 && line <= INT_MAX ? line : 0;
}

static bool has_instruction(struct python_reader *reader, uint64_t code, int64_t offset)
{
	uint64_t units;

	if (offset < 0)
		return offset >= -CODE_UNIT;
	if (reader->layout.minor == 10) {
		uint64_t bytecode = reader_field(reader, code, PY_CODE_BYTECODE);

		units = reader_field(reader, bytecode, PY_OBJECT_SIZE) / CODE_UNIT;
	} else {
		units = reader_field(reader, code, PY_OBJECT_SIZE);
	}
	return offset % CODE_UNIT == 0 && (uint64_t)offset / CODE_UNIT < units;
}

bool code_place(struct python_reader *reader, uint64_t code, int64_t offset,
		struct stack_frame *frame)
{
	reader->failed = false;
	if (!is_code(reader, code) || !has_instruction(reader, code, offset))
		return false;

	int line = read_line(reader, code, offset);
	char *function = read_string(reader, reader_field(reader, code, PY_CODE_NAME));
	char *file = read_string(reader, reader_field(reader, code, PY_CODE_FILE));
	if (reader->failed || !function || !file) {
		free(function);
		free(file);
		return false;
	}
	*frame = (struct stack_frame){ .function = function, .file = file, .line = line };
	return true;
}
