/* The members of NCCL's structures that we read. Their offsets move between versions. */
#pragma once
#include "proc/layout.h"

/*
 * X(id, struct, member). "a.b" is a member of a member, "a[]" the first element of an array, and
 * "" the whole struct. A member that a version lacks has size 0. A few are not read by the tracer:
 * they serve to derive and check a layout. layout_gaps.c lists those that one can do without.
 */
#define LAYOUT_FIELDS(X)                                                   \
	X(COMM, ncclComm, "")                                              \
	X(COMM_START_MAGIC, ncclComm, "startMagic")                        \
	X(COMM_END_MAGIC, ncclComm, "endMagic")                            \
	X(COMM_HASH, ncclComm, "commHash")                                 \
	X(COMM_BOOTSTRAP_MAGIC, ncclComm, "magic")                         \
	X(COMM_RANK, ncclComm, "rank")                                     \
	X(COMM_RANKS, ncclComm, "nRanks")                                  \
	X(COMM_NVML_DEV, ncclComm, "nvmlDev")                              \
	X(COMM_BUS_ID, ncclComm, "busId")                                  \
	X(COMM_NODE, ncclComm, "node")                                     \
	X(COMM_NODES, ncclComm, "nNodes")                                  \
	X(COMM_LOCAL_RANKS, ncclComm, "localRanks")                        \
	X(COMM_RANK_TO_NODE, ncclComm, "rankToNode")                       \
	X(COMM_CHANNELS, ncclComm, "channels")                             \
	X(COMM_CHANNEL_COUNT, ncclComm, "nChannels")                       \
	X(COMM_CONNECT_SEND, ncclComm, "connectSend")                      \
	X(COMM_CONNECT_RECV, ncclComm, "connectRecv")                      \
	X(COMM_SEQUENCE, ncclComm, "seqNumber")                            \
	X(COMM_ASYNC_RESULT, ncclComm, "asyncResult")                      \
	X(COMM_INIT_STATE, ncclComm, "initState")                          \
	X(COMM_ABORT_FLAG, ncclComm, "abortFlag")                          \
	X(COMM_DESTROY_FLAG, ncclComm, "destroyFlag")                      \
	X(COMM_FINALIZE_CALLED, ncclComm, "finalizeCalled")                \
	X(COMM_PROXY, ncclComm, "proxyState")                              \
	X(COMM_SHARED, ncclComm, "sharedRes")                              \
	X(COMM_PLANNED_COLLS, ncclComm, "planner.nTasksColl")              \
	X(COMM_PROGRESS, ncclComm, "hostCountersBlock")                    \
	X(PROGRESS, ncclProgressCountersBlock, "")                         \
	X(SHARED_OWNER, ncclSharedResources, "owner")                      \
	X(SHARED_PROXY, ncclSharedResources, "proxyState")                 \
	X(SHARED_COLL_OP_COUNT, ncclSharedResources, "collOpCount")        \
	X(SHARED_GRAPH_PLANS, ncclSharedResources, "persistentRefs")       \
	X(CHANNEL, ncclChannel, "")                                        \
	X(CHANNEL_RING_NEXT, ncclChannel, "ring.next")                     \
	X(CHANNEL_TREE_UP, ncclChannel, "tree.up")                         \
	X(CHANNEL_NVLS_TREE_UP, ncclChannel, "nvls.treeUp")                \
	X(PROXY, ncclProxyState, "")                                       \
	X(PROXY_COMM, ncclProxyState, "comm")                              \
	X(PROXY_USERS, ncclProxyState, "refCount")                         \
	X(PROXY_ADDRESSES, ncclProxyState, "peerAddresses")                \
	X(PROXY_NETWORK, ncclProxyState, "ncclNet")                        \
	X(PROXY_RANK, ncclProxyState, "tpRank")                            \
	X(PROXY_RANKS, ncclProxyState, "tpnRanks")                         \
	X(PROXY_ASYNC_RESULT, ncclProxyState, "asyncResult")               \
	X(PROXY_SERVICE_THREAD, ncclProxyState, "thread")                  \
	X(PROXY_PROGRESS, ncclProxyState, "progressState")                 \
	X(PROXY_THREAD, ncclProxyState, "progressState.thread")            \
	X(PROXY_STOP, ncclProxyState, "progressState.stop")                \
	X(PROXY_ACTIVE, ncclProxyState, "progressState.active")            \
	X(PROXY_RECYCLED, ncclProxyState, "progressState.pool")            \
	X(POST_CONNECTION, ncclProxyOp, "connection")                      \
	X(POST_CHUNK_SIZE, ncclProxyOp, "chunkSize")                       \
	X(POST_LOOP_SIZE, ncclProxyOp, "loopSize")                         \
	X(POST_CHANNEL_SIZE, ncclProxyOp, "channelSize")                   \
	X(ARGS, ncclProxyArgs, "")                                         \
	X(ARGS_SUBS, ncclProxyArgs, "subs")                                \
	X(ARGS_SUB_COUNT, ncclProxyArgs, "nsubs")                          \
	X(ARGS_OP_COUNT, ncclProxyArgs, "opCount")                         \
	X(ARGS_CHUNK_STEPS, ncclProxyArgs, "chunkSteps")                   \
	X(ARGS_CHUNK_SIZE, ncclProxyArgs, "chunkSize")                     \
	X(ARGS_DATA_TYPE, ncclProxyArgs, "dtype")                          \
	X(ARGS_PATTERN, ncclProxyArgs, "pattern")                          \
	X(ARGS_FUNCTION, ncclProxyArgs, "coll")                            \
	X(ARGS_PROTOCOL, ncclProxyArgs, "protocol")                        \
	X(ARGS_ALGORITHM, ncclProxyArgs, "algorithm")                      \
	X(ARGS_STATE, ncclProxyArgs, "state")                              \
	X(ARGS_IDLE, ncclProxyArgs, "idle")                                \
	X(ARGS_NEXT, ncclProxyArgs, "next")                                \
	X(ARGS_NEXT_PEER, ncclProxyArgs, "nextPeer")                       \
	X(SUB, ncclProxySubArgs, "")                                       \
	X(SUB_CONNECTION, ncclProxySubArgs, "connection")                  \
	X(SUB_REGISTERED, ncclProxySubArgs, "reg")                         \
	X(SUB_CHANNEL, ncclProxySubArgs, "channelId")                      \
	X(SUB_STEPS, ncclProxySubArgs, "nsteps")                           \
	X(SUB_BYTES, ncclProxySubArgs, "nbytes")                           \
	X(SUB_PEER, ncclProxySubArgs, "peer")                              \
	X(SUB_RANK, ncclProxySubArgs, "rank")                              \
	X(SUB_BASE, ncclProxySubArgs, "base")                              \
	X(SUB_POSTED, ncclProxySubArgs, "posted")                          \
	X(SUB_RECEIVED, ncclProxySubArgs, "received")                      \
	X(SUB_TRANSMITTED, ncclProxySubArgs, "transmitted")                \
	X(SUB_DONE, ncclProxySubArgs, "done")                              \
	X(SUB_TRANSFERRED, ncclProxySubArgs, "transSize")                  \
	X(CONNECTION_SEND, ncclProxyConnection, "send")                    \
	X(CONNECTION_TRANSPORT, ncclProxyConnection, "transport")          \
	X(CONNECTION_RESOURCES, ncclProxyConnection, "transportResources") \
	X(SEND_NET_COMM, sendNetResources, "netSendComm")                  \
	X(SEND_RECV_MEM, sendNetResources, "recvMem")                      \
	X(SEND_RANK, sendNetResources, "tpRank")                           \
	X(SEND_REMOTE_RANK, sendNetResources, "tpRemoteRank")              \
	X(SEND_NET_DEV, sendNetResources, "netDev")                        \
	X(SEND_INDEX, sendNetResources, "connIndex")                       \
	X(SEND_USES_GDR, sendNetResources, "useGdr")                       \
	X(SEND_BUFFERS, sendNetResources, "buffers")                       \
	X(SEND_BUFFER_SIZES, sendNetResources, "buffSizes")                \
	X(SEND_STEP, sendNetResources, "step")                             \
	X(RECV_NET_COMM, recvNetResources, "netRecvComm")                  \
	X(RECV_RANK, recvNetResources, "tpRank")                           \
	X(RECV_REMOTE_RANK, recvNetResources, "tpRemoteRank")              \
	X(RECV_NET_DEV, recvNetResources, "netDev")                        \
	X(RECV_INDEX, recvNetResources, "connIndex")                       \
	X(RECV_STEP, recvNetResources, "step")                             \
	X(MEM_TAIL, ncclRecvMem, "tail")                                   \
	X(MEM_FIFO, ncclRecvMem, "connFifo")                               \
	X(FIFO, ncclConnFifo, "")                                          \
	X(FIFO_SIZE, ncclConnFifo, "size")

enum nccl_field {
#define X(id, type, member) FIELD_##id,
	LAYOUT_FIELDS(X)
#undef X
		FIELD_COUNT
};

/* Variables that lead to those structures. */
enum nccl_global {
	GLOBAL_COMMS,	     /* ncclComms */
	GLOBAL_COMM_COUNT,   /* nNcclComms */
	GLOBAL_LAST_PROXY,   /* ncclLastProxyState */
	GLOBAL_LAST_WARNING, /* ncclLastError */
};

_Static_assert((int)FIELD_COUNT <= MAX_FIELDS, "a layout must hold them all");
