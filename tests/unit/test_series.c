/* The exporter's series, on rows that the rig cannot make: too many, renamed, long gone. */
#include "unit.h"
#include "views/prometheus/series.h"
#include <string.h>

enum { KEEP_SECONDS = 10 };

static const struct image image = { .library = LIBRARY_NCCL };

/* A process with one proxy and some peers, each of which has had `count` operations. */
static void update(struct series_table *table, int second, int rank, int peers, uint64_t count)
{
	struct reading reading = { .elapsed_ns = second * NS_PER_SEC };
	struct row row = { .parent = 1, .pid = 7, .rank = rank, .gpu = -1, .image = &image };

	row.seen[TOTAL_COUNT] = count;
	for (int i = -2; count && i < peers; i++) {
		row.id++;
		row.kind = i == -2 ? ROW_LIBRARY : i == -1 ? ROW_PROXY : ROW_PEER;
		row.key = (struct cell_key){ .kind = i < 0 ? 0 : CELL_PEER, .peer = i };
		reading_add_row(&reading, &row);
	}
	table->keep_ns = KEEP_SECONDS * NS_PER_SEC;
	series_update(table, &reading);
}

static uint64_t count_of(const struct series_table *table, enum view view, size_t index)
{
	return table->views[view].items[index].sum.seen[TOTAL_COUNT];
}

static void many_peers_are_cut_off_and_counted_but_spoil_no_other_group(UNUSED void **state)
{
	enum { PEERS = MAX_LABEL_SETS + 500 };
	struct series_table table = { 0 };

	update(&table, 1, 0, PEERS, 3);
	update(&table, 2, 0, PEERS, 5);
	assert_int_equal(table.views[VIEW_PEERS].len, MAX_LABEL_SETS);
	assert_int_equal(table.left_out[VIEW_PEERS], 2 * 500);
	for (size_t i = 0; i < MAX_LABEL_SETS; i++)
		assert_int_equal(count_of(&table, VIEW_PEERS, i), 5);
	assert_int_equal(table.left_out[VIEW_NET], 0);
	assert_int_equal(count_of(&table, VIEW_NET, 0), 5 * PEERS);
	series_table_free(&table);
}

static void a_rank_that_is_learnt_late_takes_nothing_back(UNUSED void **state)
{
	struct series_table table = { 0 };

	update(&table, 1, -1, 0, 3);
	update(&table, 2, 4, 0, 10);
	assert_int_equal(table.views[VIEW_PROXY].len, 2);
	assert_int_equal(count_of(&table, VIEW_PROXY, 0), 3);
	assert_non_null(strstr(table.views[VIEW_PROXY].items[1].labels, "rank=\"4\""));
	assert_int_equal(count_of(&table, VIEW_PROXY, 1), 7);
	series_table_free(&table);
}

static void series_stay_while_their_process_rests_and_retire_after_its_end(UNUSED void **state)
{
	struct series_table table = { 0 };

	update(&table, 1, 0, 1, 3);
	update(&table, 1000, 0, 1, 3);
	update(&table, 1000 + KEEP_SECONDS, 0, 0, 0);
	assert_int_equal(table.views[VIEW_PEERS].len, 1);
	assert_int_equal(count_of(&table, VIEW_PEERS, 0), 3);
	update(&table, 1001 + KEEP_SECONDS, 0, 0, 0);
	for (enum view view = 0; view < VIEW_COUNT; view++)
		assert_int_equal(table.views[view].len, 0);
	series_table_free(&table);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(many_peers_are_cut_off_and_counted_but_spoil_no_other_group),
		cmocka_unit_test(a_rank_that_is_learnt_late_takes_nothing_back),
		cmocka_unit_test(series_stay_while_their_process_rests_and_retire_after_its_end),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
