/*
 * NCCL's set-up expects a core for each thread: it spins on its sockets, and ends its service
 * threads only when their poll() times out. The executable defines these functions, so NCCL's
 * calls come here. They make set-up quick on a small machine, and leave the data path alone.
 */
#include "waits.h"
#include "base/base.h"
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <sys/socket.h>

enum { LONGEST_POLL_MS = 50 };

_Atomic bool waits_connecting, waits_patient;

static ssize_t yield_if_empty(ssize_t result)
{
	if (result < 0 && errno == EAGAIN && waits_connecting)
		sched_yield();
	return result;
}

ssize_t recv(int fd, void *data, size_t bytes, int flags)
{
	return yield_if_empty(recvfrom(fd, data, bytes, flags, NULL, NULL));
}

int accept(int fd, __SOCKADDR_ARG address, socklen_t *length)
{
	return yield_if_empty(accept4(fd, address, length, 0));
}

int poll(struct pollfd *fds, nfds_t count, int timeout_ms)
{
	int ms = waits_patient ? timeout_ms : MIN(timeout_ms, LONGEST_POLL_MS);
	struct timespec timeout = { ms / 1000, ms % 1000 * NS_PER_MS };
	int ready = ppoll(fds, count, timeout_ms < 0 ? NULL : &timeout, NULL);

	if (!ready && !timeout_ms && waits_connecting)
		sched_yield();
	return ready;
}
