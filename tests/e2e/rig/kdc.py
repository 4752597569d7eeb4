"""MIT's Kerberos KDC on loopback, with a realm of its own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from rig.net import LOOPBACK, unused_address
from rig.process import Server, need, run

REALM = "GATE.EXAMPLE"
_KDC, _ADMIN = "/usr/sbin/krb5kdc", "/usr/sbin/kadmin.local"

_CONFIG = """\
[libdefaults]
default_realm = {realm}
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
qualify_shortname = ""
rdns = false
[kdcdefaults]
kdc_listen = {address}
kdc_tcp_listen = {address}
[realms]
{realm} = {{
kdc = {address}
database_name = {folder}/principals
key_stash_file = {folder}/stash
max_life = 10s
}}
[logging]
kdc = STDERR
"""


class Kdc:
    """Its tickets last ten seconds. Users and the broker each have NAME.keytab."""

    def __init__(self, folder: Path, *users: str):
        self.folder = folder
        self.config = folder / "krb5.conf"
        self.config.write_text(_CONFIG.format(realm=REALM, address=unused_address(), folder=folder))
        self._env = ["env", f"KRB5_CONFIG={self.config}", f"KRB5_KDC_PROFILE={self.config}"]
        need(_KDC)
        need(_ADMIN)
        run([*self._env, "/usr/sbin/kdb5_util", "create", "-s", "-P", "master"])
        self.add(f"kafka/{LOOPBACK}", "broker")
        for user in users:
            self.add(user, user)

    def __enter__(self) -> Kdc:
        self._server = Server([*self._env, _KDC, "-n"], self.folder / "kdc.log")
        self._server.wait_for_log("commencing operation")
        return self

    def __exit__(self, *_: object) -> None:
        self._server.kill()

    def keytab(self, name: str) -> Path:
        return self.folder / f"{name}.keytab"

    def add(self, principal: str, keytab: str) -> None:
        """If the principal exists, it gets a new key."""
        flag = "" if "/" in principal else "+requires_preauth"
        orders = (
            f"addprinc -randkey {flag} {principal}\nktadd -k {self.keytab(keytab)} {principal}\n"
        )
        run([*self._env, _ADMIN, "-p", "admin"], stdin=orders)

    def tickets(self, user: str) -> int:
        """How many it has got for the broker."""
        return (self.folder / "kdc.log").read_text().count(f"{user}@{REALM} for kafka/")

    @contextlib.contextmanager
    def failing(self) -> Iterator[None]:
        self._server.kill()
        try:
            yield
        finally:
            self.__enter__()

    def frozen(self) -> contextlib.AbstractContextManager[None]:
        return self._server.frozen()
