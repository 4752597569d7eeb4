"""A producer steered by hand, for tests that need one exact history of tries and retries."""

import contextlib
from collections.abc import Iterator

from rig import api
from rig.checker import count_records
from rig.cluster import Cluster
from rig.net import Address
from rig.records import Batch, Record
from rig.relay import Fault
from rig.wait import wait_for
from rig.wire import Api, Connection


class Sender:
    """Writes to a new topic of one partition, whose name is also its client.id."""

    def __init__(self, cluster: Cluster, prefix: str = "sender"):
        self.topic = cluster.create_topic(prefix)
        self._cluster = cluster

    def connect(self, address: Address) -> Connection:
        return Connection(address, self.topic)

    def send(self, connection: Connection, *records: Record, acks: int = -1) -> None:
        api.send_produce(connection, self.topic, Batch(list(records)), acks=acks)

    def produce(self, address: Address, *records: Record) -> api.Produced:
        """One request on a connection of its own."""
        with self.connect(address) as connection:
            self.send(connection, *records)
            return api.receive_produced(connection)

    @contextlib.contextmanager
    def unconfirmed(self, address: Address, *records: Record) -> Iterator[Connection]:
        """Within the block the records are stored, and the proxy has not heard so."""
        relay = self._cluster.relay
        stalls = relay.faults(Fault.STALL_ANSWERS, self.topic)
        with self.connect(address) as connection, relay.stall_answers(self.topic, Api.PRODUCE):
            self.send(connection, *records)
            relay.wait_for_fault(Fault.STALL_ANSWERS, self.topic, stalls + 1)
            yield connection

    def wait_until_stored(self, count: int) -> None:
        wait_for(f"{count} in {self.topic}", lambda: self.stored >= count)

    @property
    def stored(self) -> int:
        return count_records(self._cluster, self.topic)
