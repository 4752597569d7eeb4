"""Runs a producer driver and collects its report.

A driver takes every option as --name=value, where an empty value means the library's default.
Each line of its input is a number of further records to send; at the end of its input it
flushes and exits. It prints "ack INDEX PARTITION OFFSET" or "fail INDEX REASON" for each record.
"""

from __future__ import annotations

import contextlib
import subprocess
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rig.clients import Client
from rig.net import Address
from rig.wait import PATIENCE, wait_for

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
    protocol: str = ""  # overrides the client's own pin
    settings: dict[str, str] = field(default_factory=dict)  # Java and librdkafka properties

    def value(self, client_id: str, index: int) -> bytes:
        return (self.payload or f"{client_id}:{index}:".ljust(self.size, ".")).encode()

    def key(self, index: int) -> bytes | None:
        return f"key-{index % self.keys}".encode() if self.keys else None


class Position(NamedTuple):
    partition: int
    offset: int  # negative if the client was not told


class Producer:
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
        self._released = 0 if held else workload.count
        self._log_path = folder / f"{client.name}-{topic}.log"
        command = [*client.producer(), *self._options(client, bootstrap)]
        with self._log_path.open("ab") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            )
        self._threads = [
            threading.Thread(target=work, daemon=True) for work in (self._feed, self._collect)
        ]
        for thread in self._threads:
            thread.start()

    def __enter__(self) -> Producer:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def reported(self) -> int:
        return len(self.acknowledged) + len(self.failed)

    def release(self, count: int) -> None:
        self._released = min(self._released + count, self.workload.count)

    def wait_for_reports(self, count: int | None = None) -> None:
        """Waits for the outcome of `count` records; by default, of all that were released."""
        target = self._released if count is None else count

        def has_reported() -> bool:
            was_collecting = self._threads[1].is_alive()
            assert was_collecting or self.reported >= target, self._describe()
            return self.reported >= target

        wait_for(f"{target} reports from {self.client_id} (see {self._log_path})", has_reported)

    def finish(self) -> Producer:
        """Sends the remaining records, and waits until the driver has reported all and exited."""
        self.release(self.workload.count)
        self.wait_for_reports()
        assert self._process.wait(PATIENCE) == 0, self._describe()
        return self

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        for thread in self._threads:
            thread.join()

    def _options(self, client: Client, bootstrap: str | Address) -> list[str]:
        workload = self.workload
        options = {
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
            "headers": str(workload.headers).lower(),
            "protocol": workload.protocol or client.protocol,
            "settings": ",".join(f"{key}={value}" for key, value in workload.settings.items()),
        }
        return [f"--{name}={value}" for name, value in options.items()]

    def _feed(self) -> None:
        assert self._process.stdin
        rate = self.workload.rate
        burst = max(1, round(rate * self.workload.interval)) if rate else _MAX_BURST
        sent = 0
        with contextlib.suppress(BrokenPipeError), self._process.stdin as orders:
            while sent < self.workload.count and self._process.poll() is None:
                count = min(burst, self._released - sent)
                if count == 0:
                    time.sleep(_TICK)
                    continue
                print(count, file=orders, flush=True)
                sent += count
                time.sleep(count / rate if rate else 0)

    def _collect(self) -> None:
        assert self._process.stdout
        with self._process.stdout as report:
            for line in report:
                match line.split():
                    case ["ack", index, partition, offset]:
                        self.acknowledged[int(index)] = Position(int(partition), int(offset))
                    case ["fail", index, *reason]:
                        self.failed[int(index)] = " ".join(reason)

    def _describe(self) -> str:
        log = self._log_path.read_text(errors="replace")[-3000:]
        return f"{self.client_id}: status {self._process.poll()}, {self.reported} reports\n{log}"
