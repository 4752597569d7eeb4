"""Lets brokers behind a relay pass for ones that speak other versions."""

import struct
from collections.abc import Mapping

from rig.wire import Reader

_ENTRY = struct.Struct(">hhhx")  # key, lowest, highest, and no tagged fields


def with_ranges(frame: bytes, ranges: Mapping[int, range]) -> bytes:
    """Changes an ApiVersions answer of version 3 or later, which still has its length."""
    answer = Reader(frame, flexible=True)
    answer.raw(8)  # length, correlation ID
    changed = bytearray(frame)
    for _ in range(0 if answer.int16() else answer.count()):
        start = answer.position
        key, _, _ = _ENTRY.unpack(answer.raw(_ENTRY.size))
        if key in ranges:
            _ENTRY.pack_into(changed, start, key, ranges[key][0], ranges[key][-1])
    return bytes(changed)
