#include "common/ports.h"
#include "common/links.h"
#include "common/node.h"
#include "common/options.h"
#include <stdatomic.h>

/* NCCL's defaults: an adapter tries 8 times, and waits 4.096 us * 2^20 for each answer. */
enum { TRIES = 8 };
#define DEFAULT_TIMEOUT_NS (UINT64_C(4096) << 20)

struct port *port_at(int node, int adapter)
{
	return &control->ports[node * MAX_GPUS + adapter];
}

int port_lid(const struct port *port)
{
	return 1 + port - control->ports;
}

struct gid port_gid(const struct port *port)
{
	int index = port - control->ports, lid = port_lid(port);

	if (options.roce)
		return (struct gid){
			{ [10] = 0xff, 0xff, 127, index % MAX_GPUS, index / MAX_GPUS, 1 }
		};
	return (struct gid){ { 0xfe, 0x80, [14] = lid >> 8, lid } };
}

bool port_is_down(const struct port *port)
{
	return port->times_down && !control->healed;
}

void port_take_down(void)
{
	port_at(node_index, adapter_near(node_gpu))->times_down++;
	control->struck = true;
}

enum delivery route_wait(struct route *route)
{
	uint64_t timeout_ns = options.retry_ms * NS_PER_MS / TRIES ?: DEFAULT_TIMEOUT_NS;

	route->silent_since_ns = route->silent_since_ns ?: now_ns();
	while (now_ns() - route->silent_since_ns >= (route->timeouts + 1) * timeout_ns) {
		route->from->timeouts++;
		if (++route->timeouts >= TRIES && options.retry_ms)
			return DELIVERY_FAILED;
	}
	return DELIVERY_PENDING;
}

enum delivery route_try(struct route *route, const void *data, pid_t peer)
{
	enum link_fault fault = link_fault_of((intptr_t)route, data);

	if (fault == LINK_FAILING) {
		route->from->timeouts += TRIES;
		return DELIVERY_FAILED;
	}
	if (fault == LINK_DROPPING)
		return DELIVERY_LOST;
	/* An adapter reaches itself without the fabric. NCCL does so to flush what it received. */
	bool cut =
		route->from != route->to && (port_is_down(route->from) || port_is_down(route->to));
	if (fault == LINK_STALLED || !peer || cut)
		return route_wait(route);
	return DELIVERY_POSSIBLE;
}

/* ---- Rates ---- */

static long percent_of(struct target slow, const struct port *port)
{
	return slow.rank >= 0 && port == port_at(slow.rank / options.gpus,
						 adapter_near(slow.rank % options.gpus))
		       ? slow.value
		       : 100;
}

long port_percent(const struct port *port)
{
	return percent_of(options.slow_port, port);
}

/* Queues the bytes at one stage of the way, which serves all in turn. Gives when they are through.
 */
static uint64_t pass(shared_int *until_ns, uint64_t from_ns, size_t bytes, long percent)
{
	int64_t ns = 8e5 * bytes / options.link_mbps / percent, before = *until_ns;

	while (!atomic_compare_exchange_weak(until_ns, &before, MAX(before, (int64_t)from_ns) + ns))
		;
	return MAX(before, (int64_t)from_ns) + ns;
}

static uint64_t cross(struct route *route, size_t bytes, uint64_t from_ns)
{
	struct port *from = route->from, *to = route->to;
	int node = (from - control->ports) / MAX_GPUS, far_node = (to - control->ports) / MAX_GPUS;
	uint64_t sent = pass(&from->sending_until_ns, from_ns, bytes,
			     MIN(port_percent(from), percent_of(options.slow_sends, from)));
	uint64_t received = pass(&to->receiving_until_ns, from_ns, bytes, port_percent(to));
	long of_path =
		far_node == (node + 1) % node_count() ? percent_of(options.slow_path, from) : 100;
	uint64_t routed = of_path < 100 ? pass(&from->path_until_ns, from_ns, bytes, of_path) : 0;
	uint64_t due_ns = MAX(sent, MAX(received, routed));

	from->waited_to_send_ns += due_ns - sent;
	return due_ns;
}

bool route_has_crossed(struct route *route, size_t bytes, uint64_t posted_ns)
{
	/* NCCL's notices of free buffers are a packet each, which slips in between the others. */
	if (!options.link_mbps || bytes <= PORT_MTU / 4 || route->from == route->to)
		return true;
	route->due_ns = route->due_ns ?: cross(route, bytes, MAX(posted_ns, route->last_due_ns));
	return now_ns() >= route->due_ns;
}

bool route_copy(struct route *route, struct iovec local, pid_t peer, void *remote, bool reads)
{
	struct iovec far = { remote, local.iov_len };
	int64_t packets = MAX(1, howmany(local.iov_len, PORT_MTU));
	struct port *source = reads ? route->to : route->from;
	struct port *target = reads ? route->from : route->to;

	if (local.iov_len && (reads ? process_vm_readv : process_vm_writev)(
				     peer, &local, 1, &far, 1, 0) != (ssize_t)local.iov_len)
		return false;
	route->silent_since_ns = route->timeouts = 0;
	route->last_due_ns = route->due_ns ?: route->last_due_ns;
	route->due_ns = 0;
	if (source != target) {
		source->sent_bytes += local.iov_len;
		source->sent_packets += packets;
		target->received_bytes += local.iov_len;
		target->received_packets += packets;
	}
	return true;
}
