#include "common/ports.h"
#include "common/links.h"
#include "common/node.h"
#include "common/options.h"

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
	if (source != target) {
		source->sent_bytes += local.iov_len;
		source->sent_packets += packets;
		target->received_bytes += local.iov_len;
		target->received_packets += packets;
	}
	return true;
}
