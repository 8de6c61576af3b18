#include "proc/network.h"
#include "base/file.h"
#include "base/task.h"
#include "proc/status.h"
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <inttypes.h>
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
	MAX_TABLE_ROWS = 1 << 18,
	MAX_SOCKETS = 4096,
};

/* ---- Interfaces ---- */

struct interface_query {
	int namespace; /* a descriptor of the one to enter, or -1 for our own */
	interface_list *interfaces;
	int error;
};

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

static void list_interfaces(void *data)
{
	struct interface_query *query = data;
	struct ifaddrs *all;

	if ((query->namespace >= 0 && setns(query->namespace, CLONE_NEWNET)) || getifaddrs(&all)) {
		query->error = -errno;
		return;
	}

	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	for (const struct ifaddrs *each = all; each && query->interfaces->len < MAX_INTERFACES;
	     each = each->ifa_next)
		add_interface(query->interfaces, each, fd);
	if (fd >= 0)
		close(fd);
	freeifaddrs(all);
}

int interfaces_read(pid_t pid, interface_list *interfaces)
{
	struct interface_query query = { -1, interfaces, 0 };
	struct stat theirs;

	may_block();
	int fd = open(text_label("/proc/%d/ns/net", pid).text, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	if (!fstat(fd, &theirs) && (int64_t)theirs.st_ino == own_namespace("net")) {
		list_interfaces(&query);
	} else {
		/* The thread that enters the namespace ends there. */
		query.namespace = fd;
		struct task *task = task_start(list_interfaces, NULL, &query);

		if (!task)
			query.error = -EAGAIN;
		while (task && !task_wait(task, now_ns() + NS_PER_SEC))
			;
		task_release(task);
	}
	close(fd);
	return query.error;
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

/* ---- Sockets ---- */

/* The kernel prints an address as 32-bit words, each in the machine's own byte order. */
static bool parse_ip(const char *digits, char ip[IP_TEXT_SIZE])
{
	enum { WORD_DIGITS = 8 };
	size_t length = strlen(digits);
	struct in6_addr address = { 0 };

	if (length != WORD_DIGITS && length != WORD_DIGITS * ARRAY_LEN(address.s6_addr32))
		return false;
	for (size_t i = 0; i < length / WORD_DIGITS; i++)
		address.s6_addr32[i] =
			strtoul(text_label("%.8s", digits + i * WORD_DIGITS).text, NULL, 16);
	if (length == WORD_DIGITS)
		return inet_ntop(AF_INET, &address, ip, IP_TEXT_SIZE);
	if (IN6_IS_ADDR_V4MAPPED(&address))
		return inet_ntop(AF_INET, &address.s6_addr32[3], ip, IP_TEXT_SIZE);
	return inet_ntop(AF_INET6, &address, ip, IP_TEXT_SIZE);
}

bool tcp_socket_parse(const char *line, struct tcp_socket *socket)
{
	char own[33], far[33];
	unsigned port, to_port, state;

	/* NOLINTNEXTLINE(cert-err34-c): the widths rule out an overflow. */
	if (sscanf(line, "%*s %32[0-9A-F]:%4x %32[0-9A-F]:%4x %2x %*s %*s %8x %*s %*s %19" SCNu64,
		   own, &port, far, &to_port, &state, &socket->retransmits, &socket->inode) != 7)
		return false;
	socket->port = port;
	socket->to_port = to_port;
	socket->state = state;
	return parse_ip(own, socket->ip) && parse_ip(far, socket->to_ip);
}

/* The table has the whole namespace's. A kernel without IPv6 has no tcp6. */
static void add_sockets(pid_t pid, const char *table, const struct hashmap *inodes,
			struct descriptor_survey *survey)
{
	FILE *file = fopen(text_label("/proc/%d/net/%s", pid, table).text, "re");
	char line[256];

	for (int rows = 0; file && fgets(line, sizeof(line), file); rows++) {
		struct tcp_socket socket;

		if (rows == MAX_TABLE_ROWS || survey->sockets.len == MAX_SOCKETS) {
			survey->is_partial = true;
			break;
		}
		if (tcp_socket_parse(line, &socket) &&
		    (socket.state == TCP_LISTEN || socket.retransmits) &&
		    hashmap_get(inodes, KEY(socket.inode)))
			*vec_push(&survey->sockets) = socket;
	}
	if (file)
		fclose(file);
}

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
	struct hashmap inodes = { 0 };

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

			hashmap_add(&inodes, KEY(inode));
		}
	}
	closedir(folder);
	survey->limit = descriptor_limit(pid);
	if (inodes.len) {
		add_sockets(pid, "tcp", &inodes, survey);
		add_sockets(pid, "tcp6", &inodes, survey);
	}
	hashmap_free(&inodes, NULL);
	return 0;
}
