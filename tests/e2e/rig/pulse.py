"""A producer that writes one record after another, and notes each error and each pause."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable, Sequence

from rig import api
from rig.records import Batch, Record, fine_timestamp
from rig.wait import wait_for
from rig.wire import Connection

_INTERVAL = 0.1


class Pulse:
    """As a context manager it runs. After an error it connects anew and retries."""

    def __init__(self, connect: Callable[[], Connection], topic: str, name: str):
        self.acknowledged: list[bytes] = []
        self.reported_at: list[float] = []
        self.errors: list[Exception] = []
        self._connect, self._topic, self._name = connect, topic, name
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Pulse:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._is_over.set()
        self._thread.join()

    def wait_for_beat(self) -> None:
        """Waits for the answer to a record that is not sent yet."""
        due = len(self.acknowledged) + 2
        wait_for(f"a write of {self._name}", lambda: len(self.acknowledged) >= due)

    def _run(self) -> None:
        value, batch = self._next()
        while not self._is_over.wait(_INTERVAL):
            try:
                with self._connect() as connection:
                    while not self._is_over.wait(_INTERVAL):
                        api.check(api.produce(connection, self._topic, batch).error)
                        self.reported_at.append(time.monotonic())
                        self.acknowledged.append(value)
                        value, batch = self._next()
            except (OSError, api.KafkaError) as error:
                self.errors.append(error)

    def _next(self) -> tuple[bytes, Batch]:
        value = f"{self._name}:{len(self.acknowledged)}".encode()
        return value, Batch([Record(value, timestamp=fine_timestamp())])


def longest_pause(times: Sequence[float], since: float) -> float:
    return max(end - max(start, since) for start, end in itertools.pairwise(times))
