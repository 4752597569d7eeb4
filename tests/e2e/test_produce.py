"""What is written through the proxy is what a direct connection would have written."""

import time

import pytest

from rig import api, faults
from rig.api import Error
from rig.checker import judge
from rig.clients import CLIENTS
from rig.compression import CODECS
from rig.producer import Workload
from rig.records import Batch, Record, awkward_records, now_ms
from rig.relay import Fault
from rig.wait import wait_for
from rig.wire import Api, Connection

# Long enough for pipelined requests to queue behind the first, and be merged.
LINK_DELAY = 0.1


def pipeline(bootstrap, topic, batches):
    with api.connect_to_leader(bootstrap, topic, client_id=topic) as connection:
        for batch in batches:
            api.send_produce(connection, topic, batch)
        return [api.receive_produced(connection) for _ in batches]


def wait_for_records(lab, topic, count):
    wait_for(f"{count} records in {topic}", lambda: len(lab.log(topic).records) >= count)
    return lab.log(topic)


@pytest.mark.parametrize("codec", CODECS)
def test_records_offsets_and_codec_survive_merging(lab, cluster, proxy, codec):
    topic = cluster.create_topic()
    batches = [Batch(awkward_records(), codec) for _ in range(6)]

    with cluster.relay.delay(LINK_DELAY, topic):
        answers = pipeline(proxy.address, topic, batches)

    log = lab.log(topic)
    assert [(a.error, a.offset) for a in answers] == [(0, 6 * n) for n in range(6)]
    assert log.records == [record for batch in batches for record in batch.records]
    assert [record.offset for record in log.records] == list(range(36))
    assert {batch.codec for batch in log.batches} == {codec.removesuffix("-xerial")}
    assert not log.sequence_breaks()


def test_small_requests_are_merged_while_one_is_in_flight(lab, cluster, proxy, measured):
    topic = cluster.create_topic()
    values = [b"%d" % n for n in range(200)]

    with cluster.relay.delay(LINK_DELAY, topic):
        answers = pipeline(proxy.address, topic, [Batch([Record(value)]) for value in values])

    log = lab.log(topic)
    measured("batches for 200 requests", len(log.batches))
    assert [answer.offset for answer in answers] == list(range(200))
    assert log.values == values
    assert len(log.batches) < len(values)


@pytest.mark.parametrize("client", CLIENTS)
def test_each_codec_of_a_real_client_is_stored_intact(lab, proxy, client):
    timestamp = now_ms() - 12_345
    producers = [
        lab.producer(
            client,
            proxy.address,
            Workload(count=300, codec=codec, size=200, headers=True, timestamp=timestamp),
        )
        for codec in CLIENTS[client].codecs
    ]

    for producer in producers:
        workload, log = producer.workload, lab.log(producer.finish().topic)
        stored = log.by_position()
        assert len(stored) == len(producer.acknowledged) == workload.count
        for index, position in producer.acknowledged.items():
            value, headers = workload.value(producer.client_id, index), ((b"index", b"%d" % index),)
            assert stored[position] == Record(value, workload.key(index), headers, timestamp)
        # Some clients send a batch plain if compression does not shrink it.
        assert {batch.codec for batch in log.batches} | {"none"} == {workload.codec, "none"}
        assert not log.sequence_breaks()


@pytest.mark.parametrize("acks", [0, 1, -1])
def test_every_acks_setting_is_written_idempotently(lab, cluster, proxy, acks):
    producer = lab.producer("librdkafka", proxy.address, Workload(count=2000, acks=acks), held=True)

    # Even at acks=0 there is an answer to drop, because the proxy asks the broker for one.
    faults.lose_an_answer(cluster.relay, Fault.DROP_AND_CLOSE, [producer], share=0.5)

    log = wait_for_records(lab, producer.finish().topic, 2000)
    verdict = judge(log, producer)
    assert verdict.is_exactly_once, verdict
    assert verdict.stored == verdict.acknowledged == 2000
    assert not log.sequence_breaks()


def test_acks_0_is_written_when_the_client_closes_at_once(lab, cluster, proxy):
    topic = cluster.create_topic()
    values = [b"%d" % n for n in range(500)]

    with cluster.relay.stall_requests(topic):
        with api.connect_to_leader(proxy.address, topic, client_id=topic) as connection:
            for value in values:
                api.send_produce(connection, topic, Batch([Record(value)]), acks=0)
        cluster.relay.wait_for_fault(Fault.STALL_REQUESTS, topic)

    assert wait_for_records(lab, topic, len(values)).values == values


@pytest.mark.parametrize(
    ("configs", "guilty", "error"),
    [
        ({"max.message.bytes": 2000}, Record(b"x" * 3000, b"key"), Error.MESSAGE_TOO_LARGE),
        ({"cleanup.policy": "compact"}, Record(b"keyless"), Error.INVALID_RECORD),
    ],
    ids=["oversized", "null key on a compacted topic"],
)
def test_a_refused_record_fails_only_its_own_request(lab, cluster, proxy, configs, guilty, error):
    # Together the innocent records are over the size limit, too.
    innocent = [Record(b"x" * 600, b"key-%d" % n) for n in range(8)]
    batches = [Batch([record]) for record in (*innocent[:4], guilty, *innocent[4:])]

    for bootstrap in (cluster.brokers[1].relayed, proxy.address):
        topic = cluster.create_topic(configs=configs)
        with cluster.relay.delay(LINK_DELAY, topic):
            answers = pipeline(bootstrap, topic, batches)

        assert [answer.error for answer in answers] == [0, 0, 0, 0, error, 0, 0, 0, 0]
        assert [answer.offset for answer in answers if not answer.error] == list(range(8))
        assert lab.log(topic).records == innocent
    assert not lab.log(topic).sequence_breaks()


def test_a_producer_id_of_the_clients_own_passes_through(lab, cluster, proxy):
    topic = cluster.create_topic()
    first, second, after_gap = (
        Batch([Record(b"%d" % sequence)], producer_id=987_654, epoch=3, sequence=sequence)
        for sequence in (0, 1, 5)
    )

    answers = pipeline(proxy.address, topic, [first, second, second, after_gap])

    assert [answer.error for answer in answers] == [0, 0, 0, Error.OUT_OF_ORDER_SEQUENCE]
    assert [answer.offset for answer in answers[:3]] == [0, 1, 1]
    identities = [(b.producer_id, b.epoch, b.sequence) for b in lab.log(topic).batches]
    assert identities == [(987_654, 3, 0), (987_654, 3, 1)]


def test_a_quota_holds_and_is_not_mistaken_for_a_dead_link(lab, cluster, measured):
    # Kafka averages over 10 s, so 160 kB at 10 kB/s earns a pause of about 6 s.
    burst, request_timeout = Batch([Record(b"x" * 160_000)]), 2
    with Connection(cluster.direct) as admin:
        for client_id in ("throttled-direct", "throttled-proxied"):
            api.set_produce_quota(admin, client_id, 10_000)
    # Brokers apply changes in order, so one that knows the topic knows the quotas.
    topic = cluster.create_topic()
    proxy = lab.proxy({"proxy": {"request.timeout": f"{request_timeout}s"}})

    with api.connect_to_leader(cluster.direct, topic, client_id="throttled-direct") as connection:
        pause = api.produce(connection, topic, burst).throttle_ms / 1000
    with api.connect_to_leader(proxy.address, topic, client_id="throttled-proxied") as connection:
        start = time.monotonic()
        errors = [api.produce(connection, topic, b).error for b in (burst, Batch([Record(b"")]))]
        waited = time.monotonic() - start

    measured("pause", f"{pause:.1f} s asked of the control, {waited:.1f} s through the proxy")
    assert pause > request_timeout
    assert errors == [0, 0]
    # A lower bound, which a slow machine cannot break. The broker's window varies by a second.
    assert waited > pause - 1.5
    assert cluster.relay.requests(Api.PRODUCE, "throttled-proxied") == 2
