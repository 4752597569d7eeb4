"""Runs a copier driver: a plain app that polls, sends, flushes and commits.

The driver copies each record of a topic to the same partition of another, whose name is also its
producer's client.id. It prints "polled COUNT PARTITION..." with its assignment and, if there were
records, "flushed COUNT" and then "committed COUNT" or "refused COUNT". After the first two it
waits for a line of input, which is how the rig stops it at an exact point.
"""

import contextlib
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from rig import artifacts
from rig.clients import python_driver
from rig.driver import Driver
from rig.net import Address
from rig.pipeline import Pipeline

SESSION_TIMEOUT_MS = 3000

_PROGRAMS: dict[str, Callable[[], list[str]]] = {
    "kafka-python": partial(python_driver, "kafka-python", "copier"),
    "librdkafka": partial(python_driver, "librdkafka", "copier"),
    "librdkafka-c": partial(artifacts.c_program, "copier"),
    "java-0.10": partial(artifacts.java_program, "Copy", "0.10.2.2"),
    "java": partial(artifacts.java_program, "Copy"),
}


class Copier(Driver):
    def __init__(
        self,
        library: str,
        bootstrap: str | Address,
        pipeline: Pipeline,
        settings: Mapping[str, object],
        options: Mapping[str, object],
        folder: Path,
    ):
        self.pipeline = pipeline
        self.records: Counter[str] = Counter()  # by step, over all its runs
        self.refusals = 0
        self.first_polled_at = self.last_committed_at = 0.0
        self._program = _PROGRAMS[library]()
        self._log_path = folder / f"{pipeline.group}-copier.log"
        self._options = {
            "topic": pipeline.input,
            "output": pipeline.output,
            "group": pipeline.group,
            "client-id": pipeline.input,
            "protocol": "",
            "settings": {
                "session.timeout.ms": SESSION_TIMEOUT_MS,
                "reconnect.backoff.max.ms": 500,
                **settings,
            },
            **options,
        }
        self._lock = threading.Lock()
        self._start(bootstrap)

    def restart(self, bootstrap: str | Address | None = None) -> None:
        """kill -9, and a new process."""
        assert self.running, self._describe()
        self.kill()
        self._start(bootstrap or self._bootstrap)

    def kill(self) -> None:
        super().kill()
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()

    def pause_after(self, step: str) -> None:
        """Takes effect when it next has records. Its heartbeats go on."""
        self._pause_after: str | None = step

    def wait_until_paused(self) -> None:
        """Adds inputs if another member has taken them all, as it can during a rebalance."""

        def is_paused() -> bool:
            if not self._paused and self.pipeline.committed == len(self.pipeline.inputs):
                self.pipeline.feed(len(self.pipeline.partitions))
            return self._paused

        self.wait_for(f"{self.pipeline.group} to pause", is_paused)

    def resume(self) -> None:
        with self._lock:
            self._pause_after = None
            if self._paused:
                self._go_on()

    def freeze(self) -> None:
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.assigned: set[int] = set()  # until it next says
        self._process.send_signal(signal.SIGCONT)

    def _start(self, bootstrap: str | Address) -> None:
        self.assigned = set()
        self._bootstrap = bootstrap
        self._pause_after = None
        self._paused = False
        super().__init__(self._program, {"bootstrap": bootstrap, **self._options}, self._log_path)

    def _go_on(self) -> None:
        assert self._process.stdin
        self._paused = False
        with contextlib.suppress(BrokenPipeError):
            print(file=self._process.stdin, flush=True)

    def _take(self, words: list[str]) -> None:
        if len(words) < 2:  # cut short by a kill
            return
        step, count = words[0], int(words[1])
        if step == "polled":
            self.assigned = set(map(int, words[2:]))
        if count:
            self.first_polled_at = self.first_polled_at or time.monotonic()
        if step == "committed":
            self.last_committed_at = time.monotonic()
        self.records[step] += count
        self.refusals += step == "refused"
        with self._lock:
            if count and step == self._pause_after:
                self._paused = True
            elif step in ("polled", "flushed"):
                self._go_on()


@contextlib.contextmanager
def paused(copiers: Sequence[Copier], count: int, after: str = "flushed") -> Iterator[None]:
    """Gives each pipeline `count` more inputs. Within the block each copier is stopped on some."""
    for copier in copiers:
        copier.pause_after(after)
    for copier in copiers:
        copier.pipeline.feed(count)
    for copier in copiers:
        copier.wait_until_paused()
    yield
    for copier in copiers:
        copier.resume()


def wait_until_shared(*copiers: Copier) -> None:
    def is_shared() -> bool:
        shares = [copier.assigned for copier in copiers]
        everything = sorted(partition for share in shares for partition in share)
        return all(shares) and everything == list(copiers[0].pipeline.partitions)

    copiers[-1].wait_for("the partitions to be shared", is_shared)
