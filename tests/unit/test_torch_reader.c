/*
 * The reader of PyTorch's groups, on recordings of real processes. scripts/torch_layouts/images.py
 * says what their job had done.
 */
#include "backends/torch/groups.h"
#include "base/file.h"
#include "tests/fixtures/torch/image.h"
#include "unit.h"
#include <stdio.h>
#include <unistd.h>

enum { MAX_IMAGE_SIZE = 1 << 17, GROUPS = 3 };

static const struct release {
	const char *version;
	bool is_new, has_recorder;
} releases[] = {
	{ "2.6.0", false, false },
	{ "2.11.0", false, true },
	{ "2.14.1", true, false },
	{ "2.16.0", true, true },
};

#define for_each_release(release)                        \
	for (const struct release *(release) = releases; \
	     (release) < releases + ARRAY_LEN(releases); (release)++)

static uint8_t image[MAX_IMAGE_SIZE];
static size_t image_size;
static struct image_header header;
/* Of the loaded image, as it is read when nothing has been changed. */
static struct torch_layout layout;
static uint64_t backends[GROUPS];

static void load(const struct release *release)
{
	ssize_t size = file_read((char *)image, sizeof(image), "tests/fuzz/seeds/torch/%s",
				 release->version);
	struct group_reading reading;

	assert_true(size > 0 && image_load(image, image_size = size, &header));

	struct remote *remote = remote_new(getpid(), &header.build);
	remote_begin(remote, NS_PER_SEC);
	groups_read(remote, READ_ALL, &reading);
	assert_int_equal(reading.groups.len, GROUPS);
	for (size_t i = 0; i < GROUPS; i++)
		backends[i] = reading.groups.items[i].backend;
	layout = remote->layout;
	group_reading_free(&reading);
	remote_free(remote);
}

static void make_nightly(void)
{
	snprintf(header.build.version, sizeof(header.build.version), "2.99.0a0+git1234567");
}

/* As if the backend's class had more members before `first`. What points at the others follows. */
static void insert_members(enum torch_field first, enum torch_field last, size_t gap)
{
	size_t from = layout.fields[first].offset;
	size_t size = layout.fields[last].offset + layout.fields[last].size - from;

	for (size_t i = 0; i < GROUPS; i++) {
		uint64_t start = backends[i] + from, word;
		uint8_t *members = image_at(start, size + gap);

		assert_non_null(members);
		memmove(members + gap, members, size);
		memset(members, 0, gap);
		for (uint8_t *at = image + sizeof(header); at + sizeof(word) <= image + image_size;
		     at++) {
			memcpy(&word, at, sizeof(word));
			if (word - start < size)
				memcpy(at, &(uint64_t){ word + gap }, sizeof(word));
		}
	}
}

static void assert_work(const struct release *release, const struct process_group *group,
			bool has_recorder)
{
	assert_true(group->tracks_work);
	assert_int_equal(group->pending_count, 8);
	assert_int_equal(group->pending.len, MAX_LISTED_WORK);
	for (size_t i = 0; i < MAX_LISTED_WORK; i++) {
		const struct torch_work *work = &group->pending.items[i];

		assert_int_equal(work->number, 9 + i);
		assert_int_equal(work->state, !release->is_new ? WORK_PENDING
					      : i	       ? WORK_NOT_STARTED
							       : WORK_STARTED);
		assert_int_equal(work->timeout_ns, 600 * NS_PER_SEC);
		assert_true(work->overdue && !work->p2p);
		assert_int_equal(work->may_be_p2p, release->is_new && !has_recorder);
		assert_int_equal(work->site != NULL, has_recorder);
		if (has_recorder || !release->is_new) {
			assert_string_equal(work->name, "all_reduce");
			assert_string_equal(work->shape,
					    has_recorder ? "float32[65536]" : "65536 elements");
		}
	}
}

static void assert_read(const struct release *release, const char *problem_code)
{
	static const char *const names[GROUPS] = { "default_pg", "encoder", "decoder" };
	struct process_state state;

	image_read(&header.build, NS_PER_SEC, &state);
	assert_true(state.torch.known);
	assert_string_equal(state.torch.problem.code, problem_code);
	assert_true(state.trainer.source == RANK_FROM_GROUP && state.trainer.rank == 0 &&
		    state.trainer.world_size == 2);
	assert_int_equal(state.torch.groups.len, GROUPS);
	for (size_t i = 0; i < GROUPS; i++) {
		const struct process_group *group = &state.torch.groups.items[i];

		assert_string_equal(group->name, names[i]);
		assert_true(group->rank == 0 && group->size == 2 && !group->aborted);
		assert_int_equal(group->is_default, !i);
		assert_int_equal(group->collectives, i ? 1 : 16);
		assert_int_equal(group->last.number, group->collectives);
		assert_true(!i || (group->tracks_work && !group->pending_count));
	}
	assert_work(release, state.torch.groups.items,
		    release->has_recorder && !header.build.is_stripped);
	process_state_free(&state);
}

static void a_release_is_read_by_its_own_layout(UNUSED void **unused)
{
	for_each_release(release)
	{
		load(release);
		assert_true(layout_is_listed(&(struct torch_layout){
			header.build.version, header.build.old_strings, .proofs = { 0 } }));
		assert_read(release, "");
	}
}

static void a_nightly_is_read_by_the_layout_that_fits(UNUSED void **unused)
{
	for_each_release(release)
	{
		load(release);
		make_nightly();
		assert_read(release, "");
	}
}

/* With a release's version too, which the memory then refutes. */
static void a_part_is_found_where_other_members_have_pushed_it(UNUSED void **unused)
{
	for_each_release(release)
	{
		for (int is_nightly = 0; is_nightly < 2; is_nightly++) {
			load(release);
			if (is_nightly)
				make_nightly();
			if (release->is_new)
				insert_members(TORCH_NEW_STORE, TORCH_NEW_OPTIONS, 24);
			else
				insert_members(TORCH_OLD_PENDING, TORCH_OLD_STATUS, 24);
			assert_read(release, "");
		}
	}
}

/* Some such change gives a part the length that it has in another release, and may be read. */
static void a_part_that_has_changed_within_is_refused(UNUSED void **unused)
{
	struct process_state state;

	for_each_release(release)
	{
		size_t refused = 0;

		for (size_t gap = 8; gap <= 48; gap += 8) {
			load(release);
			make_nightly();
			if (release->is_new)
				insert_members(TORCH_NEW_QUEUES, TORCH_NEW_OPTIONS, gap);
			else
				insert_members(TORCH_OLD_COLLECTIVES, TORCH_OLD_STATUS, gap);
			image_read(&header.build, NS_PER_SEC, &state);
			refused += !state.torch.known && !state.torch.groups.len &&
				   !strcmp(state.torch.problem.code, "torch-no-layout");
			assert_true(state.torch.known || state.torch.problem.text);
			assert_int_equal(state.trainer.world_size, 2);
			vec_for_each (group, &state.torch.groups) {
				assert_int_equal(group->collectives, group->is_default ? 16 : 1);
				assert_true(!group->tracks_work ||
					    group->pending_count == 8 * group->is_default);
			}
			process_state_free(&state);
		}
		assert_in_range(refused, 5, 6);
	}
}

static void a_stripped_library_gives_all_but_the_recorder(UNUSED void **unused)
{
	for_each_release(release)
	{
		load(release);
		header.build.is_stripped = true;
		for (size_t id = CLASS_COUNT; id < SYMBOL_COUNT; id++)
			header.build.symbols[id] = 0;
		assert_read(release, "torch-recorder-unread");
	}
}

static uint64_t word_at(uint64_t address)
{
	uint64_t word;

	assert_non_null(image_at(address, sizeof(word)));
	memcpy(&word, image_at(address, sizeof(word)), sizeof(word));
	return word;
}

static void a_cycle_among_the_calls_is_not_taken_for_none_pending(UNUSED void **unused)
{
	enum { FIRST_OF_MAP = 16 };
	struct process_state state;

	for_each_release(release)
	{
		load(release);

		uint64_t node = word_at(
			backends[0] +
			(release->is_new ? layout.fields[TORCH_NEW_QUEUES].offset + FIRST_OF_MAP
					 : layout.fields[TORCH_OLD_PENDING].offset));
		memcpy(image_at(node, sizeof(node)), &node, sizeof(node));
		image_read(&header.build, NS_PER_SEC, &state);
		assert_false(state.torch.groups.items[0].tracks_work);
		assert_int_equal(state.torch.groups.items[0].collectives, 16);
		assert_non_null(state.torch.problem.text);
		assert_in_range(image_reads, 1, 10000);
		process_state_free(&state);
	}
}

static void without_a_watchdog_no_call_is_listed(UNUSED void **unused)
{
	struct process_state state;

	for_each_release(release)
	{
		load(release);
		*image_at(backends[0] + layout.fields[release->is_new ? TORCH_NEW_BLOCKING
								      : TORCH_OLD_BLOCKING]
						.offset,
			  1) = true;
		image_read(&header.build, NS_PER_SEC, &state);

		const struct process_group *group = state.torch.groups.items;
		assert_true(state.torch.known && !group->tracks_work && !group->pending.len);
		assert_int_equal(group->last.state, WORK_UNTRACKED);
		process_state_free(&state);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_release_is_read_by_its_own_layout),
		cmocka_unit_test(a_nightly_is_read_by_the_layout_that_fits),
		cmocka_unit_test(a_part_is_found_where_other_members_have_pushed_it),
		cmocka_unit_test(a_part_that_has_changed_within_is_refused),
		cmocka_unit_test(a_stripped_library_gives_all_but_the_recorder),
		cmocka_unit_test(a_cycle_among_the_calls_is_not_taken_for_none_pending),
		cmocka_unit_test(without_a_watchdog_no_call_is_listed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
