/*
 * One rank of a CUDA job, driven by run.py. It answers "ok NANOSECONDS" once loaded, and then to
 * each line of its input: "init 1", "run N" (allreduces), "launch 1" (one, without waiting),
 * "capture 1" (one, as a graph) or "replay N". It ends with its input. job.py is the same in
 * PyTorch.
 */
#include <cuda_runtime_api.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CUDA(call) require((call) == cudaSuccess, #call)
#define NCCL(call) require((call) == ncclSuccess, #call)

static int rank, ranks;
static size_t count;
static float *host, *in, *out;
static ncclComm_t comm;
static cudaStream_t stream;
static cudaGraphExec_t graph;

static void require(int holds, const char *what)
{
	if (holds)
		return;
	fprintf(stderr, "rank %d: failed: %s\n", rank, what);
	_exit(1);
}

static long long now_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* Rank 0 writes the id to a file, and the others wait until they can read all of it. */
static ncclUniqueId share_id(const char *path)
{
	ncclUniqueId id;

	if (rank == 0) {
		NCCL(ncclGetUniqueId(&id));
		FILE *file = fopen(path, "w");
		require(file && fwrite(&id, sizeof(id), 1, file) && !fclose(file), path);
	}
	for (size_t complete = 0; !complete; usleep(1000)) {
		FILE *file = fopen(path, "r");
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

static void init(const char *id_path)
{
	CUDA(cudaSetDevice(0));
	CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
	CUDA(cudaMalloc((void **)&in, count * sizeof(float)));
	CUDA(cudaMalloc((void **)&out, count * sizeof(float)));
	for (size_t i = 0; i < count; i++)
		host[i] = input(i, rank + 1);
	CUDA(cudaMemcpyAsync(in, host, count * sizeof(float), cudaMemcpyHostToDevice, stream));
	CUDA(cudaStreamSynchronize(stream));
	NCCL(ncclCommInitRank(&comm, ranks, share_id(id_path), rank));
}

static void all_reduce(void)
{
	NCCL(ncclAllReduce(in, out, count, ncclFloat, ncclSum, comm, stream));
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

static void repeat(void (*step)(void), long times)
{
	CUDA(cudaMemsetAsync(out, 0, count * sizeof(float), stream));
	for (long i = 0; i < times; i++) {
		step();
		CUDA(cudaStreamSynchronize(stream));
	}
	CUDA(cudaMemcpyAsync(host, out, count * sizeof(float), cudaMemcpyDeviceToHost, stream));
	CUDA(cudaStreamSynchronize(stream));
	for (size_t i = 0; i < count; i++)
		require(host[i] == input(i, ranks * (ranks + 1) / 2), "the sums are right");
}

int main(int argc, char **argv)
{
	require(argc == 5, "usage: job RANK RANKS BYTES ID-FILE");
	rank = strtol(argv[1], NULL, 10);
	ranks = strtol(argv[2], NULL, 10);
	count = strtoul(argv[3], NULL, 10) / sizeof(float);
	host = calloc(count, sizeof(float));
	require(host != NULL, "calloc");
	setlinebuf(stdout);
	puts("ok 0");

	char command[16];
	for (long times; scanf("%15s %ld", command, &times) == 2;) {
		long long start = now_ns();
		if (!strcmp(command, "init"))
			init(argv[4]);
		else if (!strcmp(command, "launch"))
			all_reduce();
		else if (!strcmp(command, "capture"))
			capture();
		else
			repeat(strcmp(command, "replay") ? all_reduce : replay, times);
		printf("ok %lld\n", now_ns() - start);
	}
	if (graph) /* it holds on to the communicator */
		CUDA(cudaGraphExecDestroy(graph));
	NCCL(ncclCommDestroy(comm));
	return 0;
}
