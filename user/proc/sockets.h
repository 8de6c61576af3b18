/* The addresses of a process's sockets, from the kernel's tables of its own network namespace. */
#pragma once
#include "model/setup.h"

/* A row of /proc/PID/net/tcp or tcp6. Those of UDP have the same form. */
struct tcp_socket {
	char ip[IP_TEXT_SIZE], to_ip[IP_TEXT_SIZE];
	int port, to_port;
	int state;	      /* as in <netinet/tcp.h> */
	unsigned retransmits; /* since the last answer */
	uint64_t inode;
};

typedef VEC(struct tcp_socket) tcp_socket_list;

/* False for the heading, or a line that is not such a row. */
bool tcp_socket_parse(const char *line, struct tcp_socket *socket);

/* "TCP 10.0.0.1:40312 -> 10.0.0.2:29500", as a new string; or NULL. No socket is touched. */
char *socket_describe(pid_t pid, uint64_t inode);
/* Appends those of these sockets that are TCP's. False if the tables were too long to read. */
bool tcp_sockets_find(pid_t pid, const uint64_t *inodes, size_t count, tcp_socket_list *sockets);
