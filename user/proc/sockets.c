#include "proc/sockets.h"
#include "base/hashmap.h"
#include "proc/status.h"
#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>

enum { MAX_SOCKETS = 1 << 17, MAX_COLUMNS = 10, TCP_LISTENING = 10 };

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

/* Reading a table waits for no process, so the lock is held meanwhile. */
static struct {
	pthread_mutex_t lock;
	uint64_t since_ns;
	struct hashmap texts;  /* by inode, which is unique across namespaces */
	struct hashmap listed; /* a set of namespaces and tables */
} known = { .lock = PTHREAD_MUTEX_INITIALIZER };

struct endpoint {
	char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
	unsigned port;
};

/* The kernel prints each 32 bits of an address as a number of this machine. */
static struct endpoint parse_endpoint(const char *column, int family)
{
	const char *colon = strchrnul(column, ':');
	struct endpoint end = { .port = strtoul(*colon ? colon + 1 : "", NULL, 16) & UINT16_MAX };
	char address[INET6_ADDRSTRLEN];
	struct in6_addr ip = { 0 };

	for (size_t i = 0; i < ARRAY_LEN(ip.s6_addr32) && column + 8 * i < colon; i++)
		ip.s6_addr32[i] = strtoul(text_label("%.8s", column + 8 * i).text, NULL, 16);

	bool is_mapped = family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&ip);
	bool is_v6 = family == AF_INET6 && !is_mapped;
	inet_ntop(is_v6 ? AF_INET6 : AF_INET, &ip.s6_addr32[is_mapped ? 3 : 0], address,
		  sizeof(address));
	snprintf(end.text, sizeof(end.text), is_v6 ? "[%s]:%u" : "%s:%u", address, end.port);
	return end;
}

static char *describe_row(const struct table *table, char *const *columns)
{
	enum { LOCAL = 1, REMOTE, STATE, UNIX_PATH = 7 };

	/* The kernel shows each NUL of an abstract name as "@", and programs pad theirs with many.
	 */
	for (size_t end = table->family == AF_UNIX ? strlen(columns[UNIX_PATH] ?: "") : 0;
	     end > 1 && columns[UNIX_PATH][end - 1] == '@';)
		columns[UNIX_PATH][--end] = '\0';
	if (table->family == AF_UNIX)
		return columns[UNIX_PATH] ? xasprintf("Unix socket %s", columns[UNIX_PATH])
					  : xstrdup("a Unix socket");

	struct endpoint local = parse_endpoint(columns[LOCAL], table->family);
	struct endpoint remote = parse_endpoint(columns[REMOTE], table->family);
	if (remote.port)
		return xasprintf("%s %s -> %s", table->protocol, local.text, remote.text);
	return xasprintf("%s %s%s", table->protocol, local.text,
			 strtoul(columns[STATE], NULL, 16) == TCP_LISTENING ? " (listening)" : "");
}

/*
 * A Unix socket's path may hold a line feed, and so forge a row. Such a row comes after those of
 * TCP, which it cannot replace, and can only give another Unix socket a false path.
 */
static void add_row(const struct table *table, char *line)
{
	size_t inode_column = table->family == AF_UNIX ? 6 : 9;
	char *columns[MAX_COLUMNS + 1] = { 0 }, *rest = line;

	for (size_t i = 0; i <= inode_column + 1; i++)
		columns[i] = strtok_r(NULL, i <= inode_column ? " \n" : "\n", &rest);

	uint64_t inode = strtoull(columns[inode_column] ?: "", NULL, 10);
	if (inode && !hashmap_get(&known.texts, KEY(inode)))
		*hashmap_slot(&known.texts, KEY(inode)) = describe_row(table, columns);
}

static void read_table(pid_t pid, const struct table *table)
{
	FILE *file = fopen(text_label("/proc/%d/net/%s", pid, table->file).text, "re");
	char line[512];

	if (!file)
		return;
	while (known.texts.len < MAX_SOCKETS && fgets(line, sizeof(line), file))
		add_row(table, line);
	fclose(file);
}

char *socket_describe(pid_t pid, uint64_t inode)
{
	int64_t namespace = process_namespace(pid, "net");

	may_block();
	pthread_mutex_lock(&known.lock);
	if (now_ns() > known.since_ns + KEPT_NS) {
		hashmap_free(&known.texts, free);
		hashmap_free(&known.listed, NULL);
	}
	for (size_t i = 0; i < ARRAY_LEN(tables) && !hashmap_get(&known.texts, KEY(inode)); i++) {
		const int64_t key[] = { namespace < 0 ? -pid : namespace, (int64_t)i };

		if (!hashmap_add(&known.listed, KEY(key)))
			continue;
		read_table(pid, &tables[i]);
		known.since_ns = now_ns();
	}

	const char *found = hashmap_get(&known.texts, KEY(inode));
	char *text = found ? text_clean(found) : NULL;
	pthread_mutex_unlock(&known.lock);
	return text;
}
