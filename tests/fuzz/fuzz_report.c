/*
 * Any bytes, from the line reader through to both forms of the report. Their first half is the
 * baseline that the whole is compared with.
 */
#include "records/records.h"
#include "views/html/html.h"
#include "views/report.h"
#include <sys/mman.h>
#include <unistd.h>

struct merged {
	struct fleet fleet;
	struct input input;
	struct report report;
};

static bool merge(struct merged *merged, const uint8_t *data, size_t size, const char *job)
{
	int fd = memfd_create("nodes", MFD_CLOEXEC);

	merged->fleet = (struct fleet){ .kind = RUN_OF_TRACE };
	merged->input = fleet_input(&merged->fleet);
	if (pwrite(fd, data, size, 0) != (ssize_t)size)
		abort();
	input_read_fd(&merged->input, fd, "input");
	close(fd);
	input_finish(&merged->input);
	fleet_finish(&merged->fleet, job);
	return !report_make(&merged->report, &merged->fleet) && merged->report.hosts;
}

static void merged_free(struct merged *merged)
{
	report_free(&merged->report);
	fleet_free(&merged->fleet);
	input_free(&merged->input);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct selection selection = { 0 };
	struct comparison comparison = { 0 };
	struct merged whole, half;
	bool has_baseline = merge(&half, data, size / 2, NULL);

	if (merge(&whole, data, size, size % 8 ? NULL : "8812")) {
		char *refusal =
			has_baseline
				? comparison_make(&comparison,
						  (struct compared_run){ &half.report,
									 .fleet = &half.fleet },
						  (struct compared_run){ &whole.report,
									 .fleet = &whole.fleet })
				: NULL;
		const struct comparison *made = has_baseline && !refusal ? &comparison : NULL;

		report_print_text(stdout, &whole.report, made, &whole.input, &selection);
		report_print_json(stdout, &whole.report, made, &whole.input, &selection);
		free(html_of_report(&whole.report, made, &whole.input));
		free(refusal);
	}
	comparison_free(&comparison);
	merged_free(&half);
	merged_free(&whole);
	return 0;
}
