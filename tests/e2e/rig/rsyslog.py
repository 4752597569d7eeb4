"""Debian's rsyslog, which takes messages over TCP and writes them to Kafka with omkafka."""

import socket
import tempfile
from collections.abc import Iterable
from pathlib import Path

from rig import artifacts
from rig.net import Address, unused_address
from rig.process import Command, Server
from rig.wait import PATIENCE, wait_for

_CONFIG = """\
global(workDirectory="{folder}" localHostname="localhost" net.enableDNS="off")
module(load="imptcp")
module(load="omkafka")
template(name="text" type="string" string="%msg%")
input(type="imptcp" address="{listen.host}" port="{listen.port}" ruleset="kafka")
ruleset(name="kafka") {{
    action(type="omkafka" broker="{bootstrap}" topic="{topic}" template="text"
           partitions.auto="on" confParam=["client.id={topic}"]
           action.resumeRetryCount="-1" action.resumeInterval="1")
}}
action(type="omfile" file="{folder}/messages")
"""


class Rsyslog:
    """Each message becomes the value of a record. The topic's name is also its client.id."""

    def __init__(self, bootstrap: str | Address, topic: str, folder: Path):
        root, listen = artifacts.rsyslog_root(), unused_address()
        folder = Path(tempfile.mkdtemp(prefix="rsyslog-", dir=folder))
        config = folder / "rsyslog.conf"
        config.write_text(
            _CONFIG.format(folder=folder, listen=listen, bootstrap=bootstrap, topic=topic)
        )
        (modules,) = root.glob("usr/lib/*-linux-*/rsyslog")
        environment = {"LD_LIBRARY_PATH": str(modules.parent)}
        command: Command = [root / "usr/sbin/rsyslogd", "-n", "-iNONE", "-M", modules, "-f", config]
        self._listen = listen
        self._server = Server(command, folder / "rsyslog.log", environment)
        self._connection: socket.socket | None = None

    def send(self, messages: Iterable[str]) -> None:
        if not self._connection:
            self._connection = wait_for("rsyslog", self._connect, tolerate=(ConnectionError,))
        # RFC 5424 without a time, so that rsyslog stamps each message as it arrives.
        lines = (f"<14>1 - localhost rig - - - {message}\n" for message in messages)
        self._connection.sendall("".join(lines).encode())

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._server.kill()

    def _connect(self) -> socket.socket:
        self._server.assert_running()
        return socket.create_connection(self._listen, PATIENCE)
