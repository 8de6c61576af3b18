/* Any bytes, as a process's environment and as its command line. */
#include "proc/launcher.h"
#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = memcpy(xcalloc(size + 1, 1), data, size);

	/* So that the seeds can be plain text. */
	for (size_t i = 0; i < size; i++)
		text[i] = text[i] == '\n' ? '\0' : text[i];

	struct trainer trainer = launcher_parse(text, size).trainer;
	assert(trainer.source ? trainer.rank >= 0 && trainer.rank < trainer.world_size
			      : !trainer.launch);
	launcher_is_command(text, size);
	free(text);
	return 0;
}
