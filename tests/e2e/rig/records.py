"""Record batches in format 2."""

from __future__ import annotations

import random
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from crc32c import crc32c

from rig.compression import CODECS
from rig.wire import Reader, Writer

_PREFIX = struct.Struct(">qiibI")  # base offset, length, leader epoch, magic, CRC
_UNCOUNTED = 12  # the base offset and the length itself
_MAGIC = 2
_CODEC_MASK, _TRANSACTIONAL, _CONTROL = 0x07, 0x10, 0x20


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def fine_timestamp() -> int:
    """About now, but never a whole second, which the proxy would take for a coarse clock."""
    return now_ms() | 1


@dataclass(frozen=True, slots=True)
class Record:
    value: bytes | None
    key: bytes | None = None
    headers: tuple[tuple[bytes, bytes | None], ...] = ()
    timestamp: int = field(default_factory=now_ms)
    # Known once the record is read from a log. Equality is about content, so it is left out.
    offset: int = field(default=-1, compare=False)


class _Header(NamedTuple):
    """The fields that the CRC covers, up to the records."""

    attributes: int
    last_offset_delta: int
    first_timestamp: int
    max_timestamp: int
    producer_id: int
    epoch: int
    sequence: int
    record_count: int


_HEADER = struct.Struct(">hiqqqhii")


@dataclass(frozen=True)
class Batch:
    records: list[Record]
    codec: str = "none"
    producer_id: int = -1
    epoch: int = -1
    sequence: int = -1
    transactional: bool = False
    control: bool = False
    # Known once the batch is read from a log.
    next_offset: int = -1

    def encode(self) -> bytes:
        codec = CODECS[self.codec]
        header = _Header(
            attributes=codec.number | self.transactional * _TRANSACTIONAL | self.control * _CONTROL,
            last_offset_delta=len(self.records) - 1,
            first_timestamp=self.records[0].timestamp,
            max_timestamp=max(record.timestamp for record in self.records),
            producer_id=self.producer_id,
            epoch=self.epoch,
            sequence=self.sequence,
            record_count=len(self.records),
        )
        plain = Writer()
        for delta, record in enumerate(self.records):
            plain.varint_blob(_encode_record(record, delta, header.first_timestamp))
        covered = _HEADER.pack(*header) + codec.compress(bytes(plain.data))
        length = _PREFIX.size - _UNCOUNTED + len(covered)
        return _PREFIX.pack(0, length, -1, _MAGIC, crc32c(covered)) + covered


def awkward_records() -> list[Record]:
    """Nulls beside empties, timestamps out of order, and more than a codec's block of bytes."""
    now = now_ms()
    return [
        Record(b"plain", b"key", timestamp=now),
        Record(None, b"tombstone", timestamp=now - 86_000),
        Record(b"", b"", timestamp=now + 1),
        Record(None, None, timestamp=now),
        Record(b"headers", headers=((b"a", b"1"), (b"a", None), (b"", b"")), timestamp=now - 1),
        Record(random.randbytes(70_000), bytes(range(256)), timestamp=now + 5000),
    ]


def decode_batches(data: bytes) -> Iterator[Batch]:
    """Yields the whole batches in `data`; a Fetch answer may end with part of one."""
    start = 0
    while len(data) - start >= _PREFIX.size:
        base_offset, length, _, magic, crc = _PREFIX.unpack_from(data, start)
        end = start + _UNCOUNTED + length
        if end > len(data):
            return
        covered = data[start + _PREFIX.size : end]
        assert magic == _MAGIC, f"format {magic} at offset {base_offset}"
        assert crc == crc32c(covered), f"bad CRC at offset {base_offset}"
        yield _decode_batch(covered, base_offset)
        start = end


def _decode_batch(covered: bytes, base_offset: int) -> Batch:
    header = _Header(*_HEADER.unpack_from(covered))
    codec = list(CODECS)[header.attributes & _CODEC_MASK]
    plain = Reader(CODECS[codec].decompress(covered[_HEADER.size :]))
    return Batch(
        [
            _decode_record(plain, base_offset, header.first_timestamp)
            for _ in range(header.record_count)
        ],
        codec=codec,
        producer_id=header.producer_id,
        epoch=header.epoch,
        sequence=header.sequence,
        transactional=bool(header.attributes & _TRANSACTIONAL),
        control=bool(header.attributes & _CONTROL),
        next_offset=base_offset + header.last_offset_delta + 1,
    )


def _encode_record(record: Record, offset_delta: int, first_timestamp: int) -> bytes:
    body = Writer().int8(0).varint(record.timestamp - first_timestamp).varint(offset_delta)
    body.varint_blob(record.key).varint_blob(record.value).varint(len(record.headers))
    for name, value in record.headers:
        body.varint_blob(name).varint_blob(value)
    return bytes(body.data)


def _decode_record(plain: Reader, base_offset: int, first_timestamp: int) -> Record:
    plain.varint()  # length
    plain.raw(1)  # attributes
    timestamp = first_timestamp + plain.varint()
    offset = base_offset + plain.varint()
    key, value = plain.varint_blob(), plain.varint_blob()
    headers = [(plain.varint_blob() or b"", plain.varint_blob()) for _ in range(plain.varint())]
    return Record(value, key, tuple(headers), timestamp, offset)
