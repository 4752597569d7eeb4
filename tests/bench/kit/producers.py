"""Thousands of producers in one thread, each with a client.id and a connection to each broker."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from kit.loads import unique_batch
from rig import api
from rig.net import Address
from rig.wire import Api, Connection, Writer

_PRODUCE_VERSION = 7
_RESULT = struct.Struct(">ih24x")  # partition, error, and three offsets or times
_AT_ONCE = 20


class Producer:
    def __init__(self, stack: ExitStack, name: str, topic: str, led: Mapping[Address, list[int]]):
        self.has_failed = False
        self._topic = topic
        self._led = {stack.enter_context(Connection(at, name)): led[at] for at in led}

    def send(self, each_broker: int, turn: int) -> None:
        """One record to that many partitions of each broker, which `turn` picks."""
        batch = bytes(Writer().blob(unique_batch()).data)
        for connection, partitions in self._led.items():
            count = min(each_broker, len(partitions))
            request = Writer().string(None).int16(-1).int32(30_000)
            request.count(1).string(self._topic).count(count)
            for index in range(turn * count, (turn + 1) * count):
                request.int32(partitions[index % len(partitions)]).raw(batch)
            with self._noting_failure():
                connection.send(Api.PRODUCE, _PRODUCE_VERSION, request)

    def receive(self) -> None:
        for connection in self._led:
            if self.has_failed:
                return
            with self._noting_failure():
                answer = connection.receive()
                answer.count(), answer.string()
                results = _RESULT.iter_unpack(answer.raw(answer.count() * _RESULT.size))
                self.has_failed = any(error for _, error in results)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            self.has_failed = True


def write(producers: Sequence[Producer], each_broker: int, turn: int = 0) -> None:
    working = [producer for producer in producers if not producer.has_failed]
    for number, producer in enumerate(working):
        producer.send(each_broker, turn + number)
    for producer in working:
        producer.receive()


@contextmanager
def producers_on(
    bootstrap: Address, topic: str, count: int, each_broker: int
) -> Iterator[list[Producer]]:
    """Each has written once to that many partitions of each broker."""
    metadata = api.metadata(bootstrap, topic)
    led: dict[Address, list[int]] = {}
    for partition in metadata.topics[topic]:
        led.setdefault(metadata.leader(topic, partition), []).append(partition)
    producers: list[Producer] = []
    with ExitStack() as stack:
        for first in range(0, count, _AT_ONCE):
            numbers = range(first, min(first + _AT_ONCE, count))
            producers += [Producer(stack, f"producer-{n}", topic, led) for n in numbers]
            write(producers[first:], each_broker, first)
        yield producers
