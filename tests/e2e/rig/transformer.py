"""Runs a transformer driver: an app that polls into a buffer, and leaves commits to auto-commit.

Workers copy each record from the buffer to the output topic. The driver prints "took" for each
record that it has polled, "began" when a worker gets it, "finished" when it is written or filtered,
and "committed" for each commit that was accepted. A line of input wakes the worker that hangs.
Java's driver has only the habits `buffer`, `work_ms` and `commit_ms`.
"""

import contextlib
from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from rig.artifacts import java_program
from rig.clients import python_driver
from rig.copier import SESSION_TIMEOUT_MS
from rig.driver import Driver
from rig.net import Address
from rig.pipeline import Outcome, Pipeline
from rig.wait import PATIENCE


@dataclass(frozen=True)
class Habits:
    """The three that end in _at count the records of one run, from 1."""

    buffer: int = 100
    workers: int = 1
    work_ms: int = 2  # on average, so that several workers finish out of order
    keep_every: int = 1  # the other inputs are filtered
    hang_at: int = 0
    throw_at: int = 0  # it closes its consumer, and exits with 1
    stop_at: int = 0  # it finishes its work, closes its consumer, and exits
    commit_ms: int | None = 200  # None is the library's default
    joins: str = "classic"  # a group.protocol, or "never" if it assigns all partitions by hand


class Transformer(Driver):
    def __init__(
        self,
        bootstrap: str | Address,
        pipeline: Pipeline,
        habits: Habits,
        library: str,
        folder: Path,
    ):
        self.library = library
        self.pipeline = pipeline
        self.habits = habits
        self.bootstrap = bootstrap
        self._log_path = folder / f"{pipeline.group}-{library}-transformer.log"
        self._start()

    @property
    def in_hand(self) -> int:
        return self.events["took"] - self.events["finished"]

    @property
    def at_risk(self) -> int:
        """Records that are committed, and that no worker has begun."""
        return self.pipeline.committed - self._first_offset - self.events["began"]

    def restart(self, **habits: Any) -> None:
        """kill -9, unless it has exited, and a new process."""
        self.kill()
        self.habits = replace(self.habits, **habits)
        self._start()

    def kill(self) -> None:
        super().kill()
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()

    def unhang(self) -> None:
        print(file=self._process.stdin, flush=True)

    def exit_status(self) -> int:
        status = self._process.wait(PATIENCE)
        self._threads[0].join()
        return status

    def outcome(self) -> Outcome:
        """Auto-commit can reach the end before the work does."""
        self.pipeline.wait_until_committed()
        self.wait_for("an empty buffer", lambda: self.in_hand == 0)
        return self.pipeline.outcome()

    def _start(self) -> None:
        self.events: Counter[str] = Counter()  # of this run
        self._first_offset = self.pipeline.committed
        habits = {name.replace("_", "-"): value for name, value in asdict(self.habits).items()}
        settings = {
            "session.timeout.ms": SESSION_TIMEOUT_MS,
            "heartbeat.interval.ms": 200,
            "fetch.wait.max.ms": 100,
            "auto.commit.interval.ms": habits.pop("commit-ms"),
        }
        if self.habits.joins == "consumer":
            del settings["session.timeout.ms"], settings["heartbeat.interval.ms"]
            settings["group.protocol"] = "consumer"
        options = {
            "bootstrap": self.bootstrap,
            "topic": self.pipeline.input,
            "output": self.pipeline.output,
            "group": self.pipeline.group,
            "client-id": self.pipeline.input,
            "protocol": "",
            "settings": {name: value for name, value in settings.items() if value},
        }
        is_java = self.library == "java"
        program = java_program("Transform") if is_java else python_driver(self.library, "transform")
        super().__init__(program, options | habits, self._log_path)

    def _take(self, words: list[str]) -> None:
        self.events.update(words)
