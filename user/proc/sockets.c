#include "proc/sockets.h"
#include "base/hashmap.h"
#include "proc/status.h"
#include <arpa/inet.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>

enum { MAX_SOCKETS = 1 << 17, TCP_TABLES = 2 };

/* The kernel walks every socket of the host to list a table, so the ranks of a node share one. */
#define KEPT_NS NS_PER_SEC

/* They are read in this order, until the socket is found. */
static const struct table {
	const char *file, *protocol;
	int family;
} tables[] = {
	{ "tcp", "TCP", AF_INET }, { "tcp6", "TCP", AF_INET6 }, { "unix", NULL, AF_UNIX },
	{ "udp", "UDP", AF_INET }, { "udp6", "UDP", AF_INET6 },
};

struct socket_row {
	const struct table *table;
	struct tcp_socket socket; /* of a Unix socket, only the inode */
	char path[];		  /* of a Unix socket, or "" */
};

/* Reading a table waits for no process, so the lock is held meanwhile. */
static struct {
	pthread_mutex_t lock;
	uint64_t since_ns;
	struct hashmap rows;   /* by inode, which is unique across namespaces */
	struct hashmap listed; /* a set of namespaces and tables */
} known = { .lock = PTHREAD_MUTEX_INITIALIZER };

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

/*
 * A Unix socket's path may hold a line feed, and so forge a row. Such a row comes after those of
 * TCP, which it cannot replace, and can only give another Unix socket a false path.
 */
static void add_row(const struct table *table, char *line)
{
	struct tcp_socket socket = { 0 };
	int path_at = 0;

	/* NOLINTNEXTLINE(cert-err34-c): the width rules out an overflow. */
	if (table->family == AF_UNIX ? sscanf(line, "%*s %*s %*s %*s %*s %*s %19" SCNu64 " %n",
					      &socket.inode, &path_at) != 1
				     : !tcp_socket_parse(line, &socket))
		return;
	if (!socket.inode || hashmap_get(&known.rows, KEY(socket.inode)))
		return;

	/* The kernel shows each NUL of an abstract name as "@", and programs pad theirs with many.
	 */
	size_t length = path_at ? strcspn(line + path_at, "\n") : 0;
	while (length > 1 && line[path_at + length - 1] == '@')
		length--;

	struct socket_row *row = xcalloc(1, sizeof(*row) + length + 1);
	row->table = table;
	row->socket = socket;
	memcpy(row->path, line + path_at, length);
	*hashmap_slot(&known.rows, KEY(socket.inode)) = row;
}

/* Under the lock, and only if it has not been read lately. A kernel without IPv6 has no tcp6. */
static void read_table(pid_t pid, int64_t namespace, size_t index)
{
	const int64_t key[] = { namespace < 0 ? -pid : namespace, (int64_t)index };
	char line[512];

	if (!hashmap_add(&known.listed, KEY(key)))
		return;

	FILE *file = fopen(text_label("/proc/%d/net/%s", pid, tables[index].file).text, "re");
	while (file && known.rows.len < MAX_SOCKETS && fgets(line, sizeof(line), file))
		add_row(&tables[index], line);
	if (file)
		fclose(file);
	known.since_ns = now_ns();
}

static void lock_tables(void)
{
	may_block();
	pthread_mutex_lock(&known.lock);
	if (now_ns() > known.since_ns + KEPT_NS) {
		hashmap_free(&known.rows, free);
		hashmap_free(&known.listed, NULL);
	}
}

static struct phrase endpoint_phrase(const char *ip, int port)
{
	return phrase(strchr(ip, ':') ? "[%s]:%d" : "%s:%d", ip, port);
}

static struct phrase row_phrase(const struct socket_row *row)
{
	const struct tcp_socket *socket = &row->socket;
	struct phrase own = endpoint_phrase(socket->ip, socket->port);

	if (row->table->family == AF_UNIX)
		return *row->path ? phrase("Unix socket %s", row->path) : phrase("a Unix socket");
	if (socket->to_port)
		return phrase("%s %s -> %s", row->table->protocol, own.text,
			      endpoint_phrase(socket->to_ip, socket->to_port).text);
	return phrase("%s %s%s", row->table->protocol, own.text,
		      socket->state == TCP_LISTEN ? " (listening)" : "");
}

char *socket_describe(pid_t pid, uint64_t inode)
{
	int64_t namespace = process_namespace(pid, "net");

	lock_tables();
	for (size_t i = 0; i < ARRAY_LEN(tables) && !hashmap_get(&known.rows, KEY(inode)); i++)
		read_table(pid, namespace, i);

	const struct socket_row *row = hashmap_get(&known.rows, KEY(inode));
	char *text = row ? xstrdup(row_phrase(row).text) : NULL;
	pthread_mutex_unlock(&known.lock);
	return text;
}

bool tcp_sockets_find(pid_t pid, const uint64_t *inodes, size_t count, tcp_socket_list *sockets)
{
	int64_t namespace = process_namespace(pid, "net");

	lock_tables();
	for (size_t i = 0; i < TCP_TABLES; i++)
		read_table(pid, namespace, i);
	for (size_t i = 0; i < count; i++) {
		const struct socket_row *row = hashmap_get(&known.rows, KEY(inodes[i]));

		if (row && row->table < tables + TCP_TABLES)
			*vec_push(sockets) = row->socket;
	}

	bool is_whole = known.rows.len < MAX_SOCKETS;
	pthread_mutex_unlock(&known.lock);
	return is_whole;
}
