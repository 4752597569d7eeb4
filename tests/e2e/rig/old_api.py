"""Requests at the versions that Kafka 4 dropped. Each answer must be read to its last byte."""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from rig import messages
from rig.api import one_partition, skip_to_partition
from rig.records import Record
from rig.wire import Api, Connection, Reader, Writer

T = TypeVar("T")

LATEST, EARLIEST = -1, -2
PLENTY = 1 << 20
CONSUMER = -1  # in place of a replica's ID

_BROKER_TIMEOUT_MS = 30_000


class Produced(NamedTuple):
    error: int
    offset: int
    append_time: int = -1


class Fetched(NamedTuple):
    error: int
    high_watermark: int
    records: list[Record]  # none from before the offset asked for, which a client would skip
    size: int

    @property
    def is_fragment(self) -> bool:
        return self.size > 0 and not self.records


class Committed(NamedTuple):
    offset: int
    metadata: str
    error: int


class Joined(NamedTuple):
    error: int
    generation: int
    protocol: str
    leader: str
    member: str
    members: dict[str, bytes | None]


def whole(answer: Reader, result: T) -> T:
    assert answer.remaining == 0, f"{answer.remaining} bytes after {result}"
    return result


def fetch_format(version: int) -> int:
    return int(version >= 2)


def produce(connection: Connection, version: int, topic: str, message_set: bytes) -> Produced:
    request = one_partition(Writer().int16(-1).int32(_BROKER_TIMEOUT_MS), topic, 0)
    answer = skip_to_partition(connection.call(Api.PRODUCE, version, request.blob(message_set)))
    produced = Produced(answer.int16(), answer.int64(), answer.int64() if version >= 2 else -1)
    answer.raw(4 if version >= 1 else 0)  # throttle time
    return whole(answer, produced)


def fetch(
    connection: Connection,
    version: int,
    topic: str,
    offsets: Mapping[int, int],
    *,
    partition_bytes: int = PLENTY,
    total_bytes: int = PLENTY,
    wait_ms: int = 0,
) -> dict[int, Fetched]:
    request = Writer().int32(CONSUMER).int32(wait_ms).int32(1)
    if version >= 3:
        request.int32(total_bytes)
    request.count(1).string(topic).count(len(offsets))
    for partition, offset in offsets.items():
        request.int32(partition).int64(offset).int32(partition_bytes)
    answer = connection.call(Api.FETCH, version, request)
    answer.raw(4 if version >= 1 else 0)  # throttle time
    assert (answer.count(), answer.string()) == (1, topic)
    fetched = {}
    for _ in range(answer.count()):
        partition, error, high_watermark = answer.int32(), answer.int16(), answer.int64()
        data = answer.blob()
        assert error or data is not None, "old clients cannot read a null message set"
        data = data or b""
        records = messages.decode(fetch_format(version), data)
        wanted = [record for record in records if record.offset >= offsets[partition]]
        fetched[partition] = Fetched(error, high_watermark, wanted, len(data))
    return whole(answer, fetched)


def list_offsets(
    connection: Connection, topic: str, time: int, most: int = 1
) -> tuple[int, list[int]]:
    request = one_partition(Writer().int32(CONSUMER), topic, 0).int64(time).int32(most)
    answer = skip_to_partition(connection.call(Api.LIST_OFFSETS, 0, request))
    return whole(answer, (answer.int16(), answer.array(answer.int64)))


def commit_offset(
    connection: Connection,
    version: int,
    group: str,
    topic: str,
    offset: int,
    *,
    partition: int = 0,
    metadata: str = "",
    generation: int = -1,
    member: str = "",
) -> int:
    request = Writer().string(group)
    if version == 1:
        request.int32(generation).string(member)
    one_partition(request, topic, partition).int64(offset)
    if version == 1:
        request.int64(-1)  # the time of the commit is now
    answer = connection.call(Api.OFFSET_COMMIT, version, request.string(metadata))
    return whole(answer, skip_to_partition(answer).int16())


def fetch_offset(
    connection: Connection, version: int, group: str, topic: str, partition: int = 0
) -> Committed:
    request = one_partition(Writer().string(group), topic, partition)
    answer = skip_to_partition(connection.call(Api.OFFSET_FETCH, version, request))
    return whole(answer, Committed(answer.int64(), answer.string(), answer.int16()))


def join_group(
    connection: Connection, version: int, group: str, member: str = "", session_ms: int = 30_000
) -> Joined:
    request = Writer().string(group).int32(session_ms)
    if version >= 1:
        request.int32(session_ms)  # rebalance timeout
    request.string(member).string("rig").count(1).string("only").blob(b"subscription")
    answer = connection.call(Api.JOIN_GROUP, version, request)
    head = answer.int16(), answer.int32(), answer.string(), answer.string(), answer.string()
    return whole(
        answer, Joined(*head, dict(answer.array(lambda: (answer.string(), answer.blob()))))
    )
