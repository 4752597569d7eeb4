"""Held commits for group.protocol=consumer, and for partitions that are assigned by hand."""

import contextlib
import time

import confluent_kafka
import pytest

from rig import api, old_api
from rig.api import Error
from rig.pipeline import Pipeline
from rig.records import Batch, Record
from rig.relay import Fault
from rig.wait import wait_for
from rig.wire import Api

COUNT = 10
DELAY = 0.3
BRIEF, FOREVER = f"{DELAY * 1000:.0f}ms", "1h"


def test_java_loses_nothing_that_it_has_committed_ahead(lab, cluster, measured):
    """The app commits each batch before it copies it, and is killed in between."""
    ways = {"kip-848": ({"group.protocol": "consumer"}, {}), "by-hand": ({}, {"assigns": 0})}
    cases = [("kip-848", mode) for mode in ("direct", "delay", "trace")]
    cases += [("by-hand", mode) for mode in ("direct", "delay")]
    pipelines = {case: Pipeline(cluster, "-".join(case), keyed=True) for case in cases}
    config = {}
    for (_, mode), pipeline in pipelines.items():
        if mode != "direct":
            config |= pipeline.holding(mode, "3s" if mode == "delay" else FOREVER)
    proxy = lab.proxy(config)
    copiers = {}
    for (way, mode), pipeline in pipelines.items():
        settings, options = ways[way]
        route = cluster.relayed if mode == "direct" else proxy.address
        pipeline.feed(COUNT)
        options = {**options, "commits-ahead": True}
        copiers[way, mode] = lab.copier("java", route, pipeline, settings, **options)

    for copier in copiers.values():
        copier.wait_for("its first batch", lambda c=copier: c.records["committed"] == COUNT)
        copier.pipeline.wait_until_committed()
        copier.pause_after("polled")
        copier.pipeline.feed(COUNT)
        copier.wait_for("its second batch", lambda c=copier: c.records["polled"] == 2 * COUNT)
        copier.restart()

    for (way, mode), pipeline in pipelines.items():
        outcome = pipeline.outcome()
        measured(f"{way}, {mode}", outcome)
        assert outcome.lost == (COUNT if mode == "direct" else 0), (way, mode)


# --- group.protocol=consumer ---


class Reader:
    """A librdkafka consumer that commits only when it is told to."""

    def __init__(self, lab, address, pipeline, topic=None, **more):
        settings = {
            "bootstrap.servers": str(address),
            "group.id": pipeline.group,
            "group.protocol": "consumer",
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "fetch.wait.max.ms": 50,
        }
        settings |= {key.replace("_", "."): value for key, value in more.items()}
        self.consumer = lab.keep(contextlib.closing(confluent_kafka.Consumer(settings)))
        self.consumer.subscribe([topic or pipeline.input])
        self.records = []

    def poll(self):
        """Returns how many records it has had."""
        self.records += [each for each in self.consumer.consume(100, 0.05) if not each.error()]
        return len(self.records)

    def read_and_commit(self, total):
        wait_for(f"{total} records", lambda: self.poll() >= total)
        self.consumer.commit(asynchronous=False)


@contextlib.contextmanager
def open_write(proxy, pipeline):
    """No commit is released within the block."""
    relay, topic = pipeline.cluster.relay, pipeline.output
    connection = api.connect_to_leader(proxy.address, topic, client_id=topic)
    with connection, relay.stall_requests(topic, Api.PRODUCE):
        api.send_produce(connection, topic, Batch([Record(b"stalled")]))
        relay.wait_for_fault(Fault.STALL_REQUESTS, topic)
        yield


def test_a_held_commit_outlives_an_epoch_and_ends_with_its_partition(lab, cluster):
    pipeline = Pipeline(cluster, "epochs", partitions=2)
    pipeline.feed(2 * COUNT)
    proxy = lab.proxy(pipeline.holding("delay", BRIEF))
    pattern = f"^{pipeline.input}.*"
    first = Reader(lab, proxy.address, pipeline, pattern, client_id="first")

    with open_write(proxy, pipeline):
        first.read_and_commit(2 * COUNT)
        second = Reader(lab, proxy.address, pipeline, pattern, client_id="second")
        wait_for("the moved partition's records", lambda: first.poll() and second.poll() == COUNT)

    moved = second.records[0].partition()
    wait_for("the release", lambda: pipeline.committed >= COUNT)
    assert cluster.committed(pipeline.group, pipeline.input, 1 - moved) == COUNT
    assert cluster.committed(pipeline.group, pipeline.input, moved) == 0
    assert first.poll() == 2 * COUNT
    second.read_and_commit(COUNT)
    pipeline.wait_until_committed()


@pytest.mark.parametrize(("on_leave", "resumes_at"), [("false", 0), ("true", COUNT)])
def test_a_static_member_that_restarts_resumes_from_what_is_released(
    lab, cluster, on_leave, resumes_at
):
    pipeline = Pipeline(cluster, "static")
    pipeline.feed(COUNT)
    proxy = lab.proxy(pipeline.holding("delay", FOREVER, commit_on_leave=on_leave))
    first = Reader(lab, proxy.address, pipeline, group_instance_id="one")
    first.read_and_commit(COUNT)
    first.consumer.close()

    pipeline.feed(1)
    second = Reader(lab, proxy.address, pipeline, group_instance_id="one")

    wait_for("records", second.poll)
    assert second.records[0].offset() == resumes_at


def test_a_member_goes_on_after_a_crash_of_the_proxy(lab, cluster):
    pipeline = Pipeline(cluster, "crash")
    pipeline.feed(COUNT)
    proxy = lab.proxy(pipeline.holding("delay", BRIEF))
    reader = Reader(lab, proxy.address, pipeline, reconnect_backoff_max_ms=200)
    reader.read_and_commit(COUNT)
    pipeline.wait_until_committed()

    proxy.kill()
    proxy.start()

    def is_released():
        with contextlib.suppress(confluent_kafka.KafkaException):
            pipeline.feed(1)
            reader.read_and_commit(len(pipeline.inputs))
        return pipeline.committed > COUNT

    wait_for("a release by the new process", is_released)


def test_an_abandoned_write_makes_a_member_read_its_inputs_again(lab, cluster):
    pipeline = Pipeline(cluster, "abandoned")
    pipeline.feed(COUNT)
    limits = {"request.timeout": "1s", "answer.timeout": "2s", "delivery.timeout": "3s"}
    proxy = lab.proxy({"proxy": limits} | pipeline.holding("delay", BRIEF))
    reader = Reader(lab, proxy.address, pipeline)
    wait_for("the records", lambda: reader.poll() == COUNT)

    with open_write(proxy, pipeline):
        reader.read_and_commit(COUNT)
        wait_for("the rewind", lambda: reader.poll() == 2 * COUNT)

    assert "a write was abandoned" in proxy.log
    assert pipeline.committed == 0
    reader.read_and_commit(2 * COUNT)
    pipeline.wait_until_committed()


# --- Partitions that are assigned by hand ---


def resume(app):
    """As a new process does. Returns the committed offset."""
    app.connect()
    pipeline = app.pipeline
    offset = old_api.fetch_offset(app.coordinator, 1, pipeline.group, pipeline.input).offset
    app.position = max(offset, 0)
    return offset


@pytest.fixture
def by_hand(lab, cluster):
    pipeline = Pipeline(cluster, "by-hand")
    pipeline.feed(COUNT)
    app = lab.member(lab.proxy(pipeline.holding("delay", BRIEF)).address, pipeline)
    assert resume(app) == -1
    return app


def test_a_new_process_does_not_release_what_the_last_one_has_committed(by_hand):
    app, pipeline = by_hand, by_hand.pipeline
    app.poll()
    assert app.commit() == Error.NONE
    wait_for("the first position", lambda: resume(app) == 0)
    time.sleep(2 * DELAY)

    assert len(app.poll()) == COUNT
    app.fetch()
    time.sleep(DELAY)
    assert pipeline.committed == 0

    assert app.commit() == Error.NONE
    wait_for("a release by a Fetch", lambda: app.fetch() or pipeline.committed == COUNT)


def test_the_first_position_is_committed_only_for_a_client_that_commits(by_hand, cluster):
    app, pipeline = by_hand, by_hand.pipeline
    app.position = 4
    app.poll()
    app.fetch()
    assert cluster.committed(pipeline.group, pipeline.input) == -1

    assert app.commit() == Error.NONE

    wait_for("the first position", lambda: pipeline.committed)
    assert pipeline.committed == 4


def test_a_first_position_that_was_not_seen_is_the_start_of_the_log(lab, cluster):
    """The app chooses its own offset, and so never asks for the group's."""
    pipeline = Pipeline(cluster, "unseen")
    pipeline.feed(COUNT)
    app = lab.member(lab.proxy(pipeline.holding("delay", "1h")).address, pipeline)
    app.connect()
    with api.connect_to_leader(cluster.direct, pipeline.input) as leader:
        api.delete_records(leader, pipeline.input, before=2)
    app.position = 4
    app.fetch()

    assert app.commit() == Error.NONE

    wait_for("the first position", lambda: (app.fetch(), pipeline.committed)[1])
    assert pipeline.committed == 2


def test_another_reader_does_not_release_what_a_dead_process_has_committed(by_hand):
    """It has the same address and client.id, and is further ahead."""
    app, pipeline = by_hand, by_hand.pipeline
    app.poll()
    assert app.commit() == Error.NONE
    app.connect()

    time.sleep(2 * DELAY)
    app.fetch()
    time.sleep(DELAY)

    assert pipeline.committed == 0


@pytest.mark.parametrize("ran_before", [False, True])
def test_a_write_that_was_abandoned_before_a_process_began_does_not_block_it(
    lab, cluster, ran_before
):
    pipeline = Pipeline(cluster, "before")
    pipeline.feed(COUNT)
    tool = lab.member(lab.proxy().address, pipeline)
    resume(tool)
    assert tool.commit() == Error.NONE
    limits = {"request.timeout": "1s", "answer.timeout": "2s", "delivery.timeout": "3s"}
    proxy = lab.proxy({"proxy": limits} | pipeline.holding("delay", BRIEF))
    app = lab.member(proxy.address, pipeline)

    def copy_all():
        app.fetch()
        assert app.commit() == Error.NONE
        return pipeline.committed == len(pipeline.inputs)

    if ran_before:
        resume(app)
        app.poll()
        wait_for("a release", copy_all)
    with open_write(proxy, pipeline):
        proxy.wait_for_log("abandoned a write")
    pipeline.feed(COUNT)
    resume(app)
    app.poll()

    wait_for("a release", copy_all)
