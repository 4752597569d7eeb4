"""Three brokers, and the ways to reach them: direct, through HAProxy and through oncegate."""

from __future__ import annotations

import itertools
import os
import resource
import signal
import socket
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rig import api
from rig.admin import Admin, watched
from rig.cluster import Cluster
from rig.fleet import FLEET_SECRET, TOPIC_PREFIX
from rig.haproxy import start_haproxy
from rig.net import Address, unused_address
from rig.pki import Pki
from rig.process import run
from rig.proxy import LISTENER, Config, Proxy
from rig.relay import Relay
from rig.wire import Connection

DIRECT, HAPROXY, ONCEGATE = "direct", "HAProxy", "oncegate"
HOME, RELAYED = "at home", "relayed"
BROKERS = (1, 2, 3)
LOAD_SOURCE = Path(__file__).with_name("load.c")

_BROKER_SETTINGS = {
    "log.initial.task.delay.ms": 0,
    "log.retention.check.interval.ms": 500,
    "log.segment.delete.delay.ms": 0,
    "socket.listen.backlog.size": 4096,
}
_SHORT_LIVED = {"segment.bytes": 128 << 20, "retention.bytes": 1}
_HAPROXY_DEFAULTS = """\
defaults
    mode tcp
    timeout connect 10s
    timeout client 10m
    timeout server 10m
"""


class Route(NamedTuple):
    name: str
    address: Address
    pid: int | None = None  # of the proxy on it
    home_pid: int | None = None  # of the instance to which that one relays


class _Vacancy(Relay):
    """Leaves the brokers' second addresses free, for HAProxy and a real relay to take in turn."""

    def route(self, listen: Address, target: Address, source: str | None = None) -> None:
        pass


class Stand:
    def __init__(self, folder: Path, cluster: Cluster):
        self.cluster = cluster
        self.pki = Pki(folder)
        self.direct = Route(DIRECT, cluster.direct)
        self.load_program = folder / "load"
        self._folder = folder
        self._numbers = itertools.count()
        flags = run(["pkg-config", "--cflags", "--libs", "rdkafka"]).split()
        run(["cc", "-O2", "-o", self.load_program, LOAD_SOURCE, *flags])

    @contextmanager
    def topic(self, partitions: int = 1, replicas: int = 1, *, keep: bool = False) -> Iterator[str]:
        """Unless it is to `keep` them, its records go as soon as their segment is full."""
        topic, layout = f"bench-{next(self._numbers)}", [list(BROKERS[:replicas])] * partitions
        with Connection(self.cluster.direct) as connection:
            api.check(api.create_topic(connection, topic, layout, {} if keep else _SHORT_LIVED))
            for index in range(partitions):
                self.cluster.retry(topic, partial(_is_empty, connection, topic, index))
        yield topic
        self.cluster.delete_topic(topic)

    @contextmanager
    def wide_topic(self, partitions: int, *, keep: bool = True) -> Iterator[str]:
        """The brokers take turns to hold its partitions."""
        topic = f"bench-{next(self._numbers)}"
        layout = [[BROKERS[index % len(BROKERS)]] for index in range(partitions)]
        with Connection(self.cluster.direct) as connection:
            api.check(api.create_topic(connection, topic, layout, {} if keep else _SHORT_LIVED))
        self.cluster.wait_until_in_sync(topic)
        yield topic
        self.cluster.delete_topic(topic)

    @contextmanager
    def proxy(
        self, config: Config | None = None, brokers: Address | None = None
    ) -> Iterator[Proxy]:
        folder = self._folder / f"proxy-{next(self._numbers)}"
        with Proxy(folder, brokers or self.cluster.direct, config) as proxy:
            proxy.start()
            yield proxy

    @contextmanager
    def oncegate(
        self, config: Config | None = None, brokers: Address | None = None, name: str = ONCEGATE
    ) -> Iterator[Route]:
        with self.proxy(config, brokers) as proxy:
            yield Route(name, proxy.address, proxy.pid)

    @contextmanager
    def fleet(self, brokers: Address | None = None) -> Iterator[tuple[Route, Route]]:
        """Two instances that advertise themselves. There is one shard, and the first has it."""
        name = f"bench-{next(self._numbers)}"
        self.cluster.create_topic(name=f"{TOPIC_PREFIX}{name}")

        def member() -> Config:
            keys = {"name": name, "listen": unused_address(), "secret": FLEET_SECRET}
            return watched({"fleet": keys})

        with self.proxy(member(), brokers) as home, self.proxy(member(), brokers) as other:
            yield (
                Route(HOME, home.address, home.pid),
                Route(RELAYED, other.address, other.pid, home.pid),
            )
            assert Admin(home).metrics()("fleet_shards") == 1
            assert Admin(other).metrics()("fleet_relayed_connections_total") > 0

    @contextmanager
    def haproxy(self, *, tls: bool = False, only: Sequence[int] = BROKERS) -> Iterator[Route]:
        options = f" ssl crt {self.pki['server.pem']}" if tls else ""
        routes = "".join(
            f"listen b{b.id}\n    bind {b.relayed}{options}\n    server b {b.behind_relay}\n"
            for b in map(self.cluster.brokers.__getitem__, only)
        )
        server = start_haproxy(_HAPROXY_DEFAULTS + routes, self._folder)
        try:
            address = self.cluster.brokers[only[0]].relayed
            self.cluster.retry("HAProxy", lambda: _accepts(address))
            yield Route(HAPROXY, address, server.pid)
        finally:
            server.kill()

    @contextmanager
    def routes(self, *, tls: bool = False) -> Iterator[list[Route]]:
        """With `tls` both proxies end it, and there is no direct route."""
        secured: Mapping[str, object] = {
            "security.protocol": "SSL",
            "ssl.certificate.location": self.pki["server.pem"],
        }
        config = {LISTENER: secured} if tls else None
        with self.haproxy(tls=tls) as haproxy, self.oncegate(config) as oncegate:
            yield [haproxy, oncegate] if tls else [self.direct, haproxy, oncegate]

    @contextmanager
    def relay(self, only: Sequence[int] = BROKERS) -> Iterator[tuple[Relay, Address]]:
        relay = Relay()
        try:
            for broker in map(self.cluster.brokers.__getitem__, only):
                relay.route(broker.relayed, broker.behind_relay)
            yield relay, self.cluster.brokers[only[0]].relayed
        finally:
            relay.close()


def _is_empty(connection: Connection, topic: str, partition: int) -> bool:
    return api.end_offset(connection, topic, partition) == 0


def _accepts(address: Address) -> bool:
    socket.create_connection(address).close()
    return True


@contextmanager
def open_stand() -> Iterator[Stand]:
    """The brokers get the full compiler and 2 GB each, in place of the rig's frugal flags."""
    os.environ["_JAVA_OPTIONS"] = "-Xmx2g -XX:TieredStopAtLevel=4"
    # Leaving by an exception lets the cluster stop its brokers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # The logs are in memory, so that no disk's write-back falls on one route and spares another.
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryDirectory(dir="/dev/shm") as logs,
        Cluster(Path(logs), settings=_BROKER_SETTINGS, relay=_Vacancy()) as cluster,
    ):
        yield Stand(Path(folder), cluster)
