"""A client's home dies, is cut off, or hands its shards on."""

import contextlib
import time
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest

from rig import api
from rig.admin import Admin
from rig.checker import judge
from rig.copier import paused
from rig.fleet import SHARDS, Fleet, begin_drain, fleet_status
from rig.pipeline import Pipeline
from rig.producer import Workload
from rig.proxy import Proxy
from rig.pulse import Pulse, longest_pause
from rig.records import Record, fine_timestamp
from rig.relay import Fault
from rig.visitor import Visitor
from rig.wait import wait_for
from rig.wire import Api, Connection

SESSION_TIMEOUT = 6
BRISK = {"fleet": {"session.timeout": "3s"}}
TOPICS = {
    "topic content-*": {"retry.match": "content"},
    "topic stamped-*": {"message.id.stamp": "message-id"},
}
long = pytest.mark.long


# --- Stories. The home goes away where each yields, so that one takeover serves them all. ---


def an_open_write_is_retried(app):
    relay = app.fleet.lab.cluster.relay
    with app.open() as connection:
        app.write(connection, app.events[0])
        with relay.stall_answers(app.topic, Api.PRODUCE):
            app.send(connection, *app.events[1:3])
            relay.wait_for_fault(Fault.STALL_ANSWERS, app.topic)
            yield
    assert app.run_process(*app.events[1:]) == [1, 2, 3]

    log = app.fleet.lab.log(app.topic)
    first, *_, last = log.batches
    assert log.values == [event.value for event in app.events]
    assert first.producer_id == last.producer_id
    assert first.epoch < last.epoch
    assert not log.sequence_breaks()


def an_answer_is_lost(app):
    with app.open() as connection:
        app.write(connection, *app.events[:3])
        yield
    assert app.run_process(*app.events[1:]) == [1, 2, 3]


def stamped_records_are_retried(app):
    yield from an_answer_is_lost(app)
    stamps = {record.headers for record in app.fleet.lab.log(app.topic).records}
    assert len(stamps - {()}) == app.stored == len(app.events)


def a_retry_has_a_new_timestamp(app):
    with app.open() as connection:
        app.write(connection, *app.events[:2])
        yield
    app.run_process(replace(app.events[1], timestamp=fine_timestamp()))
    assert app.stored == (2 if app.topic.startswith("content") else 3)


def wait_for_claim(app, ending):
    """A claim ends with the timestamp up to which no retry is due, and a flag for a pool."""
    claims = partial(app.fleet.lab.log, app.fleet.topic)
    wait_for("the claim", lambda: any(value.endswith(ending) for value in claims().values))


def a_finished_job_runs_again(app):
    app.run_process(*app.events)
    wait_for_claim(app, app.events[-1].timestamp.to_bytes(8) + b"\0")
    yield
    app.run_process(*app.events)
    assert app.stored == (1 if app.topic.startswith("content") else 2) * len(app.events)


def a_pool_sends_a_twin(app):
    for number in range(5):
        app.run_process(Record(b"process %d" % number))
    app.run_process(*app.events)
    wait_for_claim(app, b"\1")
    yield
    app.run_process(app.events[-1])
    assert app.stored == 5 + len(app.events) + 1


ANY_MOVE = [
    (a_finished_job_runs_again, "app"),
    (a_finished_job_runs_again, "content"),
    (a_pool_sends_a_twin, "app"),
]
TAKEOVER = [
    (an_open_write_is_retried, "app"),
    (an_answer_is_lost, "app"),
    (stamped_records_are_retried, "stamped"),
    (a_retry_has_a_new_timestamp, "app"),
    (a_retry_has_a_new_timestamp, "content"),
]


@contextlib.contextmanager
def stories_around(fleet, home, stories):
    source, begun = fleet.source_at(home), []
    for story, prefix in stories:
        app = Visitor(fleet, source, prefix)
        app.entry = fleet.others(home)[0]
        begun.append(story(app))
        next(begun[-1])
    yield
    for story in begun:
        assert next(story, "over") == "over"


def test_the_home_is_killed_with_its_disk(lab):
    with Fleet(lab, TOPICS | BRISK) as fleet:
        home = fleet.running[0]
        address = fleet_status(home)["member"]

        with stories_around(fleet, home, ANY_MOVE + TAKEOVER):
            home.destroy()
            fleet.settle()

        takeovers = [each for i in fleet.running for each in fleet_status(i)["takeovers"]]
        lost = {each["shard"] for each in takeovers if not each["planned"]}
        assert {each["from"] for each in takeovers if not each["planned"]} == {address}
        assert len(lost) == fleet.total("fleet_takeovers_total", kind="unplanned") == SHARDS // 3
        assert any(address in Admin(each).tables() for each in fleet.running)
        assert fleet.total("fleet_recovered_records_total") > 0
        assert not any(Admin(each).degraded() for each in fleet.running)
        assert not any(each.state_dir.exists() for each in fleet.instances)


@pytest.mark.parametrize("joined", [True, False], ids=["fleet", "control"])
def test_a_lone_instance_is_killed_with_its_disk(lab, joined):
    with Fleet(lab, BRISK if joined else None, size=1, joined=joined) as fleet:
        app = Visitor(fleet, "192.0.2.1")

        with app.open() as connection:
            app.write(connection, *app.events)
            app.entry.destroy()
        fleet.start()

        assert app.run_process(*app.events[2:]) == ([2, 3] if joined else [4, 5])


@pytest.mark.parametrize("frozen", [False, pytest.param(True, marks=long)], ids=["cut", "frozen"])
def test_the_late_batch_of_a_home_that_was_cut_off_from_kafka_is_fenced(lab, cluster, frozen):
    with Fleet(lab, BRISK, size=2) as fleet:
        home, other = fleet.running
        app = Visitor(fleet, fleet.source_at(home))
        app.entry = home

        with app.open() as connection:
            app.write(connection, app.events[0])
            with fleet.cut_off_from_kafka(home):
                app.send(connection, app.events[1])
                wait_for("the batch", lambda: cluster.relay.requests(Api.PRODUCE, app.topic) == 2)
                with home.frozen() if frozen else contextlib.nullcontext():
                    fleet.wait_until_without(home)
                    app.entry = other
                    assert app.run_process(*app.events[1:]) == [1, 2, 3]
                wait_for("its status to say so", lambda: fleet_status(home)["trouble"])
            with contextlib.suppress(ConnectionError):
                assert api.receive_produced(connection).error != 0
        fleet.settle()

        app.entry = home
        assert app.run_process(Record(b"afterwards")) == [4]
        assert not lab.log(app.topic).sequence_breaks()


@long
def test_an_instance_that_cannot_reach_the_home_serves_the_client_itself_in_the_end(lab):
    with Fleet(lab, BRISK, size=2) as fleet:
        home, other = fleet.running
        app = Visitor(fleet, fleet.source_at(home))

        with Pulse(partial(fleet.connect, other, app.source, app.topic), app.topic, "p") as pulse:
            pulse.wait_for_beat()
            assert fleet.writers_of(app.topic) == [home]
            with fleet.cut_off_from_each_other():
                wait_for("the reason", lambda: "peer_unreachable" in Admin(other).degraded())
                assert not all(each["reachable"] for each in fleet_status(other)["members"])
                pulse.wait_for_beat()
                assert other in fleet.writers_of(app.topic)
            wait_for("the home to be reached", lambda: fleet.home_of(app.source) is home)
            pulse.wait_for_beat()

        assert pulse.errors
        assert set(pulse.acknowledged) <= set(lab.log(app.topic).values)


# --- Planned moves ---


def pulses_through(stack, fleet, entry, topic):
    """Enough addresses that each instance is the home of some."""
    sources = [fleet.source_at(home) for home in fleet.running for _ in range(2)]
    return [
        stack.enter_context(Pulse(partial(fleet.connect, entry, source, topic), topic, source))
        for source in sources
    ]


def test_clients_without_retries_see_no_error_in_a_drain_or_when_an_instance_is_added(
    lab, cluster, measured
):
    topic, workload = (
        cluster.create_topic(),
        Workload(count=100_000, rate=100, interval=0.1, retries=0),
    )
    with Fleet(lab) as fleet, contextlib.ExitStack() as stack:
        home = fleet.home_of(fleet.address.host)
        entry = fleet.others(home)[0]
        stack.enter_context(fleet.balancer.only(entry.listen.host))
        pulses = pulses_through(stack, fleet, entry, topic)
        producers = [lab.producer(c, fleet.address, workload) for c in ("librdkafka", "sarama")]

        def wait_for_writes():
            for pulse in pulses:
                pulse.wait_for_beat()
            for producer in producers:
                producer.wait_for_reports(producer.reported + 30)

        wait_for_writes()
        home.stop()
        wait_for_writes()
        fleet.start(newcomer := fleet.new_instance())
        wait_for_writes()

        assert fleet.total("fleet_takeovers_total", kind="unplanned") == 0
        assert Admin(newcomer).metrics()("fleet_takeovers_total", kind="planned") == SHARDS // 3
        for producer in producers:
            producer.kill()
    assert [pulse.errors for pulse in pulses] == [[]] * len(pulses)
    assert Counter(lab.log(topic).values) == Counter(v for p in pulses for v in p.acknowledged)
    for producer in producers:
        verdict = judge(lab.log(producer.topic), producer)
        measured(producer.client.name, verdict)
        assert verdict.is_exactly_once, verdict
        assert not producer.failed


def test_a_drain_is_not_ready_first_and_answers_its_open_writes_before_its_shards_move(
    lab, cluster
):
    with Fleet(lab, TOPICS, size=2) as fleet:
        home, other = fleet.running
        app = Visitor(fleet, fleet.source_at(home))
        app.entry = other

        with stories_around(fleet, home, ANY_MOVE), app.open() as connection:
            app.write(connection, app.events[0])
            with cluster.relay.stall_requests(app.topic, Api.PRODUCE):
                app.send(connection, app.events[1])
                cluster.relay.wait_for_fault(Fault.STALL_REQUESTS, app.topic)
                begin_drain(home)
                assert Admin(home).get("/readyz").status == 503
                wait_for("NOLB", lambda: fleet.balancer.states()[home.listen.host] == "NOLB")
                wait_for("a move", lambda: fleet_status(other)["moving"])
                assert [m["draining"] for m in fleet_status(other)["members"]].count(True) == 1
                app.send(connection, app.events[2])
            answers = [api.receive_produced(connection) for _ in range(2)]
            assert home.wait() == 0
            assert app.write(connection, app.events[3]) == [3]

        assert [(answer.error, answer.offset) for answer in answers] == [(0, 1), (0, 2)]
        assert Admin(other).metrics()("fleet_shards") == SHARDS


@long
@pytest.mark.parametrize(
    ("event", "limit"),
    [("kill", SESSION_TIMEOUT + 3), ("lost host", SESSION_TIMEOUT + 3), ("drain", 2)],
)
@pytest.mark.parametrize("entry", ["home", "other"])
def test_writes_resume_in_time(lab, cluster, measured, event, limit, entry):
    """A lost host is silent, like a frozen instance, where a kill resets its connections."""
    topic = cluster.create_topic()
    with Fleet(lab) as fleet, contextlib.ExitStack() as stack:
        home = fleet.home_of(fleet.address.host)
        with fleet.balancer.only((home if entry == "home" else fleet.others(home)[0]).listen.host):
            producer = lab.producer("librdkafka", fleet.address, Workload(100_000, rate=100))
            pulse = stack.enter_context(Pulse(partial(Connection, fleet.address), topic, "pulse"))
            producer.wait_for_reports(200)
            pulse.wait_for_beat()

        began = time.monotonic()
        if event == "kill":
            home.destroy()
        elif event == "drain":
            home.stop()
        else:
            stack.enter_context(home.frozen())
        fleet.wait_until_without(home)
        pulse.wait_for_beat()
        producer.wait_for_reports(producer.reported + 200)
        producer.kill()

    pauses = [longest_pause(each.reported_at, began) for each in (pulse, producer)]
    measured(
        "seconds without a write", "{:.1f} for a raw client, {:.1f} for librdkafka".format(*pauses)
    )
    assert max(pauses) <= limit
    assert judge(lab.log(producer.topic), producer).is_exactly_once


@pytest.mark.parametrize("is_drained", [True, pytest.param(False, id="control", marks=long)])
def test_a_move_waits_for_a_member_that_is_told_to_rejoin(lab, cluster, is_drained):
    """Java then sends no heartbeats until it polls, so the next home would see only its outputs."""
    pipeline = Pipeline(cluster, "java")
    leaves = partial(cluster.relay.requests, Api.LEAVE_GROUP, pipeline.input)
    with Fleet(lab, BRISK | pipeline.config(), relayed=True, entrances=1) as fleet:
        (entrance,) = fleet.entrances
        copier = lab.copier("java", entrance, pipeline, {"session.timeout.ms": 25_000})
        pipeline.feed(10)
        pipeline.wait_until_committed()

        with paused([copier], 10, after="polled"):
            fleet.home_of(entrance.host).destroy()
            wait_for("a refused heartbeat", leaves)
            fleet.settle()
            home = fleet.home_of(entrance.host)
            (begin_drain if is_drained else Proxy.destroy)(home)
            time.sleep(2)  # a move that waits for nothing is over by then
        outcome = pipeline.outcome()
        copier.kill()
        if is_drained:
            assert home.wait() == 0

    assert outcome.lost == 0
    assert outcome.is_exactly_once == is_drained
