/*
 * Follows what each connection has under way. On NCCL's own sockets a send ends as soon as the
 * kernel has the data, so the kernel is asked. The network's structure for a connection starts with
 * its first socket, and that with its descriptor, in every release. Further sockets of the
 * connection were accepted from the same listener, which no other connection uses.
 */
#include "backends/nccl/known.h"
#include "proc/network.h"
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

enum {
	MAX_FLOWS = 4096,     /* of a proxy */
	MAX_SOCKETS = 128,    /* of a proxy, that are read in each sample */
	LISTING_SHARE = 2000, /* listing the sockets takes one part in this of the time, at most */
};

static const uint64_t LISTING_GAP_NS = 100 * NS_PER_MS;

void flow_note_op(struct nccl_proxy *proxy, struct nccl_connection *connection,
		  const struct nccl_op *op)
{
	struct connection_flow *flow = &connection->flow;

	if (!connection->is_followed) {
		if (proxy->flows.len == MAX_FLOWS)
			return;
		connection->is_followed = true;
		*flow = (struct connection_flow){ op->rank, op->peer, op->send, .p2p = op->p2p };
		*vec_push(&proxy->flows) = flow;
	}
	if (flow->seen_in != proxy->walks)
		flow->is_under_way = false;
	flow->seen_in = proxy->walks;
	flow->is_under_way |= op->send ? op->transmitted > op->done : op->posted > op->received;
	flow->position = MAX(flow->position, op->base + op->done);
}

static struct nccl_connection *connection_of(struct connection_flow *flow)
{
	return (struct nccl_connection *)((char *)flow - offsetof(struct nccl_connection, flow));
}

/* ---- Sockets ---- */

static int list_sockets(struct collector *collector, tcp_handle_list *all,
			interface_list *interfaces)
{
	struct socket_reader *reader = &collector->sockets;
	uint64_t start_ns = cpu_ns();

	if (!reader->is_open && (reader->diag = tcp_diag_open(collector->memory.pid)) < 0)
		return reader->diag;
	reader->is_open = true;

	int error = tcp_diag_list(reader->diag, all);
	interfaces_read(collector->memory.pid, interfaces);
	/* The first few come at once: a job connects over its first steps. */
	reader->next_listing_ns =
		now_ns() + (++reader->listings < 8
				    ? LISTING_GAP_NS
				    : MAX(LISTING_GAP_NS, LISTING_SHARE * (cpu_ns() - start_ns)));
	return error;
}

/* The end that listened is the receiver. */
static bool has_same_listener(const struct tcp_handle *a, const struct tcp_handle *b,
			      bool is_sender)
{
	return a->family == b->family &&
	       !memcmp(a->id.idiag_src, b->id.idiag_src, sizeof(a->id.idiag_src)) &&
	       !memcmp(a->id.idiag_dst, b->id.idiag_dst, sizeof(a->id.idiag_dst)) &&
	       (is_sender ? a->id.idiag_dport == b->id.idiag_dport
			  : a->id.idiag_sport == b->id.idiag_sport);
}

static void find_sockets(struct collector *collector, struct nccl_proxy *proxy,
			 struct nccl_connection *connection, const tcp_handle_list *all,
			 const interface_list *interfaces)
{
	struct memory *memory = &collector->memory;
	uint64_t comm = memory_field(memory, connection->resources,
				     connection->send ? FIELD_SEND_NET_COMM : FIELD_RECV_NET_COMM);
	const struct tcp_handle *first = NULL;
	int descriptor;
	uint64_t inode = comm && memory_read(memory, comm, &descriptor, sizeof(descriptor))
				 ? socket_inode(memory->pid, descriptor)
				 : 0;

	for (size_t i = 0; inode && !first && i < all->len; i++)
		first = all->items[i].inode == inode ? &all->items[i] : NULL;
	for (size_t i = 0; first && i < all->len; i++) {
		if (has_same_listener(first, &all->items[i], connection->send))
			*vec_push(&proxy->sockets) =
				(struct flow_socket){ &connection->flow, all->items[i] };
	}
	if (!first)
		return;

	struct interface interface = interface_with_ip(interfaces, tcp_handle_ip(first).text);
	snprintf(connection->flow.adapter, sizeof(connection->flow.adapter), "%s",
		 *interface.name ? interface.name : interface.ip);
	connection->flow.is_described = true;
}

static void describe_sockets(struct collector *collector, struct nccl_proxy *proxy)
{
	tcp_handle_list all = { 0 };
	interface_list interfaces = { 0 };

	if (now_ns() < collector->sockets.next_listing_ns && collector->sockets.listings >= 8)
		return;

	int error = list_sockets(collector, &all, &interfaces);
	for (; proxy->flows_described < proxy->flows.len; proxy->flows_described++) {
		struct connection_flow *flow = proxy->flows.items[proxy->flows_described];

		flow->network = NETWORK_TCP;
		if (!error && proxy->sockets.len < MAX_SOCKETS)
			find_sockets(collector, proxy, connection_of(flow), &all, &interfaces);
		if (!flow->is_described)
			proxy->flows_error = error
						     ?: proxy->sockets.len < MAX_SOCKETS ? -ENOENT
											 : -E2BIG;
	}
	vec_free(&all);
	vec_free(&interfaces);
}

static void read_sockets(struct collector *collector, struct nccl_proxy *proxy)
{
	struct tcp_query *queries = xcalloc(proxy->sockets.len, sizeof(*queries));

	for (size_t i = 0; i < proxy->sockets.len; i++) {
		struct flow_socket *socket = &proxy->sockets.items[i];

		queries[i] = (struct tcp_query){ &socket->handle, .is_sender = socket->flow->send };
		socket->flow->tcp = (struct tcp_progress){ .is_known = true };
	}
	if (collector->sockets.is_open)
		tcp_diag_read(collector->sockets.diag, queries, proxy->sockets.len);
	for (size_t i = 0; i < proxy->sockets.len; i++) {
		struct tcp_progress *sum = &proxy->sockets.items[i].flow->tcp,
				    *own = &queries[i].progress;

		sum->is_known &= own->is_known;
		sum->in_flight |= own->in_flight;
		sum->unread += own->unread;
		sum->backlog += own->backlog;
		sum->acked += own->acked;
		sum->retransmits += own->retransmits;
	}
	free(queries);
}

/* ---- Any network ---- */

static void describe_others(struct collector *collector, struct nccl_proxy *proxy,
			    const char *network)
{
	for (; proxy->flows_described < proxy->flows.len; proxy->flows_described++) {
		struct connection_flow *flow = proxy->flows.items[proxy->flows_described];
		uint32_t adapters = connection_adapters(collector, proxy, connection_of(flow));

		/* NVIDIA's plugin for InfiniBand, "IBext", is NCCL's own transport built apart. */
		flow->network = starts_with(network, "IB") ? NETWORK_RDMA : NETWORK_PLUGIN;
		if (adapters)
			memcpy(flow->adapter,
			       collector->state.adapters.items[__builtin_ctz(adapters)].adapter,
			       sizeof(flow->adapter));
		else
			snprintf(flow->adapter, sizeof(flow->adapter), "device %d",
				 connection_of(flow)->device);
		flow->is_described = true;
	}
}

/* A connection for sends has no other count that goes on between windows, or under a graph. */
static void read_first_send(struct collector *collector, struct nccl_proxy *proxy)
{
	vec_for_each (flow, &proxy->flows) {
		if ((*flow)->send && (*flow)->p2p) {
			proxy->sent_steps =
				MAX(proxy->sent_steps,
				    memory_field(&collector->memory,
						 connection_of(*flow)->resources, FIELD_SEND_STEP));
			return;
		}
	}
}

void collector_read_flows(struct collector *collector, struct nccl_proxy *proxy, bool was_read)
{
	if (proxy->flows_described < proxy->flows.len) {
		char *network = network_name(collector, proxy);

		if (network && !strcmp(network, SOCKET_NETWORK))
			describe_sockets(collector, proxy);
		else
			describe_others(collector, proxy, network ?: "");
		free(network);
	}
	if (proxy->sockets.len)
		read_sockets(collector, proxy);
	if (was_read)
		read_first_send(collector, proxy);
}

void socket_reader_close(struct socket_reader *reader)
{
	if (reader->is_open)
		close(reader->diag);
	reader->is_open = false;
}
