"""message.id.filter: consumers get each ID of a partition once, whoever wrote the copies."""

import itertools
import subprocess
from dataclasses import replace

import confluent_kafka
import pytest

from rig import api
from rig.admin import Admin, watched
from rig.clients import ALL_CLIENTS
from rig.ids import by_header, with_ids
from rig.lab import on_each_routing
from rig.proxy import BINARY
from rig.records import Batch, Record
from rig.relay import Fault
from rig.transactions import Transactor
from rig.wait import PATIENCE, wait_for
from rig.wire import Api

HOUR_MS = 3_600_000
SOME_CONSUMERS = ["librdkafka", "kafka-python", "java", "sarama", "kafka-python-0.9"]
ALL_CONSUMERS = [name for name, client in ALL_CLIENTS.items() if client.consumer]


def filtered(topic, **settings):
    return watched(by_header(topic, message_id_filter="true", **settings))


def append(cluster, topic, records, codec="none"):
    with api.connect_to_leader(cluster.direct, topic) as leader:
        api.check(api.produce(leader, topic, Batch(records, codec)).error)


def read(cluster, bootstrap, topic, offset=0):
    """The offsets and values that a consumer gets from there to the log's end."""
    with api.connect_to_leader(cluster.direct, topic) as leader:
        end = api.end_offset(leader, topic, 0)
    found = []
    with api.connect_to_leader(bootstrap, topic) as leader:

        def reaches_end():
            nonlocal offset
            for batch in api.fetch(leader, topic, 0, offset):
                records = [] if batch.control else batch.records
                found.extend((r.offset, r.value) for r in records if r.offset >= offset)
                offset = batch.next_offset
            return offset >= end

        wait_for(f"the end of {topic}", reaches_end)
    return found


@pytest.mark.parametrize(
    ("routing", "clients"),
    [
        ("ports", SOME_CONSUMERS),
        pytest.param("single", ALL_CONSUMERS, id="all", marks=pytest.mark.long),
    ],
)
def test_consumers_of_any_age_get_each_id_once(lab, cluster, clients):
    topic, control = cluster.create_topic(), cluster.create_topic()
    proxy = lab.proxy(filtered(topic) | {f"topic {control}": {"message.id": "header:id"}})
    numbers, codecs = itertools.count(), itertools.cycle(["none", "gzip", "snappy", "lz4"])

    def write_with_repeats():
        """They come first, last and in the middle of a batch, and fill whole ones."""
        a, b, c, d, e = itertools.islice(numbers, 5)
        for batch in ([a, b], [a, c], [a, b], [c], [d, a, a, e, d], [e]):
            codec = next(codecs)
            for each in (topic, control):
                append(cluster, each, with_ids(*batch), codec)

    def wait_for_all(count):
        for consumer in consumers:
            consumer.wait_for(f"{count} records", lambda c=consumer, n=count: len(c.values) >= n)

    write_with_repeats()
    consumers = [lab.consumer(c, proxy.address, topic, group=f"{topic}-{c}") for c in clients]
    wait_for_all(5)
    write_with_repeats()
    wait_for_all(10)
    append(cluster, topic, with_ids(10))
    wait_for_all(11)

    offsets = [0, 1, 3, 7, 10, 13, 14, 16, 20, 23, 26]
    for client, consumer in zip(clients, consumers, strict=True):
        assert consumer.values == [b"%d" % number for number in range(11)], client
        assert [position.offset for position, _ in consumer.received] == offsets, client
    for client in ("librdkafka", "java"):
        wait_for("no lag", lambda c=client: cluster.committed(f"{topic}-{c}", topic) == 27)
    assert len(read(cluster, proxy.address, control)) == 26
    assert Admin(proxy).metrics()("message_ids_total", result="hidden") >= 16 * len(clients)


@on_each_routing
def test_every_instance_and_every_rewind_gives_the_same_verdict(lab, cluster):
    topic = cluster.create_topic()
    first = lab.proxy(filtered(topic))
    for batch in ([1, 2], [3, 1, 4], [2], [4, 5]):
        append(cluster, topic, with_ids(*batch))
    second = lab.proxy(filtered(topic))
    expected = [(0, b"1"), (1, b"2"), (2, b"3"), (4, b"4"), (7, b"5")]

    for proxy, start in itertools.product([first, second], [5, 0, 3, 6]):
        assert read(cluster, proxy.address, topic, start) == [e for e in expected if e[0] >= start]


def test_batches_without_a_repeat_go_out_unchanged(lab, cluster):
    topic = cluster.create_topic()
    proxy = lab.proxy(filtered(topic))
    for batch, codec in (([1, 2], "zstd"), ([3, 1], "lz4"), ([4, 5], "gzip")):
        append(cluster, topic, with_ids(*batch), codec)

    def entries(bootstrap):
        with api.connect_to_leader(bootstrap, topic) as leader:
            data = wait_for("records", lambda: api.fetch_bytes(leader, topic, 0, 0))
        while data:
            length = 12 + int.from_bytes(data[8:12], "big")
            yield data[:length]
            data = data[length:]

    pairs = zip(entries(proxy.address), entries(cluster.direct), strict=True)
    assert [ours == theirs for ours, theirs in pairs] == [True, False, True]


def test_the_only_copy_is_never_hidden(lab, cluster):
    """Each first copy is aborted, deleted, or outside the window. The last ID is the control."""
    topic = cluster.create_topic()
    proxy = lab.proxy(filtered(topic, message_id="json:id"))

    def event(number, age=0):
        record = Record(b'{"id": %d}' % number)
        return replace(record, timestamp=record.timestamp - age)

    append(cluster, topic, [event(1), event(2, age=2 * HOUR_MS), event(4)])
    Transactor(cluster, topic).begin([event(3).value]).abort()
    append(cluster, topic, [event(1), event(2), event(3), event(4)])
    assert [offset for offset, _ in read(cluster, proxy.address, topic, 5)] == [6, 7]
    with api.connect_to_leader(cluster.direct, topic) as leader:
        api.delete_records(leader, topic, before=1)
    assert [offset for offset, _ in read(cluster, proxy.address, topic, 5)] == [5, 6, 7]


def test_a_copy_behind_a_transaction_is_hidden_once_that_commits(lab, cluster):
    topic = cluster.create_topic()
    proxy = lab.proxy(filtered(topic, message_id="json:id"))
    transactor = Transactor(cluster, topic).begin([b'{"id": 1}'])
    append(cluster, topic, [Record(b'{"id": 1}'), Record(b'{"id": 2}')])
    assert len(read(cluster, proxy.address, topic)) == 3
    transactor.commit()

    assert [offset for offset, _ in read(cluster, proxy.address, topic)] == [0, 2]


def test_tombstones_pass_and_so_does_what_their_key_needs_after_them(lab, cluster):
    topic = cluster.create_topic()
    proxy = lab.proxy(filtered(topic))
    row = [*with_ids(1, key=b"row"), Record(None, b"row"), *with_ids(2, key=b"row")]
    other = [*with_ids(3, key=b"other"), Record(b"no ID")]
    for _ in range(2):
        append(cluster, topic, [*other, *row])

    values = [value for _, value in read(cluster, proxy.address, topic)]
    assert values == [b"3", b"no ID", b"1", None, b"2", b"no ID", b"1", None, b"2"]


def test_an_answer_waits_for_the_index_but_not_for_ever(lab, cluster):
    topic = cluster.create_topic()
    proxy = lab.proxy(filtered(topic))
    append(cluster, topic, with_ids(1))
    assert read(cluster, proxy.address, topic) == [(0, b"1")]

    with cluster.relay.delay(0.7, "oncegate"):
        append(cluster, topic, with_ids(1, 2))
        assert read(cluster, proxy.address, topic, 1) == [(2, b"2")]
    stalls = cluster.relay.faults(Fault.STALL_ANSWERS, "oncegate")
    with cluster.relay.stall_answers("oncegate", Api.FETCH):
        cluster.relay.wait_for_fault(Fault.STALL_ANSWERS, "oncegate", stalls + 1)
        append(cluster, topic, with_ids(1, 3))
        assert read(cluster, proxy.address, topic, 3) == [(3, b"1"), (4, b"3")]
        assert "ids_unread" in Admin(proxy).degraded()


def test_a_consumer_may_read_a_filtered_topic_beside_another(lab, cluster):
    plain, topic = (cluster.create_topic(replicas=[1]) for _ in range(2))
    proxy = lab.proxy(filtered(topic))
    consumer = confluent_kafka.Consumer({"bootstrap.servers": str(proxy.address), "group.id": "-"})
    values = []
    for name, count in ((plain, 3), (topic, 2)):
        append(cluster, name, with_ids(1, 1, 2))
        consumer.incremental_assign([confluent_kafka.TopicPartition(name, 0, 0)])
        values += [message.value() for message in consumer.consume(count, PATIENCE)]
    consumer.close()

    assert values == [b"1", b"1", b"2", b"1", b"2"]


def test_a_compacted_topic_is_refused(lab, cluster):
    topic = cluster.create_topic()
    proxy = lab.proxy(filtered(topic))
    append(cluster, topic, with_ids(1, 1, key=b"key"))
    assert len(read(cluster, proxy.address, topic)) == 1

    api.set_topic_config(cluster.direct, topic, "cleanup.policy", "compact")
    proxy.wait_for_log(f"message.id.filter is refused for {topic}, .*: it is compacted")

    wait_for("both records", lambda: len(read(cluster, proxy.address, topic)) == 2)
    assert "filter_off" in Admin(proxy).degraded()
    command = [BINARY, "--config", proxy.config_path, "--check", "--connect"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 1
    assert f"message.id.filter is refused for {topic}: it is compacted" in result.stderr


def test_a_topic_that_is_made_again_unseen_is_not_taken_for_the_old_one(lab, cluster):
    """The new log is longer than the old one, and has the old IDs just beyond that one's end."""
    topic = cluster.create_topic()
    proxy = lab.proxy(filtered(topic))
    append(cluster, topic, with_ids(*range(10)))
    assert len(read(cluster, proxy.address, topic)) == 10

    with proxy.frozen():
        cluster.recreate_topic(topic)
        append(cluster, topic, with_ids(*range(100, 110), *range(5)))

    assert len(read(cluster, proxy.address, topic)) == 15


def test_observe_leaves_nothing_out(lab, cluster):
    topic = cluster.create_topic()
    proxies = [lab.proxy(filtered(topic, dedup=mode)) for mode in ("observe", "on")]
    append(cluster, topic, with_ids(1, 1, 1))

    assert [len(read(cluster, proxy.address, topic)) for proxy in proxies] == [3, 1]


def test_the_filter_is_refused_where_topics_cannot_be_read_by_id(older_lab):
    lab = older_lab("2.8.2")
    topic = lab.cluster.create_topic()
    proxy = lab.proxy(filtered(topic))
    append(lab.cluster, topic, with_ids(1, 1))

    assert len(read(lab.cluster, proxy.address, topic)) == 2
    proxy.wait_for_log("message.id.filter is refused for .*: before Kafka 3.1")
