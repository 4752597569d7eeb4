"""One broker with ACLs that takes OAuth tokens and Kerberos tickets, and a lab in front of it."""

from __future__ import annotations

from pathlib import Path

from rig.guest import password_of
from rig.kdc import REALM, Kdc
from rig.net import LOOPBACK
from rig.oauth import AUDIENCE, ISSUER, LIFETIME, OAuthServer
from rig.pki import Pki
from rig.secured import Keys, SecuredCluster, SecuredLab

_OAUTH = "org.apache.kafka.common.security.oauthbearer.OAuthBearer"


class IssuedCluster(SecuredCluster):
    """Its relayed listener takes those two and PLAIN, and logins of the two last ten seconds."""

    def __init__(self, folder: Path, pki: Pki, oauth: OAuthServer, kdc: Kdc):
        super().__init__(folder, pki)
        self.oauth, self.kdc = oauth, kdc
        kerberos = (
            "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true "
            f'isInitiator=false keyTab="{kdc.keytab("broker")}" '
            f'principal="kafka/{LOOPBACK}@{REALM}";'
        )
        relayed = {
            "sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER,GSSAPI",
            "oauthbearer.sasl.jaas.config": f"{_OAUTH}LoginModule required;",
            "oauthbearer.sasl.server.callback.handler.class": f"{_OAUTH}ValidatorCallbackHandler",
            "oauthbearer.connections.max.reauth.ms": 3_600_000,
            "gssapi.sasl.jaas.config": kerberos,
            "gssapi.connections.max.reauth.ms": LIFETIME * 1000,
        }
        self.brokers[1].settings |= {
            **{f"listener.name.relayed.{key}": value for key, value in relayed.items()},
            "sasl.kerberos.service.name": "kafka",
            "sasl.oauthbearer.jwks.endpoint.url": oauth.keys.as_uri(),
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.expected.issuer": ISSUER,
            "sasl.oauthbearer.clock.skew.seconds": 3,
        }
        self.brokers[1].jvm_flags += [
            f"-Djava.security.krb5.conf={kdc.config}",
            f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={oauth.keys.as_uri()}",
        ]


class IssuedLab(SecuredLab):
    """It also fails the test if a token shows in a proxy's log or state."""

    def __init__(self, cluster: IssuedCluster, folder: Path, mechanism: str = "OAUTHBEARER"):
        super().__init__(cluster, folder)
        self.oauth, self.kdc, self.mechanism = cluster.oauth, cluster.kdc, mechanism

    def __exit__(self, *_: object) -> None:
        files = [path for proxy in self.proxies for path in proxy.state_dir.glob("*")]
        stored = "".join(path.read_text("latin-1") for path in files)
        super().__exit__()
        assert not self.oauth.leaks(stored + "".join(proxy.log for proxy in self.proxies))

    @property
    def issuer(self) -> OAuthServer | Kdc:
        return self.kdc if self.mechanism == "GSSAPI" else self.oauth

    def issues(self, user: str = "gate") -> int:
        """How many tokens or tickets the user has got."""
        if self.mechanism == "GSSAPI":
            return self.kdc.tickets(user)
        return [subject for subject, _ in self.oauth.issued].count(user)

    def login(self, user: str = "gate", mechanism: str = "") -> Keys:
        mechanism = mechanism or self.mechanism
        if mechanism == "GSSAPI":
            return self.sasl(mechanism) | {
                "sasl.kerberos.principal": f"{user}@{REALM}",
                "sasl.kerberos.keytab": self.kdc.keytab(user),
            }
        if mechanism == "OAUTHBEARER":
            return self.sasl(mechanism) | {
                "sasl.oauthbearer.token.endpoint.url": self.oauth.url,
                "sasl.oauthbearer.client.id": user,
                "sasl.oauthbearer.client.secret": password_of(user),
                "https.ca.location": self.pki.ca,
            }
        return super().login(user, mechanism)

    def sasl(self, mechanism: str = "OAUTHBEARER") -> Keys:
        return self.tls() | {"security.protocol": "SASL_SSL", "sasl.mechanism": mechanism}
