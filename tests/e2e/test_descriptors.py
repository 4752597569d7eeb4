"""Connected clients work on at the limit of open files, and no descriptor is used once closed."""

import contextlib
import resource
from pathlib import Path

import pytest

from rig import api
from rig.admin import Admin, reload, watched
from rig.lab import Lab
from rig.records import Batch, Record
from rig.relay import Fault
from rig.wait import wait_for
from rig.wire import Api, Connection, Writer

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


def proxy_with_files(lab, limit):
    proxy = lab.proxy(watched({"proxy": {"threads": 2}}), start=False)
    proxy.start_under(["prlimit", f"--nofile={limit}"])
    return proxy


@pytest.fixture
def clients():
    """Gives the test's own process enough descriptors, and closes its connections."""
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (before[1], before[1]))
    with contextlib.ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(Connection(*arguments))
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def write_and_read(connection, topic):
    produced = api.produce(connection, topic, Batch([Record(b"x")]))
    return produced.error == 0 and bool(api.fetch(connection, topic, 0, produced.offset))


def test_idle_clients_leave_descriptors_for_the_brokers(lab, clients):
    proxy, topic = proxy_with_files(lab, 1024), lab.cluster.create_topic()
    early = [clients(proxy.address, f"early-{number}") for number in range(20)]
    for connection in early:
        api.check(connection.call(Api.API_VERSIONS, 0, Writer()).int16())

    idle = [clients(proxy.address) for _ in range(1100)]
    proxy.wait_for_log("open files")

    assert all(write_and_read(connection, topic) for connection in early)
    assert idle[-1].is_closed_by_peer()
    assert "the limit of 1024 open files is enough for only" in proxy.log
    admin = Admin(proxy)
    assert "new clients are refused; raise the limit of open files" in admin.tables()
    metrics = admin.metrics()
    assert metrics("connections") == metrics("connection_limit") > 400
    assert metrics("connections_refused_total", reason="limit") == 1120 - metrics("connections")


def test_idle_connections_to_brokers_make_room_for_others(lab, clients):
    """Each client has a connection to the broker for its writes, and one for the rest."""
    proxy, topic = proxy_with_files(lab, 128), lab.cluster.create_topic()
    connections = [clients(proxy.address, f"client-{number}") for number in range(45)]

    for _ in range(2):
        assert all(write_and_read(connection, topic) for connection in connections)

    assert len(lab.log(topic).records) == 90
    assert "the limit of 128 open files is reached" in proxy.log
    assert "idle connections to brokers are closed" in Admin(proxy).status()["file_shortage"]
