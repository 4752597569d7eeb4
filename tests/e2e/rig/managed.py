"""A proxy run as systemd would run it: with sockets that outlast it, and one for notifications."""

from __future__ import annotations

import contextlib
import secrets
import socket
from pathlib import Path

from rig.artifacts import python_program
from rig.net import Address
from rig.process import Command, Server
from rig.proxy import Config, Proxy
from rig.wait import PATIENCE


class ManagedProxy(Proxy):
    def __init__(self, folder: Path, brokers: str | Address, config: Config | None = None):
        super().__init__(folder, brokers, config)
        self.sockets: list[socket.socket] = []
        self.environment: list[str] = []
        # In the abstract namespace, since a test's folder can be too long for an address.
        self._name = f"oncegate-test-{secrets.token_hex(8)}"
        self._handover = socket.socket(socket.AF_UNIX)
        self._handover.bind(f"\0{self._name}")
        self._handover.listen()
        self._handover.settimeout(PATIENCE)
        self._notifications = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notifications.bind(f"\0{self._name}-notify")
        self._notifications.settimeout(PATIENCE)
        self._told: list[str] = []

    def hold(self, *addresses: Address) -> None:
        self.sockets += map(socket.create_server, addresses)

    def told(self, state: str) -> list[str]:
        """Waits for the next such notification, and returns all up to it."""
        while state not in self._told:
            self._told += self._notifications.recv(4096).decode().splitlines()
        end = self._told.index(state) + 1
        told, self._told = self._told[:end], self._told[end:]
        return told

    def stop(self) -> None:
        self._discard_notifications()
        super().stop()

    def close(self) -> None:
        try:
            super().close()
        finally:
            for each in (*self.sockets, self._handover, self._notifications):
                each.close()

    def _discard_notifications(self) -> None:
        """The kernel queues only a few, and then blocks their sender."""
        self._notifications.settimeout(0)
        with contextlib.suppress(BlockingIOError):
            while self._notifications.recv(4096):
                pass
        self._notifications.settimeout(PATIENCE)

    def _launch(self, wrapper: Command = ()) -> Server:
        variables = ["env", f"NOTIFY_SOCKET=@{self._name}-notify", *self.environment]
        server = super()._launch([*variables, *python_program("activate.py"), self._name, *wrapper])
        with self._handover.accept()[0] as child:
            socket.send_fds(child, [b"."], [each.fileno() for each in self.sockets])
        return server
