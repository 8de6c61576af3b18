/* The samples and the hang rules must say the same about what an operation waits for. */
#include "analysis/observe.h"
#include "analysis/op_wait.h"
#include "unit.h"

enum { STEPS = 4, BASE = 40 };

static bool is_for_gpu(enum op_wait wait)
{
	return wait == OP_DATA_UNREAD || wait == OP_ROOM_UNUSED;
}

static enum proxy_wait observe(struct nccl_op op)
{
	return observe_wait(&(op_list){ &op, 1, 1 }, 0, WAIT_UNTOLD);
}

/* Every state of a connection, from the sender's first stage to the receiver's last. */
static bool make_ends(unsigned number, struct nccl_op *send, struct nccl_op *receive)
{
	uint32_t *counters[] = { &send->posted,	   &send->transmitted,	  &send->done,
				 &receive->posted, &receive->transmitted, &receive->done };

	*send = *receive = (struct nccl_op){ .base = BASE, .steps = STEPS, .protocol = number % 3 };
	number /= 3;
	send->send = true;
	send->slot = (enum slot_state[]){ SLOT_EMPTY, SLOT_FILLED, SLOT_UNREADABLE }[number % 3];
	number /= 3;
	for (size_t i = 0; i < ARRAY_LEN(counters); i++, number /= STEPS + 1)
		*counters[i] = number % (STEPS + 1);
	receive->received = receive->transmitted;
	/* With LL and LL128 a receive may count as complete once it is posted. */
	return send->posted >= send->transmitted && send->transmitted >= send->done &&
	       (send->slot == SLOT_UNREADABLE || send->posted > send->transmitted) &&
	       receive->posted >= receive->transmitted && receive->transmitted >= receive->done &&
	       send->transmitted >= receive->done && send->done < STEPS && receive->done < STEPS &&
	       (send->protocol != PROTOCOL_SIMPLE || send->transmitted >= receive->transmitted);
}

static void a_sample_blames_the_gpu_only_where_both_ends_do(UNUSED void **state)
{
	enum { STATES = 3 * 3 * 5 * 5 * 5 * 5 * 5 * 5 };
	struct nccl_op ends[2];
	int blamed[2] = { 0 };

	for (unsigned number = 0; number < STATES; number++) {
		if (!make_ends(number, &ends[0], &ends[1]))
			continue;
		for (int end = 0; end < 2; end++) {
			enum proxy_wait wait = observe(ends[end]);

			assert_true(wait != WAIT_NETWORK || op_begun(&ends[end]));
			if (wait != WAIT_GPU)
				continue;
			assert_true(is_for_gpu(op_wait(&ends[end], &ends[!end])));
			blamed[end]++;
		}
		assert_int_equal(observe(ends[1]) == WAIT_GPU, is_for_gpu(op_wait(&ends[1], NULL)));
	}
	assert_true(blamed[0] > 50 && blamed[1] > 100);
}

static void a_receive_that_only_counts_as_complete_waits_for_its_peer(UNUSED void **state)
{
	for (int protocol = PROTOCOL_LL; protocol <= PROTOCOL_SIMPLE; protocol++) {
		struct nccl_op receive = { .base = BASE, .steps = STEPS, .protocol = protocol };
		struct nccl_op send = receive;
		bool is_sure = protocol == PROTOCOL_SIMPLE;

		send.send = true;
		receive.posted = receive.received = receive.transmitted = send.posted = 2;
		assert_int_equal(op_wait(&receive, &send), is_sure ? OP_DATA_UNREAD : OP_NO_DATA);
		assert_int_equal(observe(receive), is_sure ? WAIT_GPU : WAIT_UNTOLD);

		send.transmitted = send.done = 1;
		assert_int_equal(op_wait(&receive, &send), OP_DATA_UNREAD);
		assert_int_equal(op_delivered(&receive, &send), is_sure ? 2 : 1);
	}
}

static void an_unreadable_fifo_leaves_a_send_undecided(UNUSED void **state)
{
	struct nccl_op send = {
		.base = BASE, .steps = STEPS, .posted = 2, .send = true, .slot = SLOT_EMPTY
	};
	struct nccl_op receive = { .base = BASE, .steps = STEPS };

	assert_int_equal(observe(send), WAIT_GPU);
	assert_int_equal(op_wait(&send, &receive), OP_ROOM_UNUSED);

	send.slot = SLOT_UNREADABLE;
	assert_int_equal(observe(send), WAIT_UNTOLD);
	assert_int_equal(op_wait(&send, &receive), OP_NO_ROOM);
	receive.posted = 1; /* so the network would have taken data, had there been any */
	assert_int_equal(op_wait(&send, &receive), OP_ROOM_UNUSED);
}

static void a_receive_waits_for_the_network_only_once_its_gpu_is_there(UNUSED void **state)
{
	const uint8_t algorithms[] = { ALGORITHM_RING, ALGORITHM_TREE, UNKNOWN_NUMBER };

	for (unsigned kind = 0; kind < 3 * ARRAY_LEN(algorithms); kind++) {
		bool p2p = algorithms[kind / 3] == UNKNOWN_NUMBER;
		struct nccl_op ops[2] = { { .op_count = 6 + p2p,
					    .steps = STEPS,
					    .posted = 2,
					    .p2p = p2p,
					    .algorithm = algorithms[kind / 3],
					    .protocol = kind % 3 } };
		op_list both = { ops, 2, 2 };

		ops[1] = ops[0];
		ops[1].send = true;
		ops[1].slot = SLOT_EMPTY;
		if (kind % 3 != PROTOCOL_SIMPLE) /* a plugin has completed it early */
			ops[0].received = ops[0].transmitted = 2;
		assert_int_equal(observe(ops[0]), WAIT_UNTOLD);
		assert_int_equal(observe_wait(&both, 0, WAIT_UNTOLD), WAIT_GPU);
		assert_false(ops_hold_up(&both, 0));

		ops[1].slot = SLOT_CLAIMED;
		assert_int_equal(observe_wait(&both, 0, WAIT_UNTOLD), WAIT_NETWORK);
		assert_int_equal(observe_wait(&both, 0, WAIT_GPU), WAIT_GPU);
		assert_true(ops_hold_up(&both, 0));

		/* The send is of a later call, so the GPU may be waiting in the receive. */
		ops[1].slot = SLOT_EMPTY;
		ops[1].op_count += 2;
		assert_int_equal(observe_wait(&both, 0, WAIT_UNTOLD), WAIT_UNTOLD);
	}
}

static void a_proxy_that_spins_in_collnet_has_work(UNUSED void **state)
{
	assert_false(observe_proxy(&(op_list){ 0 }, 0).pending);

	struct proxy_view view = observe_proxy(&(op_list){ 0 }, 2);
	assert_true(view.pending && !view.idle);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_sample_blames_the_gpu_only_where_both_ends_do),
		cmocka_unit_test(a_receive_that_only_counts_as_complete_waits_for_its_peer),
		cmocka_unit_test(an_unreadable_fifo_leaves_a_send_undecided),
		cmocka_unit_test(a_receive_waits_for_the_network_only_once_its_gpu_is_there),
		cmocka_unit_test(a_proxy_that_spins_in_collnet_has_work),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
