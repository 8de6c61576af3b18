/* What the recorder removes from its folder to make room. */
#include "recorder/folder.h"
#include "unit.h"
#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define KB UINT64_C(1000)

static const struct store_limits limits = { 2000 * KB, 3600 * NS_PER_SEC };
static char path[sizeof("/tmp/ncclbpf-folder-XXXXXX")];
static int folder;
static time_t clock_s;

static int make_folder(UNUSED void **state)
{
	memcpy(path, "/tmp/ncclbpf-folder-XXXXXX", sizeof(path));
	folder = open(mkdtemp(path), O_RDONLY | O_DIRECTORY);
	clock_s = wall_ns() / NS_PER_SEC - 3000;
	return folder < 0;
}

/* Gives the size of all that is there. */
static uint64_t visit(bool removes)
{
	DIR *listing = opendir(path);
	uint64_t bytes = 0;
	struct stat file;

	for (const struct dirent *entry; (entry = readdir(listing));) {
		if (entry->d_type == DT_DIR || fstatat(folder, entry->d_name, &file, 0))
			continue;
		bytes += file.st_size;
		if (removes)
			unlinkat(folder, entry->d_name, 0);
	}
	closedir(listing);
	return bytes;
}

static int remove_folder(UNUSED void **state)
{
	visit(true);
	close(folder);
	return rmdir(path);
}

static void create(const char *name, uint64_t size)
{
	int fd = openat(folder, name, O_WRONLY | O_CREAT, 0600);
	struct timespec when = { ++clock_s, 0 };

	assert_int_equal(ftruncate(fd, size), 0);
	futimens(fd, (struct timespec[]){ when, when });
	close(fd);
}

static struct phrase name_of(struct file_name name)
{
	return phrase("%s.jsonl", file_name_text(&name).text);
}

static bool put(struct file_name name, uint64_t size)
{
	bool fits = folder_make_room(folder, &limits, &name, size);

	if (fits)
		create(name_of(name).text, size);
	assert_true(visit(false) <= limits.bytes);
	return fits;
}

static bool has(struct file_name name)
{
	return !faccessat(folder, name_of(name).text, F_OK, 0);
}

#define NAME(owner, job, incident, snapshot) \
	((struct file_name){ 0, owner, job, incident, snapshot })

static void a_job_pushes_out_only_its_own(UNUSED void **state)
{
	put(NAME(1, 1, 1, 1), 300 * KB);
	put(NAME(1, 1, 2, 1), 300 * KB);
	for (uint64_t incident = 10; incident < 40; incident++)
		put(NAME(1, 2, incident, 1), 200 * KB);
	assert_true(has(NAME(1, 1, 1, 1)) && has(NAME(1, 1, 2, 1)));
	assert_true(has(NAME(1, 2, 39, 1)) && !has(NAME(1, 2, 10, 1)));
}

static void forged_ids_push_out_only_their_users(UNUSED void **state)
{
	put(NAME(1, 1, 1, 1), 300 * KB);
	for (uint32_t job = 10; job < 40; job++)
		put(NAME(2, job, job, 1), 200 * KB);
	assert_true(has(NAME(1, 1, 1, 1)) && has(NAME(2, 39, 39, 1)));
}

static void an_incident_keeps_its_first_and_its_latest(UNUSED void **state)
{
	for (uint32_t snapshot = 1; snapshot <= 12; snapshot++) {
		assert_true(put(NAME(1, 1, 1, snapshot), 200 * KB));
		put(NAME(1, 1, 1, 0), 30 * KB);
		assert_true(visit(false) <= MAX_INCIDENT_BYTES);
	}
	assert_true(has(NAME(1, 1, 1, 1)) && has(NAME(1, 1, 1, 12)) && has(NAME(1, 1, 1, 0)));
	assert_false(put(NAME(1, 1, 1, 13), 800 * KB));
}

static void age_takes_whole_incidents_and_no_other_files(UNUSED void **state)
{
	clock_s -= 1000;
	create("notes.jsonl", KB);
	create(name_of(NAME(1, 1, 1, 1)).text, KB);
	create(name_of(NAME(1, 1, 2, 1)).text, KB);
	clock_s += 1000;
	create(name_of(NAME(1, 1, 2, 0)).text, KB);
	folder_make_room(folder, &limits, NULL, 0);
	assert_true(!has(NAME(1, 1, 1, 1)) && has(NAME(1, 1, 2, 1)));
	assert_int_equal(faccessat(folder, "notes.jsonl", F_OK, 0), 0);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, make_folder, remove_folder)
	const struct CMUnitTest tests[] = {
		TEST(a_job_pushes_out_only_its_own),
		TEST(forged_ids_push_out_only_their_users),
		TEST(an_incident_keeps_its_first_and_its_latest),
		TEST(age_takes_whole_incidents_and_no_other_files),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
