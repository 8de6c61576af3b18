/* Separate debug files: where to look for them, and whether one belongs to a library. */
#pragma once
#include "elf/binary.h"
#include "elf/image.h"

enum { MAX_DEBUG_FILES = 6 };

struct debug_files {
	int fds[MAX_DEBUG_FILES];
	size_t count;
};

/* In the sandbox. */
void debug_reference_read(Elf *elf, struct debug_reference *reference);
/* In the sandbox: makes it the binary's debug file, if it belongs to it. */
bool debug_file_adopt(struct binary *binary, int fd);

/*
 * Outside it: opens the candidates, the user's first, and gives up on them after two seconds.
 * Neither the reference nor anything under the root is trusted.
 */
void debug_files_open(const struct image_request *request, const struct debug_reference *reference,
		      struct debug_files *files);
void debug_files_close(struct debug_files *files);
