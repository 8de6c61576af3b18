/* The exporter's series, on rows that the rig cannot make: too many, renamed, long gone. */
#include "model/nccl_rows.h"
#include "unit.h"
#include "views/prometheus/series.h"
#include <string.h>

enum { KEEP_SECONDS = 10 };

/* A process with one proxy and some peers, each of which has had `count` operations. */
static void update(struct series_table *table, int second, int rank, int peers, uint64_t count)
{
	struct reading reading = { .elapsed_ns = second * NS_PER_SEC };

	for (int i = -2; count && i < peers; i++) {
		struct row row = row_new(i == -2   ? &library_rows
					 : i == -1 ? &proxy_rows
						   : &peer_rows);

		row.id = i + 3;
		row.parent = 1;
		row.library = library_get(library_types[0], "", FEATURE_OPERATIONS);
		row.who.pid = 7;
		row.who.rank = rank;
		row.seen[TOTAL_COUNT] = count;
		if (i >= 0) {
			row.tags[PEER_DIRECTION] = row.tags[PEER_ALGORITHM] =
				row.tags[PEER_PROTOCOL] = 0;
			row.tags[PEER_RANK] = i;
		}
		reading_add_row(&reading, &row);
	}
	table->keep_ns = KEEP_SECONDS * NS_PER_SEC;
	series_update(table, &reading);
}

static const struct series_group *group(const struct series_table *table, const char *name)
{
	vec_for_each (each, &table->groups) {
		if (!strcmp(each->rule->name, name))
			return each;
	}
	abort();
}

static uint64_t count_of(const struct series_table *table, const char *name, size_t index)
{
	return group(table, name)->series.items[index]->sum.seen[TOTAL_COUNT];
}

static void many_peers_are_cut_off_and_counted_but_spoil_no_other_group(UNUSED void **state)
{
	enum { PEERS = MAX_LABEL_SETS + 500 };
	struct series_table table = { 0 };

	update(&table, 1, 0, PEERS, 3);
	update(&table, 2, 0, PEERS, 5);
	assert_int_equal(group(&table, "peers")->series.len, MAX_LABEL_SETS);
	assert_int_equal(group(&table, "peers")->left_out, 2 * 500);
	for (size_t i = 0; i < MAX_LABEL_SETS; i++)
		assert_int_equal(count_of(&table, "peers", i), 5);
	assert_int_equal(group(&table, "net")->left_out, 0);
	assert_int_equal(count_of(&table, "net", 0), 5 * PEERS);
	series_table_free(&table);
}

static void a_rank_that_is_learnt_late_takes_nothing_back(UNUSED void **state)
{
	struct series_table table = { 0 };

	update(&table, 1, -1, 0, 3);
	update(&table, 2, 4, 0, 10);
	assert_int_equal(group(&table, "proxy")->series.len, 2);
	assert_int_equal(count_of(&table, "proxy", 0), 3);
	assert_non_null(strstr(group(&table, "proxy")->series.items[1]->labels, "rank=\"4\""));
	assert_int_equal(count_of(&table, "proxy", 1), 7);
	series_table_free(&table);
}

static void series_stay_while_their_process_rests_and_retire_after_its_end(UNUSED void **state)
{
	struct series_table table = { 0 };

	update(&table, 1, 0, 1, 3);
	update(&table, 1000, 0, 1, 3);
	update(&table, 1000 + KEEP_SECONDS, 0, 0, 0);
	assert_int_equal(group(&table, "peers")->series.len, 1);
	assert_int_equal(count_of(&table, "peers", 0), 3);
	update(&table, 1001 + KEEP_SECONDS, 0, 0, 0);
	vec_for_each (each, &table.groups)
		assert_int_equal(each->series.len, 0);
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
