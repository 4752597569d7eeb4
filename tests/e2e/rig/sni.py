"""A listener with routing = sni, and clients that reach it without DNS."""

from pathlib import Path

from rig.net import Address
from rig.pki import SNI_DOMAIN, Pki
from rig.proxy import LISTENER, Config
from rig.wire import Connection


def sni_config(pki: Pki) -> Config:
    return {
        LISTENER: {
            "routing": "sni",
            "advertised.host": f"broker-{{id}}.{SNI_DOMAIN}",
            "security.protocol": "SSL",
            "ssl.certificate.location": pki["wildcard.pem"],
        }
    }


def named_connection(
    address: Address, name: str | None, pki: Pki, client_id: str = "rig"
) -> Connection:
    context = pki.client_context()
    context.check_hostname = False
    connection = Connection(address, client_id)
    connection.socket = context.wrap_socket(connection.socket, server_hostname=name)
    return connection


def java_hosts_flag(folder: Path, address: Address) -> str:
    """The JVM then knows these names and no others."""
    names = (f"broker-{name}.{SNI_DOMAIN}" for name in ("bootstrap", 1, 2, 3))
    (folder / "hosts").write_text(f"{address.host} localhost {' '.join(names)}\n")
    return f"-Djdk.net.hosts.file={folder / 'hosts'}"
