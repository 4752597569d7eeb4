"""The requests that the rig itself needs, at versions that Kafka 2.8 to 4 all speak."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from rig.net import Address
from rig.records import Batch, decode_batches
from rig.wire import Api, Connection, Reader, Writer

_PRODUCE_VERSION = 7
_BROKER_TIMEOUT_MS = 30_000
_FETCH_BYTES = 16 << 20
# Kafka tells this "replica" where the log ends, replicated or not.
_DEBUGGING_REPLICA = -2
_INCREMENTAL_ALTER_CONFIGS = 44
_TOPIC_RESOURCE = 2


class Error(IntEnum):
    UNKNOWN_SERVER_ERROR = -1
    NONE = 0
    OFFSET_OUT_OF_RANGE = 1
    CORRUPT_MESSAGE = 2
    UNKNOWN_TOPIC_OR_PARTITION = 3
    LEADER_NOT_AVAILABLE = 5
    NOT_LEADER = 6
    MESSAGE_TOO_LARGE = 10
    OFFSET_METADATA_TOO_LARGE = 12
    NOT_COORDINATOR = 16
    NOT_ENOUGH_REPLICAS = 19
    NOT_ENOUGH_REPLICAS_AFTER_APPEND = 20
    ILLEGAL_GENERATION = 22
    UNKNOWN_MEMBER_ID = 25
    INVALID_SESSION_TIMEOUT = 26
    REBALANCE_IN_PROGRESS = 27
    TOPIC_AUTHORIZATION_FAILED = 29
    INVALID_TIMESTAMP = 32
    UNSUPPORTED_SASL_MECHANISM = 33
    UNSUPPORTED_VERSION = 35
    TOPIC_ALREADY_EXISTS = 36
    INVALID_REQUEST = 42
    OUT_OF_ORDER_SEQUENCE = 45
    SASL_AUTHENTICATION_FAILED = 58
    FETCH_SESSION_ID_NOT_FOUND = 70
    UNSUPPORTED_COMPRESSION_TYPE = 76
    INVALID_RECORD = 87
    UNKNOWN_TOPIC_ID = 100


class KafkaError(Exception):
    def __init__(self, code: int):
        super().__init__(f"Kafka error {code}")
        self.code = code


@dataclass(frozen=True)
class Partition:
    leader: int
    replicas: list[int]
    in_sync: list[int]


@dataclass(frozen=True)
class Metadata:
    brokers: dict[int, Address]
    controller: int
    topics: dict[str, dict[int, Partition]]

    def leader(self, topic: str, partition: int = 0) -> Address:
        return self.brokers[self.topics[topic][partition].leader]


@dataclass(frozen=True)
class Produced:
    error: int
    offset: int
    throttle_ms: int


@dataclass(frozen=True)
class Refused:
    error: int
    record_errors: list[tuple[int, str]]
    message: str


def check(code: int) -> None:
    if code != Error.NONE:
        raise KafkaError(code)


def api_versions(address: Address) -> dict[int, range]:
    with Connection(address) as connection:
        answer = connection.call(Api.API_VERSIONS, 0, Writer())
    check(answer.int16())
    return dict(answer.array(lambda: (answer.int16(), range(answer.int16(), answer.int16() + 1))))


def metadata(address: Address, *topics: str) -> Metadata:
    with Connection(address) as connection:
        return metadata_on(connection, *topics)


def metadata_on(connection: Connection, *topics: str) -> Metadata:
    request = Writer().count(len(topics))
    for topic in topics:
        request.string(topic)
    answer = connection.call(Api.METADATA, 4, request.int8(False))  # create no topic
    answer.int32()  # throttle time
    brokers = read_brokers(answer)
    answer.string()  # cluster ID
    return Metadata(brokers, answer.int32(), dict(answer.array(lambda: _read_topic(answer))))


def read_brokers(answer: Reader, *, with_rack: bool = True) -> dict[int, Address]:
    """Reads the broker list of a Metadata or DescribeCluster answer."""
    brokers = {}
    for _ in range(answer.count()):
        node_id = answer.int32()
        brokers[node_id] = Address(answer.string(), answer.int32())
        if with_rack:
            answer.string()
        answer.tags()
    return brokers


def connect_to_leader(
    bootstrap: Address, topic: str, partition: int = 0, *, client_id: str | None = "rig"
) -> Connection:
    return Connection(metadata(bootstrap, topic).leader(topic, partition), client_id)


def produce(
    connection: Connection, topic: str, batch: Batch | bytes, *, partition: int = 0, acks: int = -1
) -> Produced:
    send_produce(connection, topic, batch, partition=partition, acks=acks)
    return receive_produced(connection)


def send_produce(
    connection: Connection, topic: str, batch: Batch | bytes, *, partition: int = 0, acks: int = -1
) -> None:
    request = Writer().string(None).int16(acks).int32(_BROKER_TIMEOUT_MS)
    one_partition(request, topic, partition)
    request.blob(batch.encode() if isinstance(batch, Batch) else batch)
    connection.send(Api.PRODUCE, _PRODUCE_VERSION, request, answered=acks != 0)


def receive_produced(connection: Connection) -> Produced:
    answer = skip_to_partition(connection.receive())
    error, offset = answer.int16(), answer.int64()
    answer.raw(16)  # append time, log start offset
    return Produced(error, offset, throttle_ms=answer.int32())


def send_produce_to_all(
    connection: Connection, topic: str, batches: Mapping[int, bytes], *, acks: int = -1
) -> None:
    """One request with a batch for each of several partitions."""
    request = Writer().string(None).int16(acks).int32(_BROKER_TIMEOUT_MS)
    request.count(1).string(topic).count(len(batches))
    for partition, batch in batches.items():
        request.int32(partition).blob(batch)
    connection.send(Api.PRODUCE, _PRODUCE_VERSION, request, answered=acks != 0)


def receive_errors(connection: Connection) -> list[int]:
    """Each partition's error, from the answer to send_produce_to_all()."""
    answer = connection.receive()
    answer.count()
    answer.string()
    return answer.array(lambda: (answer.int32(), answer.int16(), answer.raw(24))[1])


def produce_for_details(connection: Connection, topic: str, batch: Batch) -> Refused:
    """Version 8 is the first whose answer explains an error."""
    request = one_partition(Writer().string(None).int16(-1).int32(_BROKER_TIMEOUT_MS), topic, 0)
    answer = skip_to_partition(connection.call(Api.PRODUCE, 8, request.blob(batch.encode())))
    error, _offsets = answer.int16(), answer.raw(24)
    return Refused(error, answer.array(lambda: (answer.int32(), answer.string())), answer.string())


def auto_create(address: Address, topic: str) -> None:
    """Asks for metadata as a producer does, which makes the topic if the brokers allow that."""
    with Connection(address) as connection:
        connection.call(Api.METADATA, 4, Writer().count(1).string(topic).int8(True))


def set_topic_config(address: Address, topic: str, name: str, value: object) -> None:
    request = Writer().count(1).int8(_TOPIC_RESOURCE).string(topic)
    request.count(1).string(name).int8(0).string(str(value))
    with Connection(address) as connection:
        answer = connection.call(_INCREMENTAL_ALTER_CONFIGS, 0, request.int8(False))
    answer.raw(8)  # throttle time, resource count
    check(answer.int16())


def fetch(
    connection: Connection, topic: str, partition: int, offset: int, *, wait_ms: int = 100
) -> list[Batch]:
    return list(decode_batches(fetch_bytes(connection, topic, partition, offset, wait_ms=wait_ms)))


def fetch_bytes(
    connection: Connection, topic: str, partition: int, offset: int, *, wait_ms: int = 100
) -> bytes:
    request = Writer().int32(-1).int32(wait_ms)  # as a consumer
    request.int32(1).int32(_FETCH_BYTES).int8(0)  # least and most bytes, read_uncommitted
    request.int32(0).int32(-1)  # no fetch session
    one_partition(request, topic, partition)
    request.int32(-1).int64(offset).int64(-1).int32(_FETCH_BYTES).count(0)
    answer = connection.call(Api.FETCH, 10, request)
    answer.raw(10)  # throttle time, session error, session ID
    check(skip_to_partition(answer).int16())
    answer.raw(24)  # high watermark, last stable offset, log start offset
    answer.array(lambda: answer.raw(16))  # aborted transactions
    return answer.blob() or b""


def end_offset(
    connection: Connection, topic: str, partition: int, *, replica: int = _DEBUGGING_REPLICA
) -> int:
    request = one_partition(Writer().int32(replica), topic, partition).int64(-1)
    answer = skip_to_partition(connection.call(Api.LIST_OFFSETS, 1, request))
    check(answer.int16())
    answer.int64()  # timestamp
    return answer.int64()


def coordinator(address: Address, key: str, *, transactional: bool = False) -> Address:
    """The key is a group, or else a transactional ID."""
    with Connection(address) as connection:
        answer = connection.call(Api.FIND_COORDINATOR, 1, Writer().string(key).int8(transactional))
    answer.int32()  # throttle time
    check(answer.int16())
    answer.string()  # error message
    answer.int32()  # node ID
    return Address(answer.string(), answer.int32())


def create_topic(
    connection: Connection, topic: str, replicas: list[list[int]], configs: Mapping[str, object]
) -> int:
    """`replicas` lists each partition's brokers, the preferred leader first. Returns the error."""
    request = Writer().count(1).string(topic).int32(-1).int16(-1).count(len(replicas))
    for partition, brokers in enumerate(replicas):
        request.int32(partition).count(len(brokers))
        for broker in brokers:
            request.int32(broker)
    request.count(len(configs))
    for name, value in configs.items():
        request.string(name).string(str(value))
    answer = connection.call(Api.CREATE_TOPICS, 3, request.int32(_BROKER_TIMEOUT_MS).int8(False))
    answer.raw(8)  # throttle time, topic count
    answer.string()
    return answer.int16()


def add_partition(connection: Connection, topic: str, index: int, replicas: list[int]) -> None:
    request = Writer().count(1).string(topic).int32(index + 1).count(1).count(len(replicas))
    for broker in replicas:
        request.int32(broker)
    answer = connection.call(
        Api.CREATE_PARTITIONS, 0, request.int32(_BROKER_TIMEOUT_MS).int8(False)
    )
    answer.raw(8)  # throttle time, topic count
    answer.string()
    check(answer.int16())


def reassign(connection: Connection, topic: str, partition: int, replicas: list[int]) -> None:
    request = one_partition(Writer(flexible=True).int32(_BROKER_TIMEOUT_MS), topic, partition)
    request.count(len(replicas))
    for broker in replicas:
        request.int32(broker)
    answer = connection.call(Api.ALTER_PARTITION_REASSIGNMENTS, 0, request.tags().tags().tags())
    answer.int32()  # throttle time
    check(answer.int16())
    answer.string()  # error message
    check(skip_to_partition(answer).int16())


def elect_unclean(connection: Connection, topic: str, partition: int) -> None:
    request = one_partition(Writer().int8(1), topic, partition).int32(_BROKER_TIMEOUT_MS)
    answer = connection.call(Api.ELECT_LEADERS, 1, request)
    answer.int32()  # throttle time
    check(answer.int16())
    check(skip_to_partition(answer).int16())


def delete_records(connection: Connection, topic: str, *, before: int) -> None:
    request = one_partition(Writer(), topic, 0).int64(before).int32(_BROKER_TIMEOUT_MS)
    answer = connection.call(Api.DELETE_RECORDS, 0, request)
    answer.int32()  # throttle time
    skip_to_partition(answer).int64()  # log start offset
    check(answer.int16())


def delete_topic(connection: Connection, topic: str) -> None:
    request = Writer().count(1).string(topic).int32(_BROKER_TIMEOUT_MS)
    answer = connection.call(Api.DELETE_TOPICS, 1, request)
    answer.raw(8)  # throttle time, topic count
    answer.string()
    check(answer.int16())


def set_produce_quota(connection: Connection, client_id: str, bytes_per_second: int) -> None:
    request = Writer().count(1).count(1).string("client-id").string(client_id)
    request.count(1).string("producer_byte_rate").float64(bytes_per_second).int8(False)
    answer = connection.call(Api.ALTER_CLIENT_QUOTAS, 0, request.int8(False))
    answer.raw(8)  # throttle time, entry count
    check(answer.int16())


def one_partition(request: Writer, topic: str, partition: int) -> Writer:
    return request.count(1).string(topic).count(1).int32(partition)


def skip_to_partition(answer: Reader) -> Reader:
    topics, _, partitions, _ = answer.count(), answer.string(), answer.count(), answer.int32()
    assert (topics, partitions) == (1, 1), "the answer must be about the one partition asked for"
    return answer


def _read_topic(answer: Reader) -> tuple[str, dict[int, Partition]]:
    _error, name, _internal = answer.int16(), answer.string(), answer.int8()
    partitions = {}
    for _ in range(answer.count()):
        _error, index, leader = answer.int16(), answer.int32(), answer.int32()
        replicas, in_sync = answer.array(answer.int32), answer.array(answer.int32)
        partitions[index] = Partition(leader, replicas, in_sync)
    return name, partitions
