#include "model/nccl.h"
#include "unit.h"
#include "views/perfetto/sequence.h"

enum { COMM = 0x77, REDUCE = FUNC_ALL_REDUCE, GATHER = FUNC_ALL_GATHER, MAX_CALLS = 16 };
enum { BOTH = COUNTS_LAUNCHES | COUNTS_OPERATIONS };

static struct sequences sequences;
/* Each call is given its place here as its track. */
static int64_t numbers[MAX_CALLS];
static size_t made, written;
static uint32_t window;

static void keep_number(UNUSED void *context, const struct sequenced_call *call)
{
	numbers[call->track] = (int64_t)call->sequence;
	written++;
}

static int set_up(UNUSED void **state)
{
	sequences = (struct sequences){ .write = keep_number };
	made = written = 0;
	window = 1;
	return 0;
}

static int tear_down(UNUSED void **state)
{
	sequences_free(&sequences);
	return written != made;
}

static void call_with(uint8_t counts, uint8_t function, uint64_t launched, uint32_t op_count)
{
	struct timeline_work work = { .event.window = window,
				      .key.comm = COMM,
				      .launched = launched,
				      .op_count = op_count,
				      .function = function,
				      .counts = counts };

	sequences_add_call(&sequences, &work, made++);
}

static void call(uint8_t function, uint64_t launched, uint32_t op_count)
{
	call_with(BOTH, function, launched, op_count);
}

/* It was posted at time 100. -1 stands for NO_SEQUENCE. */
static int64_t operation(uint8_t function, uint32_t op_count)
{
	struct timeline_work op = { .posted_ns = 100,
				    .op_count = op_count,
				    .function = function,
				    .counts = COUNTS_OPERATIONS };

	return (int64_t)sequence_of_operation(&sequences, COMM, &op);
}

#define EXPECT_NUMBERS(...)                                               \
	do {                                                              \
		const int64_t expected[] = { __VA_ARGS__ };               \
                                                                          \
		sequences_expire(&sequences, UINT64_MAX);                 \
		assert_int_equal(made, ARRAY_LEN(expected));              \
		assert_memory_equal(numbers, expected, sizeof(expected)); \
	} while (0)

static void a_group_is_numbered_in_order_but_not_its_operations(UNUSED void **state)
{
	call(REDUCE, 4, 9);
	call(REDUCE, 5, 10);
	call(REDUCE, 5, 10);
	call(REDUCE, 7, 12);
	assert_int_equal(operation(REDUCE, 10), -1);
	assert_int_equal(operation(REDUCE, 11), -1);
	assert_int_equal(operation(REDUCE, 12), 7);
	EXPECT_NUMBERS(4, 5, 6, 7);
}

static void the_end_of_a_group_has_no_number(UNUSED void **state)
{
	call(REDUCE, 4, 9); /* the last of three */
	assert_int_equal(operation(REDUCE, 9), -1);
	call(REDUCE, 7, 12);
	call(REDUCE, 8, 13);
	EXPECT_NUMBERS(-1, 7, 8);
}

static void a_call_that_failed_misnumbers_no_other(UNUSED void **state)
{
	call(REDUCE, 3, 3);
	call(REDUCE, 4, 4); /* never launched */
	call(REDUCE, 4, 4);
	call(REDUCE, 5, 5);
	EXPECT_NUMBERS(3, -1, -1, -1);
}

static void the_last_call_after_a_gap_may_not_begin_its_group(UNUSED void **state)
{
	call(REDUCE, 3, 3);
	call(GATHER, 0, 4);
	window++;
	call(REDUCE, 4, 5);
	sequences_lose(&sequences);
	call(GATHER, 1, 6);
	assert_int_equal(operation(GATHER, 6), -1);
	EXPECT_NUMBERS(3, 0, -1, -1);
}

static void operations_find_their_call_behind_later_ones(UNUSED void **state)
{
	call(GATHER, 0, 6);
	call(REDUCE, 20, 7); /* it needs no proxy on this rank, so the count stays */
	call(REDUCE, 21, 7);
	call(GATHER, 1, 8); /* these two are a group */
	call(REDUCE, 22, 8);
	call(REDUCE, 23, 10);
	assert_int_equal(operation(REDUCE, 7), 21);
	assert_int_equal(operation(REDUCE, 8), 22);
	assert_int_equal(operation(GATHER, 9), 1);
	assert_int_equal(operation(GATHER, 10), -1);
	assert_int_equal(operation(REDUCE, 11), -1);
}

static void an_operation_after_its_callers_window_has_no_number(UNUSED void **state)
{
	call(REDUCE, 1, 1);
	call(REDUCE, 2, 2);
	assert_int_equal(operation(REDUCE, 2), 2);
	sequences_close_window(&sequences, window, 50);
	assert_int_equal(operation(REDUCE, 2), -1);
}

static void a_shared_proxy_numbers_only_calls(UNUSED void **state)
{
	call(REDUCE, 1, 1);
	call(REDUCE, 2, 2);
	call_with(COUNTS_LAUNCHES, REDUCE, 3, 0);
	assert_int_equal(operation(REDUCE, 2), -1);
	EXPECT_NUMBERS(1, 2, 3);
}

static void a_graph_ends_the_numbers_for_good(UNUSED void **state)
{
	call(REDUCE, 1, 1);
	call(REDUCE, 2, 2);
	call_with(BOTH | COUNTS_GRAPHED, REDUCE, 3, 3);
	call(REDUCE, 4, 4);
	call(REDUCE, 5, 5);
	assert_int_equal(operation(REDUCE, 5), -1);
	EXPECT_NUMBERS(1, -1, -1, -1, -1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_group_is_numbered_in_order_but_not_its_operations),
		TEST(the_end_of_a_group_has_no_number),
		TEST(a_call_that_failed_misnumbers_no_other),
		TEST(the_last_call_after_a_gap_may_not_begin_its_group),
		TEST(operations_find_their_call_behind_later_ones),
		TEST(an_operation_after_its_callers_window_has_no_number),
		TEST(a_shared_proxy_numbers_only_calls),
		TEST(a_graph_ends_the_numbers_for_good),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
