"""A raw client for the steps before the first request: a PROXY header, TLS and a SASL login."""

from __future__ import annotations

import base64
import hashlib
import hmac
import ipaddress
import secrets
import ssl

from rig import api
from rig.pki import SECRET
from rig.records import Batch, Record
from rig.wire import Api, Connection, Reader, Writer

MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
HUNG_UP = (ConnectionError, ssl.SSLError)
_PROXY_SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"


def password_of(user: str) -> str:
    return f"{SECRET}-of-{user}"


def proxy_header(source: str | None, padding: int = 0) -> bytes:
    """Version 2. Without a source it is LOCAL, as for a load balancer's own probe."""
    if source is None:
        return _PROXY_SIGNATURE + b"\x20\0\0\0"
    ip = ipaddress.ip_address(source)
    body = Writer().raw(ip.packed * 2).int16(1234).int16(9092).int8(4).string("." * padding).data
    header = Writer().raw(_PROXY_SIGNATURE).int8(0x21).int8(0x11 if ip.version == 4 else 0x21)
    return bytes(header.int16(len(body)).raw(body).data)


class Guest(Connection):
    """A step that is refused raises KafkaError, or OSError if the connection just ends."""

    _version = 1
    lifetime_ms = 0  # of the last login

    def announce(self, header: bytes) -> Guest:
        self.socket.sendall(header)
        return self

    def secure(self, context: ssl.SSLContext) -> Guest:
        host = self.socket.getpeername()[0]
        self.socket = context.wrap_socket(self.socket, server_hostname=host)
        return self

    def log_in(
        self, user: str, password: str | None = None, mechanism: str = "PLAIN", version: int = 1
    ) -> Guest:
        """`version` is that of SaslHandshake."""
        password = password or password_of(user)
        api.check(self.handshake(mechanism, version)[0])
        if mechanism == "PLAIN":
            self.exchange(f"\0{user}\0{password}")
        else:
            self._scram(user, password, f"sha{mechanism[-3:]}")
        return self

    def show_token(self, token: str, extensions: str = "", version: int = 1) -> Guest:
        api.check(self.handshake("OAUTHBEARER", version)[0])
        if self.exchange(f"n,,\1auth=Bearer {token}\1{extensions}\1"):
            self.exchange("\1")
        return self

    def handshake(self, mechanism: str, version: int = 1) -> tuple[int, list[str]]:
        self._version = version
        answer = self.call(Api.SASL_HANDSHAKE, version, Writer().string(mechanism))
        return answer.int16(), answer.array(answer.string)

    def send_token(self, token: str) -> None:
        body = Writer().blob(token.encode())
        if self._version == 0:
            self.socket.sendall(body.data)
        else:
            self.send(Api.SASL_AUTHENTICATE, 1, body)

    def exchange(self, token: str) -> str:
        self.send_token(token)
        if self._version == 0:
            return self._read(Reader(self._read(4)).int32()).decode()
        answer = self.receive()
        error, message = answer.int16(), answer.string()
        assert SECRET not in message
        api.check(error)
        challenge, self.lifetime_ms = answer.blob(), answer.int64()
        return (challenge or b"").decode()

    def write(self, topic: str, record: Record | None = None) -> api.Produced:
        return api.produce(self, topic, Batch([record or Record(secrets.token_bytes())]))

    def _scram(self, user: str, password: str, digest: str) -> None:
        def sign(key: bytes, text: str) -> bytes:
            return hmac.digest(key, text.encode(), digest)

        first = f"n={user.replace('=', '=3D').replace(',', '=2C')},r={secrets.token_hex()}"
        challenge = self.exchange(f"n,,{first}")
        nonce, salt, iterations = (field[2:] for field in challenge.split(","))
        salted = hashlib.pbkdf2_hmac(
            digest, password.encode(), base64.b64decode(salt), int(iterations)
        )
        final = f"c=biws,r={nonce}"
        transcript = f"{first},{challenge},{final}"
        key = sign(salted, "Client Key")
        signature = sign(hashlib.new(digest, key).digest(), transcript)
        proof = bytes(a ^ b for a, b in zip(key, signature, strict=True))
        verifier = self.exchange(f"{final},p={base64.b64encode(proof).decode()}")
        assert base64.b64decode(verifier[2:]) == sign(sign(salted, "Server Key"), transcript)
