/* The one rule for a rank's number in its job. */
#include "model/finding.h"
#include "model/reading.h"
#include "unit.h"

static void the_largest_comes_first_then_the_oldest_then_by_hash(UNUSED void **state)
{
	static const struct comm_key sorted[] = {
		{ 1024, 9, 5 },	      { 8, 1, UINT64_MAX }, { 8, 2, 1 },
		{ 8, 2, UINT64_MAX }, { 8, UINT32_MAX, 0 }, { 2, 0, 0 },
	};

	for (size_t i = 0; i < ARRAY_LEN(sorted); i++) {
		for (size_t j = 0; j < ARRAY_LEN(sorted); j++)
			assert_int_equal(comm_key_compare(sorted[i], sorted[j]), COMPARE(i, j));
	}
}

static void each_gpu_has_its_number_in_the_world_in_any_order(UNUSED void **state)
{
	enum { WORLD = 9, REVERSED = 1, PAIR = 2 };
	/* Process 10 drives two GPUs. Of process 11, only a small communicator is known. */
	static const struct {
		struct rank_id who;
		int size, order;
	} ranks[] = {
		{ { .comm = PAIR, 10, 0, 0, 4 }, 2, 1 },
		{ { .comm = WORLD, 10, 0, 4, 4 }, 8, 2 },
		{ { .comm = REVERSED, 10, 0, 3, 4 }, 8, 3 },
		{ { .comm = WORLD, 10, 1, 5, 5 }, 8, 4 },
		{ { .comm = REVERSED, 10, 1, 2, 5 }, 8, 5 },
		{ { .comm = PAIR, 11, 0, 1, 1 }, 2, 1 },
	};

	for (uint64_t seed = 0; seed < 200; seed++) {
		struct reading reading = { 0 };

		for (size_t i = 0; i < ARRAY_LEN(ranks); i++) {
			struct rank_timing *last = vec_push(&reading.timings);
			struct rank_timing *place = last - scramble(seed << 8 | i) % (i + 1);

			*last = *place;
			*place = (struct rank_timing){ ranks[i].who, .row = i,
						       .comm_size = ranks[i].size,
						       .comm_order = ranks[i].order };
			place->who.job_rank = NOT_KNOWN;
		}
		reading_number_ranks(&reading);
		vec_for_each (timing, &reading.timings) {
			struct rank_id who = timing->who;

			assert_int_equal(who.job_rank, ranks[timing->row].who.job_rank);
			assert_int_equal(timing->numbers_rank, who.comm == WORLD || who.pid == 11);
			who.job_rank = NOT_KNOWN;
			reading_identify(&reading, &who);
			assert_int_equal(who.job_rank, timing->who.job_rank);
		}
		assert_int_equal(reading_job_rank(&reading, 10, 1)->who.rank, 5);
		assert_int_equal(reading_job_rank(&reading, 10, NOT_KNOWN)->who.rank, 4);
		assert_null(reading_job_rank(&reading, 11, 1));
		reading_free(&reading);
	}
}

static void a_phrase_never_mixes_two_numberings(UNUSED void **state)
{
	struct rank_list ranks = { 0 };

	for (int rank = 0; rank < 2; rank++) {
		struct rank_id who = rank_id_of("n1", 811 + rank);

		who.comm = UINT64_C(0xabcd1234) << 32;
		who.rank = who.gpu = rank;
		who.group = "mesh_tp";
		rank_id_set_trainer(&who,
				    &(struct trainer){ RANK_FROM_GROUP, 516 + rank, 1024, 0 });
		rank_list_add(&ranks, who);
	}

	struct rank_id *last = &ranks.listed.items[1];
	assert_string_equal(rank_phrase(last).text, "rank 517 (n1, GPU 1, pid 812)");
	assert_string_equal(ranks_phrase(&ranks).text, "ranks 516-517 on n1");
	rank_id_set_trainer(last, &(struct trainer){ 0 });
	assert_string_equal(rank_phrase(last).text, "rank 1 of mesh_tp (n1, pid 812, GPU 1)");
	assert_string_equal(ranks_phrase(&ranks).text, "ranks 0-1 of mesh_tp on n1");
	ranks.listed.items[0].group = last->group = NULL;
	assert_string_equal(ranks_phrase(&ranks).text, "ranks 0-1 of communicator abcd1234 on n1");
	vec_free(&ranks.listed);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_largest_comes_first_then_the_oldest_then_by_hash),
		cmocka_unit_test(each_gpu_has_its_number_in_the_world_in_any_order),
		cmocka_unit_test(a_phrase_never_mixes_two_numberings),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
