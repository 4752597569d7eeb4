"""Message sets in formats 0 and 1."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

import xxhash

from rig.compression import CODECS
from rig.records import Record
from rig.wire import Reader, Writer

NO_TIMESTAMP = -1

_PREFIX = struct.Struct(">qi")  # offset, length
_CODEC_MASK, _APPEND_TIME = 0x07, 0x08
_LZ4_CHECKSUM_AT = 6


def as_seen_in(format: int, record: Record) -> Record:
    """What is left of a record in an old format."""
    return replace(record, headers=(), timestamp=record.timestamp if format else NO_TIMESTAMP)


def encode(
    format: int, records: list[Record], codec: str = "none", offsets: Iterable[int] | None = None
) -> bytes:
    numbered = zip(offsets or range(len(records)), records, strict=True)
    plain = b"".join(message(format, record, offset=offset) for offset, record in numbered)
    return plain if codec == "none" else wrap(format, plain, codec, len(records) - 1)


def wrap(format: int, inner: bytes, codec: str, offset: int = 0) -> bytes:
    value = bytearray(CODECS[codec].compress(inner))
    if codec == "lz4" and format == 0:
        # Format 0 wrongly has this checksum cover the frame's magic number.
        value[_LZ4_CHECKSUM_AT] = xxhash.xxh32(value[:_LZ4_CHECKSUM_AT]).digest()[2]
    return message(format, Record(bytes(value)), CODECS[codec].number, offset)


def message(format: int, record: Record, attributes: int = 0, offset: int = 0) -> bytes:
    body = Writer().int8(format).int8(attributes)
    if format:
        body.int64(record.timestamp)
    covered = bytes(body.blob(record.key).blob(record.value).data)
    return _PREFIX.pack(offset, 4 + len(covered)) + zlib.crc32(covered).to_bytes(4, "big") + covered


def decode(format: int, data: bytes) -> Iterator[Record]:
    """Yields the records of the whole messages; a Fetch answer may end with part of one."""
    source = Reader(data)
    while source.remaining >= _PREFIX.size:
        offset, length = source.int64(), source.int32()
        if length > source.remaining:
            return
        yield from _decode_message(format, source.raw(length), offset)


def _decode_message(format: int, data: bytes, offset: int) -> list[Record]:
    body = Reader(data)
    assert body.raw(4) == zlib.crc32(data[4:]).to_bytes(4, "big"), f"bad CRC at offset {offset}"
    assert body.int8() == format, f"another format at offset {offset}"
    attributes = body.int8()
    timestamp = body.int64() if format else NO_TIMESTAMP
    key, value = body.blob(), body.blob()
    codec = list(CODECS)[attributes & _CODEC_MASK]
    if codec == "none":
        return [Record(value, key, timestamp=timestamp, offset=offset)]
    compressed = bytearray(value or b"")
    if codec == "lz4" and format == 0:
        compressed[_LZ4_CHECKSUM_AT] = xxhash.xxh32(compressed[4:_LZ4_CHECKSUM_AT]).digest()[2]
    inner = list(decode(format, CODECS[codec].decompress(bytes(compressed))))
    if attributes & _APPEND_TIME:
        inner = [replace(record, timestamp=timestamp) for record in inner]
    return [replace(record, offset=record.offset + offset - inner[-1].offset) for record in inner]
