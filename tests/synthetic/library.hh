/*
 * A library with the shape of NCCL that really runs: ncclbpf takes it for NCCL and probes it the
 * same way. It makes edges at rates, and in numbers of threads, that real NCCL cannot reach on a
 * CPU, and keeps its own count of them.
 */
#pragma once
#include <cstdint>

struct ncclProxyConnection {
	int send, transport;
};

struct ncclProxyOp {
	ncclProxyConnection *connection;
	long nbytes, opCount, chunkSize, loopSize, channelSize;
	int nsteps, sliceSteps, chunkSteps;
};

struct ncclProxySubArgs {
	ncclProxyConnection *connection;
	int reg, channelId, nsteps;
	long nbytes;
	int peer;
	char requests[224]; /* as in NCCL, so that a probe has as far to read */
	int rank;
	char handles[168];
	long transSize;
};

struct ncclProxyArgs {
	ncclProxySubArgs subs[4];
	int nsubs;
	long opCount, chunkSize;
	int sliceSteps, chunkSteps;
	uint8_t dtype, pattern, coll, protocol, algorithm;
	int state, idle;
};

struct ncclProxyState {
	int refCount, tpRank;
	struct Progress {
		int stop;
		ncclProxyArgs *active;
	} progressState;
};

struct ncclSharedResources {
	int persistentRefs;
};

struct ncclComm {
	long startMagic, commHash;
	int rank, nRanks;
	char topology[1024]; /* as in NCCL, no one read gets these and those that follow */
	long seqNumber[5];
	ncclSharedResources *sharedRes;
};

/* NCCL's numbers for them. */
enum Edge { IDLE = 13, ACTIVE, SLEEP, WAKEUP, APPEND, APPEND_END };
/* What else a proxy can be asked to do. */
enum { OPERATION = 1, STOP };

/* The driver's: what the calling proxy thread is to do next. */
extern "C" int next_step();
/* The driver's: changes the operation that is about to be posted, if the task has its own. */
extern "C" void describe_operation(ncclProxyOp *op, ncclProxyArgs *args);

extern "C" int ncclAllReduce(void *, void *, long count, int type, int, ncclComm *comm, void *);
void *ncclProxyProgress(void *state);

/* In a file of their own, so that they are called and not inlined. */
int ncclProfilerRecordProxyCtrlEventState(void *handle, int appended, int state);
int ncclProfilerStopProxyOpEvent(int sub, ncclProxyArgs *args);
int ncclEnqueueCheck(long count, int type, ncclComm *comm);
int note(const char *text, ...);
