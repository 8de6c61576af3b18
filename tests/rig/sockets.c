/* NCCL's calls to send() come here, because the executable defines it, and meet a link's fault. */
#include "common/links.h"
#include <errno.h>
#include <sys/socket.h>

ssize_t send(int fd, const void *data, size_t bytes, int flags)
{
	enum link_fault fault = link_fault_of(fd, data);

	if (fault == LINK_FINE)
		return sendto(fd, data, bytes, flags, NULL, 0);
	if (fault == LINK_DROPPING)
		return bytes;
	errno = fault == LINK_STALLED ? EAGAIN : ETIMEDOUT;
	return -1;
}
