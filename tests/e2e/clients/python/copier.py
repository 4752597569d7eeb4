"""Copier driver for the Python libraries. rig/copier.py describes the interface."""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import consume
import driver

# Sends the records and flushes. A record that cannot be written ends the program.
Write = Callable[[list[consume.Received]], None]


def open_librdkafka(options: argparse.Namespace) -> tuple[Write, type[Exception]]:
    import confluent_kafka

    def check(error: object, _: Any) -> None:
        assert not error, error

    def write(records: list[consume.Received]) -> None:
        for each in records:
            producer.produce(options.output, each.value, each.key, each.partition, check)
        producer.flush()

    producer = confluent_kafka.Producer(
        {
            "bootstrap.servers": options.bootstrap,
            "client.id": options.output,
            "reconnect.backoff.max.ms": 500,
        }
    )
    return write, confluent_kafka.KafkaException


def open_kafka_python(options: argparse.Namespace) -> tuple[Write, type[Exception]]:
    def write(records: list[consume.Received]) -> None:
        sent = [producer.send(options.output, r.value, r.key, None, r.partition) for r in records]
        producer.flush()
        for future in sent:
            future.get()

    kafka = driver.import_kafka_python()
    settings = driver.kafka_python_settings(options) | {"client_id": options.output}
    producer = kafka.KafkaProducer(**settings, acks=-1, retries=sys.maxsize)
    return write, kafka.errors.KafkaError


def step(*words: object) -> None:
    driver.report(" ".join(map(str, words)))
    if not sys.stdin.readline():
        sys.exit()


def copy(reader: consume.Reader, write: Write, refusal: type[Exception]) -> None:
    while True:
        records = reader.poll()
        step("polled", len(records), *reader.assignment())
        if not records:
            continue
        write(records)
        step("flushed", len(records))
        try:
            reader.commit()
            driver.report(f"committed {len(records)}")
        except refusal as error:
            print(repr(error), file=sys.stderr)
            driver.report(f"refused {len(records)}")


LIBRARIES = {"librdkafka": open_librdkafka, "kafka-python": open_kafka_python}

if __name__ == "__main__":
    arguments = driver.option_parser(LIBRARIES, "group", "output").parse_args()
    copy(consume.LIBRARIES[arguments.library](arguments), *LIBRARIES[arguments.library](arguments))
