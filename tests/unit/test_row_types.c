/* A descriptor alone must carry a new kind of row through every view, though it has no process. */
#include "records/records.h"
#include "unit.h"
#include "views/prometheus/metrics.h"
#include "views/report.h"
#include "views/summary.h"
#include <sys/mman.h>
#include <unistd.h>

static const struct row_type port_rows = {
	.stored_name = "port",
	.subject = SUBJECT_PORT,
	.tags = { { "port", .form = TAG_NAME }, { "lane", .form = TAG_NUMBER } },
	.counters =
		(const struct counter[]){ { "port.bytes", &port_rows, UNIT_BYTES, SOURCE_TRACER,
					    .of = BIT(BYTES), .usual = true, .meaning = "sent" },
					  { 0 } },
	.metrics =
		(const struct metric_group[]){
			{ "ports",
			  .metrics = (const struct metric[]){ { "port_bytes_total", TOTAL_BYTES,
								.help = "Sent." },
							      { 0 } } },
			{ 0 } },
	.if_absent = "there is no port",
};

static const struct row_type host_rows = {
	.stored_name = "host",
	.subject = SUBJECT_HOST,
	.counters =
		(const struct counter[]){ { "host.faults", &host_rows, UNIT_COUNT, SOURCE_TRACER,
					    .of = BIT(COUNT), .usual = true, .meaning = "faults" },
					  { 0 } },
	.metrics =
		(const struct metric_group[]){
			{ "host",
			  .metrics = (const struct metric[]){ { "host_faults_total", TOTAL_COUNT,
								.help = "Faults." },
							      { 0 } } },
			{ 0 } },
	.if_absent = "there is no such count",
};

static const struct library_type fabric_library = {
	"fabric", .rows = (const struct row_type *const[]){ &port_rows, &host_rows, NULL }
};

/* With this defined, the linker leaves out user/backends/table.c. */
const struct library_type *const library_types[] = { &fabric_library, NULL };

/* One traced process, its host and two ports. Every total grows by the second. */
static struct reading read_at(uint64_t second, bool with_ports)
{
	struct reading reading = { .elapsed_ns = second * NS_PER_SEC, .uprobes = "perf-event" };
	struct row library = row_new(&library_rows), host = row_new(&host_rows);

	library.id = library.parent = 1;
	library.who.pid = 7;
	library.library = library_get(&fabric_library, "1.0", 0);
	reading_add_row(&reading, &library);
	host.id = 2;
	host.seen[TOTAL_COUNT] = 3 * second;
	reading_add_row(&reading, &host);
	for (int i = 0; with_ports && i < 2; i++) {
		struct row port = row_new(&port_rows);

		port.id = 3 + i;
		snprintf(port.name, sizeof(port.name), "mlx5_%d", i);
		port.tags[1] = 1;
		port.seen[TOTAL_BYTES] = (100 + i) * second;
		reading_add_row(&reading, &port);
	}
	reading_finish(&reading);
	return reading;
}

static char *printed;
static size_t printed_size;

static FILE *capture(void)
{
	free(printed);
	return open_memstream(&printed, &printed_size);
}

/* The one line of what was printed that has this text. */
static const char *line_with(const char *text)
{
	static char line[MAX_RECORD_BYTES];
	const char *start = strstr(printed, text);

	if (!start || strstr(start + 1, text)) {
		fail_msg("'%s' is not there once in:\n%s", text, printed);
		return "";
	}
	while (start > printed && start[-1] != '\n')
		start--;
	snprintf(line, sizeof(line), "%.*s", (int)strcspn(start, "\n"), start);
	return line;
}

static void expect_line(const char *text, const char *also)
{
	const char *line = line_with(text);

	if (!strstr(line, also) || strstr(line, "pid") || strstr(line, "library"))
		fail_msg("'%s' lacks '%s', or names a process", line, also);
}

static void print(const struct format *format, struct reading reading)
{
	struct figure_options options = { .per_thread = true, .brief = format == &text_format };
	struct figures figures;
	struct summary summary = { capture(), &reading, &figures, .separator = "," };

	figures_make(&figures, &reading, &options);
	format->figures(&summary);
	format->conclusion(&summary, &(finding_list){ 0 });
	fclose(summary.stream);
	figures_free(&figures);
	reading_free(&reading);
}

static void each_format_has_their_counters(UNUSED void **state)
{
	assert_ptr_equal(counter_named("port.bytes"), port_rows.counters);
	print(&json_format, read_at(2, true));
	expect_line("\"port\":\"mlx5_1\",\"lane\":1,\"name\":\"port.bytes\"", "\"value\":202,");
	expect_line("\"name\":\"host.faults\"", "\"value\":6,");
	print(&csv_format, read_at(2, true));
	expect_line("mlx5_1", "202,");
	print(&text_format, read_at(2, true));
	expect_line("mlx5_1", "202 ");
	expect_line("host.faults", "6 ");
}

static void a_host_without_ports_gives_the_reason_and_no_zero(UNUSED void **state)
{
	print(&json_format, read_at(2, false));
	expect_line("port.bytes", "\"value\":null");
	expect_line("port.bytes", port_rows.if_absent);
}

static void their_stored_totals_read_back(UNUSED void **state)
{
	struct fleet fleet = { .kind = RUN_OF_TRACE };
	struct input input = fleet_input(&fleet);
	struct report report;
	int fd = memfd_create("stored", 0);

	print(&json_format, read_at(2, true));
	assert_int_equal(pwrite(fd, printed, printed_size, 0), printed_size);
	assert_int_equal(input_read_fd(&input, fd, "stored"), 0);
	close(fd);
	input_finish(&input);
	fleet_finish(&fleet, NULL);
	assert_int_equal(input.damaged, 0);
	assert_int_equal(report_make(&report, &fleet), 0);
	assert_int_equal(report.processes, 1);

	FILE *stream = capture();
	report_print_json(stream, &report, NULL, &input, &(struct selection){ 0 });
	fclose(stream);
	expect_line("\"port\":\"mlx5_0\",\"lane\":1", "\"value\":200,");
	expect_line("\"port\":\"mlx5_1\",\"lane\":1", "\"value\":202,");
	expect_line("host.faults", "\"value\":6,");
	report_free(&report);
	fleet_free(&fleet);
	input_free(&input);
}

static void export(struct series_table *table, struct reading reading)
{
	FILE *stream = capture();

	series_update(table, &reading);
	metrics_print(stream, &(struct exposition){ table, .unwritten = NOT_KNOWN });
	fclose(stream);
}

static void their_metrics_have_no_pid_and_last_as_long_as_the_subject(UNUSED void **state)
{
	struct series_table table = { .keep_ns = 10 * NS_PER_SEC };

	export(&table, read_at(1, true));
	export(&table, read_at(100, true));
	expect_line("mlx5_1", "ncclbpf_port_bytes_total{port=\"mlx5_1\",lane=\"1\"} 10100");
	expect_line("ncclbpf_host_faults_total{", "{} 300");
	export(&table, read_at(111, false));
	assert_null(strstr(printed, "mlx5"));
	expect_line("ncclbpf_host_faults_total{", "{} 333");
	series_table_free(&table);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_format_has_their_counters),
		cmocka_unit_test(a_host_without_ports_gives_the_reason_and_no_zero),
		cmocka_unit_test(their_stored_totals_read_back),
		cmocka_unit_test(their_metrics_have_no_pid_and_last_as_long_as_the_subject),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
