/* The parsers of what the host and NCCL say of ports and GPUs. */
#include "unit.h"

#include "analysis/hang/warning.h"
#include "proc/gpus.h"
#include "proc/kernel_log.h"
#include "proc/network.h"
#include "proc/queue_pairs.h"
#include <errno.h>
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <string.h>

static void warnings_of_each_release(UNUSED void **state)
{
	static const struct {
		const char *text;
		enum warning_kind kind;
	} cases[] = {
		{ "NET/IB : mlx5_3:2 Got async event : port error", WARNING_PORT_DOWN },
		{ "NET/IB : mlx5_3:2 Got non-fatal async event: port error(10)",
		  WARNING_PORT_DOWN },
		{ "NET/IB : mlx5_3:2 async fatal event: local catastrophic error",
		  WARNING_PORT_DOWN },
		{ "NET/IB : mlx5_3:2 Got non-fatal async event: port active(9)", WARNING_PORT_UP },
		{ "NET/IB : mlx5_3:2 Got non-fatal async event: LID change(11)", WARNING_OTHER },
		{ "NET/IB : mlx5_3:2 async fatal event on QP (0x1): local work queue catastrophic error",
		  WARNING_OTHER },
		{ "NET/IB : Got completion from peer 192.0.2.1<1> with status=12",
		  WARNING_FAILED_REQUEST },
		{ "NET/IB : ../x:2 Got async event : port error", WARNING_OTHER },
		{ "Call to open failed: port error", WARNING_OTHER },
		{ NULL, WARNING_OTHER },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		struct warning warning = warning_parse(cases[i].text);

		assert_int_equal(warning.kind, cases[i].kind);
		if (warning.kind != WARNING_PORT_DOWN)
			continue;
		assert_string_equal(warning.adapter, "mlx5_3");
		assert_int_equal(warning.port, 2);
	}
}

static void a_gpu_gets_its_own_recent_xids(UNUSED void **state)
{
	static const char *const lines[] = {
		"4,1,1000000,-;NVRM: Xid (PCI:0000:3b:00): 13, two days old",
		"4,2,172000000000,-;NVRM: Xid (PCI:0000:3b:00): 79, the first of two",
		"4,3,172000000000,-;NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 94, \033[2J",
		"4,4,172000000000,-;NVRM: Xid (PCI:0000:3c:00): 48, of another GPU",
		"12,5,172000000000,-;NVRM: Xid (PCI:0000:3b:00): 63, written by a process",
		"4,6,172000000000,-;name=;NVRM: Xid (PCI:0000:3b:00): 64, quoted in another message",
		"4,7,172790000000,-,caller=T1;NVRM: Xid (PCI:0000:3b:00): 79, pid=1, fell off the bus",
	};
	logged_xid_list xids = { 0 };
	struct gpu_state gpu = { 0 };

	assert_true(gpu_set_address(&gpu, 0x3b000));
	for (size_t i = 0; i < ARRAY_LEN(lines); i++)
		kernel_log_add(&xids, lines[i], 172800 * NS_PER_SEC);
	gpu_take_xids(&gpu, &xids);
	assert_int_equal(gpu.xids.len, 2);
	assert_int_equal(gpu.xids.items[0].code, 94);
	assert_string_equal(gpu.xids.items[0].text, "\\x1b[2J");
	assert_int_equal(gpu.xids.items[1].code, 79);
	assert_int_equal(gpu.xids.items[1].age_ns, 10 * NS_PER_SEC);
	assert_string_equal(gpu.xids.items[1].text, "pid=1, fell off the bus");
	vec_free(&xids);
	vec_free(&gpu.xids);
}

static void addresses_and_uuids(UNUSED void **state)
{
	struct gpu_state gpu = { 0 };

	assert_false(gpu_set_address(&gpu, UINT64_MAX));
	assert_true(gpu_set_address(&gpu, 0x1901021));
	assert_string_equal(gpu.pci, "0019:01:02.1");
	assert_false(gpu_parse_uuid(&gpu, "GPU UUID: \t GPU-\?\?\?\?\?\?\?\?-\?\?\?\?\n"));
	assert_true(gpu_parse_uuid(
		&gpu, "IRQ: 1\nGPU UUID: \t GPU-01234567-0123-0123-0123-0123456789ab\n"));
	assert_string_equal(gpu.uuid, "GPU-01234567-0123-0123-0123-0123456789ab");
}

static void a_dump_of_queue_pairs(UNUSED void **state)
{
	struct {
		struct nlmsghdr header;
		struct nlattr name;
		char adapter[8];
		struct nlattr table, entry, port;
		uint32_t number;
		struct nlattr thread;
		uint32_t tid;
		struct nlattr state;
		uint8_t value[4];
	} dump = {
		{ .nlmsg_len = sizeof(dump),
		  .nlmsg_type = RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_RES_QP_GET) },
		{ 9, RDMA_NLDEV_ATTR_DEV_NAME },
		"rxe0",
		{ 32, RDMA_NLDEV_ATTR_RES_QP | NLA_F_NESTED },
		{ 28, RDMA_NLDEV_ATTR_RES_QP_ENTRY },
		{ 8, RDMA_NLDEV_ATTR_PORT_INDEX },
		2,
		{ 8, RDMA_NLDEV_ATTR_RES_PID },
		811,
		{ 5, RDMA_NLDEV_ATTR_RES_STATE },
		{ 6 },
	};
	const struct {
		struct nlmsghdr header;
		int error;
	} refusal = { { .nlmsg_len = sizeof(refusal), .nlmsg_type = NLMSG_DONE }, -EIO };
	struct rdma_replies replies = { .adapter = "rxe0" }, others = { .adapter = "rxe" };

	assert_int_equal(rdma_replies_add(&replies, &dump, sizeof(dump)), 1);
	assert_int_equal(replies.pairs.len, 1);
	assert_int_equal(replies.pairs.items->tid, 811);
	assert_int_equal(replies.pairs.items->port, 2);
	assert_string_equal(queue_pair_state_names[replies.pairs.items->state], "ERR");
	assert_int_equal(rdma_replies_add(&others, &dump, sizeof(dump)), 1);
	assert_int_equal(others.pairs.len, 0);
	assert_int_equal(rdma_replies_add(&replies, &dump, sizeof(dump) - 1), -EBADMSG);
	assert_int_equal(rdma_replies_add(&replies, &refusal, sizeof(refusal)), -EIO);
	vec_free(&replies.pairs);
}

static void sockets_of_both_families(UNUSED void **state)
{
	struct tcp_socket socket;

	assert_false(tcp_socket_parse("  sl  local_address rem_address   st tx_queue", &socket));
	assert_true(tcp_socket_parse("   3: 01004D0A:C350 03004D0A:AC0B 02 00000001:00000000 "
				     "01:00000190 0000000A     0        0 81234 2",
				     &socket));
	assert_string_equal(socket.to_ip, "10.77.0.3");
	assert_true(socket.to_port == 44043 && socket.retransmits == 10 && socket.inode == 81234);
	assert_true(tcp_socket_parse("   0: B80D0120000000000000000001000000:0016 "
				     "0000000000000000FFFF00000100007F:0001 01 00000000:00000000 "
				     "00:00000000 00000000     0        0 7 1",
				     &socket));
	assert_string_equal(socket.ip, "2001:db8::1");
	assert_string_equal(socket.to_ip, "127.0.0.1");

	assert_true(warning_parse_connect("socketStartConnect: Connect to fe80::1%eth0<80> failed",
					  socket.to_ip, &socket.to_port));
	assert_string_equal(socket.to_ip, "fe80::1");
	assert_int_equal(socket.to_port, 80);
	assert_false(warning_parse_connect("Failed to connect to the proxy <3>", socket.to_ip,
					   &socket.to_port));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(warnings_of_each_release),
		cmocka_unit_test(a_gpu_gets_its_own_recent_xids),
		cmocka_unit_test(addresses_and_uuids),
		cmocka_unit_test(a_dump_of_queue_pairs),
		cmocka_unit_test(sockets_of_both_families),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
