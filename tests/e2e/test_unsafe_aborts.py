"""commit = transaction aborts no output that the app would not write again."""

import contextlib
import signal
import time

import confluent_kafka
import pytest

from rig import api
from rig.admin import Admin, watched
from rig.api import Error
from rig.pipeline import Outputs, Pipeline
from rig.wait import PATIENCE
from rig.wire import Api

BATCH = 10
# The time that each batch takes. No timer has such intervals.
WORK = (0.07, 0.19, 0.11, 0.29, 0.17)
KEPT = "outputs are committed in place of an abort"
ROUTES = pytest.mark.parametrize("route", ["transaction", "control"])


@pytest.fixture
def pipeline(cluster):
    pipeline = Pipeline(cluster, "unsafe")
    pipeline.feed(20 * BATCH)
    return pipeline


def start_proxy(lab, pipeline, route="transaction"):
    """A control has no [group] section."""
    return lab.proxy(watched(pipeline.config() if route == "transaction" else None))


def start(lab, pipeline, route="transaction", **join):
    proxy = start_proxy(lab, pipeline, route)
    app = lab.member(proxy.address, pipeline)
    app.join(**join)
    return proxy, app, app.poll()


def write(app, records):
    assert app.write(records).error == Error.NONE


def commit(app, offset):
    app.position = offset
    return app.commit()


def visible(pipeline):
    outputs = pipeline.settled_outputs()
    return [record.value for record in outputs.plain + outputs.committed]


@ROUTES
def test_an_asynchronous_commit_under_a_backlog_loses_nothing(lab, pipeline, route):
    """librdkafka finds the offsets of such a commit only after the next consume()."""
    proxy = start_proxy(lab, pipeline, route)
    address = {"bootstrap.servers": str(proxy.address)}
    producer = confluent_kafka.Producer(address | {"client.id": pipeline.output})
    consumer = confluent_kafka.Consumer(
        address
        | {"group.id": pipeline.group, "client.id": pipeline.input}
        | {"enable.auto.commit": False, "auto.offset.reset": "earliest"}
    )
    consumer.subscribe([pipeline.input])

    messages = consumer.consume(BATCH, PATIENCE)
    for turn, work in enumerate((*WORK, 0.3)):
        time.sleep(work)
        for message in messages:
            producer.produce(pipeline.output, message.value())
        assert producer.flush(PATIENCE) == 0
        if turn < len(WORK):
            # In this order the race between the two always goes the bad way.
            messages = consumer.consume(BATCH, PATIENCE)
            consumer.commit(asynchronous=True)
    consumer.close()

    assert sorted(visible(pipeline)) == sorted(pipeline.inputs[: (len(WORK) + 1) * BATCH])


@ROUTES
@pytest.mark.parametrize(
    ("first_ahead", "event"), [(0, "leave"), (len(WORK) - 1, "rebalance"), (0, "drain")]
)
def test_commits_that_follow_a_flush_and_are_ahead_lose_nothing(
    lab, pipeline, route, first_ahead, event
):
    proxy, app, records = start(lab, pipeline, route)
    drains = event == "drain" and route == "transaction"
    end = (len(WORK) + 1) * BATCH

    for turn, work in enumerate(WORK):
        time.sleep(work)
        write(app, records[turn * BATCH : (turn + 1) * BATCH])
        if drains and turn == len(WORK) - 1:
            proxy.send_signal(signal.SIGTERM)
            time.sleep(0.05)
        assert commit(app, (turn + 1 + (turn >= first_ahead)) * BATCH) == Error.NONE
    time.sleep(0.3)
    write(app, records[end - BATCH : end])
    if event == "leave":
        app.leave()
    elif drains:
        assert app.heartbeat() == Error.ILLEGAL_GENERATION
        # The drain ends with this rejoin, and closes the connection.
        with contextlib.suppress(ConnectionError):
            app.join()
    else:
        app.join(rejoin=True)

    assert visible(pipeline) == pipeline.inputs[:end]
    assert pipeline.committed == end
    assert (KEPT in proxy.log) == (route == "transaction")
    if drains:
        assert proxy.wait() == 0
    else:
        assert Admin(proxy).degraded() == ({"abort_unsafe"} if route == "transaction" else set())


@pytest.mark.parametrize("outage", [True, False], ids=["outage", "control"])
def test_silence_during_an_outage_is_no_crash(lab, cluster, pipeline, outage):
    """The control is silent while the coordinator responds, and so has crashed."""
    proxy, app, records = start(lab, pipeline, session_timeout_ms=3000)
    assert commit(app, BATCH) == Error.NONE

    # The silence begins at the commit, so the outage must not wait for a write that may be slow.
    with cluster.relay.stall_requests(None if outage else "nobody", Api.OFFSET_FETCH):
        write(app, outputs := records[:BATCH])
        proxy.wait_for_log("silent for its session timeout")

    expected = Outputs(committed=outputs) if outage else Outputs(aborted=outputs)
    assert pipeline.settled_outputs() == expected
    assert Admin(proxy).degraded() == ({"abort_unsafe"} if outage else set())


@ROUTES
def test_a_commit_for_a_deleted_topic_fails_at_once(lab, cluster, pipeline, route):
    proxy, app, records = start(lab, pipeline, route)
    write(app, records)

    cluster.delete_topic(pipeline.input)
    cluster.retry(
        "the topic to go",
        lambda: (
            not api.metadata(cluster.coordinator(pipeline.group).direct, pipeline.input).topics[
                pipeline.input
            ]
        ),
    )
    assert app.commit() == Error.UNKNOWN_TOPIC_OR_PARTITION
    cluster.create_topic(name=pipeline.input)

    assert visible(pipeline) == pipeline.inputs
    assert pipeline.committed == 0
    assert Admin(proxy).degraded() == ({"abort_unsafe"} if route == "transaction" else set())


@pytest.mark.parametrize("seeks", [True, False], ids=["seek", "control"])
def test_outputs_of_a_seek_back_are_not_aborted(lab, pipeline, seeks):
    """After the crash the app resumes at its committed offset, and would not write them again."""
    proxy = start_proxy(lab, pipeline)
    app = lab.member(proxy.address, pipeline)
    app.join()
    app.position = 10 * BATCH
    write(app, app.poll()[:BATCH])
    assert commit(app, 11 * BATCH) == Error.NONE

    app.position = 0 if seeks else 11 * BATCH
    write(app, records := app.poll()[:BATCH])
    proxy.kill()
    proxy.start()
    app.connect()
    assert app.heartbeat() == Error.ILLEGAL_GENERATION

    outputs = pipeline.settled_outputs()
    assert (outputs.plain, outputs.aborted) == ((records, []) if seeks else ([], records))


@pytest.mark.parametrize("fate", ["trimmed", "recreated", "control"])
def test_outputs_whose_inputs_are_gone_are_not_aborted(lab, cluster, pipeline, fate):
    proxy, app, records = start(lab, pipeline)
    write(app, records)

    if fate == "recreated":
        cluster.recreate_topic(pipeline.input)
        cluster.retry(
            "the offset to go", lambda: cluster.committed(pipeline.group, pipeline.input) < 0
        )
    elif fate == "trimmed":
        with api.connect_to_leader(cluster.direct, pipeline.input) as leader:
            api.delete_records(leader, pipeline.input, before=1)
    app.leave()

    is_gone = fate != "control"
    expected = Outputs(committed=records) if is_gone else Outputs(aborted=records)
    assert pipeline.settled_outputs() == expected
    assert ("their inputs cannot be read again" in proxy.log) == is_gone
    assert Admin(proxy).degraded() == ({"abort_unsafe"} if is_gone else set())
