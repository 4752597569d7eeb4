"""Child processes: servers with a log file, and commands that run to their end."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rig.wait import PATIENCE, wait_for

Command = Sequence[str | Path]
ROOT = Path(__file__).resolve().parents[3]


class Server:
    """One run of a program. Its output is appended to `log_path`."""

    def __init__(self, command: Command, log_path: Path, env: Mapping[str, str] | None = None):
        self._log_path = log_path
        with log_path.open("ab") as log:
            self._log_start = log.tell()
            # In a process group of its own, so that Ctrl-C reaches only the rig, which then tidies
            # up. A session of its own would also give it a share of the CPU that ignores `nice`.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=env,
                process_group=0,
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    @property
    def log(self) -> str:
        return self._log_path.read_bytes()[self._log_start :].decode(errors="replace")

    def assert_running(self) -> None:
        assert self.running, f"exit status {self._process.returncode}:\n{self.log[-6000:]}"

    def wait_for_log(self, pattern: str) -> re.Match[str]:
        def search() -> re.Match[str] | None:
            was_running = self.running
            match = re.search(pattern, self.log, re.MULTILINE)
            if not match and not was_running:
                self.assert_running()
            return match

        return wait_for(f"{pattern!r} in {self._log_path}", search)

    def send_signal(self, number: signal.Signals) -> None:
        self._process.send_signal(number)

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Its ports still take connections."""
        self.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.send_signal(signal.SIGCONT)

    def wait(self) -> int:
        """Returns the exit status. A process that does not exit is killed, and is an error."""
        try:
            return self._process.wait(PATIENCE)
        finally:
            self.kill()

    def stop(self) -> int:
        self._process.terminate()
        return self.wait()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


def renice_with_children(niceness: int) -> None:
    """Lowers this process and its servers. On Linux each thread has its own priority."""
    own = str(os.getpid())
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has ended
            parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[1].decode()
            if own in (process.name, parent):
                _renice_threads(process, niceness)


def _renice_threads(process: Path, niceness: int) -> None:
    for thread in (process / "task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, int(thread.name), niceness)


def need(program: str | Path) -> None:
    """Installs one of the programs that `./dev` knows, if it is missing."""
    if not shutil.which(program):
        subprocess.run([ROOT / "dev", "setup", program], check=True)


def run(command: Command, *, stdin: str = "", cwd: Path | None = None, timeout: float = 120) -> str:
    """Returns the standard output of a command that must succeed."""
    need(command[0])
    result = subprocess.run(
        command, input=stdin, cwd=cwd, capture_output=True, text=True, timeout=timeout
    )
    if result.returncode:
        output = result.stdout[-3000:] + result.stderr[-3000:]
        raise RuntimeError(f"{command} exited with {result.returncode}:\n{output}")
    return result.stdout
