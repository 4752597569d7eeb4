"""A producer steered by hand that has a source address, and picks its instance of a fleet."""

import socket
import time

from rig import api
from rig.fleet import Fleet
from rig.guest import Guest
from rig.records import Record, fine_timestamp
from rig.sender import Sender


class Visitor(Sender):
    def __init__(self, fleet: Fleet, source: str, prefix: str = "app"):
        super().__init__(fleet.lab.cluster, prefix)
        self.fleet, self.source = fleet, source
        self.entry = fleet.running[0]
        began = fine_timestamp()
        self.events = [Record(b"event %d" % n, timestamp=began + 2 * n) for n in range(4)]

    def open(self) -> Guest:
        return self.fleet.connect(self.entry, self.source, self.topic)

    def write(self, connection: Guest, *records: Record) -> list[int]:
        """One request for each. Returns their offsets."""
        offsets = []
        for record in records:
            answer = connection.write(self.topic, record)
            api.check(answer.error)
            offsets.append(answer.offset)
        return offsets

    def run_process(self, *records: Record) -> list[int]:
        """Likewise, on a connection of its own that ends in good order."""
        with self.open() as connection:
            offsets = self.write(connection, *records)
            connection.socket.shutdown(socket.SHUT_WR)
            assert connection.is_closed_by_peer()
        # The next process must not connect within the same millisecond.
        time.sleep(0.02)
        return offsets
