/* The wall between the tracer and the files that it parses, and the check on what crosses it. */
#include "backends/nccl/fields.h"
#include "base/file.h"
#include "base/task.h"
#include "elf/analysis.h"
#include "elf/plan.h"
#include "elf/sandbox.h"
#include "unit.h"
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

enum { ATTEMPTS = 8 };

static int run(void (*work)(const void *, void *), const int *fd, int results[ATTEMPTS],
	       uint64_t limit_ns)
{
	return sandbox_run(&(struct sandbox_job){ work, fd, results, ATTEMPTS * sizeof(*results),
						  fd, fd != NULL, now_ns() + limit_ns });
}

static int error_of(long result)
{
	return result < 0 ? errno : 0;
}

/* The input is a descriptor that stays open, the parent's id, and a descriptor that does not. */
static void try_everything(const void *input, void *output)
{
	const int *given = input;
	int *errors = output;
	char byte;

	errors[0] = error_of(pread(given[0], &byte, 1, 0));
	errors[1] = error_of(pread(given[2], &byte, 1, 0));
	errors[2] = error_of(write(STDERR_FILENO, "", 0));
	errors[3] = error_of(open("/dev/null", O_RDONLY));
	errors[4] = error_of(socket(AF_UNIX, SOCK_STREAM, 0));
	errors[5] = error_of(kill(given[1], 0));
	errors[6] = error_of(fork());
	void *volatile memory = malloc((size_t)2 << 30);
	errors[7] = memory ? 0 : errno;
	free(memory);
}

static void allows_only_reading_what_was_given(UNUSED void **state)
{
	int given[] = { open("/dev/zero", O_RDONLY), getpid(), open("/dev/zero", O_RDONLY) };
	int expected[ATTEMPTS] = { 0, EBADF, EBADF, EPERM, EPERM, EPERM, EPERM, ENOMEM };
	int errors[ATTEMPTS] = {};

	assert_int_equal(run(try_everything, given, errors, 60 * NS_PER_SEC), 0);
	assert_memory_equal(errors, expected, sizeof(errors));
	close(given[0]);
	close(given[2]);
}

enum { PAGE_KINDS = 4 };

/* mprotect() fails with ENOMEM where nothing is mapped. */
static void write_to_pages(const void *input, void *output)
{
	char *const *pages = input;
	int *errors = output;

	for (int i = 0; i < PAGE_KINDS; i++) {
		errors[i] = error_of(mprotect(pages[i], 1, PROT_READ | PROT_WRITE));
		if (!errors[i])
			*pages[i] = 1;
	}
}

/* The tracer's BPF maps and rings are such mappings. */
static void has_none_of_the_parents_shared_mappings(UNUSED void **state)
{
	int file = memfd_create("a name with blanks", 0);
	int expected[PAGE_KINDS] = { ENOMEM, ENOMEM, ENOMEM, 0 }, errors[PAGE_KINDS] = {};
	char *pages[PAGE_KINDS] = {
		mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
		mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0),
		mmap(NULL, 1, PROT_READ, MAP_SHARED, file, 0),
		mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
	};

	assert_int_equal(ftruncate(file, 1), 0);
	assert_int_equal(
		sandbox_run(&(struct sandbox_job){ write_to_pages, pages, errors, sizeof(errors),
						   .deadline_ns = now_ns() + 60 * NS_PER_SEC }),
		0);
	assert_memory_equal(errors, expected, sizeof(errors));
	for (int i = 0; i < PAGE_KINDS; i++) {
		assert_int_equal(*pages[i], 0);
		munmap(pages[i], 1);
	}
	close(file);
}

static void crash(UNUSED const void *input, UNUSED void *output)
{
	__builtin_trap();
}

static void spin(UNUSED const void *input, UNUSED void *output)
{
	for (;;)
		continue;
}

/* Nobody reads the pipe, so this stops, without using the processor, once that is full. */
static void block(const void *fd, void *output)
{
	while (write(*(const int *)fd, output, 1) == 1)
		continue;
}

static void survives_a_crash_a_loop_and_a_block(UNUSED void **state)
{
	int results[ATTEMPTS], ends[2];

	assert_int_equal(pipe(ends), 0);
	assert_int_equal(run(crash, NULL, results, 60 * NS_PER_SEC), -ECHILD);
	assert_int_equal(run(spin, NULL, results, 100 * NS_PER_MS), -ETIMEDOUT);
	assert_int_equal(run(block, &ends[1], results, 100 * NS_PER_MS), -ETIMEDOUT);

	/* The end of the pipe shows that the child is gone. */
	close(ends[1]);
	while (read(ends[0], results, sizeof(results)) > 0)
		continue;
	close(ends[0]);
}

struct watched {
	int ends[2];
	pid_t thread;
};

static void run_blocked(void *data)
{
	struct watched *watched = data;
	int results[ATTEMPTS];

	watched->thread = gettid();
	run(block, &watched->ends[1], results, 60 * NS_PER_SEC);
}

static void has_no_privileges(UNUSED void **state)
{
	struct watched watched;
	char text[8192];

	assert_int_equal(pipe(watched.ends), 0);
	struct task *task = task_start(run_blocked, NULL, &watched);
	assert_int_equal(read(watched.ends[0], text, 1), 1);
	assert_true(file_read(text, sizeof(text), "/proc/self/task/%d/children", watched.thread) >
		    0);
	assert_true(file_read(text, sizeof(text), "/proc/%ld/status", strtol(text, NULL, 10)) > 0);

	assert_int_equal(strtol(file_value(text, "Uid:"), NULL, 10), getuid() ?: 65534);
	assert_int_equal(strtoull(file_value(text, "CapPrm:"), NULL, 16), 0);
	assert_int_equal(strtol(file_value(text, "NoNewPrivs:"), NULL, 10), 1);
	close(watched.ends[0]);
	assert_true(task_wait(task, now_ns() + 90 * NS_PER_SEC));
	task_release(task);
	close(watched.ends[1]);
}

#define assert_refused(change)                            \
	do {                                              \
		struct image image = sound;               \
		(change);                                 \
		assert_false(image_is_sound(&image, fd)); \
	} while (0)

static void refuses_what_a_subverted_child_might_send(UNUSED void **state)
{
	int fd = open("/proc/self/exe", O_RDONLY);
	struct binary binary;

	assert_int_equal(binary_open(&binary, fd), 0);
	const GElf_Phdr *text = &binary.segment;
	struct image sound = {
		.backend = 1,
		.text_offset = text->p_offset,
		.text_address = text->p_vaddr,
		.site_count = EDGE_COUNT + 1,
		.globals = { elf_section(binary.elf, ".data").address },
		.layout.fields = { [FIELD_COMM] = { 0, 16 }, [FIELD_COMM_RANK] = { 12, 4 } },
	};
	for (int i = 0; i <= EDGE_COUNT; i++)
		sound.sites[i] = (struct probe_site){ text->p_offset + i, text->p_vaddr + i,
						      i < EDGE_COUNT ? SITE_EDGE : SITE_COLLECTIVE,
						      i, true };
	assert_true(image_is_sound(&sound, fd));

	assert_refused(image.backend = backend_count + 1);
	assert_refused(image.backend = 0);
	assert_refused(image.site_count = MAX_SITES + 1);
	assert_refused(image.site_count = EDGE_COUNT - 1);
	assert_refused(image.text_address++);
	assert_refused(image.text_size = text->p_filesz + 1);
	assert_refused(image.sites[0].address++);
	assert_refused((image.sites[0].address += text->p_filesz,
			image.sites[0].offset += text->p_filesz));
	assert_refused((image.sites[0].address--, image.sites[0].offset--));
	assert_refused(image.sites[EDGE_COUNT] = image.sites[0]);
	assert_refused(image.sites[EDGE_COUNT].role = SITE_ROLE_COUNT);
	assert_refused(image.sites[EDGE_COUNT].detail = COLLECTIVE_COUNT);
	assert_refused(image.globals[0] = text->p_vaddr + 1);
	assert_refused(image.layout.fields[FIELD_COMM_RANK].offset++);
	assert_refused(image.layout.fields[FIELD_COMM_RANK].offset = UINT32_MAX);
	assert_refused(image.version[0] = '\033');
	assert_refused(memset(image.no_edges, 'x', sizeof(image.no_edges)));
	binary_close(&binary);
	close(fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(allows_only_reading_what_was_given),
		cmocka_unit_test(has_none_of_the_parents_shared_mappings),
		cmocka_unit_test(survives_a_crash_a_loop_and_a_block),
		cmocka_unit_test(has_no_privileges),
		cmocka_unit_test(refuses_what_a_subverted_child_might_send),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
