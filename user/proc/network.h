/* A process's own network namespace: its interfaces and its TCP sockets. Any of these can block. */
#pragma once
#include "model/setup.h"

typedef VEC(struct interface) interface_list;

/* Appends one for each address. In another namespace than ours, it needs CAP_SYS_ADMIN. */
int interfaces_read(pid_t pid, interface_list *interfaces);
/* The one with this address; if there is none, it has only the address. */
struct interface interface_with_ip(const interface_list *interfaces, const char *ip);

/* A row of /proc/PID/net/tcp or tcp6. */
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

struct descriptor_survey {
	int count, limit;	 /* of open files; the limit is 0 if there is none */
	tcp_socket_list sockets; /* its own that listen, or that have had to send again */
	bool is_partial;	 /* a bound was reached */
};

/* 0 or -errno. */
int descriptors_survey(pid_t pid, struct descriptor_survey *survey);
