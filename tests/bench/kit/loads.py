"""Loads, each of which runs once over one route."""

import select
import socket
import statistics
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kit.meter import cpu_seconds
from kit.stand import Route, Stand
from rig import api
from rig.net import Address
from rig.process import run
from rig.records import Batch, Record
from rig.wire import Api, Writer

_PRODUCE_VERSION = 7
_ANSWER_TAIL = 30  # error, offset, append time, log start offset and throttle time
_ALWAYS = {
    "socket.nagle.disable": "true",
    "delivery.report.only.error": "true",
    # With a full queue, a consumer would stop fetching for a second.
    "queued.min.messages": 10_000_000,
    "queued.max.messages.kbytes": 2_097_151,
    "log_level": 3,
}


class Sample(NamedTuple):
    rate: float  # records a second
    cpu: float  # the proxy's nanoseconds a record; 0 without one


def sample(route: Route, records: int, work: Callable[[], float]) -> Sample:
    """`work` returns the seconds that count for the rate."""
    pids = [pid for pid in (route.pid, route.home_pid) if pid]
    before = sum(map(cpu_seconds, pids))
    seconds = work()
    spent = sum(map(cpu_seconds, pids)) - before
    return Sample(records / seconds, spent * 1e9 / records)


@dataclass(frozen=True)
class Bulk:
    """One librdkafka client; see load.c."""

    stand: Stand
    topic: str
    records: int
    size: int
    settings: Mapping[str, object] = field(default_factory=dict)
    partitions: int = 1
    mode: str = "produce"

    def but(self, settings: Mapping[str, object]) -> "Bulk":
        return replace(self, settings={**self.settings, **settings})

    def command(self, route: Route) -> list[str]:
        settings = {"bootstrap.servers": route.address, **_ALWAYS, **self.settings}
        words = [self.stand.load_program, self.mode, self.topic, self.partitions, self.records]
        return [*map(str, words), str(self.size), *(f"{k}={v}" for k, v in settings.items())]

    def __call__(self, route: Route) -> Sample:
        return sample(route, self.records, lambda: float(run(self.command(route), timeout=600)))


def unique_batch(count: int = 1, size: int = 100) -> bytes:
    first = time.time_ns()
    return Batch([Record(b"%0*d" % (size, first + n)) for n in range(count)]).encode()


class Caller:
    """Writes and waits for the answer, at as little cost to the machine as Python allows."""

    def __init__(self, leader: Address, topic: str, client_id: str):
        self.socket = socket.create_connection(leader)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        head = Writer().int16(Api.PRODUCE).int16(_PRODUCE_VERSION).int32(0).string(client_id)
        self._head = api.one_partition(head.string(None).int16(-1).int32(30_000), topic, 0).data
        self._error_at = 8 + len(api.one_partition(Writer(), topic, 0).data)

    def close(self) -> None:
        self.socket.close()

    def send(self, batch: bytes) -> None:
        size = (len(self._head) + 4 + len(batch)).to_bytes(4, "big")
        self.socket.sendall(size + self._head + len(batch).to_bytes(4, "big") + batch)

    def receive(self) -> None:
        answer = self.socket.recv(self._error_at + _ANSWER_TAIL, socket.MSG_WAITALL)
        assert answer[self._error_at : self._error_at + 2] == bytes(2), answer

    def time_one_write(self) -> float:
        """In microseconds."""
        batch = unique_batch()
        began = time.perf_counter()
        self.send(batch)
        self.receive()
        return (time.perf_counter() - began) * 1e6


def caller(address: Address, topic: str, client_id: str = "bench") -> closing[Caller]:
    return closing(Caller(api.metadata(address, topic).leader(topic), topic, client_id))


def crowd(
    route: Route, topic: str, client_ids: Sequence[str], requests: int, records_each: int = 1
) -> Sample:
    """A connection for each ID, which waits for its answer before it sends again."""
    leader = api.metadata(route.address, topic).leader(topic)
    batches = deque(unique_batch(records_each) for _ in range(requests + len(client_ids)))

    def send_all(count: int) -> float:
        began, unsent, unanswered = time.perf_counter(), count - len(callers), count
        for each in callers.values():
            each.send(batches.popleft())
        while unanswered:
            for descriptor, _ in poller.poll():
                callers[descriptor].receive()
                unanswered -= 1
                if unsent:
                    callers[descriptor].send(batches.popleft())
                    unsent -= 1
        return time.perf_counter() - began

    with ExitStack() as stack, select.epoll() as poller:
        opened = (stack.enter_context(closing(Caller(leader, topic, name))) for name in client_ids)
        callers = {each.socket.fileno(): each for each in opened}
        for descriptor in callers:
            poller.register(descriptor, select.EPOLLIN)
        send_all(len(callers))
        return sample(route, requests * records_each, lambda: send_all(requests))


def percentile(values: Sequence[float], rank: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[rank - 1]
