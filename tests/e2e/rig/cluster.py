"""A throwaway Apache Kafka cluster, with a fault relay in front of one of its listeners."""

from __future__ import annotations

import base64
import contextlib
import functools
import itertools
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from rig import api, artifacts, old_api
from rig.broker import Broker
from rig.net import Address, unused_address
from rig.process import Server, run
from rig.relay import Relay
from rig.wait import wait_for
from rig.wire import Connection

T = TypeVar("T")

VERSIONS = (artifacts.NEWEST_KAFKA, artifacts.REFERENCE_KAFKA, "2.8.2")


class Cluster:
    """Brokers are numbered from 1. As a context manager it starts them, and kills them at exit."""

    def __init__(
        self,
        folder: Path,
        *,
        size: int = 3,
        version: str = artifacts.NEWEST_KAFKA,
        settings: Mapping[str, object] | None = None,
        relay: Relay | None = None,
        jvm_flag: str | None = None,
    ):
        self._jvm_flag = jvm_flag or f"-XX:SharedArchiveFile={_class_archive(version)}"
        self.version = version
        self.relay = relay or Relay()
        self.brokers: dict[int, Broker] = {}
        # 16 bytes in Base64, as Kafka wants. A leading letter keeps it from looking like a flag.
        self._id = base64.urlsafe_b64encode(b"o" + os.urandom(15)).decode().rstrip("=")
        self._folder = folder
        self._extra_settings = settings or {}
        self._topics: set[str] = set()
        self._topic_numbers = itertools.count(1)
        self._broker_numbers = itertools.count(1)
        self.zookeeper_address = unused_address() if version.startswith("2.") else None
        self._zookeeper: Server | None = None
        self._founders = [self._new_broker() for _ in range(size)]
        for broker in self._founders:
            broker.settings = self._settings_for(broker)

    def __enter__(self) -> Cluster:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def direct(self) -> Address:
        """A bootstrap address that no fault touches."""
        return self.running_brokers[0].direct

    @property
    def relayed(self) -> str:
        """The bootstrap list of the path through `relay`."""
        return ",".join(str(broker.relayed) for broker in self.brokers.values())

    @property
    def running_brokers(self) -> list[Broker]:
        return [broker for broker in self.brokers.values() if broker.running]

    # --- Brokers ---

    def start(self) -> None:
        """Starts every broker that is not running, and waits until they all know each other."""
        if self.zookeeper_address and not self._zookeeper:
            self._zookeeper = self._start_zookeeper(self.zookeeper_address)
        stopped = [broker for broker in self.brokers.values() if not broker.running]
        with ThreadPoolExecutor() as pool:
            list(pool.map(Broker.launch, stopped))
        self._wait_for_membership()

    def close(self) -> None:
        for broker in self.brokers.values():
            broker.kill()
        if self._zookeeper:
            self._zookeeper.kill()
        self.relay.close()

    def wipe(self) -> None:
        """Formats the cluster anew with the same ID, and starts it."""
        assert not self.zookeeper_address
        for broker in self.brokers.values():
            broker.wipe()
        self.start()

    def add_broker(self, settings: Mapping[str, object] | None = None) -> Broker:
        broker = self._new_broker()
        broker.settings = self._settings_for(broker) | dict(settings or {})
        self.start()
        return broker

    def remove_broker(self, broker: Broker) -> None:
        broker.stop()
        del self.brokers[broker.id]
        self._wait_for_membership()

    def move_broker(self, broker: Broker) -> None:
        """Restarts the broker on other ports."""
        broker.move()
        self.start()

    # --- Topics ---

    def create_topic(
        self,
        prefix: str = "topic",
        *,
        partitions: int = 1,
        configs: Mapping[str, object] | None = None,
        replicas: list[int] | None = None,
        name: str | None = None,
    ) -> str:
        """Returns a new topic's name once it takes writes. The replicas take turns to lead."""
        topic = name or f"{prefix}-{next(self._topic_numbers)}"
        self._topics.add(topic)
        ids = replicas or [broker.id for broker in self._founders]
        layout = [ids[n % len(ids) :] + ids[: n % len(ids)] for n in range(partitions)]

        def create() -> bool:
            with self._connect_to_controller() as connection:
                error = api.create_topic(connection, topic, layout, configs or {})
            if error == api.Error.TOPIC_ALREADY_EXISTS:
                # With ZooKeeper, a topic that is still being deleted gets this answer too.
                return bool(self.metadata(topic).topics[topic])
            api.check(error)
            return True

        self.retry(f"the creation of {topic}", create)
        self.wait_until_in_sync(topic)
        return topic

    def delete_topic(self, topic: str) -> None:
        with self._connect_to_controller() as connection:
            api.delete_topic(connection, topic)

    def delete_all_topics(self) -> None:
        """Deletes those of create_topic(). Each one slows down the replication of all others."""
        if not self._topics:
            return
        self.relay.heal()
        self.start()
        while self._topics:
            with contextlib.suppress(api.KafkaError):  # a test may have deleted it
                self.delete_topic(self._topics.pop())

    def recreate_topic(self, topic: str) -> None:
        self.delete_topic(topic)
        self.retry(
            f"{topic} to go",
            lambda: (
                not any(
                    api.metadata(broker.direct, topic).topics[topic]
                    for broker in self.running_brokers
                )
            ),
        )
        self.create_topic(name=topic)

    def metadata(self, *topics: str) -> api.Metadata:
        return api.metadata(self.direct, *topics)

    def leader(self, topic: str, partition: int = 0) -> Broker:
        return self.brokers[self.metadata(topic).topics[topic][partition].leader]

    def coordinator(self, group: str) -> Broker:
        """Waits until the group's coordinator is ready for it."""
        address = self.retry(f"the coordinator of {group}", lambda: self._ready_coordinator(group))
        return next(broker for broker in self.brokers.values() if broker.direct == address)

    def committed(self, group: str, topic: str, partition: int = 0) -> int:
        with Connection(self.coordinator(group).direct) as connection:
            return old_api.fetch_offset(connection, 1, group, topic, partition).offset

    def wait_until_in_sync(self, topic: str) -> None:
        """Waits until all brokers see every replica in sync, and every leader knows its role."""

        def is_in_sync() -> bool:
            views = [api.metadata(broker.direct, topic) for broker in self.running_brokers]
            partitions = views[0].topics[topic]
            for index in partitions:
                with Connection(views[0].leader(topic, index)) as leader:
                    api.fetch(leader, topic, index, api.end_offset(leader, topic, index), wait_ms=0)
            agreed = partitions and all(view.topics[topic] == partitions for view in views)
            return bool(agreed) and all({*p.in_sync} == {*p.replicas} for p in partitions.values())

        self.retry(f"the replicas of {topic}", is_in_sync)

    def retry(self, what: str, attempt: Callable[[], T | None]) -> T:
        """Like wait_for, through the errors of a cluster that is starting or changing leaders."""

        def probe() -> T | None:
            for broker in self.running_brokers:
                broker.assert_alive()
            return attempt()

        return wait_for(what, probe, tolerate=(OSError, KeyError, api.KafkaError))

    def tool(self, main_class: str, *arguments: str, jvm_flags: Sequence[str] = ()) -> str:
        """Runs one of the newest Kafka's command-line tools, and returns its output."""
        classpath = artifacts.broker_classpath(artifacts.NEWEST_KAFKA)
        return run([*artifacts.java(classpath, main_class, *jvm_flags), *arguments])

    # --- Internals ---

    def _new_broker(self) -> Broker:
        node_id = next(self._broker_numbers)
        folder = self._folder / f"broker-{node_id}"
        self.brokers[node_id] = Broker(
            node_id, self._id, self.version, folder, self.relay, self._jvm_flag
        )
        return self.brokers[node_id]

    def _settings_for(self, broker: Broker) -> dict[str, object]:
        copies = len(self._founders)
        return {
            **self._quorum_settings_for(broker),
            "default.replication.factor": copies,
            "offsets.topic.replication.factor": copies,
            "transaction.state.log.replication.factor": copies,
            **self._extra_settings,
        }

    def _quorum_settings_for(self, broker: Broker) -> dict[str, object]:
        if self.zookeeper_address:
            return {
                "broker.id": broker.id,
                "zookeeper.connect": self.zookeeper_address,
                "zookeeper.session.timeout.ms": 4000,
                "zookeeper.connection.timeout.ms": 60_000,
            }
        return {
            "node.id": broker.id,
            "process.roles": "broker,controller" if broker in self._founders else "broker",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(f"{b.id}@{b.controller}" for b in self._founders),
        }

    def _start_zookeeper(self, address: Address) -> Server:
        config = self._folder / "zookeeper.properties"
        config.write_text(
            f"dataDir={self._folder / 'zookeeper'}\ntickTime=500\nadmin.enableServer=false\n"
            f"clientPortAddress={address.host}\nclientPort={address.port}\n"
        )
        main_class = "org.apache.zookeeper.server.ZooKeeperServerMain"
        command = artifacts.java(artifacts.broker_classpath(self.version), main_class)
        return Server([*command, config], self._folder / "zookeeper.log")

    def _wait_for_membership(self) -> None:
        expected = {broker.id: broker.direct for broker in self.running_brokers}
        self.retry(
            f"brokers {list(expected)} to know each other",
            lambda: all(api.metadata(each).brokers == expected for each in expected.values()),
        )

    def _ready_coordinator(self, group: str) -> Address:
        address = api.coordinator(self.direct, group)
        with Connection(address) as connection:
            api.check(old_api.fetch_offset(connection, 1, group, "any").error)
        return address

    def _connect_to_controller(self) -> Connection:
        metadata = self.metadata()
        return Connection(metadata.brokers[metadata.controller])


@functools.cache
def _class_archive(version: str) -> Path:
    """A broker's classes as the JVM has loaded them. With these, a start takes a third less CPU."""

    def record(folder: Path) -> None:
        flag = f"-XX:ArchiveClassesAtExit={folder / 'classes.jsa'}"
        with Cluster(folder / "cluster", size=1, version=version, jvm_flag=flag) as cluster:
            cluster.create_topic()
            cluster.coordinator("any")
            cluster.brokers[1].stop()
        shutil.rmtree(folder / "cluster")

    inputs = artifacts.broker_classpath(version) + run(["java", "--version"])
    return artifacts.cached(f"classes-{version}", inputs.encode(), record) / "classes.jsa"
