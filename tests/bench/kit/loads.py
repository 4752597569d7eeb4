"""Loads, each of which runs once over one route."""

import selectors
import statistics
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kit.meter import cpu_seconds
from kit.stand import Route, Stand
from rig import api
from rig.process import run
from rig.records import Batch, Record
from rig.wire import Connection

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
    before = cpu_seconds(route.pid) if route.pid else 0
    seconds = work()
    spent = cpu_seconds(route.pid) - before if route.pid else 0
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


def crowd(
    route: Route, topic: str, client_ids: Sequence[str], requests: int, records_each: int = 1
) -> Sample:
    """A connection for each ID, which waits for its answer before it sends again."""
    leader = api.metadata(route.address, topic).leader(topic)
    batches = deque(unique_batch(records_each) for _ in range(requests + len(client_ids)))

    def send_all(left: int) -> float:
        began, awaited = time.perf_counter(), left
        for connection in connections:
            api.send_produce(connection, topic, batches.popleft())
        left -= len(connections)
        while awaited:
            for ready, _ in selector.select():
                api.check(api.receive_produced(ready.data).error)
                awaited -= 1
                if left:
                    api.send_produce(ready.data, topic, batches.popleft())
                    left -= 1
        return time.perf_counter() - began

    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        connections = [stack.enter_context(Connection(leader, name)) for name in client_ids]
        for connection in connections:
            selector.register(connection.socket, selectors.EVENT_READ, connection)
        send_all(len(connections))
        return sample(route, requests * records_each, lambda: send_all(requests))


def time_one_write(connection: Connection, topic: str) -> float:
    """In microseconds."""
    batch = unique_batch()
    began = time.perf_counter()
    api.check(api.produce(connection, topic, batch).error)
    return (time.perf_counter() - began) * 1e6


def percentile(values: Sequence[float], rank: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[rank - 1]
