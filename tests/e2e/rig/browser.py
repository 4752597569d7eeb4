"""Loads a page in headless Chromium, and tells what it became and what it asked for."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

from rig import artifacts
from rig.net import Address
from rig.process import need
from rig.wait import PATIENCE

_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--no-proxy-server", "--no-pings", "--password-store=basic"),
]
_VOID = {
    "area",
    "base",
    "br",
    "col",
    "embed",
    "hr",
    "img",
    "input",
    "link",
    "meta",
    "source",
    "wbr",
}


@dataclass
class Element:
    tag: str
    attributes: dict[str, str | None] = field(default_factory=dict)
    children: list[Element | str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(each if isinstance(each, str) else each.text for each in self.children)

    def descendants(self) -> Iterator[Element]:
        for child in self.children:
            if isinstance(child, Element):
                yield child
                yield from child.descendants()

    def all(self, selector: str) -> list[Element]:
        """Takes "tag", "#id" or "tag#id"."""
        tag, _, identifier = selector.partition("#")
        return [
            each
            for each in self.descendants()
            if tag in ("", each.tag) and identifier in ("", each.attributes.get("id"))
        ]

    def one(self, selector: str) -> Element:
        found = self.all(selector)
        assert len(found) == 1, f"{len(found)} of {selector} in {self.text!r}"
        return found[0]

    def rows(self) -> list[list[str]]:
        """The text of a table's cells, without its headings."""
        rows = ([cell.text.strip() for cell in row.all("td")] for row in self.all("tr"))
        return [row for row in rows if row]


@dataclass(frozen=True)
class Page:
    url: str
    document: Element  # after its scripts and handlers have run
    requests: list[str]  # the URLs of the page and of all that it asked for

    @property
    def title(self) -> str:
        return self.document.one("head").one("title").text


def load(server: Address, folder: Path) -> Page:
    """Loads the server's "/". The browser can resolve no other host, whether name or number."""
    need("chromium")
    home, url = Path(tempfile.mkdtemp(prefix="chromium-", dir=folder)), f"http://{server}/"
    flags = [
        *_FLAGS,
        *(["--no-sandbox"] if os.geteuid() == 0 else []),  # it does not start as root otherwise
        f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {server.host}",
        f"--user-data-dir={home / 'profile'}",
        f"--log-net-log={home / 'network.json'}",
    ]
    builder = _TreeBuilder()
    builder.feed(_run(["chromium", *flags, "--dump-dom", url], home))
    return Page(
        url, builder.document, _requests(json.loads((home / "network.json").read_text()), url)
    )


def _run(command: list[str], home: Path) -> str:
    """With a home of its own, and no way to other hosts or to the desktop's buses."""
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "LD_PRELOAD": str(artifacts.c_library("loopback_only")),
        "DBUS_SESSION_BUS_ADDRESS": "disabled:",
        "DBUS_SYSTEM_BUS_ADDRESS": "disabled:",
    }
    dump, log = home / "page.html", home / "chromium.log"
    with dump.open("wb") as output, log.open("wb") as errors:
        browser = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            env=environment,
            process_group=0,
        )
    try:
        assert browser.wait(2 * PATIENCE) == 0, log.read_text(errors="replace")[-3000:]
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(browser.pid, signal.SIGKILL)
        browser.wait()
    return dump.read_text()


def _requests(net_log: Any, url: str) -> list[str]:
    """The browser's own errands, which find no host, have no page as their initiator."""
    start = net_log["constants"]["logEventTypes"]["URL_REQUEST_START_JOB"]
    jobs = (event.get("params", {}) for event in net_log["events"] if event["type"] == start)
    return [
        job["url"]
        for job in jobs
        if job.get("url", "").startswith(url) or job.get("initiator") == url.rstrip("/")
    ]


class _TreeBuilder(HTMLParser):
    """Enough for what a browser writes, in which every element that can be closed is."""

    def __init__(self) -> None:
        super().__init__()
        self.document = Element("")
        self._open = [self.document]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        element = Element(tag, dict(attrs))
        self._open[-1].children.append(element)
        if tag not in _VOID:
            self._open.append(element)

    def handle_endtag(self, tag: str) -> None:
        assert self._open.pop().tag == tag

    def handle_data(self, data: str) -> None:
        self._open[-1].children.append(data)
