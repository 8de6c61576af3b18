#include "timeline/work.h"
#include "inspect/inspect.h"
#include "model/counters.h"
#include <inttypes.h>

enum { MAX_LANES = 1024 };

static void add_number(struct details *details, const char *name, uint64_t number, bool known)
{
	if (known)
		details->items[details->count++] = (struct detail){ name, .number = number };
}

static void add_word(struct details *details, const char *name, const char *word)
{
	details->items[details->count++] = (struct detail){ name, .word = word };
}

void put_call(struct packets *packets, uint64_t track, const struct timeline_work *call,
	      bool trusted)
{
	const struct cell_key *key = &call->key;
	struct details details = { 0 };
	char comm[17];

	add_number(&details, "bytes", call->bytes,
		   call->bytes != NO_SIZE && (trusted || key->rank < 0));
	add_word(&details, "datatype", nccl_type_name(key->type));
	add_number(&details, "rank", key->rank, key->rank >= 0 && trusted);
	if (key->comm && trusted) {
		snprintf(comm, sizeof(comm), "%016" PRIx64, (uint64_t)key->comm);
		details.items[details.count++] = (struct detail){ "comm", .text = comm };
	}
	packets_instant(packets, track, call->event.time_ns, collective_name(key->collective),
			&details);
}

/* "AllReduce send", at an address that stays. */
static const char *operation_name(const struct timeline_work *op)
{
	static char names[NOT_KNOWN + 1][2][24];
	const char *direction = op->key.send ? "send" : "recv";
	char *name = names[(uint8_t)op->function][op->key.send != 0];

	if (op->key.algorithm == ALGORITHM_SEND_RECV || op->function == NOT_KNOWN)
		return direction;
	if (!*name)
		snprintf(name, sizeof(**names), "%s %s", nccl_function_name(op->function),
			 direction);
	return name;
}

/* The first lane that has been free since that time; MAX_LANES if there is none. */
static size_t free_lane(struct packets *packets, struct lanes *lanes, uint64_t since_ns)
{
	size_t lane = 0;

	while (lane < lanes->busy_until_ns.len && lanes->busy_until_ns.items[lane] > since_ns)
		lane++;
	if (lane < lanes->busy_until_ns.len || lane == MAX_LANES)
		return lane;
	struct track track = {
		.id = track_id(lanes->parent, lane),
		.parent = lanes->parent,
		.name = "operations",
		.description =
			"One for each channel, peer and direction, from when the proxy took it in "
			"until it finished. It is posted before its GPU starts, so the duration "
			"includes waiting for earlier operations, the GPU and the peer.",
		.is_lane = true,
	};
	packets_track(packets, &track);
	vec_push(&lanes->busy_until_ns);
	return lane;
}

void put_operation(struct packets *packets, struct lanes *lanes, const struct timeline_work *op,
		   bool trusted)
{
	const struct cell_key *key = &op->key;
	uint64_t done_ns = op->event.time_ns;
	size_t lane = free_lane(packets, lanes, op->posted_ns ? op->posted_ns : done_ns);
	uint64_t track = track_id(lanes->parent, lane % MAX_LANES);
	const char *name = trusted ? operation_name(op) : "operation";
	struct details details = { 0 };

	if (trusted) {
		add_number(&details, "bytes", op->bytes, op->bytes != NO_SIZE);
		add_number(&details, "peer", key->peer, key->peer >= 0);
		add_number(&details, "channel", op->channel, true);
		add_word(&details, "algorithm", algorithm_name(key->algorithm));
		add_word(&details, "protocol", nccl_protocol_name(key->protocol));
	}
	if (op->posted_ns && lane < MAX_LANES) {
		packets_begin(packets, track, op->posted_ns, name, &details);
		packets_end(packets, track, done_ns);
	} else {
		if (op->posted_ns)
			add_number(&details, "duration_ns", done_ns - op->posted_ns, true);
		else
			add_word(&details, "posted", "before the probes went in");
		packets_instant(packets, track, done_ns, name, &details);
	}
	lanes->busy_until_ns.items[lane % MAX_LANES] = done_ns;
}
