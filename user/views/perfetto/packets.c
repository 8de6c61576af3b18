#include "views/perfetto/packets.h"
#include <perfetto.pb-c.h>

/* Perfetto's numbers. */
enum { SLICE_BEGIN = 1, SLICE_END, INSTANT };
enum { STATE_CLEARED = 1, NEEDS_STATE };
enum { MERGE_BY_NAME = 1, MERGE_NONE };
enum { BUILTIN_CLOCK_REALTIME = 1 };

/* The sizes of a packet of filler whose lengths take a byte each. */
enum { MIN_FILLER = 5, MAX_FILLER = 128 };

static size_t pack(struct sink *sink, Pf__Packet *packet)
{
	Pf__Trace trace = PF__TRACE__INIT;

	trace.packet = packet;
	return pf__trace__pack(&trace, sink_next(sink));
}

/* Readers pass over a synchronization marker. */
static void fill_page(struct sink *sink)
{
	static uint8_t zeros[MAX_FILLER];
	Pf__Packet packet = PF__PACKET__INIT;

	packet.has_synchronization_marker = true;
	for (size_t room = sink_room(sink), size; room; room -= size) {
		size = room <= MAX_FILLER ? room : MAX_FILLER - MIN_FILLER;
		packet.synchronization_marker = (ProtobufCBinaryData){ size - MIN_FILLER, zeros };
		sink_commit(sink, pack(sink, &packet));
	}
}

static void put(struct packets *packets, Pf__Packet *packet)
{
	struct sink *sink = &packets->sink;

	packet->has_trusted_packet_sequence_id = true;
	packet->trusted_packet_sequence_id = (uint32_t)packets->run | 2; /* 0 and 1 are reserved */
	size_t size = pack(sink, packet), room = sink_room(sink);
	if (size != room && size + MIN_FILLER > room) {
		fill_page(sink);
		pack(sink, packet);
	}
	sink_commit(sink, size);
}

/*
 * Makes the wall clock the trace's own. The snapshot is the same in every file, since Perfetto
 * rejects one that is earlier than the last, as they would be in files that have been joined.
 */
static void put_header(struct packets *packets)
{
	Pf__Packet packet = PF__PACKET__INIT;
	Pf__ClockSnapshot snapshot = PF__CLOCK_SNAPSHOT__INIT;
	Pf__Clock clock = PF__CLOCK__INIT;
	Pf__Defaults defaults = PF__DEFAULTS__INIT;

	snapshot.clocks = &clock;
	snapshot.primary_trace_clock = clock.clock_id = BUILTIN_CLOCK_REALTIME;
	packet.clock_snapshot = &snapshot;
	put(packets, &packet);

	defaults.timestamp_clock_id = BUILTIN_CLOCK_REALTIME;
	packet.clock_snapshot = NULL;
	packet.trace_packet_defaults = &defaults;
	packet.has_sequence_flags = true;
	packet.sequence_flags = STATE_CLEARED;
	put(packets, &packet);
	packets->begun = true;
}

void packets_track(struct packets *packets, const struct track *track)
{
	Pf__Packet packet = PF__PACKET__INIT;
	Pf__TrackDescriptor descriptor = PF__TRACK_DESCRIPTOR__INIT;

	if (!packets->begun)
		put_header(packets);
	descriptor.uuid = track->id;
	descriptor.has_parent_uuid = track->parent != 0;
	descriptor.parent_uuid = track->parent;
	descriptor.name = (char *)track->name;
	descriptor.description = (char *)track->description;
	descriptor.sibling_merge_behavior = track->is_merged ? MERGE_BY_NAME : MERGE_NONE;
	packet.track_descriptor = &descriptor;
	put(packets, &packet);
}

/* One id stands for the text in all three of Perfetto's tables. */
static uint32_t intern(struct packets *packets, const char *text)
{
	struct interned *entry;

	for (uintptr_t at = (uintptr_t)text; (entry = &packets->interned[at % MAX_INTERNED])->text;
	     at++) {
		if (entry->text == text)
			return entry->id;
	}
	Pf__Packet packet = PF__PACKET__INIT;
	Pf__InternedData data = PF__INTERNED_DATA__INIT;
	Pf__Interned interned = PF__INTERNED__INIT;

	*entry = (struct interned){ text, ++packets->interned_count };
	interned.iid = entry->id;
	interned.name = (char *)text;
	data.event_names = data.debug_annotation_names = &interned;
	data.debug_annotation_string_values = &interned;
	packet.interned_data = &data;
	put(packets, &packet);
	return entry->id;
}

static void annotate(struct packets *packets, Pf__Annotation *annotation,
		     const struct detail *detail)
{
	*annotation = (Pf__Annotation)PF__ANNOTATION__INIT;
	annotation->name_iid = intern(packets, detail->name);
	if (detail->word) {
		annotation->value_case = PF__ANNOTATION__VALUE_STRING_VALUE_IID;
		annotation->string_value_iid = intern(packets, detail->word);
	} else if (detail->text) {
		annotation->value_case = PF__ANNOTATION__VALUE_STRING_VALUE;
		annotation->string_value = (char *)detail->text;
	} else {
		annotation->value_case = PF__ANNOTATION__VALUE_UINT_VALUE;
		annotation->uint_value = detail->number;
	}
}

static void put_event(struct packets *packets, uint32_t type, uint64_t track, uint64_t time_ns,
		      const char *name, const struct details *details)
{
	Pf__Packet packet = PF__PACKET__INIT;
	Pf__TrackEvent event = PF__TRACK_EVENT__INIT;
	Pf__Annotation annotations[MAX_DETAILS], *pointers[MAX_DETAILS];

	event.type = type;
	event.track_uuid = track;
	if (name) {
		event.has_name_iid = packet.has_sequence_flags = true;
		event.name_iid = intern(packets, name);
		packet.sequence_flags = NEEDS_STATE;
	}
	event.debug_annotations = pointers;
	event.n_debug_annotations = details ? details->count : 0;
	for (size_t i = 0; i < event.n_debug_annotations; i++)
		annotate(packets, pointers[i] = &annotations[i], &details->items[i]);
	if (details && details->flow) {
		event.has_flow_ids = true;
		event.flow_ids = details->flow;
	}
	packet.has_timestamp = true;
	packet.timestamp = time_ns + packets->to_wall_ns;
	packet.track_event = &event;
	put(packets, &packet);
}

void packets_begin(struct packets *packets, uint64_t track, uint64_t time_ns, const char *name,
		   const struct details *details)
{
	put_event(packets, SLICE_BEGIN, track, time_ns, name, details);
}

void packets_end(struct packets *packets, uint64_t track, uint64_t time_ns)
{
	put_event(packets, SLICE_END, track, time_ns, NULL, NULL);
}

void packets_instant(struct packets *packets, uint64_t track, uint64_t time_ns, const char *name,
		     const struct details *details)
{
	put_event(packets, INSTANT, track, time_ns, name, details);
}
