"""Unchanged apps get what `oncegate advise` promises, once its sections are pasted in.

They run side by side, from one address and through one proxy that begins on its defaults. Each has
a twin that goes straight to the brokers, and suffers the same fault as a control.
"""

import contextlib
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import pytest

from rig.admin import watched
from rig.advisor import Advisor, settings_of
from rig.apps import (
    App,
    AutoCommitter,
    ConnectSink,
    ConnectSource,
    FlushingCopier,
    LibrarySource,
    Processor,
    Route,
    RsyslogSource,
    Source,
    keep_working_until,
    side_by_side,
)
from rig.connect import Connect
from rig.net import unused_address
from rig.producer import Workload
from rig.transformer import Habits

EVENTS = Workload()
HEARTBEATS = Workload(payload="alive", keys=0)
# More than it takes for `content` to be advised, if they all differ.
MANY = 1500


@dataclass(frozen=True)
class Expected:
    verdict: str
    setting: str | None  # of its section
    duplicates: bool  # under its fault, when the advice is followed
    harm: str  # what the fault does to its twin


PROTECTED = Expected("protected", None, duplicates=False, harm="duplicated")
CONTENT = Expected("may_duplicate", "retry.match = content", duplicates=False, harm="duplicated")
NO_CURE = Expected("may_duplicate", None, duplicates=True, harm="duplicated")
DELAY = Expected("may_lose", "commit = delay", duplicates=True, harm="lost")
# From outside, a sink that flushes before each timed commit looks like one that does not.
CAUTION = Expected("may_lose", "commit = delay", duplicates=True, harm="duplicated")
TRANSACTION = Expected("may_duplicate", "commit = transaction", duplicates=False, harm="duplicated")


def library(name, workload=EVENTS):
    return partial(LibrarySource, library=name, workload=workload)


def auto_committer(name, **habits):
    return partial(AutoCommitter, library=name, habits=Habits(buffer=1000, **habits))


FOUR = {
    "sarama": (library("sarama"), CONTENT),
    "heartbeats": (library("sarama", HEARTBEATS), NO_CURE),
    "transformer": (auto_committer("librdkafka", work_ms=15, commit_ms=2000), DELAY),
    "copier": (partial(FlushingCopier, library="librdkafka"), TRANSACTION),
}
# Kafka Connect is the tenth.
NINE = FOUR | {
    "rsyslog": (RsyslogSource, CONTENT),
    "kafkajs": (library("kafkajs"), CONTENT),
    "kafka-go": (library("kafka-go"), CONTENT),
    "kafka-python": (library("kafka-python"), PROTECTED),
    "java": (auto_committer("java", work_ms=30, commit_ms=None), DELAY),
}


@dataclass(frozen=True)
class Case:
    name: str
    expected: Expected
    app: App
    twin: App

    @property
    def section(self):
        is_source = isinstance(self.app, Source)
        return f"topic {self.app.topic}" if is_source else f"group {self.app.group}"

    def is_about(self, row):
        if isinstance(self.app, Source):
            return row["client_id"] == self.app.client_id and row["topics"]
        return row["group"] == self.app.group

    def has_its_advice(self, rows, text, **settings):
        """Whether the verdict is the expected one, and the section has these settings too."""
        if self.expected.setting:
            settings |= [self.expected.setting.split(" = ")]
        is_printed = settings.items() <= settings_of(text).get(self.section, {}).items()
        return is_printed and any(
            row["verdict"] == self.expected.verdict and bool(row["promise"]) == bool(settings)
            for row in filter(self.is_about, rows)
        )


def strike(app):
    """Returns what its fault has done to it."""
    app.work()
    before = app.tally()
    app.suffer()
    return app.tally().since(before)


def strike_the_twin(case):
    """On a starved machine a twin can lose its session, and be saved by its refused commits."""
    for _ in range(3):
        if getattr(tally := strike(case.twin), case.expected.harm):
            break
    return tally


class Story:
    def __init__(self, lab, measured):
        self.lab = lab
        self.measured = measured
        unrelayed = unused_address()
        self.proxy = lab.proxy(watched({"listener unrelayed": {"listen": unrelayed}}), relayed=True)
        self.advisor = Advisor(self.proxy)
        self.routes = [
            Route(self.proxy.address, self.proxy.relay, unrelayed),
            Route(lab.cluster.relayed, lab.cluster.relay, lab.cluster.direct),
        ]
        self.cases = []

    def enlist(self, apps: dict[str, tuple[Callable, Expected]]):
        def start(name):
            make, expected = apps[name]
            pair = zip(self.routes, (name, f"direct-{name}"), strict=True)
            return Case(name, expected, *(make(self.lab, route, each) for route, each in pair))

        self.cases += side_by_side(start, list(apps))

    def of_kind(self, kind):
        return [case for case in self.cases if isinstance(case.app, kind)]

    def expecting(self, *kinds):
        return [case for case in self.cases if case.expected in kinds]

    def work_until_advised(self, cases, **settings):
        """Returns the first output of `oncegate advise` that has the expected advice for all."""

        def ask():
            rows, text = self.advisor.apps(), self.advisor.text()
            waiting[:] = [c.name for c in cases if not c.has_its_advice(rows, text, **settings)]
            return None if waiting else text

        waiting = []
        try:
            return keep_working_until("the advice", [case.app for case in cases], ask)
        except TimeoutError:
            pytest.fail(f"{waiting} did not get the expected advice:\n{self.advisor.text()}")

    def follow_the_first_advice(self):
        for case in self.expecting(NO_CURE):
            while case.app.tally().sent < MANY:
                case.app.work()
        self.advisor.follow(self.work_until_advised(self.cases))

        loaded = self.advisor.loaded
        assert set(loaded) == {case.section for case in self.cases if case.expected.setting}
        for case in self.expecting(CONTENT):
            assert loaded[case.section] == {"retry.match": "content", "dedup": "observe"}
        side_by_side(lambda case: case.app.restart(), self.of_kind(Processor))
        # Their first requests move all producers to one thread, where each begins anew.
        side_by_side(lambda case: case.app.work(), self.of_kind(Processor))

    def follow_the_second_advice(self):
        """Until then nothing is dropped, so a lost answer shows what the section is good for."""
        cases, before = self.expecting(CONTENT), self.advisor.loaded
        for case, harm in zip(cases, side_by_side(strike, [c.app for c in cases]), strict=True):
            self.measured(f"{case.name}, observed", harm)
            assert harm.duplicated > 0, case.name
        self.advisor.follow(self.work_until_advised(cases, dedup="on"))

        cured = {case.section: {"retry.match": "content", "dedup": "on"} for case in cases}
        assert self.advisor.loaded == before | cured

    def work_until_commits_are_released(self):
        """So that the kill does not simply send the app back to where the section began."""
        apps = [case.app for case in self.expecting(DELAY, CAUTION)]
        side_by_side(lambda app: app.work(), apps)
        fed = {app: len(app.pipeline.inputs) for app in apps}

        def are_released():
            committed = self.lab.cluster.committed
            return all(committed(app.group, app.pipeline.input) > fed[app] for app in apps)

        keep_working_until("held commits to be released", apps, are_released)

    def assert_as_promised(self, cases):
        with ThreadPoolExecutor(2 * len(cases)) as pool:
            advised = pool.map(strike, [case.app for case in cases])
            results = list(zip(cases, advised, pool.map(strike_the_twin, cases), strict=True))
        for case, result, control in results:
            section = self.advisor.loaded.get(case.section, {})
            settings = [re.sub(r"-\d+$", "", f"{k} = {v}") for k, v in section.items()]
            self.measured(case.name, ", ".join([case.expected.verdict, *settings]))
            self.measured("  advised", result)
            self.measured("  direct", control)
        for case, result, control in results:
            assert getattr(control, case.expected.harm) > 0, case.name
            assert result.lost == 0, case.name
            assert case.expected.duplicates or result.duplicated == 0, case.name
        for case in (case for case in cases if case.expected is TRANSACTION):
            assert case.app.pipeline.outputs().aborted, case.name

    def assert_nothing_was_lost(self):
        side_by_side(lambda case: case.app.work(), self.cases)
        lost = {case.name: case.app.tally().lost for case in self.cases}
        assert lost == dict.fromkeys(lost, 0)
        for case in self.expecting(NO_CURE):
            # Duplicates could hide a drop in the count. This rule alone cannot drop a repeat.
            rules = re.findall(rf"absorbed .* in {case.app.topic}-\d by rule (\w+)", self.proxy.log)
            assert set(rules) <= {"unacknowledged"}


@pytest.fixture
def story(lab, measured):
    return Story(lab, measured)


def test_four_apps_get_what_is_promised(story):
    story.enlist(FOUR)

    story.follow_the_first_advice()
    story.follow_the_second_advice()

    story.assert_as_promised(story.cases)
    story.assert_nothing_was_lost()


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_ten_apps_get_what_is_promised(lab, story):
    workers = {
        route: lab.keep(contextlib.closing(Connect(lab.cluster, route.bootstrap, lab.folder)))
        for route in story.routes
    }
    connectors = {
        "source": (lambda _, way, name: ConnectSource(lab, way, name, workers[way]), PROTECTED),
        "sink": (lambda _, way, name: ConnectSink(lab, name, workers[way]), CAUTION),
    }
    story.enlist({f"connect-{name}": connector for name, connector in connectors.items()})
    story.enlist(NINE)

    story.follow_the_first_advice()
    story.follow_the_second_advice()
    story.work_until_commits_are_released()

    # One after the other, since a kill of Connect's sink is one of its source too.
    story.assert_as_promised(story.of_kind(Source))
    story.assert_as_promised(story.of_kind(Processor))
    story.assert_nothing_was_lost()
    worker = workers[story.routes[0]]
    advised = "\n".join(line for row in story.advisor.apps() for line in row["section"])
    assert not [
        name for name in (worker.group, *worker.internal_topics.values()) if name in advised
    ]
