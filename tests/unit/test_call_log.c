/* What the log of calls keeps, and for how long, when communicators come and go. */
#include "analysis/call_log.h"
#include "unit.h"
#include <malloc.h>

enum { CALLS = 200, WRONG_CALL = 150 };

static struct rank_id rank_of(uint64_t comm, int rank)
{
	return (struct rank_id){
		.comm = comm, .pid = 100 + rank, .rank = rank, .global_rank = NOT_KNOWN
	};
}

/* Calls of two ranks. The second passes another count to call number `wrong`. */
static void use(struct call_log *log, uint64_t comm, uint64_t calls, uint64_t wrong)
{
	for (uint64_t i = 0; i < calls; i++) {
		for (int rank = 0; rank < 2; rank++) {
			struct call call = { rank_of(comm, rank), FUNC_ALL_REDUCE,
					     .count = rank && i == wrong ? 64 : 32, .launched = i };

			assert_true(call_log_add(log, &call));
		}
	}
}

static void leave(struct call_log *log, uint64_t comm, int rank, bool all_seen, uint64_t now)
{
	struct rank_id who = rank_of(comm, rank);

	call_log_leave(log, &who, all_seen, now);
}

/* Expects one mismatch, or with a `comm` of 0 none. */
static void expect_mismatch(const struct call_log *log, uint64_t comm, uint64_t sequence)
{
	struct reading reading = { 0 };

	call_log_read(log, &reading);
	assert_int_equal(reading.mismatches.len, comm != 0);
	vec_for_each (mismatch, &reading.mismatches) {
		assert_int_equal(mismatch->comm, comm);
		assert_int_equal(mismatch->sequence, sequence);
		assert_int_equal(mismatch->variants[1].count, 64);
		assert_int_equal(mismatch->variants[1].first.pid, 101);
	}
	reading_free(&reading);
}

static void a_communicator_that_all_have_left_keeps_only_its_mismatch(UNUSED void **state)
{
	enum { COMMS = 1000, WRONG_COMM = 900 };
	struct call_log log = { 0 };
	size_t before = mallinfo2().uordblks;

	for (uint64_t comm = 1; comm <= COMMS; comm++) {
		use(&log, comm, CALLS, comm == WRONG_COMM ? WRONG_CALL : CALLS);
		leave(&log, comm, 0, true, comm);
	}
	assert_int_equal(log.comms.len, COMMS);
	expect_mismatch(&log, WRONG_COMM, WRONG_CALL);

	size_t open = mallinfo2().uordblks - before;
	for (uint64_t comm = 1; comm <= COMMS; comm++)
		leave(&log, comm, 1, true, comm);
	assert_int_equal(log.comms.len, 0);
	assert_true(mallinfo2().uordblks - before <= open / 3);
	expect_mismatch(&log, WRONG_COMM, WRONG_CALL);

	call_log_expire(&log, WRONG_COMM);
	assert_int_equal(log.logs.len, COMMS - WRONG_COMM + 1);
	expect_mismatch(&log, WRONG_COMM, WRONG_CALL);
	call_log_expire(&log, COMMS + 1);
	assert_int_equal(log.logs.len, 0);
	call_log_free(&log);
}

static void the_last_call_is_compared_on_leaving_unless_some_were_missed(UNUSED void **state)
{
	for (int all_seen = 0; all_seen < 2; all_seen++) {
		struct call_log log = { 0 };

		use(&log, 7, 3, 2);
		expect_mismatch(&log, 0, 0);
		leave(&log, 7, 0, all_seen, 1);
		leave(&log, 7, 1, all_seen, 1);
		expect_mismatch(&log, all_seen ? 7 : 0, 2);
		call_log_free(&log);
	}
}

static void a_hash_that_is_used_again_starts_afresh(UNUSED void **state)
{
	struct call_log log = { 0 };

	use(&log, 7, 1000, 1000);
	leave(&log, 7, 0, true, 1);
	leave(&log, 7, 1, true, 1);
	use(&log, 7, 5, 2);
	call_log_expire(&log, UINT64_MAX);
	expect_mismatch(&log, 7, 2);
	call_log_free(&log);
}

static void calls_that_cannot_be_compared_leave_a_note(UNUSED void **state)
{
	struct call_log log = { 0 };
	struct reading reading = { 0 };

	for (int rank = 0; rank < 2; rank++) {
		for (uint64_t i = 0; i < 1000; i++)
			call_log_add(&log, &(struct call){ rank_of(7, rank), .launched = i });
	}
	call_log_read(&log, &reading);
	assert_int_equal(reading.notes.len, 1);
	assert_string_equal(reading.notes.items[0].code, "calls-outrun");
	reading_free(&reading);
	call_log_free(&log);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_communicator_that_all_have_left_keeps_only_its_mismatch),
		cmocka_unit_test(the_last_call_is_compared_on_leaving_unless_some_were_missed),
		cmocka_unit_test(a_hash_that_is_used_again_starts_afresh),
		cmocka_unit_test(calls_that_cannot_be_compared_leave_a_note),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
