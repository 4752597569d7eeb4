"""Writes transactions to partition 0 of a topic, straight to the brokers."""

from collections.abc import Iterable

import confluent_kafka

from rig import api
from rig.cluster import Cluster
from rig.records import now_ms
from rig.wait import PATIENCE, wait_for


class Transactor:
    """One producer. Each method returns once consumers can see what it did."""

    def __init__(self, cluster: Cluster, topic: str, name: str = "only", timestamp: int = 0):
        self._cluster, self._topic, self._timestamp = cluster, topic, timestamp or now_ms()
        self._producer = confluent_kafka.Producer(
            {
                "bootstrap.servers": str(cluster.direct),
                "transactional.id": f"{topic}-{name}",
                "transaction.timeout.ms": 600_000,
                "batch.num.messages": 10,
                "retry.backoff.ms": 10,
            }
        )
        self._producer.list_topics(topic, PATIENCE)
        self._producer.init_transactions(PATIENCE)

    def begin(self, values: Iterable[bytes]) -> "Transactor":
        self._producer.begin_transaction()
        for value in values:
            self._producer.produce(self._topic, value, partition=0, timestamp=self._timestamp)
        assert self._producer.flush(PATIENCE) == 0
        return self

    def commit(self) -> None:
        self._end(commit=True)

    def abort(self) -> None:
        self._end(commit=False)

    def _end(self, *, commit: bool) -> None:
        with api.connect_to_leader(self._cluster.direct, self._topic) as leader:
            marker = api.end_offset(leader, self._topic, 0)
            (self._producer.commit_transaction if commit else self._producer.abort_transaction)()
            wait_for("the marker", lambda: api.fetch(leader, self._topic, 0, marker))
