#include "calls.h"
#include "common/fail.h"
#include "common/options.h"
#include "streams.h"
#include <string.h>

const char *const op_names[] = { "AllReduce",  "AllGather", "ReduceScatter", "Broadcast",
				 "Bcast",      "Reduce",    "SendRecv",	     "Pipeline",
				 "AlltoAll",   "Gather",    "Scatter",	     "AllReduceConfig",
				 "AllGatherV", "AlltoAllV", "SendFirst",     "RecvFirst",
				 NULL };

/* From 2.32, so not in the header that we build with. A null configuration is the default one. */
ncclResult_t ncclAllReduceConfig(const void *in, void *out, size_t count, ncclDataType_t type,
				 ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
				 const void *config);

static char *block_at(const struct call *call, char *buffer, int block)
{
	return buffer + block * call->count * type_facts[call->type].size;
}

/* How much of its block rank `from` gives to rank `to`. The sizes move on with the root. */
static size_t count_between(const struct call *call, int from, int to)
{
	int n = call->comm->size;

	if (call->op == ALL_GATHER_V)
		return howmany(call->count * (1 + (from + call->root) % n), n);
	if (call->op == ALL_TO_ALL_V && (from + to + call->root) % 2)
		return howmany(call->count, 16);
	return call->count;
}

/* The sum of one input block over `ranks` ranks, in the iteration that the GPU is in. */
static struct pattern pattern_of(const struct call *call, int first_rank, int ranks, int block)
{
	return (struct pattern){ call->type, first_rank, ranks,
				 call->comm->completed + 3 * block + call->op };
}

static bool fill_input(void *args)
{
	const struct call *call = args;
	const struct comm *comm = call->comm;
	bool scatters = call->op == REDUCE_SCATTER || call->op == ALL_TO_ALL ||
			call->op == ALL_TO_ALL_V || call->op == SCATTER;

	for (int block = 0; block < (scatters ? comm->size : 1); block++)
		data_fill(block_at(call, call->op == BCAST ? comm->out : comm->in, block),
			  call->count, pattern_of(call, comm->rank, 1, block));
	return true;
}

static bool holds(const struct call *call, int block, struct pattern pattern)
{
	return data_matches(block_at(call, call->comm->out, block), call->count, pattern);
}

static bool holds_each_ranks(const struct call *call, int their_block)
{
	for (int rank = 0; rank < call->comm->size; rank++)
		if (!data_matches(block_at(call, call->comm->out, rank),
				  count_between(call, rank, call->comm->rank),
				  pattern_of(call, rank, 1, their_block)))
			return false;
	return true;
}

static bool is_correct(const struct call *call)
{
	int me = call->comm->rank, n = call->comm->size;

	switch (call->op) {
	case ALL_GATHER:
	case ALL_GATHER_V:
		return holds_each_ranks(call, 0);
	case GATHER:
		return me != call->root || holds_each_ranks(call, 0);
	case ALL_TO_ALL:
	case ALL_TO_ALL_V:
		return holds_each_ranks(call, me);
	case REDUCE:
		return me != call->root || holds(call, 0, pattern_of(call, 0, n, 0));
	case REDUCE_SCATTER:
		return holds(call, 0, pattern_of(call, 0, n, me));
	case BROADCAST:
	case BCAST:
		return holds(call, 0, pattern_of(call, call->root, 1, 0));
	case SCATTER:
		return holds(call, 0, pattern_of(call, call->root, 1, me));
	case SEND_RECV:
	case SEND_FIRST:
	case RECV_FIRST:
		return holds(call, 0, pattern_of(call, (me + n - 1) % n, 1, 0));
	case PIPELINE:
		return (me == 0 || holds(call, 0, pattern_of(call, me - 1, 1, 0))) &&
		       (me == n - 1 || holds(call, 1, pattern_of(call, me + 1, 1, 0)));
	default:
		return holds(call, 0, pattern_of(call, 0, n, 0));
	}
}

static bool check_output(void *args)
{
	self->wrong += !is_correct(args);
	return true;
}

/* Payload follows nccl-tests: the larger of a rank's two buffers. */
static void count_issued(const struct call *call, const char *name, int blocks)
{
	const char *type = type_names[call->type];

	for (struct issued *entry = self->issued; entry < self->issued + MAX_ISSUED; entry++) {
		if (!entry->calls) {
			snprintf(entry->op, sizeof(entry->op), "%s", name);
			snprintf(entry->type, sizeof(entry->type), "%s", type);
			entry->comm = call->comm->index;
		}
		if (entry->comm == call->comm->index && !strcmp(entry->op, name) &&
		    !strcmp(entry->type, type)) {
			entry->bytes += blocks * call->count * type_facts[call->type].size;
			entry->calls++;
			return;
		}
	}
	die("more than %d kinds of call", MAX_ISSUED);
}

#define ISSUE(name, blocks, ...) \
	(count_issued(call, #name, blocks), NCCL(call->comm->library, nccl##name, __VA_ARGS__))

static void send_to(const struct call *call, int peer)
{
	const struct comm *comm = call->comm;
	ISSUE(Send, 1, comm->in, call->count, type_facts[call->type].nccl, peer, comm->handle,
	      comm->stream);
}

static void receive_from(const struct call *call, int peer, int block)
{
	const struct comm *comm = call->comm;
	ISSUE(Recv, 1, block_at(call, comm->out, block), call->count, type_facts[call->type].nccl,
	      peer, comm->handle, comm->stream);
}

static void pass_around_ring(const struct call *call)
{
	const struct comm *comm = call->comm;

	NCCL(comm->library, ncclGroupStart);
	send_to(call, (comm->rank + 1) % comm->size);
	receive_from(call, (comm->rank + comm->size - 1) % comm->size, 0);
	NCCL(comm->library, ncclGroupEnd);
}

/* Outside a group, each call's kernel ends before the next begins. */
static void pass_without_group(const struct call *call)
{
	int me = call->comm->rank, n = call->comm->size;

	if (call->op == SEND_FIRST)
		send_to(call, (me + 1) % n);
	receive_from(call, (me + n - 1) % n, 0);
	if (call->op == RECV_FIRST)
		send_to(call, (me + 1) % n);
}

/* Each microbatch passes forward through stages of uneven length. Then each passes backward. */
static void pass_through_stages(const struct call *call)
{
	int me = call->comm->rank, last = call->comm->size - 1;

	for (long i = 0; i < options.microbatches; i++) {
		if (me > 0)
			receive_from(call, me - 1, 0);
		stream_compute(call->comm->stream, (me + 1) * options.stage_us * NS_PER_US);
		if (me < last)
			send_to(call, me + 1);
	}
	for (long i = 0; i < options.microbatches; i++) {
		if (me < last)
			receive_from(call, me + 1, 1);
		if (me > 0)
			send_to(call, me - 1);
	}
}

/* What PyTorch does for tensors of different sizes. From 2.29, NCCL makes one kernel of it. */
static void gather_unevenly(const struct call *whole)
{
	const struct comm *comm = whole->comm;
	struct call part = *whole, *call = &part;

	NCCL(comm->library, ncclGroupStart);
	for (int root = 0; root < comm->size; root++) {
		part.count = count_between(whole, root, comm->rank);
		ISSUE(Broadcast, 1, comm->in, block_at(whole, comm->out, root), part.count,
		      type_facts[part.type].nccl, root, comm->handle, comm->stream);
	}
	NCCL(comm->library, ncclGroupEnd);
}

/* What a mixture of experts does. */
static void exchange_unevenly(const struct call *whole)
{
	const struct comm *comm = whole->comm;
	ncclDataType_t type = type_facts[whole->type].nccl;
	struct call part = *whole, *call = &part;

	NCCL(comm->library, ncclGroupStart);
	for (int peer = 0; peer < comm->size; peer++) {
		part.count = count_between(whole, comm->rank, peer);
		ISSUE(Send, 1, block_at(whole, comm->in, peer), part.count, type, peer,
		      comm->handle, comm->stream);
		part.count = count_between(whole, peer, comm->rank);
		ISSUE(Recv, 1, block_at(whole, comm->out, peer), part.count, type, peer,
		      comm->handle, comm->stream);
	}
	NCCL(comm->library, ncclGroupEnd);
}

static void call_nccl(const struct call *call)
{
	ncclComm_t comm = call->comm->handle;
	cudaStream_t stream = call->comm->stream;
	ncclDataType_t type = type_facts[call->type].nccl;
	void *in = call->comm->in, *out = call->comm->out;
	size_t count = call->count;
	int n = call->comm->size, root = call->root;

	switch (call->op) {
	case ALL_GATHER:
		ISSUE(AllGather, n, in, out, count, type, comm, stream);
		break;
	case REDUCE_SCATTER:
		ISSUE(ReduceScatter, n, in, out, count, type, ncclSum, comm, stream);
		break;
	case BROADCAST:
		ISSUE(Broadcast, 1, in, out, count, type, root, comm, stream);
		break;
	case BCAST:
		ISSUE(Bcast, 1, out, count, type, root, comm, stream);
		break;
	case REDUCE:
		ISSUE(Reduce, 1, in, out, count, type, ncclSum, root, comm, stream);
		break;
	case SEND_RECV:
		pass_around_ring(call);
		break;
	case SEND_FIRST:
	case RECV_FIRST:
		pass_without_group(call);
		break;
	case PIPELINE:
		pass_through_stages(call);
		break;
	case ALL_TO_ALL:
		ISSUE(AlltoAll, n, in, out, count, type, comm, stream);
		break;
	case GATHER:
		ISSUE(Gather, n, in, out, count, type, root, comm, stream);
		break;
	case SCATTER:
		ISSUE(Scatter, n, in, out, count, type, root, comm, stream);
		break;
	case ALL_REDUCE_CONFIG:
		ISSUE(AllReduceConfig, 1, in, out, count, type, ncclSum, comm, stream, NULL);
		break;
	case ALL_GATHER_V:
		gather_unevenly(call);
		break;
	case ALL_TO_ALL_V:
		exchange_unevenly(call);
		break;
	default:
		ISSUE(AllReduce, 1, in, out, count, type, ncclSum, comm, stream);
	}
}

void call_issue(const struct call *call)
{
	static const struct job_kernel filling = { fill_input, sizeof(*call) };
	static const struct job_kernel checking = { check_output, sizeof(*call) };

	stream_queue(call->comm->stream, &filling, call);
	call_nccl(call);
	stream_queue(call->comm->stream, &checking, call);
}
