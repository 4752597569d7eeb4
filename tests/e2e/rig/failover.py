"""Two instances that advertise one name, behind a balancer that prefers the active one."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Coroutine
from typing import Any

from rig.admin import watched
from rig.lab import Lab
from rig.net import Address, reserve_ports
from rig.proxy import LISTENER, Config, Proxy

_SHARED_HOST, _ACTIVE_HOST, _BACKUP_HOST = "127.0.0.2", "127.0.0.5", "127.0.0.6"


class Pair:
    """Only the backup runs at first. As with HAProxy, open connections stay where they are."""

    def __init__(self, lab: Lab, config: Config):
        ports = reserve_ports()
        self.address = Address(_SHARED_HOST, ports[0])
        self.active = self._instance(lab, config, _ACTIVE_HOST)
        self.backup = self._instance(lab, config, _BACKUP_HOST)
        self.backup.start()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._servers = [
            self._run(asyncio.start_server(_serve, _SHARED_HOST, port)) for port in ports
        ]

    def __enter__(self) -> Pair:
        return self

    def __exit__(self, *_: object) -> None:
        self._run(self._shut_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _instance(self, lab: Lab, config: Config, host: str) -> Proxy:
        listener = {"listen": Address(host, self.address.port), "advertised.host": _SHARED_HOST}
        return lab.proxy(watched({**config, LISTENER: listener}), start=False)

    def _run(self, work: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _shut_down(self) -> None:
        for server in self._servers:
            server.close()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


async def _serve(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
    port = to_client.get_extra_info("sockname")[1]
    with contextlib.closing(to_client), contextlib.suppress(OSError, asyncio.CancelledError):
        try:
            from_proxy, to_proxy = await asyncio.open_connection(_ACTIVE_HOST, port)
        except ConnectionRefusedError:
            from_proxy, to_proxy = await asyncio.open_connection(_BACKUP_HOST, port)
        await asyncio.gather(_carry(from_client, to_proxy), _carry(from_proxy, to_client))


async def _carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
