#include "proc/tcp_diag.h"
#include "proc/network.h"
#include <arpa/inet.h>
#include <errno.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
	ESTABLISHED =
		1, /* <netinet/tcp.h> has the name, and cannot be included with <linux/tcp.h> */
	MAX_LISTED_SOCKETS = 1 << 17,
	BATCH = 16, /* so that the answers fit the smallest receive buffer */
	ANSWER_BYTES = 1024,
};

struct diag_request {
	struct nlmsghdr header;
	struct inet_diag_req_v2 body;
};

static int open_netlink(UNUSED void *unused)
{
	int diag = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);

	return diag < 0 ? -errno : diag;
}

int tcp_diag_open(pid_t pid)
{
	return network_run_inside(pid, open_netlink, NULL);
}

static struct diag_request request_for(uint8_t family, uint16_t flags, uint32_t sequence)
{
	return (struct diag_request){
		{ sizeof(struct diag_request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | flags, sequence,
		  0 },
		{ family, IPPROTO_TCP, .idiag_states = 1 << ESTABLISHED },
	};
}

static const struct inet_diag_msg *socket_in(const struct nlmsghdr *header)
{
	return header->nlmsg_type == SOCK_DIAG_BY_FAMILY &&
			       header->nlmsg_len >= NLMSG_LENGTH(sizeof(struct inet_diag_msg))
		       ? NLMSG_DATA(header)
		       : NULL;
}

static int list_family(int diag, uint8_t family, tcp_handle_list *handles)
{
	struct diag_request request = request_for(family, NLM_F_DUMP, 0);
	_Alignas(struct nlmsghdr) char answer[32768];

	if (send(diag, &request, sizeof(request), 0) < 0)
		return -errno;
	for (ssize_t length; (length = recv(diag, answer, sizeof(answer), MSG_DONTWAIT)) > 0;) {
		for (const struct nlmsghdr *header = (void *)answer; NLMSG_OK(header, length);
		     header = NLMSG_NEXT(header, length)) {
			const struct inet_diag_msg *socket = socket_in(header);

			/* Both that and the end of the list carry a status. */
			if (!socket)
				return MIN(*(const int *)NLMSG_DATA(header), 0);
			if (handles->len < MAX_LISTED_SOCKETS)
				*vec_push(handles) =
					(struct tcp_handle){ socket->id, socket->idiag_family,
							     socket->idiag_inode };
		}
	}
	return -errno;
}

int tcp_diag_list(int diag, tcp_handle_list *handles)
{
	may_block();

	int error = list_family(diag, AF_INET, handles);
	if (!error)
		list_family(diag, AF_INET6, handles); /* a kernel may lack it */
	return error;
}

static void take_answer(const struct nlmsghdr *header, struct tcp_query *query)
{
	const struct inet_diag_msg *socket = socket_in(header);

	if (!socket)
		return;
	query->progress = (struct tcp_progress){ true, socket->idiag_rqueue,
						 .backlog = socket->idiag_wqueue };

	ssize_t left = header->nlmsg_len - NLMSG_LENGTH(sizeof(*socket));
	for (const struct rtattr *attribute = (const void *)(socket + 1); RTA_OK(attribute, left);
	     attribute = RTA_NEXT(attribute, left)) {
		struct tcp_info info = { 0 };

		if (attribute->rta_type != INET_DIAG_INFO)
			continue;
		memcpy(&info, RTA_DATA(attribute), MIN(sizeof(info), RTA_PAYLOAD(attribute)));
		query->progress.in_flight = info.tcpi_unacked;
		query->progress.acked = info.tcpi_bytes_acked;
		query->progress.retransmits = info.tcpi_total_retrans;
	}
}

/* The kernel has answered by the time that send() returns. */
static void read_batch(int diag, struct tcp_query *queries, size_t count)
{
	struct diag_request requests[BATCH];
	_Alignas(struct nlmsghdr) char answers[BATCH][ANSWER_BYTES];
	struct iovec buffers[BATCH];
	struct mmsghdr messages[BATCH];

	for (size_t i = 0; i < count; i++) {
		requests[i] = request_for(queries[i].handle->family, 0, i);
		requests[i].body.id = queries[i].handle->id;
		/* Only this part takes the socket's lock, for a moment. */
		requests[i].body.idiag_ext = queries[i].is_sender << (INET_DIAG_INFO - 1);
		buffers[i] = (struct iovec){ answers[i], ANSWER_BYTES };
		messages[i] =
			(struct mmsghdr){ .msg_hdr = { .msg_iov = &buffers[i], .msg_iovlen = 1 } };
		queries[i].progress.is_known = false;
	}
	if (send(diag, requests, count * sizeof(*requests), 0) < 0)
		return;
	for (int i = 0, got = recvmmsg(diag, messages, count, MSG_DONTWAIT, NULL); i < got; i++) {
		const struct nlmsghdr *header = (const void *)answers[i];

		if (NLMSG_OK(header, messages[i].msg_len) && header->nlmsg_seq < count)
			take_answer(header, &queries[header->nlmsg_seq]);
	}
}

void tcp_diag_read(int diag, struct tcp_query *queries, size_t count)
{
	may_block();
	for (size_t first = 0; first < count; first += BATCH)
		read_batch(diag, queries + first, MIN(count - first, BATCH));
}

uint64_t socket_inode(pid_t pid, int descriptor)
{
	char target[64] = "";

	may_block();
	return readlink(text_label("/proc/%d/fd/%d", pid, descriptor).text, target,
			sizeof(target) - 1) > 0 &&
			       starts_with(target, "socket:[")
		       ? strtoull(target + strlen("socket:["), NULL, 10)
		       : 0;
}

struct label tcp_handle_ip(const struct tcp_handle *handle)
{
	const struct in6_addr *address = (const void *)handle->id.idiag_src;
	struct label ip = { "" };

	if (handle->family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(address))
		inet_ntop(AF_INET, &address->s6_addr32[3], ip.text, sizeof(ip.text));
	else
		inet_ntop(handle->family, address, ip.text, sizeof(ip.text));
	return ip;
}
