#include "mishaps.h"
#include "common/fail.h"
#include "common/node.h"
#include "common/options.h"
#include "streams.h"
#include "waits.h"
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>

enum { FEW_DESCRIPTORS = 20, SOME_DESCRIPTORS = 256, SERVICE_POLL_MS = 600 };

static void live_on(void)
{
	for (;;)
		pause();
}

static void limit_descriptors(rlim_t most)
{
	if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){ most, most }))
		die("setrlimit: %m");
}

/* So that no rank is still in the last iteration when another closes its connections. */
static void let_all_finish(int64_t iteration)
{
	for (int rank = 0; rank < options.ranks; rank++) {
		while (control->ranks[rank].completed < iteration)
			control_nap();
	}
}

static void destroy(struct comm *comm)
{
	NCCL(comm->library, ncclCommDestroy, comm->handle);
	live_on();
}

static void finalize(struct comm *comm)
{
	NCCL(comm->library, ncclCommFinalize, comm->handle);
	live_on();
}

static void abort_comm(struct comm *comm)
{
	NCCL(comm->library, ncclCommAbort, comm->handle);
	live_on();
}

static void split(struct comm *comm)
{
	ncclComm_t child;

	waits_connecting = true;
	NCCL(comm->library, ncclCommSplit, comm->handle, 0, comm->rank, &child, NULL);
	live_on();
}

/* The last rank is left out, and exits. */
static void shrink(struct comm *comm)
{
	int last = comm->size - 1;
	ncclComm_t child;

	if (comm->rank == last)
		_exit(EXIT_OK);
	waits_connecting = true;
	NCCL(comm->library, ncclCommShrink, comm->handle, &last, 1, &child, NULL,
	     NCCL_SHRINK_DEFAULT);
	live_on();
}

/* Ranks connect for their first send and receive, which takes descriptors. */
static void exchange(struct comm *comm)
{
	NCCL(comm->library, ncclGroupStart);
	NCCL(comm->library, ncclSend, comm->in, 1, ncclChar, (comm->rank + 1) % comm->size,
	     comm->handle, comm->stream);
	NCCL(comm->library, ncclRecv, comm->out, 1, ncclChar,
	     (comm->rank + comm->size - 1) % comm->size, comm->handle, comm->stream);
	NCCL(comm->library, ncclGroupEnd);
}

static void use_up_descriptors(UNUSED struct comm *comm)
{
	limit_descriptors(SOME_DESCRIPTORS);
	while (open("/dev/null", O_RDONLY | O_CLOEXEC) >= 0)
		;
}

/* poll() refuses more entries than the limit, and NCCL's service thread then ends. */
static void cut_descriptors(UNUSED struct comm *comm)
{
	limit_descriptors(FEW_DESCRIPTORS);
	sleep_ns(SERVICE_POLL_MS * NS_PER_MS);
}

/* The child keeps the rank's sockets open, so no peer gets an error. It ends with the launcher. */
static void leave_orphan(UNUSED struct comm *comm)
{
	pid_t child = fork();

	if (child < 0)
		die("fork: %m");
	if (child)
		raise(SIGKILL);
	self->loader_pids[0] = getpid();
	while (!kill(control->launcher_pid, 0))
		sleep_ns(100 * NS_PER_MS);
	_exit(EXIT_OK);
}

static void block_launch(UNUSED struct comm *comm)
{
	options.launches_block = true;
}

void mishaps_plant(struct comm *comm, int world_rank, int64_t iteration)
{
	const struct {
		const struct target *fault;
		void (*strike)(struct comm *comm);
	} mishaps[] = {
		{ &options.use_up_fds, use_up_descriptors },
		{ &options.cut_fds, cut_descriptors },
		{ &options.block_launch, block_launch },
		{ &options.orphan, leave_orphan },
		{ &options.destroy, destroy },
		{ &options.finalize, finalize },
		{ &options.abort, abort_comm },
		{ &options.split, split },
		{ &options.shrink, shrink },
	};

	for (size_t i = 0; i < ARRAY_LEN(mishaps); i++) {
		const struct target *fault = mishaps[i].fault;

		if (target_has_rank(*fault, world_rank) && fault->value == iteration &&
		    fault->comm == comm->index) {
			let_all_finish(iteration);
			control->struck = true;
			mishaps[i].strike(comm);
		}
	}
	if (iteration == options.idle)
		live_on();
	if (iteration == options.exchange)
		exchange(comm);
}

/* Each item is "RANK:NAME=VALUE". */
static void set_variables(int world_rank)
{
	char *copy = xstrdup(options.set), *rest = copy;

	for (char *item; (item = strsep(&rest, ";"));) {
		const char *rank = strsep(&item, ":"), *name = strsep(&item, "=");

		if (!item)
			die("--set takes RANK:NAME=VALUE");
		if (!strcmp(rank, "*") || strtol(rank, NULL, 10) == world_rank)
			setenv(name, item, true);
	}
	free(copy);
}

static void join_network(void)
{
	char *copy = xstrdup(options.networks), *rest = copy, *path = NULL;

	for (int node = 0; node <= node_index; node++)
		path = strsep(&rest, ",");

	int fd = open(path ?: "", O_RDONLY | O_CLOEXEC);
	if (fd < 0 || setns(fd, CLONE_NEWNET))
		die("--networks, for node %d: %m", node_index);
	close(fd);
	free(copy);
	setenv("NCCL_SOCKET_IFNAME", "eth0", true);
}

void mishaps_prepare(int world_rank)
{
	if (options.networks)
		join_network();
	if (options.set)
		set_variables(world_rank);
}
