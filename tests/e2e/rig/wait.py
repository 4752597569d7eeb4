"""Waiting on conditions, so that no test depends on the speed of the machine."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Only a test that is about to fail waits this long.
PATIENCE = 90.0


def wait_for(
    what: str,
    probe: Callable[[], T | None],
    *,
    tolerate: tuple[type[Exception], ...] = (),
    timeout: float = PATIENCE,
) -> T:
    """Returns the first true result of `probe`. A tolerated exception counts as "not yet"."""
    deadline = time.monotonic() + timeout
    last_error = None
    while time.monotonic() < deadline:
        try:
            if result := probe():
                return result
        except tolerate as error:
            last_error = error
        time.sleep(0.05)
    raise TimeoutError(f"waited {timeout:.0f} s for {what}") from last_error
