"""Bulk producers on a 60 ms link. Each fault strikes while five batches are in flight."""

import contextlib
import time
from dataclasses import replace

import pytest

from rig import api
from rig.admin import Admin, watched
from rig.broker import Broker
from rig.checker import count_records, judge
from rig.fleet import Fleet
from rig.producer import Workload
from rig.records import Batch, Record, fine_timestamp
from rig.relay import Fault
from rig.wait import wait_for
from rig.wire import Api

ROUND_TRIP = 0.060
WINDOW = 5
OUT_OF_ORDER = "45"
# A step is 7.5 MB, which is more than five merged batches hold.
STEP = 150
BULK = Workload(size=50_000, keys=0, settings={"batch.size": "300000"})
CONTROL = Workload(size=1000, keys=0, settings={"batch.size": "5000", "max.in.flight": "5"})
long = pytest.mark.long


def backlog(proxy):
    return Admin(proxy).metrics()("memory_used_bytes", pool="requests")


class Writers:
    """One producer through `address`, and one that writes directly. Each has one partition."""

    def __init__(self, lab, address, steps, replicas=None):
        self._lab, self._relay = lab, lab.cluster.relay
        self.proxied, self.control = self.both = [
            lab.producer(
                "librdkafka",
                bootstrap,
                replace(workload, count=(STEP + 1) * steps),
                topic=lab.cluster.create_topic("bulk", replicas=replicas),
                held=True,
            )
            for bootstrap, workload in ((address, BULK), (lab.cluster.relayed, CONTROL))
        ]

    @contextlib.contextmanager
    def five_in_flight(self):
        """The leader has stored the first at least, and its answers are held back.

        A window opens with a success and closes after a pause. So the records first wait behind
        one batch, and all go when that is answered.
        """
        proxied, control = self.both
        with contextlib.ExitStack() as stalls, contextlib.ExitStack() as held_requests:
            with self._answer_held(proxied, lambda: proxied.release(1)):
                proxied.release(STEP)
                wait_for("a backlog", lambda: self._backlog() >= STEP * BULK.size)
                held_requests.enter_context(self._relay.stall_requests(proxied.client_id))
            wait_for("five in flight", lambda: self._open_writes(proxied) == WINDOW)
            stalls.enter_context(self._answer_held(proxied, held_requests.close))
            stalls.enter_context(self._answer_held(control, lambda: control.release(STEP + 1)))
            wait_for("five of the control", lambda: self._open_writes(control) == WINDOW)
            assert self._open_writes(proxied) == WINDOW
            yield
            for producer in self.both:
                self._relay.cut(producer.client_id)

    def settle(self):
        for producer in self.both:
            producer.wait_for_reports()
            self._lab.cluster.wait_until_in_sync(producer.topic)

    def assert_stored_once(self, measured):
        log = self._lab.log(self.proxied.finish().topic)
        verdict, harm = judge(log, self.proxied), self._lab.verdict(self.control)
        measured("proxied", verdict)
        measured("direct", harm)
        assert verdict.stored == verdict.acknowledged == self.proxied.workload.count, verdict
        assert verdict.is_exactly_once, verdict
        assert not verdict.miscounted, verdict
        assert not log.sequence_breaks()
        assert harm.duplicated

    @contextlib.contextmanager
    def _answer_held(self, producer, cause):
        before = self._relay.faults(Fault.STALL_ANSWERS, producer.client_id)
        with self._relay.stall_answers(producer.client_id, Api.PRODUCE):
            cause()
            self._relay.wait_for_fault(Fault.STALL_ANSWERS, producer.client_id, before + 1)
            yield

    def _backlog(self):
        return sum(backlog(proxy) for proxy in self._lab.proxies if proxy.running)

    def _open_writes(self, producer):
        return self._relay.open_writes(producer.client_id)


@pytest.fixture(autouse=True)
def _long_link(cluster):
    with cluster.relay.delay(ROUND_TRIP):
        yield


@pytest.fixture
def proxy(lab):
    return lab.proxy(watched())


@pytest.mark.parametrize("rounds", [1, pytest.param(5, marks=long)])
def test_a_leader_is_killed(lab, cluster, proxy, measured, rounds):
    writers = Writers(lab, proxy.address, rounds)

    for _ in range(rounds):
        with writers.five_in_flight():
            cluster.leader(writers.proxied.topic).kill()
        cluster.start()
        writers.settle()

    writers.assert_stored_once(measured)


@pytest.mark.parametrize(
    "stops", [[Broker.stop], pytest.param([Broker.stop, Broker.kill] * 3, marks=long)]
)
def test_the_only_replica_restarts_and_forgets_all_but_the_last_batch(
    lab, cluster, proxy, measured, stops
):
    broker = cluster.running_brokers[-1]
    writers = Writers(lab, proxy.address, len(stops), [broker.id])

    for stop in stops:
        with writers.five_in_flight():
            stop(broker)
        cluster.start()
        writers.settle()

    assert Admin(proxy).metrics()("upstream_retries_total", code=OUT_OF_ORDER) > 0
    writers.assert_stored_once(measured)


def test_the_proxy_is_killed(lab, proxy, measured):
    writers = Writers(lab, proxy.address, 1)

    with writers.five_in_flight():
        proxy.kill()
    proxy.start()

    writers.assert_stored_once(measured)


def test_a_home_is_killed_with_its_disk(lab, measured):
    fleet = lab.keep(Fleet(lab, {"fleet": {"session.timeout": "3s"}}, size=2))
    writers = Writers(lab, fleet.address, 1)

    with writers.five_in_flight():
        (home,) = fleet.writers_of(writers.proxied.client_id)
        home.destroy()

    writers.assert_stored_once(measured)


def test_a_merge_that_takes_longer_to_cross_than_the_timeout_is_stored(lab, cluster):
    proxy = lab.proxy({"proxy": {"request.timeout": "5s"}})
    workload = Workload(count=20, size=50_000, keys=0, settings={"batch.size": "60000"})
    producer = lab.producer(
        "librdkafka", proxy.address, workload, topic=cluster.create_topic("narrow"), held=True
    )

    with cluster.relay.narrow(75_000):
        with cluster.relay.stall_answers(producer.client_id, Api.PRODUCE):
            producer.release(1)
            cluster.relay.wait_for_fault(Fault.STALL_ANSWERS, producer.client_id)
            producer.release(workload.count)
            time.sleep(1)
        producer.finish()

    assert cluster.relay.faults(Fault.NARROW, producer.client_id) > 0
    assert not producer.failed
    assert lab.verdict(producer).is_exactly_once


@pytest.mark.parametrize("acks", [0, -1])
def test_a_merge_from_the_journal_that_is_too_large_is_halved(lab, cluster, proxy, acks):
    """The client's own batches fit the topic's limit. With acks=0 nobody would send them again."""
    topic, relay = cluster.create_topic(configs={"max.message.bytes": 500_000}), cluster.relay
    batches = WINDOW if acks else 1
    # One goes ahead, each merge takes eight, and the last is still queued at the kill.
    records = [
        Record(b"%06d" % n * 20_000, timestamp=fine_timestamp()) for n in range(8 * batches + 2)
    ]
    journalled = records[:-1]

    connection = lab.keep(api.connect_to_leader(proxy.address, topic, client_id=topic))
    with contextlib.ExitStack() as requests:
        with relay.stall_answers(topic, Api.PRODUCE):
            for record in records:
                api.send_produce(connection, topic, Batch([record]), acks=acks)
                relay.wait_for_fault(Fault.STALL_ANSWERS, topic)
            wait_for("a backlog", lambda: backlog(proxy) >= len(records) * 120_000)
            requests.enter_context(relay.stall_requests(topic, Api.PRODUCE))
        relay.wait_for_fault(Fault.STALL_REQUESTS, topic)
        wait_for("the merges", lambda: relay.open_writes(topic) == batches)
        proxy.kill()
        relay.cut(topic)
    proxy.start()

    wait_for("all records", lambda: count_records(cluster, topic) >= len(journalled))
    assert lab.log(topic).values == [record.value for record in journalled]
    assert Admin(proxy).metrics()("write_failures_total") == 0
