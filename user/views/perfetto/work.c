#include "views/perfetto/work.h"
#include "base/text.h"
#include "model/nccl.h"
#include <inttypes.h>
#include <stdio.h>

/* For one proxy. Operations with further peers share the tracks of "other peers". */
enum { MAX_LINKS = 256, MAX_LANES = 1024 };
enum { OTHER_PEERS = -2 };

/* What gives operations one name. With PXN, `rank` is not the proxy's own. */
struct link_key {
	int rank, peer, sends;
};

/* Slices on one track must nest, so a link's operations that overlap are spread over lanes. */
struct lane {
	uint64_t track, busy_until_ns;
};

typedef VEC(struct lane) lane_list;

static void add_number(struct details *details, const char *name, uint64_t number, bool known)
{
	if (known)
		details->items[details->count++] = (struct detail){ name, .number = number };
}

static void add_word(struct details *details, const char *name, const char *word)
{
	details->items[details->count++] = (struct detail){ name, .word = word };
}

/* The text must last until the event is written. */
static void add_text(struct details *details, const char *name, const char *text)
{
	details->items[details->count++] = (struct detail){ name, .text = text };
}

static struct label comm_text(uint64_t comm)
{
	return text_label("%016" PRIx64, comm);
}

/* The same on every host, so that the flows of files that have been joined meet. */
static uint64_t flow_of(const struct sequenced_call *call)
{
	return scramble(scramble(call->work.key.comm + call->work.function) + call->sequence) ?: 1;
}

void put_call(struct packets *packets, const struct sequenced_call *call, bool trusted)
{
	const struct timeline_work *work = &call->work;
	const struct stats_key *key = &work->key;
	struct label comm = comm_text(key->comm);
	struct details details = { 0 };
	char group[MAX_COMM_NAME + 1];

	add_number(&details, "bytes", work->bytes,
		   work->bytes != NO_SIZE && (trusted || key->rank < 0));
	add_word(&details, "datatype", nccl_type_name(key->type));
	add_number(&details, "rank", key->rank, key->rank >= 0 && trusted);
	if (key->comm && trusted)
		add_text(&details, "comm", comm.text);
	if (call->group) {
		text_clean_into(group, sizeof(group), call->group);
		add_text(&details, "group", group);
	}
	if (call->sequence != NO_SEQUENCE) {
		add_number(&details, "seq", call->sequence, true);
		details.flow = flow_of(call);
	}
	packets_instant(packets, call->track, work->event.time_ns, collective_name(key->collective),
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

/* "send to 3 of mesh_tp", or through a neighbour's proxy "send to 3 of mesh_tp, for 1". */
static struct phrase link_name(const struct op_tracks *op_tracks, struct link_key link)
{
	struct label peer =
		link.peer == OTHER_PEERS ? text_label("other peers") : text_label("%d", link.peer);

	if (link.peer == NOT_KNOWN)
		return phrase("operations");
	return phrase("%s %s%s%s%s", link.sends ? "send to" : "recv from", peer.text,
		      *op_tracks->comm_name ? " of " : "", op_tracks->comm_name,
		      link.rank == NOT_KNOWN ? "" : text_label(", for %d", link.rank).text);
}

static struct link_key link_of(const struct op_tracks *op_tracks, const struct stats_key *key,
			       bool trusted)
{
	bool is_relayed = op_tracks->rank >= 0 && key->rank >= 0 && key->rank != op_tracks->rank;
	struct link_key link = { is_relayed ? key->rank : NOT_KNOWN, key->peer, key->send != 0 };

	if (!trusted || key->peer < 0)
		return (struct link_key){ NOT_KNOWN, NOT_KNOWN, false };
	if (op_tracks->lanes_of_link.len >= MAX_LINKS &&
	    !hashmap_get(&op_tracks->lanes_of_link, KEY(link)))
		return (struct link_key){ NOT_KNOWN, OTHER_PEERS, link.sends };
	return link;
}

/* The first lane that has been free since that time, or a busy one if there may be no more. */
static struct lane *free_lane(struct packets *packets, struct op_tracks *op_tracks,
			      struct link_key link, uint64_t since_ns)
{
	lane_list **slot = (lane_list **)hashmap_slot(&op_tracks->lanes_of_link, KEY(link));
	lane_list *lanes = *slot = *slot ?: xcalloc(1, sizeof(**slot));

	vec_for_each (lane, lanes) {
		if (lane->busy_until_ns <= since_ns)
			return lane;
	}
	if (lanes->len == MAX_LANES)
		return lanes->items;

	struct phrase name = link_name(op_tracks, link);
	struct track track = {
		.id = track_id(op_tracks->parent, op_tracks->count++),
		.parent = op_tracks->parent,
		.name = name.text,
		.description =
			"An operation for each channel, from when the proxy took it in until it "
			"finished. It is posted before its GPU starts, so the duration includes "
			"waiting for earlier operations, the GPU and the peer.",
		.is_merged = true,
	};
	struct lane *lane = vec_push(lanes);

	packets_track(packets, &track);
	lane->track = track.id;
	return lane;
}

void put_operation(struct packets *packets, struct op_tracks *op_tracks,
		   const struct timeline_work *op, uint64_t sequence, bool trusted)
{
	const struct stats_key *key = &op->key;
	uint64_t done_ns = op->event.time_ns;
	struct lane *lane = free_lane(packets, op_tracks, link_of(op_tracks, key, trusted),
				      op->posted_ns ?: done_ns);
	const char *name = trusted ? operation_name(op) : "operation";
	struct details details = { 0 };

	if (trusted) {
		add_number(&details, "bytes", op->bytes, op->bytes != NO_SIZE);
		add_number(&details, "peer", key->peer, key->peer >= 0);
		add_number(&details, "channel", op->channel, true);
		add_word(&details, "algorithm", nccl_algorithm_name(key->algorithm));
		add_word(&details, "protocol", nccl_protocol_name(key->protocol));
		add_number(&details, "seq", sequence, sequence != NO_SEQUENCE);
	}
	if (op->posted_ns && lane->busy_until_ns <= op->posted_ns) {
		packets_begin(packets, lane->track, op->posted_ns, name, &details);
		packets_end(packets, lane->track, done_ns);
	} else {
		if (op->posted_ns)
			add_number(&details, "duration_ns", done_ns - op->posted_ns, true);
		else
			add_word(&details, "posted", "before the probes went in");
		packets_instant(packets, lane->track, done_ns, name, &details);
	}
	lane->busy_until_ns = done_ns;
}

void op_tracks_name(struct op_tracks *op_tracks, const struct rank_id *proxy)
{
	char name[sizeof(op_tracks->comm_name)];

	text_clean_into(name, sizeof(name), comm_name_of(proxy).text);
	if (strcmp(name, op_tracks->comm_name) != 0)
		op_tracks_free(op_tracks);
	memcpy(op_tracks->comm_name, name, sizeof(name));
	op_tracks->comm = proxy->comm;
	op_tracks->rank = proxy->rank;
}

static void free_lanes(void *lanes)
{
	vec_free((lane_list *)lanes);
	free(lanes);
}

void op_tracks_free(struct op_tracks *op_tracks)
{
	hashmap_free(&op_tracks->lanes_of_link, free_lanes);
}
