"""One Apache Kafka broker process."""

import contextlib
import shutil
from collections.abc import Mapping
from pathlib import Path

from rig import artifacts
from rig.net import LOOPBACK, Address, has_ipv6, reserve_ports
from rig.process import Server, run
from rig.relay import Relay

# Quick failover, quick groups and a small footprint.
_SETTINGS = {
    "auto.create.topics.enable": "false",
    "auto.leader.rebalance.enable": "false",
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 4000,
    "group.consumer.heartbeat.interval.ms": 200,
    "group.consumer.min.heartbeat.interval.ms": 200,
    "group.consumer.min.session.timeout.ms": 6000,
    "group.consumer.session.timeout.ms": 6000,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "inter.broker.listener.name": "DIRECT",
    "listener.security.protocol.map": ",".join(
        f"{name}:PLAINTEXT" for name in ("DIRECT", "RELAYED", "IPV6", "CONTROLLER")
    ),
    "log.cleaner.backoff.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "num.io.threads": 4,
    "num.network.threads": 1,
    "offsets.topic.num.partitions": 1,
    "replica.fetch.backoff.ms": 100,
    "share.coordinator.state.topic.num.partitions": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
}


class Broker:
    """A client that enters by `direct`, `relayed` or `ipv6` is told addresses of the same kind."""

    def __init__(
        self, node_id: int, cluster_id: str, version: str, folder: Path, relay: Relay, jvm_flag: str
    ):
        self.id = node_id
        self._cluster_id = cluster_id
        self.settings: dict[str, object] = {}
        self.jvm_flags = [jvm_flag]
        self._classpath = artifacts.broker_classpath(version)
        self._folder = folder
        self._relay = relay
        self._server: Server | None = None
        self._take_ports()
        self.controller = Address(LOOPBACK, reserve_ports()[0])
        folder.mkdir(parents=True)

    @property
    def running(self) -> bool:
        return self._server is not None

    def launch(self) -> None:
        """Starts the process, without waiting for it."""
        assert not self.running
        properties = self._write_properties()
        if "process.roles" in self.settings and not (self._folder / "data").exists():
            storage = artifacts.java(self._classpath, "kafka.tools.StorageTool", *self.jvm_flags)
            run([*storage, "format", "-t", self._cluster_id, "-c", properties])
        kafka = artifacts.java(self._classpath, "kafka.Kafka", *self.jvm_flags)
        self._server = Server([*kafka, properties], self._folder / "broker.log")

    def assert_alive(self) -> None:
        assert self._server, f"broker {self.id} was stopped"
        self._server.assert_running()

    def stop(self) -> None:
        """A clean shutdown, which hands over leadership first."""
        if self._server:
            self._server.stop()
        self._server = None

    def kill(self) -> None:
        if self._server:
            self._server.kill()
        self._server = None

    def frozen(self) -> contextlib.AbstractContextManager[None]:
        assert self._server
        return self._server.frozen()

    def wipe(self) -> None:
        """Kills the broker, which will be formatted anew when it starts again."""
        self.kill()
        shutil.rmtree(self._folder / "data")

    def move(self) -> None:
        """Stops the broker, which will have new ports when it starts again."""
        self.stop()
        self._take_ports()

    def _take_ports(self) -> None:
        ports = reserve_ports()
        self.direct = Address(LOOPBACK, ports[0])
        self.relayed = Address(LOOPBACK, ports[1])
        self.behind_relay = Address(LOOPBACK, ports[2])
        self.ipv6 = Address("::1", ports[3])
        self._relay.route(self.relayed, self.behind_relay)

    def _write_properties(self) -> Path:
        advertised = {"DIRECT": self.direct, "RELAYED": self.relayed}
        if has_ipv6():
            advertised["IPV6"] = self.ipv6
        bound = advertised | {"RELAYED": self.behind_relay}
        if "controller" in str(self.settings.get("process.roles")):
            bound["CONTROLLER"] = self.controller
        settings = _SETTINGS | {
            "log.dirs": self._folder / "data",
            "listeners": _listeners(bound),
            "advertised.listeners": _listeners(advertised),
        }
        path = self._folder / "server.properties"
        path.write_text("".join(f"{k}={v}\n" for k, v in (settings | self.settings).items()))
        return path


def _listeners(addresses: Mapping[str, Address]) -> str:
    return ",".join(f"{name}://{address}" for name, address in addresses.items())
