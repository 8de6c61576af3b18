/* What crosses the sandbox's wall when addresses of one file are named, and the code inside it. */
#pragma once
#include "elf/binary.h"

enum { MAX_SYMBOLIZED = 256, SYMBOLIZED_TEXT = 256 };

struct symbolizer_input {
	int fd;				    /* or -1 for the vDSO */
	uint64_t addresses[MAX_SYMBOLIZED]; /* rising */
	size_t count;
};

/* A text is empty if the file does not have it. */
struct symbolized {
	char function[SYMBOLIZED_TEXT], file[SYMBOLIZED_TEXT];
	int32_t line;
};

/* `output` has one for each address, all zeros. It frees little, as the child ends with it. */
void symbolize(const struct symbolizer_input *input, struct symbolized *output);

/* A symbol as people write it: "c10d::TCPStore::doWait", without arguments, version or clone. */
void symbol_for_people(const char *symbol, char *name, size_t size);

/* One kernel gives every process the same vDSO, so ours stands for theirs. NULL if there is none.
 */
Elf *vdso_open(void);
