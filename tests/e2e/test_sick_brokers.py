"""A broker that is frozen, behind or gone holds up no write that could do without it.

The proxy's own timeouts are longer than the rig waits, so no answer here comes from one of them.
"""

import contextlib

import pytest

from rig import api
from rig.admin import Admin, watched
from rig.api import Error
from rig.cluster import Cluster
from rig.lab import Lab
from rig.net import unused_address
from rig.records import Batch, Record
from rig.relay import Fault, Relay
from rig.wait import wait_for
from rig.wire import Connection

ENDLESS = {"request.timeout": "10m", "answer.timeout": "1h", "delivery.timeout": "2h"}
# The controller must not notice the faults.
PATIENT = {
    "broker.session.timeout.ms": 15_000,
    "controller.quorum.fetch.timeout.ms": 30_000,
    "controller.quorum.request.timeout.ms": 30_000,
}


@pytest.fixture(scope="module")
def controller_relay():
    with contextlib.closing(Relay()) as relay:
        yield relay


@pytest.fixture(scope="module")
def cluster(pytestconfig, tmp_path_factory, controller_relay):
    """Broker 1 is the only controller, and the others reach it through a relay."""
    folder, version = tmp_path_factory.mktemp("kafka-sick"), pytestconfig.getoption("kafka")
    with Cluster(folder, size=1, version=version, settings=PATIENT) as cluster:
        controller_relay.route(relayed := unused_address(), cluster.brokers[1].controller)
        for _ in range(2):
            cluster.add_broker({"controller.quorum.voters": f"1@{relayed}"})
        yield cluster


@pytest.fixture
def lab(cluster, tmp_path):
    cluster.start()
    with Lab(cluster, tmp_path) as lab:
        yield lab


def start(lab):
    return lab.proxy(watched({"proxy": ENDLESS}), brokers=lab.cluster.brokers[2].direct)


def one(value=b"x"):
    return Batch([Record(value)])


def write(address, topic, value=b"x", client_id="rig"):
    with Connection(address, client_id) as connection:
        return api.produce(connection, topic, one(value)).error


def test_a_new_topic_is_written_while_other_brokers_lack_it(lab, cluster, controller_relay):
    """This comes first, since brokers bypass the relay once the controller has restarted."""
    proxy, old = start(lab), cluster.create_topic(replicas=[1])
    leader = api.metadata(proxy.address, old).leader(old)

    with (
        controller_relay.stall_answers("raft-client-2"),
        controller_relay.stall_answers("raft-client-3"),
    ):
        for other in (2, 3):
            controller_relay.wait_for_fault(Fault.STALL_ANSWERS, f"raft-client-{other}")
        for number in range(6):
            topic = f"new-{number}"
            with Connection(cluster.direct) as admin:
                api.check(api.create_topic(admin, topic, [[1]], {}))
            wait_for("a direct write", lambda name=topic: write(cluster.direct, name) == 0)
            assert api.metadata(leader, topic).topics[topic]

            assert write(leader, topic) == 0
            for other in (2, 3):
                assert not api.metadata(cluster.brokers[other].direct, topic).topics[topic]


def test_a_frozen_broker_holds_up_no_new_producer_of_another(lab, cluster):
    proxy, topic = start(lab), cluster.create_topic(replicas=[2])

    with cluster.brokers[3].frozen():
        for number in range(4):
            leader = api.metadata(proxy.address, topic).leader(topic)
            assert write(leader, topic, client_id=f"new-{number}") == 0
        assert 3 in cluster.metadata().brokers, "the cluster still counts on it"


def test_a_partition_without_a_leader_holds_up_none_that_has_failed_over(lab, cluster):
    """Directly, the connection breaks, and so the client learns which partition to leave alone."""
    proxy = start(lab)
    healthy, offline = cluster.create_topic(replicas=[3, 2]), cluster.create_topic(replicas=[3])
    address = api.metadata(proxy.address, healthy).leader(healthy)
    with (
        Connection(cluster.brokers[3].direct) as direct,
        Connection(address, "both") as both,
        Connection(address, "silent") as silent,
        Connection(address, "patient") as patient,
    ):
        cluster.brokers[3].stop()
        assert direct.is_closed_by_peer()
        api.send_produce(patient, offline, one(b"patient"))
        for topic in (offline, healthy):
            api.send_produce(both, topic, one(b"both"))
            api.send_produce(silent, topic, one(b"silent"), acks=0)

        assert [api.receive_produced(both).error for _ in range(2)] == [Error.NOT_LEADER, 0]
        assert silent.is_closed_by_peer()
        cluster.start()
        assert api.receive_produced(patient).error == 0

    wait_for("the kept records", lambda: sorted(lab.log(offline).values) == [b"patient", b"silent"])
    assert sorted(lab.log(healthy).values) == [b"both", b"silent"]


def test_a_new_producer_writes_while_the_controller_is_down(lab, cluster):
    """The brokers are restarted, since each keeps the block of producer IDs that it has had."""
    for other in (2, 3):
        cluster.brokers[other].stop()
    cluster.start()
    proxy, topic = start(lab), cluster.create_topic(replicas=[2])
    cluster.brokers[1].stop()

    for address in (cluster.brokers[2].direct, proxy.address):
        assert write(address, topic, b"%d" % address.port) == 0
    assert "producer_id_missing" in str(Admin(proxy).status()["degraded"])

    def has_producer_id():
        assert write(proxy.address, topic, b"%d" % next(numbers)) == 0
        return lab.log(topic).batches[-1].producer_id >= 0

    cluster.start()
    numbers = iter(range(10_000))
    wait_for("a write with a producer ID", has_producer_id)
    assert lab.log(topic).batches[1].producer_id == -1
    assert len(set(lab.log(topic).values)) == len(lab.log(topic).values)
