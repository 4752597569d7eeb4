"""Debian's HAProxy, and a balancer that runs the shipped example."""

import contextlib
import csv
import os
import re
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path

from rig import artifacts
from rig.net import LOOPBACK, Address
from rig.process import Command, Server
from rig.wait import PATIENCE, wait_for

_EXAMPLE = artifacts.EXAMPLES / "haproxy.cfg"


def start_haproxy(config: str, folder: Path) -> Server:
    root, path = artifacts.unpacked("haproxy"), folder / "haproxy.cfg"
    path.write_text(config)
    libraries = os.pathsep.join(map(str, root.glob("usr/lib/*-linux-*")))
    command: Command = [root / "usr/sbin/haproxy", "-f", path]
    return Server(command, folder / "haproxy.log", {"LD_LIBRARY_PATH": libraries})


class Balancer:
    """The example with other addresses, and a `control` port for HAProxy's commands."""

    def __init__(
        self,
        folder: Path,
        ports: Sequence[range],
        hosts: Sequence[str],
        *,
        admin_port: int,
        control: Address,
        proxy_protocol: bool = True,
    ):
        binds = ",".join(f"{LOOPBACK}:{block[0]}-{block[-1]}" for block in ports)
        changes = {
            r"^global$": f"global\n    maxconn 1000\n    stats socket ipv4@{control} level admin",
            r"^    bind .*": f"    bind {binds}",
            r"check port \d+": f"check port {admin_port}",
            r"(^    server .*\n)+": "".join(f"    server {host} {host}\n" for host in hosts),
        }
        if not proxy_protocol:
            changes[r"^    default-server send-proxy-v2$"] = ""
        config = _EXAMPLE.read_text()
        for pattern, replacement in changes.items():
            config, count = re.subn(pattern, replacement, config, flags=re.MULTILINE)
            assert count == 1, f"{_EXAMPLE} has {pattern!r} {count} times"
        self._control = control
        self._server = start_haproxy(config, folder)

    def close(self) -> None:
        self._server.kill()

    def states(self) -> dict[str, str]:
        """By host: UP, DOWN, or NOLB for one that keeps its connections and gets no new ones."""
        servers = csv.DictReader(self._ask("show stat -1 4 -1"))
        return {row["svname"]: row["status"].split()[0] for row in servers}

    def wait_until_up(self, hosts: set[str]) -> None:
        wait_for(
            f"HAProxy to use {hosts} and no others",
            lambda: {host for host, state in self.states().items() if state == "UP"} == hosts,
            tolerate=(ConnectionError,),
        )

    @contextlib.contextmanager
    def only(self, host: str) -> Iterator[None]:
        """Within the block, all new connections go to that host."""
        others = self.states().keys() - {host}
        for other in others:
            self._ask(f"set weight oncegate/{other} 0")
        try:
            yield
        finally:
            for other in others:
                self._ask(f"set weight oncegate/{other} 1")

    def _ask(self, command: str) -> list[str]:
        self._server.assert_running()
        with socket.create_connection(self._control, PATIENCE) as connection:
            connection.sendall(f"{command}\n".encode())
            with connection.makefile() as answer:
                return list(answer)
