"""Reads the table of clients against failures in the manual, which the tests are held to."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from rig.checker import Verdict
from rig.clients import OLD_CLIENTS
from rig.lineup import Member, Route
from rig.producer import Producer
from rig.relay import Fault

LOST_ANSWERS = {
    "Close": Fault.DROP_AND_CLOSE,
    "Reset": Fault.DROP_AND_RESET,
    "Silence": Fault.DROP_AND_SILENCE,
}

_PAGE = Path(__file__).resolve().parents[3] / "docs/guarantees.md"
_HOLDS_BY_DEFAULT = {"once": True, "once¹": True, "once²": True, "once³": True, "`content`": False}


@cache
def _cells() -> dict[str, dict[str, str]]:
    text = _PAGE.read_text()
    lines = text[text.index("| Client |") :].partition("\n\n")[0].splitlines()
    (_, *failures), _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return {client: dict(zip(failures, cells, strict=True)) for client, *cells in rows}


def table() -> dict[str, dict[str, bool]]:
    """By client and failure: true if the default suffices, false if it takes `content`."""
    return {
        client: {failure: _HOLDS_BY_DEFAULT[cell] for failure, cell in row.items()}
        for client, row in _cells().items()
    }


def holds_by_default(client: str, failure: str) -> bool:
    return table()[_row(client)][failure]


def misses_the_first_answer(client: str, failure: str) -> bool:
    return _cells()[_row(client)][failure] == "once²"


def resent_requests(producer: Producer) -> int:
    """How often kafkajs has sent a whole request again because a partition had error 6."""
    return producer.log.count("Failed to send messages: This server is not the leader")


def excuse_resent_requests(producer: Producer, verdict: Verdict) -> Verdict:
    """Takes off the duplicates that footnote 3 allows. A request holds at most one burst."""
    allowed = resent_requests(producer) * producer.workload.burst
    return replace(verdict, duplicated=max(0, verdict.duplicated - allowed))


def assert_as_promised(
    failure: str, verdicts: Mapping[Member, Verdict], measured: Callable[[str, object], None]
) -> None:
    broken = []
    for (client, route), verdict in verdicts.items():
        measured(f"{client} {route.value}", verdict)
        if not _is_as_promised(client, route, failure, verdict):
            broken.append(f"{client} {route.value}: {verdict}")
    assert not broken, "\n".join(broken)


def _row(client: str) -> str:
    """An old client has its library's row, but without timestamps that of one that stamps anew."""
    if client not in OLD_CLIENTS:
        return client
    return client.rpartition("-")[0] if OLD_CLIENTS[client].format else "sarama"


def _is_as_promised(client: str, route: Route, failure: str, verdict: Verdict) -> bool:
    if verdict.lost or not verdict.acknowledged:
        return False
    if route is Route.CONSTANT:
        return True
    if route is Route.CONTROL:
        return verdict.duplicated > 0
    is_covered = route is Route.CONTENT or holds_by_default(client, failure)
    return is_covered == (verdict.duplicated == 0)
