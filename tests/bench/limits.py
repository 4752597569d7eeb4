"""Whether the proxy keeps to memory.limit when things go wrong, and what that costs the others."""

import argparse
import contextlib
import itertools
import select
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial

from kit import meter
from kit.loads import Bulk, caller, percentile, unique_batch
from kit.producers import Producer, producers_on, write
from kit.report import Finding, table
from kit.stand import BROKERS, ONCEGATE, Route, Stand, open_stand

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
PRODUCERS, PARTITIONS = 2000, 500
# How many peers send these bytes, and then nothing.
STALLED = {bytes(2): 250, bytes(Writer().int32(1 << 20).data) + bytes(100_000): 100}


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

    @contextmanager
    def stuck_topic(self) -> Iterator[None]:
        """Unlike those of stalled_broker(), each producer has a client.id of its own."""
        names = [f"{CULPRIT}-{number}" for number in range(24)]
        leader = api.metadata(self.route.address, self.topic).leader(self.topic)
        flood = partial(api.send_produce, topic=self.topic, batch=unique_batch(500, 1024))
        with ExitStack() as stack:
            for name in names:
                stack.enter_context(self.relay.stall_requests(name, Api.PRODUCE))
            stack.enter_context(_repeating(flood, [Connection(leader, name) for name in names]))
            self.relay.wait_for_fault(Fault.STALL_REQUESTS)
            yield

    @contextmanager
    def stalled_peers(self) -> Iterator[None]:
        """A peer that the proxy closes comes back."""
        peers: dict[int, tuple[Connection, bytes]] = {}
        poller = select.poll()

        def stall(data: bytes) -> None:
            peer = Connection(self.route.address)
            peer.socket.sendall(data)
            peers[peer.socket.fileno()] = peer, data
            poller.register(peer.socket, select.POLLIN)

        def replace_closed() -> None:
            for descriptor, _ in poller.poll(0):
                peer, data = peers.pop(descriptor)
                poller.unregister(descriptor)
                peer.close()
                stall(data)

        for data, count in STALLED.items():
            for _ in range(count):
                stall(data)
        with _every(0.5, replace_closed):
            yield
        for peer, _ in peers.values():
            peer.close()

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
    with _every(0.01, lambda: seen.append(meter.resident(pid, "RssAnon"))):
        yield seen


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


@contextmanager
def _every(seconds: float, act: Callable[[], object]) -> Iterator[None]:
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            act()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def _writing_on(producers: list[Producer]) -> AbstractContextManager[None]:
    """Each writes to each broker about every 20 seconds."""
    turns = itertools.count()

    def write_next_ten() -> None:
        first = next(turns) * 10
        write(producers[first % len(producers) :][:10], 1, first)

    return _every(0.1, write_next_ten)


def all_at_once(stand: Stand, stored: str, options: argparse.Namespace) -> Iterator[Finding]:
    """Many producers, a stuck topic and stalled peers. The yardstick is a proxy that has none."""
    name, limit = "All at once", options.memory_limit
    config = {"proxy": {**CAPPED["proxy"], "memory.limit": f"{limit}MiB"}}
    each_broker = -(-options.partitions_each // len(BROKERS))
    with (
        stand.topic() as topic,
        stand.wide_topic(PARTITIONS) as wide,
        stand.haproxy(only=[1, 3]),
        stand.relay(only=[2]) as (relay, address),
        stand.proxy(config, address) as proxy,
        stand.oncegate(config, address) as calm,
        _peak_memory(proxy.pid) as seen,
        producers_on(proxy.address, wide, PRODUCERS, each_broker) as producers,
    ):
        troubled = Route(ONCEGATE, proxy.address, proxy.pid)
        trial, healthy = Trial(stand, relay, troubled, stored), Bulk(stand, topic, 100_000, 1024)
        with (
            trial.stalled_peers(),
            trial.deaf_consumers(),
            trial.stuck_topic(),
            _writing_on(producers),
        ):
            time.sleep(3)
            rates = [[healthy(route).rate for route in (troubled, calm)] for _ in range(12)][3:]
        served = sum(not producer.has_failed for producer in producers)
    peak, (ours, theirs) = max(seen) / meter.MIB, zip(*rates, strict=True)
    yield Finding(f"{name}: peak heap against memory.limit", "MiB", [peak], [limit], at_most=1.25)
    yield Finding(f"{name}: a healthy client", "records/s", ours, theirs, at_least=0.7)
    yield Finding(f"{name}: producers without an error", "count", [served], [PRODUCERS], at_least=1)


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


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench limits", description=__doc__)
    parser.add_argument("--only", choices=["one-trouble", "fairness", "all-at-once"])
    together = parser.add_argument_group("all-at-once")
    together.add_argument("--memory-limit", type=int, default=LIMIT_MIB, metavar="MIB")
    together.add_argument(
        "--partitions-each",
        type=int,
        default=PARTITIONS,
        metavar="N",
        help=f"how many of the {PARTITIONS} partitions each producer writes to at first",
    )
    return parser.parse_args()


def main() -> None:
    options = read_options()
    findings: list[Finding] = []
    with open_stand() as stand, stand.topic(keep=True) as stored:
        Bulk(stand, stored, 100_000, 1024, {"compression.codec": "lz4"})(stand.direct)
        if options.only in (None, "one-trouble"):
            for name, trouble in TROUBLES.items():
                print(name, flush=True)
                findings += under_pressure(stand, stored, name, trouble)
        if options.only in (None, "fairness"):
            findings += fairness(stand, stored)
        if options.only in (None, "all-at-once"):
            print("All at once", flush=True)
            findings += all_at_once(stand, stored, options)
    print(f"\n{table(findings)}")
    sys.exit(any(finding.margin < 1 for finding in findings))


if __name__ == "__main__":
    main()
