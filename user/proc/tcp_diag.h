/*
 * How far TCP connections have got, from the kernel's sock_diag, as `ss` reads it. The sockets are
 * never opened, so their owner notices nothing.
 */
#pragma once
#include "proc/sockets.h"
#include <linux/inet_diag.h>

/* One established connection. */
struct tcp_handle {
	struct inet_diag_sockid id;
	uint8_t family;
	uint32_t inode;
};

typedef VEC(struct tcp_handle) tcp_handle_list;

struct tcp_progress {
	bool is_known;
	uint32_t unread;  /* bytes that have arrived, and that the program has yet to read */
	uint32_t backlog; /* bytes that it has written, and that the peer has yet to confirm */
	/* These are read only of a sender. */
	bool in_flight; /* some of the backlog has been sent */
	uint64_t acked; /* bytes */
	uint32_t retransmits;
};

struct tcp_query {
	const struct tcp_handle *handle;
	bool is_sender;
	struct tcp_progress progress;
};

/* A descriptor for the process's network namespace, or -errno. These three may block. */
int tcp_diag_open(pid_t pid);
/* Appends the namespace's established connections. 0 or -errno. */
int tcp_diag_list(int diag, tcp_handle_list *handles);
void tcp_diag_read(int diag, struct tcp_query *queries, size_t count);

/* The inode of the socket that the process has under this descriptor, or 0. */
uint64_t socket_inode(pid_t pid, int descriptor);
/* The address at its own end. */
struct label tcp_handle_ip(const struct tcp_handle *handle);
