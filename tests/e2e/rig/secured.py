"""One broker that demands TLS and SASL and has ACLs, and a lab in front of it.

Settings are spelt as for librdkafka and for oncegate's [cluster], and translated for the others.
"""

from __future__ import annotations

import subprocess
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from confluent_kafka import admin

from rig.cluster import Cluster
from rig.consumer import Consumer
from rig.guest import MECHANISMS, Guest, password_of
from rig.lab import Lab
from rig.net import LOOPBACK, Address, reserve_ports, unused_address
from rig.pki import Pki
from rig.process import run
from rig.producer import Producer, Workload
from rig.proxy import BINARY, LISTENER, Config, Proxy, render_ini
from rig.relay import Relay, Tls
from rig.wait import PATIENCE, wait_for

Keys = dict[str, object]

# On the relayed listener, a login with this mechanism expires after five seconds.
BRIEF_MECHANISM = "SCRAM-SHA-256"
USERS = ("gate", "alice", "bob", "writer", "nobody")

# As docs/security.md lists them. A name that ends in "-" is a prefix.
_READS = [("READ", "TOPIC", "*"), ("READ", "GROUP", "*")]
_WRITES = [("WRITE", "TOPIC", "*")]
_ACLS = {
    "gate": [*_READS, *_WRITES, ("WRITE", "TRANSACTIONAL_ID", "oncegate-")],
    "alice": [*_READS, *_WRITES],
    "bob": [*_READS, ("WRITE", "TOPIC", "bob-")],
    "writer": _WRITES,
    "CN=client": _WRITES,
}

_KAFKA_PYTHON_NAMES = {
    "security.protocol": "security_protocol",
    "ssl.ca.location": "ssl_cafile",
    "ssl.certificate.location": "ssl_certfile",
    "ssl.key.location": "ssl_keyfile",
    "sasl.mechanism": "sasl_mechanism",
    "sasl.username": "sasl_plain_username",
    "sasl.password": "sasl_plain_password",
}


class SecuredCluster(Cluster):
    """`relayed` and `sasl` speak SASL_SSL, and `mutual` wants a certificate.

    The last two have no relay before them. `direct` stays plain and may do anything.
    """

    def __init__(self, folder: Path, pki: Pki):
        onward = pki.client_context()
        onward.check_hostname = False
        super().__init__(folder, size=1, relay=Relay(Tls(pki.server_context(), onward)))
        self.pki = pki
        self.sasl, self.mutual = (Address("localhost", port) for port in reserve_ports()[:2])
        self.brokers[1].settings |= self._listener_settings() | self._security_settings()

    def __enter__(self) -> SecuredCluster:
        super().__enter__()
        try:
            self._enrol(admin.AdminClient({"bootstrap.servers": str(self.direct)}))
        except BaseException:
            self.close()
            raise
        return self

    def _listener_settings(self) -> Keys:
        broker = self.brokers[1]
        listeners = {
            "DIRECT": ("PLAINTEXT", broker.direct, broker.direct.port),
            "CONTROLLER": ("PLAINTEXT", broker.controller, broker.controller.port),
            "RELAYED": ("SASL_SSL", broker.relayed, broker.behind_relay.port),
            "SASL": ("SASL_SSL", self.sasl, self.sasl.port),
            "MUTUAL": ("SSL", self.mutual, self.mutual.port),
        }
        rows = [(name, *row) for name, row in listeners.items()]
        return {
            "listener.security.protocol.map": ",".join(f"{n}:{kind}" for n, kind, _, _ in rows),
            "advertised.listeners": ",".join(f"{n}://{address}" for n, _, address, _ in rows),
            "listeners": ",".join(f"{n}://{LOOPBACK}:{port}" for n, _, _, port in rows),
        }

    def _security_settings(self) -> Keys:
        passwords = " ".join(f'user_{user}="{password_of(user)}"' for user in USERS)
        return {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            **_java_stores(self.pki.ca, self.pki["localhost.pem"]),
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(MECHANISMS),
            "connection.failed.authentication.delay.ms": 0,
            f"listener.name.relayed.{BRIEF_MECHANISM.lower()}.connections.max.reauth.ms": 5000,
            **{
                f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config": _jaas(
                    mechanism, passwords if mechanism == "PLAIN" else ""
                )
                for listener in ("relayed", "sasl")
                for mechanism in MECHANISMS
            },
        }

    def _enrol(self, client: admin.AdminClient) -> None:
        for mechanism in (admin.ScramMechanism.SCRAM_SHA_256, admin.ScramMechanism.SCRAM_SHA_512):
            hashing = admin.ScramCredentialInfo(mechanism, 4096)
            users: list[admin.UserScramCredentialAlteration] = [
                admin.UserScramCredentialUpsertion(user, hashing, password_of(user).encode())
                for user in USERS
            ]
            for outcome in client.alter_user_scram_credentials(users).values():
                outcome.result()
        acls = [_acl(user, *row) for user, rows in _ACLS.items() for row in rows]
        for outcome in client.create_acls(acls).values():
            outcome.result()
        anything: list[Any] = ["ANY", None, "ANY", None, None, "ANY", "ANY"]
        wait_for(
            "the broker to learn of the ACLs",
            lambda: (
                len(client.describe_acls(admin.AclBindingFilter(*anything)).result()) == len(acls)
            ),
        )


class SecuredLab(Lab):
    """Its proxies log at the debug level, and fail the test if a secret shows there."""

    def __init__(self, cluster: SecuredCluster, folder: Path):
        super().__init__(cluster, folder)
        self.pki = cluster.pki
        self.users_file = folder / "users"

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        for proxy in self.proxies:
            assert not self.pki.leaks(proxy.log), proxy.log_path

    # --- Settings ---

    def tls(self, certificate: str | None = None) -> Keys:
        """For a client of the proxy or of the broker."""
        keys: Keys = {"security.protocol": "SSL", "ssl.ca.location": self.pki.ca}
        if certificate:
            keys["ssl.certificate.location"] = self.pki[f"{certificate}.pem"]
            keys["ssl.key.location"] = self.pki[f"{certificate}.key"]
        return keys

    def login(self, user: str = "gate", mechanism: str = "SCRAM-SHA-512") -> Keys:
        """Likewise."""
        return self.tls() | {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": mechanism,
            "sasl.username": user,
            "sasl.password": password_of(user),
        }

    def tls_listener(self, certificate: str = "server") -> Keys:
        path = self.pki[f"{certificate}.pem"]
        return {"security.protocol": "SSL", "ssl.certificate.location": path}

    def mutual_listener(self) -> Keys:
        return self.tls_listener() | {
            "ssl.client.auth": "required",
            "ssl.ca.location": self.pki.ca,
            "ssl.crl.location": self.pki.crl,
        }

    def sasl_listener(self, *, tls: bool = True) -> Keys:
        """Its user is "app", whom the cluster does not know."""
        self.add_user("app")
        return (self.tls_listener() if tls else {}) | {
            "security.protocol": "SASL_SSL" if tls else "SASL_PLAINTEXT",
            "sasl.users.file": self.users_file,
        }

    def passthrough_listener(self) -> Keys:
        own = {"security.protocol": "SASL_SSL", "sasl.passthrough": "true"}
        return self.tls_listener() | own | overrides(self.login("nobody"))

    def add_user(self, name: str, password: str | None = None) -> None:
        run([BINARY, "add-user", self.users_file, name], stdin=password or password_of(name))

    # --- Proxies and clients ---

    def gate(
        self, listener: Keys | None = None, config: Config | None = None, **options: Any
    ) -> Proxy:
        """A proxy that logs in as "gate", unless `config` has other keys for [cluster]."""
        sections: dict[str, Keys] = {
            "proxy": {"log.level": "debug", "journal.size": "8MiB"},
            "cluster": self.login(),
            LISTENER: listener or {},
        }
        for name, keys in (config or {}).items():
            sections[name] = {**sections.get(name, {}), **keys}
        return self.proxy(sections, **options)

    def check(
        self, cluster: Keys, *flags: str, **listeners: Keys
    ) -> subprocess.CompletedProcess[str]:
        """Runs --check, whose output must hold no secret."""
        path = self.folder / "checked.ini"
        cluster = {"bootstrap.servers": self.cluster.relayed} | cluster
        path.write_text(render_ini({"cluster": cluster, **listener_sections(**listeners)}))
        command: list[str | Path] = [BINARY, "--config", path, "--check", *flags]
        result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert not self.pki.leaks(result.stdout + result.stderr)
        assert "Sanitizer" not in result.stderr, result.stderr
        return result

    def guest(self, address: Address, client_id: str = "guest", source: str | None = None) -> Guest:
        guest = Guest(address, client_id, source=source)
        self._started.callback(guest.close)
        return guest

    def tls_guest(
        self, address: Address, client_id: str = "guest", certificate: str | None = None
    ) -> Guest:
        return self.guest(address, client_id).secure(self.pki.client_context(certificate))

    def front_for_broker(self, tls: Tls) -> tuple[Relay, int]:
        """A relay and its port: the broker's plain listener, as if it had that TLS."""
        relay, address = Relay(tls), unused_address()
        self._started.callback(relay.close)
        relay.route(address, self.cluster.direct)
        return relay, address.port

    def producer(
        self, client: str, bootstrap: str | Address, workload: Workload, **options: Any
    ) -> Producer:
        workload = replace(workload, settings=_translate(client, workload.settings))
        return super().producer(client, bootstrap, workload, **options)

    def consumer(
        self,
        client: str,
        bootstrap: str | Address,
        topic: str,
        settings: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Consumer:
        settings = _translate(client, settings or {})
        return super().consumer(client, bootstrap, topic, settings, **options)


def overrides(keys: Keys) -> Keys:
    return {f"cluster.{name}": value for name, value in keys.items()}


def listener_sections(**listeners: Keys) -> dict[str, Keys]:
    return {
        f"listener {name}": {"listen": unused_address(), **keys} for name, keys in listeners.items()
    }


def _translate(client: str, settings: Mapping[str, object]) -> dict[str, str]:
    keys = dict(settings)
    if client == "kafka-python":
        keys = {_KAFKA_PYTHON_NAMES.get(name, name): value for name, value in keys.items()}
    elif client == "java" and "ssl.ca.location" in keys:
        keys |= _java_stores(keys["ssl.ca.location"], keys.get("ssl.certificate.location"))
        if user := keys.pop("sasl.username", None):
            login = f'username="{user}" password="{keys.pop("sasl.password")}"'
            keys["sasl.jaas.config"] = _jaas(str(keys["sasl.mechanism"]), login)
    return {name: str(value) for name, value in keys.items()}


def _java_stores(ca: object, own: object) -> Keys:
    trust: Keys = {"ssl.truststore.type": "PEM", "ssl.truststore.location": ca}
    return trust | ({"ssl.keystore.type": "PEM", "ssl.keystore.location": own} if own else {})


def _jaas(mechanism: str, options: str) -> str:
    kind = mechanism[:5].lower()
    return f"org.apache.kafka.common.security.{kind}.{kind.title()}LoginModule required {options};"


def _acl(user: str, operation: str, kind: str, name: str) -> admin.AclBinding:
    pattern = "PREFIXED" if name.endswith("-") else "LITERAL"
    fields: list[Any] = [kind, name, pattern, f"User:{user}", "*", operation, "ALLOW"]
    return admin.AclBinding(*fields)
