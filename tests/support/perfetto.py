"""Reads Perfetto's track events, by the field numbers in its .proto files. Debian has no reader."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

BEGIN, END, INSTANT = 1, 2, 3


@dataclass
class Slice:
    track: object  # a thread's id, a name, or (its parent's, its name)
    stack: tuple
    start: int
    end: int = None
    notes: dict = field(default_factory=dict)


def varint(data, at):
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7f) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def message(data):
    fields, at = defaultdict(list), 0
    while at < len(data):
        tag, at = varint(data, at)
        value, at = varint(data, at)
        assert tag & 7 in (0, 2)
        if tag & 7:
            assert at + value <= len(data)
            value, at = data[at:at + value], at + value
        fields[tag >> 3].append(value)
    return fields


def annotations(event, strings):
    return {strings[3, note[1][0]]:
            note[4][0] if note[4] else note[6][0].decode() if note[6] else strings[29, note[17][0]]
            for note in map(message, event[4])}


def read(path):
    """Slices, instants, and the processes' names."""
    strings, tracks, processes, open_slices = {}, {}, {}, defaultdict(list)
    slices, instants, clocks = [], [], {}
    for index, packet in enumerate(map(message, message(Path(path).read_bytes())[1])):
        assert (packet[10], packet[13]) == ([1], [2 if index else 1])
        for interned in map(message, packet[12]):
            strings |= {(table, entry[1][0]): entry[2][0].decode()
                        for table, entries in interned.items() for entry in map(message, entries)}
        for track in map(message, packet[60]):
            assert track[1][0] not in tracks
            name = message(track[4][0])[2][0] if track[4] else b"".join(track[2]).decode()
            tracks[track[1][0]] = (tracks[track[5][0]], name) if track[5] else name
            processes |= {process[1][0]: process[6][0].decode() for process in map(message, track[3])}
        for event in map(message, packet[11]):
            track, time, notes = tracks[event[11][0]], packet[8][0], annotations(event, strings)
            name = strings[2, event[10][0]] if event[10] else b"".join(event[23]).decode()
            stack = open_slices[track]
            assert time >= clocks.get(track, 0) or event[9] == [INSTANT]
            clocks[track] = time
            if event[9] == [BEGIN]:
                stack.append(Slice(track, (*(stack[-1].stack if stack else ()), name), time, notes=notes))
                slices.append(stack[-1])
            elif event[9] == [END]:
                stack[-1].end = time
                stack.pop().notes.update(notes)
            else:
                instants.append(name)
    return slices, instants, processes
