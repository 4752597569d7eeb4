"""Whether the proxy keeps to memory.limit when things go wrong, and what that costs the others."""

import argparse
import contextlib
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial

from kit import meter
from kit.loads import Bulk, caller, percentile, unique_batch
from kit.report import Finding, table
from kit.stand import ONCEGATE, Route, Stand, open_stand

from rig import api
from rig.proxy import Config
from rig.records import Batch, Record
from rig.relay import Fault, Relay
from rig.wire import Api, Connection, Writer

LIMIT_MIB = 64
CAPPED: Config = {"proxy": {"memory.limit": f"{LIMIT_MIB}MiB", "threads": 1}}
CULPRIT = "culprit"
CULPRITS = 20
HOG_DEPTH = 64


def send_fetch(connection: Connection, topic: str, version: int, size: int) -> None:
    """Version 2 is converted, and version 4 is passed on."""
    request = Writer().int32(-1).int32(0).int32(1)
    if version == 4:
        request.int32(size).int8(0)
    connection.send(Api.FETCH, version, api.one_partition(request, topic, 0).int64(0).int32(size))


class Trial:
    """One proxy with one worker. The culprits write to broker 2, behind the fault relay."""

    def __init__(self, stand: Stand, relay: Relay, route: Route, stored: str):
        self.stand, self.relay, self.route, self.stored = stand, relay, route, stored
        self.topic = stand.cluster.create_topic(replicas=[2])

    def connect(self, topic: str) -> Connection:
        return api.connect_to_leader(self.route.address, topic, client_id=CULPRIT)

    @contextmanager
    def stalled_broker(self) -> Iterator[None]:
        flood = partial(api.send_produce, topic=self.topic, batch=unique_batch(500, 1024))
        with (
            self.relay.stall_requests(CULPRIT, Api.PRODUCE),
            _repeating(flood, self._culprits(self.topic)),
        ):
            self.relay.wait_for_fault(Fault.STALL_REQUESTS, CULPRIT)
            yield

    @contextmanager
    def deaf_consumers(self) -> Iterator[None]:
        with ExitStack() as stack:
            for connection in map(stack.enter_context, self._culprits(self.stored)):
                for version in [4, 2] * 50:
                    send_fetch(connection, self.stored, version, 2 << 20)
            yield

    @contextmanager
    def retry_storm(self) -> Iterator[None]:
        """Each try has a connection of its own, which is closed without waiting for the answer."""
        batches = [unique_batch(1000) for _ in range(50)]
        leader = api.metadata(self.route.address, self.topic).leader(self.topic)

        def try_again(_: object) -> None:
            for batch in batches:
                with Connection(leader, CULPRIT) as connection:
                    api.send_produce(connection, self.topic, batch)
                time.sleep(0.002)

        with (
            self.relay.stall_answers(CULPRIT, Api.PRODUCE),
            _repeating(try_again, [self.connect(self.topic)]),
        ):
            self.relay.wait_for_fault(Fault.STALL_ANSWERS, CULPRIT)
            yield

    def _culprits(self, topic: str) -> list[Connection]:
        return [self.connect(topic) for _ in range(CULPRITS)]


Trouble = Callable[[Trial], AbstractContextManager[None]]
TROUBLES: dict[str, Trouble] = {
    "A stalled broker": Trial.stalled_broker,
    "Consumers that never read": Trial.deaf_consumers,
    "A storm of retries": Trial.retry_storm,
}


@contextmanager
def _repeating(
    act: Callable[[Connection], object], connections: list[Connection]
) -> Iterator[None]:
    over = threading.Event()

    def repeat(connection: Connection) -> None:
        with contextlib.suppress(OSError):
            while not over.is_set():
                act(connection)

    threads = [threading.Thread(target=repeat, args=[each]) for each in connections]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        over.set()
        for connection, thread in zip(connections, threads, strict=True):
            with connection, contextlib.suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)
                thread.join()


@contextmanager
def _peak_memory(pid: int) -> Iterator[list[int]]:
    seen: list[int] = []
    over = threading.Event()

    def watch() -> None:
        while not over.wait(0.01):
            seen.append(meter.resident(pid, "RssAnon"))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield seen
    finally:
        over.set()
        watcher.join()


def under_pressure(stand: Stand, stored: str, name: str, trouble: Trouble) -> Iterator[Finding]:
    """A second proxy, which nobody troubles, takes the same load in turn."""
    with (
        stand.topic() as topic,
        stand.haproxy(only=[1, 3]),
        stand.relay(only=[2]) as (relay, address),
        stand.proxy(CAPPED, address) as proxy,
        stand.oncegate(CAPPED, address) as calm,
        _peak_memory(proxy.pid) as seen,
    ):
        troubled = Route(ONCEGATE, proxy.address, proxy.pid)
        healthy = Bulk(stand, topic, 100_000, 1024)
        with trouble(Trial(stand, relay, troubled, stored)):
            time.sleep(5)
            rates = [[healthy(route).rate for route in (troubled, calm)] for _ in range(8)][1:]
    yield Finding(f"{name}: peak heap", "MiB", [max(seen) / meter.MIB], None, at_most=LIMIT_MIB)
    ours, theirs = zip(*rates, strict=True)
    yield Finding(f"{name}: a healthy client", "records/s", ours, theirs, at_least=0.7)


def beside_a_hog(
    stand: Stand, name: str, topic: str, send: Callable[[Connection], None]
) -> Finding:
    """The hog keeps many requests open. Nobody should wait for more than one or two of them."""
    with (
        stand.topic() as own,
        stand.proxy({"proxy": {"threads": 1}}) as proxy,
        caller(proxy.address, own) as neighbour,
    ):
        served: list[int] = []

        def hog(connection: Connection) -> None:
            for _ in range(HOG_DEPTH):
                send(connection)
            served.extend(connection.receive().remaining for _ in range(HOG_DEPTH))

        neighbour.time_one_write()
        began = time.perf_counter()
        with _repeating(hog, [api.connect_to_leader(proxy.address, topic, client_id=CULPRIT)]):
            waits = []
            while len(served) < 4 * HOG_DEPTH:
                waits.append(neighbour.time_one_write() / 1000)
                time.sleep(0.002)
            each = (time.perf_counter() - began) * 1000 / len(served)
    label = f"{name}: a neighbour's p99 write against one of its requests"
    return Finding(label, "ms", [percentile(waits, 99)], [each], at_most=2)


def fairness(stand: Stand, stored: str) -> Iterator[Finding]:
    bomb = Batch([Record(bytes(4000))] * 4000, codec="gzip").encode()
    with stand.topic() as topic:
        name = "Batches that inflate to 16 MB"
        yield beside_a_hog(stand, name, topic, lambda c: api.send_produce(c, topic, bomb))
    old_fetch = partial(send_fetch, topic=stored, version=2, size=8 << 20)
    yield beside_a_hog(stand, "Old fetches of 8 MiB", stored, old_fetch)


def main() -> None:
    argparse.ArgumentParser(prog="./dev bench limits", description=__doc__).parse_args()
    findings: list[Finding] = []
    with open_stand() as stand, stand.topic(keep=True) as stored:
        Bulk(stand, stored, 100_000, 1024, {"compression.codec": "lz4"})(stand.direct)
        for name, trouble in TROUBLES.items():
            print(name, flush=True)
            findings += under_pressure(stand, stored, name, trouble)
        findings += fairness(stand, stored)
    print(f"\n{table(findings)}")
    sys.exit(any(finding.margin < 1 for finding in findings))


if __name__ == "__main__":
    main()
