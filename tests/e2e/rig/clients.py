"""The client libraries under test, one row each. Their drivers are in ../clients."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from rig import artifacts

ALL_CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
_OLD_CODECS = ALL_CODECS[:-1]
_WITHOUT_LZ4 = ALL_CODECS[:-2]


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
    # The message format that it writes and reads.
    format: int = 2
    consumer: Callable[[], list[str]] | None = None
    # Whether its consumer shares partitions with a group, or takes all and only stores offsets.
    rebalances: bool = True


def python_driver(library: str, role: str = "produce") -> list[str]:
    return [*artifacts.python_program(f"{role}.py"), f"--library={library}"]


def go_driver(library: str) -> list[str]:
    return [*artifacts.go_program(), f"--library={library}"]


def node_driver(library: str, role: str = "produce") -> list[str]:
    return artifacts.node_program(f"{role}-{library}.js")


def _by_name(*clients: Client) -> dict[str, Client]:
    return {client.name: client for client in clients}


def _python(library: str) -> Client:
    consumer = partial(python_driver, library, "consume")
    return Client(library, partial(python_driver, library), consumer=consumer)


def _java(version: str) -> Client:
    producer, consumer = (
        partial(artifacts.java_program, main_class, version)
        for main_class in ("Produce", "Consume")
    )
    return Client("java", producer, consumer=consumer)


def _pinned(client: Client, protocol: str, format: int) -> Client:
    """Groups came with Kafka 0.9."""
    return replace(
        client,
        name=f"{client.name}-{'.'.join(protocol.split('.')[:2])}",
        codecs=_OLD_CODECS,
        protocol=protocol,
        format=format,
        rebalances=not protocol.startswith("0.8"),
    )


def _old_java(version: str, format: int) -> Client:
    return _pinned(_java(version), version, format)


def _old_node(library: str, format: int) -> Client:
    producer, consumer = (partial(node_driver, library, role) for role in ("produce", "consume"))
    return Client(library, producer, _WITHOUT_LZ4, format=format, consumer=consumer)


# Its default protocol is too old for zstd.
_SARAMA = Client(
    "sarama",
    partial(go_driver, "sarama"),
    _OLD_CODECS,
    consumer=partial(go_driver, "sarama-consumer"),
)

# These can write to Kafka 4 by themselves.
CLIENTS = _by_name(
    _python("librdkafka"),
    _python("kafka-python"),
    _SARAMA,
    Client("kafka-go", partial(go_driver, "kafka-go")),
    Client("kafkajs", partial(node_driver, "kafkajs"), codecs=("none", "gzip"), hangs_up=False),
    _java(artifacts.NEWEST_KAFKA),
)

# These cannot.
OLD_CLIENTS = _by_name(
    # Its KafkaConsumer is a stub.
    replace(_old_java("0.8.2.2", format=0), consumer=None),
    _old_java("0.9.0.1", format=0),
    _old_java("0.10.2.2", format=1),
    replace(_pinned(_SARAMA, "0.8.2.0", format=0), codecs=_WITHOUT_LZ4),
    _pinned(_SARAMA, "0.10.2.0", format=1),
    _pinned(_python("kafka-python"), "0.8.2", format=0),
    _pinned(_python("kafka-python"), "0.9", format=0),
    _pinned(_python("kafka-python"), "0.10", format=1),
    _pinned(_python("librdkafka"), "0.9.0", format=0),
    _pinned(_python("pykafka"), "0.9.0", format=0),
    _pinned(_python("pykafka"), "0.10.0", format=1),
    _old_node("kafka-node", format=1),
    _old_node("no-kafka", format=0),
    Client("lua-resty-kafka", partial(artifacts.nginx_program, "produce.lua"), ("none",), format=0),
)

ALL_CLIENTS = CLIENTS | OLD_CLIENTS
