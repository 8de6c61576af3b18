#include "base/text.h"
#include "records/input.h"
#include "unit.h"
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define RECORD(n) "{\"schema\":1,\"type\":\"t\",\"n\":" #n "}"

static int64_t sum;

static const char *add_up(UNUSED void *context, const struct record *record)
{
	if (strcmp(record->type, "t") != 0)
		return "not a t";
	sum += value_member(record->object, "n")->integer;
	return NULL;
}

static struct input read_bytes(const char *text, size_t length, int expected)
{
	struct input input = { .on_record = add_up };
	int fd = memfd_create("input", 0);

	assert_int_equal(pwrite(fd, text, length, 0), length);
	sum = 0;
	assert_int_equal(input_read_fd(&input, fd, "in"), expected);
	input_finish(&input);
	close(fd);
	return input;
}

static struct input read_text(const char *text)
{
	return read_bytes(text, strlen(text), 0);
}

static void prefixes_and_line_ends_change_nothing(UNUSED void **state)
{
	static const char *const texts[] = {
		RECORD(1) "\n" RECORD(2) "\n",
		RECORD(1) "\n" RECORD(2),
		"\xef\xbb\xbf" RECORD(1) "\r\n\r\n  \t\r\n" RECORD(2) "\r\n",
		"\xef\xbb\xbf\n" RECORD(1) "\r" RECORD(2) "\r",
		" 0: " RECORD(1) "\n12: " RECORD(2) "\n",
		"n{1}: " RECORD(1) "\n\033[34mn2: \033[0m" RECORD(2) "\n",
		"[pod/a/b] 2026-01-01T00:00:00.1Z " RECORD(1) "\n" RECORD(2) "\n",
		RECORD(1) "n2: " RECORD(2) "\n\n",
		"n1: { \"n\": 3, \"schema\": 1, \"type\": \"t\" }\n",
	};

	for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
		struct input input = read_text(texts[i]);

		assert_int_equal(sum, 3);
		assert_int_equal(input.damaged + input.other_lines + input.failed.len, 0);
		input_free(&input);
	}
}

static void a_bad_record_costs_only_itself(UNUSED void **state)
{
	struct input input =
		read_text("Welcome\n"
			  "n1: {\"schema\":1,\"type\":\"t\",\"n\n"
			  "n1: {\"schema\":1,\"tyn2: " RECORD(
				  4) "\n"
				     "{\"schema\":2,\"type\":\"t\",\"n\":8}\n"
				     "{\"schema\":1,\"type\":\"u\",\"n\":16}\n" RECORD(1));

	assert_int_equal(sum, 5);
	assert_int_equal(input.records, 2);
	assert_int_equal(input.damaged, 4);
	assert_string_equal(input.first_damaged, "in:2: it is cut short or damaged");
	assert_int_equal(input.other_lines, 1);
	assert_string_equal(input.first_other, "in:1: Welcome");
	input_free(&input);
}

static void a_huge_line_is_skipped(UNUSED void **state)
{
	char *text = xasprintf(RECORD(1) "\n%*s" RECORD(4) "\n" RECORD(2) "\n", 3 << 20, "x");
	struct input input = read_text(text);

	assert_int_equal(sum, 3);
	assert_int_equal(input.damaged, 1);
	input_free(&input);
	free(text);
}

static void error_lines_name_their_hosts(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "pdsh@login: n3: ssh exited with exit code 255", "n3" },
		{ "n3: ssh: connect to host n3 port 22: No route to host", "n3" },
		{ "clush: n3: exited with exit code 255", "n3" },
		{ "clush: n3: command timeout", "n3" },
		{ "srun: error: n3: task 2: Exited with exit code 1", "n3" },
		{ "srun: error: Task launch for StepId=8.1 failed on node n3: Socket timed out",
		  "n3" },
		{ "srun: error: Node failure on n3", "n3" },
		{ "Error from server (NotFound): pods \"w-3\" not found", "w-3" },
		{ "n3: bash: line 1: ncclbpf: command not found", "n3" },
		{ "n3: sudo: a password is required", "n3" },
		{ "[pod/w-3/main] ncclbpf: snapshot: not root", "w-3" },
		{ "n3: ncclbpf: snapshot: not root\npdsh@a: n3: ssh exited with exit code 1",
		  "n3" },
		{ "n3: ncclbpf: warning: pid 7 could not be read", NULL },
		{ "srun: job 8 queued and waiting for resources", NULL },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		struct input input = read_text(cases[i][0]);

		assert_int_equal(input.failed.len, cases[i][1] != NULL);
		assert_int_equal(input.other_lines, cases[i][1] == NULL);
		vec_for_each (failure, &input.failed)
			assert_string_equal(failure->host, cases[i][1]);
		input_free(&input);
	}
}

static void a_set_of_hosts_names_each(UNUSED void **state)
{
	static const char *const hosts[] = { "gpu7", "n08-ib", "n09-ib", "n10-ib", "n12-ib" };
	struct input input = read_text("clush: n[08-10,12]-ib,gpu7 (5): exited with exit code 255");

	assert_int_equal(input.failed.len, ARRAY_LEN(hosts));
	for (size_t i = 0; i < ARRAY_LEN(hosts); i++) {
		assert_string_equal(input.failed.items[i].host, hosts[i]);
		assert_true(input.failed.items[i].is_unreachable);
	}
	input_free(&input);
}

static void what_is_not_our_text_is_refused(UNUSED void **state)
{
	struct input input = read_bytes("\xff\xfe{\0", 4, -EINVAL);

	input_free(&input);
	input = read_bytes("\x28\xb5\x2f\xfd", 4, -EINVAL);
	assert_int_equal(input_read(&input, "/dev/zero"), -EINVAL);
	assert_int_equal(input_read(&input, "/nonexistent"), -ENOENT);
	input_free(&input);
}

static void a_folder_does_not_lead_into_the_kernels_files(UNUSED void **state)
{
	char folder[] = "/tmp/ncclbpf-input-XXXXXX";
	struct input input = read_text("");

	assert_non_null(mkdtemp(folder));

	struct label link = text_label("%s/link", folder);
	assert_int_equal(symlink("/proc/self/status", link.text), 0);
	assert_int_equal(input_read(&input, folder), 0);
	assert_int_equal(input.other_lines, 0);
	assert_int_equal(input_read(&input, link.text), 0);
	assert_int_not_equal(input.other_lines, 0);
	unlink(link.text);
	rmdir(folder);
	input_free(&input);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(prefixes_and_line_ends_change_nothing),
		cmocka_unit_test(a_bad_record_costs_only_itself),
		cmocka_unit_test(a_huge_line_is_skipped),
		cmocka_unit_test(error_lines_name_their_hosts),
		cmocka_unit_test(a_set_of_hosts_names_each),
		cmocka_unit_test(what_is_not_our_text_is_refused),
		cmocka_unit_test(a_folder_does_not_lead_into_the_kernels_files),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
