"""With routing = single, clients see one broker, and the proxy finds the real ones."""

import json
import random
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest

from rig import api, artifacts, faults, guarantees, old_api
from rig.api import Error
from rig.clients import ALL_CLIENTS, CLIENTS, OLD_CLIENTS
from rig.net import Address, can_bind, unused_address
from rig.process import run
from rig.producer import Workload
from rig.proxy import LISTENER
from rig.records import Batch, Record, fine_timestamp
from rig.wait import wait_for
from rig.wire import Api, Connection, Writer

PARTITIONS = 12
# Longer than any test's patience, so a Fetch that sits out its wait fails the test.
FOR_EVER_MS = 300_000
# Some consumers sit out several timeouts of their own before they find a new coordinator.
REJOIN = 240
CURE = "use a listener with routing = ports or sni"
OLD, NEW = list(OLD_CLIENTS), list(CLIENTS)
SOME = ["librdkafka", "kafkajs", "sarama-0.10", "librdkafka-0.9"]


@pytest.fixture
def routing():
    return "single"


def write(cluster, topic, partition, *values):
    with api.connect_to_leader(cluster.direct, topic, partition) as leader:
        for value in values:
            api.check(api.produce(leader, topic, Batch([Record(value)]), partition=partition).error)


def one_partition_on_each_broker(cluster, prefix="topic"):
    topic = cluster.create_topic(prefix, replicas=[1])
    for index, broker in ((1, 2), (2, 3)):
        with Connection(cluster.direct) as admin:
            api.add_partition(admin, topic, index, [broker])
    wait_for("three partitions", lambda: len(cluster.metadata(topic).topics[topic]) == 3)
    cluster.wait_until_in_sync(topic)
    return topic


class Reader:
    """Fetches all of a topic's partitions at once, as a consumer does."""

    def __init__(self, proxy, topic, partitions):
        self.connection, self.topic = Connection(proxy.address, topic), topic
        self.offsets = dict.fromkeys(range(partitions), 0)

    def fetch(self, **limits):
        answer = old_api.fetch(self.connection, 3, self.topic, self.offsets, **limits)
        assert {index: each.error for index, each in answer.items()} == dict.fromkeys(answer, 0)
        assert set(answer) == set(self.offsets)
        for index, each in answer.items():
            self.offsets[index] += len(each.records)
        return [record.value for each in answer.values() for record in each.records]


def test_one_broker_leads_and_coordinates_everything_on_one_port(cluster, proxy):
    topic = cluster.create_topic(partitions=3)
    cluster.coordinator(topic)

    metadata = api.metadata(proxy.address, topic)

    assert metadata.brokers == {0: proxy.address}
    assert {partition.leader for partition in metadata.topics[topic].values()} == {0}
    assert api.coordinator(proxy.address, topic) == proxy.address
    assert all(can_bind(Address(proxy.listen.host, proxy.listen.port + n)) for n in range(1, 6))
    assert f"give the apps bootstrap.servers={proxy.address}\n" in proxy.log


class Supervised:
    """A consumer that is started again if it exits, as some do when a commit fails."""

    def __init__(self, lab, client, address, topic):
        self._start = partial(lab.consumer, client, address, topic)
        self.runs = [self._start()]

    def has_read(self, values):
        if not self.runs[-1].running:
            assert len(self.runs) <= 2, "it exits more often than brokers die"
            self.runs.append(self._start())
        return values <= {value for each in self.runs for value in each.values}


@pytest.mark.parametrize(
    "clients",
    [SOME, *(pytest.param(each, marks=pytest.mark.long) for each in (NEW, OLD[::2], OLD[1::2]))],
    ids=["some", "new", "old", "other-old"],
)
def test_clients_write_and_read_while_brokers_die(lab, cluster, proxy, measured, clients):
    def start(client):
        topic = cluster.create_topic(client, partitions=PARTITIONS)
        reader = ALL_CLIENTS[client].consumer and Supervised(lab, client, proxy.address, topic)
        return lab.producer(client, proxy.address, workload, topic=topic, held=True), reader

    def wait_until_read():
        for producer, reader in pairs:
            if reader:
                stored = set(lab.log(producer.topic).values)
                wait_for(
                    f"every record of {producer.topic}",
                    partial(reader.has_read, stored),
                    timeout=REJOIN,
                )

    workload = Workload(count=3000, rate=1000, keys=3000)
    cluster.coordinator("any")
    with cluster.relay.watch_for_strangers(proxy.pid) as strangers, ThreadPoolExecutor(4) as pool:
        pairs = list(pool.map(start, clients))
        producers = [producer for producer, _ in pairs]
        faults.send_undisturbed(producers, 0.2)
        wait_until_read()
        coordinator = cluster.coordinator("any")
        leader = next(each for each in cluster.running_brokers if each is not coordinator)
        for broker in (leader, coordinator):
            cluster.start()
            cluster.wait_until_in_sync("__consumer_offsets")
            for producer in producers:
                cluster.wait_until_in_sync(producer.topic)
            faults.lose_broker(broker, producers, 0.4)
            wait_until_read()

    assert cluster.coordinator("any") is not coordinator
    assert strangers == []
    for producer in producers:
        measured(producer.client.name, verdict := lab.verdict(producer))
        # A slow failover fails writes, and later ones can then overtake their retries.
        if "failed with error 6" in proxy.log:
            verdict = replace(verdict, reordered=0)
        name = producer.client.name
        assert guarantees.excuse_resent_requests(producer, verdict).is_exactly_once, name
        assert verdict.stored - verdict.duplicated == verdict.acknowledged == workload.count, name


@pytest.mark.parametrize("routing", ["ports", "single"])
def test_kafkajs_loses_keyless_records_only_if_it_sees_several_brokers(lab, measured, routing):
    proxy = lab.proxy(relayed=True)
    topic = lab.cluster.create_topic(partitions=PARTITIONS)
    producer = lab.producer("kafkajs", proxy.address, Workload(keys=0), topic=topic, held=True)

    for _ in range(10):
        faults.lose_a_request(proxy.relay, [producer], 0.1)

    measured("keyless", verdict := lab.verdict(producer))
    assert (verdict.lost > 0) == (routing == "ports")


def test_a_producer_with_its_own_id_keeps_its_order_when_a_leader_dies(lab, cluster, proxy):
    workload = Workload(count=6000, rate=2000, keys=100, settings={"enable.idempotence": "true"})
    topics = [cluster.create_topic(partitions=PARTITIONS) for _ in range(2)]
    producers = [
        lab.producer(client, proxy.address, workload, topic=topic, held=True)
        for client, topic in zip(("java", "librdkafka"), topics, strict=True)
    ]

    faults.send_undisturbed(producers, 0.1)
    faults.cut_links(cluster.relay, producers, 0.2)
    faults.lose_broker(cluster.brokers[2], producers, 0.7)

    for producer in producers:
        verdict = lab.verdict(producer)
        assert verdict.is_exactly_once, verdict
        assert verdict.stored == verdict.acknowledged == workload.count


def test_a_fetch_is_answered_by_the_first_leader_and_the_others_stay_open(cluster, proxy):
    topic = cluster.create_topic(partitions=3)
    reader = Reader(proxy, topic, 3)

    for turn in range(12):
        write(cluster, topic, 0, b"%d" % turn)
        assert reader.fetch(wait_ms=FOR_EVER_MS) == [b"%d" % turn]
    for partition in (1, 2):
        write(cluster, topic, partition, b"late")
        assert reader.fetch(wait_ms=FOR_EVER_MS) == [b"late"]

    # Asking every leader each time would take 3 * 14.
    assert cluster.relay.requests(Api.FETCH, topic) < 2 * 14


def test_no_partition_waits_behind_a_request_for_its_idle_neighbours(cluster, proxy):
    topic = cluster.create_topic(partitions=6)
    reader = Reader(proxy, topic, 6)

    for turn, partition in enumerate(random.Random(1).choices(range(6), k=40)):
        write(cluster, topic, partition, b"%d" % turn)
        assert reader.fetch(wait_ms=FOR_EVER_MS) == [b"%d" % turn]


def test_a_frozen_broker_does_not_delay_the_records_of_the_others(cluster, proxy):
    topic = one_partition_on_each_broker(cluster)
    write(cluster, topic, 2, b"on the frozen one")
    reader = Reader(proxy, topic, 3)

    with Connection(cluster.brokers[1].direct) as leader, cluster.brokers[3].frozen():
        for value in (b"a", b"b", b"c"):
            api.check(api.produce(leader, topic, Batch([Record(value)])).error)
            assert reader.fetch(wait_ms=FOR_EVER_MS) == [value]

    assert reader.fetch(wait_ms=FOR_EVER_MS) == [b"on the frozen one"]


def test_a_broker_that_cannot_be_reached_holds_up_no_other_for_long(lab, cluster):
    """The answer.timeout is beyond the test's patience."""

    def write_to_all(value):
        batches = {index: Batch([Record(value, timestamp=stamp)]).encode() for index in range(3)}
        api.send_produce_to_all(connection, topic, batches)
        return api.receive_errors(connection)

    proxy = lab.proxy({"proxy": {"answer.timeout": "4m"}})
    topic, stamp = one_partition_on_each_broker(cluster), fine_timestamp()

    with Connection(proxy.address) as connection:
        assert write_to_all(b"before") == [0, 0, 0]
        with cluster.relay.unreachable(cluster.brokers[3].relayed):
            errors = [write_to_all(b"%d" % number) for number in range(200)]
            for partition in (2, 0):
                request = api.one_partition(Writer().int32(old_api.CONSUMER), topic, partition)
                connection.send(Api.LIST_OFFSETS, 1, request.int64(-2))
            listed = [api.skip_to_partition(connection.receive()).int16() for _ in range(2)]
            assert listed == [Error.NOT_LEADER, Error.NONE]
            assert Reader(proxy, topic, 3).fetch(wait_ms=FOR_EVER_MS)
        again = {2: Batch([Record(b"0", timestamp=stamp)]).encode()}
        wait_for(
            "the retry to succeed",
            lambda: (
                api.send_produce_to_all(connection, topic, again)
                or api.receive_errors(connection) == [0]
            ),
        )

    assert errors == [[0, 0, Error.NOT_LEADER]] * 200
    stored = [record.value for batch in lab.log(topic).partitions[2] for record in batch.records]
    assert stored == [b"before", b"0"]


def test_kafkajs_repeats_the_partitions_that_succeeded_beside_one_that_failed(
    lab, cluster, measured
):
    def start(name):
        topic = one_partition_on_each_broker(cluster, name)
        return lab.producer("kafkajs", proxy.address, Workload(32, keys=32), topic=topic, held=True)

    settings = {"proxy": {"answer.timeout": "2s"}, "topic content-*": {"retry.match": "content"}}
    proxy = lab.proxy(settings)
    default, content = producers = [start("default"), start("content")]
    faults.send_undisturbed(producers, 0.5)

    with cluster.relay.unreachable(cluster.brokers[3].relayed):
        for producer in producers:
            producer.release(16)
        wait_for("error 6", lambda: all(map(guarantees.resent_requests, producers)))

    measured("default", verdict := lab.verdict(default))
    assert verdict.duplicated > 0
    assert guarantees.excuse_resent_requests(default, verdict).is_exactly_once
    failed = [r.value for batch in lab.log(default.topic).partitions[2] for r in batch.records]
    assert len(set(failed)) == len(failed)
    assert lab.verdict(content).is_exactly_once


def test_max_bytes_holds_over_all_leaders_and_starves_none(cluster, proxy):
    topic = cluster.create_topic(partitions=3)
    for partition in range(3):
        write(cluster, topic, partition, *[b"%d" % partition * 10_000] * 20)
    reader = Reader(proxy, topic, 3)

    seen = set()

    def all_have_had_a_turn():
        reader.offsets = dict.fromkeys(reader.offsets, 0)  # so no leader ever runs dry
        values = reader.fetch(total_bytes=25_000, wait_ms=FOR_EVER_MS)
        assert len(values) in (1, 2)
        seen.update(values)
        return len(seen) == 3

    wait_for("a record of each partition", all_have_had_a_turn)


def test_a_broker_that_joins_needs_no_port(lab, cluster, proxy):
    newcomer = cluster.add_broker()
    try:
        topic = cluster.create_topic(replicas=[newcomer.id])
        with Connection(proxy.address) as connection:
            api.check(api.produce(connection, topic, Batch([Record(b"new")])).error)
        assert Reader(proxy, topic, 1).fetch(wait_ms=FOR_EVER_MS) == [b"new"]
        cluster.delete_topic(topic)
    finally:
        cluster.remove_broker(newcomer)


def test_a_missing_topic_or_partition_gets_the_error_of_a_broker(cluster, proxy):
    topic = cluster.create_topic()
    write(cluster, topic, 0, b"there")

    with Connection(proxy.address) as connection:
        assert old_api.fetch(connection, 3, "missing", {0: 0})[0].error == 3
        assert old_api.list_offsets(connection, "missing", -1)[0] == 3
        assert old_api.fetch(connection, 3, topic, {7: 0})[7].error == 3
        assert old_api.fetch(connection, 3, topic, {0: 9})[0].error == Error.OFFSET_OUT_OF_RANGE


def test_requests_for_a_real_broker_get_an_error_and_the_log_has_the_cure(proxy):
    def broker_zero():
        return Writer().count(1).int8(4).string("0")

    with Connection(proxy.address) as connection:
        described = connection.call(Api.DESCRIBE_CONFIGS, 1, broker_zero().count(-1).int8(0))
        altered = connection.call(Api.ALTER_CONFIGS, 0, broker_zero().count(0).int8(0))
        dirs = connection.call(Api.DESCRIBE_LOG_DIRS, 3, Writer(flexible=True).count(-1).tags())

    for answer in (described, altered):
        answer.raw(8)  # throttle time, count
        assert answer.int16() == Error.INVALID_REQUEST
        assert CURE in answer.string()
    assert (dirs.int32(), dirs.int16()) == (0, Error.INVALID_REQUEST)
    proxy.wait_for_log(f"DescribeLogDirs request is refused: .*{CURE}")


def test_a_request_for_too_many_partitions_closes_only_its_connection(cluster, proxy):
    topic = cluster.create_topic()
    request = Writer().int32(-1).count(1).string(topic).count(65_537)
    for partition in range(65_537):
        request.int32(partition).int64(-1)

    with Connection(proxy.address) as other, Connection(proxy.address) as connection:
        with pytest.raises(ConnectionError):
            connection.call(Api.LIST_OFFSETS, 1, request)
        assert api.end_offset(other, topic, 0, replica=old_api.CONSUMER) == 0
    proxy.wait_for_log("more than 65536 partitions")


@pytest.mark.parametrize("level", ["read_uncommitted", "read_committed"])
def test_a_listener_can_hide_aborted_records_of_all_leaders(lab, cluster, level):
    proxy = lab.proxy({LISTENER: {"isolation.level": level}})
    topic, steps = cluster.create_topic(partitions=3), ["commit:a", "abort:b", "commit:c"]
    run([*artifacts.java_program("Transact"), str(proxy.address), topic, *steps])

    reader = lab.consumer(
        "librdkafka", proxy.address, topic, {"isolation.level": "read_uncommitted"}
    )
    reader.wait_for("the last records", lambda: reader.values.count(b"c") == 3)

    assert set(reader.values) == {b"a", b"c"} | ({b"b"} if level == "read_uncommitted" else set())


def test_it_works_with_tls(lab, cluster, pki):
    keys = {"security.protocol": "SSL", "ssl.certificate.location": pki["server.pem"]}
    proxy, topic = lab.proxy({LISTENER: keys}), cluster.create_topic(partitions=PARTITIONS)
    settings = {"security.protocol": "SSL", "ssl.ca.location": str(pki.ca)}
    workload = Workload(count=2000, size=5000, keys=100, settings=settings)

    verdict = lab.verdict(lab.producer("librdkafka", proxy.address, workload, topic=topic))
    reader = lab.consumer("librdkafka", proxy.address, topic, settings)
    reader.wait_for("every record", lambda: len(reader.values) >= workload.count)

    assert verdict.is_exactly_once
    assert sorted(reader.values) == sorted(lab.log(topic).values)


def test_the_acl_tool(secured):
    proxy = secured.proxy({LISTENER: {"routing": "single"}}, brokers=secured.cluster.direct)
    entry = "--allow-principal User:carol --operation Read --topic made-by-the-tool"

    def tool(arguments):
        words = f"--bootstrap-server {proxy.address} {arguments}".split()
        return secured.cluster.tool("org.apache.kafka.tools.AclCommand", *words)

    tool(f"--add {entry}")
    wait_for("the new ACL", lambda: "User:carol" in tool("--list"))
    tool(f"--remove --force {entry}")
    wait_for("the ACL to go", lambda: "User:carol" not in tool("--list"))


def test_kafka_connect_in_distributed_mode(lab, cluster, proxy, tmp_path):
    def start(name, **config):
        url, body = f"http://{rest}/connectors/{name}/config", json.dumps(config).encode()
        request = urllib.request.Request(
            url, body, {"Content-Type": "application/json"}, method="PUT"
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        wait_for(name, lambda: direct.open(request).read(), tolerate=(OSError,))

    topic, rest = cluster.create_topic(partitions=PARTITIONS), unused_address()
    source, sink, worker = (tmp_path / name for name in ("source", "sink", "worker.properties"))
    lines = [f"line-{number}" for number in range(500)]
    source.write_text("".join(f"{line}\n" for line in lines))
    sink.touch()
    text = "org.apache.kafka.connect.storage.StringConverter"
    worker.write_text(
        f"bootstrap.servers={proxy.address}\ngroup.id={topic}\nlisteners=http://{rest}\n"
        f"key.converter={text}\nvalue.converter={text}\nplugin.discovery=service_load\n"
        "offset.storage.partitions=3\n"
        + "".join(f"{k}.storage.topic={topic}-{k}\n" for k in ("config", "offset", "status"))
    )
    main = "org.apache.kafka.connect.cli.ConnectDistributed"

    with cluster.relay.watch_for_strangers(proxy.pid) as strangers:
        lab.server([*artifacts.java(artifacts.connect_classpath(), main), worker], "connect.log")
        start("in", **{"connector.class": "FileStreamSource"}, file=str(source), topic=topic)
        start("out", **{"connector.class": "FileStreamSink"}, file=str(sink), topics=topic)
        wait_for("the lines to arrive", lambda: set(sink.read_text().split()) == set(lines))

    assert strangers == []
