"""The proxy finds the brokers wherever they are, and clients find only the proxy."""

import socket

import pytest

from rig import api
from rig.admin import reload
from rig.api import Error
from rig.lab import on_each_routing
from rig.net import LOOPBACK, Address, has_ipv6, reserve_ports, unused_address
from rig.producer import Workload
from rig.proxy import LISTENER
from rig.records import Batch, Record
from rig.relay import Relay
from rig.wait import wait_for
from rig.wire import Api, Connection, Writer


def assert_writes_work(lab, proxy, topic=None, client_id=None):
    workload = Workload(count=200)
    producer = lab.producer("librdkafka", proxy.address, workload, topic=topic, client_id=client_id)
    verdict = lab.verdict(producer)
    assert verdict.is_exactly_once, verdict
    assert verdict.stored == verdict.acknowledged == workload.count
    assert not lab.log(producer.topic).sequence_breaks()


def wait_for_port_map(proxy, node_ids):
    expected = {node_id: proxy.broker_address(node_id) for node_id in node_ids}
    wait_for(f"brokers {expected}", lambda: api.metadata(proxy.address).brokers == expected)


def test_the_log_prints_the_port_map(cluster, proxy):
    assert f"listening on {proxy.listen}" in proxy.log
    for broker in cluster.brokers.values():
        served_on = proxy.broker_address(broker.id)
        assert f"broker {broker.id} ({broker.relayed}) is served on {served_on}" in proxy.log


def test_clients_follow_the_advertised_host_across_a_restart(lab, cluster):
    proxy = lab.proxy(relayed=True)
    proxy.kill()
    proxy.restart()

    wait_for_port_map(proxy, cluster.brokers)
    assert_writes_work(lab, proxy)
    assert proxy.relay.requests(Api.PRODUCE) > 0


def test_a_dead_bootstrap_address_is_passed_over(lab, cluster):
    assert_writes_work(lab, lab.proxy(brokers=f"{unused_address()},{cluster.brokers[2].relayed}"))


@pytest.mark.skipif(not has_ipv6(), reason="this machine has no ::1")
def test_ipv6_on_both_sides(lab, cluster):
    proxy = lab.proxy(brokers=cluster.brokers[1].ipv6, host="::1")

    wait_for_port_map(proxy, cluster.brokers)
    assert f"({cluster.brokers[2].ipv6})" in proxy.log
    assert_writes_work(lab, proxy)


def test_the_proxy_starts_while_kafka_is_down(lab, cluster, request):
    bootstrap = unused_address()
    proxy = lab.proxy(brokers=bootstrap, start=False)
    proxy.start(wait_for="listening on")
    proxy.wait_for_log(rf"{bootstrap}\b.*refused")
    assert "is served on" not in proxy.log

    kafka_comes_up = Relay()
    request.addfinalizer(kafka_comes_up.close)
    kafka_comes_up.route(bootstrap, cluster.direct)

    proxy.wait_for_log(r"\bready$")
    assert_writes_work(lab, proxy)


def test_a_broker_joins_moves_and_leaves(lab, cluster, proxy):
    founders = list(cluster.brokers)
    newcomer = cluster.add_broker()
    try:
        topic = cluster.create_topic(replicas=[newcomer.id])
        wait_for_port_map(proxy, [*founders, newcomer.id])
        assert_writes_work(lab, proxy, topic, "after-joining")

        with api.connect_to_leader(proxy.address, topic) as connection:
            assert api.produce(connection, topic, Batch([Record(b"before")])).offset == 200
            cluster.move_broker(newcomer)
            assert api.produce(connection, topic, Batch([Record(b"after")])).offset == 201
        with api.connect_to_leader(proxy.address, topic) as connection:
            assert api.end_offset(connection, topic, 0) == 202
        cluster.delete_topic(topic)
    finally:
        cluster.remove_broker(newcomer)

    wait_for_port_map(proxy, founders)


# --- Answers that name brokers. Each function returns one such answer from `connection`. ---


def ask_metadata(connection, version, topic):
    request = Writer(flexible=version >= 9).count(1)
    request.raw(bytes(16 if version >= 10 else 0)).string(topic).tags()  # topic ID, name
    flags = (version >= 4) + (8 <= version <= 10) + (version >= 8)  # create, list ACLs: all off
    return connection.call(Api.METADATA, version, request.raw(bytes(flags)).tags())


def ask_coordinator(connection, version, topic):
    request = Writer(flexible=version >= 3)
    if version >= 4:
        request.int8(0).count(1).string(topic)
    else:
        request.string(topic).raw(bytes(version >= 1))  # the key is a group
    return connection.call(Api.FIND_COORDINATOR, version, request.tags())


def ask_cluster(connection, version, _topic):
    request = Writer(flexible=True).int8(False)
    request.raw(bytes([1, True][:version]))  # brokers, and fenced ones too
    return connection.call(Api.DESCRIBE_CLUSTER, version, request.tags())


def ask_broker_configs(connection, version, _topic):
    request = Writer(flexible=version >= 4).count(1).int8(4).string("1").count(-1).tags()
    request.raw(bytes([True] * (1 + (version >= 3))))  # with synonyms and documentation
    return connection.call(Api.DESCRIBE_CONFIGS, version, request.tags())


def ask_fetch_of_the_wrong_broker(connection, version, topic):
    """From version 16, the refusal says where the leader is."""
    request = Writer(flexible=True).int32(0).int32(1).int32(1 << 20).int8(0).int32(0).int32(-1)
    request.count(1).raw(topic_id(connection, topic)).count(1)
    request.int32(0).int32(-1).int64(0).int32(-1).int64(-1).int32(1 << 20).tags().tags()
    return connection.call(Api.FETCH, version, request.count(0).string("").tags())


def mentions(answer, port):
    return port.to_bytes(4, "big") in answer.data or f":{port}".encode() in answer.data


def real_ports_in(answer, cluster):
    addresses = [
        address
        for b in cluster.brokers.values()
        for address in (b.direct, b.relayed, b.behind_relay, b.ipv6, b.controller)
    ]
    return [address.port for address in addresses if mentions(answer, address.port)]


@pytest.mark.parametrize(
    ("key", "ask", "versions", "names_the_proxy"),
    [
        pytest.param(Api.METADATA, ask_metadata, range(14), True, id="Metadata"),
        pytest.param(Api.FIND_COORDINATOR, ask_coordinator, range(7), True, id="FindCoordinator"),
        pytest.param(Api.DESCRIBE_CLUSTER, ask_cluster, range(3), True, id="DescribeCluster"),
        pytest.param(Api.DESCRIBE_CONFIGS, ask_broker_configs, range(1, 5), False, id="configs"),
        pytest.param(Api.FETCH, ask_fetch_of_the_wrong_broker, range(16, 19), False, id="Fetch"),
    ],
)
def test_no_answer_shows_a_real_address(cluster, proxy, key, ask, versions, names_the_proxy):
    topic = cluster.create_topic(replicas=[2])
    proxy_ports = [proxy.broker_address(node_id).port for node_id in cluster.brokers]
    offered = api.api_versions(proxy.address)[key]

    with Connection(cluster.brokers[1].relayed) as direct:
        # A wait, because the first search for a coordinator only starts to create one.
        wait_for(
            "the control to show an address at every version",
            lambda: all(real_ports_in(ask(direct, v, topic), cluster) for v in versions),
        )

    for version in versions:
        with Connection(proxy.broker_address(1)) as proxied:
            if version not in offered:
                # The proxy cannot rewrite such an answer, so it must not relay one either.
                with pytest.raises(ConnectionError):
                    ask(proxied, version, topic)
                continue
            answer = ask(proxied, version, topic)
        assert not real_ports_in(answer, cluster), f"version {version}"
        if names_the_proxy:
            assert any(mentions(answer, port) for port in proxy_ports), f"version {version}"


# --- broker.ports ---


def test_a_range_of_ports_and_its_reload(lab, cluster):
    def expect(ports):
        expected = {broker: Address(LOOPBACK, port) for broker, port in enumerate(ports, 1)}
        assert api.metadata(proxy.address).brokers == expected
        assert_writes_work(lab, proxy)

    spare = reserve_ports()
    proxy = lab.proxy({LISTENER: {"broker.ports": f"1-10:{spare[0]}"}})
    expect(spare[:3])

    with Connection(proxy.address._replace(port=spare[2])) as earlier:
        earlier.call(Api.API_VERSIONS, 0, Writer())
        proxy.config[LISTENER]["broker.ports"] = f"2:{spare[0]}, 1:{spare[1]}, 3-4:{spare[5]}"
        reload(proxy)
        proxy.wait_for_log("broker 3 is now served on")
        expect([spare[1], spare[0], spare[5]])
        with pytest.raises(ConnectionRefusedError):
            Connection(Address(LOOPBACK, spare[2]))
        assert earlier.call(Api.API_VERSIONS, 0, Writer()).int16() == Error.NONE


def test_a_port_that_is_taken_makes_the_log_name_routing_single(lab):
    proxy = lab.proxy(start=False)
    with socket.create_server(proxy.broker_address(2)):
        proxy.start()
        proxy.wait_for_log("broker 2 has no port.*--routing single")
        assert f"give the apps bootstrap.servers={proxy.address}\n" in proxy.log


# --- Topic IDs in place of names ---


def topic_id(connection, topic):
    described = ask_metadata(connection, 12, topic).data
    start = described.index(topic.encode()) + len(topic)
    return described[start : start + 16]


def produce_by_id(connection, topic):
    request = Writer(flexible=True).string(None).int16(-1).int32(30_000).count(1).raw(topic)
    request.count(1).int32(0).blob(Batch([Record(b"by ID")]).encode()).tags().tags().tags()
    answer = connection.call(Api.PRODUCE, 13, request)
    assert (answer.count(), answer.raw(16), answer.count(), answer.int32()) == (1, topic, 1, 0)
    return answer.int16()


@on_each_routing
def test_the_newest_versions_are_offered_and_topic_ids_resolved(lab, cluster, proxy):
    keys = Api.PRODUCE, Api.FETCH, Api.OFFSET_COMMIT, Api.OFFSET_FETCH
    offered, direct = api.api_versions(proxy.address), api.api_versions(cluster.direct)
    assert [offered[key][-1] for key in keys] == [direct[key][-1] for key in keys]
    if 13 not in direct[Api.PRODUCE]:
        return
    topic = cluster.create_topic()

    with Connection(cluster.direct) as broker, Connection(proxy.address) as connection:
        assert produce_by_id(connection, topic_id(broker, topic)) == Error.NONE
        assert produce_by_id(connection, b"no such topic ID") == Error.UNKNOWN_TOPIC_ID

    (batch,) = lab.log(topic).batches
    assert batch.producer_id >= 0
