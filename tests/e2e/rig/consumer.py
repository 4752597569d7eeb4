"""Runs a consumer driver and collects its report.

The driver reads a topic from its group's offsets, or else from the start, and commits what it has
reported. At the end of its input it leaves the group and exits. It prints "assigned PARTITION..."
after each rebalance, and "record PARTITION OFFSET TIMESTAMP KEY VALUE". A timestamp is -1 if there
is none; a key or value is "null", or "x" and its bytes in hex.
"""

from collections.abc import Mapping
from pathlib import Path

from rig.clients import Client
from rig.driver import Driver
from rig.net import Address
from rig.producer import Position
from rig.records import Record


class Consumer(Driver):
    def __init__(
        self,
        client: Client,
        bootstrap: str | Address,
        topic: str,
        group: str,
        settings: Mapping[str, str],
        folder: Path,
    ):
        assert client.consumer, f"{client.name} has no consumer driver"
        self.assigned: set[int] = set()
        self.received: list[tuple[Position, Record]] = []
        options = {
            "bootstrap": bootstrap,
            "topic": topic,
            "group": group,
            "client-id": group,
            "protocol": client.protocol,
            "settings": settings,
        }
        super().__init__(client.consumer(), options, folder / f"{group}-consumer.log")

    @property
    def values(self) -> list[bytes | None]:
        return [record.value for _, record in self.received]

    def finish(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        self._wait_for_exit()

    def kill(self) -> None:
        super().kill()
        assert self._process.stdin
        self._process.stdin.close()

    def _take(self, words: list[str]) -> None:
        match words:
            case ["assigned", *partitions]:
                self.assigned = set(map(int, partitions))
            case ["record", partition, offset, timestamp, key, value]:
                record = Record(_decode(value), _decode(key), timestamp=int(timestamp))
                self.received.append((Position(int(partition), int(offset)), record))


def _decode(word: str) -> bytes | None:
    return None if word == "null" else bytes.fromhex(word[1:])
