/* What crosses the sandbox's wall, and the code on either side of it. */
#pragma once
#include "elf/debug_file.h"

struct analysis_input {
	int fd;
	struct debug_files debug;
};

struct analysis {
	uint8_t damaged; /* not bool: what comes back may hold any bits */

	struct image image;
};

/* Inside. `analysis` starts as all zeros. */
void analysis_run(const struct analysis_input *input, struct analysis *analysis);

/* Outside: whether an image is safe to act on, given the file that it claims to describe. */
bool image_is_sound(const struct image *image, int fd);
