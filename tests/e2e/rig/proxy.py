"""Runs the oncegate binary."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from rig.net import LOOPBACK, Address, release_ports, reserve_ports
from rig.process import Command, Server
from rig.relay import Relay, Tls
from rig.wait import wait_for

BINARY = Path(os.environ.get("ONCEGATE") or Path(__file__).resolve().parents[3] / "proxy/oncegate")
LISTENER = "listener main"

# The front relay has the proxy's port numbers, on another loopback address.
_RELAY_HOST = "127.0.0.2"
_SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:")
_RECOVERED = r"journal \S+: (\d+) batches to resend, (\d+) unacknowledged and (\d+) answered"

# Sections of the INI file. A value of None removes a key that the rig would set.
Config = Mapping[str, Mapping[str, object]]


class Recovered(NamedTuple):
    batches: int
    unacknowledged: int
    answered: int


class Proxy:
    """Keeps its ports and its state folder until it is closed, as leaving a `with` block does.

    With `relayed`, it advertises a fault relay that stands between it and its clients.
    """

    def __init__(
        self,
        folder: Path,
        brokers: str | Address,
        config: Config | None = None,
        *,
        host: str = LOOPBACK,
        relayed: bool | Tls = False,
    ):
        ports = self._ports = reserve_ports()
        self.listen = Address(host, ports[0])
        self.address = Address(_RELAY_HOST, ports[0]) if relayed else self.listen
        self.state_dir = folder / "state"
        self.journal_path = self.state_dir / "journal"
        self.config_path = folder / "oncegate.ini"
        self.log_path = folder / "oncegate.log"
        self.config: dict[str, dict[str, object]] = {
            "proxy": {"state.dir": self.state_dir},
            "cluster": {"bootstrap.servers": brokers},
            LISTENER: {"listen": self.listen, "advertised.host": _RELAY_HOST if relayed else None},
        }
        for section, keys in (config or {}).items():
            self.config.setdefault(section, {}).update(keys)
        self._server: Server | None = None
        self._relay = _front_relay(host, ports, relayed) if relayed else None
        folder.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> Proxy:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def relay(self) -> Relay:
        assert self._relay, "this proxy was made without relayed=True"
        return self._relay

    @property
    def running(self) -> bool:
        """From its start until it is waited for."""
        return self._server is not None

    @property
    def pid(self) -> int:
        return self._current.pid

    @property
    def log(self) -> str:
        """The log of all runs."""
        return self.log_path.read_text(errors="replace")

    @property
    def current_log(self) -> str:
        return self._current.log

    def broker_address(self, node_id: int) -> Address:
        """Where clients should be told to find that broker."""
        if self.config[LISTENER].get("routing") == "single":
            return self.address
        return Address(self.address.host, self.address.port + 1 + node_id)

    def add_entrance(self, host: str) -> Address:
        """Before the start: a way in for clients that are to have `host` as their address."""
        ports = reserve_ports()
        listen = Address(self.listen.host, ports[0])
        self.config[f"listener from-{host}"] = {
            "listen": listen,
            "advertised.host": host,
            "routing": self.config[LISTENER].get("routing"),
        }
        for port in ports:
            self.relay.route(Address(host, port), Address(listen.host, port), source=host)
        return Address(host, ports[0])

    def start(self, *, wait_for: str = r"\bready$") -> None:
        self._launch()
        self.wait_for_log(wait_for)

    def start_under(self, wrapper: Command) -> None:
        """The wrapper must execute the proxy in its own place, as prlimit does."""
        self._launch(wrapper)
        self.wait_for_log(r"\bready$")

    def refusal(self, *, wrapper: Command = ()) -> str:
        """Runs a proxy that must exit with status 1, and returns the log of that run."""
        server = self._launch(wrapper)
        assert self.wait() == 1, server.log
        return server.log

    def recovered(self) -> Recovered:
        """What the current run says that it found in the journal."""
        return Recovered(*map(int, self.wait_for_log(_RECOVERED).groups()))

    def wait_for_log(self, pattern: str) -> re.Match[str]:
        """Waits for a match in the log of the current run."""
        return self._current.wait_for_log(pattern)

    def send_signal(self, number: signal.Signals) -> None:
        self._current.send_signal(number)

    def wait(self) -> int:
        """Waits for the proxy to exit, and returns its status."""
        server, self._server = self._current, None
        status = server.wait()
        assert not _SANITIZER_REPORT.search(server.log), server.log[-6000:]
        return status

    def stop(self) -> None:
        """Sends SIGTERM. The proxy must still have been running, and must exit cleanly."""
        self._current.assert_running()
        self.send_signal(signal.SIGTERM)
        status = self.wait()
        assert status == 0, f"exit status {status}:\n{self.log[-6000:]}"

    def kill(self) -> None:
        self._current.assert_running()
        self.send_signal(signal.SIGKILL)
        self.wait()

    def destroy(self) -> None:
        """Kills it with its disk."""
        self.kill()
        shutil.rmtree(self.state_dir, ignore_errors=True)

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Its ports still take connections."""
        self.send_signal(signal.SIGSTOP)
        try:
            wait_for("all threads to stop", lambda: not self.running or _is_stopped(self.pid))
            yield
        finally:
            if self.running:
                self.send_signal(signal.SIGCONT)

    def restart(self) -> None:
        """Stops the proxy, unless it was killed, and starts it again."""
        if self._server:
            self.stop()
        self.start()

    def close(self) -> None:
        try:
            if self._server:
                self.stop()
        finally:
            if self._relay:
                self._relay.close()
            # pytest keeps the folders of past runs, and a journal is large.
            shutil.rmtree(self.state_dir, ignore_errors=True)
            release_ports(self._ports)

    def _launch(self, wrapper: Command = ()) -> Server:
        assert not self._server, "already started"
        self.config_path.write_text(render_ini(self.config))
        self._server = Server([*wrapper, BINARY, "--config", self.config_path], self.log_path)
        return self._server

    @property
    def _current(self) -> Server:
        assert self._server, "the proxy is not running"
        return self._server


def render_ini(config: Config) -> str:
    lines = []
    for section, keys in config.items():
        lines.append(f"[{section}]")
        lines += [f"{key} = {value}" for key, value in keys.items() if value is not None]
    return "\n".join(lines) + "\n"


def _front_relay(host: str, ports: range, tls: bool | Tls) -> Relay:
    relay = Relay(tls if isinstance(tls, Tls) else None)
    for port in ports:
        relay.route(Address(_RELAY_HOST, port), Address(host, port))
    return relay


def _is_stopped(pid: int) -> bool:
    """Threads run on for a moment after SIGSTOP, and one may even end."""
    try:
        stats = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/stat")]
    except (FileNotFoundError, ProcessLookupError):
        return False
    return all(stat.rpartition(") ")[2][0] in "Tt" for stat in stats)
