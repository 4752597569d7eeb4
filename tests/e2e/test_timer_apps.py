"""commit = transaction loses no output of an app that commits on a timer, and says so."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import api
from rig.admin import Admin, watched
from rig.api import Error
from rig.pipeline import Outputs, Pipeline
from rig.records import Batch
from rig.relay import Fault
from rig.transformer import Habits
from rig.wait import wait_for
from rig.wire import Api

COUNT = 10
CURE = "use commit = trace or"


@pytest.mark.parametrize("route", ["transaction", "control"])
@pytest.mark.parametrize("backlog", [0, 2700])
def test_an_app_with_auto_commit_finishes_flushes_and_closes(
    lab, cluster, measured, route, backlog
):
    pipeline = Pipeline(cluster, "timer")
    pipeline.feed(300 + backlog)
    proxy = lab.proxy(watched(pipeline.config() if route == "transaction" else None))

    app = lab.transformer(proxy.address, pipeline, Habits(buffer=300, work_ms=10, stop_at=300))
    assert app.exit_status() == 0
    assert app.events["finished"] == 300
    assert app.events["committed"] > 0

    outputs = pipeline.settled_outputs()
    visible = {record.value for record in outputs.plain + outputs.committed}
    measured(route, f"{300 - len(visible)} of 300 lost, {pipeline.committed} committed")
    assert visible == set(pipeline.inputs[:300])
    if route == "control":
        assert Admin(proxy).degraded() == set()
    else:
        assert Admin(proxy).degraded() & {"commit_on_timer", "abort_unsafe"}
        assert CURE in proxy.log
        assert "trace" in Admin(proxy).tables()


@pytest.fixture
def pipeline(cluster):
    pipeline = Pipeline(cluster, "steered-timer")
    pipeline.feed(COUNT)
    return pipeline


def start(lab, pipeline, **settings):
    proxy = lab.proxy(watched({"proxy": {"drain.timeout": "8s"}} | pipeline.config(**settings)))
    app = lab.member(proxy.address, pipeline)
    app.join()
    return proxy, app, app.poll()


def test_outputs_after_a_commit_of_everything_show_a_timer(lab, pipeline):
    proxy, app, records = start(lab, pipeline, commit_delay="1h")
    app.write(records[:4])
    assert app.commit() == Error.NONE
    assert app.write(records[4:]).error == Error.NONE
    assert app.heartbeat() == Error.NONE

    assert pipeline.settled_outputs() == Outputs(plain=records[4:], committed=records[:4])
    assert Admin(proxy).degraded() == {"commit_on_timer"}
    assert CURE in proxy.log

    pipeline.feed(COUNT)
    app.poll()
    assert app.commit() == Error.NONE
    assert pipeline.committed == COUNT, "the second commit is held"


def test_a_commit_before_the_outputs_are_answered_shows_a_timer(lab, cluster, pipeline):
    proxy, app, records = start(lab, pipeline, commit_delay="1h")

    with ThreadPoolExecutor() as pool, cluster.relay.stall_answers(pipeline.group, Api.PRODUCE):
        api.send_produce(app.producer, pipeline.output, Batch(records[:4]))
        cluster.relay.wait_for_fault(Fault.STALL_ANSWERS, pipeline.group)
        commit = pool.submit(app.commit)
        wait_for("the commit", lambda: "OffsetCommit" in str(Admin(proxy).client(pipeline.input)))
    assert commit.result() == Error.NONE

    assert pipeline.settled_outputs() == Outputs(committed=records[:4])
    assert pipeline.committed == 0
    assert Admin(proxy).degraded() == {"commit_on_timer"}


@pytest.mark.parametrize("event", ["leave", "rebalance", "drain"])
def test_a_timer_that_hides_under_a_backlog_loses_nothing(lab, pipeline, event):
    """Its commit covers only some of what was delivered, and comes between two outputs."""
    proxy, app, records = start(lab, pipeline, rewind_quiet="4s")
    app.position = COUNT - 2
    assert app.write(records[:2]).error == Error.NONE
    if event == "drain":
        proxy.send_signal(signal.SIGTERM)
    assert app.commit() == Error.NONE
    assert app.write(records[2:-2]).error == Error.NONE

    if event == "leave":
        app.leave()
    elif event == "rebalance":
        app.join(rejoin=True)
    else:
        assert proxy.wait() == 0

    assert pipeline.settled_outputs() == Outputs(committed=records[:-2])
    assert pipeline.committed == COUNT - 2
    assert event == "drain" or CURE in proxy.log
