/* The hash map against an array, on random operations. */
#include "base/hashmap.h"
#include "unit.h"

enum { KEYS = 600, STEPS = 200000, LONGEST = 24 };

/* Keys of every length from 0, of which many differ only in their last byte or in their length. */
static size_t make_key(unsigned number, char key[LONGEST])
{
	size_t size = (number + 24) / 25;

	memset(key, 0, LONGEST);
	if (size)
		key[size - 1] = (char)(number % 25);
	return size;
}

static int freed;

static void count_and_free(void *value)
{
	freed++;
	free(value);
}

static void it_holds_what_an_array_holds(UNUSED void **state)
{
	struct hashmap map = { 0 };
	void *values[KEYS] = { 0 }, **slots[KEYS] = { 0 };
	size_t count = 0;

	for (uint64_t step = 0; step < STEPS; step++) {
		uint64_t random = scramble(step);
		unsigned number = (random >> 32) % KEYS;
		char key[LONGEST];
		size_t size = make_key(number, key);

		assert_ptr_equal(hashmap_get(&map, key, size), values[number]);
		if (random % 5000 == 0) {
			freed = 0;
			hashmap_free(&map, count_and_free);
			assert_int_equal(freed, count);
			memset(values, 0, sizeof(values));
			count = 0;
		} else if (random % 3 == 0) {
			assert_ptr_equal(hashmap_remove(&map, key, size), values[number]);
			count -= values[number] != NULL;
			free(values[number]);
			values[number] = NULL;
		} else if (values[number]) {
			/* The place stays, however the map has grown. */
			assert_ptr_equal(hashmap_slot(&map, key, size), slots[number]);
		} else {
			slots[number] = hashmap_slot(&map, key, size);
			assert_null(*slots[number]);
			*slots[number] = values[number] = xcalloc(1, 1);
			count++;
		}
		assert_int_equal(map.len, count);
		assert_true(map.bucket_count >= count);
	}
	hashmap_free(&map, free);
}

/* Among this many, some keys have the same 32 bits of hash. */
static void a_set_takes_each_key_once(UNUSED void **state)
{
	struct hashmap set = { 0 };

	for (int pass = 0; pass < 2; pass++) {
		for (uint64_t key = 0; key < 400000; key++)
			assert_int_equal(hashmap_add(&set, KEY(key)), pass == 0);
	}
	hashmap_free(&set, NULL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_holds_what_an_array_holds),
		cmocka_unit_test(a_set_takes_each_key_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
