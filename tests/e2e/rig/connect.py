"""A Kafka Connect worker in distributed mode, with the file connectors."""

import contextlib
import http.client
import json
from collections.abc import Callable
from pathlib import Path

from rig import artifacts
from rig.cluster import Cluster
from rig.net import Address, unused_address
from rig.process import Server
from rig.wait import PATIENCE, wait_for

_MAIN_CLASS = "org.apache.kafka.connect.cli.ConnectDistributed"
_TEXT = "org.apache.kafka.connect.storage.StringConverter"
# A worker loads some thousand classes before it answers.
_START_TIMEOUT = 3 * PATIENCE
# Only times differ from the defaults, which have minutes between commits and after a crash.
_TIMES = {
    "offset.flush.interval.ms": 1000,
    "scheduled.rebalance.max.delay.ms": 0,
    "consumer.session.timeout.ms": 10_000,
}


class Connect:
    """Its own group and its internal topics are reached through `bootstrap` too."""

    def __init__(self, cluster: Cluster, bootstrap: str | Address, folder: Path):
        self.internal_topics = {
            kind: cluster.create_topic(f"connect-{kind}", configs={"cleanup.policy": "compact"})
            for kind in ("config", "offset", "status")
        }
        self.group = self.internal_topics["config"].replace("config", "workers")
        self._folder = folder / self.group
        self._folder.mkdir()
        self._rest = unused_address()
        settings = {
            "bootstrap.servers": bootstrap,
            "group.id": self.group,
            "listeners": f"http://{self._rest}",
            "key.converter": _TEXT,
            "value.converter": _TEXT,
            "plugin.discovery": "service_load",
            **{f"{kind}.storage.topic": topic for kind, topic in self.internal_topics.items()},
            **_TIMES,
        }
        self._properties = self._folder / "worker.properties"
        self._properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        self._server = self._launch()

    def add_source(self, topic: str) -> Path:
        """Returns a file whose lines go to the topic. The connector has the topic's name."""
        return self._add(topic, {"connector.class": "FileStreamSource", "topic": topic})

    def add_sink(self, topic: str) -> Path:
        """Returns a file that gets a line for each record of the topic."""
        return self._add(topic, {"connector.class": "FileStreamSink", "topics": topic})

    @staticmethod
    def source_client_id(topic: str) -> str:
        return f"connector-producer-{topic}-0"

    @staticmethod
    def sink_group(topic: str) -> str:
        return f"connect-{topic}"

    def frozen(self) -> contextlib.AbstractContextManager[None]:
        return self._server.frozen()

    def restart(self, stop: Callable[[Server], object] = Server.kill) -> None:
        """The new process finds its connectors in Kafka."""
        self._server.assert_running()
        stop(self._server)
        self._server = self._launch()

    def close(self) -> None:
        self._server.kill()

    def _launch(self) -> Server:
        command = artifacts.java(artifacts.connect_classpath(), _MAIN_CLASS)
        return Server([*command, self._properties], self._folder / "connect.log")

    def _add(self, name: str, config: dict[str, str]) -> Path:
        path = self._folder / name
        path.touch()
        body = json.dumps(config | {"file": str(path)})

        def put() -> bool:
            self._server.assert_running()
            rest = http.client.HTTPConnection(*self._rest, timeout=PATIENCE)
            with contextlib.closing(rest):
                headers = {"Content-Type": "application/json"}
                rest.request("PUT", f"/connectors/{name}/config", body, headers)
                return rest.getresponse().status in (http.HTTPStatus.OK, http.HTTPStatus.CREATED)

        wait_for(f"the connector {name}", put, tolerate=(OSError,), timeout=_START_TIMEOUT)
        return path
