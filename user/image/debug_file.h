/* Separate debug files: where to look for them, and whether one belongs to a library. */
#pragma once
#include "image/binary.h"
#include "image/image.h"

enum { MAX_DEBUG_FILES = 6 };

/* What a library says about its debug file. */
struct debug_reference {
	uint8_t build_id[32];
	uint8_t build_id_size;
	char link[128]; /* a file name, or "" */
	uint32_t link_crc;
};

struct debug_files {
	int fds[MAX_DEBUG_FILES];
	size_t count;
};

/* In the sandbox. */
void debug_reference_read(Elf *elf, struct debug_reference *reference);
/* In the sandbox: makes it the binary's debug file, if it belongs to it. */
bool debug_file_adopt(struct binary *binary, int fd);

/*
 * Outside it: opens the candidates, the user's first, and gives up on them at the deadline.
 * Neither the reference nor anything under the root is trusted.
 */
void debug_files_open(const struct image_request *request, const struct debug_reference *reference,
		      uint64_t deadline_ns, struct debug_files *files);
void debug_files_close(struct debug_files *files);
