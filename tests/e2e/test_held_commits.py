"""commit = delay and commit = trace, one exact history at a time."""

import time

import pytest

from rig import api, old_api
from rig.admin import Admin, watched
from rig.api import Error
from rig.clients import ALL_CLIENTS
from rig.pipeline import Pipeline
from rig.records import Batch
from rig.relay import Fault
from rig.wait import wait_for
from rig.wire import Api, Connection

COUNT = 10
DELAY = 0.3
BRIEF, FOREVER = f"{DELAY * 1000:.0f}ms", "1h"


@pytest.fixture
def pipeline(cluster):
    pipeline = Pipeline(cluster, "held", keyed=True)
    pipeline.feed(COUNT)
    return pipeline


def start(lab, pipeline, mode, delay, config=None, **settings):
    proxy = lab.proxy((config or {}) | pipeline.holding(mode, delay, **settings))
    app = lab.member(proxy.address, pipeline)
    app.join()
    return proxy, app


def beat_until_committed(app, offset):
    def is_there():
        assert app.heartbeat() == Error.NONE
        return app.pipeline.committed == offset

    wait_for(f"the release of offset {offset}", is_there)


def outlast_the_delay(app):
    """Enough for a release, if nothing else stood in its way."""
    time.sleep(DELAY)
    assert app.heartbeat() == Error.NONE
    time.sleep(DELAY)


def test_a_commit_is_released_by_a_heartbeat_after_the_delay(lab, pipeline):
    _, app = start(lab, pipeline, "delay", BRIEF)
    app.copy()

    assert app.commit(metadata="note") == Error.NONE
    time.sleep(2 * DELAY)
    assert pipeline.cluster.committed(pipeline.group, pipeline.input) == 0

    beat_until_committed(app, COUNT)
    committed = old_api.fetch_offset(app.coordinator, 1, pipeline.group, pipeline.input)
    assert committed == (COUNT, "note", Error.NONE)


@pytest.mark.parametrize(
    ("names_outputs", "own_id"),
    [
        (True, False),
        pytest.param(False, False, marks=pytest.mark.long),
        pytest.param(True, True, marks=pytest.mark.long),
    ],
)
def test_a_release_waits_for_open_writes(lab, cluster, pipeline, names_outputs, own_id):
    unnamed = {} if names_outputs else {"outputs": None, "producer_client_id": None}
    _, app = start(lab, pipeline, "delay", BRIEF, **unnamed)

    with cluster.relay.stall_requests(pipeline.output, Api.PRODUCE):
        stamp = {"producer_id": 7, "epoch": 0, "sequence": 0} if own_id else {}
        api.send_produce(app.producer, pipeline.output, Batch(app.poll(), **stamp))
        cluster.relay.wait_for_fault(Fault.STALL_REQUESTS, pipeline.output)
        assert app.commit() == Error.NONE
        outlast_the_delay(app)
        assert pipeline.committed == 0

    beat_until_committed(app, COUNT)


@pytest.mark.long
def test_an_abandoned_write_forces_a_rewind(lab, cluster, pipeline):
    limits = {"request.timeout": "1s", "answer.timeout": "1s", "delivery.timeout": "1s"}
    proxy, app = start(lab, pipeline, "delay", BRIEF, {"proxy": limits})

    with cluster.relay.stall_requests(pipeline.output, Api.PRODUCE):
        assert app.write(app.poll()).error != Error.NONE
        assert app.commit() == Error.NONE
        wait_for("error 22", lambda: app.heartbeat() == Error.ILLEGAL_GENERATION)

    assert "a write was abandoned" in proxy.log
    app.join()
    assert len(app.copy()) == COUNT
    assert app.commit() == Error.NONE
    beat_until_committed(app, COUNT)


def rebalance(proxy, app):
    app.join(rejoin=True)


def leave(proxy, app):
    app.leave()
    app.join()


def drain(proxy, app):
    proxy.restart()
    app.connect()


def crash(proxy, app):
    proxy.kill()
    drain(proxy, app)


@pytest.mark.parametrize(
    "event", [rebalance, leave, crash, pytest.param(drain, marks=pytest.mark.long)]
)
def test_what_is_held_is_dropped(lab, pipeline, event):
    """Without the event, this heartbeat would release it. A later commit is released as ever."""
    proxy, app = start(lab, pipeline, "delay", BRIEF)
    app.poll()
    assert app.commit() == Error.NONE

    event(proxy, app)

    outlast_the_delay(app)
    assert pipeline.cluster.committed(pipeline.group, pipeline.input) == 0
    pipeline.feed(1)
    app.copy()
    assert app.commit() == Error.NONE
    beat_until_committed(app, COUNT + 1)


@pytest.mark.parametrize("event", [rebalance, leave])
def test_a_trace_releases_what_is_done_before_the_member_goes(lab, pipeline, event):
    proxy, app = start(lab, pipeline, "trace", FOREVER)
    records = app.poll()
    assert app.commit() == Error.NONE

    api.check(app.write(records[:4] + records[5:]).error)
    event(proxy, app)

    assert app.position == 4


def test_a_trace_needs_each_output_and_the_apps_own_commit(lab, cluster, pipeline):
    audit = cluster.create_topic("audit")
    _, app = start(lab, pipeline, "trace", FOREVER, outputs=f"{pipeline.output}, {audit}")
    records = app.copy()
    api.check(api.produce(app.producer, audit, Batch(records[:7])).error)

    for asked, released in ((3, 3), (COUNT, 7)):
        app.position = asked
        assert app.commit() == Error.NONE
        beat_until_committed(app, released)


def test_a_trace_waits_for_the_delay_after_a_crash_of_the_proxy(lab, pipeline):
    """The app may hold inputs that the new process has not seen, and outputs could be theirs."""
    proxy, app = start(lab, pipeline, "trace", FOREVER)
    app.copy()
    assert app.commit() == Error.NONE
    beat_until_committed(app, COUNT)

    crash(proxy, app)
    assert app.heartbeat() == Error.NONE
    pipeline.feed(COUNT)
    app.copy()
    assert app.commit() == Error.NONE
    app.leave()

    assert pipeline.committed == COUNT


def test_the_first_position_is_committed_before_any_record_is_delivered(lab, pipeline):
    _, app = start(lab, pipeline, "delay", FOREVER)
    app.position = 4

    assert len(app.poll()) == COUNT - 4
    assert pipeline.committed == 4


def read_back(app, connection=None):
    pipeline = app.pipeline
    return old_api.fetch_offset(connection or app.coordinator, 1, pipeline.group, pipeline.input)


def test_only_the_process_that_made_a_held_commit_reads_it_back(lab, pipeline):
    """After a crash, the next process has the same address and client.id."""
    proxy, app = start(lab, pipeline, "delay", FOREVER)
    app.poll()
    assert app.commit(metadata="note") == Error.NONE

    assert read_back(app) == (COUNT, "note", Error.NONE)
    with Connection(api.coordinator(proxy.address, pipeline.group), pipeline.input) as successor:
        assert read_back(app, successor).offset == 0
    app.join(rejoin=True)
    assert app.position == 0


def test_a_seek_back_is_not_held(lab, pipeline):
    _, app = start(lab, pipeline, "delay", FOREVER)
    app.position = 8
    app.poll()
    assert pipeline.committed == 8

    app.position = 3
    assert app.commit() == Error.NONE

    wait_for("the release", lambda: pipeline.committed == 3)


def test_what_is_held_for_a_deleted_topic_does_not_reach_its_successor(lab, cluster, pipeline):
    proxy, app = start(lab, pipeline, "delay", BRIEF)
    app.poll()
    assert app.commit() == Error.NONE

    cluster.recreate_topic(pipeline.input)
    cluster.retry("the offset to go", lambda: cluster.committed(pipeline.group, pipeline.input) < 0)
    pipeline.feed(2)
    app.consumer = api.connect_to_leader(proxy.address, pipeline.input, client_id=pipeline.input)
    app.position = 0
    with app.consumer:
        assert len(app.poll()) == 2
    outlast_the_delay(app)

    assert cluster.committed(pipeline.group, pipeline.input) == 0


@pytest.mark.parametrize("mode", ["transaction", "delay", "trace"])
def test_an_app_whose_writes_match_nothing_gets_a_warning(lab, cluster, pipeline, mode):
    def section(pipeline, **keys):
        return pipeline.holding(mode, BRIEF, **keys) if holds else pipeline.config(**keys)

    def last_event(pipeline):
        (link,) = (g for g in Admin(proxy).status()["gates"] if g["group"] == pipeline.group)
        return link["last_event"] or ""

    holds = mode != "transaction"
    control = Pipeline(cluster, "matched", keyed=True)
    control.feed(COUNT)
    proxy = lab.proxy(watched(section(pipeline, producer_client_id="typo") | section(control)))
    for each in (control, pipeline):
        app = lab.member(proxy.address, each)
        app.join()
        app.copy()
        assert app.commit() == Error.NONE
        beat_until_committed(app, COUNT)

    warning = (
        "no write from its address has matched: "
        f"check outputs = {pipeline.output} and producer.client.id = typo"
    )
    proxy.wait_for_log(f'warning: group "{pipeline.group}".*{warning}')
    assert warning in last_event(pipeline)
    assert proxy.log.count("no write from its address") == 1
    assert "no write" not in last_event(control)


@pytest.mark.parametrize(("mode", "client_id"), [("delay", "adminclient-1"), ("trace", "app")])
def test_what_cannot_be_held_is_refused(lab, cluster, pipeline, mode, client_id):
    proxy, app = start(lab, pipeline, mode, BRIEF)
    app.position = COUNT
    assert app.commit(metadata="." * 4097) == Error.OFFSET_METADATA_TOO_LARGE
    app.leave()

    app.id, app.generation = "", -1
    with Connection(api.coordinator(proxy.address, pipeline.group), client_id) as app.coordinator:
        assert app.commit() == Error.ILLEGAL_GENERATION

    assert "reset offsets on the brokers directly" in proxy.log
    assert ("the app must subscribe" in proxy.log) == (mode == "trace")
    assert cluster.committed(pipeline.group, pipeline.input) == -1


@pytest.mark.long
@pytest.mark.parametrize(
    "client", [name for name, each in ALL_CLIENTS.items() if each.consumer and each.rebalances]
)
def test_each_consumer_has_its_commits_held_and_released(lab, pipeline, client):
    proxy = lab.proxy(pipeline.holding("delay", "2s"))
    consumer = lab.consumer(client, proxy.address, pipeline.input, group=pipeline.group)
    pipeline.wait_until_committed()

    began = time.monotonic()
    pipeline.feed(COUNT)
    pipeline.wait_until_committed()

    assert time.monotonic() - began >= 2
    assert consumer.values == pipeline.inputs
