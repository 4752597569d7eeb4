"""Starts proxies, producers and consumers against one cluster, and ends them all together."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import pytest

from rig.checker import Log, Verdict, judge, read_log
from rig.clients import ALL_CLIENTS
from rig.cluster import Cluster
from rig.consumer import Consumer
from rig.copier import Copier
from rig.member import Member
from rig.mover import Mover
from rig.net import LOOPBACK, Address
from rig.pipeline import Pipeline
from rig.process import Command, Server
from rig.producer import Producer, Workload
from rig.proxy import LISTENER, Config, Proxy
from rig.relay import Tls
from rig.transformer import Habits, Transformer

T = TypeVar("T")

on_each_routing = pytest.mark.parametrize("routing", ["ports", "single"])


class Lab:
    def __init__(self, cluster: Cluster, folder: Path, routing: str = "ports"):
        self.cluster = cluster
        self.routing = routing
        self.folder = folder
        self.proxies: list[Proxy] = []
        self._started = contextlib.ExitStack()

    def __enter__(self) -> Lab:
        return self

    def __exit__(self, *_: object) -> None:
        self._started.close()

    def proxy(
        self,
        config: Config | None = None,
        *,
        brokers: str | Address | None = None,
        host: str = LOOPBACK,
        relayed: bool | Tls = False,
        start: bool = True,
    ) -> Proxy:
        """A proxy that reaches the brokers through the cluster's relay, unless given `brokers`."""
        folder = self.folder / f"proxy-{len(self.proxies) + 1}"
        proxy = Proxy(folder, brokers or self.cluster.relayed, config, host=host, relayed=relayed)
        if self.routing != "ports":
            proxy.config[LISTENER].setdefault("routing", self.routing)
        self.proxies.append(self._started.enter_context(proxy))
        if start:
            proxy.start()
        return proxy

    def producer(
        self,
        client: str,
        bootstrap: str | Address,
        workload: Workload,
        *,
        topic: str | None = None,
        client_id: str | None = None,
        held: bool = False,
    ) -> Producer:
        """By default it has a new topic of three partitions, whose name is also its client.id."""
        producer = Producer(
            ALL_CLIENTS[client],
            bootstrap,
            topic or self.cluster.create_topic(client, partitions=3),
            workload,
            folder=self.folder,
            client_id=client_id,
            held=held,
        )
        self._started.callback(producer.kill)
        return producer

    def consumer(
        self,
        client: str,
        bootstrap: str | Address,
        topic: str,
        settings: Mapping[str, str] | None = None,
        *,
        group: str | None = None,
    ) -> Consumer:
        """The group, by default named as the topic, is also its client.id."""
        consumer = Consumer(
            ALL_CLIENTS[client], bootstrap, topic, group or topic, settings or {}, self.folder
        )
        self._started.callback(consumer.kill)
        return consumer

    def copier(
        self,
        library: str,
        bootstrap: str | Address,
        pipeline: Pipeline,
        settings: Mapping[str, object] | None = None,
        **options: object,
    ) -> Copier:
        copier = Copier(library, bootstrap, pipeline, settings or {}, options, self.folder)
        self._started.callback(copier.kill)
        return copier

    def transformer(
        self,
        bootstrap: str | Address,
        pipeline: Pipeline,
        habits: Habits,
        library: str = "librdkafka",
    ) -> Transformer:
        transformer = Transformer(bootstrap, pipeline, habits, library, self.folder)
        self._started.callback(transformer.kill)
        return transformer

    def mover(
        self, library: str, bootstrap: str | Address, pipeline: Pipeline, **options: object
    ) -> Mover:
        mover = Mover(library, bootstrap, pipeline, options, self.folder)
        self._started.callback(mover.kill)
        return mover

    def member(self, bootstrap: Address, pipeline: Pipeline) -> Member:
        member = Member(bootstrap, pipeline)
        self._started.callback(member.hang_up)
        return member

    def server(self, command: Command, log_name: str) -> Server:
        server = Server(command, self.folder / log_name)
        self._started.callback(server.kill)
        return server

    def keep(self, resource: contextlib.AbstractContextManager[T]) -> T:
        """Enters it, and leaves it when the lab ends."""
        return self._started.enter_context(resource)

    def log(self, topic: str) -> Log:
        return read_log(self.cluster, topic)

    def verdict(self, producer: Producer) -> Verdict:
        """Lets the producer finish, and judges what it left in the log."""
        producer.finish()
        return judge(self.log(producer.topic), producer)
