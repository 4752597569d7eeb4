"""A proxy's admin routes, `oncegate status`, and Prometheus' own checker."""

from __future__ import annotations

import http.client
import json
import re
import signal
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from rig.artifacts import unpacked
from rig.net import Address, unused_address
from rig.process import run
from rig.proxy import BINARY, Config, Proxy, render_ini
from rig.wait import PATIENCE, wait_for

_SAMPLE = re.compile(r"^oncegate_(\w+)(?:\{(.*)\})? (\S+)$", re.MULTILINE)
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
_RELOADED = re.compile(r"the settings are reloaded|the reload is refused.*")


class Answer(NamedTuple):
    status: int
    text: str


class Metrics:
    def __init__(self, text: str):
        self.samples = [
            (name, dict(_LABEL.findall(labels)), float(value))
            for name, labels, value in _SAMPLE.findall(text)
        ]

    def __call__(self, name: str, **labels: str) -> float:
        """The sum of the samples with these labels, of which there must be one at least."""
        found = [v for n, own, v in self.samples if n == name and labels.items() <= own.items()]
        assert found, f"no {name} with {labels}"
        return sum(found)

    def nonzero(self, name: str, label: str) -> dict[str, float]:
        return {own[label]: value for n, own, value in self.samples if n == name and value}


class Admin:
    def __init__(self, proxy: Proxy):
        address = proxy.config["proxy"]["admin.listen"]
        assert isinstance(address, Address)
        self.address = address

    def get(self, path: str, method: str = "GET", body: str | None = None) -> Answer:
        connection = http.client.HTTPConnection(*self.address, timeout=PATIENCE)
        try:
            connection.request(method, path, body)
            response = connection.getresponse()
            return Answer(response.status, response.read().decode("ascii"))
        finally:
            connection.close()

    def metrics(self) -> Metrics:
        return Metrics(self.get("/metrics").text)

    def status(self) -> Any:
        return json.loads(self.get("/status").text)

    def advice(self) -> Any:
        return json.loads(self.get("/advice").text)

    def degraded(self) -> set[str]:
        return set(self.metrics().nonzero("degraded", "reason"))

    def client(self, client_id: str) -> Any:
        (found,) = (row for row in self.status()["clients"] if row["client_id"] == client_id)
        return found

    def tables(self) -> str:
        return run([BINARY, "status", str(self.address)])

    def row(self, start: str) -> list[str]:
        """The cells of the one line of `oncegate status` that has `start` in it, from there on."""
        (line,) = (line for line in self.tables().splitlines() if f"  {start}  " in line)
        return re.split(r"  +", line[line.index(f"  {start}  ") :].strip())


def watched(config: Config | None = None) -> Config:
    """Adds admin.listen."""
    sections = dict(config or {})
    return sections | {"proxy": {"admin.listen": unused_address(), **sections.get("proxy", {})}}


def reload(proxy: Proxy, text: str | None = None) -> str:
    """Writes the proxy's config, or else `text`, and returns what the log says of the reload."""
    earlier = len(_RELOADED.findall(proxy.current_log))
    proxy.config_path.write_text(render_ini(proxy.config) if text is None else text)
    proxy.send_signal(signal.SIGHUP)
    return str(wait_for("the reload", lambda: _RELOADED.findall(proxy.current_log)[earlier:])[0])


def promtool(*arguments: str | Path, stdin: str = "") -> None:
    """Fails with its complaints, if it has any."""
    command = [unpacked("prometheus") / "usr/bin/promtool", *arguments]
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 0, result.stdout + result.stderr
