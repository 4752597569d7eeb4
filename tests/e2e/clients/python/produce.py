"""Producer driver for the Python libraries. rig/producer.py describes the interface."""

import argparse
import itertools
import sys
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import driver
from driver import report


class Message(NamedTuple):
    number: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, Any]]


def parse_options() -> argparse.Namespace:
    parser = driver.option_parser(LIBRARIES, "codec", "payload")
    for name in ("acks", "retries", "request-timeout-ms", "keys", "size", "timestamp"):
        parser.add_argument(f"--{name}", type=int, required=True)
    for name in ("headers", "blanks"):
        parser.add_argument(f"--{name}", type=lambda text: text == "true", required=True)
    return parser.parse_args()


def new_message(options: argparse.Namespace, index: int) -> Message:
    def or_blank(data: bytes | None, turn: int) -> bytes | None:
        return {1: b"", 2: None}.get(turn, data) if options.blanks else data

    key = f"key-{index % options.keys}".encode() if options.keys else None
    value = options.payload or f"{options.client_id}:{index}:".ljust(options.size, ".")
    headers = [("index", str(index).encode())] if options.headers else []
    return Message(
        index, or_blank(key, index % 5), or_blank(value.encode(), index % 5 - 2), headers
    )


def bursts(options: argparse.Namespace) -> Iterator[list[Message]]:
    indexes = itertools.count()
    for line in sys.stdin:
        yield [new_message(options, index) for index in itertools.islice(indexes, int(line))]


def messages(options: argparse.Namespace) -> Iterator[Message]:
    return itertools.chain.from_iterable(bursts(options))


def librdkafka_settings(options: argparse.Namespace) -> dict[str, Any]:
    settings = {
        "enable.idempotence": False,
        "acks": options.acks,
        "retries": options.retries,
        "request.timeout.ms": options.request_timeout_ms,
        "socket.timeout.ms": options.request_timeout_ms,
        "compression.type": options.codec,
        "queue.buffering.max.messages": 0,
        "reconnect.backoff.max.ms": 500,
    }
    return settings | driver.librdkafka_settings(options)


def produce_with_librdkafka(options: argparse.Namespace) -> None:
    import confluent_kafka

    def on_delivery(index: int, error: Any, message: Any) -> None:
        if error:
            report(f"fail {index} {error.name()}")
        else:
            offset = -1 if message.offset() is None else message.offset()
            report(f"ack {index} {message.partition()} {offset}")

    def deliver_reports() -> None:
        while not all_sent.is_set():
            producer.poll(0.1)
        producer.flush()

    producer = confluent_kafka.Producer(librdkafka_settings(options))
    all_sent = threading.Event()
    reporter = threading.Thread(target=deliver_reports, daemon=True)
    reporter.start()
    for message in messages(options):
        producer.produce(
            options.topic,
            message.value,
            message.key,
            headers=message.headers,
            timestamp=options.timestamp,
            on_delivery=partial(on_delivery, message.number),
        )
    all_sent.set()
    reporter.join()


def produce_with_kafka_python(options: argparse.Namespace) -> None:
    def on_success(index: int, stored: Any) -> None:
        report(f"ack {index} {stored.partition} {stored.offset}")

    def on_failure(index: int, error: Exception) -> None:
        report(f"fail {index} {type(error).__name__}")

    producer = driver.import_kafka_python().KafkaProducer(
        **driver.kafka_python_settings(options),
        acks=options.acks,
        retries=options.retries,
        request_timeout_ms=options.request_timeout_ms,
        compression_type=None if options.codec == "none" else options.codec,
    )
    for message in messages(options):
        future = producer.send(
            options.topic,
            message.value,
            message.key,
            headers=message.headers,
            timestamp_ms=options.timestamp or None,
        )
        future.add_callback(on_success, message.number).add_errback(on_failure, message.number)
    producer.flush()
    producer.close()


def produce_with_pykafka(options: argparse.Namespace) -> None:
    from pykafka.common import CompressionType

    client = driver.pykafka_client(options)
    producer = client.topics[options.topic].get_producer(
        compression=getattr(CompressionType, options.codec.upper()),
        required_acks=options.acks,
        max_retries=options.retries,
        linger_ms=10,
        delivery_reports=True,
    )
    # Only the thread that sent a record can get its report.
    for burst in bursts(options):
        numbers = {
            id(producer.produce(each.value, each.key, options.timestamp or None)): each.number
            for each in burst
        }
        for _ in burst:
            sent, error = producer.get_delivery_report()
            outcome = repr(error) if error else f"{sent.partition_id} {sent.offset}"
            report(f"{'fail' if error else 'ack'} {numbers[id(sent)]} {outcome}")
    producer.stop()


LIBRARIES = {
    "librdkafka": produce_with_librdkafka,
    "kafka-python": produce_with_kafka_python,
    "pykafka": produce_with_pykafka,
}

if __name__ == "__main__":
    arguments = parse_options()
    LIBRARIES[arguments.library](arguments)
