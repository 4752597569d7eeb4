"""Mover driver for librdkafka. rig/mover.py describes the interface."""

import argparse
import queue
import sys
import threading

import consume
import copier
import driver
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition


def obey(consumer: Consumer, topic: str, line: str) -> None:
    match line.split():
        case ["seek", offset]:
            consumer.seek(TopicPartition(topic, 0, max(int(offset), OFFSET_BEGINNING)))
        case ["pause", partition]:
            consumer.pause([TopicPartition(topic, int(partition))])
        case ["resume", partition]:
            consumer.resume([TopicPartition(topic, int(partition))])


def open_consumer(options: argparse.Namespace) -> Consumer:
    def on_assign(consumer: Consumer, partitions: list[TopicPartition]) -> None:
        """A partition cannot seek before it has begun, so its offset goes with the assignment."""
        seeks = options.on_join.startswith("seek")
        for each in partitions:
            if seeks and each.partition == 0:
                each.offset = int(options.on_join.split()[1])
        consumer.assign(partitions)
        if not seeks:
            obey(consumer, options.topic, options.on_join)

    settings = {
        "group.id": options.group,
        "auto.offset.reset": options.reset,
        "enable.auto.commit": False,
        "heartbeat.interval.ms": consume.HEARTBEAT_MS,
        "fetch.wait.max.ms": consume.POLL_MS,
    }
    consumer = Consumer(settings | driver.librdkafka_settings(options))
    consumer.subscribe([options.topic], on_assign=on_assign)
    return consumer


def copy(consumer: Consumer, write: copier.Write) -> None:
    copied = []
    for m in consumer.consume(500, consume.POLL_MS / 1000):
        if error := m.error():
            assert "FATAL" not in error.name(), error
        else:
            write([consume.Received(0, 0, None, m.key(), m.value())])
            copied.append(f"copied {m.partition()} {m.offset()}")
    if copied:
        try:
            consumer.commit(asynchronous=False)
        except KafkaException as refusal:
            print(repr(refusal), file=sys.stderr)
        driver.report("\n".join(copied))


def move(options: argparse.Namespace) -> None:
    def read_input() -> None:
        for line in sys.stdin:
            lines.put(line)

    lines: queue.SimpleQueue[str] = queue.SimpleQueue()
    input_reader = threading.Thread(target=read_input, daemon=True)
    input_reader.start()
    consumer, (write, _) = open_consumer(options), copier.open_librdkafka(options)
    while input_reader.is_alive():
        copy(consumer, write)
        while not lines.empty():
            obey(consumer, options.topic, lines.get())
            driver.report("done")


if __name__ == "__main__":
    move(driver.option_parser(["librdkafka"], "group", "output", "reset", "on-join").parse_args())
