/* The code that holds the probe sites. */
#include "library.hh"

__attribute__((noipa)) static int ncclProxyOpToArgs(ncclProxyOp *op, ncclProxyArgs *args, int sub)
{
	args->subs[sub].connection = op->connection;
	args->subs[sub].nbytes = op->nbytes;
	args->subs[sub].nsteps = op->nsteps;
	args->nsubs = sub + 1;
	args->opCount = op->opCount;
	return args->idle ? note("Proxy append mismatch") : 0;
}

#define PROGRESS(name)                                                         \
	__attribute__((noipa)) int name(ncclProxyState *, ncclProxyArgs *args) \
	{                                                                      \
		for (int sub = 0; sub < args->nsubs; sub++)                    \
			ncclProfilerStopProxyOpEvent(sub, args);               \
		return 0;                                                      \
	}

PROGRESS(sendProxyProgress)
PROGRESS(recvProxyProgress)

#define REPORT(edge)                                                      \
	case edge:                                                        \
		ncclProfilerRecordProxyCtrlEventState(state, 0, edge);    \
		asm volatile("# " #edge); /* keeps the six calls apart */ \
		break

void *ncclProxyProgress(void *argument)
{
	auto *state = static_cast<ncclProxyState *>(argument);
	ncclProxyConnection connection = { 1, 2 };
	/* A send of a two-rank ring's AllReduce of 4 KiB. */
	const ncclProxyOp ring_send = { &connection, 1 << 20, 0, 1 << 21, 1 << 22, 4096, 8, 2, 4 };
	ncclProxyOp op;
	ncclProxyArgs args = {};
	long count = 0;

	args.protocol = 2;
	note("[Proxy Progress] Failed to set CUDA device %d", state->tpRank);
	for (int step; (step = next_step()) != STOP;) {
		switch (step) {
			REPORT(IDLE);
			REPORT(ACTIVE);
			REPORT(SLEEP);
			REPORT(WAKEUP);
			REPORT(APPEND);
			REPORT(APPEND_END);
		case OPERATION:
			op = ring_send;
			op.opCount = count += 2;
			args.subs[0].peer = args.pattern = args.algorithm = 1;
			args.coll = 4;
			describe_operation(&op, &args);
			/* NCCL calls it from three places, and the planner expects them all. */
			ncclProxyOpToArgs(&op, &args, 0);
			if (args.nsubs > 1) {
				ncclProxyOpToArgs(&op, &args, 1);
				ncclProxyOpToArgs(&op, &args, 2);
			}
			if (op.connection->send)
				sendProxyProgress(state, &args);
			else
				recvProxyProgress(state, &args);
		}
	}
	return nullptr;
}

extern "C" int ncclAllReduce(void *, void *, long count, int type, int, ncclComm *comm, void *)
{
	note(__func__);
	return ncclEnqueueCheck(count, type, comm);
}
