/* Any bytes, from the line reader through to both forms of every verdict. */
#include "analysis/hang/hang.h"
#include "records/input.h"
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cluster cluster = { 0 };
	struct input input = { .on_record = cluster_add, .context = &cluster };
	verdict_list verdicts = { 0 };
	int fd = memfd_create("snapshot", MFD_CLOEXEC);

	if (pwrite(fd, data, size, 0) != (ssize_t)size)
		abort();
	input_read_fd(&input, fd, "input");
	close(fd);
	input_report(&input);
	cluster_link(&cluster);
	verdicts_find(&cluster, &verdicts);
	vec_for_each (verdict, &verdicts) {
		verdict_print(stdout, verdict);
		json_print_record(stdout, verdict_json(verdict));
	}
	verdicts_free(&verdicts);
	cluster_free(&cluster);
	input_free(&input);
	return 0;
}
