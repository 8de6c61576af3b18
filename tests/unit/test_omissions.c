#include "model/nccl_rows.h"
#include "unit.h"
#include "views/omissions.h"

/* The names of the lines that the text has for one proxy with these totals, each after a blank. */
static const char *lines_for(const uint64_t totals[TOTALS], unsigned features, bool per_thread)
{
	static char names[1024];
	struct reading reading = { .elapsed_ns = NS_PER_SEC };
	struct row library = row_new(&library_rows), proxy = row_new(&proxy_rows);
	struct figures figures;
	char *end = names;

	library.id = library.parent = proxy.parent = 1;
	library.who.pid = proxy.who.pid = 7;
	library.library = proxy.library = library_get(library_types[0], "2.28.9", features);
	proxy.id = proxy.tid = 8;
	memcpy(proxy.seen, totals, sizeof(proxy.seen));
	proxy.seen[TOTAL_LIFETIME] = proxy.seen[TOTAL_COVERED] = NS_PER_SEC;
	reading_add_row(&reading, &library);
	reading_add_row(&reading, &proxy);
	figures_make(&figures, &reading,
		     &(struct figure_options){ .brief = true, .per_thread = per_thread });
	omit_empty_figures(&figures);
	vec_for_each (figure, &figures.list)
		end = stpcpy(stpcpy(end, " "), figure->counter->name);
	figures_free(&figures);
	reading_free(&reading);
	return names;
}

static const unsigned ALL = FEATURE_STATES | FEATURE_OPERATIONS | FEATURE_COLLECTIVES;

static void a_sleeping_proxy_takes_one_line(UNUSED void **state)
{
	const uint64_t asleep[TOTALS] = { [TOTAL_SLEEP] = NS_PER_SEC, [TOTAL_IDLE] = 1000 };

	assert_string_equal(lines_for(asleep, ALL, false), " proxy.sleep coll.calls");
	assert_string_equal(lines_for(asleep, ALL, true), " proxy.sleep coll.calls proxy.sleep");
}

static void one_operation_is_network_work(UNUSED void **state)
{
	const uint64_t rare[TOTALS] = { [TOTAL_SLEEP] = NS_PER_SEC, [TOTAL_COUNT] = 1 };

	assert_non_null(strstr(lines_for(rare, ALL, false), " proxy.ops"));
}

static void a_hung_proxy_keeps_the_zeros_that_show_it(UNUSED void **state)
{
	const uint64_t hung[TOTALS] = { [TOTAL_IDLE] = NS_PER_SEC,
					[TOTAL_WAIT_NETWORK] = NS_PER_SEC,
					[TOTAL_ACCOUNTED] = NS_PER_SEC };

	assert_string_equal(
		lines_for(hung, ALL, false),
		" proxy.active proxy.idle proxy.sleep proxy.idle-rate proxy.ops wait.gpu wait.network sched.on-cpu sched.runnable coll.calls net.ops");
}

static void each_reason_for_a_missing_figure_is_given_once(UNUSED void **state)
{
	const uint64_t unseen[TOTALS] = { [TOTAL_UNKNOWN] = NS_PER_SEC };

	assert_string_equal(
		lines_for(unseen, 0, true),
		" proxy.active proxy.unknown wait.gpu sched.on-cpu coll.calls net.ops proxy.unknown");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_sleeping_proxy_takes_one_line),
		cmocka_unit_test(one_operation_is_network_work),
		cmocka_unit_test(a_hung_proxy_keeps_the_zeros_that_show_it),
		cmocka_unit_test(each_reason_for_a_missing_figure_is_given_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
