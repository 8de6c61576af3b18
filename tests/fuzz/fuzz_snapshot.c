/* Any bytes, from the line reader through to both forms of every verdict and tree. */
#include "analysis/incidents/incidents.h"
#include "records/records.h"
#include "views/html/html.h"
#include "views/stacks.h"
#include "views/summary.h"
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct fleet fleet = { .kind = RUN_OF_SNAPSHOT };
	struct input input = fleet_input(&fleet);
	finding_list verdicts = { 0 };
	int fd = memfd_create("snapshot", MFD_CLOEXEC);

	if (pwrite(fd, data, size, 0) != (ssize_t)size)
		abort();
	input_read_fd(&input, fd, "input");
	close(fd);
	fleet_input_finish(&input);
	input_report(&input);
	fleet_finish(&fleet, NULL);
	find_verdicts(&fleet, &verdicts);
	vec_for_each (verdict, &verdicts) {
		struct json *record = json_record("verdict");

		print_verdict(stdout, verdict);
		finding_put_json(record, verdict, verdict->hang.wall_ns);
		json_print_record(stdout, record);
	}
	for (unsigned form = 0; form < 4; form++)
		print_stacks(stdout, &fleet, &(struct tree_options){ form & 1, form & 1 },
			     form & 2);
	free(html_of_verdicts(&fleet, &input, &verdicts));
	findings_free(&verdicts);
	fleet_free(&fleet);
	input_free(&input);
	return 0;
}
