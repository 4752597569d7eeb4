"""Records with a message ID in the header `id`, and the settings for them."""

from rig.lab import Lab
from rig.proxy import Config
from rig.records import Record


def by_header(topic: str, scope: str = "cluster", **settings: object) -> Config:
    """Only its ID can make an answered record a repeat. In `settings`, _ stands for a dot."""
    rules: dict[str, object] = {
        "message.id": "header:id",
        "message.id.scope": scope,
        "retry.match": "unacknowledged",
    }
    rules |= {name.replace("_", "."): value for name, value in settings.items()}
    return {"proxy": {"message.id.capacity": 200_000}, f"topic {topic}": rules}


def with_ids(*numbers: int, key: bytes | None = None) -> list[Record]:
    """A record's value is its ID."""
    return [Record(b"%d" % number, key, ((b"id", b"%d" % number),)) for number in numbers]


def ids_in(lab: Lab, topic: str) -> list[int]:
    return [int(value or -1) for value in lab.log(topic).values]
