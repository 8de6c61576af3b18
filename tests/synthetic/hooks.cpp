/* The hooks, and what marks the whole as NCCL. */
#include "library.hh"

extern "C" int getifaddrs(), getnameinfo(), pthread_condattr_setpshared(), sched_setaffinity();

int (*imports[])() = { getifaddrs, getnameinfo, pthread_condattr_setpshared, sched_setaffinity };
const char *strings[] = { "NCCL version 2.99.1+cuda13.0", "NCCL_COMM_ID", "NCCL_NET_GDR_LEVEL" };
static volatile long profiler;

int note(const char *, ...)
{
	return profiler;
}

/* Like the real one, it begins with an instruction that the kernel has to step. */
int ncclProfilerRecordProxyCtrlEventState(void *handle, int appended, int state)
{
	return profiler ? note("state", handle, appended, state) : 0;
}

int ncclProfilerStopProxyOpEvent(int sub, ncclProxyArgs *args)
{
	return profiler ? note("stop", sub, args) : 0;
}

int ncclEnqueueCheck(long count, int type, ncclComm *comm)
{
	comm->seqNumber[4] += !comm->sharedRes->persistentRefs;
	return note("%s: opCount %lx sendbuff %p", count, type, comm->rank);
}
