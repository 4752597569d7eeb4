"""Producers with their own producer ID get message IDs and stamps, and keep their guarantees."""

import itertools

import confluent_kafka
import pytest

from rig import api, faults
from rig.admin import Admin, reload, watched
from rig.api import Error
from rig.ids import by_header, ids_in, with_ids
from rig.lab import on_each_routing
from rig.producer import Workload
from rig.proxy import LISTENER
from rig.records import Batch, Record, fine_timestamp
from rig.relay import Fault
from rig.sender import Sender
from rig.wait import PATIENCE
from rig.wire import Api, Writer

STAMPED = {"topic stamped-*": {"message.id.stamp": "stamp"}}
IDEMPOTENT = {"enable.idempotence": "true", "reconnect.backoff.max.ms": "200"}
_producer_ids = itertools.count(1 << 40)


class Sequencer(Sender):
    """A producer steered by hand, with a producer ID of its own."""

    def __init__(self, cluster, prefix="stamped"):
        super().__init__(cluster, prefix)
        self.producer_id = next(_producer_ids)
        self.timestamp = fine_timestamp()

    def batch(self, sequence, *values, epoch=0):
        records = [Record(value, timestamp=self.timestamp) for value in values]
        return Batch(records, producer_id=self.producer_id, epoch=epoch, sequence=sequence)

    def write(self, connection, sequence, *values, epoch=0):
        answer = api.produce(connection, self.topic, self.batch(sequence, *values, epoch=epoch))
        return answer.error, answer.offset


def stamps(lab, topic):
    return [bool(record.headers) for record in lab.log(topic).records]


def set_adoption(proxy, is_on):
    proxy.config[LISTENER]["producer.adopt"] = str(is_on).lower()
    assert reload(proxy) == "the settings are reloaded"


@pytest.mark.parametrize("adopts", [True, pytest.param(False, id="control")])
def test_ids_apply_to_idempotent_producers(lab, cluster, adopts):
    topic = cluster.create_topic(partitions=3)
    config = by_header(topic, "instance", message_id="header:index", message_id_stamp="stamp")
    proxy = lab.proxy(watched(config) | {LISTENER: {"producer.adopt": str(adopts).lower()}})
    workload = Workload(count=300, headers=True, settings=IDEMPOTENT)

    for client in ("java", "librdkafka"):
        lab.producer(client, proxy.address, workload, topic=topic, client_id=client).finish()

    headers = [dict(record.headers) for record in lab.log(topic).records]
    assert len(headers) == (300 if adopts else 600)
    assert all((b"stamp" in each) == adopts for each in headers)
    assert ("ids_bypassed" in Admin(proxy).degraded()) != adopts
    assert ("sequence" in Admin(proxy).client("java")["protection"]) == adopts


def test_sequences_are_judged_as_a_broker_does(lab, cluster):
    proxy = lab.proxy(STAMPED)
    story = [
        (0, [b"a", b"b"], 0),
        (0, [b"a", b"b"], 0),  # a retry
        (2, [b"a", b"b"], 0),  # equal down to the timestamp, and yet none
        (5, [b"gap"], 0),
        (3, [b"overlap"], 0),
        (4, [b"x" * 1_100_000], 0),
        (5, [b"behind a failure"], 0),
        (4, [b"c"], 0),
        (0, [b"a", b"b"], 0),
        (7, [b"not from 0"], 1),
        (0, [b"d"], 1),
        (5, [b"old epoch"], 0),
        *((n, [b"%d" % n], 1) for n in range(1, 7)),
        (1, [b"1"], 1),  # too far back
        (2, [b"2"], 1),
    ]

    def play(bootstrap):
        sender = Sequencer(cluster)
        with api.connect_to_leader(bootstrap, sender.topic) as leader:
            answers = [sender.write(leader, n, *values, epoch=e) for n, values, e in story]
        return answers, lab.log(sender.topic).values, stamps(lab, sender.topic)

    ours, theirs = play(proxy.address), play(cluster.direct)
    assert ours[:2] == theirs[:2]
    assert all(ours[2])


def test_a_batch_does_not_overtake_one_that_fails(lab, cluster):
    proxy, sender = lab.proxy(STAMPED), Sequencer(cluster)
    api.set_topic_config(cluster.direct, sender.topic, "max.message.bytes", 1000)
    with sender.connect(proxy.address) as connection:
        assert sender.write(connection, 0, b"first")[0] == Error.NONE
        with cluster.relay.stall_requests(sender.topic, Api.PRODUCE):
            for sequence, value in enumerate([b"open", b"x" * 2000, b"later"], 1):
                api.send_produce(connection, sender.topic, sender.batch(sequence, value))
            cluster.relay.wait_for_fault(Fault.STALL_REQUESTS, sender.topic)
        errors = [api.receive_produced(connection).error for _ in range(3)]

    assert errors == [Error.NONE, Error.MESSAGE_TOO_LARGE, Error.OUT_OF_ORDER_SEQUENCE]
    assert lab.log(sender.topic).values == [b"first", b"open"]


@pytest.mark.parametrize("journal", ["true", pytest.param("false", id="control")])
@pytest.mark.parametrize("is_on_at_first", [True, False])
def test_a_producer_stays_adopted_or_not_through_a_reload_and_a_kill(
    lab, cluster, is_on_at_first, journal
):
    config = {LISTENER: {"producer.adopt": str(is_on_at_first).lower()}, **STAMPED}
    proxy, sender = lab.proxy(config | {"proxy": {"journal": journal}}), Sequencer(cluster)

    def resend_and_go_on(sequence):
        with api.connect_to_leader(proxy.address, sender.topic) as connection:
            for each in (max(sequence - 1, 0), sequence):
                assert sender.write(connection, each, b"%d" % each)[0] == Error.NONE

    resend_and_go_on(0)
    set_adoption(proxy, not is_on_at_first)
    resend_and_go_on(1)
    proxy.kill()
    proxy.start()
    resend_and_go_on(2)

    if is_on_at_first and journal == "false":
        assert lab.log(sender.topic).values == [b"0", b"1", b"1", b"2"]
    else:
        assert lab.log(sender.topic).values == [b"0", b"1", b"2"]
        assert stamps(lab, sender.topic) == [is_on_at_first] * 3


def test_a_producer_may_come_back_from_another_instance(lab, cluster):
    proxies, sender = [lab.proxy(STAMPED) for _ in range(2)], Sequencer(cluster)
    for sequence in range(4):
        with sender.connect(proxies[sequence % 2].address) as connection:
            assert sender.write(connection, sequence, b"value") == (Error.NONE, sequence)

    assert stamps(lab, sender.topic) == [True] * 4


@on_each_routing
def test_one_request_may_have_adopted_and_passing_partitions(lab, cluster):
    proxy, sender = lab.proxy(STAMPED), Sequencer(cluster)
    wide, plain = (cluster.create_topic(p, partitions=2, replicas=[1]) for p in ("stamped", "bare"))
    with api.connect_to_leader(cluster.direct, wide) as leader:
        api.check(api.produce(leader, wide, sender.batch(0, b"direct"), partition=1).error)
    request = Writer().string(None).int16(-1).int32(30_000).count(2)
    for topic, sequences in ((wide, [0, 1]), (plain, [0, 0])):
        request.string(topic).count(2)
        for partition, sequence in enumerate(sequences):
            request.int32(partition).blob(sender.batch(sequence, b"mixed").encode())

    def results_of(answer):
        def partition():
            return (answer.int32(), answer.int16(), answer.int64(), answer.raw(16))[:3]

        return answer.array(lambda: (answer.string(), sorted(answer.array(partition))))

    with api.connect_to_leader(proxy.address, wide) as leader:
        for _ in range(2):
            assert results_of(leader.call(Api.PRODUCE, 7, request)) == [
                (wide, [(0, 0, 0), (1, 0, 1)]),
                (plain, [(0, 0, 0), (1, 0, 0)]),
            ]

    assert (stamps(lab, wide), stamps(lab, plain)) == ([True, False, False], [False, False])


def test_transactional_producers_pass_through(lab, cluster):
    topic = cluster.create_topic("stamped")
    proxy = lab.proxy(STAMPED)
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": str(proxy.address), "transactional.id": topic}
    )
    producer.init_transactions(PATIENCE)
    producer.begin_transaction()
    producer.produce(topic, b"value")
    producer.commit_transaction(PATIENCE)

    first = lab.log(topic).partitions[0][0]
    assert (first.transactional, first.records[0].headers) == (True, ())
    assert "since the producer has transactions" in proxy.log


@pytest.mark.parametrize(
    ("count", "rounds"), [(3000, 1), pytest.param(100_000, 3, marks=pytest.mark.long)]
)
def test_real_producers_stay_exactly_once_and_in_order(lab, cluster, measured, count, rounds):
    """Equal records with one timestamp leave only the sequence. The control has no producer ID."""
    proxy = lab.proxy(STAMPED, relayed=True)
    share = 1 / (6 * rounds + 1)

    def start(client, settings):
        workload = Workload(count=count, timestamp=1_000_000_000_000, settings=settings)
        topic = cluster.create_topic("stamped", partitions=3, configs={"retention.ms": -1})
        return lab.producer(client, proxy.address, workload, topic=topic, held=True)

    adopted = [start(client, IDEMPOTENT) for client in ("java", "librdkafka")]
    producers = [*adopted, start("librdkafka", {})]
    faults.send_undisturbed(producers, share)
    for turn in range(rounds):
        faults.lose_an_answer_to_clients(proxy, Fault.DROP_AND_CLOSE, producers, share)
        set_adoption(proxy, turn % 2 == 1)
        faults.kill_with_answers_on_their_way(proxy, producers, share)
        faults.lose_an_answer(cluster.relay, Fault.DROP_AND_RESET, producers, share)
        faults.kill_before_the_answer(cluster, proxy, producers, share)
        faults.kill_under_load(proxy, producers, share)

    for producer in adopted:
        measured(producer.client.name, verdict := lab.verdict(producer))
        assert verdict.is_exactly_once
        assert not verdict.reordered
        assert all(stamps(lab, producer.topic))
    measured("control", verdict := lab.verdict(producers[-1]))
    assert verdict.duplicated > 0


def test_a_replay_under_a_new_producer_id_is_absorbed_by_its_ids(lab, cluster):
    sender = Sender(cluster)
    proxy = lab.proxy(by_header(sender.topic))
    with sender.connect(proxy.address) as connection:
        for numbers in ([1, 2], [2, 3]):
            batch = Batch(with_ids(*numbers), producer_id=next(_producer_ids), epoch=0, sequence=0)
            for _ in range(2):
                api.check(api.produce(connection, sender.topic, batch).error)

    assert ids_in(lab, sender.topic) == [1, 2, 3]
