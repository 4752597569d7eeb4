"""Runs a producer driver and collects its report.

Each line of the driver's input is a number of further records to send; at the end of its input it
flushes and exits. It prints "ack INDEX PARTITION OFFSET" or "fail INDEX REASON" for each record.
"""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rig.clients import Client
from rig.driver import Driver
from rig.net import Address

_TICK = 0.01
_MAX_BURST = 500


@dataclass(frozen=True)
class Workload:
    """Record i has the value "CLIENT_ID:i:", padded with dots to `size`, or else `payload`."""

    count: int = 1000
    rate: int | None = None  # records a second
    interval: float = _TICK  # seconds between the bursts that make up the rate
    acks: int = -1
    retries: int = 100
    request_timeout_ms: int = 30_000
    codec: str = "none"
    keys: int = 16  # record i has the key "key-(i mod keys)"; 0 is keyless
    size: int = 40
    payload: str = ""
    timestamp: int | None = None
    headers: bool = False  # record i has the header index=i
    blanks: bool = False  # for i mod 5 = 1 to 4: empty key, null key, empty value, null value
    protocol: str = ""  # overrides the client's own pin
    settings: dict[str, str] = field(default_factory=dict)  # Java and librdkafka properties

    @property
    def burst(self) -> int:
        """The most records that a driver is told to send at once."""
        return max(1, round(self.rate * self.interval)) if self.rate else _MAX_BURST

    def value(self, client_id: str, index: int) -> bytes | None:
        value = self.payload or f"{client_id}:{index}:".ljust(self.size, ".")
        return self._or_blank(value.encode(), index % 5 - 2)

    def key(self, index: int) -> bytes | None:
        return self._or_blank(f"key-{index % self.keys}".encode() if self.keys else None, index % 5)

    def _or_blank(self, data: bytes | None, turn: int) -> bytes | None:
        return {1: b"", 2: None}.get(turn, data) if self.blanks else data


class Position(NamedTuple):
    partition: int
    offset: int  # negative if the client was not told


class Producer(Driver):
    """A running driver. With `held`, it sends only the records that `release` lets go."""

    def __init__(
        self,
        client: Client,
        bootstrap: str | Address,
        topic: str,
        workload: Workload,
        *,
        folder: Path,
        client_id: str | None = None,
        held: bool = False,
    ):
        self.client = client
        self.topic = topic
        self.workload = workload
        self.client_id = topic if client_id is None else client_id
        self.acknowledged: dict[int, Position] = {}
        self.failed: dict[int, str] = {}
        self.reported_at: list[float] = []
        self._released = 0 if held else workload.count
        log_path = folder / f"{client.name}-{topic}.log"
        super().__init__(client.producer(), self._options(client, bootstrap), log_path)
        self._spawn(self._feed)

    @property
    def reported(self) -> int:
        return len(self.acknowledged) + len(self.failed)

    def release(self, count: int) -> None:
        self._released = min(self._released + count, self.workload.count)

    def wait_for_reports(self, count: int | None = None) -> None:
        """Waits for the outcome of `count` records; by default, of all that were released."""
        target = self._released if count is None else count
        self.wait_for(f"{target} reports", lambda: self.reported >= target)

    def finish(self) -> Producer:
        """Sends the remaining records, and waits until the driver has reported all and exited."""
        self.release(self.workload.count)
        self.wait_for_reports()
        self._wait_for_exit()
        return self

    def _options(self, client: Client, bootstrap: str | Address) -> dict[str, object]:
        workload = self.workload
        return {
            "bootstrap": bootstrap,
            "topic": self.topic,
            "client-id": self.client_id,
            "acks": workload.acks,
            "retries": workload.retries,
            "request-timeout-ms": workload.request_timeout_ms,
            "codec": workload.codec,
            "keys": workload.keys,
            "size": workload.size,
            "payload": workload.payload,
            "timestamp": workload.timestamp or 0,
            "headers": workload.headers,
            "blanks": workload.blanks,
            "protocol": workload.protocol or client.protocol,
            "settings": workload.settings,
        }

    def _feed(self) -> None:
        assert self._process.stdin
        rate = self.workload.rate
        sent = 0
        with contextlib.suppress(BrokenPipeError), self._process.stdin as orders:
            while sent < self.workload.count and self._process.poll() is None:
                count = min(self.workload.burst, self._released - sent)
                if count == 0:
                    time.sleep(_TICK)
                    continue
                print(count, file=orders, flush=True)
                sent += count
                time.sleep(count / rate if rate else 0)

    def _take(self, words: list[str]) -> None:
        self.reported_at.append(time.monotonic())
        match words:
            case ["ack", index, partition, offset]:
                self.acknowledged[int(index)] = Position(int(partition), int(offset))
            case ["fail", index, *reason]:
                self.failed[int(index)] = " ".join(reason)
