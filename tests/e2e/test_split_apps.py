"""commit = transaction loses no output of an app that is split between two instances."""

import contextlib

import confluent_kafka
import pytest

from rig.admin import Admin, watched
from rig.api import Error
from rig.failover import Pair
from rig.pipeline import Outcome, Outputs, Pipeline
from rig.wait import PATIENCE, wait_for

COUNT = 10
CURE = "through one instance"
# An abort at the end of the transaction's time must come within the test's patience.
BRIEF = {"transaction_timeout": "20s"}


def copy_with_new_consumer(bootstrap, producer, pipeline):
    """Polls, writes, flushes and commits up to the end of the inputs, and closes the consumer."""
    consumer = confluent_kafka.Consumer(
        {
            "bootstrap.servers": str(bootstrap),
            "client.id": pipeline.input,
            "group.id": pipeline.group,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "fetch.wait.max.ms": 100,
        }
    )
    errors = []

    def copy_some():
        records = consumer.consume(100, 0.1)
        for record in records:
            producer.produce(
                pipeline.output, record.value(), on_delivery=lambda error, _: errors.append(error)
            )
        assert producer.flush(PATIENCE) == 0
        assert not any(errors)
        if records:
            consumer.commit(asynchronous=False)
        return records and records[-1].offset() + 1 == len(pipeline.inputs)

    with contextlib.closing(consumer):
        consumer.subscribe([pipeline.input])
        wait_for("the last input", copy_some)


@pytest.mark.parametrize("second", ["the same instance", "another", "another without the group"])
def test_a_consumer_moves_and_its_producer_stays(lab, cluster, measured, second):
    pipeline = Pipeline(cluster, "moving")
    home = target = lab.proxy(watched(pipeline.config(**BRIEF)))
    if second != "the same instance":
        target = lab.proxy(pipeline.config(**BRIEF) if second == "another" else None)
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": str(home.address), "client.id": pipeline.output}
    )

    for proxy, count in ((home, 1000), (target, 2000)):
        pipeline.feed(count)
        copy_with_new_consumer(proxy.address, producer, pipeline)

    measured(second, outcome := pipeline.outcome())
    assert outcome.is_exactly_once
    assert len(pipeline.outputs().plain) == (0 if target is home else 2000)
    assert Admin(home).degraded() == (set() if target is home else {"link_broken"})


@pytest.mark.parametrize(
    "moves",
    [
        pytest.param("nothing", marks=pytest.mark.long),
        "commits and fetches",
        pytest.param("commits", marks=pytest.mark.long),
    ],
)
def test_a_broker_restart_splits_an_app_between_active_and_backup(lab, cluster, measured, moves):
    """The app starts on the backup. Only its connections to the restarted broker are made anew."""
    pipeline = Pipeline(cluster, "pair")
    restarted = cluster.coordinator(pipeline.group)
    stable = next(broker for broker in cluster.running_brokers if broker is not restarted)
    source = stable if moves == "commits" else restarted
    pipeline.input = cluster.create_topic("pair-in", replicas=leading(cluster, source, stable))
    pipeline.output = cluster.create_topic("pair-out", replicas=leading(cluster, stable, source))

    with Pair(lab, pipeline.config(commit_delay="1s", **BRIEF)) as pair:
        copier = lab.copier("librdkafka", pair.address, pipeline, {"session.timeout.ms": 15_000})
        pipeline.feed(1000)
        pipeline.wait_until_committed()
        if moves != "nothing":
            pair.active.start()
        restarted.stop()
        if moves != "nothing":
            wait_for("the member to move", lambda: Admin(pair.active).status()["gates"])
        cluster.retry("a new leader", lambda: cluster.leader(pipeline.input) is not restarted)
        cluster.retry("the inputs to be written", lambda: pipeline.feed(4000) or True)
        cluster.start()
        measured(moves, outcome := pipeline.outcome())
        copier.kill()

    assert outcome.lost == 0
    if moves == "nothing":
        assert outcome.is_exactly_once
        assert not pipeline.outputs().plain
    else:
        assert pipeline.outputs().plain
        assert CURE in pair.backup.log or "its consumer must subscribe" in pair.backup.log
        assert Admin(pair.backup).degraded() & {"link_broken", "link_fenced"}
    if moves == "commits":
        assert "link_split" in Admin(pair.active).degraded()


def leading(cluster, leader, last):
    """Replicas in an order that makes one the leader, and another the last to take over."""
    return sorted(cluster.brokers, key=lambda each: (each != leader.id, each == last.id))


@pytest.fixture
def pipeline(cluster):
    pipeline = Pipeline(cluster, "split", keyed=True)
    pipeline.feed(COUNT)
    return pipeline


def move_consumer(lab, app, proxy):
    """The same member on new connections, with the old connection for its outputs."""
    moved = lab.member(proxy.address, app.pipeline)
    moved.id, moved.generation, moved.position = app.id, app.generation, app.position
    moved.producer = app.producer
    return moved


@pytest.mark.parametrize("with_ids", [False, True])
def test_the_instance_with_the_consumer_fences_the_other(lab, pipeline, with_ids):
    """With IDs, the replay must not be absorbed by the records that the fence has aborted."""
    ids = {f"topic {pipeline.output}": {"message.id": "key"}} if with_ids else {}
    first, second = (lab.proxy(watched(pipeline.config(**BRIEF) | ids)) for _ in range(2))
    app = lab.member(first.address, pipeline)
    app.join()
    records = app.copy()

    moved = move_consumer(lab, app, second)
    assert moved.commit() == Error.ILLEGAL_GENERATION
    moved.join()
    assert moved.copy() == records
    assert moved.commit() == Error.NONE

    assert pipeline.settled_outputs() == Outputs(plain=records, aborted=records)
    assert Admin(first).degraded() == {"link_fenced"}
    assert CURE in first.log

    # A member that joins through the first instance gives it the ID back.
    moved.leave()
    pipeline.feed(COUNT)
    app.join()
    later = app.copy()
    assert app.commit() == Error.NONE
    assert pipeline.settled_outputs().committed == later
    assert Admin(first).degraded() == set()


@pytest.mark.parametrize("commits", [True, False], ids=["committed", "control"])
def test_a_silent_member_may_have_committed_by_another_route(lab, cluster, pipeline, commits):
    first, second = lab.proxy(watched(pipeline.config())), lab.proxy()
    app = lab.member(first.address, pipeline)
    app.join(session_timeout_ms=6000)
    records = wait_for("records", lambda: app.heartbeat() == Error.NONE and app.fetch())
    assert app.write(records).error == Error.NONE
    assert app.heartbeat() == Error.NONE

    moved = move_consumer(lab, app, second)
    if commits:
        assert moved.commit() == Error.NONE
    # The coordinator would keep the member, so only the first instance can take it out.
    wait_for("the member to be out", lambda: moved.heartbeat() == Error.UNKNOWN_MEMBER_ID)

    fate = Outputs(committed=records) if commits else Outputs(aborted=records)
    assert pipeline.settled_outputs() == fate
    wait_for("the status", lambda: ("abort_unsafe" in Admin(first).degraded()) == commits)


def test_instances_that_keep_fencing_each_other_fall_back(lab, cluster, measured):
    """Two members have one source address, as behind a NAT, and each has its own instance."""
    pipeline = Pipeline(cluster, "contested", partitions=2)
    proxies = [lab.proxy(watched(pipeline.config(commit_delay="1s"))) for _ in range(2)]
    copiers = [lab.copier("librdkafka", proxy.address, pipeline) for proxy in proxies]

    def has_fallen_back():
        pipeline.feed(2)
        return any("link_contested" in Admin(proxy).degraded() for proxy in proxies)

    copiers[0].wait_for("the fallback", has_fallen_back)
    pipeline.feed(1000)

    measured("contested", outcome := pipeline.outcome())
    assert outcome.lost == 0
    assert any("send each source address to one instance" in proxy.log for proxy in proxies)


def test_a_transaction_that_an_earlier_release_left_open_is_aborted(lab, cluster, pipeline):
    proxy = lab.proxy(pipeline.config(), start=False)
    proxy.state_dir.mkdir()
    (proxy.state_dir / "instance").write_text("oncegate instance, format 1: 0123456789abcdef\n")
    earlier = confluent_kafka.Producer(
        {
            "bootstrap.servers": str(cluster.direct),
            "transactional.id": f"oncegate-0123456789abcdef-{pipeline.group}-127.0.0.1",
            "transaction.timeout.ms": 600_000,
        }
    )
    earlier.init_transactions(PATIENCE)
    earlier.begin_transaction()
    earlier.produce(pipeline.output, pipeline.inputs[0])
    assert earlier.flush(PATIENCE) == 0
    assert len(pipeline.outputs().open) == 1

    proxy.start()
    app = lab.member(proxy.address, pipeline)
    app.join()
    app.copy()
    assert app.commit() == Error.NONE

    assert pipeline.outcome() == Outcome(COUNT, lost=0, duplicated=0, aborted=1)
