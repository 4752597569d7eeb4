"""A relay that understands Kafka's framing and injects faults, on either side of the proxy.

The sockets live on one asyncio thread. The public methods are for the test's thread. Every
fault can be aimed at one client.id, and is counted only when it really hits a connection.
"""

from __future__ import annotations

import asyncio
import contextlib
import socket
import ssl
import struct
import threading
import time
from collections import Counter
from collections.abc import Coroutine, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, TypeVar

from rig import sockets
from rig.net import Address
from rig.relay_versions import with_ranges
from rig.wait import wait_for
from rig.wire import Api, Reader

T = TypeVar("T")

# Like a socket buffer, a stalled direction takes in this much before it pushes back.
_BACKLOG_FRAMES = 4096
_CHUNK = 1 << 16


class Fault(Enum):
    DROP_AND_CLOSE = "answer dropped, then close"
    DROP_AND_RESET = "answer dropped, then reset"
    DROP_AND_SILENCE = "answer dropped, then silence"
    DROP_REQUEST = "request dropped, then reset"
    STALL_REQUESTS = "requests stalled"
    STALL_ANSWERS = "answers stalled"
    DELAY = "answers delayed"
    NARROW = "requests read slowly"
    CUT = "link cut"
    ISOLATION = "process cut off"
    HANG_UP = "hang-up before the answer"  # the sender's doing, which the relay only counts
    LOGIN = "SASL login"  # likewise, under the client.id of the request before it


DROPS = (Fault.DROP_AND_CLOSE, Fault.DROP_AND_RESET, Fault.DROP_AND_SILENCE)


@dataclass(eq=False)
class _Rule:
    fault: Fault
    client_id: str | None  # None is every client
    api: int | None = None  # None is every API
    seconds: float = 0  # of a delay, or for each byte on a narrow link
    pid: int | None = None  # None is every process


@dataclass(frozen=True)
class _Frame:
    data: bytes
    api: int | None
    arrival: float


class Tls(NamedTuple):
    """With these a relay ends TLS and begins it anew, so that it still sees the frames."""

    server: ssl.SSLContext | None = None
    client: ssl.SSLContext | None = None


class Relay:
    """Unless `framed`, it carries any protocol, knows no APIs or clients, and passes on resets."""

    def __init__(self, tls: Tls | None = None, *, framed: bool = True) -> None:
        self._framed = framed
        self._tls = tls or Tls()
        self._tally: Counter[tuple[Fault | int | None, str]] = Counter()
        self._rules: list[_Rule] = []
        self._links: set[_Link] = set()
        self._servers: list[asyncio.Server] = []
        self._expected_pid: int | None = None
        self._strangers: list[str] = []
        self._unreachable: set[Address] = set()
        self._offered: Mapping[int, range] = {}
        self._versions: set[tuple[int, int]] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def route(self, listen: Address, target: Address, source: str | None = None) -> None:
        """The target sees its connections come from the host `source`, if that is given."""

        async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            if listen in self._unreachable:
                writer.close()
            else:
                await _Link(self, reader, writer).serve(target, source)

        self._servers.append(self._run(asyncio.start_server(accept, *listen, ssl=self._tls.server)))

    def close(self) -> None:
        self._run(self._shut_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    # --- Faults ---

    def drop_answer(
        self, fault: Fault, client_id: str | None = None, api: int = Api.PRODUCE
    ) -> None:
        """Drops the next answer of `api`, and ends its connection as `fault`, one of DROPS, says.

        A silent connection still carries requests. Each call is good for one more answer.
        """
        assert fault in DROPS
        self._rules.append(_Rule(fault, client_id, api))

    def drop_request(self, client_id: str | None = None) -> None:
        """Drops the next Produce request, and resets its connection."""
        self._rules.append(_Rule(Fault.DROP_REQUEST, client_id, Api.PRODUCE))

    def stall_requests(self, client_id: str | None = None, api: int | None = None) -> _Scope:
        """Holds requests back. They are delivered afterwards even if their sender has gone."""
        return self._apply(_Rule(Fault.STALL_REQUESTS, client_id, api))

    def stall_answers(self, client_id: str | None = None, api: int | None = None) -> _Scope:
        return self._apply(_Rule(Fault.STALL_ANSWERS, client_id, api))

    def isolate(self, pid: int) -> _Scope:
        """Holds back all that passes on the connections of that process, in both directions."""
        return self._apply(_Rule(Fault.ISOLATION, None, pid=pid))

    def delay(self, seconds: float, client_id: str | None = None) -> _Scope:
        """Adds latency to every answer, as a long link does."""
        return self._apply(_Rule(Fault.DELAY, client_id, seconds=seconds))

    def narrow(self, bytes_per_second: int) -> _Scope:
        """Reads requests at that rate, so that they wait in their sender's socket."""
        return self._apply(_Rule(Fault.NARROW, None, seconds=1 / bytes_per_second))

    def cut(self, client_id: str | None = None) -> None:
        """Resets the open connections at both ends. What they were holding is lost."""
        self._run(self._cut(client_id))

    @contextlib.contextmanager
    def unreachable(self, listen: Address) -> Iterator[None]:
        """Cuts all links, and closes each new one to that address."""
        self._unreachable.add(listen)
        self.cut()
        try:
            yield
        finally:
            self._unreachable.discard(listen)

    def heal(self) -> None:
        """Withdraws the faults that have not happened yet."""
        self._rules.clear()

    # --- Counts. They only grow, so give each test's clients their own client.id. ---

    def faults(self, fault: Fault, client_id: str | None = None) -> int:
        return self._count(fault, client_id)

    def requests(self, api: int, client_id: str | None = None) -> int:
        return self._count(api, client_id)

    def connections(self, client_id: str | None = None) -> int:
        """Connections that carried at least one request with this client.id."""
        return self._count(None, client_id)

    def open_writes(self, client_id: str) -> int:
        """The most Produce requests that await their answers on one connection, just now."""
        links = self._links.copy()
        return max((each.open_writes for each in links if each.client_id == client_id), default=0)

    def wait_for_fault(self, fault: Fault, client_id: str | None = None, count: int = 1) -> None:
        wait_for(f"{fault.value} for {client_id}", lambda: self.faults(fault, client_id) >= count)

    @contextlib.contextmanager
    def watch_for_strangers(self, pid: int) -> Iterator[list[str]]:
        """Collects the client.id of every new connection that process `pid` did not make."""
        self._strangers = []
        self._expected_pid = pid
        try:
            yield self._strangers
        finally:
            self._expected_pid = None

    @contextlib.contextmanager
    def offer(self, ranges: Mapping[int, range]) -> Iterator[set[tuple[int, int]]]:
        """Offers these versions to the proxy's new connections. Collects all that are sent."""
        self._versions = set()
        self._offered = ranges
        try:
            yield self._versions
        finally:
            self._offered = {}
            self._versions = set()

    # --- Internals ---

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _count(self, event: Fault | int | None, client_id: str | None) -> int:
        tally = self._tally.copy().items()
        return sum(n for (what, who), n in tally if what == event and client_id in (None, who))

    @contextlib.contextmanager
    def _apply(self, rule: _Rule) -> Iterator[None]:
        self._rules.append(rule)
        try:
            yield
        finally:
            self._withdraw(rule)

    def _withdraw(self, rule: _Rule) -> None:
        with contextlib.suppress(ValueError):
            self._rules.remove(rule)

    async def _cut(self, client_id: str | None) -> None:
        for link in self._links:
            if client_id in (None, link.client_id):
                link.count(Fault.CUT)
                link.reset()

    async def _shut_down(self) -> None:
        for server in self._servers:
            server.close()
        # Repeated, because a connection that was just accepted is not among the links yet.
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            await self._cut(None)
            await asyncio.wait(tasks, timeout=0.05)


_Scope = contextlib.AbstractContextManager[None]
_Backlog = asyncio.Queue[_Frame | None]  # None marks the end of the stream


class _Link:
    """One relayed connection. Each direction has a reader, a backlog and a writer."""

    def __init__(self, relay: Relay, reader: asyncio.StreamReader, writer: asyncio.StreamWriter):
        self.client_id = ""
        self.open_writes = 0
        self._relay = relay
        self._from_client = reader
        self._to_client = writer
        self._writers = [writer]
        self._client_ids: set[str] = set()
        self._api_by_correlation_id: dict[int, int] = {}
        self._is_made_by: dict[int, bool] = {}
        self._silent = self._owes_reset = False
        self._ended = asyncio.Event()

    async def serve(self, target: Address, source: str | None) -> None:
        self._relay._links.add(self)
        with contextlib.suppress(OSError):
            local = (source, 0) if source else None
            from_server, to_server = await asyncio.open_connection(
                *target, local_addr=local, ssl=self._relay._tls.client
            )
            self._writers.append(to_server)
            await self._carry(from_server, to_server)
        self._relay._links.discard(self)
        for writer in self._writers:
            writer.close()

    def count(self, event: Fault | int | None) -> None:
        self._relay._tally[event, self.client_id] += 1

    def reset(self) -> None:
        for writer in self._writers:
            if not writer.is_closing():
                no_linger = struct.pack("ii", 1, 0)
                raw = writer.get_extra_info("socket")
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
                writer.transport.abort()
        self._ended.set()

    async def _carry(
        self, from_server: asyncio.StreamReader, to_server: asyncio.StreamWriter
    ) -> None:
        requests: _Backlog = asyncio.Queue(_BACKLOG_FRAMES)
        answers: _Backlog = asyncio.Queue(_BACKLOG_FRAMES)
        pumps = [
            asyncio.create_task(self._read_requests(requests)),
            asyncio.create_task(self._write_requests(requests, to_server)),
            asyncio.create_task(self._read_answers(from_server, answers)),
            asyncio.create_task(self._write_answers(answers)),
        ]
        await self._ended.wait()
        for pump in pumps:
            pump.cancel()

    async def _read(self, reader: asyncio.StreamReader) -> bytes | None:
        try:
            if not self._relay._framed:
                return await reader.read(_CHUNK)
            size = await reader.readexactly(4)
            return size + await self._read_body(reader, int.from_bytes(size, "big"))
        except (asyncio.IncompleteReadError, OSError) as error:
            self._owes_reset |= not self._relay._framed and isinstance(error, ConnectionError)
            return None

    async def _read_body(self, reader: asyncio.StreamReader, size: int) -> bytes:
        narrow = self._rule_for(_Frame(b"", None, 0), Fault.NARROW)
        if not narrow or reader is not self._from_client:
            return await reader.readexactly(size)
        self.count(Fault.NARROW)
        raw, body = self._to_client.get_extra_info("socket"), b""
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _CHUNK)
        while piece := await reader.readexactly(min(size - len(body), _CHUNK // 4)):
            body += piece
            await asyncio.sleep(len(piece) * narrow.seconds)
        return body

    async def _read_requests(self, backlog: _Backlog) -> None:
        while data := await self._read(self._from_client):
            await backlog.put(_Frame(data, self._note_request(data), time.monotonic()))
        if Api.PRODUCE in self._api_by_correlation_id.values():
            self.count(Fault.HANG_UP)
        await backlog.put(None)

    async def _read_answers(self, reader: asyncio.StreamReader, backlog: _Backlog) -> None:
        while data := await self._read(reader):
            api = self._api_by_correlation_id.pop(int.from_bytes(data[4:8], signed=True), None)
            if api == Api.API_VERSIONS and self._relay._offered and self.client_id == "oncegate":
                data = with_ranges(data, self._relay._offered)
            await backlog.put(_Frame(data, api, time.monotonic()))
        await backlog.put(None)

    async def _write_requests(self, backlog: _Backlog, to_server: asyncio.StreamWriter) -> None:
        while frame := await backlog.get():
            await self._stall(Fault.STALL_REQUESTS, frame)
            if drop := self._rule_for(frame, Fault.DROP_REQUEST):
                self._drop(drop)
            await _write(to_server, frame)
        if self._owes_reset:
            self.reset()
        # Only half closed, so that the server still works through what it was sent.
        _end_output(to_server)

    async def _write_answers(self, backlog: _Backlog) -> None:
        while frame := await backlog.get():
            await self._stall(Fault.STALL_ANSWERS, frame)
            if delay := self._rule_for(frame, Fault.DELAY):
                self.count(Fault.DELAY)
                await asyncio.sleep(frame.arrival + delay.seconds - time.monotonic())
            if not self._silent and (drop := self._rule_for(frame, *DROPS)):
                self._drop(drop)
            if not self._silent:
                self.open_writes -= frame.api == Api.PRODUCE
                await _write(self._to_client, frame)
        if self._owes_reset:
            self.reset()
        self._ended.set()

    async def _stall(self, fault: Fault, frame: _Frame) -> None:
        if rule := self._rule_for(frame, fault, Fault.ISOLATION):
            self.count(rule.fault)
        while self._rule_for(frame, fault, Fault.ISOLATION):
            await asyncio.sleep(0.01)

    def _drop(self, rule: _Rule) -> None:
        self._relay._withdraw(rule)
        self.count(rule.fault)
        self._silent = True
        if rule.fault in (Fault.DROP_AND_RESET, Fault.DROP_REQUEST):
            self.reset()
        elif rule.fault is Fault.DROP_AND_CLOSE:
            # A full close with unread requests would reach the peer as a reset.
            _end_output(self._to_client)

    def _rule_for(self, frame: _Frame, *faults: Fault) -> _Rule | None:
        for rule in self._relay._rules.copy():
            if rule.fault in faults and self._is_target(rule) and rule.api in (None, frame.api):
                return rule
        return None

    def _is_target(self, rule: _Rule) -> bool:
        if rule.pid is None:
            return rule.client_id in (None, self.client_id)
        if rule.pid not in self._is_made_by:
            self._is_made_by[rule.pid] = sockets.is_made_by(rule.pid, *self._ports())
        return self._is_made_by[rule.pid]

    def _ports(self) -> list[int]:
        return [self._to_client.get_extra_info(end)[1] for end in ("peername", "sockname")]

    def _note_request(self, data: bytes) -> int | None:
        if not self._relay._framed:
            return None
        header = Reader(data)
        try:
            _size, api, _version = header.int32(), header.int16(), header.int16()
            self._api_by_correlation_id[header.int32()] = api
            if api == Api.SASL_HANDSHAKE:
                self.count(Fault.LOGIN)
            self.client_id = header.string()
        except ValueError:
            return None
        self.count(api)
        self.open_writes += api == Api.PRODUCE
        self._relay._versions.add((api, _version))
        if self.client_id not in self._client_ids:
            self._client_ids.add(self.client_id)
            self.count(None)
            self._note_stranger()
        return api

    def _note_stranger(self) -> None:
        pid = self._relay._expected_pid
        if pid is not None and sockets.is_foreign(pid, *self._ports()):
            self._relay._strangers.append(self.client_id)


def _end_output(writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError, RuntimeError):
        if writer.can_write_eof():
            writer.write_eof()
        else:
            writer.close()  # asyncio's TLS has no half close


async def _write(writer: asyncio.StreamWriter, frame: _Frame) -> None:
    # A peer that has gone is noticed by the reader of its socket.
    if not writer.is_closing():
        writer.write(frame.data)
        with contextlib.suppress(OSError):
            await writer.drain()
