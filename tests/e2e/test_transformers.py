"""A librdkafka app that buffers records and auto-commits loses none with commit = delay or trace.

Each test sends several pipelines through one schedule. The one named "direct" is its control.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from rig.pipeline import Pipeline
from rig.transformer import Habits
from rig.wait import wait_for

# No release in a test can be owed to this delay.
FOREVER = "1h"
# Inputs enough to outlast a slow turn of the loop that feeds them.
RESERVE = 250
SMALL = Habits()
BRISK = Habits(work_ms=5)
FULL = Habits(buffer=1000, work_ms=3, commit_ms=None)


def start(lab, groups, habits, *, inputs, partitions=2, tracing_habits=None):
    """`groups` has the arguments of Pipeline.holding by name, or None for a direct connection."""

    def make(name):
        pipeline = Pipeline(lab.cluster, name, partitions=partitions, keyed=True)
        pipeline.feed(inputs)
        return pipeline

    with ThreadPoolExecutor() as pool:
        pipelines = dict(zip(groups, pool.map(make, groups), strict=True))
    config = {"proxy": {"message.id.capacity": 200_000}, "topic *-ids-out-*": {"message.id": "key"}}
    for name, settings in groups.items():
        config |= pipelines[name].holding(**settings) if settings else {}
    proxy = lab.proxy(config)
    apps = {}
    for name, pipeline in pipelines.items():
        route = proxy.address if groups[name] else lab.cluster.relayed
        own = tracing_habits if name.startswith("trace") else None
        apps[name] = lab.transformer(route, pipeline, own or habits)
    return proxy, apps


def delay(duration, **settings):
    return {"mode": "delay", "delay": duration, **settings}


def trace(duration=FOREVER):
    return {"mode": "trace", "delay": duration}


def outcomes_of(apps, measured):
    outcomes = {name: app.outcome() for name, app in apps.items()}
    for name, outcome in outcomes.items():
        measured(name, outcome)
    return outcomes


def keep_busy_until(what, apps, condition):
    """Feeds them so that their buffers stay full, until the condition holds for each."""
    began_at = {app: app.pipeline.committed for app in apps}

    def holds():
        for app in apps:
            assert app.running
            left = len(app.pipeline.inputs) - began_at[app] - app.events["took"]
            if left < max(app.habits.buffer, RESERVE):
                app.pipeline.feed(app.habits.buffer)
        return all(
            app.in_hand >= app.habits.buffer // 2 and condition(app, began_at[app]) for app in apps
        )

    wait_for(what, holds)


@pytest.mark.parametrize(
    ("habits", "kills", "duration", "names"),
    [
        pytest.param(BRISK, 1, "3s", ["-with-ids"], id="short"),
        pytest.param(replace(BRISK, joins="consumer"), 1, "3s", ["-with-ids"], id="kip-848"),
        pytest.param(replace(BRISK, joins="never"), 1, "3s", ["-with-ids"], id="by-hand"),
        pytest.param(FULL, 10, "10s", ["", "-with-ids"], id="full", marks=pytest.mark.long),
    ],
)
def test_a_killed_transformer_loses_nothing(lab, measured, habits, kills, duration, names):
    groups = {"direct": None}
    for suffix in names:
        groups[f"delay{suffix}"] = delay(duration)
        if habits.joins != "never":
            groups[f"trace{suffix}"] = trace()
    parallel = replace(habits, workers=8, work_ms=8 * habits.work_ms)
    proxy, apps = start(lab, groups, habits, inputs=3 * habits.buffer, tracing_habits=parallel)
    tracers = [app for name, app in apps.items() if name.startswith("trace")]
    control = apps["direct"]

    for turn in range(1, kills + 1):
        if turn % 2:
            keep_busy_until("a release", apps.values(), lambda app, at: app.pipeline.committed > at)
        else:
            keep_busy_until("commits", apps.values(), lambda app, _: app.events["committed"] >= 3)
        for app in (app for app in apps.values() if app is not control):
            app.restart(hang_at=50 if app in tracers and turn % 2 and turn < kills else 0)
        keep_busy_until("a commit of unfinished work", [control], lambda app, _: app.at_risk > 30)
        control.restart()

    outcomes = outcomes_of(apps, measured)
    assert outcomes.pop("direct").lost > 0
    for name, outcome in outcomes.items():
        assert outcome.lost == 0, name
        assert (outcome.duplicated == 0) == name.endswith("with-ids"), name
    assert re.search(r"absorbed .* in delay-with-ids-out\S+ by rule message.id", proxy.log)


@pytest.mark.long
def test_a_kill_loses_nothing_after_a_rebalance_or_a_restart_of_the_proxy(lab, measured):
    groups = {"direct": None, "delay-with-ids": delay("5s"), "trace-with-ids": trace("5s")}
    proxy, apps = start(lab, groups, replace(SMALL, work_ms=40, workers=8), inputs=300)

    def rebalance():
        visitors = [
            lab.transformer(app.bootstrap, app.pipeline, Habits(stop_at=5)) for app in apps.values()
        ]
        keep_busy_until("visits", apps.values(), lambda *_: not any(v.running for v in visitors))
        assert [visitor.exit_status() for visitor in visitors] == [0] * len(apps)

    def crash():
        proxy.kill()
        proxy.start()

    def wait_for_a_release():
        keep_busy_until("a release", apps.values(), lambda app, at: app.pipeline.committed > at)

    for event in (rebalance, crash, proxy.restart):
        wait_for_a_release()
        event()
        wait_for_a_release()
        for app in apps.values():
            app.restart()

    outcomes = outcomes_of(apps, measured)
    assert outcomes.pop("direct").lost > 0
    assert all(outcome.is_exactly_once for outcome in outcomes.values())


@pytest.mark.long
def test_a_trace_stops_at_the_input_of_a_worker_that_hangs(lab, measured):
    groups = {"direct": None, "killed": trace(), "woken": trace()}
    _, apps = start(lab, groups, Habits(workers=8, hang_at=51), inputs=100, partitions=1)

    def let_work_and_commit():
        for app in apps.values():
            fed = len(app.pipeline.inputs)
            app.wait_for("all but one", lambda a=app, n=fed: a.events["finished"] == n - 1)
        return min(app.events["committed"] for app in apps.values())

    while let_work_and_commit() < 4:
        for app in apps.values():
            app.pipeline.feed(20)

    for name in ("killed", "woken"):
        apps[name].wait_for("a release", lambda name=name: apps[name].pipeline.committed >= 50)
        assert apps[name].pipeline.committed == 50
        written = [int(record.value) for record in apps[name].pipeline.outputs().plain]
        assert written != sorted(written)
    apps["woken"].unhang()
    assert apps["woken"].outcome().is_exactly_once
    apps["direct"].pipeline.wait_until_committed()
    assert apps["direct"].pipeline.outcome().lost == 1
    apps["killed"].restart(hang_at=0)
    assert apps["killed"].outcome().lost == 0


@pytest.mark.long
def test_an_app_that_throws_and_closes_loses_nothing(lab, measured):
    """commit.on.leave gives that up, as the manual says."""
    groups = {
        "direct": None,
        "on-leave": delay("10s", commit_on_leave="true"),
        "delay-with-ids": delay("10s"),
        "trace-with-ids": trace(),
    }
    habits = replace(FULL, throw_at=FULL.buffer // 2)
    _, apps = start(lab, groups, habits, inputs=2 * habits.buffer)

    for app in apps.values():
        assert app.exit_status() == 1
        assert app.in_hand > 1
        assert app.events["committed"] > 0
        app.restart(throw_at=0)

    outcomes = outcomes_of(apps, measured)
    assert outcomes["direct"].lost > 0
    assert outcomes["on-leave"].lost > 0
    assert outcomes["delay-with-ids"].is_exactly_once
    assert outcomes["trace-with-ids"].is_exactly_once


def test_a_filter_makes_progress(lab):
    groups = {"delay": delay("1s"), "trace": trace("1s"), "control": trace()}
    proxy, apps = start(lab, groups, Habits(keep_every=2), inputs=100, partitions=1)

    for name in ("delay", "trace"):
        apps[name].outcome()
        written = [record.value for record in apps[name].pipeline.outputs().plain]
        assert written == apps[name].pipeline.inputs[::2]
    proxy.wait_for_log(rf"{apps['trace'].pipeline.group}.* \d+ inputs without outputs")

    control = apps["control"]
    control.wait_for("its work", lambda: control.events["finished"] == 100)
    control.wait_for("a release", lambda: control.pipeline.committed > 0)
    assert control.pipeline.committed == 1


@pytest.mark.parametrize("runs", [1, pytest.param(3, marks=pytest.mark.long)])
def test_a_short_job_makes_progress_or_is_told_why_not(lab, runs):
    groups = {
        "trace": trace(),
        "on-leave": delay(FOREVER, commit_on_leave="true"),
        "neither": delay(FOREVER),
    }
    proxy, apps = start(lab, groups, Habits(stop_at=50), inputs=200, partitions=1)

    for run in range(runs):
        for app in apps.values() if run else ():
            app.restart()
        assert [app.exit_status() for app in apps.values()] == [0, 0, 0]

    for name, app in apps.items():
        stuck = name == "neither"
        written = [record.value for record in app.pipeline.outputs().plain]
        inputs = app.pipeline.inputs
        assert written == (inputs[:50] * runs if stuck else inputs[: 50 * runs])
        assert app.pipeline.committed == (0 if stuck else 50 * runs)
        assert (f'{app.pipeline.group}" at 127.0.0.1: its offsets stand' in proxy.log) == stuck
