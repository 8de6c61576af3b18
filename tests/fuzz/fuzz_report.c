/* Any bytes, from the line reader through to both forms of the report. */
#include "records/records.h"
#include "views/report.h"
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct fleet fleet = { .kind = RUN_OF_TRACE };
	struct input input = fleet_input(&fleet);
	struct selection selection = { 0 };
	struct report report;
	int fd = memfd_create("nodes", MFD_CLOEXEC);

	if (pwrite(fd, data, size, 0) != (ssize_t)size)
		abort();
	input_read_fd(&input, fd, "input");
	close(fd);
	input_finish(&input);
	fleet_finish(&fleet, size % 8 ? NULL : "8812");
	if (!report_make(&report, &fleet) && report.hosts) {
		report_print_text(stdout, &report, &input, &selection);
		report_print_json(stdout, &report, &input, &selection);
	}
	report_free(&report);
	fleet_free(&fleet);
	input_free(&input);
	return 0;
}
