"""A running client driver from ../clients.

A driver takes every option as --name=value, where an empty value means the library's default. It
reports on standard output, a line for each event, and ends when its standard input does.
"""

import subprocess
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path

from rig.wait import PATIENCE, wait_for


class Driver(ABC):
    def __init__(self, program: list[str], options: Mapping[str, object], log_path: Path):
        self._log_path = log_path
        command = [*program, *(f"--{name}={_render(value)}" for name, value in options.items())]
        with log_path.open("ab") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            )
        self._threads: list[threading.Thread] = []
        self._spawn(self._collect)

    @property
    def running(self) -> bool:
        """True until the driver has exited and all its reports are in."""
        return self._threads[0].is_alive()

    @property
    def log(self) -> str:
        return self._log_path.read_text(errors="replace")

    def wait_for(self, what: str, condition: Callable[[], object]) -> None:
        """Fails at once if the driver exits first."""

        def holds() -> bool:
            was_running = self.running
            result = bool(condition())
            assert result or was_running, self._describe()
            return result

        wait_for(f"{what} (see {self._log_path})", holds)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        for thread in self._threads:
            thread.join()

    @abstractmethod
    def _take(self, words: list[str]) -> None:
        """Notes one line of the report."""

    def _spawn(self, work: Callable[[], None]) -> None:
        self._threads.append(threading.Thread(target=work, daemon=True))
        self._threads[-1].start()

    def _wait_for_exit(self) -> None:
        assert self._process.wait(PATIENCE) == 0, self._describe()
        self._threads[0].join()

    def _collect(self) -> None:
        assert self._process.stdout
        with self._process.stdout as report:
            for line in report:
                self._take(line.split())

    def _describe(self) -> str:
        return f"{self._log_path}: status {self._process.poll()}\n{self.log[-3000:]}"


def _render(value: object) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{key}={setting}" for key, setting in value.items())
    return str(value).lower() if isinstance(value, bool) else str(value)
