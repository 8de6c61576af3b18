#include "proc/queue_pairs.h"
#include "model/hardware.h"
#include <errno.h>
#include <limits.h>
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { DATAGRAM_BYTES = 64 << 10, MAX_QUEUE_PAIRS = 1 << 20 };

/* A run of netlink attributes, or the payload of one. */
struct attributes {
	const char *bytes;
	size_t size;
};

/* Takes the first attribute off the run. False at its end, or if it is damaged. */
static bool next_attribute(struct attributes *run, unsigned *type, struct attributes *payload)
{
	struct nlattr header;

	if (run->size < sizeof(header))
		return false;
	memcpy(&header, run->bytes, sizeof(header));
	if (header.nla_len < sizeof(header) || header.nla_len > run->size)
		return false;
	*type = header.nla_type & NLA_TYPE_MASK;
	*payload =
		(struct attributes){ run->bytes + sizeof(header), header.nla_len - sizeof(header) };

	size_t taken = MIN(roundup((size_t)header.nla_len, NLA_ALIGNTO), run->size);
	run->bytes += taken;
	run->size -= taken;
	return true;
}

/* Empty if the run has none of that type. */
static struct attributes find_attribute(struct attributes run, unsigned wanted)
{
	struct attributes payload;

	for (unsigned type; next_attribute(&run, &type, &payload);) {
		if (type == wanted)
			return payload;
	}
	return (struct attributes){ 0 };
}

static bool get_number(struct attributes run, unsigned type, void *into, size_t size)
{
	struct attributes payload = find_attribute(run, type);

	if (payload.size == size)
		memcpy(into, payload.bytes, size);
	return payload.size == size;
}

static void add_pairs(struct rdma_replies *replies, struct attributes table)
{
	struct attributes entry;

	for (unsigned type; next_attribute(&table, &type, &entry);) {
		uint32_t tid, port;
		uint8_t state;

		/* The kernel's own have no thread, and one that is not connected yet has no port.
		 */
		if (type == RDMA_NLDEV_ATTR_RES_QP_ENTRY &&
		    get_number(entry, RDMA_NLDEV_ATTR_RES_PID, &tid, sizeof(tid)) &&
		    get_number(entry, RDMA_NLDEV_ATTR_PORT_INDEX, &port, sizeof(port)) &&
		    get_number(entry, RDMA_NLDEV_ATTR_RES_STATE, &state, sizeof(state)) && tid &&
		    tid <= INT_MAX && port && port <= MAX_PORT_NUMBER &&
		    state < QUEUE_PAIR_STATE_COUNT && replies->pairs.len < MAX_QUEUE_PAIRS)
			*vec_push(&replies->pairs) = (struct queue_pair){ tid, port, state };
	}
}

static void add_message(struct rdma_replies *replies, struct attributes message)
{
	struct attributes name = find_attribute(message, RDMA_NLDEV_ATTR_DEV_NAME);

	if (name.size != strlen(replies->adapter) + 1 ||
	    memcmp(name.bytes, replies->adapter, name.size) != 0)
		return;
	replies->has_index |= get_number(message, RDMA_NLDEV_ATTR_DEV_INDEX, &replies->index,
					 sizeof(replies->index));
	add_pairs(replies, find_attribute(message, RDMA_NLDEV_ATTR_RES_QP));
}

int rdma_replies_add(struct rdma_replies *replies, const void *datagram, size_t size)
{
	const char *bytes = datagram;
	struct nlmsghdr header;

	for (size_t at = 0; at < size; at += NLMSG_ALIGN((size_t)header.nlmsg_len)) {
		if (size - at < sizeof(header))
			return -EBADMSG;
		memcpy(&header, bytes + at, sizeof(header));
		if (header.nlmsg_len < sizeof(header) || header.nlmsg_len > size - at)
			return -EBADMSG;

		struct attributes payload = { bytes + at + sizeof(header),
					      header.nlmsg_len - sizeof(header) };
		if (header.nlmsg_type == NLMSG_DONE || header.nlmsg_type == NLMSG_ERROR) {
			int error = 0; /* both begin with one */

			if (payload.size >= sizeof(error))
				memcpy(&error, payload.bytes, sizeof(error));
			return error > 0 || error < -MAX_ERRNO ? -EBADMSG : error;
		}
		add_message(replies, payload);
	}
	return 1;
}

/* Of the adapter, once its index is known; before that, of all. */
static int dump(int fd, unsigned command, struct rdma_replies *replies)
{
	struct {
		struct nlmsghdr header;
		struct nlattr attribute;
		uint32_t index;
	} request = {
		.header.nlmsg_len = replies->has_index ? sizeof(request) : sizeof(request.header),
		.header.nlmsg_type = RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command),
		.header.nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP,
		.attribute = { sizeof(request.attribute) + sizeof(request.index),
			       RDMA_NLDEV_ATTR_DEV_INDEX },
		.index = replies->index,
	};
	char *datagram = xcalloc(1, DATAGRAM_BYTES);
	int result = send(fd, &request, request.header.nlmsg_len, 0) < 0 ? -errno : 1;

	while (result > 0) {
		ssize_t size = recv(fd, datagram, DATAGRAM_BYTES, 0);

		result = size < 0 ? -errno : rdma_replies_add(replies, datagram, size);
	}
	free(datagram);
	return result;
}

int queue_pairs_read(const char *adapter, queue_pair_list *pairs)
{
	const struct sockaddr_nl kernel = { .nl_family = AF_NETLINK };
	struct rdma_replies replies = { .adapter = adapter };
	int error;

	may_block();
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_RDMA);
	if (fd < 0)
		return -errno;
	if (connect(fd, (const struct sockaddr *)&kernel, sizeof(kernel)))
		error = -errno;
	else
		error = dump(fd, RDMA_NLDEV_CMD_GET, &replies);
	if (!error)
		error = replies.has_index ? dump(fd, RDMA_NLDEV_CMD_RES_QP_GET, &replies) : -ENODEV;
	close(fd);
	*pairs = replies.pairs;
	return error;
}
