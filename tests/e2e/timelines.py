"""Reads a timeline with Perfetto's own schema, and checks the rules that its viewer relies on."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from google.protobuf.unknown_fields import UnknownFieldSet
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as perfetto

Event, Packet = perfetto.TrackEvent, perfetto.TracePacket
TABLES = "event_names", "debug_annotation_names", "debug_annotation_string_values"


@dataclass
class Slice:
    """An instant has no `end`, and neither has a slice that the file ends in."""

    name: str
    start: int
    details: dict
    end: int | None = None
    instant: bool = False
    flows: tuple = ()

    @property
    def duration(self):
        return self.end - self.start


@dataclass
class Track:
    name: str = ""
    description: str = ""
    parent: "Track | None" = field(default=None, repr=False)
    children: list = field(default_factory=list, repr=False)
    slices: list = field(default_factory=list, repr=False)

    def counts(self):
        return Counter(each.name for each in self.slices)

    def named(self, name):
        return [each for each in self.slices if each.name == name]

    def time(self, name):
        return sum(each.duration for each in self.named(name))

    def operations(self):
        return [each for lane in self.children for each in lane.slices]


def _assert_known(message):
    assert not len(UnknownFieldSet(message)), f"a field that Perfetto lacks in {message}"
    for description, value in message.ListFields():
        if description.message_type:
            for part in value if description.is_repeated else [value]:
                _assert_known(part)


class Timeline:
    """`whole` demands that every slice has ended."""

    def __init__(self, data, whole=True):
        self._tracks, self._events = {}, defaultdict(list)
        self.sequences = {}
        for index, packet in enumerate(perfetto.Trace.FromString(data).packet):
            if index < 2000 or not packet.HasField("track_event"):
                _assert_known(packet)
            self._take(packet)
        for uuid, events in self._events.items():
            self._pair(self._tracks[uuid], events, whole)
        self.tracks = list(self._tracks.values())

    def track(self, part):
        """The one track with this in its name."""
        (found,) = [track for track in self.tracks if part in track.name]
        return found

    def _take(self, packet):
        sequence = packet.trusted_packet_sequence_id
        if packet.sequence_flags & Packet.SEQ_INCREMENTAL_STATE_CLEARED:
            assert sequence not in self.sequences, "two files have one sequence id"
            clock = packet.trace_packet_defaults.timestamp_clock_id
            assert clock == perfetto.BUILTIN_CLOCK_REALTIME
            self.sequences[sequence] = {table: {} for table in TABLES}
        if packet.HasField("track_event"):
            self._take_event(packet.timestamp, packet.track_event, self.sequences[sequence])
        elif packet.HasField("track_descriptor"):
            self._declare(packet.track_descriptor)
        elif packet.HasField("interned_data"):
            for table, names in self.sequences[sequence].items():
                for entry in getattr(packet.interned_data, table):
                    names[entry.iid] = entry.name if table != TABLES[2] else entry.str.decode()

    def _declare(self, descriptor):
        parent = self._tracks[descriptor.parent_uuid] if descriptor.parent_uuid else None
        if descriptor.uuid not in self._tracks:
            self._tracks[descriptor.uuid] = Track(parent=parent)
            if parent:
                parent.children.append(self._tracks[descriptor.uuid])
        track = self._tracks[descriptor.uuid]
        assert track.parent is parent, "two tracks have one id"
        track.name, track.description = descriptor.name, descriptor.description

    def _take_event(self, time, event, tables):
        assert event.track_uuid in self._tracks, "an event comes before its track"
        if event.type == Event.TYPE_SLICE_END:
            self._events[event.track_uuid].append((time, None))
            return
        names, keys, words = tables.values()
        details = {}
        for each in event.debug_annotations:
            kind = each.WhichOneof("value")
            value = getattr(each, kind)
            details[keys[each.name_iid]] = words[value] if kind == "string_value_iid" else value
        instant = event.type == Event.TYPE_INSTANT
        begun = Slice(
            names[event.name_iid], time, details, instant=instant, flows=tuple(event.flow_ids)
        )
        self._events[event.track_uuid].append((time, begun))

    @staticmethod
    def _pair(track, events, whole):
        """In Perfetto's order: by time, then as in the file. None of our slices lies in another."""
        begun = None
        for time, event in sorted(events, key=lambda event: event[0]):
            if event:
                track.slices.append(event)
                assert event.instant or not begun, f"{event} begins in {begun} on {track}"
                begun = begun if event.instant else event
            else:
                assert begun, f"an end without a beginning on {track}"
                begun.end, begun = time, None
        assert not (whole and begun), f"{begun} never ends on {track}"
