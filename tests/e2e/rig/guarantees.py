"""Reads the table of clients against failures in the manual, which the tests are held to."""

from functools import cache
from pathlib import Path

_PAGE = Path(__file__).resolve().parents[3] / "docs/guarantees.md"
_HOLDS_BY_DEFAULT = {"once": True, "`content`": False}


@cache
def table() -> dict[str, dict[str, bool]]:
    """By client and failure: true if the default suffices, false if it takes `content`."""
    text = _PAGE.read_text()
    lines = text[text.index("| Client |") :].partition("\n\n")[0].splitlines()
    (_, *failures), _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return {
        client: dict(zip(failures, (_HOLDS_BY_DEFAULT[cell] for cell in cells), strict=True))
        for client, *cells in rows
    }


def holds_by_default(client: str, failure: str) -> bool:
    return table()[client][failure]
