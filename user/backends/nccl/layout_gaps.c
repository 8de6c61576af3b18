#include "backends/nccl/layout_gaps.h"
#include "backends/nccl/plan.h"

enum layout_gap {
	GAP_FATAL,
	GAP_UNNOTICED, /* another member tells the same, or it serves only to check others */
	GAP_CALL_COUNTS,
	GAP_PLANNED_CALLS,
	GAP_GPU_PROGRESS,
	GAP_CHANNELS,
	GAP_NVLS_TREES,
	GAP_ADDRESSES,
	GAP_NETWORK,
	GAP_ALGORITHMS,
	GAP_FIFO,
	GAP_FLAGS,
	GAP_COLLECTIVE_BYTES,
	GAP_SEND_BYTES,
	GAP_PEERS,
	GAP_COUNT
};

static const char *const gap_names[GAP_COUNT] = {
	[GAP_CALL_COUNTS] = "counts of calls",
	[GAP_PLANNED_CALLS] = "calls not yet launched",
	[GAP_GPU_PROGRESS] = "GPU progress counters",
	[GAP_CHANNELS] = "rings and trees",
	[GAP_NVLS_TREES] = "NVLS trees",
	[GAP_ADDRESSES] = "IP addresses",
	[GAP_NETWORK] = "networks and adapters",
	[GAP_ALGORITHMS] = "rarer algorithms",
	[GAP_FIFO] = "whether a send has its data",
	[GAP_FLAGS] = "whether an LL send has its data",
	[GAP_COLLECTIVE_BYTES] = "bytes of collectives by peer",
	[GAP_SEND_BYTES] = "bytes of sends by peer",
	[GAP_PEERS] = "ranks of traced operations",
};

static const enum layout_gap gap_without[FIELD_COUNT] = {
	[FIELD_COMM_RANK_TO_NODE] = GAP_UNNOTICED,
	[FIELD_PROXY] = GAP_UNNOTICED,
	[FIELD_PROXY_COMM] = GAP_UNNOTICED,
	[FIELD_PROXY_PROGRESS] = GAP_UNNOTICED,
	[FIELD_ARGS] = GAP_UNNOTICED,
	[FIELD_ARGS_CHUNK_SIZE] = GAP_UNNOTICED,
	[FIELD_SEND_INDEX] = GAP_UNNOTICED,
	[FIELD_RECV_INDEX] = GAP_UNNOTICED,
	[FIELD_COMM_SEQUENCE] = GAP_CALL_COUNTS,
	[FIELD_SHARED_GRAPH_PLANS] = GAP_CALL_COUNTS,
	[FIELD_COMM_PLANNED_COLLS] = GAP_PLANNED_CALLS,
	[FIELD_COMM_PROGRESS] = GAP_GPU_PROGRESS,
	[FIELD_PROGRESS] = GAP_GPU_PROGRESS,
	[FIELD_COMM_CHANNELS] = GAP_CHANNELS,
	[FIELD_COMM_CHANNEL_COUNT] = GAP_CHANNELS,
	[FIELD_CHANNEL] = GAP_CHANNELS,
	[FIELD_CHANNEL_RING_NEXT] = GAP_CHANNELS,
	[FIELD_CHANNEL_TREE_UP] = GAP_CHANNELS,
	[FIELD_CHANNEL_NVLS_TREE_UP] = GAP_NVLS_TREES,
	[FIELD_PROXY_ADDRESSES] = GAP_ADDRESSES,
	[FIELD_PROXY_NETWORK] = GAP_NETWORK,
	[FIELD_SEND_NET_COMM] = GAP_NETWORK,
	[FIELD_RECV_NET_COMM] = GAP_NETWORK,
	[FIELD_ARGS_ALGORITHM] = GAP_ALGORITHMS,
	[FIELD_MEM_TAIL] = GAP_FIFO,
	[FIELD_MEM_FIFO] = GAP_FIFO,
	[FIELD_FIFO] = GAP_FIFO,
	[FIELD_FIFO_SIZE] = GAP_FIFO,
	[FIELD_SEND_USES_GDR] = GAP_FLAGS,
	[FIELD_SEND_BUFFERS] = GAP_FLAGS,
	[FIELD_SEND_BUFFER_SIZES] = GAP_FLAGS,
	[FIELD_POST_CHUNK_SIZE] = GAP_COLLECTIVE_BYTES,
	[FIELD_POST_LOOP_SIZE] = GAP_COLLECTIVE_BYTES,
	[FIELD_POST_CHANNEL_SIZE] = GAP_COLLECTIVE_BYTES,
	[FIELD_POST_CONNECTION] = GAP_UNNOTICED,
	[FIELD_SUB_BYTES] = GAP_SEND_BYTES,
	[FIELD_SUB_REGISTERED] = GAP_SEND_BYTES,
	[FIELD_SUB_TRANSFERRED] = GAP_SEND_BYTES,
	[FIELD_SUB_PEER] = GAP_PEERS,
	[FIELD_SUB_RANK] = GAP_PEERS,
};

bool field_is_needed(enum nccl_field field)
{
	return gap_without[field] == GAP_FATAL;
}

void layout_leave_out(struct layout *layout, enum nccl_field field)
{
	enum layout_gap gap = gap_without[field];

	layout->fields[field] = (struct field){};
	if (gap <= GAP_UNNOTICED)
		return;
	layout->gaps |= 1U << gap;
	for (enum nccl_field each = 0; each < FIELD_COUNT; each++)
		if (gap_without[each] == gap ||
		    (gap == GAP_CHANNELS && gap_without[each] == GAP_NVLS_TREES))
			layout->fields[each] = (struct field){};
}

struct phrase layout_gaps(const struct layout *layout)
{
	enum { MAX_NAMED = 4 }; /* so that the list fits in a snapshot's record */
	struct phrase list = { "" };
	int count = 0;

	for (enum layout_gap gap = GAP_UNNOTICED + 1; gap < GAP_COUNT; gap++)
		if (layout->gaps >> gap & 1 && count++ < MAX_NAMED)
			list = phrase("%s%s%s", list.text, *list.text ? ", " : "", gap_names[gap]);
	return count > MAX_NAMED ? phrase("%s and %d more", list.text, count - MAX_NAMED) : list;
}

struct phrase field_name(enum nccl_field field)
{
	const struct member_path *member = &nccl_planner.layout->members[field];

	return *member->path ? phrase("%s.%s", member->type, member->path)
			     : phrase("the size of %s", member->type);
}
