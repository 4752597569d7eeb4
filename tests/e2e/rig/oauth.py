"""An OAuth server on loopback, which signs tokens for client credentials."""

from __future__ import annotations

import base64
import contextlib
import json
import secrets
import subprocess
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

from rig.guest import password_of
from rig.net import unused_address
from rig.pki import Pki
from rig.process import run

AUDIENCE = "kafka"
ISSUER = "https://issuer.example"
LIFETIME = 10


def _encode(data: bytes | dict[str, object]) -> str:
    raw = data if isinstance(data, bytes) else json.dumps(data).encode()
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


class OAuthServer(ThreadingHTTPServer):
    """Any client ID will do, with its password_of(). A scope becomes the audience."""

    def __init__(self, folder: Path, pki: Pki):
        address = unused_address()
        super().__init__((address.host, address.port), _Endpoint)
        self.socket = pki.server_context().wrap_socket(
            self.socket, server_side=True, do_handshake_on_connect=False
        )
        self.url = f"https://{address}/token"
        self.keys = folder / "keys.json"
        self.issued: list[tuple[str, str]] = []  # subject and token
        self.fault: tuple[int, bytes] | str | None = None
        self.faults = 0
        self._key = folder / "signing.key"
        run(["openssl", "genrsa", "-out", self._key, "2048"])
        modulus = run(["openssl", "rsa", "-in", self._key, "-noout", "-modulus"]).partition("=")[2]
        key = {"kty": "RSA", "kid": "1", "e": "AQAB", "n": _encode(bytes.fromhex(modulus))}
        self.keys.write_text(json.dumps({"keys": [key]}))
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object) -> None:
        """A client that does not trust the certificate hangs up."""

    def token(self, subject: str, lifetime: int = LIFETIME, **claims: object) -> str:
        now = round(time.time())
        usual = {"sub": subject, "iss": ISSUER, "aud": AUDIENCE, "iat": now, "exp": now + lifetime}
        body = usual | {"jti": secrets.token_hex(8)} | claims
        signed = f"{_encode({'alg': 'RS256', 'kid': '1'})}.{_encode(body)}"
        signer: list[str | Path] = ["openssl", "dgst", "-sha256", "-sign", self._key]
        signature = subprocess.run(signer, input=signed.encode(), capture_output=True, check=True)
        self.issued.append((subject, f"{signed}.{_encode(signature.stdout)}"))
        return self.issued[-1][1]

    def leaks(self, text: str) -> list[str]:
        return [token for _, token in self.issued if token.rpartition(".")[2] in text]

    @contextlib.contextmanager
    def failing(self, fault: tuple[int, bytes] | str = "hangs up") -> Iterator[None]:
        """With a status and a body, or else it "hangs up" or "stalls"."""
        self.fault, before = fault, self.faults
        try:
            yield
        finally:
            self.fault = None
        assert self.faults > before, "nobody has met the fault"


class _Endpoint(BaseHTTPRequestHandler):
    server: OAuthServer

    def do_POST(self) -> None:
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        client, _, secret = login.partition(":")
        if fault := self.server.fault:
            self.server.faults += 1
            while fault == "stalls" == self.server.fault:
                time.sleep(0.05)
            if isinstance(fault, tuple):
                self._answer(*fault)
        elif secret != password_of(client) or form["grant_type"] != ["client_credentials"]:
            refusal = {"error": "invalid_client", "error_description": f"not {secret}"}
            self._answer(401, json.dumps(refusal).encode())
        else:
            audience = form.get("scope", [AUDIENCE])[0]
            token = self.server.token(client, aud=audience)
            self._answer(200, json.dumps({"access_token": token, "expires_in": LIFETIME}).encode())

    def log_message(self, *_: object) -> None:
        pass

    def _answer(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)
