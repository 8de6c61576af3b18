/*
 * One rank of a CUDA job, which RANK, WORLD_SIZE and LOCAL_RANK place. Its standard input is a
 * socket. It reads commands there, and answers each with a line of JSON. runner/job.py lists the
 * commands, and job.py is the same job in PyTorch.
 */
#include "stall.h"
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CUDA(call) require_cuda(call, #call)
#define NCCL(call) require_nccl(call, #call)
/* The checks look for these functions in stacks. */
#define FRAME __attribute__((noinline))

enum { COUNT = 16384 };

static int rank, ranks, device;
static long pace_ms;
static float host[COUNT], *in, *out;
static ncclComm_t comm;
static cudaStream_t stream;
static cudaGraphExec_t graph;
static FILE *answers;

static void require(int holds, const char *what, const char *error)
{
	if (holds)
		return;
	fprintf(stderr, "%s: %s\n", what, error);
	_exit(1);
}

static void require_cuda(cudaError_t error, const char *call)
{
	if (error != cudaSuccess)
		require(0, call, cudaGetErrorString(error));
}

static void require_nccl(ncclResult_t error, const char *call)
{
	require(error == ncclSuccess, call, ncclGetErrorString(error));
}

static int number_from(const char *variable)
{
	const char *text = getenv(variable);

	require(text != NULL, variable, "it is not set; start this job through run.py");
	return strtol(text, NULL, 10);
}

static long long now_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* Rank 0 writes the id to a file, and the others wait until they can read all of it. */
static ncclUniqueId share_id(void)
{
	ncclUniqueId id;

	if (rank == 0) {
		NCCL(ncclGetUniqueId(&id));
		FILE *file = fopen("id", "w");
		require(file && fwrite(&id, sizeof(id), 1, file) && !fclose(file), "id",
			"it cannot be written");
	}
	for (size_t complete = 0; !complete; usleep(1000)) {
		FILE *file = fopen("id", "r");
		if (file) {
			complete = fread(&id, sizeof(id), 1, file);
			fclose(file);
		}
	}
	return id;
}

/* Small whole numbers, so that sums are exact in any order. */
static float input(size_t index, int scale)
{
	return (index % 61 + 1) * scale;
}

static void init(void)
{
	CUDA(cudaSetDevice(device));
	CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
	CUDA(cudaMalloc((void **)&in, sizeof(host)));
	CUDA(cudaMalloc((void **)&out, sizeof(host)));
	for (size_t i = 0; i < COUNT; i++)
		host[i] = input(i, rank + 1);
	CUDA(cudaMemcpyAsync(in, host, sizeof(host), cudaMemcpyHostToDevice, stream));
	CUDA(cudaStreamSynchronize(stream));
	NCCL(ncclCommInitRank(&comm, ranks, share_id(), rank));
}

static void describe(void)
{
	struct cudaDeviceProp gpu;
	int driver, runtime, nccl;

	CUDA(cudaGetDeviceProperties(&gpu, device));
	CUDA(cudaDriverGetVersion(&driver));
	CUDA(cudaRuntimeGetVersion(&runtime));
	NCCL(ncclGetVersion(&nccl));
	fprintf(answers, "\"gpu\":\"%s\",\"driver\":%d,\"runtime\":%d,\"nccl\":%d", gpu.name,
		driver, runtime, nccl);
}

static FRAME void load_batch(void)
{
	if (pace_ms)
		require(!usleep(pace_ms * 1000), "usleep", "it was interrupted");
}

static FRAME void wait_for_gpu(void)
{
	CUDA(cudaStreamSynchronize(stream));
}

static void all_reduce(void)
{
	NCCL(ncclAllReduce(in, out, COUNT, ncclFloat, ncclSum, comm, stream));
}

static void replay(void)
{
	CUDA(cudaGraphLaunch(graph, stream));
}

static void capture(void)
{
	cudaGraph_t captured;

	CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
	all_reduce();
	CUDA(cudaStreamEndCapture(stream, &captured));
	CUDA(cudaGraphInstantiateWithFlags(&graph, captured, 0));
	CUDA(cudaGraphDestroy(captured));
}

static void check_sums(void)
{
	CUDA(cudaMemcpyAsync(host, out, sizeof(host), cudaMemcpyDeviceToHost, stream));
	wait_for_gpu();
	for (size_t i = 0; i < COUNT; i++)
		require(host[i] == input(i, ranks * (ranks + 1) / 2), "allreduce", "wrong sums");
}

static void train(void (*reduce)(void), long steps)
{
	long long *ends = calloc(steps + 1, sizeof(*ends));

	require(ends != NULL, "calloc", "no memory");
	CUDA(cudaMemsetAsync(out, 0, sizeof(host), stream));
	ends[0] = now_ns();
	for (long i = 1; i <= steps; i++) {
		load_batch();
		reduce();
		wait_for_gpu();
		ends[i] = now_ns();
	}
	check_sums();
	fputs("\"steps\":[", answers);
	for (long i = 1; i <= steps; i++)
		fprintf(answers, "%lld%s", ends[i] - ends[i - 1], i < steps ? "," : "");
	fputs("]", answers);
	free(ends);
}

static FRAME void obey(const char *command, long number)
{
	fputs("{", answers);
	if (!strcmp(command, "init"))
		init();
	else if (!strcmp(command, "describe"))
		describe();
	else if (!strcmp(command, "pace"))
		pace_ms = number;
	else if (!strcmp(command, "run"))
		train(all_reduce, number);
	else if (!strcmp(command, "capture"))
		capture();
	else if (!strcmp(command, "replay"))
		train(replay, number);
	else if (!strcmp(command, "stall"))
		CUDA(stall_stream(device, stream));
	else if (!strcmp(command, "launch"))
		all_reduce();
	else if (!strcmp(command, "wait"))
		wait_for_gpu();
	else
		require(0, command, "no such command");
	require(fputs("}\n", answers) >= 0 && !fflush(answers), "the runner", "it has gone");
}

static FRAME int read_command(char command[16], long *number)
{
	return scanf("%15s %ld", command, number) == 2;
}

int main(void)
{
	rank = number_from("RANK");
	ranks = number_from("WORLD_SIZE");
	device = number_from("LOCAL_RANK");
	answers = fdopen(dup(STDIN_FILENO), "w");
	require(answers != NULL, "standard input", "it is no socket");
	setlinebuf(stdout);

	char command[16] = "pace"; /* its answer says that the rank has loaded */
	long number = 0;
	do
		obey(command, number);
	while (read_command(command, &number));
	if (graph) /* it holds on to the communicator */
		CUDA(cudaGraphExecDestroy(graph));
	NCCL(ncclCommDestroy(comm));
	return 0;
}
