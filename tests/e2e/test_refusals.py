"""What a broker refuses fails soon, with its own error, and alone.

The proxy's own timeouts are longer than the rig waits, so no answer here comes from one of them.
"""

import contextlib
import socket
import struct
import threading

import lz4.frame
import pytest

from rig import api, records
from rig.admin import Admin, watched
from rig.api import Error
from rig.checker import count_records
from rig.cluster import Cluster
from rig.compression import CODECS, Codec
from rig.lab import Lab
from rig.net import unused_address
from rig.pipeline import Pipeline
from rig.proxy import LISTENER
from rig.records import Batch, Record, fine_timestamp
from rig.relay import Fault
from rig.sender import Sender
from rig.wait import wait_for
from rig.wire import Api, Connection

ENDLESS = {"answer.timeout": "1h", "delivery.timeout": "2h", "drain.timeout": "1h"}
REQUEST_MAX = 1_000_000
MISSING = Error.UNKNOWN_TOPIC_OR_PARTITION
TOO_FEW = Error.NOT_ENOUGH_REPLICAS


@pytest.fixture(scope="module")
def cluster(pytestconfig, tmp_path_factory):
    """One running broker, and a second that has stopped, so that its replicas are out of sync."""
    settings = {"socket.request.max.bytes": REQUEST_MAX, "auto.create.topics.enable": "true"}
    folder, version = tmp_path_factory.mktemp("kafka-refusing"), pytestconfig.getoption("kafka")
    with Cluster(folder, size=1, version=version, settings=settings) as cluster:
        cluster.remove_broker(cluster.add_broker())
        yield cluster


@pytest.fixture
def lab(cluster, tmp_path):
    cluster.relay.heal()
    with Lab(cluster, tmp_path) as lab:
        yield lab


def start(lab, config=None, **options):
    return lab.proxy(watched({"proxy": ENDLESS} | (config or {})), **options)


def one(value):
    return Batch([Record(value)])


def exchange(address, writes, client_id="rig"):
    """Pipelines pairs of topic and batch, and returns their errors."""
    with Connection(address, client_id) as connection:
        for topic, batch in writes:
            api.send_produce(connection, topic, batch)
        return [api.receive_produced(connection).error for _ in writes]


def write(address, topic, value, **options):
    with Connection(address) as connection:
        return api.produce(connection, topic, one(value), **options).error


# --- Error -1 ---


def with_linked_blocks(patch):
    linked = Codec(3, lambda data: lz4.frame.compress(data, block_linked=True), bytes)
    patch.setitem(CODECS, "lz4", linked)
    return Batch([Record(bytes(200_000))], "lz4").encode()


def with_equal_offsets(patch):
    encode = records._encode_record
    patch.setattr(records, "_encode_record", lambda record, _, first: encode(record, 0, first))
    return Batch([Record(b"a"), Record(b"b")], "gzip").encode()


@pytest.mark.parametrize("make_bad", [with_linked_blocks, with_equal_offsets])
def test_a_batch_that_always_gets_error_minus_1_fails_alone(lab, cluster, make_bad):
    with pytest.MonkeyPatch.context() as patch:
        bad = make_bad(patch)
    for address in (cluster.direct, start(lab).address):
        topic = cluster.create_topic()
        errors = exchange(address, [(topic, batch) for batch in (one(b"1"), bad, one(b"2"))])

        assert errors == [0, Error.UNKNOWN_SERVER_ERROR, 0]
        assert lab.log(topic).values == [b"1", b"2"]


# A broker that has to compress a batch anew fails on a negative timestamp, merged or not.
RECOMPRESSING = {"compression.type": "gzip"}
UNWRITABLE = Record(b"bad", timestamp=-5)


@pytest.mark.parametrize("acks", [-1, 0])
def test_records_that_are_merged_with_such_a_batch_are_stored(lab, cluster, acks):
    proxy, topic = start(lab), cluster.create_topic(configs=RECOMPRESSING)
    good = [b"%d" % number for number in range(8)]
    batches = [*map(one, good[:4]), Batch([UNWRITABLE]), *map(one, good[4:])]
    assert exchange(cluster.direct, [(topic, batches[4])]) == [Error.UNKNOWN_SERVER_ERROR]

    with Connection(proxy.address, topic) as connection:
        with cluster.relay.stall_requests(topic):
            for batch in batches:
                api.send_produce(connection, topic, batch, acks=acks)
            cluster.relay.wait_for_fault(Fault.STALL_REQUESTS, topic)
        errors = [api.receive_produced(connection).error for _ in batches if acks]

    assert errors == ([0, 0, 0, 0, -1, 0, 0, 0, 0] if acks else [])
    wait_for("the good records", lambda: lab.log(topic).values == good)


# --- Topics and partitions that do not exist ---


def delete(cluster, topic):
    cluster.delete_topic(topic)
    wait_for(f"{topic} to go", lambda: not cluster.metadata(topic).topics[topic])


@pytest.mark.parametrize("was_written", [True, False], ids=["deleted", "unknown"])
def test_a_write_to_a_missing_topic_fails_alone_and_for_good(lab, cluster, was_written):
    healthy = cluster.create_topic()
    for address in (cluster.direct, start(lab).address):
        topic = f"{healthy}-{address.port}"
        if was_written:
            assert write(address, cluster.create_topic(name=topic), b"before") == 0
            delete(cluster, topic)

        errors = exchange(address, [(topic, one(b"failed")), (healthy, one(b"behind it"))])
        api.auto_create(address, topic)
        cluster.wait_until_in_sync(topic)

        assert errors == [MISSING, 0]
        assert write(address, topic, b"after") == 0
        assert lab.log(topic).values == [b"after"]


def test_a_topic_with_fewer_partitions_fails_only_the_writes_to_the_others(lab, cluster):
    batches = dict.fromkeys(range(4), one(b"x").encode())
    for address in (cluster.direct, start(lab).address):
        topic = cluster.create_topic(partitions=4)
        with Connection(address) as connection:
            api.send_produce_to_all(connection, topic, batches)
            assert api.receive_errors(connection) == [0] * 4
            delete(cluster, topic)
            cluster.create_topic(name=topic, partitions=2)
            for _ in range(20):
                api.send_produce_to_all(connection, topic, batches)
                assert sorted(api.receive_errors(connection)) == [0, 0, MISSING, MISSING]
        assert count_records(cluster, topic) == 40


def test_a_missing_topic_closes_a_connection_with_acks_0(lab, cluster):
    """Nothing else makes the client refresh its metadata, and so create the topic."""
    for address in (cluster.direct, start(lab).address):
        with Connection(address) as connection:
            api.send_produce(connection, f"missing-{address.port}", one(b"x"), acks=0)
            assert connection.is_closed_by_peer()


def test_a_client_with_acks_0_that_never_reads_finds_that_close(lab, cluster):
    """sarama notices only when a write fails."""

    def write_fails(connection):
        try:
            api.send_produce(connection, "missing-for-ever", one(b"x"), acks=0)
        except ConnectionError:
            return True

    for address in (cluster.direct, start(lab).address):
        with Connection(address) as connection:
            wait_for("a write to fail", lambda c=connection: write_fails(c))


def test_a_batch_for_a_deleted_topic_holds_up_neither_a_start_nor_a_drain(lab, cluster):
    proxy, sender = start(lab), Sender(cluster)
    with sender.unconfirmed(proxy.address, Record(b"open")):
        proxy.kill()
    delete(cluster, sender.topic)

    proxy.start()
    assert proxy.recovered().batches == 1
    wait_for("readiness", lambda: Admin(proxy).get("/readyz").status == 200)
    with sender.connect(proxy.address) as connection:
        sender.send(connection, Record(b"never"), acks=0)
        assert write(proxy.address, cluster.create_topic(), b"x") == 0
    proxy.restart()
    assert proxy.recovered().batches == 0


# --- min.insync.replicas ---


def require_replicas(cluster, topic, count):
    """Waits for the broker to act on it, as a batch that it can only refuse shows."""
    api.set_topic_config(cluster.direct, topic, "min.insync.replicas", count)
    probe = one(bytes(20_000))
    error = TOO_FEW if count > 1 else Error.MESSAGE_TOO_LARGE
    wait_for("the setting", lambda: exchange(cluster.direct, [(topic, probe)]) == [error])


def with_absent_follower(cluster, *, required):
    topic = f"lacking-{fine_timestamp()}"
    with Connection(cluster.direct) as connection:
        api.check(api.create_topic(connection, topic, [[1, 2]], {"max.message.bytes": 10_000}))
    require_replicas(cluster, topic, required)
    return topic


def test_a_topic_below_min_insync_replicas_fails_its_writes_while_that_lasts(lab, cluster):
    proxy, healthy = start(lab, {"proxy": ENDLESS | {"threads": 1}}), cluster.create_topic()
    topic = with_absent_follower(cluster, required=2)
    writes = [(topic, one(b"failed")), (healthy, one(b"behind it"))]
    assert exchange(cluster.direct, writes) == [TOO_FEW, 0]

    assert exchange(proxy.address, writes, topic) == [TOO_FEW, 0]
    assert "retrying a write" in proxy.log, "there is a grace"
    assert exchange(proxy.address, writes[:1], f"{topic}-late") == [TOO_FEW]
    assert cluster.relay.requests(Api.PRODUCE, f"{topic}-late") == 1, "there is no second grace"

    require_replicas(cluster, topic, 1)
    assert exchange(proxy.address, [(topic, one(b"after"))], topic) == [0]
    assert lab.log(topic).values == [b"after"]


def test_a_stored_batch_that_then_lacks_replicas_is_answered_and_not_repeated(lab, cluster):
    proxy, record = start(lab), Record(b"once")
    topic = with_absent_follower(cluster, required=1)
    with Connection(proxy.address, topic) as connection:
        with cluster.relay.stall_answers(topic, Api.PRODUCE):
            api.send_produce(connection, topic, Batch([record]))
            cluster.relay.wait_for_fault(Fault.STALL_ANSWERS, topic)
            require_replicas(cluster, topic, 2)
            cluster.relay.cut(topic)
        assert api.receive_produced(connection).error == Error.NOT_ENOUGH_REPLICAS_AFTER_APPEND
        assert api.produce(connection, topic, Batch([record])).error == TOO_FEW

        require_replicas(cluster, topic, 1)
        wait_for("the retry", lambda: api.produce(connection, topic, Batch([record])).error == 0)
    assert lab.log(topic).values == [b"once"]


def test_acks_0_is_stored_below_min_insync_replicas(lab, cluster):
    topic = with_absent_follower(cluster, required=2)
    with Connection(cluster.direct) as direct, Connection(start(lab).address) as proxied:
        for stored, connection in enumerate((direct, proxied), 1):
            api.send_produce(connection, topic, one(b"x"), acks=0)
            wait_for("the record", lambda n=stored: api.end_offset(direct, topic, 0) == n)


@pytest.mark.parametrize("section", [LISTENER, "topic lacking-*"])
def test_acks_client_asks_for_no_more_than_the_client_did(lab, cluster, section):
    topic = with_absent_follower(cluster, required=2)
    for address in (cluster.direct, start(lab, {section: {"acks": "client"}}).address):
        with Connection(address) as connection:
            for acks in (1, -1, 1):
                api.send_produce(connection, topic, one(b"%d" % acks), acks=acks)
            assert [api.receive_produced(connection).error for _ in range(3)] == [0, TOO_FEW, 0]

    with Connection(cluster.direct) as direct:
        assert api.end_offset(direct, topic, 0) == 4


# --- Groups ---


def test_an_output_that_cannot_be_written_fails_in_a_transaction_too(lab, cluster):
    pipeline = Pipeline(cluster, "refused", output_configs=RECOMPRESSING)
    pipeline.feed(3)
    app = lab.member(start(lab, pipeline.config()).address, pipeline)
    app.join()
    inputs = app.poll()

    assert app.write(inputs, partition=7).error == MISSING
    assert app.heartbeat() == Error.NONE, "that did not cost the transaction"
    assert app.write([UNWRITABLE]).error == Error.UNKNOWN_SERVER_ERROR

    assert app.heartbeat() == Error.ILLEGAL_GENERATION
    app.join()
    app.copy()
    assert app.commit() == Error.NONE
    assert pipeline.outcome().is_exactly_once


def test_a_held_commit_is_not_released_past_an_output_that_was_to_be_retried(lab, cluster):
    pipeline = Pipeline(cluster, "gave-up")
    pipeline.feed(3)
    app = lab.member(start(lab, pipeline.holding("delay", "100ms")).address, pipeline)
    app.join()

    assert app.write(app.poll(), partition=7).error == MISSING
    assert app.commit() == Error.NONE

    wait_for("the rewind", lambda: app.heartbeat() == Error.ILLEGAL_GENERATION)
    assert pipeline.committed == 0


# --- The size of requests ---


def test_no_request_is_larger_than_1_mb(lab, cluster):
    """The broker closes a connection that sends more."""
    topic = cluster.create_topic(partitions=8)
    batch = Batch([Record(bytes(1000))] * 240).encode()
    for address in (cluster.brokers[1].relayed, (proxy := start(lab)).address):
        client_id = f"{topic}-{address.port}"
        with Connection(address, client_id) as connection:
            with cluster.relay.stall_requests(client_id):
                for first in (0, 4) * 4:
                    batches = dict.fromkeys(range(first, first + 4), batch)
                    api.send_produce_to_all(connection, topic, batches)
                cluster.relay.wait_for_fault(Fault.STALL_REQUESTS, client_id)
            assert [api.receive_errors(connection) for _ in range(8)] == [[0] * 4] * 8

    assert count_records(cluster, topic) == 2 * 8 * 4 * 240
    assert "retrying a write" not in proxy.log


def test_a_batch_that_stamps_enlarge_beyond_1_mb_goes_in_parts(lab, cluster):
    topic = cluster.create_topic()
    proxy = start(lab, {f"topic {topic}": {"message.id.stamp": "id"}})

    assert exchange(proxy.address, [(topic, Batch([Record(b"x")] * 25_000))]) == [0]
    assert count_records(cluster, topic) == 25_000
    assert "retrying a write" not in proxy.log


# --- What an answer explains ---


def test_record_errors_name_the_records_of_the_clients_own_batch(lab, cluster):
    """The proxy leaves out the first two records, whose IDs it has seen."""
    topic = cluster.create_topic(configs={"cleanup.policy": "compact"})
    proxy = start(lab, {f"topic {topic}": {"message.id": "key"}})
    known = [Record(b"v", b"a"), Record(b"v", b"b")]
    batch = Batch([*known, Record(b"keyless"), Record(b"v", b"c"), Record(b"keyless")])

    with Connection(cluster.direct) as direct, Connection(proxy.address) as proxied:
        assert api.produce(proxied, topic, Batch(known)).error == 0
        expected, got = (api.produce_for_details(each, topic, batch) for each in (direct, proxied))

    assert [index for index, _ in expected.record_errors] == [2, 4]
    assert (got.error, got.record_errors) == (expected.error, expected.record_errors)
    assert got.message
    assert "absorbed 2 duplicates" in proxy.log


# --- Versions ---


@contextlib.contextmanager
def offering(cluster, produce_versions):
    """Stands before the broker, and claims that it has only these versions of Produce."""
    broker, seen = cluster.brokers[1], []
    real = api.api_versions(cluster.direct)[Api.PRODUCE]
    old, new = (struct.pack(">hhh", Api.PRODUCE, r[0], r[-1]) for r in (real, produce_versions))
    front = unused_address()

    def frames(source):
        with contextlib.suppress(OSError), source.makefile("rb") as stream:
            while size := stream.read(4):
                yield size + stream.read(int.from_bytes(size, "big"))

    def carry_requests(client, server):
        for frame in frames(client):
            key, version = struct.unpack_from(">hh", frame, 4)
            seen.extend([version] * (key == Api.PRODUCE))
            server.sendall(frame)
        server.shutdown(socket.SHUT_WR)

    def carry_answers(client, server):
        with client, server, contextlib.suppress(OSError):
            for number, frame in enumerate(frames(server)):
                edited = frame if number else frame.replace(old, new, 1)
                client.sendall(edited.replace(port_field(broker.relayed), port_field(front)))

    def accept(listener):
        with contextlib.suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(broker.behind_relay)
                for carry in (carry_requests, carry_answers):
                    threading.Thread(target=carry, args=ends, daemon=True).start()

    with socket.create_server(front) as listener:
        threading.Thread(target=accept, args=[listener], daemon=True).start()
        yield front, seen
        listener.shutdown(socket.SHUT_RDWR)


def port_field(address):
    """The end of a broker's entry in Metadata."""
    return address.host.encode() + struct.pack(">i", address.port)


@pytest.mark.parametrize(
    ("offered", "chosen"), [(range(10), 8), (range(3, 6), 5), (range(9, 14), 9)], ids=str
)
def test_produce_goes_at_a_version_that_the_broker_offers(lab, cluster, offered, chosen):
    topic = cluster.create_topic()
    with offering(cluster, offered) as (address, seen):
        proxy = start(lab, brokers=address)
        assert write(proxy.address, topic, b"x") == 0
        proxy.stop()

    assert set(seen) == {chosen}
    assert lab.log(topic).values == [b"x"]
