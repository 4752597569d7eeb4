"""message.id.stamp gives each record one UUID, and the example sink makes one row of it."""

import uuid
from dataclasses import replace

import pytest

from rig import api, artifacts, messages, old_api
from rig.api import Error
from rig.clients import ALL_CODECS
from rig.postgres import Postgres
from rig.producer import Workload
from rig.records import Batch, Record, awkward_records, fine_timestamp, now_ms
from rig.relay import Fault
from rig.sender import Sender
from rig.wait import wait_for
from rig.wire import Api

HEADER = b"message-id"
STAMPED = {"topic *": {"message.id.stamp": HEADER.decode()}}
# What the table would hold without ON CONFLICT.
COUNT_ATTEMPTS = """
    CREATE TABLE attempts (id text);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO attempts VALUES (NEW.id); RETURN NEW; END';
    CREATE TRIGGER note BEFORE INSERT ON records FOR EACH ROW EXECUTE FUNCTION note();
"""


def stamps_of(records):
    assert all(record.headers[-1][0] == HEADER for record in records)
    return [uuid.UUID(record.headers[-1][1].decode()) for record in records]


def unstamped(records):
    return [replace(record, headers=record.headers[:-1]) for record in records]


def test_every_format_and_codec_is_stamped_and_otherwise_kept(lab, cluster):
    proxy, sender = lab.proxy(STAMPED), Sender(cluster)
    records, began = awkward_records(), now_ms()

    with sender.connect(proxy.address) as connection:
        for codec in ALL_CODECS:
            api.check(api.produce(connection, sender.topic, Batch(records, codec)).error)
        for format, version in ((1, 2), (0, 0)):
            old = messages.encode(format, records, "gzip")
            api.check(old_api.produce(connection, version, sender.topic, old).error)

    log = lab.log(sender.topic)
    assert [batch.codec for batch in log.batches] == [*ALL_CODECS, "gzip", "gzip"]
    *modern, format_1, format_0 = (unstamped(batch.records) for batch in log.batches)
    assert modern == [records] * len(ALL_CODECS)
    assert format_1 == [messages.as_seen_in(1, record) for record in records]
    assert [(r.key, r.value) for r in format_0] == [(r.key, r.value) for r in records]
    stamps = stamps_of(log.records)
    assert len(set(stamps)) == len(stamps)
    assert {(stamp.version, stamp.variant) for stamp in stamps} == {(7, uuid.RFC_4122)}
    assert all(began - 1000 <= stamp.int >> 80 <= now_ms() + 1000 for stamp in stamps)


def test_a_batch_that_its_stamps_make_too_large_is_split(lab, cluster):
    proxy, batch = lab.proxy(STAMPED), Batch([Record(b"%d" % n) for n in range(200)])
    topic = cluster.create_topic(configs={"max.message.bytes": len(batch.encode())})

    with api.connect_to_leader(proxy.address, topic) as connection:
        assert api.produce(connection, topic, batch).offset == 0

    log = lab.log(topic)
    assert len(log.batches) > 1
    assert unstamped(log.records) == batch.records
    assert len(set(stamps_of(log.records))) == len(batch.records)


def test_a_header_that_is_there_is_kept(lab, cluster):
    proxy, sender = lab.proxy(STAMPED), Sender(cluster)
    own, bare = Record(b"own", headers=((HEADER, b"mine"), (b"z", b"1"))), Record(b"bare")

    api.check(sender.produce(proxy.address, own, bare).error)

    first, second = lab.log(sender.topic).records
    assert (first, *unstamped([second])) == (own, bare)
    assert stamps_of([second])


@pytest.mark.parametrize(("dedup", "copies"), [("on", 1), ("observe", 2)])
def test_a_retry_gets_no_second_uuid(lab, cluster, dedup, copies):
    """After a closed connection, a kill with the batch in flight, and a kill after the answer."""
    proxy = lab.proxy({"topic *": STAMPED["topic *"] | {"dedup": dedup}}, relayed=True)
    sender = Sender(cluster)
    records = [Record(b"%d" % n, timestamp=fine_timestamp()) for n in range(3)]

    with sender.unconfirmed(proxy.listen, records[0]):
        pass
    assert sender.produce(proxy.listen, records[0]).error == Error.NONE

    with sender.unconfirmed(proxy.listen, records[1]):
        proxy.kill()
    proxy.start()
    assert proxy.recovered().batches == 1
    assert sender.produce(proxy.listen, records[1]).error == Error.NONE

    with sender.connect(proxy.address) as connection:
        proxy.relay.drop_answer(Fault.DROP_AND_SILENCE, sender.topic)
        sender.send(connection, records[2])
        proxy.relay.wait_for_fault(Fault.DROP_AND_SILENCE, sender.topic)
        proxy.kill()
    proxy.start()
    assert sender.produce(proxy.address, records[2]).error == Error.NONE

    stored = lab.log(sender.topic).records
    assert unstamped(stored) == [record for record in records for _ in range(copies)]
    assert len(set(stamps_of(stored))) == len(stored)


@pytest.mark.parametrize(
    ("count", "kills"), [(2000, 1), pytest.param(100_000, 10, marks=pytest.mark.long)]
)
def test_the_postgres_sink_ends_with_one_row_per_record(lab, cluster, measured, count, kills):
    """All records are equal, so only the stamp tells them apart. A trigger is the control."""
    proxy = lab.proxy(STAMPED)
    workload = Workload(count=count, payload="click")
    producer = lab.producer("sarama-0.10", proxy.address, workload, held=True)
    topic = producer.topic
    cluster.coordinator(topic)

    with Postgres(lab.folder) as database:
        command = [
            *artifacts.example_program("postgres-sink", "sink.py"),
            *(f"--brokers={cluster.relayed}", f"--topic={topic}", f"--group={topic}"),
            *(f"--database={database.url}", "--set=session.timeout.ms=2000"),
            "--set=heartbeat.interval.ms=200",
        ]

        def rows(table="records"):
            return int(database.query(f"SELECT count(*) FROM {table}"))

        def committed():
            return sum(max(cluster.committed(topic, topic, n), 0) for n in range(3))

        sink = lab.server(command, "sink.log")
        sink.wait_for_log("loading")
        database.query(COUNT_ATTEMPTS)
        for _ in range(kills):
            # It dies with rows in the table whose offsets never reach Kafka.
            before = rows()
            with cluster.relay.stall_requests("postgres-sink", Api.OFFSET_COMMIT):
                stalls = cluster.relay.faults(Fault.STALL_REQUESTS, "postgres-sink")
                producer.release(count // (kills + 1))
                cluster.relay.wait_for_fault(Fault.STALL_REQUESTS, "postgres-sink", stalls + 1)
                sink.kill()
                cluster.relay.cut("postgres-sink")
            assert committed() == before < rows() < count
            sink = lab.server(command, "sink.log")
            producer.wait_for_reports()
            wait_for("the sink to catch up", lambda: committed() == producer.reported)
        producer.finish()
        wait_for("the sink's last commit", lambda: committed() == count)
        assert sink.stop() == 0

        measured("rows", f"{rows():,} from {rows('attempts'):,} inserts")
        assert rows("attempts") > count
        stored = database.query("SELECT id FROM records WHERE value = 'click'").split()
    assert len(stored) == count
    assert set(map(uuid.UUID, stored)) == set(stamps_of(lab.log(topic).records))
