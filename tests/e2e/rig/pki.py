"""Throwaway certificates, made by the openssl command."""

import shlex
import ssl
from pathlib import Path

from rig.process import run

# Every secret of the tests has this in it, so that one search finds any that has leaked.
SECRET = "s3cr3t"
KEY_PASSWORD = f"{SECRET}-of-the-key"
SNI_DOMAIN = "gate.example.com"

_CONFIG = """\
[ca]
default_ca = own
[own]
database = index
new_certs_dir = .
rand_serial = yes
unique_subject = no
default_md = sha256
default_days = 30
default_crl_days = 30
copy_extensions = copy
policy = names
[names]
organizationName = optional
commonName = supplied
"""
_NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
_LOOPBACK_NAMES = "subjectAltName=IP:127.0.0.1,IP:127.0.0.2"
_IS_CA = "basicConstraints=critical,CA:TRUE"
_IN_THE_PAST = "-startdate 20200101000000Z -enddate 20200102000000Z"


class Pki:
    """NAME.pem has a certificate, its chain and its key, NAME.crt the first, NAME.key the last.

    "ca" stands behind all but "foreign", which is from "foreign-ca". "server" is for the loopback
    addresses, and needs its chain. "localhost" is for that name alone, and "wildcard" for the
    names in SNI_DOMAIN. "named" has an organization in its subject.
    """

    def __init__(self, folder: Path):
        self.folder = folder
        self.ca = folder / "ca.crt"
        self.crl = folder / "ca.crl"
        (folder / "openssl.cnf").write_text(_CONFIG)
        (folder / "index").touch()
        for name in ("ca", "foreign-ca"):
            self._request(name, f"{_IS_CA} -x509 -out {name}.crt")
        self._issue("middle-ca", extension=_IS_CA)
        self._issue("server", "middle-ca")
        self._issue("localhost", extension="subjectAltName=DNS:localhost")
        self._issue("wildcard", extension=f"subjectAltName=DNS:*.{SNI_DOMAIN}")
        self._issue("client")
        self._issue("named")
        self._issue("revoked")
        self._issue("expired", dates=_IN_THE_PAST)
        self._issue("foreign", "foreign-ca")
        self._as_ca("ca", "-revoke revoked.crt")
        self._as_ca("ca", "-gencrl -out ca.crl")
        for name in ("server", "client"):
            lock = f"-aes256 -passout pass:{KEY_PASSWORD}"
            self._openssl(f"pkey -in {name}.key -out {name}-encrypted.key {lock}")

    def __getitem__(self, file_name: str) -> Path:
        return self.folder / file_name

    def client_context(self, name: str | None = None) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.ca)
        if name:
            context.load_cert_chain(self[f"{name}.pem"])
        return context

    def server_context(self, name: str = "server") -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self[f"{name}.pem"])
        return context

    def leaks(self, text: str) -> list[str]:
        """The passwords and the pieces of private keys that show in the text."""
        keys = (path.read_text().splitlines()[2] for path in self.folder.glob("*.key"))
        return [secret for secret in (SECRET, *keys) if secret in text]

    def _issue(
        self, name: str, issuer: str = "ca", extension: str = _LOOPBACK_NAMES, dates: str = ""
    ) -> None:
        self._request(name, f"{extension} -out request")
        self._as_ca(issuer, f"-batch -notext -in request -out {name}.crt {dates}")
        chain = [f"{issuer}.crt"] if issuer == "middle-ca" else []
        parts = (self[part].read_text() for part in (f"{name}.crt", *chain, f"{name}.key"))
        self[f"{name}.pem"].write_text("".join(parts))

    def _request(self, name: str, rest: str) -> None:
        organization = "/O=Ex Ample, Inc." if name == "named" else ""
        own = f"-config /dev/null -subj '{organization}/CN={name}' -keyout {name}.key"
        self._openssl(f"req -new {_NEW_KEY} {own} -addext {rest}")

    def _as_ca(self, name: str, rest: str) -> None:
        self._openssl(f"ca -config openssl.cnf -cert {name}.crt -keyfile {name}.key {rest}")

    def _openssl(self, arguments: str) -> None:
        run(["openssl", *shlex.split(arguments)], cwd=self.folder)
