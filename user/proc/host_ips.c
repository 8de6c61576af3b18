#include "proc/host_ips.h"
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>

enum { HOST_ADDRESSES = 16 };

void host_ips_read(struct run *snapshot)
{
	struct ifaddrs *interfaces = NULL;

	getifaddrs(&interfaces);
	for (struct ifaddrs *each = interfaces; each && snapshot->ips.len < HOST_ADDRESSES;
	     each = each->ifa_next) {
		const struct sockaddr_in *v4 = (void *)each->ifa_addr;
		const struct sockaddr_in6 *v6 = (void *)each->ifa_addr;
		struct label ip;

		if (!v4 || each->ifa_flags & IFF_LOOPBACK ||
		    (v4->sin_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&v6->sin6_addr)))
			continue;
		if (inet_ntop(v4->sin_family,
			      v4->sin_family == AF_INET ? (const void *)&v4->sin_addr
							: &v6->sin6_addr,
			      ip.text, sizeof(ip.text)))
			*vec_push(&snapshot->ips) = xstrdup(ip.text);
	}
	freeifaddrs(interfaces);
}
