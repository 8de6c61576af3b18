/*
 * waiting FIFO FILE: a C++ program with a thread in each kind of wait, named after that. It prints
 * its TCP connection's two ports, and ends when its input does. It needs a network namespace of its
 * own, whose loopback it brings up. FIFO has no writer, and a read of FILE never returns.
 */
#include <arpa/inet.h>
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <mutex>
#include <net/if.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <thread>
#include <unistd.h>

#define KEPT __attribute__((noipa))

namespace
{
std::mutex held;
char byte;

int checked(int result)
{
	if (result < 0) {
		perror("waiting");
		exit(1);
	}
	return result;
}

template <typename Work> std::thread *start(const char *name, Work work)
{
	auto *thread = new std::thread(work);

	pthread_setname_np(thread->native_handle(), name);
	return thread;
}

int port_of(int socket)
{
	sockaddr_in6 address = {};
	socklen_t size = sizeof(address);

	checked(getsockname(socket, reinterpret_cast<sockaddr *>(&address), &size));
	return ntohs(address.sin6_port); /* IPv4 has it in the same place */
}
} // namespace

namespace store
{
struct Client {
	int socket;

	__attribute__((always_inline)) void receive() const
	{
		checked(static_cast<int>(recv(socket, &byte, 1, 0)));
	}

	KEPT void doWait(int tries, const char *) const
	{
		while (tries--)
			receive();
	}
};

template <typename Item> KEPT void fetch(int fd, Item *into)
{
	checked(static_cast<int>(read(fd, into, sizeof(*into))));
}
} // namespace store

int main(int, char **argv)
{
	int listener = checked(socket(AF_INET, SOCK_STREAM, 0)), ends[2];
	sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, {} };
	ifreq loopback = { { "lo" }, {} };

	loopback.ifr_flags = IFF_UP;
	checked(ioctl(listener, SIOCSIFFLAGS, &loopback));
	checked(bind(listener, reinterpret_cast<sockaddr *>(&address), sizeof(address)));
	checked(listen(listener, 1));
	address.sin_port = htons(port_of(listener));

	store::Client client = { checked(socket(AF_INET, SOCK_STREAM, 0)) };
	checked(connect(client.socket, reinterpret_cast<sockaddr *>(&address), sizeof(address)));
	checked(accept(listener, nullptr, nullptr));
	checked(pipe(ends));
	held.lock();

	std::thread *receiver = start("recv", [&] { client.doWait(1, "key"); });
	start("join", [&] { receiver->join(); });
	start("mutex", [] { held.lock(); });
	start("accept", [&] { checked(accept(listener, nullptr, nullptr)); });
	start("pipe", [&] { store::fetch(ends[0], &byte); });
	start("open", [&] { checked(open(argv[1], O_RDONLY)); });
	start("file", [&] { store::fetch(checked(open(argv[2], O_RDONLY)), &byte); });
	start("poll", [&] {
		pollfd fds[] = { { client.socket, POLLIN, 0 },
				 { -1, 0, 0 },
				 { ends[0], POLLIN, 0 } };

		checked(poll(fds, 3, -1));
	});
	start("select", [&] {
		fd_set fds = {};

		FD_SET(listener, &fds);
		checked(select(listener + 1, &fds, nullptr, nullptr, nullptr));
	});
	start("epoll", [&] {
		int epoll = checked(epoll_create1(0));
		epoll_event event = { EPOLLIN, {} };

		checked(epoll_ctl(epoll, EPOLL_CTL_ADD, client.socket, &event));
		while (epoll_wait(epoll, &event, 1, -1) < 0) /* a debugger interrupts it */
			continue;
	});
	printf("%d %d\n", port_of(client.socket), port_of(listener));
	fflush(stdout);
	_exit(getchar() != EOF);
}
