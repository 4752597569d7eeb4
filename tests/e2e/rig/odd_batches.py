"""Batches at and beyond the edge of what a broker takes."""

import dataclasses
import random
import struct
from collections.abc import Callable

import lz4.frame
from crc32c import crc32c

from rig import messages
from rig.records import Batch, Record

MAX_MESSAGE_BYTES = 100_000
# Where a batch's fields begin.
_LENGTH, _MAGIC, _CRC, _ATTRIBUTES, _LAST_OFFSET_DELTA, _MAX_TIMESTAMP = 8, 16, 17, 21, 23, 35
_COUNT, _RECORDS = 57, 61
_HOUR = 3_600_000

Make = Callable[[list[Record]], bytes]


def _sealed(data: bytes) -> bytes:
    """Gives a batch that was edited its right length and CRC."""
    batch = bytearray(data)
    struct.pack_into(">i", batch, _LENGTH, len(batch) - _LENGTH - 4)
    struct.pack_into(">I", batch, _CRC, crc32c(data[_ATTRIBUTES:]))
    return bytes(batch)


def _with_field(at: int, layout: str, change: Callable[[int], int], codec: str = "none") -> Make:
    def make(records: list[Record]) -> bytes:
        batch = bytearray(Batch(records, codec).encode())
        struct.pack_into(layout, batch, at, change(struct.unpack_from(layout, batch, at)[0]))
        return _sealed(bytes(batch))

    return make


def _with_last(change: Callable[[Record], dict[str, object]]) -> Make:
    def make(records: list[Record]) -> bytes:
        last = dataclasses.replace(records[-1], **change(records[-1]))  # type: ignore[arg-type]
        return Batch([*records[:-1], last]).encode()

    return make


def _edited(edit: Callable[[bytes], bytes], codec: str = "none") -> Make:
    return lambda records: edit(Batch(records, codec).encode())


def _with_linked_blocks(records: list[Record]) -> bytes:
    plain = Batch([*records, Record(bytes(200_000), b"large")]).encode()
    body = lz4.frame.compress(plain[_RECORDS:], block_linked=True)
    return _sealed(plain[:_ATTRIBUTES] + b"\0\3" + plain[_ATTRIBUTES + 2 : _RECORDS] + body)


def _without_records(batch: bytes) -> bytes:
    return _sealed(batch[:_COUNT] + bytes(4))


ORDINARY: dict[str, Make] = {
    codec: _edited(bytes, codec) for codec in ("none", "gzip", "snappy-xerial", "lz4", "zstd")
}
ODD: dict[str, Make] = {
    "a null key": _with_last(lambda _: {"key": None}),
    "a tombstone": _with_last(lambda _: {"value": None}),
    "odd headers": _with_last(lambda _: {"headers": ((b"", None), (b"a", b""), (b"a", b"1"))}),
    "too large": _with_last(lambda _: {"value": random.Random(1).randbytes(MAX_MESSAGE_BYTES)}),
    "no timestamp": _with_last(lambda _: {"timestamp": -1}),
    "a timestamp of 0": _with_last(lambda _: {"timestamp": 0}),
    "a timestamp of last year": _with_last(lambda r: {"timestamp": r.timestamp - 9000 * _HOUR}),
    "a timestamp of tomorrow": _with_last(lambda r: {"timestamp": r.timestamp + 24 * _HOUR}),
    "a wrong greatest timestamp": _with_field(_MAX_TIMESTAMP, ">q", lambda _: 1),
    "a wrong CRC": _edited(lambda batch: batch[:-1] + b"?"),
    "a record too few": _with_field(_COUNT, ">i", lambda count: count + 1),
    "a record too many": _with_field(_COUNT, ">i", lambda count: count - 1, "gzip"),
    "a wrong last offset": _with_field(_LAST_OFFSET_DELTA, ">i", lambda delta: delta + 1),
    "a base offset": _with_field(0, ">q", lambda _: 7),
    "an unknown codec": _with_field(_ATTRIBUTES, ">h", lambda _: 5),
    "the wrong codec": _with_field(_ATTRIBUTES, ">h", lambda _: 1),
    "the log append flag": _with_field(_ATTRIBUTES, ">h", lambda flags: flags | 0x08),
    "the control flag": _with_field(_ATTRIBUTES, ">h", lambda flags: flags | 0x20),
    "an unknown flag": _with_field(_ATTRIBUTES, ">h", lambda flags: flags | 0x100),
    "an unknown format": _with_field(_MAGIC, ">b", lambda _: 3),
    "format 1": lambda records: messages.encode(1, records),
    "no records": _edited(_without_records),
    "no batch": _edited(lambda _: b""),
    "half a batch": _edited(lambda batch: batch[: len(batch) // 2]),
    "two batches": _edited(lambda batch: batch + batch),
    "a batch and a half": _edited(lambda batch: batch + batch[: len(batch) // 2]),
    "bytes behind the batch": _edited(lambda batch: batch + bytes(5)),
    "bytes behind the records": _edited(lambda batch: _sealed(batch + bytes(5))),
    "zeros behind gzip": _edited(lambda batch: _sealed(batch + bytes(8)), "gzip"),
    "zeros behind lz4": _edited(lambda batch: _sealed(batch + bytes(8)), "lz4"),
    "linked lz4 blocks": _with_linked_blocks,
}
