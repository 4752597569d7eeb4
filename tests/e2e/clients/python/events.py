"""A worker of a pool, as under PHP-FPM: it makes a librdkafka producer for each event.

Usage: events.py BOOTSTRAP TOPIC. Each input line is an event and its time in milliseconds. The
worker sends it, waits for the answer, closes the producer, and prints "ack" or "fail".
"""

import sys

from confluent_kafka import Producer


def send(bootstrap: str, topic: str, value: str, timestamp: int) -> bool:
    errors = []
    producer = Producer({"bootstrap.servers": bootstrap, "linger.ms": 0})
    producer.produce(
        topic, value, timestamp=timestamp, on_delivery=lambda error, _: errors.append(error)
    )
    producer.flush()
    return errors == [None]


if __name__ == "__main__":
    for line in sys.stdin:
        event, time = line.split()
        print("ack" if send(sys.argv[1], sys.argv[2], event, int(time)) else "fail", flush=True)
