#include "proc/network.h"
#include "base/file.h"
#include "base/task.h"
#include "proc/status.h"
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
	MAX_INTERFACES = 4096,
	MAX_DESCRIPTORS = 1 << 16,
	MAX_SOCKETS = 4096,
};

/* ---- Entering a namespace ---- */

struct namespace_visit {
	int namespace; /* a descriptor */
	int (*run)(void *data);
	void *data;
	int result;
};

static void visit(void *data)
{
	struct namespace_visit *visit = data;

	visit->result = setns(visit->namespace, CLONE_NEWNET) ? -errno : visit->run(visit->data);
}

int network_run_inside(pid_t pid, int (*run)(void *data), void *data)
{
	struct namespace_visit inside = { .run = run, .data = data, .result = -EAGAIN };
	struct stat theirs;

	may_block();
	inside.namespace = open(text_label("/proc/%d/ns/net", pid).text, O_RDONLY | O_CLOEXEC);
	if (inside.namespace < 0)
		return -errno;
	if (!fstat(inside.namespace, &theirs) && (int64_t)theirs.st_ino == own_namespace("net")) {
		inside.result = run(data);
	} else {
		/* The thread that enters the namespace ends there. */
		struct task *task = task_start(visit, NULL, &inside);

		while (task && !task_wait(task, now_ns() + NS_PER_SEC))
			;
		task_release(task);
	}
	close(inside.namespace);
	return inside.result;
}

/* ---- Interfaces ---- */

static void add_interface(interface_list *interfaces, const struct ifaddrs *each, int socket)
{
	const struct sockaddr_in *v4 = (void *)each->ifa_addr;
	const struct sockaddr_in6 *v6 = (void *)each->ifa_addr;
	struct interface interface = { 0 };
	struct ifreq request = { 0 };

	if (!v4 ||
	    !inet_ntop(v4->sin_family,
		       v4->sin_family == AF_INET ? (const void *)&v4->sin_addr : &v6->sin6_addr,
		       interface.ip, sizeof(interface.ip)))
		return;
	text_clean_into(interface.name, sizeof(interface.name), each->ifa_name);
	/* A name with a colon is an address's label, which the kernel would take for a module's. */
	snprintf(request.ifr_name, sizeof(request.ifr_name), "%.*s",
		 (int)strcspn(each->ifa_name, ":"), each->ifa_name);
	if (!ioctl(socket, SIOCGIFMTU, &request))
		interface.mtu = request.ifr_mtu;
	*vec_push(interfaces) = interface;
}

static int list_interfaces(void *data)
{
	interface_list *interfaces = data;
	struct ifaddrs *all;

	if (getifaddrs(&all))
		return -errno;

	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	for (const struct ifaddrs *each = all; each && interfaces->len < MAX_INTERFACES;
	     each = each->ifa_next)
		add_interface(interfaces, each, fd);
	if (fd >= 0)
		close(fd);
	freeifaddrs(all);
	return 0;
}

int interfaces_read(pid_t pid, interface_list *interfaces)
{
	return network_run_inside(pid, list_interfaces, interfaces);
}

struct interface interface_with_ip(const interface_list *interfaces, const char *ip)
{
	struct interface unknown = { 0 };

	vec_for_each (interface, interfaces) {
		if (!strcmp(interface->ip, ip))
			return *interface;
	}
	snprintf(unknown.ip, sizeof(unknown.ip), "%s", ip);
	return unknown;
}

/* ---- Descriptors ---- */

static int descriptor_limit(pid_t pid)
{
	char text[4096];
	const char *value = file_read(text, sizeof(text), "/proc/%d/limits", pid) > 0
				    ? file_value(text, "Max open files")
				    : NULL;
	unsigned long limit = strtoul(value ?: "", NULL, 10);

	return MIN(limit, INT_MAX);
}

int descriptors_survey(pid_t pid, struct descriptor_survey *survey)
{
	static const char prefix[] = "socket:[";
	struct hashmap seen = { 0 }; /* inodes; a socket can have several descriptors */
	VEC(uint64_t) inodes = { 0 };
	tcp_socket_list sockets = { 0 };

	may_block();
	DIR *folder = opendir(text_label("/proc/%d/fd", pid).text);
	if (!folder)
		return -errno;
	for (struct dirent *entry; !survey->is_partial && (entry = readdir(folder));) {
		char target[sizeof(prefix) + 24] = "";

		if (readlinkat(dirfd(folder), entry->d_name, target, sizeof(target) - 1) < 0)
			continue;
		survey->is_partial = ++survey->count == MAX_DESCRIPTORS;
		if (!strncmp(target, prefix, strlen(prefix))) {
			uint64_t inode = strtoull(target + strlen(prefix), NULL, 10);

			if (hashmap_add(&seen, KEY(inode)))
				*vec_push(&inodes) = inode;
		}
	}
	closedir(folder);
	survey->limit = descriptor_limit(pid);
	if (inodes.len)
		survey->is_partial |= !tcp_sockets_find(pid, inodes.items, inodes.len, &sockets);
	vec_for_each (socket, &sockets) {
		survey->is_partial |= survey->sockets.len == MAX_SOCKETS;
		if (survey->sockets.len < MAX_SOCKETS &&
		    (socket->state == TCP_LISTEN || socket->retransmits))
			*vec_push(&survey->sockets) = *socket;
	}
	vec_free(&sockets);
	vec_free(&inodes);
	hashmap_free(&seen, NULL);
	return 0;
}
