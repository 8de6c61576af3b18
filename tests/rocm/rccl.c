/*
 * A stand-in for a distribution's librccl.so.1, which rccl_driver.c drives. It is stripped, exports
 * only the public API, and moves no data. As in the real one, each public function fetches a table
 * and jumps through it, so it never returns by itself; and some collectives call public functions.
 */
#include "rccl.h"
#include <ifaddrs.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Strings and imports by which the real library can be recognised. */
__attribute__((used)) static const void *const likeness[] = {
	"RCCL version : 2.27.7",
	"NCCL_COMM_ID",
	"NCCL_NET_GDR_LEVEL",
	"librccl-net.so",
	getifaddrs,
	getnameinfo,
	pthread_condattr_setpshared,
	sched_setaffinity,
};

struct comm {
	int rank, ranks;
};

static int enqueue(const char *name, int type, struct comm *comm)
{
	if (!comm || type < 0 || type >= RCCL_TYPES)
		return RCCL_INVALID_ARGUMENT;

	bool exchanges = strstr(name, "AllToAll") || !strcmp(name, "ncclGather") ||
			 !strcmp(name, "ncclScatter");
	for (int peer = 0; exchanges && peer < comm->ranks; peer++) {
		if (ncclSend(NULL, 1, type, peer, comm, NULL) ||
		    ncclRecv(NULL, 1, type, peer, comm, NULL))
			return RCCL_INVALID_ARGUMENT;
	}
	if (!strcmp(name, "ncclBcast") && ncclBroadcast(NULL, NULL, 1, type, 0, comm, NULL))
		return RCCL_INVALID_ARGUMENT;
	return RCCL_SUCCESS;
}

/* The collectives look at two of their arguments. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#define IMPLEMENT(name, parameters, arguments)     \
	static int name##_impl parameters          \
	{                                          \
		return enqueue(#name, type, comm); \
	}
COLLECTIVES(IMPLEMENT)

static int ncclGetVersion_impl(int *version)
{
	*version = 22707;
	return RCCL_SUCCESS;
}

static int ncclGetUniqueId_impl(struct unique_id *id)
{
	memset(id, 0x5a, sizeof(*id));
	return RCCL_SUCCESS;
}

/* Every communicator has a thread that waits for requests to connect. */
static void *serve(void *unused)
{
	while (poll(NULL, 0, 500) >= 0)
		;
	return unused;
}

static int ncclCommInitRank_impl(struct comm **comm, int ranks, struct unique_id id, int rank)
{
	const char *settings = getenv("NCCL_CONF_FILE");
	FILE *file = settings ? fopen(settings, "r") : NULL; /* a FIFO holds the real one too */
	pthread_t service;

	if (file)
		fclose(file);
	if (rank < 0 || rank >= ranks || !(*comm = malloc(sizeof(**comm))))
		return RCCL_INVALID_ARGUMENT;
	**comm = (struct comm){ rank, ranks };
	return pthread_create(&service, NULL, serve, NULL) ? RCCL_INVALID_ARGUMENT : RCCL_SUCCESS;
}

static int ncclCommDestroy_impl(struct comm *comm)
{
	free(comm);
	return RCCL_SUCCESS;
}

static _Thread_local int group_depth;

static int ncclGroupStart_impl(void)
{
	group_depth++;
	return RCCL_SUCCESS;
}

static int ncclGroupEnd_impl(void)
{
	return group_depth && group_depth-- ? RCCL_SUCCESS : RCCL_INVALID_ARGUMENT;
}

#define SLOT(name, parameters, arguments) typeof(name) *name##_slot;
#define FILL(name, parameters, arguments) name##_impl,
static struct table {
	FUNCTIONS(SLOT)
} table = { FUNCTIONS(FILL) };

/* Opaque to the compiler, so that each stub saves its arguments around the call. */
static const struct table *find_table(void)
{
	return &table;
}
static const struct table *(*volatile get_table)(void) = find_table;

#define STUB(name, parameters, arguments)                  \
	int name parameters                                \
	{                                                  \
		return get_table()->name##_slot arguments; \
	}
FUNCTIONS(STUB)
