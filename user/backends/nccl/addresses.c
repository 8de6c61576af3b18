/* The IP addresses of a communicator's ranks, which its proxy keeps from the bootstrap. */
#include "backends/nccl/known.h"
#include <arpa/inet.h>

enum { ADDRESSES_PER_READ = 1024, SAME_HOST_RANGES = 16, MAX_SAME_HOST = 4096 };

/* An ncclSocketAddress. */
union socket_address {
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

static bool read_addresses(struct collector *collector, const struct nccl_proxy *proxy, int first,
			   int count, union socket_address *into)
{
	uint64_t array = memory_field(&collector->memory, proxy->address, FIELD_PROXY_ADDRESSES);

	return array && memory_read(&collector->memory, array + first * sizeof(*into), into,
				    count * sizeof(*into));
}

struct label collector_peer_ip(struct collector *collector, const struct nccl_proxy *proxy,
			       int rank)
{
	union socket_address address;
	struct label ip = { "" };

	if (read_addresses(collector, proxy, rank, 1, &address))
		inet_ntop(address.v4.sin_family,
			  address.v4.sin_family == AF_INET ? (void *)&address.v4.sin_addr
							   : &address.v6.sin6_addr,
			  ip.text, sizeof(ip.text));
	return ip;
}

static bool same_ip(const union socket_address *a, const union socket_address *b)
{
	if (a->v4.sin_family != b->v4.sin_family)
		return false;
	if (a->v4.sin_family == AF_INET)
		return a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr;
	return a->v4.sin_family == AF_INET6 &&
	       IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr);
}

char *collector_same_host(struct collector *collector, const struct nccl_proxy *proxy)
{
	union socket_address own, some[ADDRESSES_PER_READ];
	VEC(int) ranks = { 0 };
	bool readable = read_addresses(collector, proxy, proxy->rank, 1, &own);

	for (int first = 0; readable && first < proxy->ranks; first += ADDRESSES_PER_READ) {
		int count = MIN(proxy->ranks - first, ADDRESSES_PER_READ);

		readable = read_addresses(collector, proxy, first, count, some);
		for (int i = 0; readable && i < count && ranks.len < MAX_SAME_HOST; i++) {
			if (same_ip(&some[i], &own))
				*vec_push(&ranks) = first + i;
		}
	}

	char *text = readable && ranks.len > 1
			     ? text_ranges(ranks.items, ranks.len, SAME_HOST_RANGES)
			     : NULL;
	vec_free(&ranks);
	return text;
}
