"""What the Python drivers share."""

import argparse
import sys
from collections.abc import Iterable
from typing import Any


def option_parser(libraries: Iterable[str], *more_names: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("--library", choices=libraries, required=True)
    for name in ("bootstrap", "topic", "client-id", "protocol", "settings", *more_names):
        parser.add_argument(f"--{name}", required=True)
    return parser


def report(line: str) -> None:
    sys.stdout.write(line + "\n")
    sys.stdout.flush()


def extra_settings(options: argparse.Namespace) -> dict[str, str]:
    return dict(pair.split("=", 1) for pair in options.settings.split(",") if pair)


def librdkafka_settings(options: argparse.Namespace) -> dict[str, Any]:
    settings = {"bootstrap.servers": options.bootstrap, "client.id": options.client_id}
    if options.protocol:
        settings |= {"api.version.request": False, "broker.version.fallback": options.protocol}
    return settings | extra_settings(options)


def import_kafka_python() -> Any:
    import six

    # The copy of six inside kafka-python 2.0.2 cannot be imported from Python 3.12 on.
    sys.modules["kafka.vendor.six.moves"] = six.moves
    import kafka

    return kafka


def kafka_python_settings(options: argparse.Namespace) -> dict[str, Any]:
    """Of --settings it takes those that are spelt in its own way, without dots."""
    return {
        **{name: value for name, value in extra_settings(options).items() if "." not in name},
        "bootstrap_servers": options.bootstrap.split(","),
        "client_id": options.client_id,
        "api_version": tuple(map(int, options.protocol.split("."))) if options.protocol else None,
        "api_version_auto_timeout_ms": 30_000,
    }


def pykafka_client(options: argparse.Namespace) -> Any:
    """Keep the result: producers and consumers refer to it only weakly."""
    import pykafka

    # It has no setting for this, and the relay counts by client.id.
    request = pykafka.protocol.base.Request
    request.HEADER_LEN += len(options.client_id) - len(request.CLIENT_ID)
    request.CLIENT_ID = options.client_id.encode()
    return pykafka.KafkaClient(options.bootstrap, broker_version=options.protocol)
