"""Instances with [fleet] behind round-robin HAProxy.

    client ──> fleet.relay ──> HAProxy ──> instance ──> fleet.peers ──> home ──> cluster.relay
               (optional)

All instances have the same ports, each on a loopback address of its own.
"""

from __future__ import annotations

import contextlib
import itertools
import signal
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from rig import api
from rig.admin import Admin
from rig.guest import Guest, proxy_header
from rig.haproxy import Balancer
from rig.lab import Lab
from rig.net import LOOPBACK, Address, release_ports, reserve_ports
from rig.pki import SECRET
from rig.proxy import LISTENER, Config, Proxy
from rig.relay import Relay
from rig.wait import wait_for

TOPIC_PREFIX = "oncegate-fleet-"
FLEET_SECRET = f"{SECRET}-of-the-fleet".ljust(32, ".")
SHARDS = 6

_HOSTS = [f"127.0.1.{number}" for number in range(1, 6)]
_RELAY_HOST = "127.0.0.2"


class Fleet:
    """As a context manager it starts its instances and HAProxy, and stops them at exit.

    With `relayed`, a fault relay stands before HAProxy. Each of the `entrances` then gives its
    clients another source address. Without `joined`, the instances have no [fleet].
    """

    def __init__(
        self,
        lab: Lab,
        config: Config | None = None,
        *,
        size: int = 3,
        relayed: bool = False,
        entrances: int = 0,
        joined: bool = True,
        proxy_protocol: bool = True,
    ):
        self.lab = lab
        self.joined = joined
        self.instances: list[Proxy] = []
        self._config = config or {}
        self._proxy_protocol = proxy_protocol
        self._own_ports = reserve_ports()
        self._admin_port, self._peer_port, self._peer_relay_port, control = self._own_ports[:4]
        hosts = [_RELAY_HOST if relayed else LOOPBACK]
        hosts += [f"127.0.2.{number}" for number in range(1, entrances + 1)]
        self._ports = {host: reserve_ports() for host in hosts}
        self.address, *self.entrances = (Address(h, ports[0]) for h, ports in self._ports.items())
        self._probes = itertools.count()
        self._probe_topic = ""
        self.topic = self._config_topic() or self._new_topic()
        self.relay, self.peers = Relay(), Relay(framed=False)
        for host, ports in self._ports.items():
            for port in ports if host != LOOPBACK else ():
                self.relay.route(Address(host, port), Address(LOOPBACK, port), source=host)
        for _ in range(size):
            self.new_instance()
        self.balancer = Balancer(
            Path(tempfile.mkdtemp(prefix="haproxy-", dir=lab.folder)),
            list(self._ports.values()),
            _HOSTS,
            admin_port=self._admin_port,
            control=Address(LOOPBACK, control),
            proxy_protocol=proxy_protocol,
        )

    def __enter__(self) -> Fleet:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def name(self) -> str:
        return self.topic.removeprefix(TOPIC_PREFIX)

    @property
    def running(self) -> list[Proxy]:
        return [instance for instance in self.instances if instance.running]

    # --- Instances ---

    def new_instance(self, config: Config | None = None) -> Proxy:
        """One that is not started yet. `config` has the keys in which it differs."""
        host = _HOSTS[len(self.instances)]
        sections = self._sections(host)
        for name, keys in (*self._config.items(), *(config or {}).items()):
            sections[name] = {**sections.get(name, {}), **keys}
        instance = self.lab.proxy(sections, start=False)
        instance.listen = instance.address = Address(host, self.address.port)
        self.peers.route(self.peer_address(instance), Address(host, self._peer_port))
        self.instances.append(instance)
        return instance

    def start(self, *instances: Proxy) -> None:
        """Starts these, or all that are not running, and waits until the fleet has settled."""
        stopped = instances or [each for each in self.instances if not each.running]
        with ThreadPoolExecutor() as pool:
            list(pool.map(Proxy.start, stopped))
        self.settle()

    def settle(self) -> None:
        """Waits until the running instances have shared out the shards, and HAProxy uses them."""
        if self.joined:
            wait_for(f"{self.topic} to settle", lambda: self._has_settled(self.running))
        self.balancer.wait_until_up({each.listen.host for each in self.running})

    def wait_until_without(self, absent: Proxy) -> None:
        """For an instance that still runs."""
        others = self.others(absent)
        wait_for(f"{self.topic} to drop {absent.listen}", lambda: self._has_settled(others))

    def others(self, instance: Proxy) -> list[Proxy]:
        return [each for each in self.running if each is not instance]

    def peer_address(self, instance: Proxy) -> Address:
        return Address(instance.listen.host, self._peer_relay_port)

    def close(self) -> None:
        """All drain at once, since each would otherwise hand its shards to the next."""
        with contextlib.ExitStack() as last:
            for ports in (self._own_ports, *self._ports.values()):
                last.callback(release_ports, ports)
            last.callback(self.peers.close)
            self.relay.close()
            self.balancer.close()
            with ThreadPoolExecutor() as pool:
                list(pool.map(Proxy.stop, self.running))
        for instance in self.instances:
            assert not instance.log_path.exists() or FLEET_SECRET not in instance.log

    # --- Faults ---

    def cut_off_from_kafka(self, instance: Proxy) -> contextlib.AbstractContextManager[None]:
        return self.lab.cluster.relay.isolate(instance.pid)

    @contextlib.contextmanager
    def cut_off_from_each_other(self) -> Iterator[None]:
        with self.peers.stall_requests(), self.peers.stall_answers():
            yield

    # --- Clients and their homes ---

    def connect(self, instance: Proxy, source: str, client_id: str = "rig") -> Guest:
        """As if HAProxy had picked that instance for a client with the address `source`."""
        guest = Guest(instance.listen, client_id)
        return guest.announce(proxy_header(source)) if self._proxy_protocol else guest

    def home_of(self, source: str) -> Proxy:
        """Finds out with a write."""
        self._probe_topic = self._probe_topic or self.lab.cluster.create_topic("probe")
        client_id = f"probe-{next(self._probes)}"
        with self.connect(self.running[0], source, client_id) as probe:
            api.check(probe.write(self._probe_topic).error)
        (home,) = wait_for(f"{client_id} in a status", lambda: self.writers_of(client_id))
        return home

    def source_at(self, home: Proxy) -> str:
        """A client address with that home, which no earlier call has given."""
        sources = (f"2001:db8::{next(self._probes):x}:1" for _ in range(200))
        return next(source for source in sources if self.home_of(source) is home)

    def writers_of(self, client_id: str) -> list[Proxy]:
        """The running instances that have taken records of that client."""
        return [
            instance
            for instance in self.running
            if any(
                row["client_id"] == client_id and row["records"]
                for row in Admin(instance).status()["clients"]
            )
        ]

    def total(self, metric: str, **labels: str) -> float:
        return sum(Admin(each).metrics()(metric, **labels) for each in self.running)

    # --- Internals ---

    def _config_topic(self) -> str | None:
        name = self._config.get("fleet", {}).get("name")
        return f"{TOPIC_PREFIX}{name}" if name or not self.joined else None

    def _new_topic(self) -> str:
        """A small one, since each partition slows down the replication of all others."""
        self.lab.cluster.coordinator("any")
        return self.lab.cluster.create_topic(f"{TOPIC_PREFIX}rig", partitions=SHARDS)

    def _sections(self, host: str) -> dict[str, dict[str, object]]:
        sections: dict[str, dict[str, object]] = {
            "proxy": {"admin.listen": Address(host, self._admin_port)}
        }
        for entrance in (self.address, *self.entrances):
            name = LISTENER if entrance is self.address else f"listener from-{entrance.host}"
            sections[name] = {
                "listen": Address(host, entrance.port),
                "advertised.host": entrance.host,
                "routing": self.lab.routing,
                "proxy.protocol": "v2" if self._proxy_protocol else None,
                "proxy.protocol.from": LOOPBACK if self._proxy_protocol else None,
            }
        if self.joined:
            sections["fleet"] = {
                "name": self.name,
                "listen": Address(host, self._peer_port),
                "advertised.port": self._peer_relay_port,
                "secret": FLEET_SECRET,
            }
        return sections

    def _has_settled(self, instances: Sequence[Proxy]) -> bool:
        views = [fleet_status(each) for each in instances]
        expected = {str(self.peer_address(each)) for each in instances}
        return len({view["generation"] for view in views}) == 1 and all(
            view["is_joined"]
            and not view["moving"]
            and {member["address"] for member in view["members"]} == expected
            and _is_even([len(member["shards"]) for member in view["members"]], view["shard_count"])
            for view in views
        )


def fleet_status(instance: Proxy) -> Any:
    return Admin(instance).status()["fleet"]


def begin_drain(instance: Proxy) -> None:
    instance.send_signal(signal.SIGTERM)
    instance.wait_for_log("draining on SIGTERM")


def _is_even(shares: Sequence[int], total: int) -> bool:
    return sum(shares) == total and max(shares) - min(shares) <= 1
