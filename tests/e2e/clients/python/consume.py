"""Consumer driver for the Python libraries. rig/consumer.py describes the interface."""

import argparse
import contextlib
import sys
import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

import driver

HEARTBEAT_MS = 200
POLL_MS = 100


class Received(NamedTuple):
    partition: int
    offset: int
    timestamp: int | None
    key: bytes | None
    value: bytes | None


class Reader(NamedTuple):
    """One library's consumer."""

    poll: Callable[[], list[Received]]
    assignment: Callable[[], Iterable[int]]
    commit: Callable[[], object]
    close: Callable[[], object]


def open_librdkafka(options: argparse.Namespace) -> Reader:
    import confluent_kafka

    def poll() -> list[Received]:
        received = []
        for m in consumer.consume(500, POLL_MS / 1000):
            partition, offset = m.partition(), m.offset()
            if m.error() or partition is None or offset is None:
                print(m.error(), file=sys.stderr)
            else:
                received.append(Received(partition, offset, m.timestamp()[1], m.key(), m.value()))
        return received

    settings = {
        "group.id": options.group,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        "heartbeat.interval.ms": HEARTBEAT_MS,
        "fetch.wait.max.ms": POLL_MS,
    }
    consumer = confluent_kafka.Consumer(settings | driver.librdkafka_settings(options))
    consumer.subscribe([options.topic])
    return Reader(
        poll,
        lambda: (each.partition for each in consumer.assignment()),
        lambda: consumer.commit(asynchronous=False),
        consumer.close,
    )


def open_kafka_python(options: argparse.Namespace) -> Reader:
    def poll() -> list[Received]:
        return [
            Received(m.partition, m.offset, m.timestamp, m.key, m.value)
            for messages in consumer.poll(POLL_MS).values()
            for m in messages
        ]

    extra = driver.extra_settings(options)
    consumer = driver.import_kafka_python().KafkaConsumer(
        options.topic,
        **driver.kafka_python_settings(options),
        group_id=options.group,
        auto_offset_reset=extra.get("auto.offset.reset", "earliest"),
        enable_auto_commit=False,
        heartbeat_interval_ms=HEARTBEAT_MS,
        fetch_max_wait_ms=POLL_MS,
        # Before Kafka 0.10.1 these two were one setting.
        session_timeout_ms=int(extra.get("session.timeout.ms", 30_000)),
        max_poll_interval_ms=30_000,
    )
    return Reader(
        poll,
        lambda: (each.partition for each in consumer.assignment()),
        consumer.commit,
        consumer.close,
    )


def open_pykafka(options: argparse.Namespace) -> Reader:
    def poll() -> list[Received]:
        messages = iter(consumer.consume, None)
        return [
            Received(m.partition_id, m.offset, m.timestamp, m.partition_key, m.value)
            for m in messages
        ]

    client = driver.pykafka_client(options)
    consumer = client.topics[options.topic].get_balanced_consumer(
        options.group,
        managed=True,
        heartbeat_interval_ms=HEARTBEAT_MS,
        consumer_timeout_ms=POLL_MS,
        rebalance_backoff_ms=HEARTBEAT_MS,
    )
    consumer.client = client
    return Reader(poll, lambda: consumer.partitions or (), consumer.commit_offsets, consumer.stop)


def report_record(record: Received) -> None:
    key, value = ("null" if data is None else f"x{data.hex()}" for data in record[-2:])
    position = f"{record.partition} {record.offset}"
    driver.report(f"record {position} {record.timestamp or -1} {key} {value}")


def consume(reader: Reader) -> None:
    input_reader = threading.Thread(target=sys.stdin.read, daemon=True)
    input_reader.start()
    assigned = None
    while input_reader.is_alive():
        records = reader.poll()
        if assigned != (assigned := sorted(reader.assignment())):
            driver.report(" ".join(["assigned", *map(str, assigned)]))
        for record in records:
            report_record(record)
        if records:
            reader.commit()


LIBRARIES = {
    "librdkafka": open_librdkafka,
    "kafka-python": open_kafka_python,
    "pykafka": open_pykafka,
}

if __name__ == "__main__":
    arguments = driver.option_parser(LIBRARIES, "group").parse_args()
    with contextlib.closing(LIBRARIES[arguments.library](arguments)) as opened:
        consume(opened)
