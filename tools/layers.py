"""Refuses an include that points up the layers, and one by which a state machine could do I/O."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# A folder may include itself and the folders before it. The last stands for proxy/main.c.
CORE = [
    "protocol",
    "proxy/base",
    "proxy/config",
    "proxy/core/record",
    "proxy/core/journal",
    "proxy/core/ids",
    "proxy/core/fetch",
    "proxy/core/retry",
    "proxy/core/group",
    "proxy/core/produce",
    "proxy/core/fleet",
    "proxy/core/audit",
]
LAYERS = [
    *CORE,
    "proxy/stats",
    "proxy/state",
    "proxy/net",
    "proxy/auth",
    "proxy/cluster",
    "proxy/routing",
    "proxy/fleet",
    "proxy/runtime",
    "proxy/session",
    "proxy/admin",
    "proxy/server",
    "proxy/commands",
    "proxy/main.c",
]
IO_LIBRARIES = ("event2/", "openssl/", "librdkafka/", "systemd/")
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')


def layer_of(path: str) -> int | None:
    found = (n for n, layer in enumerate(LAYERS) if f"{path}/".startswith(f"{layer}/"))
    return next(found, None)


def complaints(path: str, text: str) -> Iterator[str]:
    own = layer_of(path)
    if own is None:
        yield f"{path}: its folder is not among the layers in tools/layers.py"
        return
    for number, line in enumerate(text.splitlines(), 1):
        if not (include := INCLUDE.match(line)):
            continue
        target = include[2]
        if target.startswith(IO_LIBRARIES) and own < len(CORE):
            yield f"{path}:{number}: {LAYERS[own]} must build without {target}"
        elif include[1] == '"' and target != "config.h":
            theirs = layer_of(target)
            if theirs is None or theirs > own or ".." in target:
                yield f"{path}:{number}: {target} is not in or below {LAYERS[own]}"


def main() -> int:
    sources = sorted([*ROOT.glob("protocol/**/*.[ch]"), *ROOT.glob("proxy/**/*.[ch]")])
    found = [
        complaint
        for source in sources
        for complaint in complaints(str(source.relative_to(ROOT)), source.read_text())
    ]
    for complaint in found:
        print(complaint, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
