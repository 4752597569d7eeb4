"""A throwaway PostgreSQL server on loopback."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
import signal
import tempfile
from pathlib import Path

from rig.net import unused_address
from rig.process import Server, need, run

# PostgreSQL refuses to run as root.
_USER = "nobody"
_AS_USER = ["setpriv", f"--reuid={_USER}", "--regid=nogroup", "--clear-groups"]


class Postgres:
    def __init__(self, log_folder: Path):
        need("pg_ctlcluster")
        self._address = unused_address()
        self._password = secrets.token_hex()
        self.url = f"postgresql://rig:{self._password}@{self._address}/postgres"
        self._log_path = log_folder / "postgres.log"

    def __enter__(self) -> Postgres:
        with contextlib.ExitStack() as started:
            # pytest's own folders are closed to other users.
            folder = Path(started.enter_context(tempfile.TemporaryDirectory(prefix="postgres-")))
            server = self._launch(folder)
            started.callback(server.wait)
            started.callback(server.send_signal, signal.SIGQUIT)
            server.wait_for_log("ready to accept connections")
            self._started = started.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._started.close()

    def query(self, sql: str) -> str:
        return run([_program("psql"), "--no-psqlrc", "-At", "-c", sql, self.url])

    def _launch(self, folder: Path) -> Server:
        as_user = _AS_USER if os.geteuid() == 0 else []
        data, password = folder / "data", folder / "password"
        password.write_text(self._password)
        for path in (folder, password) if as_user else ():
            shutil.chown(path, _USER)
        login = ["--username=rig", "--auth=scram-sha-256", f"--pwfile={password}"]
        run([*as_user, _program("initdb"), *login, "--no-sync", "--no-locale", data], cwd=folder)
        host, port = self._address
        options = ["-h", host, "-p", str(port), "--unix_socket_directories=", "--fsync=off"]
        return Server([*as_user, _program("postgres"), "-D", data, *options], self._log_path)


def _program(name: str) -> str | Path:
    """Debian keeps the server's programs off PATH."""
    return max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None) or name
