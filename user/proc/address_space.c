#include "proc/address_space.h"
#include "base/text.h"
#include "proc/maps.h"
#include <errno.h>
#include <string.h>

enum { MAX_CODE_RANGES = 8192, MAX_DATA_RANGES = 1 << 20 };

static void add_code(struct address_space *space, const struct mapping *mapping)
{
	struct code_range *last = space->code.len ? &space->code.items[space->code.len - 1] : NULL;
	const char *slash = strrchr(mapping->path, '/');

	if (last && last->inode == mapping->inode && last->end == mapping->start &&
	    last->start - last->offset == mapping->start - mapping->offset) {
		last->end = mapping->end;
		return;
	}
	*vec_push(&space->code) = (struct code_range){
		.start = mapping->start,
		.end = mapping->end,
		.first_end = mapping->end,
		.offset = mapping->offset,
		.inode = mapping->inode,
		.name = text_clean(slash ? slash + 1 : mapping->path),
	};
}

int address_space_read(struct address_space *space, pid_t pid)
{
	struct mapping mapping;
	struct maps maps;
	int error = maps_open(&maps, pid);

	*space = (struct address_space){ .pid = pid };
	while (!error && maps_next(&maps, &mapping)) {
		if (mapping_is_code(&mapping) || !strcmp(mapping.path, "[vdso]"))
			add_code(space, &mapping);
		else if (mapping.writable && !mapping.shared && !mapping.inode)
			*vec_push(&space->data) = (struct data_range){ mapping.start, mapping.end };
		if (space->code.len > MAX_CODE_RANGES || space->data.len > MAX_DATA_RANGES)
			error = -E2BIG;
	}
	maps_close(&maps);
	return error ?: space->code.len ? 0 : -ESRCH;
}

void address_space_free(struct address_space *space)
{
	vec_for_each (code, &space->code)
		free(code->name);
	vec_free(&space->code);
	vec_free(&space->data);
}

static int compare_code(const void *key, const void *item)
{
	const struct code_range *code = item;
	uint64_t address = *(const uint64_t *)key;

	return address < code->start ? -1 : address >= code->end;
}

static int compare_data(const void *key, const void *item)
{
	const struct data_range *data = item;
	uint64_t address = *(const uint64_t *)key;

	return address < data->start ? -1 : address >= data->end;
}

const struct code_range *code_range_at(const struct address_space *space, uint64_t address)
{
	return vec_search(&space->code, &address, compare_code);
}

const struct data_range *data_range_at(const struct address_space *space, uint64_t address)
{
	return vec_search(&space->data, &address, compare_data);
}

int code_range_open(const struct address_space *space, const struct code_range *code)
{
	struct stat file;
	int error = mapped_file_stat(space->pid, code->start, code->first_end, &file);

	return error
		       ?: mapped_file_open(space->pid, code->start, code->first_end, file.st_dev,
					   file.st_ino);
}
