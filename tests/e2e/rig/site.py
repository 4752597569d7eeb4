"""A cluster as a client finds it: through a proxy, or directly."""

import itertools
import time
from collections.abc import Iterable, Sequence

import pytest

from rig import api, old_api
from rig.lab import Lab
from rig.proxy import Config
from rig.records import Batch, Record
from rig.wire import Connection

_numbers = itertools.count(1)
# After a second of skipping aborted records, the proxy answers with none, though more may follow.
_SKIPPING_LASTS = 0.99


def on_sites(*older: str) -> pytest.MarkDecorator:
    """Runs a test on the usual `site`, and with --long on these as well."""
    slow = [pytest.param(name, marks=pytest.mark.long) for name in older]
    return pytest.mark.parametrize("site", ["proxied", *slow], indirect=True)


class Site:
    def __init__(self, lab: Lab, *, proxied: bool, config: Config | None = None):
        self.lab = lab
        self.cluster = lab.cluster
        self.address = lab.proxy(config).address if proxied else lab.cluster.direct

    def topic(self, partitions: int = 1, **configs: object) -> str:
        """A new topic that broker 1 leads throughout. In `configs`, _ stands for a dot."""
        dotted = {name.replace("_", "."): value for name, value in configs.items()}
        return self.cluster.create_topic(partitions=partitions, configs=dotted, replicas=[1])

    def connect(self, node_id: int = 1) -> Connection:
        """Each is another client, so that the proxy takes no equal records for retries."""
        return Connection(api.metadata(self.address).brokers[node_id], f"site-{next(_numbers)}")

    def write(self, topic: str, batches: Iterable[Batch], partition: int = 0) -> None:
        """Writes in format 2, straight to the broker."""
        with api.connect_to_leader(self.cluster.direct, topic, partition) as leader:
            for batch in batches:
                api.check(api.produce(leader, topic, batch, partition=partition).error)

    def produce(self, version: int, topic: str, message_set: bytes) -> old_api.Produced:
        with self.connect() as connection:
            return old_api.produce(connection, version, topic, message_set)

    def list_offsets(self, topic: str, when: int, most: int = 1) -> tuple[int, Sequence[int]]:
        with self.connect() as connection:
            return old_api.list_offsets(connection, topic, when, most)

    def fetch(self, version: int, topic: str, offset: int, **limits: int) -> old_api.Fetched:
        with self.connect() as connection:
            return old_api.fetch(connection, version, topic, {0: offset}, **limits)[0]

    def read(self, version: int, topic: str, offset: int = 0, **limits: int) -> list[Record]:
        """Fetches as an old consumer does, until there is no record left for it."""
        records: list[Record] = []
        with self.connect() as connection:
            while True:
                began = time.monotonic()
                more = old_api.fetch(connection, version, topic, {0: offset}, **limits)[0].records
                if more:
                    records += more
                    offset = more[-1].offset + 1
                elif time.monotonic() - began < _SKIPPING_LASTS:
                    return records
