"""Very different apps behind one interface, so that a test can take them all through one story.

Each starts when it is made, and is not told whether its route has a proxy.
"""

import contextlib
import os
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from rig import faults
from rig.checker import count_records, judge
from rig.connect import Connect
from rig.copier import Copier, paused
from rig.lab import Lab
from rig.net import Address
from rig.pipeline import Pipeline
from rig.process import Server
from rig.producer import Workload
from rig.relay import Fault, Relay
from rig.rsyslog import Rsyslog
from rig.transformer import Habits
from rig.wait import PATIENCE, wait_for
from rig.wire import Api

T = TypeVar("T")
R = TypeVar("R")

# Enough for a JVM to start again, wait out its old session and repeat a minute's work.
RECOVERY = 3 * PATIENCE

_ROUND = 100
_ENDLESS = 1_000_000
_KILL_ATTEMPTS = 10
_SETTLING_COMMITS = 15
_PAUSE = 0.1


class Route(NamedTuple):
    bootstrap: str | Address
    relay: Relay  # the one behind `bootstrap`
    unrelayed: Address  # the same destination, without the delays of a relay in this process


@dataclass(frozen=True)
class Tally:
    sent: int
    lost: int
    duplicated: int

    @classmethod
    def of(cls, sent: Sequence[bytes], arrived: Sequence[bytes | None]) -> "Tally":
        assert set(arrived) <= set(sent)
        return cls(len(sent), len(set(sent) - set(arrived)), len(arrived) - len(set(arrived)))

    def since(self, earlier: "Tally") -> "Tally":
        return Tally(*(count - getattr(earlier, name) for name, count in vars(self).items()))

    def __str__(self) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in vars(self).items())


class App(ABC):
    @abstractmethod
    def work(self) -> None:
        """Gives it a few more records, and waits until it is through with them."""

    @abstractmethod
    def suffer(self) -> None:
        """Strikes with the fault of its kind, proves that it hit, and lets the app recover."""

    @abstractmethod
    def tally(self) -> Tally:
        """Of all records so far, as a reader gets them."""


class Source(App):
    """A producer. Its fault is a lost answer, after which its connection closes."""

    topic: str
    client_id: str


class Processor(App):
    """A consumer. Its fault is a kill -9 at the worst time."""

    group: str
    pipeline: Pipeline

    @abstractmethod
    def restart(self) -> None:
        """While it has nothing to do."""


class LibrarySource(Source):
    def __init__(self, lab: Lab, route: Route, name: str, library: str, workload: Workload):
        self._lab, self._relay = lab, route.relay
        self.topic = self.client_id = lab.cluster.create_topic(name, partitions=2)
        endless = replace(workload, count=_ENDLESS)
        self._producer = lab.producer(
            library, route.bootstrap, endless, topic=self.topic, held=True
        )

    def work(self) -> None:
        faults.send_undisturbed([self._producer], _ROUND / _ENDLESS)

    def suffer(self) -> None:
        self.work()
        faults.lose_an_answer(
            self._relay, Fault.DROP_AND_CLOSE, [self._producer], _ROUND / _ENDLESS
        )

    def tally(self) -> Tally:
        verdict = judge(self._lab.log(self.topic), self._producer)
        assert not verdict.failed, self._producer.failed
        return Tally(verdict.acknowledged, verdict.lost, verdict.duplicated)


class _LineSource(Source):
    """It tells nobody what Kafka has answered, so only its topic shows how far it is."""

    def __init__(self, lab: Lab, route: Route, name: str):
        self._lab, self._relay = lab, route.relay
        self._lines: list[str] = []
        self.topic = lab.cluster.create_topic(name)

    def work(self) -> None:
        self._send()
        last = self._lines[-1].encode()

        def has_arrived() -> bool:
            is_possible = count_records(self._lab.cluster, self.topic) > self._stored
            return is_possible and last in self._lab.log(self.topic).values

        wait_for(f"{last!r} in {self.topic}", has_arrived, timeout=RECOVERY)

    def suffer(self) -> None:
        self.work()
        relay, client = self._relay, self.client_id
        hits, connections = relay.faults(Fault.DROP_AND_CLOSE, client), relay.connections(client)
        relay.drop_answer(Fault.DROP_AND_CLOSE, client)
        self._send()
        relay.wait_for_fault(Fault.DROP_AND_CLOSE, client, hits + 1)
        wait_for(f"{client} to connect again", lambda: relay.connections(client) > connections)
        self.work()  # these come after the retry

    def tally(self) -> Tally:
        return Tally.of([line.encode() for line in self._lines], self._lab.log(self.topic).values)

    def _send(self) -> None:
        self._stored = count_records(self._lab.cluster, self.topic)
        lines = [f"event {len(self._lines) + number}" for number in range(_ROUND)]
        self._lines += lines
        self._hand_over(lines)

    @abstractmethod
    def _hand_over(self, lines: list[str]) -> None: ...


class RsyslogSource(_LineSource):
    def __init__(self, lab: Lab, route: Route, name: str):
        super().__init__(lab, route, name)
        self.client_id = self.topic
        rsyslog = Rsyslog(route.bootstrap, self.topic, lab.folder)
        self._rsyslog = lab.keep(contextlib.closing(rsyslog))

    def _hand_over(self, lines: list[str]) -> None:
        self._rsyslog.send(lines)


class ConnectSource(_LineSource):
    def __init__(self, lab: Lab, route: Route, name: str, worker: Connect):
        super().__init__(lab, route, name)
        self.client_id = worker.source_client_id(self.topic)
        self._file = worker.add_source(self.topic)

    def _hand_over(self, lines: list[str]) -> None:
        with self._file.open("a") as file:
            file.write("".join(f"{line}\n" for line in lines))


class ConnectSink(Processor):
    """It flushes its file and then commits, by the clock."""

    def __init__(self, lab: Lab, name: str, worker: Connect):
        self.pipeline = Pipeline(lab.cluster, name)
        self.group = worker.sink_group(self.pipeline.input)
        self._worker = worker
        self._file = worker.add_sink(self.pipeline.input)

    def work(self) -> None:
        self.pipeline.feed(5)
        last = self.pipeline.inputs[-1]
        wait_for(f"{last!r} in {self._file}", lambda: last in self._lines(), timeout=RECOVERY)

    def restart(self) -> None:
        self._worker.restart(Server.stop)

    def suffer(self) -> None:
        """The kill comes when it has written records and not yet committed them."""

        def has_struck() -> bool:
            self.work()
            with self._worker.frozen():
                committed = self.pipeline.cluster.committed(self.group, self.pipeline.input)
                if is_open := committed < len(self.pipeline.inputs):
                    self._worker.restart()
            return is_open

        wait_for(f"{self.group} to be ahead of its commits", has_struck)
        self.work()

    def tally(self) -> Tally:
        return Tally.of(self.pipeline.inputs, self._lines())

    def _lines(self) -> list[bytes]:
        return self._file.read_bytes().split()


class AutoCommitter(Processor):
    """A transformer with one worker, behind a buffer that holds seconds of work."""

    def __init__(self, lab: Lab, route: Route, name: str, library: str, habits: Habits):
        self.pipeline = Pipeline(lab.cluster, name)
        self.group = self.pipeline.group
        self._relay = route.relay
        self._app = lab.transformer(route.bootstrap, self.pipeline, habits, library)

    def work(self) -> None:
        self.pipeline.feed(5)
        last = self.pipeline.inputs[-1]

        def is_through() -> bool:
            assert self._app.running
            return self._app.in_hand == 0 and last in self._outputs()

        wait_for(f"{last!r} in {self.pipeline.output}", is_through, timeout=RECOVERY)

    def restart(self) -> None:
        self._app.restart()

    def suffer(self) -> None:
        """The kill comes when it has committed records that are still in its buffer."""
        for _ in range(_KILL_ATTEMPTS):
            self.work()
            committed = self._commit_a_backlog()
            self._app.kill()
            has_struck = self._app.events["began"] < committed
            self._app.restart()
            if has_struck:
                self.work()
                return
        raise AssertionError(f"{self.group} finished its backlog before every kill")

    def tally(self) -> Tally:
        return Tally.of(self.pipeline.inputs, self._outputs())

    def _commit_a_backlog(self) -> int:
        """Returns a number of this run's records that it has committed."""
        app, backlog = self._app, self._app.habits.buffer * 3 // 4
        taken = app.events["took"] + backlog
        self.pipeline.feed(backlog)
        app.wait_for("it to take the backlog", lambda: app.events["took"] >= taken)
        # The first commit may have been on its way. When the third is sent, the second is stored.
        due = self._commits() + 3

        def has_committed() -> bool:
            self.pipeline.feed(1)  # librdkafka commits only what has changed
            return self._commits() >= due

        app.wait_for("its commits", has_committed)
        return taken

    def _commits(self) -> int:
        return self._relay.requests(Api.OFFSET_COMMIT, self.pipeline.input)

    def _outputs(self) -> list[bytes | None]:
        return [record.value for record in self.pipeline.outputs().plain]


class _UnhinderedCopier(Copier):
    """Unless it is to pause, it does not wait for the rig between a flush and its commit.

    The proxy judges an app by that time, and the rig is slow on a busy machine.
    """

    _may_commit = False

    def _take(self, words: list[str]) -> None:
        match words:
            case ["polled", count, *_] if int(count) and not self._pause_after:
                self._may_commit = True
                assert self._process.stdin
                with contextlib.suppress(BrokenPipeError):
                    os.write(self._process.stdin.fileno(), b"\n\n")
            case ["flushed", _] if self._may_commit:
                self._may_commit = False
            case _:
                super()._take(words)


class FlushingCopier(Processor):
    """It polls, writes, flushes and commits."""

    def __init__(self, lab: Lab, route: Route, name: str, library: str):
        self.pipeline = Pipeline(lab.cluster, name)
        self.group = self.pipeline.group
        settings = {"session.timeout.ms": 6000}
        self._app = _UnhinderedCopier(
            library, route.unrelayed, self.pipeline, settings, {}, lab.folder
        )
        lab.keep(contextlib.ExitStack()).callback(self._app.kill)

    def work(self) -> None:
        self.pipeline.feed(random.randint(1, 10))
        self.pipeline.wait_until_committed()

    def restart(self) -> None:
        self._app.restart()

    def suffer(self) -> None:
        """The kill comes between a flush and its commit.

        It is not among the app's first commits, for which the proxy must reckon with a timer.
        """
        for _ in range(_SETTLING_COMMITS):
            time.sleep(random.uniform(0, _PAUSE))
            self.work()
        with paused([self._app], _ROUND):
            self._app.restart()
        self.work()

    def tally(self) -> Tally:
        outcome = self.pipeline.outcome()
        return Tally(outcome.inputs, outcome.lost, outcome.duplicated)


def side_by_side(step: Callable[[T], R], items: Sequence[T]) -> list[R]:
    with ThreadPoolExecutor(max(len(items), 1)) as pool:
        return list(pool.map(step, items))


def keep_working_until(what: str, apps: Sequence[App], probe: Callable[[], T | None]) -> T:
    """Each app gets its records at random times, so that none seems to have a timer."""
    enough = threading.Event()

    def keep_working(app: App) -> None:
        pause = 5 * _PAUSE if isinstance(app, Source) else _PAUSE
        while not enough.wait(random.uniform(0, pause)):
            app.work()

    def watch() -> T | None:
        for worker in workers:
            if worker.done():
                worker.result()
        time.sleep(0.5)  # a probe may start a process
        return probe()

    with ThreadPoolExecutor(len(apps)) as pool:
        workers = [pool.submit(keep_working, app) for app in apps]
        try:
            found = wait_for(what, watch, timeout=RECOVERY)
        finally:
            enough.set()
    for worker in workers:
        worker.result()
    return found
