/* What the sandbox runs, without the sandbox; then the check that its result must pass. */
#include "elf/analysis.h"
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int fd = memfd_create("image", 0);
	/* An odd size also offers the file as its own debug file. */
	struct analysis_input input = { fd, { .fds = { fd }, .count = size % 2 } };
	struct analysis analysis = {};

	if (write(fd, data, size) != (ssize_t)size)
		abort();
	analysis_run(&input, &analysis);
	image_is_sound(&analysis.image, fd);
	close(fd);
	return 0;
}
