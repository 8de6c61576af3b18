/* Prints what the witnesses in one of NVIDIA's own files show, for clues.py: `testimony FILE`. */
#include "backends/nccl/witnesses.h"
#include "base/log.h"
#include <fcntl.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	struct binary binary;
	struct testimony testimony;

	if (argc != 2)
		usage_error("usage: testimony FILE");
	if (binary_open(&binary, open(argv[1], O_RDONLY))) {
		log_error("read %s: it is missing or no library", argv[1]);
		return EXIT_ERROR;
	}
	testimony_read(&binary, binary_text(&binary), &testimony);
	vec_for_each (function, &testimony.functions)
		printf("%s %zu %zu\n", function->name, function->first_use, function->uses);
	putchar('\n');
	vec_for_each (use, &testimony.uses)
		printf("%d %u %u %u\n", use->kind, use->base, use->number, use->size);
	putchar('\n');
	vec_for_each (sighting, &testimony.sightings)
		printf("%u %u %u %u %d\n", sighting->key, sighting->use, sighting->function,
		       sighting->trait, sighting->kind);
	testimony_free(&testimony);
	binary_close(&binary);
	return fflush(stdout) != 0;
}
