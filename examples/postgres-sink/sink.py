"""Loads a Kafka topic into PostgreSQL, with one row per record however often it is killed."""

import argparse
import contextlib
import signal
import sys
from typing import Any

import psycopg
from confluent_kafka import Consumer, KafkaException

BATCH = 500
CREATE = "CREATE TABLE IF NOT EXISTS records (id text PRIMARY KEY, key bytea, value bytea)"
INSERT = "INSERT INTO records (id, key, value) VALUES (%s, %s, %s) ON CONFLICT (id) DO NOTHING"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brokers", default="127.0.0.1:19092")
    parser.add_argument("--topic", required=True)
    parser.add_argument("--group", default="postgres-sink")
    parser.add_argument("--header", default="message-id", help="the topic's message.id.stamp")
    parser.add_argument("--database", default="", help="a URL; by default, PGHOST and the like")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a librdkafka property"
    )
    return parser.parse_args()


def row_of(message: Any, header: str) -> tuple[str, bytes | None, bytes | None]:
    if message.error():
        raise KafkaException(message.error())
    if stamp := dict(message.headers() or ()).get(header):
        return stamp.decode(errors="backslashreplace"), message.key(), message.value()
    # It was written before stamps were turned on, or past the proxy. Its place is unique too.
    place = f"{message.topic()}-{message.partition()}@{message.offset()}"
    return place, message.key(), message.value()


def load(consumer: Consumer, database: psycopg.Connection, header: str) -> None:
    """Rows first, offsets second: a crash between the two repeats inserts, which do nothing."""
    while True:
        if not (messages := consumer.consume(BATCH, timeout=0.2)):
            continue
        database.cursor().executemany(INSERT, [row_of(message, header) for message in messages])
        database.commit()
        try:
            consumer.commit(asynchronous=False)
        except KafkaException as error:
            print(f"these records may come again: {error}", file=sys.stderr)


def main() -> None:
    options = parse_options()
    settings = {
        "bootstrap.servers": options.brokers,
        "group.id": options.group,
        "client.id": "postgres-sink",
        "auto.offset.reset": "earliest",
        **dict(pair.split("=", 1) for pair in options.set),
        "enable.auto.commit": False,
    }
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        contextlib.suppress(KeyboardInterrupt),
        psycopg.connect(options.database) as database,
        contextlib.closing(Consumer(settings)) as consumer,
    ):
        database.execute(CREATE)
        database.commit()
        consumer.subscribe([options.topic])
        print(f"loading {options.topic} into the table records", file=sys.stderr)
        load(consumer, database, options.header)


if __name__ == "__main__":
    main()
