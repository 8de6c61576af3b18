/* What the operations and counts of one node say of its GPUs, and what its CPUs' pauses say. */
#include "analysis/arrivals.h"
#include "analysis/pauses.h"
#include "analysis/slow_log.h"
#include "unit.h"
#include <string.h>

enum { GPUS = 4, NUMBER = 20, CHUNK = 4, PARENT = 4, CHILD = 8 };

static struct local_rank ranks[GPUS];
static struct local_node node;

static void count(struct numbering *numbering, uint64_t launched, uint64_t proxied)
{
	struct comm_state comm = { .has_launched = true, .local_ranks = GPUS, .proxied = proxied };

	comm.launched[FUNC_ALL_REDUCE] = launched;
	numbering_update(numbering, &comm);
	numbering_update(numbering, &comm);
}

/* The ring runs 0, 1, 2, 3. Every CPU has launched the collective, and none has skipped any. */
static int make_node(UNUSED void **state)
{
	node = (struct local_node){ .size = 3 * GPUS, .local_ranks = GPUS };
	for (int i = 0; i < GPUS; i++) {
		ranks[i] = (struct local_rank){ i, .is_fresh = true };
		*vec_push(&ranks[i].ring_next) = i + 1;
		count(&ranks[i].numbering, NUMBER + 1, NUMBER + 1);
		*vec_push(&node.ranks) = &ranks[i];
	}
	return 0;
}

static int free_node(UNUSED void **state)
{
	for (int i = 0; i < GPUS; i++) {
		vec_free(&ranks[i].ring_next);
		vec_free(&ranks[i].numbering.marks);
		vec_free(&ranks[i].ops);
	}
	vec_free(&node.ranks);
	return 0;
}

/* All are in the proxy of rank 0, as with PXN. A slot of 0 makes a receive. */
static struct nccl_op *add_op(uint8_t algorithm, int rank, int peer, enum slot_state slot)
{
	bool p2p = algorithm == UNKNOWN_NUMBER;

	vec_reserve(&ranks[0].ops, 64);

	struct nccl_op *op = vec_push(&ranks[0].ops);
	*op = (struct nccl_op){ .op_count = 2 * NUMBER + p2p,
				.steps = 64,
				.posted = FIFO_STEPS,
				.rank = rank,
				.peer = peer,
				.function = FUNC_ALL_REDUCE,
				.algorithm = algorithm,
				.protocol = PROTOCOL_SIMPLE,
				.chunk_steps = CHUNK,
				.slot = slot ?: SLOT_NOT_FILLED,
				.send = slot,
				.p2p = p2p,
				.from_parent =
					algorithm == ALGORITHM_TREE && !slot && peer == PARENT };
	return op;
}

/* A letter for each rank: untold, absent, suspect, inside or elsewhere. */
static void expect(const char *wanted)
{
	char found[GPUS + 1] = "";

	node.is_numbered = false; /* so that nothing is carried over from the last call */
	arrivals_judge(&node);
	for (int i = 0; i < GPUS; i++)
		found[i] = "?ASIE"[arrival_of(&node, &ranks[i])];
	assert_string_equal(found, wanted);
}

static void the_chunks_that_leave_a_ring_show_which_gpu_is_missing(UNUSED void **state)
{
	struct nccl_op *send = add_op(ALGORITHM_RING, 3, 4, SLOT_EMPTY);
	const char *const by_chunks[] = { "???I", "??AI", "?AII", "AIII", "IIII" };

	expect("???A");
	send->slot = SLOT_CLAIMED;
	for (size_t chunks = 0; chunks < ARRAY_LEN(by_chunks); chunks++) {
		send->transmitted = send->done = chunks * CHUNK;
		expect(by_chunks[chunks]);
	}
	/* A send that has no room, or cannot be read, accuses nobody. */
	send->transmitted = 2 * CHUNK;
	send->slot = SLOT_NOT_FILLED;
	expect("??II");
	send->slot = SLOT_UNREADABLE;
	expect("??II");
	send->transmitted = 0;
	expect("????");
	send->function = FUNC_BROADCAST;
	expect("EEEE");
}

static void a_rank_that_only_receives_is_absent_once_its_data_waits(UNUSED void **state)
{
	struct nccl_op *receive = add_op(ALGORITHM_RING, 0, 11, 0);

	expect("????");
	receive->received = receive->transmitted = CHUNK;
	expect("A???");
	receive->protocol = PROTOCOL_LL128; /* a plugin may have completed it early */
	expect("????");
}

static void a_tree_suspects_its_own_gpus_only_once_its_children_have_sent(UNUSED void **state)
{
	struct nccl_op *up = add_op(ALGORITHM_TREE, 0, PARENT, SLOT_CLAIMED);
	struct nccl_op *from_child = add_op(ALGORITHM_TREE, 0, CHILD, 0);

	add_op(ALGORITHM_TREE, 0, CHILD, SLOT_CLAIMED);
	add_op(ALGORITHM_TREE, 0, PARENT, 0);
	expect("I???");
	from_child->received = from_child->transmitted = 1;
	expect("ISSS");

	ranks[3].is_fresh = false; /* it may be on another host of the NVLink domain */
	expect("I???");
	ranks[3].is_fresh = true;

	ranks[2].numbering.launched = ranks[2].numbering.proxied = NUMBER;
	expect("I?A?");
	ranks[2].numbering.launched = ranks[2].numbering.proxied = NUMBER + 1;

	up->transmitted = 1;
	expect("IIII");
}

static void a_later_collective_is_no_lateness_for_this_one(UNUSED void **state)
{
	add_op(ALGORITHM_RING, 3, 4, SLOT_CLAIMED);

	struct nccl_op *later = add_op(ALGORITHM_RING, 1, 4, SLOT_EMPTY);
	later->channel = 1;
	later->op_count += 2;
	expect("???I");
}

static void a_gpu_that_may_wait_for_an_nvlink_send_is_not_absent(UNUSED void **state)
{
	add_op(ALGORITHM_RING, 3, 4, SLOT_EMPTY);
	ranks[3].exchanges = EXCHANGES_OTHER;
	expect("????");
	ranks[3].exchanges = EXCHANGES_ALL_TO_ALL;
	expect("SSSS");
}

static void in_an_all_to_all_the_gpu_that_has_sent_nothing_is_absent(UNUSED void **state)
{
	for (int peer = GPUS; peer < node.size; peer++) {
		add_op(UNKNOWN_NUMBER, 2, peer, SLOT_EMPTY);
		add_op(UNKNOWN_NUMBER, 2, peer, 0)->transmitted = 1;
	}
	for (int i = 0; i < GPUS; i++) {
		ranks[i].is_all_to_all = true;
		ranks[i].exchanges = EXCHANGES_ALL_TO_ALL;
	}
	expect("??A?");
	ranks[0].ops.len -= 2; /* it has done a part, and may be waiting for a neighbour */
	expect("SSSS");
}

static void expect_number(const struct numbering *numbering, uint64_t ordinal, uint64_t least,
			  uint64_t most)
{
	struct number_range range = numbering_find(numbering, ordinal);

	assert_int_equal(range.least, least);
	assert_int_equal(range.most, most);
}

static void skips_behind_a_pending_operation_do_not_change_its_number(UNUSED void **state)
{
	struct numbering numbering = { 0 };

	count(&numbering, 15, 10);
	count(&numbering, 16, 11);
	count(&numbering, 19, 11);
	expect_number(&numbering, 10, 15, 15);
	count(&numbering, 20, 12);
	expect_number(&numbering, 11, 19, 19);
	count(&numbering, 24, 14); /* in an order that was not seen */
	expect_number(&numbering, 12, 20, 22);
	expect_number(&numbering, 9, 9, 14);
	assert_false(numbering_is_private(&numbering));

	count(&numbering, 24, 17); /* replays of a graph */
	assert_true(numbering_is_private(&numbering));
	vec_free(&numbering.marks);
}

static struct slow_collective log_of(const char *samples)
{
	struct slow_log log = { 0 };

	for (size_t i = 0; samples[i]; i++)
		slow_log_add(&log, 5 - strlen(strchr("?ASIE", samples[i])), i * NS_PER_MS,
			     NS_PER_MS);
	return log.current;
}

static void one_sample_of_absence_settles_no_doubt(UNUSED void **state)
{
	assert_int_equal(log_of("????AI").untold_us, 4000);
	assert_int_equal(log_of("????AA?I").untold_us, 1000);
	assert_int_equal(log_of("AA??SSI").suspect_us, 4000);
	assert_int_equal(log_of("AIIII").proven_us, 3000);
}

enum { PERIOD_MS = 5, STEP_MS = 100, STEPS = 10, IN_GPU_WAIT = 2, IN_READ = 4 };

/* Rank 1 calls once a step, and the others make their next call `after_ms` later. */
static struct calling_rank pauses(bool p2p, int after_ms, uint64_t its_posture, uint64_t theirs)
{
	struct calling_rank callers[GPUS] = { 0 };
	struct pause pause = { 0 };
	calling_ranks all = { 0 };

	for (int i = 0; i < GPUS; i++)
		*vec_push(&all) = &callers[i];
	for (int ms = STEP_MS + 2; ms < (STEPS + 1) * STEP_MS + 50; ms += PERIOD_MS) {
		for (int i = 0; i < GPUS; i++) {
			int delay = i == 1 ? 0 : after_ms, calls = (ms - delay) / STEP_MS;

			if (p2p)
				callers[i].exchanged_ns = callers[i].resumed_ns =
					(1000 + calls * STEP_MS + delay) * NS_PER_MS;
			else
				callers[i].launched = calls + (i != 1);
			callers[i].posture = !pause.wants_postures ? 0
					     : i == 1		   ? its_posture
								   : theirs;
		}
		pause_sample(&pause, &all, ms * NS_PER_MS, true);
	}
	assert_int_equal(callers[0].late_ns + callers[2].late_ns + callers[3].late_ns, 0);
	vec_free(&all);
	return callers[1];
}

static void a_cpu_is_late_only_if_it_sleeps_and_the_others_go_on_with_it(UNUSED void **state)
{
	uint64_t most = STEP_MS * NS_PER_MS * STEPS;

	for (int p2p = 0; p2p < 2; p2p++) {
		assert_in_range(pauses(p2p, 1, IN_READ, POSTURE_RUNNING).late_ns, most * 9 / 10,
				most);
		assert_in_range(pauses(p2p, 4, IN_READ, IN_GPU_WAIT).late_ns, most * 8 / 10, most);
		/* It waits for its GPU as the others do for theirs. */
		assert_int_equal(pauses(p2p, 1, POSTURE_RUNNING, POSTURE_RUNNING).late_ns, 0);
		assert_int_equal(pauses(p2p, 1, IN_GPU_WAIT, IN_GPU_WAIT).late_ns, 0);
		assert_int_equal(pauses(p2p, 1, POSTURE_RUNNING, IN_READ).late_ns, 0);
		/* The GPUs still had work when it called. */
		assert_int_equal(pauses(p2p, 30, IN_READ, POSTURE_RUNNING).late_ns, 0);
	}
	assert_true(pauses(false, 1, POSTURE_RUNNING, POSTURE_RUNNING).behind_ns > most / 2);
}

/* Kept as collective 0, they would make a finding count all that came before the trace. */
static void samples_before_the_first_number_are_of_no_collective(UNUSED void **state)
{
	struct slow_history history = { 0 };
	struct slow_log log = { 0 };

	for (uint64_t number = 400; number <= 401; number++) {
		slow_log_add(&log, ARRIVAL_UNTOLD, 0, NS_PER_MS);
		slow_log_add(&log, ARRIVAL_UNTOLD, NS_PER_MS, NS_PER_MS);
		slow_log_turn(&log, &history, number);
	}
	assert_int_equal(history.collectives.len, 1);
	assert_int_equal(history.collectives.items[0].index, 400);
	vec_free(&history.collectives);
}

#define ON_NODE(test) cmocka_unit_test_setup_teardown(test, make_node, free_node)

int main(void)
{
	const struct CMUnitTest tests[] = {
		ON_NODE(the_chunks_that_leave_a_ring_show_which_gpu_is_missing),
		ON_NODE(a_rank_that_only_receives_is_absent_once_its_data_waits),
		ON_NODE(a_tree_suspects_its_own_gpus_only_once_its_children_have_sent),
		ON_NODE(a_later_collective_is_no_lateness_for_this_one),
		ON_NODE(a_gpu_that_may_wait_for_an_nvlink_send_is_not_absent),
		ON_NODE(in_an_all_to_all_the_gpu_that_has_sent_nothing_is_absent),
		cmocka_unit_test(skips_behind_a_pending_operation_do_not_change_its_number),
		cmocka_unit_test(samples_before_the_first_number_are_of_no_collective),
		cmocka_unit_test(one_sample_of_absence_settles_no_doubt),
		cmocka_unit_test(a_cpu_is_late_only_if_it_sleeps_and_the_others_go_on_with_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
