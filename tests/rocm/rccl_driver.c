/*
 * Calls the stand-in RCCL as rank 1 of 4: build/tests/rocm/rccl_driver.
 *
 * It prints {"pid":9,"version":22707,"rank":1,"ranks":4} once it has a communicator. Each line of
 * standard input is then "OP CALLS COUNT TYPE", such as "AllToAll 100 256 7": OP is a collective of
 * rccl.h without "nccl", and TYPE is RCCL's number for the data type. The calls are made in one
 * group, and answered by {"op":"AllToAll","calls":100,"failed":0,"count":256,"type_bytes":4}.
 * AllToAllv sends COUNT elements to each rank. It exits at the end of the input.
 *
 * Three more words are answered by {} at once, and then keep it for good: "Synchronize" waits for
 * the GPU, "Launch" launches a kernel every millisecond, and "Join" makes a communicator. With
 * --no-comm it starts without one, and its calls fail. That is how the real RCCL runs with no GPU.
 */
#include "hip.h"
#include "rccl.h"
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { RANK = 1, RANKS = 4 };

static int call(const char *wanted, size_t count, int type, struct comm *comm)
{
	/* Stand for addresses on the GPU, which nothing reads. */
	static char send[1], receive[1], bias[1], stream[1];
	const size_t counts[RANKS] = { count, count, count, count }, *receive_counts = counts;
	const size_t offsets[RANKS] = { 0, count, 2 * count, 3 * count },
		     *receive_offsets = offsets;
	const int op = 0, root = 2, peer = 3;

#define TRY(name, parameters, arguments)             \
	if (!strcmp(wanted, &#name[strlen("nccl")])) \
		return name arguments;
	COLLECTIVES(TRY)
	errx(1, "'%s' is no collective", wanted);
}

static int join(struct comm **comm)
{
	struct unique_id id;

	return ncclGetUniqueId(&id) ?: ncclCommInitRank(comm, RANKS, id, RANK);
}

/* Returns only if the word is a collective's. */
static void stay(const char *word, struct comm **comm)
{
	bool waits = !strcmp(word, "Synchronize"), joins = !strcmp(word, "Join");

	if (!waits && !joins && strcmp(word, "Launch") != 0)
		return;
	puts("{}");
	while (!(waits	 ? hipStreamSynchronize(NULL)
		 : joins ? join(comm)
			 : hipLaunchKernel()) &&
	       !joins)
		usleep(1000);
	errx(1, "%s has ended", word);
}

int main(int argc, char **argv)
{
	static char zeros[16 << 20]; /* more than a communicator, for RCCL to refuse */
	static const int type_bytes[RCCL_TYPES] = { 1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1 };
	struct comm *comm = (struct comm *)zeros;
	int version;

	if (ncclGetVersion(&version) ||
	    ((argc < 2 || strcmp(argv[1], "--no-comm") != 0) && join(&comm)))
		errx(1, "cannot make a communicator");
	setlinebuf(stdout);
	printf("{\"pid\":%d,\"version\":%d,\"rank\":%d,\"ranks\":%d}\n", getpid(), version, RANK,
	       RANKS);

	char op[32];
	size_t calls, count;
	for (unsigned type; scanf("%31s", op) == 1;) {
		size_t failed = 0;

		stay(op, &comm);
		if (scanf("%zu %zu %u", &calls, &count, &type) != 3)
			break;
		ncclGroupStart();
		for (size_t i = 0; i < calls; i++)
			failed += call(op, count, type, comm) != RCCL_SUCCESS;
		ncclGroupEnd();
		printf("{\"op\":\"%s\",\"calls\":%zu,\"failed\":%zu,\"count\":%zu,\"type_bytes\":%d}\n",
		       op, calls, failed, count, type < RCCL_TYPES ? type_bytes[type] : 0);
	}
	return ncclCommDestroy(comm);
}
