#include "views/perfetto/work.h"
#include "model/nccl.h"
#include <inttypes.h>
#include <stdio.h>

enum { MAX_OP_TRACKS = 1024 };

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
	const struct stats_key *key = &call->key;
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
	static char names[UNKNOWN_NUMBER + 1][2][24];
	const char *direction = op->key.send ? "send" : "recv";
	char *name = names[(uint8_t)op->function][op->key.send != 0];

	if (op->key.algorithm == ALGORITHM_SEND_RECV || op->function == UNKNOWN_NUMBER)
		return direction;
	if (!*name)
		snprintf(name, sizeof(**names), "%s %s", nccl_function_name(op->function),
			 direction);
	return name;
}

/* The first track that has been free since that time; MAX_OP_TRACKS if there is none. */
static size_t free_op_track(struct packets *packets, struct op_tracks *op_tracks, uint64_t since_ns)
{
	size_t index = 0;

	while (index < op_tracks->busy_until_ns.len &&
	       op_tracks->busy_until_ns.items[index] > since_ns)
		index++;
	if (index < op_tracks->busy_until_ns.len || index == MAX_OP_TRACKS)
		return index;
	struct track track = {
		.id = track_id(op_tracks->parent, index),
		.parent = op_tracks->parent,
		.name = "operations",
		.description =
			"One for each channel, peer and direction, from when the proxy took it in "
			"until it finished. It is posted before its GPU starts, so the duration "
			"includes waiting for earlier operations, the GPU and the peer.",
		.is_merged = true,
	};
	packets_track(packets, &track);
	vec_push(&op_tracks->busy_until_ns);
	return index;
}

void put_operation(struct packets *packets, struct op_tracks *op_tracks,
		   const struct timeline_work *op, bool trusted)
{
	const struct stats_key *key = &op->key;
	uint64_t done_ns = op->event.time_ns;
	size_t index = free_op_track(packets, op_tracks, op->posted_ns ? op->posted_ns : done_ns);
	uint64_t track = track_id(op_tracks->parent, index % MAX_OP_TRACKS);
	const char *name = trusted ? operation_name(op) : "operation";
	struct details details = { 0 };

	if (trusted) {
		add_number(&details, "bytes", op->bytes, op->bytes != NO_SIZE);
		add_number(&details, "peer", key->peer, key->peer >= 0);
		add_number(&details, "channel", op->channel, true);
		add_word(&details, "algorithm", nccl_algorithm_name(key->algorithm));
		add_word(&details, "protocol", nccl_protocol_name(key->protocol));
	}
	if (op->posted_ns && index < MAX_OP_TRACKS) {
		packets_begin(packets, track, op->posted_ns, name, &details);
		packets_end(packets, track, done_ns);
	} else {
		if (op->posted_ns)
			add_number(&details, "duration_ns", done_ns - op->posted_ns, true);
		else
			add_word(&details, "posted", "before the probes went in");
		packets_instant(packets, track, done_ns, name, &details);
	}
	op_tracks->busy_until_ns.items[index % MAX_OP_TRACKS] = done_ns;
}
