/* Any bytes, as RDMA netlink's reply, a line of the kernel's log, a GPU's file, a warning and a
 * socket. */
#include "analysis/hang/warning.h"
#include "proc/gpus.h"
#include "proc/kernel_log.h"
#include "proc/network.h"
#include "proc/queue_pairs.h"
#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = memcpy(xcalloc(size + 1, 1), data, size);
	struct rdma_replies replies = { .adapter = "a" };
	struct gpu_state gpu = { .pci = "0000:3b:00.0" };
	logged_xid_list xids = { 0 };

	assert(rdma_replies_add(&replies, data, size) <= 1);
	vec_for_each (pair, &replies.pairs)
		assert(pair->tid > 0 && pair->port > 0 && pair->state < QUEUE_PAIR_STATE_COUNT);

	struct warning warning = warning_parse(text);
	if (warning.kind == WARNING_PORT_DOWN || warning.kind == WARNING_PORT_UP)
		assert(is_adapter_name(warning.adapter) && warning.port > 0);

	struct tcp_socket socket;
	if (tcp_socket_parse(text, &socket))
		assert(*socket.ip && *socket.to_ip && socket.to_port <= UINT16_MAX);
	if (warning_parse_connect(text, socket.to_ip, &socket.to_port))
		assert(strlen(socket.to_ip) < IP_TEXT_SIZE && socket.to_port > 0);
	if (gpu_parse_uuid(&gpu, text))
		assert(strlen(gpu.uuid) == sizeof(gpu.uuid) - 1);

	for (char *rest = text; rest;)
		kernel_log_add(&xids, strsep(&rest, "\n"), NS_PER_SEC);
	gpu_take_xids(&gpu, &xids);
	assert(gpu.xids.len <= MAX_XIDS);

	vec_free(&replies.pairs);
	vec_free(&xids);
	vec_free(&gpu.xids);
	free(text);
	return 0;
}
