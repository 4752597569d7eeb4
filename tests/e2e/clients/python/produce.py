"""Producer driver for librdkafka and kafka-python. rig/producer.py describes the interface."""

import argparse
import itertools
import sys
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple


class Message(NamedTuple):
    number: int
    key: bytes | None
    value: bytes
    headers: list[tuple[str, Any]]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", choices=LIBRARIES, required=True)
    for name in ("bootstrap", "topic", "client-id", "codec", "payload", "protocol", "settings"):
        parser.add_argument(f"--{name}", required=True)
    for name in ("acks", "retries", "request-timeout-ms", "keys", "size", "timestamp"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--headers", type=lambda text: text == "true", required=True)
    return parser.parse_args()


def messages(options: argparse.Namespace) -> Iterator[Message]:
    indexes = itertools.count()
    for line in sys.stdin:
        for index in itertools.islice(indexes, int(line)):
            key = f"key-{index % options.keys}".encode() if options.keys else None
            value = options.payload or f"{options.client_id}:{index}:".ljust(options.size, ".")
            headers = [("index", str(index).encode())] if options.headers else []
            yield Message(index, key, value.encode(), headers)


def report(line: str) -> None:
    sys.stdout.write(line + "\n")
    sys.stdout.flush()


def librdkafka_settings(options: argparse.Namespace) -> dict[str, Any]:
    settings = {
        "bootstrap.servers": options.bootstrap,
        "client.id": options.client_id,
        "enable.idempotence": False,
        "acks": options.acks,
        "retries": options.retries,
        "request.timeout.ms": options.request_timeout_ms,
        "socket.timeout.ms": options.request_timeout_ms,
        "compression.type": options.codec,
        "queue.buffering.max.messages": 0,
        "reconnect.backoff.max.ms": 500,
    }
    if options.protocol:
        settings |= {"api.version.request": False, "broker.version.fallback": options.protocol}
    return settings | dict(pair.split("=", 1) for pair in options.settings.split(",") if pair)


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


def import_kafka_python() -> Any:
    import six

    # The copy of six inside kafka-python 2.0.2 cannot be imported from Python 3.12 on.
    sys.modules["kafka.vendor.six.moves"] = six.moves
    import kafka

    return kafka


def produce_with_kafka_python(options: argparse.Namespace) -> None:
    def on_success(index: int, stored: Any) -> None:
        report(f"ack {index} {stored.partition} {stored.offset}")

    def on_failure(index: int, error: Exception) -> None:
        report(f"fail {index} {type(error).__name__}")

    producer = import_kafka_python().KafkaProducer(
        bootstrap_servers=options.bootstrap.split(","),
        client_id=options.client_id,
        acks=options.acks,
        retries=options.retries,
        request_timeout_ms=options.request_timeout_ms,
        compression_type=None if options.codec == "none" else options.codec,
        api_version=tuple(map(int, options.protocol.split("."))) if options.protocol else None,
        api_version_auto_timeout_ms=30_000,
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


LIBRARIES = {"librdkafka": produce_with_librdkafka, "kafka-python": produce_with_kafka_python}

if __name__ == "__main__":
    arguments = parse_options()
    LIBRARIES[arguments.library](arguments)
