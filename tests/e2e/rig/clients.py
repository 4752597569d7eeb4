"""The client libraries under test, one row each. Their drivers are in ../clients."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from rig import artifacts

ALL_CODECS = ("none", "gzip", "snappy", "lz4", "zstd")


@dataclass(frozen=True)
class Client:
    name: str
    # Returns the driver's command, after installing whatever it needs.
    producer: Callable[[], list[str]]
    codecs: tuple[str, ...] = ALL_CODECS
    # The Kafka release whose protocol the library is told to speak, if it is not to find out.
    protocol: str = ""
    # Whether it leaves a connection on which a request has timed out, or retries on the same.
    hangs_up: bool = True


def python_driver(library: str) -> list[str]:
    return [*artifacts.python_program("produce.py"), f"--library={library}"]


def go_driver(library: str) -> list[str]:
    return [*artifacts.go_program(), f"--library={library}"]


def node_driver(library: str) -> list[str]:
    return artifacts.node_program(f"produce-{library}.js")


def java_driver(version: str) -> list[str]:
    return artifacts.java_program("Produce", version)


CLIENTS = {
    client.name: client
    for client in (
        Client("librdkafka", partial(python_driver, "librdkafka")),
        Client("kafka-python", partial(python_driver, "kafka-python")),
        # Its default protocol is too old for zstd.
        Client("sarama", partial(go_driver, "sarama"), codecs=ALL_CODECS[:-1]),
        Client("kafka-go", partial(go_driver, "kafka-go")),
        Client("kafkajs", partial(node_driver, "kafkajs"), codecs=("none", "gzip"), hangs_up=False),
        Client("java", partial(java_driver, artifacts.NEWEST_KAFKA)),
    )
}
