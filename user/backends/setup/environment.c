#include "backends/setup/environment.h"
#include "elf/binary.h"
#include "elf/sandbox.h"
#include "proc/memory.h"
#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
	MAX_VARIABLES = 1 << 15, /* Kubernetes sets several for each service of a namespace */
	NAME_BYTES = 48,	 /* more than any listed name, with its "=" */
	VALUE_BYTES = 1024,
};

#define LOOKUP_NS NS_PER_SEC

void environment_files_add(struct environment_files *files, const struct mapping *mapping)
{
	struct code_mapping code = { mapping->start, mapping->end, mapping->offset,
				     mapping->inode };
	const char *name = basename(mapping->path);

	if (!files->program.inode)
		files->program = code;
	else if (!files->libc.inode && (!strncmp(name, "libc.so.", strlen("libc.so.")) ||
					!strncmp(name, "libc-2.", strlen("libc-2."))))
		files->libc = code;
}

/* ---- Finding `environ` ---- */

struct lookup {
	const struct code_mapping *mappings[2];
	int fds[2];
	size_t count;
};

/* In the sandbox. A program that uses the variable has its own copy, which libc then uses too. */
static void look_up(const void *input, void *result)
{
	const struct lookup *lookup = input;
	uint64_t *address = result;

	for (size_t i = 0; i < lookup->count && !*address; i++) {
		const struct code_mapping *code = lookup->mappings[i];
		struct binary binary;
		uint64_t found = 0;

		if (!binary_open(&binary, lookup->fds[i]))
			found = binary_symbol(&binary, "__environ").address
					?: binary_symbol(&binary, "environ").address;
		if (found)
			*address = found + code->start - code->offset + binary.segment.p_offset -
				   binary.segment.p_vaddr;
		binary_close(&binary);
	}
}

static int open_mapped(pid_t pid, const struct code_mapping *code)
{
	struct stat file;

	return mapped_file_stat(pid, code->start, code->end, &file)
		       ?: mapped_file_open(pid, code->start, code->end, file.st_dev, file.st_ino);
}

static int find_environ(pid_t pid, const struct environment_files *files, uint64_t *address)
{
	struct lookup lookup = { .mappings = { &files->program, &files->libc } };
	int error = 0;

	while (!error && lookup.count < ARRAY_LEN(lookup.fds) &&
	       lookup.mappings[lookup.count]->inode) {
		int fd = open_mapped(pid, lookup.mappings[lookup.count]);

		if (fd < 0)
			error = fd;
		else
			lookup.fds[lookup.count++] = fd;
	}
	*address = 0;
	error = error
			?: sandbox_run(&(struct sandbox_job){ look_up, &lookup, address,
							      sizeof(*address), lookup.fds,
							      lookup.count, now_ns() + LOOKUP_NS });
	for (size_t i = 0; i < lookup.count; i++)
		close(lookup.fds[i]);
	return error ?: *address ? 0 : -ENOENT;
}

/* ---- Reading it ---- */

/* A page at a time, since a string may end just before memory that cannot be read. */
static bool read_string(struct memory *memory, uint64_t address, char *text, size_t size)
{
	const uint64_t page = getpagesize();
	size_t have = 0;

	memset(text, 0, size);
	while (have < size - 1 && !memchr(text, '\0', have)) {
		size_t length = MIN(size - 1 - have, page - (address + have) % page);

		if (!memory_read(memory, address + have, text + have, length))
			return false;
		have += length;
	}
	return true;
}

/* Of two with one name, getenv() gives the first. */
static bool read_variable(struct memory *memory, uint64_t address, struct settings *settings)
{
	char text[VALUE_BYTES];
	bool is_read = read_string(memory, address, text, NAME_BYTES);
	size_t length = strcspn(text, "=");
	bool has_value = text[length];

	text[length] = '\0';
	enum setting setting = has_value ? setting_named(text) : SETTING_COUNT;
	if (is_read && setting >= FIRST_VARIABLE && setting < SETTING_COUNT &&
	    !settings->values[setting]) {
		is_read = read_string(memory, address + length + 1, text, sizeof(text));
		settings_put(settings, setting, text);
	}
	explicit_bzero(text, sizeof(text));
	return is_read;
}

static int read_variables(struct memory *memory, uint64_t environ_at, struct settings *settings)
{
	uint64_t array, again, entry;

	if (!memory_read(memory, environ_at, &array, sizeof(array)))
		return memory->error ?: -EFAULT;
	for (size_t i = 0; i < MAX_VARIABLES; i++) {
		if (!memory_read(memory, array + i * sizeof(entry), &entry, sizeof(entry)) ||
		    (entry && !read_variable(memory, entry, settings)))
			return memory->error ?: -EFAULT;
		if (entry)
			continue;
		/* setenv() may have moved the array meanwhile. */
		memory_read(memory, environ_at, &again, sizeof(again));
		return again == array ? 0 : -EAGAIN;
	}
	return -E2BIG;
}

int environment_read_live(pid_t pid, const struct environment_files *files,
			  struct settings *settings)
{
	struct memory memory = { .pid = pid };
	uint64_t address;
	int error =
		find_environ(pid, files, &address) ?: read_variables(&memory, address, settings);

	memory_close(&memory);
	settings->has_variables = !error;
	for (enum setting i = FIRST_VARIABLE; error && i < SETTING_COUNT; i++) {
		free(settings->values[i]);
		settings->values[i] = NULL;
	}
	return error;
}
