"""Kafka's primitive types and framing: enough to speak any API at any version by hand."""

from __future__ import annotations

import socket
import struct
from collections import deque
from collections.abc import Callable
from enum import IntEnum
from typing import Self, TypeVar

from rig.net import Address
from rig.wait import PATIENCE

T = TypeVar("T")


class Api(IntEnum):
    PRODUCE = 0
    FETCH = 1
    LIST_OFFSETS = 2
    METADATA = 3
    OFFSET_COMMIT = 8
    OFFSET_FETCH = 9
    FIND_COORDINATOR = 10
    JOIN_GROUP = 11
    HEARTBEAT = 12
    LEAVE_GROUP = 13
    SYNC_GROUP = 14
    DESCRIBE_GROUPS = 15
    SASL_HANDSHAKE = 17
    API_VERSIONS = 18
    CREATE_TOPICS = 19
    DELETE_TOPICS = 20
    DELETE_RECORDS = 21
    INIT_PRODUCER_ID = 22
    OFFSET_FOR_LEADER_EPOCH = 23
    END_TXN = 26
    DESCRIBE_CONFIGS = 32
    ALTER_CONFIGS = 33
    DESCRIBE_LOG_DIRS = 35
    SASL_AUTHENTICATE = 36
    CREATE_PARTITIONS = 37
    ELECT_LEADERS = 43
    ALTER_PARTITION_REASSIGNMENTS = 45
    ALTER_CLIENT_QUOTAS = 49
    DESCRIBE_CLUSTER = 60
    CONSUMER_GROUP_HEARTBEAT = 68
    SHARE_GROUP_HEARTBEAT = 76
    SHARE_FETCH = 78


class Writer:
    """Builds a message by chained calls. `flexible` selects compact lengths and tagged fields."""

    def __init__(self, *, flexible: bool = False):
        self.flexible = flexible
        self.data = bytearray()

    def raw(self, data: bytes | bytearray) -> Writer:
        self.data += data
        return self

    def int8(self, value: int) -> Writer:
        return self.raw(struct.pack(">b", value))

    def int16(self, value: int) -> Writer:
        return self.raw(struct.pack(">h", value))

    def int32(self, value: int) -> Writer:
        return self.raw(struct.pack(">i", value))

    def int64(self, value: int) -> Writer:
        return self.raw(struct.pack(">q", value))

    def float64(self, value: float) -> Writer:
        return self.raw(struct.pack(">d", value))

    def uvarint(self, value: int) -> Writer:
        while value > 0x7F:
            self.data.append(value & 0x7F | 0x80)
            value >>= 7
        self.data.append(value)
        return self

    def varint(self, value: int) -> Writer:
        return self.uvarint((value << 1) ^ (value >> 63))

    def count(self, length: int) -> Writer:
        """The length of an array; -1 is null."""
        return self.uvarint(length + 1) if self.flexible else self.int32(length)

    def string(self, value: str | None) -> Writer:
        data = (value or "").encode()
        length = -1 if value is None else len(data)
        return (self.count(length) if self.flexible else self.int16(length)).raw(data)

    def blob(self, value: bytes | None) -> Writer:
        return self.count(-1 if value is None else len(value)).raw(value or b"")

    def varint_blob(self, value: bytes | None) -> Writer:
        return self.varint(-1 if value is None else len(value)).raw(value or b"")

    def tags(self) -> Writer:
        """Ends a structure, with no tagged fields."""
        return self.uvarint(0) if self.flexible else self


class Reader:
    def __init__(self, data: bytes, *, flexible: bool = False):
        self.data = data
        self.flexible = flexible
        self.position = 0

    @property
    def remaining(self) -> int:
        return len(self.data) - self.position

    def raw(self, size: int) -> bytes:
        start, self.position = self.position, self.position + size
        if self.position > len(self.data):
            raise ValueError(f"the message ends inside a field of {size} bytes at {start}")
        return self.data[start : self.position]

    def int8(self) -> int:
        return self._integer(1)

    def int16(self) -> int:
        return self._integer(2)

    def int32(self) -> int:
        return self._integer(4)

    def int64(self) -> int:
        return self._integer(8)

    def uvarint(self) -> int:
        value = shift = 0
        while True:
            byte = self.data[self.position]
            self.position += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
            shift += 7

    def varint(self) -> int:
        value = self.uvarint()
        return (value >> 1) ^ -(value & 1)

    def count(self) -> int:
        return self.uvarint() - 1 if self.flexible else self.int32()

    def array(self, element: Callable[[], T]) -> list[T]:
        return [element() for _ in range(self.count())]

    def nullable_string(self) -> str | None:
        length = self.count() if self.flexible else self.int16()
        return None if length < 0 else self.raw(length).decode()

    def string(self) -> str:
        return self.nullable_string() or ""

    def blob(self) -> bytes | None:
        length = self.count()
        return None if length < 0 else self.raw(length)

    def varint_blob(self) -> bytes | None:
        length = self.varint()
        return None if length < 0 else self.raw(length)

    def tags(self) -> dict[int, bytes]:
        count = self.uvarint() if self.flexible else 0
        return {self.uvarint(): self.raw(self.uvarint()) for _ in range(count)}

    def _integer(self, size: int) -> int:
        return int.from_bytes(self.raw(size), "big", signed=True)


class Connection:
    """A blocking connection. `send` and `receive` can be called apart, to pipeline requests."""

    def __init__(
        self,
        address: Address,
        client_id: str | None = "rig",
        timeout: float = PATIENCE,
        source: str | None = None,
    ):
        opened = socket.create_connection(address, timeout, (source, 0) if source else None)
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._begin(opened, client_id)

    def _begin(self, opened: socket.socket, client_id: str | None) -> None:
        self.socket = opened
        self._client_id = client_id
        self._correlation_id = 0
        self._awaited: deque[tuple[int, int, bool]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.socket.close()

    def call(self, api: int, version: int, body: Writer) -> Reader:
        self.send(api, version, body)
        return self.receive()

    def send(self, api: int, version: int, body: Writer, *, answered: bool = True) -> None:
        self._correlation_id += 1
        request = Writer().int16(api).int16(version).int32(self._correlation_id)
        request.string(self._client_id).raw(b"\0" if body.flexible else b"").raw(body.data)
        self.socket.sendall(Writer().blob(bytes(request.data)).data)
        if answered:
            self._awaited.append((self._correlation_id, api, body.flexible))

    def receive(self) -> Reader:
        """Returns the next answer, positioned after its header."""
        correlation_id, api, flexible = self._awaited.popleft()
        answer = Reader(self._read(Reader(self._read(4)).int32()), flexible=flexible)
        assert answer.int32() == correlation_id, "answers must come in request order"
        # An ApiVersions answer keeps the classic header at every version.
        if api != Api.API_VERSIONS:
            answer.tags()
        return answer

    def is_closed_by_peer(self) -> bool:
        """Waits for the peer's next move, and says whether that was to close the connection."""
        try:
            return not self.socket.recv(1, socket.MSG_PEEK)
        except ConnectionResetError:
            return True

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (chunk := self.socket.recv(size - len(data))):
                raise ConnectionError("closed by the peer")
            data += chunk
        return bytes(data)
