/* A process's own network namespace: its interfaces and its TCP sockets. Any of these can block. */
#pragma once
#include "proc/sockets.h"

typedef VEC(struct interface) interface_list;

/* Gives what run() does there, or -errno. Another namespace than ours needs CAP_SYS_ADMIN. */
int network_run_inside(pid_t pid, int (*run)(void *data), void *data);
/* Appends one for each address. */
int interfaces_read(pid_t pid, interface_list *interfaces);
/* The one with this address; if there is none, it has only the address. */
struct interface interface_with_ip(const interface_list *interfaces, const char *ip);

struct descriptor_survey {
	int count, limit;	 /* of open files; the limit is 0 if there is none */
	tcp_socket_list sockets; /* its own that listen, or that have had to send again */
	bool is_partial;	 /* a bound was reached */
};

/* 0 or -errno. */
int descriptors_survey(pid_t pid, struct descriptor_survey *survey);
