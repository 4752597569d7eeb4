"""Transformer driver: a librdkafka app with auto-commit. rig/transformer.py has the interface."""

import argparse
import contextlib
import itertools
import os
import queue
import random
import sys
import threading
import time
from typing import Any

import confluent_kafka
import driver
from driver import report

NUMBERS = ("buffer", "workers", "work-ms", "hang-at", "throw-at", "stop-at", "keep-every")


class App:
    def __init__(self, options: argparse.Namespace):
        self.options = options
        self.buffer: queue.Queue[tuple[int, Any]] = queue.Queue(options.buffer)
        self.unhung = threading.Event()
        self.thrown = threading.Event()
        self.producer = confluent_kafka.Producer(
            {
                "bootstrap.servers": options.bootstrap,
                "client.id": options.output,
                "linger.ms": 50,
                "partitioner": "murmur2_random",  # as in Java
                "reconnect.backoff.max.ms": 500,
            }
        )
        self.consumer = confluent_kafka.Consumer(
            driver.librdkafka_settings(options)
            | {"group.id": options.group, "auto.offset.reset": "earliest", "on_commit": on_commit}
        )

    def run(self) -> None:
        for job in (self.obey, self.deliver, *[self.work] * self.options.workers):
            threading.Thread(target=job, daemon=True).start()
        # Without this, the first writes can wait for seconds. A fault may cut the request off.
        with contextlib.suppress(confluent_kafka.KafkaException):
            self.producer.list_topics(self.options.output)
        with contextlib.closing(self.consumer):
            self.join(self.options.topic)
            for number in itertools.islice(itertools.count(1), self.options.stop_at or None):
                self.take(number)
            self.buffer.join()
            self.producer.flush()

    def join(self, topic: str) -> None:
        if self.options.joins != "never":
            self.consumer.subscribe([topic])
            return
        partitions = self.consumer.list_topics(topic).topics[topic].partitions
        self.consumer.assign([confluent_kafka.TopicPartition(topic, n) for n in partitions])

    def take(self, number: int) -> None:
        """Polling stores the offset, and the library's timer commits it."""
        message = None
        while message is None or message.error():
            self.rethrow()
            message = self.consumer.poll(0.1)
        report("took")
        while self.buffer.full():
            self.rethrow()
            time.sleep(0.02)
        self.buffer.put((number, message))

    def rethrow(self) -> None:
        if self.thrown.is_set():
            raise RuntimeError("a worker has failed")

    def work(self) -> None:
        while not self.thrown.is_set():
            number, message = self.buffer.get()
            report("began")
            time.sleep(random.uniform(0, 2 * self.options.work_ms / 1000))
            if number == self.options.hang_at:
                self.unhung.wait()
            if number == self.options.throw_at:
                self.thrown.set()
            elif int(message.value()) % self.options.keep_every:
                report("finished")
            else:
                self.producer.produce(
                    self.options.output, message.value(), message.key(), on_delivery=on_delivery
                )
            self.buffer.task_done()

    def deliver(self) -> None:
        while True:
            self.producer.poll(0.1)

    def obey(self) -> None:
        while os.read(sys.stdin.fileno(), 1):
            self.unhung.set()
        os._exit(0)


def on_delivery(error: Any, _: Any) -> None:
    report("failed" if error else "finished")


def on_commit(error: Any, _: Any) -> None:
    if not error:
        report("committed")


if __name__ == "__main__":
    parser = driver.option_parser(["librdkafka"], "group", "output", "joins")
    for name in NUMBERS:
        parser.add_argument(f"--{name}", type=int, required=True)
    try:
        App(parser.parse_args()).run()
    except RuntimeError as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # Python's own exit can crash in a thread that is inside librdkafka
