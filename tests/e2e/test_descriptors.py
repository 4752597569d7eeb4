"""Nothing may go on using a descriptor after its close, when the number belongs to another."""

from pathlib import Path

import pytest

from rig.admin import Admin, reload, watched
from rig.lab import Lab
from rig.relay import Fault
from rig.wait import wait_for
from rig.wire import Api, Connection

OWN_CLIENT_ID = "oncegate"
COMPLAINT = "cannot reach Kafka"
PROBES = {
    "none": None,
    "closed by the proxy": b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n",
    "closed after a census": b"GET /readyz HTTP/1.0\r\n\r\n",
    "refused": b"nonsense\r\n\r\n",
}


@pytest.fixture
def lab(older_cluster, pytestconfig, tmp_path):
    with Lab(older_cluster(pytestconfig.getoption("kafka")), tmp_path) as lab:
        yield lab


def descriptors(proxy):
    return {path.name for path in Path(f"/proc/{proxy.pid}/fd").iterdir()}


def probe(proxy, request):
    """Returns once the proxy has closed the connection."""
    before = descriptors(proxy)
    with Connection(Admin(proxy).address) as peer:
        peer.socket.sendall(request)
        assert peer.socket.makefile("rb").read().startswith(b"HTTP/1.")
    wait_for("the proxy to close its end", lambda: descriptors(proxy) <= before)


@pytest.mark.parametrize("kind", PROBES)
def test_a_closed_admin_connection_takes_no_bytes_from_a_broker(lab, kind):
    """The probe and then the next connection to a broker each get the lowest free number."""
    relay = lab.cluster.relay
    proxy = lab.proxy(watched())
    with_link, cuts = descriptors(proxy), relay.faults(Fault.CUT, OWN_CLIENT_ID)
    relay.cut(OWN_CLIENT_ID)
    wait_for("the proxy to close its link", lambda: descriptors(proxy) < with_link)
    assert relay.faults(Fault.CUT, OWN_CLIENT_ID) > cuts

    if request := PROBES[kind]:
        probe(proxy, request)
    asked = relay.requests(Api.METADATA, OWN_CLIENT_ID)
    reload(proxy)  # which makes the proxy look at the cluster
    wait_for(
        "its question, or its complaint",
        lambda: relay.requests(Api.METADATA, OWN_CLIENT_ID) > asked or COMPLAINT in proxy.log,
    )

    assert COMPLAINT not in proxy.log
    assert Admin(proxy).get("/readyz").status == 200
