/* A list of notes is bounded, and says so when it leaves one out. */
#include "model/note.h"
#include "unit.h"
#include <string.h>

enum { LIMIT = 256 };

static size_t count_of(const note_list *notes, const char *code)
{
	size_t count = 0;

	vec_for_each (note, notes)
		count += !strcmp(note->code, code);
	return count;
}

static void only_the_very_same_is_a_repeat(UNUSED void **state)
{
	note_list notes = { 0 };

	assert_true(notes_add(&notes, note_new(1, "a", "one")));
	assert_false(notes_add(&notes, note_new(1, "a", "one")));
	assert_false(notes_add(&notes, (struct note){ 0 }));
	assert_true(notes_add(&notes, note_new(1, "a", "two")));
	assert_true(notes_add(&notes, note_new(2, "a", "one")));
	notes_set(&notes, note_new(1, "a", "three"));
	assert_int_equal(notes.len, 2);
	assert_int_equal(notes.items[0].pid, 2);
	assert_string_equal(notes.items[1].text, "three");
	notes_free(&notes);
}

static void past_the_limit_one_note_stands_for_the_rest(UNUSED void **state)
{
	note_list notes = { 0 };

	for (int pid = 1; pid <= 2 * LIMIT; pid++)
		assert_int_equal(notes_add(&notes, note_new(pid, "a", "text")), pid <= LIMIT);
	assert_int_equal(count_of(&notes, "a"), LIMIT);
	assert_int_equal(count_of(&notes, "notes-limit"), 1);
	notes_free(&notes);
}

/* As in `serve`, where processes come and go for months. */
static void a_full_list_still_takes_changes(UNUSED void **state)
{
	note_list notes = { 0 };

	for (int pid = 1; pid <= LIMIT + 1; pid++)
		notes_add(&notes, note_new(pid, "a", "text"));
	notes_set(&notes, note_new(LIMIT, "a", "changed"));
	assert_int_equal(count_of(&notes, "a"), LIMIT);

	for (int pid = 1; pid < 4 * LIMIT; pid += 2) {
		for (int i = 0; i < 2; i++)
			notes_drop(&notes, pid + i, NULL);
		for (int i = 0; i < 2; i++)
			assert_true(notes_add(&notes, note_new(pid + i + LIMIT, "a", "text")));
		assert_false(notes_add(&notes, note_new(pid, "b", "one too many")));
		assert_int_equal(count_of(&notes, "notes-limit"), 1);
	}
	notes_free(&notes);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_the_very_same_is_a_repeat),
		cmocka_unit_test(past_the_limit_one_note_stands_for_the_rest),
		cmocka_unit_test(a_full_list_still_takes_changes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
