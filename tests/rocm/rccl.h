/* The public functions of the stand-in RCCL: X(name, parameters, arguments), as in RCCL's ABI. */
#pragma once
#include <stddef.h>

struct comm;
struct unique_id {
	char bytes[128];
};

enum { RCCL_SUCCESS = 0, RCCL_INVALID_ARGUMENT = 4, RCCL_TYPES = 12 };

#define BUFFERS const void *send, void *receive, size_t count, int type
#define QUEUE struct comm *comm, void *stream

/* clang-format off */
#define COLLECTIVES(X) \
	X(ncclAllReduce, (BUFFERS, int op, QUEUE), (send, receive, count, type, op, comm, stream)) \
	X(ncclAllReduceWithBias, (BUFFERS, int op, QUEUE, const void *bias), \
	  (send, receive, count, type, op, comm, stream, bias)) \
	X(ncclReduceScatter, (BUFFERS, int op, QUEUE), \
	  (send, receive, count, type, op, comm, stream)) \
	X(ncclReduce, (BUFFERS, int op, int root, QUEUE), \
	  (send, receive, count, type, op, root, comm, stream)) \
	X(ncclBroadcast, (BUFFERS, int root, QUEUE), \
	  (send, receive, count, type, root, comm, stream)) \
	X(ncclGather, (BUFFERS, int root, QUEUE), (send, receive, count, type, root, comm, stream)) \
	X(ncclScatter, (BUFFERS, int root, QUEUE), (send, receive, count, type, root, comm, stream)) \
	X(ncclAllGather, (BUFFERS, QUEUE), (send, receive, count, type, comm, stream)) \
	X(ncclAllToAll, (BUFFERS, QUEUE), (send, receive, count, type, comm, stream)) \
	X(ncclAllToAllv, \
	  (const void *send, const size_t *counts, const size_t *offsets, void *receive, \
	   const size_t *receive_counts, const size_t *receive_offsets, int type, QUEUE), \
	  (send, counts, offsets, receive, receive_counts, receive_offsets, type, comm, stream)) \
	X(ncclBcast, (void *receive, size_t count, int type, int root, QUEUE), \
	  (receive, count, type, root, comm, stream)) \
	X(ncclSend, (const void *send, size_t count, int type, int peer, QUEUE), \
	  (send, count, type, peer, comm, stream)) \
	X(ncclRecv, (void *receive, size_t count, int type, int peer, QUEUE), \
	  (receive, count, type, peer, comm, stream))

#define FUNCTIONS(X) \
	COLLECTIVES(X) \
	X(ncclGetVersion, (int *version), (version)) \
	X(ncclGetUniqueId, (struct unique_id *id), (id)) \
	X(ncclCommInitRank, (struct comm **comm, int ranks, struct unique_id id, int rank), \
	  (comm, ranks, id, rank)) \
	X(ncclCommDestroy, (struct comm *comm), (comm)) \
	X(ncclGroupStart, (void), ()) \
	X(ncclGroupEnd, (void), ())
/* clang-format on */

#define DECLARE(name, parameters, arguments) \
	__attribute__((visibility("default"))) int name parameters;
FUNCTIONS(DECLARE)
